//! RabbitMQ's rules, written a second time. Of flowexp's model it takes only the plain data.

use std::{cell::RefCell, collections::HashMap};

use flowexp::model::{Cause, Definition, Policy, Queue, QueueType, Snapshot, Version};
use pcre2::bytes::Regex;

pub fn matches(pattern: &str, name: &str) -> bool {
    thread_local!(static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        if !compiled.contains_key(pattern) {
            compiled.insert(pattern.into(), Regex::new(pattern).unwrap());
        }
        compiled[pattern].is_match(name.as_bytes()).unwrap()
    })
}

/// What is in effect on a queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Effect {
    pub ttl: Option<i64>,
    pub expires: Option<i64>,
    pub length: Option<i64>,
    pub drops_head: bool,
    pub deliveries: Option<i64>,
    pub exchange: Option<String>,
    pub key: Option<String>,
    pub holds: bool,
    pub is_classic: bool,
    /// The policy behind it is one of flowexp's.
    pub is_managed: bool,
}

impl Effect {
    fn of(queue: &Queue, policy: Option<&Policy>, version: Version) -> Self {
        let none = Definition::default();
        let definition = policy.map_or(&none, |policy| &policy.definition);
        let both = |key: &str| [queue.arguments.get(&format!("x-{key}")), definition.get(key)];
        let lowest = |key| both(key).into_iter().flatten().filter_map(|it| it.as_i64()).min();
        let texts = |key| both(key).map(|value| Some(value?.as_str()?.to_owned()));
        let argument_first = |key| texts(key).into_iter().flatten().next();

        let is_classic = queue.kind == QueueType::Classic;
        let [by_argument, by_policy] = texts("overflow");
        let overflow =
            if is_classic { by_argument.or(by_policy) } else { by_policy.or(by_argument) };
        let drops_head = overflow.as_deref() != Some("reject-publish");
        let exchange = argument_first("dead-letter-exchange");
        let asks_to_hold =
            argument_first("dead-letter-strategy").as_deref() == Some("at-least-once");
        let deliveries = lowest("delivery-limit").or((version.0 >= 4).then_some(20));
        Self {
            ttl: lowest("message-ttl"),
            expires: lowest("expires"),
            length: lowest("max-length"),
            drops_head,
            deliveries: deliveries.filter(|limit| !is_classic && *limit >= 0),
            holds: !is_classic && asks_to_hold && !drops_head && exchange.is_some(),
            exchange,
            key: argument_first("dead-letter-routing-key"),
            is_classic,
            is_managed: policy.is_some_and(|policy| policy.name.starts_with("flowexp-")),
        }
    }

    /// The number past which a message dies of `cause`, if a setting kills by it.
    pub fn bound(&self, cause: Cause) -> Option<i64> {
        match cause {
            Cause::Expired => self.ttl,
            // A classic queue is trimmed at a restart, whatever its overflow mode.
            Cause::Maxlen => self.length.filter(|_| self.drops_head || self.is_classic),
            Cause::Rejected => None,
            Cause::DeliveryLimit => self.deliveries,
            Cause::UnusedQueue => self.expires,
        }
    }
}

/// For each queue, what it may have: more than one where policies tie.
pub fn effects(snapshot: &Snapshot, policies: &[Policy]) -> Vec<Vec<Effect>> {
    let of_queue = |queue: &Queue| {
        let applies = |policy: &&Policy| {
            let (to, kind) = (policy.apply_to.to_string(), queue.kind.to_string());
            let quorum_only = ["delivery-limit", "dead-letter-strategy"];
            (to == "all" || to == "queues" || to.starts_with(&kind))
                && (kind == "quorum"
                    || !quorum_only.iter().any(|it| policy.definition.contains_key(*it)))
                && matches(&policy.pattern, &queue.name)
        };
        let matching: Vec<_> = policies.iter().filter(applies).collect();
        let top = matching.iter().map(|policy| policy.priority.0).reduce(f64::max);
        let tied = matching.into_iter().filter(|policy| Some(policy.priority.0) == top).map(Some);
        let tied = tied.chain(top.is_none().then_some(None));
        tied.map(|policy| Effect::of(queue, policy, snapshot.version)).collect()
    };
    snapshot.queues.iter().map(of_queue).collect()
}

