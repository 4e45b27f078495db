//! What is in effect on a queue once its arguments, policy and operator policy are combined.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr};

use super::{Cause, Definition, Millis, Queue, QueueType, Version, key};

/// What a full queue does with one more message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(Display, EnumString, IntoStaticStr, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    #[strum(to_string = "argument")]
    Argument,
    #[strum(to_string = "policy")]
    Policy,
    #[strum(to_string = "operator policy")]
    OperatorPolicy,
    #[strum(to_string = "default")]
    Default,
}

/// A value in effect, and where it comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setting<T> {
    pub value: T,
    pub source: Source,
}

impl<T> Setting<T> {
    fn map<U>(self, convert: impl FnOnce(T) -> U) -> Setting<U> {
        Setting { value: convert(self.value), source: self.source }
    }

    fn by_default(value: T) -> Self {
        Self { value, source: Source::Default }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub kind: QueueType,
    pub message_ttl: Option<Setting<Millis>>,
    pub expires: Option<Setting<Millis>>,
    pub max_length: Option<Setting<u64>>,
    pub max_bytes: Option<Setting<u64>>,
    pub overflow: Setting<Overflow>,
    /// `None` is no limit.
    pub delivery_limit: Option<Setting<u64>>,
    pub dead_letter_exchange: Option<Setting<String>>,
    pub dead_letter_routing_key: Option<Setting<String>>,
    /// Whether the queue holds dead letters until they are delivered.
    pub at_least_once: bool,
    /// Whether it takes messages from an upstream queue. They come with its own name as their key.
    pub federated: bool,
    /// Whether it delays the messages that consumers return.
    pub delays_retries: bool,
}

/// The values of [`key::EXPIRY`] in the three places that they can come from.
#[derive(Default)]
struct Layers<'a> {
    arguments: Given<'a>,
    policy: Given<'a>,
    operator: Given<'a>,
}

type Given<'a> = [Option<&'a Value>; key::EXPIRY.len()];

fn slot(key: &str) -> Option<usize> {
    key::EXPIRY.iter().position(|known| *known == key)
}

/// One pass costs less than looking up each key, and a plan does this ten times for each queue.
fn given<'a>(table: Option<&'a Definition>, prefix: &str) -> Given<'a> {
    let mut given = Given::default();
    for (name, value) in table.into_iter().flat_map(|table| table.iter()) {
        if let Some(at) = name.strip_prefix(prefix).and_then(slot) {
            given[at] = Some(value);
        }
    }
    given
}

impl<'a> Layers<'a> {
    /// The values given for `key`, from the sources in `order`.
    fn values(&self, key: &str, order: &[Source]) -> impl Iterator<Item = Setting<&'a Value>> {
        let at = slot(key);
        order.iter().filter_map(move |&source| {
            let given = match source {
                Source::Argument => &self.arguments,
                Source::Policy => &self.policy,
                Source::OperatorPolicy => &self.operator,
                Source::Default => return None,
            };
            Some(Setting { value: given[at?]?, source })
        })
    }

    fn lowest(&self, key: &str, order: &[Source]) -> Option<Setting<u64>> {
        self.values(key, order)
            .filter_map(|given| {
                Some(Setting { value: given.value.as_u64()?, source: given.source })
            })
            .min_by_key(|given| given.value)
    }

    fn first(&self, key: &str, order: &[Source]) -> Option<Setting<&'a str>> {
        self.values(key, order)
            .find_map(|given| Some(Setting { value: given.value.as_str()?, source: given.source }))
    }

    fn delivery_limit(&self, version: Version) -> Option<Setting<u64>> {
        let unlimited = self
            .values(key::DELIVERY_LIMIT, ALL)
            .find(|given| given.value.as_i64().is_some_and(i64::is_negative));
        let lowest = self.lowest(key::DELIVERY_LIMIT, ALL);
        match (unlimited, version.default_delivery_limit()) {
            // Before 4.0, -1 is only a very low limit.
            (Some(negative), None) => Some(negative.map(|_| 0)),
            (Some(_), Some(_)) => lowest,
            (None, default) => lowest.or(default.map(Setting::by_default)),
        }
    }
}

/// Of equal values the policy's is named, so that a repeated value is not called an override.
const ALL: &[Source] = &[Source::Policy, Source::OperatorPolicy, Source::Argument];
const POLICIES: &[Source] = &[Source::Policy, Source::OperatorPolicy];
const ARGUMENT_FIRST: &[Source] = &[Source::Argument, Source::OperatorPolicy, Source::Policy];
const POLICY_FIRST: &[Source] = &[Source::OperatorPolicy, Source::Policy, Source::Argument];

