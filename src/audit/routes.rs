//! Following dead letters, and telling a certain loss from one that a wildcard only allows.

use std::collections::{BTreeSet, HashMap};

use super::{Fates, Gap, Topology};
use crate::model::{
    Cause, EffectivePolicy, Failure, Fate, Keys, Proof, Prover, Queue, QueueType, Route, Setting,
    Settings, Source, key, topic,
};

/// Bindings that are tried against one wildcard before one is assumed to fit.
const MAX_CANDIDATES: usize = 256;

pub struct Tracer<'a> {
    pub topology: &'a Topology,
    pub prover: Prover<'a>,
    /// By dead-letter exchange, the keys that are sent to it. `None` if a wildcard is among them.
    sent: HashMap<&'a str, Option<BTreeSet<&'a str>>>,
    exits: HashMap<&'a str, Exits<'a>>,
}

/// The ways out of one exchange.
#[derive(Default)]
struct Exits<'a> {
    keys: BTreeSet<&'a str>,
    wildcards: Vec<&'a str>,
    /// It does not route by key alone.
    other: bool,
}

impl<'a> Tracer<'a> {
    pub fn new(
        topology: &'a Topology,
        prover: Prover<'a>,
        effective_policies: &'a [EffectivePolicy],
    ) -> Self {
        let mut sent = HashMap::new();
        for EffectivePolicy { queue, settings, .. } in effective_policies {
            let Some(exchange) = settings.exchange() else { continue };
            let mut keys = match settings.routing_key() {
                Some(key) => vec![Keys::Exactly(key)],
                None => prover.router.keys_into(&queue.name),
            };
            keys.extend(keys.is_empty().then_some(Keys::Exactly(&queue.name)));
            let known = sent.entry(exchange).or_insert(Some(BTreeSet::new()));
            for keys in keys {
                match (keys, &mut *known) {
                    (Keys::Exactly(key), Some(known)) => drop(known.insert(key)),
                    _ => *known = None,
                }
            }
        }
        Self { topology, prover, sent, exits: exits(topology) }
    }

    /// For rejections, and for each cause that a setting brings about.
    pub fn fates(&self, queue: &Queue, settings: &Settings) -> Fates {
        if !QueueType::EXPIRING.contains(&queue.kind) {
            return Fates::new();
        }
        let causes = Cause::DEAD_LETTERED.into_iter();
        let causes = causes.filter(|&c| c == Cause::Rejected || settings.killer(c).is_some());
        let mut fates: Fates = causes.map(|c| (c, self.fate(queue, settings, c))).collect();
        // A publisher's own expiration fails in every retry loop, but a queue that is its own
        // dead-letter queue is a mistake.
        let route = fates[&Cause::Rejected].route();
        if route.is_some_and(|route| route.destinations.iter().eq([&queue.name])) {
            fates.entry(Cause::Expired).or_insert(self.fate(queue, settings, Cause::Expired));
        }
        fates
    }

    fn fate(&self, queue: &Queue, settings: &Settings, cause: Cause) -> Fate {
        let mut proof = self.prover.prove(queue, settings, cause, None);
        if matches!(&proof, Err(Failure::Unroutable { among: Some(_), .. })) {
            proof = self.prove_as_second_hop(queue, settings, cause).unwrap_or(proof);
        }
        // The default exchange needs no bindings, and no key comes in if one is set.
        let self_contained = settings.exchange() == Some("")
            && settings.routing_key().is_some()
            && !self.topology.gaps.contains(&Gap::Arguments);
        match proof {
            Err(failure) if !self_contained && self.topology.hides(failure.reason()) => {
                Fate::Unchecked
            }
            proof => match self.prover.fate(proof, queue, settings, cause, None) {
                Fate::Lost(failure) | Fate::Held(failure)
                    if self.some_keys_have_a_route(&failure) =>
                {
                    Fate::Unproven(failure)
                }
                fate => fate,
            },
        }
    }

    /// A queue that is bound to dead-letter exchanges alone gets the keys that are sent to those.
    fn prove_as_second_hop(
        &self,
        queue: &Queue,
        settings: &Settings,
        cause: Cause,
    ) -> Option<Proof> {
        let mut whole = Route { exchange: settings.exchange()?.into(), ..Route::default() };
        let mut failure = None;
        for binding in self.prover.router.bindings_into(&queue.name) {
            let exchange = binding.source.as_str();
            let keyless = self.exits.get(exchange).is_some_and(|exits| exits.other);
            let keys = self.sent.get(exchange)?.as_ref()?;
            let pattern = binding.routing_key.as_str();
            let prefix = if keyless { "" } else { literal_prefix(pattern) };
            let near = keys.range(prefix..).take_while(|key| key.starts_with(prefix));
            for key in near.filter(|key| keyless || topic::matches(pattern, key)) {
                let key = Some(Setting { value: key.to_string(), source: Source::Default });
                let keyed = Settings { dead_letter_routing_key: key, ..settings.clone() };
                match self.prover.prove(queue, &keyed, cause, None) {
                    Ok(route) => whole.destinations.extend(route.destinations.iter().cloned()),
                    Err(found) => failure = failure.or(Some(found)),
                }
            }
        }
        // Dead letters that this queue was not meant for may pass here, so one failure proves nothing.
        (failure.is_none() && !whole.destinations.is_empty()).then(|| Ok(whole.into()))
    }

    /// Whether the key that failed is only an example, and publishers may well use others.
    fn some_keys_have_a_route(&self, failure: &Failure) -> bool {
        let Failure::Unroutable { exchange, among: Some(pattern), .. } = failure else {
            return false;
        };
        let Some(exits) = self.exits.get(exchange.as_str()) else { return false };
        let prefix = literal_prefix(pattern);
        let keys = exits.keys.range(prefix..).take_while(|key| key.starts_with(prefix));
        let overlaps = |key: &str| {
            topic::overlap(&topic::words(pattern), &topic::words(key)).is_none_or(|o| !o.is_empty())
        };
        let mut candidates = keys.chain(&exits.wildcards).enumerate();
        exits.other || candidates.any(|(tried, key)| tried == MAX_CANDIDATES || overlaps(key))
    }
}

/// What every key that matches the pattern starts with.
fn literal_prefix(pattern: &str) -> &str {
    pattern.split(['*', '#']).next().unwrap_or_default().trim_end_matches('.')
}

fn exits(topology: &Topology) -> HashMap<&str, Exits<'_>> {
    let snapshot = &topology.snapshot;
    let mut exits: HashMap<_, Exits> = HashMap::new();
    let mut kinds = HashMap::from([("amq.direct", "direct"), ("amq.topic", "topic")]);
    for exchange in &snapshot.exchanges {
        kinds.insert(&exchange.name, &exchange.kind);
        if exchange.arguments.contains_key(key::ALTERNATE_EXCHANGE) {
            exits.entry(exchange.name.as_str()).or_default().other = true;
        }
    }
    for binding in &snapshot.bindings {
        let (exits, key) =
            (exits.entry(&binding.source).or_default(), binding.routing_key.as_str());
        match (kinds.get(binding.source.as_str()).copied(), topic::has_wildcard(key)) {
            (Some("topic"), true) => exits.wildcards.push(key),
            // A direct exchange takes `#` literally, and nobody publishes with that key.
            (Some("direct"), true) => {}
            (Some("direct" | "topic"), false) => drop(exits.keys.insert(key)),
            _ => exits.other = true,
        }
    }
    exits.entry("").or_default().keys = snapshot.queues.iter().map(|q| q.name.as_str()).collect();
    exits
}