/// The positions of the queues that `exchange` sends `key` to. Every topic binding here is `#` or
/// a plain key, and every headers binding is of a ladder or the safety net.
pub fn route(
    snapshot: &Snapshot,
    policies: &[Policy],
    exchange: &str,
    key: &str,
    cause: Cause,
) -> Vec<usize> {
    let position = |name: &str| snapshot.queues.iter().position(|queue| queue.name == name);
    if exchange.is_empty() {
        return Vec::from_iter(position(key));
    }
    let Some(declared) = snapshot.exchanges.iter().find(|it| it.name == exchange) else {
        return vec![];
    };
    let bindings = snapshot.bindings.iter().filter(|binding| binding.source == exchange);
    let matching = bindings.filter(|binding| match declared.kind.as_str() {
        "fanout" => true,
        "topic" if binding.routing_key == "#" => true,
        "headers" => {
            binding.arguments.text("x-last-death-reason") == Some(cause.into())
                && !binding.arguments.contains_key("x-last-death-exchange")
        }
        _ => binding.routing_key == key,
    });
    let next: Vec<_> = matching.map(|binding| binding.destination.as_str()).collect();
    let onward = |name| route(snapshot, policies, name, key, cause);
    if !next.is_empty() {
        return next
            .into_iter()
            .flat_map(|name| position(name).map_or_else(|| onward(name), |at| vec![at]))
            .collect();
    }
    let applies = |policy: &&Policy| {
        ["all", "exchanges"].contains(&&*policy.apply_to.to_string())
            && matches(&policy.pattern, exchange)
    };
    let winner = policies.iter().filter(applies).max_by_key(|policy| policy.priority.0 as i64);
    let by_policy = winner.and_then(|policy| policy.definition.text("alternate-exchange"));
    declared.arguments.text("alternate-exchange").or(by_policy).map(onward).unwrap_or_default()
}

/// Where a message ends.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Rests,
    /// The queues that it died in, each with the cause. The last of them dropped it.
    Dropped {
        deaths: Vec<(usize, Cause)>,
        /// The death at which a cycle begins, if that is why.
        cycle_from: Option<usize>,
    },
}

/// A vhost, with what each queue may have.
pub struct State<'a> {
    pub snapshot: &'a Snapshot,
    pub policies: Vec<Policy>,
    pub effects: Vec<Vec<Effect>>,
    /// The temporary queues that a flow has chosen as its dead-letter queue.
    pub chosen: &'a [String],
}

impl State<'_> {
    pub fn alternates(&self) -> impl Iterator<Item = &Policy> {
        self.policies.iter().filter(|policy| policy.definition.contains_key("alternate-exchange"))
    }

    /// Follows a message that dies in `queue` under `effect`. Later ties fall in the worst way.
    pub fn follow(&self, queue: usize, effect: &Effect, cause: Cause, key: &str) -> Vec<End> {
        self.die(&[(queue, cause)], effect, key)
    }

    /// Every way in which it can end, by the best of its copies.
    fn die(&self, deaths: &[(usize, Cause)], effect: &Effect, key: &str) -> Vec<End> {
        let dropped = || vec![End::Dropped { deaths: deaths.to_vec(), cycle_from: None }];
        let Some(exchange) = &effect.exchange else { return dropped() };
        let key = effect.key.as_deref().unwrap_or(key);
        let destinations =
            route(self.snapshot, &self.policies, exchange, key, deaths[deaths.len() - 1].1);
        if destinations.is_empty() {
            return if effect.holds { vec![End::Rests] } else { dropped() };
        }
        let copies: Vec<_> =
            destinations.into_iter().map(|to| self.arrive(deaths, effect, to, key)).collect();
        match copies.iter().any(|ends| ends.iter().all(|end| *end == End::Rests)) {
            true => vec![End::Rests],
            // A tap is no reason to look away from the queue that was meant to keep it.
            false => copies.into_iter().max_by_key(|ends| *ends != dropped()).unwrap(),
        }
    }

    fn arrive(&self, deaths: &[(usize, Cause)], sender: &Effect, to: usize, key: &str) -> Vec<End> {
        let queue = &self.snapshot.queues[to];
        if let Some(earlier) = deaths.iter().position(|(died_in, _)| *died_in == to) {
            let was_rejected = deaths[earlier..].iter().any(|(_, cause)| *cause == Cause::Rejected);
            let cycle = End::Dropped { deaths: deaths.to_vec(), cycle_from: Some(earlier) };
            return vec![if was_rejected { End::Rests } else { cycle }];
        }
        if queue.temporary && !self.chosen.contains(&queue.name) {
            return vec![End::Dropped { deaths: deaths.to_vec(), cycle_from: None }];
        }
        let mut ends = Vec::new();
        for effect in &self.effects[to] {
            let further = |cause| [deaths, &[(to, cause)]].concat();
            if effect.length.is_some() && effect.is_classic && !effect.drops_head && !sender.holds {
                ends.push(End::Dropped { deaths: further(Cause::Maxlen), cycle_from: None });
            }
            match (effect.ttl, effect.length.filter(|_| effect.drops_head)) {
                (Some(_), _) => ends.extend(self.die(&further(Cause::Expired), effect, key)),
                (None, Some(_)) => ends.extend(self.die(&further(Cause::Maxlen), effect, key)),
                (None, None) => ends.push(End::Rests),
            }
        }
        ends
    }
}
