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

use super::objects::{Role, binding, exchange, quorum_queue, role};
use crate::{
    model::{
        Cause, Definition, DestinationType, Finding, Millis, NameIndex, Object, Queue, QueueType,
        RESERVED_PREFIX, Reason, Severity, Snapshot, key, rank,
    },
    plan::{Include, Owner, Request, Spec, short_hash},
};

/// Leaves room in a name of 255 bytes for the prefix, two hashes and the role.
const ORIGIN_BYTES: usize = 160;
/// The exchanges that pick a dead letter's next step.
const SWITCHES: [&str; 3] = ["route", "first", "park"];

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

    /// For each whose origin is among `lasting`, the exchange and binding that lead back there.
    pub(super) fn returns(
        &self,
        owner: &Owner,
        lasting: &HashMap<&str, QueueType>,
    ) -> Vec<[Object; 2]> {
        let way_back = |wait: &&Queue| {
            let readable = wait.name.strip_prefix(RESERVED_PREFIX)?.rsplitn(3, '.').nth(2)?;
            // A long name is cut short, so only the hash tells whose it is.
            let may_be_cut = readable.len() + char::MAX_LEN_UTF8 > ORIGIN_BYTES;
            let longer =
                lasting.keys().take_while(|_| may_be_cut).filter(|it| it.starts_with(readable));
            let mut origins =
                lasting.get_key_value(readable).map(|(name, _)| name).into_iter().chain(longer);
            let origin = origins.find(|origin| wait.name.starts_with(&family(owner, origin)))?;
            Some(way_back(owner, wait.arguments.text("x-dead-letter-exchange")?, origin))
        };
        self.0.iter().filter_map(way_back).collect()
    }
}

/// The queues that get a ladder from the spec. One that does not exist yet cannot be bound to.
pub(super) fn origins<'s>(spec: &'s Spec, lasting: &HashMap<&str, QueueType>) -> Vec<&'s str> {
    let Include::Names(names) = &spec.queues.include else { return Vec::new() };
    if spec.retry_delays().is_empty() {
        return Vec::new();
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (selected, _) = spec.queues.select(&NameIndex::new(names.iter().copied()), None);
    let taken = |name: &&str| spec.queues.kinds().any(|kind| lasting.get(name) == Some(&kind));
    selected.into_iter().map(|at| names[at]).filter(taken).collect()
}

/// No policy of flowexp's can shield a wait queue from an operator policy. As it never has a
/// consumer, `expires` would delete it with the messages that wait in it.
pub(super) fn obstacle(request: Request, spec: &Spec, ladder: &[Object]) -> Option<Finding> {
    let Snapshot { operator_policies, version, vhost, .. } = request.snapshot;
    let expires = |definition: &Definition| definition.contains_key(key::EXPIRES);
    if spec.discard.contains(&Cause::UnusedQueue)
        || !operator_policies.iter().any(|it| expires(&it.definition))
    {
        return None;
    }
    let waits = ladder
        .iter()
        .filter_map(|it| if let Object::Queue(queue) = it { Some(queue) } else { None });
    let ranked = rank(operator_policies, &Vec::from_iter(waits), *version);
    let policy = ranked.iter().filter_map(|all| all.first()).find(|it| expires(&it.definition))?;
    let message = format!(
        "the operator policy {:?} sets expires on its wait queues, and would delete them with their \
         messages: have that policy leave out names that start with {RESERVED_PREFIX:?}, or remove retry",
        policy.name
    );
    Some(Finding::new(Severity::Error, Reason::QueueExpiryDiscards, vhost, message))
}

/// The names of a ladder's exchanges and queues.
pub(super) fn names(owner: &Owner, spec: &Spec, origin: &str) -> Vec<String> {
    let family = family(owner, origin);
    let tiers = spec
        .retry_delays()
        .iter()
        .zip(1..)
        .flat_map(|(delay, tier)| tier_names(&family, tier, *delay));
    tiers.chain(SWITCHES.map(|part| versioned(&family, spec, part))).collect()
}

/// The exchange that a tier returns by, and its wait queue.
fn tier_names(family: &str, tier: usize, delay: Millis) -> [String; 2] {
    [format!("{family}back{tier}"), format!("{family}wait{tier}-{delay}")]
}

fn way_back(owner: &Owner, back: &str, origin: &str) -> [Object; 2] {
    let none = Definition::default;
    [
        exchange(owner, back, "fanout", none()),
        binding(back, (DestinationType::Queue, origin), "", none()),
    ]
}

pub(super) fn objects(owner: &Owner, spec: &Spec, origin: &str) -> Vec<Object> {
    use DestinationType::{Exchange, Queue};

    let family = family(owner, origin);
    let [route, first, park] = SWITCHES.map(|part| versioned(&family, spec, part));
    let none = Definition::default;
    let otherwise = |exchange: &str| Definition::from_iter([(key::ALTERNATE_EXCHANGE, exchange)]);
    let rejected = |came_by: Option<&str>| {
        // Plain `all` ignores headers that start with `x-`, and would match everything.
        let always = [("x-match", "all-with-x"), ("x-last-death-reason", "rejected")];
        always.into_iter().chain(came_by.map(|back| ("x-last-death-exchange", back))).collect()
    };

    let mut objects = vec![exchange(owner, &park, "fanout", none())];
    let own = spec.dead_letter.iter().map(|route| (Exchange, route.exchange.as_str()));
    let parking = spec.dead_letter_queue().map(|queue| (Queue, queue)).into_iter().chain(own);
    let parking = parking.filter(|(_, name)| !name.is_empty());
    objects.extend(parking.map(|to| binding(&park, to, "", none())));
    objects.push(exchange(owner, &first, "headers", otherwise(&park)));
    objects.push(exchange(owner, &route, "headers", otherwise(&first)));

    let mut came_by: Option<String> = None;
    for (delay, tier) in spec.retry_delays().iter().zip(1..) {
        let [back, wait] = tier_names(&family, tier, *delay);
        let mut arguments = Definition::from_iter([
            ("x-dead-letter-exchange", back.as_str()),
            // A full origin queue then delays a return, rather than losing it.
            ("x-dead-letter-strategy", "at-least-once"),
            ("x-overflow", "reject-publish"),
        ]);
        arguments.set("x-message-ttl", delay.0);
        let source = if came_by.is_some() { &route } else { &first };
        objects.extend(way_back(owner, &back, origin));
        objects.extend([
            quorum_queue(owner, &wait, arguments),
            binding(source, (Queue, &wait), "", rejected(came_by.as_deref())),
        ]);
        came_by = Some(back);
    }
    objects.push(binding(&route, (Exchange, &park), "", rejected(came_by.as_deref())));
    objects
}