impl Settings {
    /// `policy` and `operator` are the definitions of the winning policy of each sort.
    pub fn of(
        queue: &Queue,
        version: Version,
        policy: Option<&Definition>,
        operator: Option<&Definition>,
    ) -> Self {
        let layers = match queue.kind {
            QueueType::Classic | QueueType::Quorum => Layers {
                arguments: given(Some(&queue.arguments), "x-"),
                policy: given(policy, ""),
                operator: given(operator, ""),
            },
            // A stream's retention is no death: it dead-letters nothing and is meant to forget.
            _ => Layers::default(),
        };
        let quorum = queue.kind == QueueType::Quorum;

        let overflow = layers
            .first(key::OVERFLOW, if quorum { POLICY_FIRST } else { ARGUMENT_FIRST })
            .map(|given| {
                given.map(|name| match name.parse() {
                    Ok(Overflow::RejectPublishDlx) if quorum => Overflow::DropHead,
                    other => other.unwrap_or(Overflow::DropHead),
                })
            })
            .unwrap_or(Setting::by_default(Overflow::DropHead));
        let policy_expiry =
            layers.lowest(key::EXPIRES, POLICIES).filter(|_| quorum && version < Version::V4);
        let text = |key| Some(layers.first(key, ARGUMENT_FIRST)?.map(String::from));
        let dead_letter_exchange = text(key::DEAD_LETTER_EXCHANGE);
        let strategy = layers.first(key::DEAD_LETTER_STRATEGY, ARGUMENT_FIRST);

        let delays = |table: Option<&Definition>, key| Some(table?.text(key)? != "disabled");
        let delays_retries = quorum
            && version >= Version::V4_3
            && delays(Some(&queue.arguments), "x-delayed-retry-type")
                .max(delays(policy, "delayed-retry-type"))
                .unwrap_or(false);

        Self {
            kind: queue.kind,
            federated: policy.is_some_and(|policy| policy.has_family(key::FEDERATION_UPSTREAM)),
            delays_retries,
            message_ttl: layers.lowest(key::MESSAGE_TTL, ALL).map(|ttl| ttl.map(Millis)),
            expires: policy_expiry.or(layers.lowest(key::EXPIRES, ALL)).map(|ttl| ttl.map(Millis)),
            max_length: layers.lowest(key::MAX_LENGTH, ALL),
            max_bytes: layers.lowest(key::MAX_BYTES, ALL),
            overflow,
            delivery_limit: layers.delivery_limit(version).filter(|_| quorum),
            at_least_once: quorum
                && dead_letter_exchange.is_some()
                && overflow.value == Overflow::RejectPublish
                && strategy.is_some_and(|strategy| strategy.value == "at-least-once"),
            dead_letter_exchange,
            dead_letter_routing_key: text(key::DEAD_LETTER_ROUTING_KEY),
        }
    }

    pub fn exchange(&self) -> Option<&str> {
        self.dead_letter_exchange.as_ref().map(|exchange| exchange.value.as_str())
    }

    /// Whether its dead letters go straight to the safety net.
    pub fn is_diverted(&self) -> bool {
        self.exchange().is_some_and(super::is_rescue_exchange)
    }

    pub fn routing_key(&self) -> Option<&str> {
        self.dead_letter_routing_key.as_ref().map(|key| key.value.as_str())
    }

    /// The dead-letter exchange and routing key.
    pub fn route(&self) -> (Option<&str>, Option<&str>) {
        (self.exchange(), self.routing_key())
    }

    /// The most messages, and the most bytes.
    pub fn limits(&self) -> [Option<u64>; 2] {
        [self.max_length, self.max_bytes].map(|limit| Some(limit?.value))
    }

    pub fn is_bounded(&self) -> bool {
        self.max_length.is_some() || self.max_bytes.is_some()
    }

    /// Whether it makes room by dropping its oldest messages.
    pub fn evicts(&self) -> bool {
        self.is_bounded() && self.overflow.value == Overflow::DropHead
    }

    /// Whether a message that nobody consumes dies in it sooner or later.
    pub fn passes_on(&self) -> bool {
        self.message_ttl.is_some() || self.evicts()
    }

    /// Whether it turns new messages away once it is full.
    pub fn refuses(&self) -> bool {
        self.is_bounded() && self.overflow.value != Overflow::DropHead
    }

    /// Whether it can kill by `cause` a message that `other` would leave alive.
    pub fn kills_sooner(&self, other: &Self, cause: Cause) -> bool {
        let millis = |time: Option<Setting<Millis>>| time.map(|time| time.value.0);
        let bounds = |settings: &Self| match cause {
            _ if settings.killer(cause).is_none() => [None; 2],
            Cause::Expired => [millis(settings.message_ttl), None],
            Cause::Maxlen => settings.limits(),
            Cause::Rejected => [None; 2],
            Cause::DeliveryLimit => [settings.delivery_limit.map(|limit| limit.value), None],
            Cause::UnusedQueue => [millis(settings.expires), None],
        };
        cause == Cause::Maxlen && self.evicts() && !other.evicts()
            || any_lower(bounds(self), bounds(other))
    }

