//! The part of a vhost that probes can reach, with its times and limits shortened.
//!
//! Of policies only the keys about expiry and routing are copied, so nothing here can federate,
//! and nothing else of the vhost is copied at all.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::script::{Origin, Probe};
use crate::{
    model::{
        ApplyTo, Binding, Cause, Definition, DestinationType, EffectiveExchange, Exchange,
        Overflow, Pattern, Policy, Priority, Queue, QueueType, Snapshot, is_rescue_exchange, key,
    },
    plan::{Owner, Role, role},
};

/// Every TTL and delay. A waiting consumer gets a message before even this one can strike.
pub const SHORT_TTL_MILLIS: u64 = 20;
/// Every length limit. It is in bytes so that one large probe overflows it, and no other does.
pub const SHORT_LIMIT_BYTES: usize = 32 << 10;
/// Of a fanout to many queues, the expected ones are copied and then others up to this.
const MAX_SINKS: usize = 16;

#[derive(Default)]
pub struct Stage {
    pub policies: Vec<Policy>,
    pub exchanges: Vec<Exchange>,
    pub queues: Vec<Queue>,
    pub bindings: Vec<Binding>,
    /// The queues in which probes come to rest.
    pub sinks: Vec<String>,
}

impl Stage {
    pub fn set(owner: &Owner, vhost: &Snapshot, origins: &[Origin], probes: &[Probe]) -> Self {
        let queues: HashMap<_, _> = vhost.queues.iter().map(|q| (q.name.as_str(), q)).collect();
        let waits = |name: &str| {
            queues.get(name).copied().filter(|q| matches!(role(owner, q), Some(Role::Wait)))
        };
        let fixed = origins.iter().filter_map(|origin| origin.plan.after.routing_key());
        let keys: BTreeSet<_> = probes.iter().map(|p| p.key.as_str()).chain(fixed).collect();

        let mut stage = Self::default();
        let entrances = origins.iter().filter_map(|origin| origin.plan.after.exchange());
        let mut reached = stage.copy_routes(vhost, entrances.collect(), &keys, waits);
        for origin in origins {
            stage.add_origin(origin);
            reached.remove(origin.queue.name.as_str());
        }

        let reached = reached.into_iter().filter_map(|name| queues.get(name).copied());
        let (ladders, mut sinks): (Vec<_>, Vec<_>) =
            reached.partition(|q| waits(&q.name).is_some());
        for mut wait in ladders.into_iter().cloned() {
            wait.arguments.set("x-message-ttl", SHORT_TTL_MILLIS);
            stage.queues.push(wait);
        }
        let is_sink = |name: &&String| sinks.iter().any(|sink| sink.name == **name);
        let needed = probes.iter().filter_map(|probe| probe.expected.iter().find(is_sink));
        let needed: BTreeSet<_> = needed.collect();
        sinks.sort_by_key(|sink| {
            let expected = probes.iter().any(|probe| probe.expected.contains(&sink.name));
            (!needed.contains(&sink.name), !expected)
        });
        for sink in sinks.into_iter().take(MAX_SINKS + origins.len()) {
            stage.queues.push(bare(sink));
            stage.sinks.push(sink.name.clone());
        }

        stage.bindings.retain(|binding| match binding.destination_type {
            DestinationType::Queue => stage.queues.iter().any(|q| q.name == binding.destination),
            DestinationType::Exchange => true,
        });
        stage
    }

