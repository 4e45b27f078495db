//! A retry ladder, built from broker features alone. One belongs to one origin queue.
//!
//! ```text
//! origin ─dies─▶ route ─rejected, came by back<i>─▶ wait<i+1>, or park after the last
//!                  ╰─else─▶ first ─rejected─▶ wait1
//!                             ╰─else─▶ park ─▶ the dead-letter queue and exchange
//! wait<i> ─expires─▶ back<i> ─▶ origin
//! ```
//!
//! `route`, `first` and `park` are named after the whole ladder, so an edit builds new ones and one
//! policy write switches over. `back<i>` is not, so waiting messages keep their place in the count.

use std::collections::HashMap;

use super::{Object, Role, role};
use crate::{
    model::{
        Definition, DestinationType, Millis, NameIndex, Queue, QueueType, RESERVED_PREFIX,
        Snapshot, key,
    },
    plan::{Owner, Spec, short_hash},
};

/// Leaves room in a name of 255 bytes for the prefix, two hashes and the role.
const ORIGIN_BYTES: usize = 160;

/// What the names of all the ladder objects of one origin queue start with.
fn family(owner: &Owner, origin: &str) -> String {
    let readable = &origin[..origin.floor_char_boundary(ORIGIN_BYTES)];
    format!("{RESERVED_PREFIX}{readable}.{}.", short_hash(&(owner.as_str(), origin), 8))
}

fn versioned(family: &str, spec: &Spec, part: &str) -> String {
    let delays: Vec<_> = spec.retry_delays().iter().map(|delay| delay.0).collect();
    let exchange = spec.dead_letter.as_ref().map(|route| &route.exchange);
    format!("{family}{part}-{}", short_hash(&(delays, exchange, spec.dead_letter_queue()), 8))
}

/// The exchange that `origin` dead-letters to, if the spec gives it a ladder.
pub fn ladder_entrance(owner: &Owner, spec: &Spec, origin: &str) -> Option<String> {
    (!spec.retry_delays().is_empty()).then(|| versioned(&family(owner, origin), spec, "route"))
}

/// The wait queues of all an owner's ladders, old ones included, by name.
pub struct WaitQueues<'a>(pub Vec<&'a Queue>);

impl<'a> WaitQueues<'a> {
    pub fn new(owner: &Owner, snapshot: &'a Snapshot) -> Self {
        let mut waits = Vec::from_iter(&snapshot.queues);
        waits.retain(|queue| matches!(role(owner, queue), Some(Role::Wait)));
        waits.sort_unstable_by_key(|queue| &queue.name);
        Self(waits)
    }

    /// Those that return messages to `origin`, with their delays.
    pub fn of(&self, owner: &Owner, origin: &str) -> Vec<(&'a Queue, Millis)> {
        let family = family(owner, origin);
        let from = &self.0[self.0.partition_point(|queue| queue.name < family)..];
        let delay = |queue: &Queue| queue.arguments.number("x-message-ttl").unwrap_or(0);
        let waits = from.iter().take_while(|queue| queue.name.starts_with(&family));
        waits.map(|&queue| (queue, Millis(delay(queue).unsigned_abs()))).collect()
    }
}

/// The ladders of the spec's queues. One that does not exist yet cannot be bound to.
pub(super) fn ladders(
    owner: &Owner,
    spec: &Spec,
    lasting: &HashMap<&str, QueueType>,
) -> Vec<Object> {
    let crate::plan::Include::Names(names) = &spec.queues.include else { return Vec::new() };
    if spec.retry_delays().is_empty() {
        return Vec::new();
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (selected, _) = spec.queues.select(&NameIndex::new(names.iter().copied()), None);
    let taken = |name: &&str| spec.queues.kinds().any(|kind| lasting.get(name) == Some(&kind));
    let origins = selected.into_iter().map(|at| names[at]).filter(taken);
    origins.flat_map(|origin| ladder(owner, spec, origin)).collect()
}

fn ladder(owner: &Owner, spec: &Spec, origin: &str) -> Vec<Object> {
    use DestinationType::{Exchange, Queue};

    let family = family(owner, origin);
    let [route, first, park] =
        ["route", "first", "park"].map(|part| versioned(&family, spec, part));
    let none = Definition::default;
    let otherwise = |exchange: &str| Definition::from_iter([(key::ALTERNATE_EXCHANGE, exchange)]);
    let rejected = |came_by: Option<&str>| {
        // Plain `all` ignores headers that start with `x-`, and would match everything.
        let always = [("x-match", "all-with-x"), ("x-last-death-reason", "rejected")];
        always.into_iter().chain(came_by.map(|back| ("x-last-death-exchange", back))).collect()
    };

    let mut objects = vec![Object::exchange(owner, &park, "fanout", none())];
    let exchange = spec.dead_letter.iter().map(|route| (Exchange, route.exchange.as_str()));
    let parking = spec.dead_letter_queue().map(|queue| (Queue, queue)).into_iter().chain(exchange);
    let parking = parking.filter(|(_, name)| !name.is_empty());
    objects.extend(parking.map(|to| Object::binding(&park, to, "", none())));
    objects.push(Object::exchange(owner, &first, "headers", otherwise(&park)));
    objects.push(Object::exchange(owner, &route, "headers", otherwise(&first)));

    let mut came_by: Option<String> = None;
    for (delay, tier) in spec.retry_delays().iter().zip(1..) {
        let (back, wait) = (format!("{family}back{tier}"), format!("{family}wait{tier}-{delay}"));
        let mut arguments = Definition::from_iter([
            ("x-dead-letter-exchange", back.as_str()),
            // A full origin queue then delays a return, rather than losing it.
            ("x-dead-letter-strategy", "at-least-once"),
            ("x-overflow", "reject-publish"),
        ]);
        arguments.set("x-message-ttl", delay.0);
        let source = if came_by.is_some() { &route } else { &first };
        objects.extend([
            Object::exchange(owner, &back, "fanout", none()),
            Object::binding(&back, (Queue, origin), "", none()),
            Object::quorum_queue(owner, &wait, arguments),
            Object::binding(source, (Queue, &wait), "", rejected(came_by.as_deref())),
        ]);
        came_by = Some(back);
    }
    objects.push(Object::binding(&route, (Exchange, &park), "", rejected(came_by.as_deref())));
    objects
}