    /// Where the setting that kills by `cause` comes from, if one is in effect.
    ///
    /// No setting is needed for a rejection, nor for a publisher's own `expiration`.
    pub fn killer(&self, cause: Cause) -> Option<Source> {
        match cause {
            Cause::Expired => self.message_ttl.map(|ttl| ttl.source),
            // A classic queue kills under `reject-publish` too: it is trimmed at a restart.
            Cause::Maxlen if self.kind == QueueType::Quorum && !self.evicts() => None,
            Cause::Maxlen => self.max_length.or(self.max_bytes).map(|limit| limit.source),
            Cause::Rejected => None,
            Cause::DeliveryLimit => self.delivery_limit.map(|limit| limit.source),
            Cause::UnusedQueue => self.expires.map(|expires| expires.source),
        }
    }
}

/// Whether any of `bounds` is below its counterpart. `None` is no bound.
pub(super) fn any_lower(bounds: [Option<u64>; 2], others: [Option<u64>; 2]) -> bool {
    let value = |bound: Option<u64>| bound.unwrap_or(u64::MAX);
    bounds.into_iter().zip(others).any(|(bound, other)| value(bound) < value(other))
}

#[cfg(test)]
mod tests {
    use super::{super::fixture, *};

    const V3: Version = Version(3, 13, 7);
    const V4: Version = Version(4, 2, 5);

    /// `layers` is a queue's type and arguments, its policy and its operator policy, between bars.
    fn settings(version: Version, layers: &str) -> Settings {
        let mut layers = layers.split('|');
        let queue = &fixture::snapshot(&format!("{} work", layers.next().unwrap())).queues[0];
        let [policy, operator] = [(); 2].map(|()| layers.next().map(fixture::definition));
        Settings::of(queue, version, policy.as_ref(), operator.as_ref())
    }

    #[test]
    fn the_lowest_ttl_wins() {
        for (layers, expected) in [
            ("classic x-message-ttl=1 | message-ttl=2", Some((1, Source::Argument))),
            ("quorum x-message-ttl=2 | message-ttl=2", Some((2, Source::Policy))),
            ("classic | message-ttl=2 | message-ttl=1", Some((1, Source::OperatorPolicy))),
            ("stream x-message-ttl=1", None),
        ] {
            let ttl = settings(V4, layers).message_ttl;
            assert_eq!(ttl.map(|ttl| (ttl.value.0, ttl.source)), expected, "{layers}");
        }
    }

    #[test]
    fn a_policy_can_raise_expires_only_on_an_old_quorum_queue() {
        for (version, kind, expected) in [(V3, "quorum", 2), (V3, "classic", 1), (V4, "quorum", 1)]
        {
            let expires = settings(version, &format!("{kind} x-expires=1 | expires=2")).expires;
            assert_eq!(expires.unwrap().value, Millis(expected), "{version} {kind}");
        }
    }

    #[test]
    fn overflow_is_the_arguments_on_classic_and_the_policys_on_quorum() {
        for (layers, expected) in [
            ("classic", Overflow::DropHead),
            ("classic x-overflow=reject-publish | overflow=drop-head", Overflow::RejectPublish),
            ("quorum x-overflow=reject-publish | overflow=drop-head", Overflow::DropHead),
            ("classic | overflow=drop-head | overflow=reject-publish", Overflow::RejectPublish),
            ("quorum | overflow=reject-publish-dlx", Overflow::DropHead),
        ] {
            assert_eq!(settings(V4, layers).overflow.value, expected, "{layers}");
        }
    }

    #[test]
    fn the_delivery_limit_depends_on_the_version() {
        for (version, layers, expected) in [
            (V3, "quorum", None),
            (V4, "quorum", Some(20)),
            (V4, "classic", None),
            (V3, "quorum x-delivery-limit=-1", Some(0)),
            (V4, "quorum x-delivery-limit=-1", None),
            (V4, "quorum x-delivery-limit=-1 | delivery-limit=30", Some(30)),
        ] {
            let limit = settings(version, layers).delivery_limit;
            assert_eq!(limit.map(|limit| limit.value), expected, "{version} {layers}");
        }
    }

    #[test]
    fn an_arguments_exchange_combines_with_a_policys_key() {
        let both = settings(V4, "classic dlx=a | dead-letter-exchange=b dead-letter-routing-key=k");
        assert_eq!((both.exchange(), both.routing_key()), (Some("a"), Some("k")));
    }

    #[test]
    fn at_least_once_needs_an_exchange_and_reject_publish() {
        for (queue, expected) in [
            ("quorum dlx=x x-overflow=reject-publish", true),
            ("quorum dlx=x", false),
            ("quorum x-overflow=reject-publish", false),
            ("quorum dlx=x x-overflow=reject-publish x-dead-letter-strategy=at-most-once", false),
        ] {
            let layers = format!("{queue} | dead-letter-strategy=at-least-once");
            assert_eq!(settings(V4, &layers).at_least_once, expected, "{queue}");
        }
    }
}
