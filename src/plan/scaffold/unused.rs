//! Finding the parts of ladders that no message can reach any more. Nothing else is ever deleted.

use std::collections::{HashMap, HashSet};

use super::{Object, WaitQueues, is_marked, ladder_entrance};
use crate::{
    model::{DestinationType, Exchange, Queue, RESERVED_PREFIX, Snapshot, key},
    plan::{
        Flow, Include, Owner, Patience, Spec,
        patience::{COUNT_LAG, Doubt},
    },
};

#[derive(Default)]
pub struct Removals {
    pub due: Vec<Object>,
    /// Whether anything is unused, due or not.
    pub pending: bool,
}

pub fn unused<'a>(
    owner: &Owner,
    specs: impl Iterator<Item = (&'a Flow, &'a Spec)>,
    snapshot: &Snapshot,
    patience: &Patience,
) -> Removals {
    let mut removals = Removals::default();
    let (exchanges, waits) = ladder_parts(owner, snapshot);
    if exchanges.is_empty() && waits.is_empty() {
        return removals;
    }

    let mut entrances = Vec::new();
    for (_, spec) in specs {
        if let Include::Names(names) = &spec.queues.include {
            entrances.extend(names.iter().filter_map(|name| ladder_entrance(owner, spec, name)));
        }
    }
    let by_policy = snapshot.policies.iter().map(|p| p.definition.text(key::DEAD_LETTER_EXCHANGE));
    let by_argument = snapshot.queues.iter().map(|q| q.arguments.text("x-dead-letter-exchange"));
    let roots = by_policy.chain(by_argument).flatten().chain(entrances.iter().map(String::as_str));
    let used = reachable(snapshot, roots.collect());

    // A queue takes a moment to learn of its new exchange, so the old one is not deleted at once.
    for exchange in exchanges.into_iter().filter(|own| !used.contains(own.name.as_str())) {
        removals.pending = true;
        if patience.outlasted(Doubt::UnusedExchange, &exchange.name, COUNT_LAG) {
            removals.due.push(Object::Exchange(exchange.clone()));
        }
    }
    // Deleting the exchanges unbinds a wait queue. Only a count newer than that shows it drained.
    let bindings = snapshot.bindings.iter().filter(|binding| !binding.source.is_empty());
    let bound: HashSet<_> = bindings.map(|binding| binding.destination.as_str()).collect();
    for queue in waits.into_iter().filter(|queue| !bound.contains(queue.name.as_str())) {
        removals.pending = true;
        if patience.outlasted(Doubt::UnusedQueue, &queue.name, COUNT_LAG)
            && queue.backlog.is_some_and(|backlog| backlog.total() == 0)
        {
            removals.due.push(Object::Queue(queue.clone()));
        }
    }
    removals
}

/// The exchanges and wait queues of all the owner's ladders.
pub(super) fn ladder_parts<'a>(
    owner: &Owner,
    snapshot: &'a Snapshot,
) -> (Vec<&'a Exchange>, Vec<&'a Queue>) {
    let exchanges = (snapshot.exchanges.iter())
        .filter(|own| own.name.starts_with(RESERVED_PREFIX) && is_marked(owner, &own.arguments));
    (exchanges.collect(), WaitQueues::new(owner, snapshot).0)
}

/// The exchanges that a message sent to one of `open` can pass.
fn reachable<'a>(snapshot: &'a Snapshot, mut open: Vec<&'a str>) -> HashSet<&'a str> {
    let mut onward: HashMap<_, Vec<_>> = HashMap::new();
    for binding in &snapshot.bindings {
        if binding.destination_type == DestinationType::Exchange {
            onward.entry(binding.source.as_str()).or_default().push(binding.destination.as_str());
        }
    }
    for exchange in &snapshot.exchanges {
        let alternate = exchange.arguments.text(key::ALTERNATE_EXCHANGE);
        onward.entry(exchange.name.as_str()).or_default().extend(alternate);
    }
    let mut seen = HashSet::new();
    while let Some(name) = open.pop() {
        if seen.insert(name) {
            open.extend(onward.remove(name).unwrap_or_default());
        }
    }
    seen
}