    /// Copies the exchanges and bindings behind `open`. Returns the queues that they lead to.
    fn copy_routes<'a>(
        &mut self,
        vhost: &'a Snapshot,
        mut open: VecDeque<&'a str>,
        keys: &BTreeSet<&'a str>,
        waits: impl Fn(&str) -> Option<&'a Queue>,
    ) -> BTreeSet<&'a str> {
        let declared: HashMap<_, _> =
            vhost.exchanges.iter().map(|x| (x.name.as_str(), x)).collect();
        // Of tied policies, one without an alternate is taken to win.
        let mut unvisited: HashMap<_, _> =
            EffectiveExchange::of_all(&vhost.exchanges, &vhost.policies)
                .iter()
                .map(|it| (it.name, (it.kind, it.alternates().into_iter().min().flatten())))
                .collect();
        let mut outbound: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for binding in &vhost.bindings {
            outbound.entry(binding.source.as_str()).or_default().push(binding);
        }

        let mut reached = if open.contains(&"") { keys.clone() } else { BTreeSet::new() };
        while let Some(name) = open.pop_front() {
            let Some((kind, alternate)) = unvisited.remove(name) else { continue };
            let own = declared.get(name).filter(|_| !name.starts_with("amq."));
            self.exchanges.extend(own.map(|&exchange| exchange.clone()));
            // A probe that only the safety net catches has no route.
            if let Some(alternate) = alternate.filter(|it| !is_rescue_exchange(it)) {
                open.push_back(alternate);
                if own.is_none_or(|own| !own.arguments.contains_key(key::ALTERNATE_EXCHANGE)) {
                    let definition = Definition::from_iter([(key::ALTERNATE_EXCHANGE, alternate)]);
                    self.add_policy(name, ApplyTo::Exchanges, definition);
                }
            }
            let bindings = outbound.remove(name).unwrap_or_default().into_iter();
            for binding in bindings.filter(|it| keys.iter().any(|key| may_match(kind, it, key))) {
                let next = binding.destination.as_str();
                self.bindings.push(binding.clone());
                match binding.destination_type {
                    DestinationType::Exchange => open.push_back(next),
                    DestinationType::Queue => {
                        reached.insert(next);
                        let back = waits(next).map(|q| q.arguments.text("x-dead-letter-exchange"));
                        open.extend(back.flatten());
                    }
                }
            }
        }
        reached
    }

    /// The route stays where it is, in arguments or the policy. What kills moves to the policy.
    fn add_origin(&mut self, origin: &Origin) {
        let (name, settings) = (&origin.queue.name, &origin.plan.after);
        let mut queue = bare(&origin.queue);
        let route =
            origin.queue.arguments.iter().filter(|(key, _)| key.starts_with("x-dead-letter-"));
        queue.arguments.extend(route.map(|(key, value)| (key.clone(), value.clone())));
        self.queues.push(queue);

        let shortened = |cause, value: u64| settings.killer(cause).map(|_| value);
        let mut definition = Definition::default();
        definition.copy_from(&origin.plan.definition, key::ROUTE);
        definition.assign(key::MESSAGE_TTL, shortened(Cause::Expired, SHORT_TTL_MILLIS));
        definition.assign(key::MAX_BYTES, shortened(Cause::Maxlen, SHORT_LIMIT_BYTES as u64));
        definition.assign(key::DELIVERY_LIMIT, shortened(Cause::DeliveryLimit, 0));
        let overflow = match (settings.kind, settings.overflow.value) {
            // It kills only at a restart, and then just as `drop-head` does.
            (QueueType::Classic, Overflow::RejectPublish) => Overflow::DropHead,
            (_, overflow) => overflow,
        };
        definition.set(key::OVERFLOW, <&str>::from(overflow));
        self.add_policy(name, ApplyTo::only(settings.kind), definition);
    }

    fn add_policy(&mut self, object: &str, apply_to: ApplyTo, definition: Definition) {
        let name = format!("rehearsal-{}", self.policies.len());
        let pattern = Pattern::exactly(object).as_str().into();
        let priority = Priority::default();
        self.policies.push(Policy { name, pattern, apply_to, priority, definition });
    }
}

/// A queue of the same name that keeps whatever it gets. A stream becomes a classic one.
fn bare(queue: &Queue) -> Queue {
    let kind = if queue.kind == QueueType::Quorum { queue.kind } else { QueueType::Classic };
    let arguments = Definition::from_iter([("x-queue-type", kind.to_string())]);
    Queue { arguments, ..Queue::new(&queue.name, kind) }
}

/// False only where it is plain that it does not. Whether it does is for the broker to show.
fn may_match(kind: &str, binding: &Binding, key: &str) -> bool {
    let bound = binding.routing_key.as_str();
    match (kind, bound.split_once(['*', '#'])) {
        ("topic", Some((fixed, _))) => format!("{key}.").starts_with(fixed),
        ("topic" | "direct", _) => key == bound,
        _ => true,
    }
}
