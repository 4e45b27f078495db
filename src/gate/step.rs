//! Judging one write, by the vhost just before and just after it.

use std::collections::{BTreeMap, HashSet};

use super::{
    Harm, View, Waiver,
    replay::{Replay, State},
};
use crate::model::{Cause, Change, Evidence, Nets, Prover, Queue, Router, Settings, Source, Write};

pub struct Step<'a> {
    pub replay: &'a Replay<'a>,
    /// The state before the write, of each queue that it changes.
    pub previous: BTreeMap<&'a str, State>,
    pub nets: &'a Nets,
    /// Those before the write, if they may be others.
    pub earlier_nets: Option<&'a Nets>,
    pub router: &'a Router<'a>,
    pub waiver_of: &'a dyn Fn(&Queue) -> Waiver,
}

impl<'a> Step<'a> {
    /// The queues that may not be changed so, each with the harm.
    pub fn objections(&self, write: &Write) -> Vec<(Option<String>, String)> {
        match write {
            Write::PutPolicy(_) | Write::DeletePolicy(_) => self.with_views(|views| {
                let changed = self.previous.keys().filter_map(|name| self.router.queue(name));
                let mut cleared = Cleared::default();
                let objection = |queue: &'a Queue| {
                    let (victim, harm) = self.harm_by(queue, views, &mut cleared)?;
                    let place = match victim.name == queue.name {
                        true => String::new(),
                        false => format!("in the queue {:?}, ", victim.name),
                    };
                    Some((Some(queue.name.clone()), format!("{place}{harm}")))
                };
                let unnetted = self.losing_their_net().filter_map(|queue| {
                    let harm = self.harm_to(queue, &(self.waiver_of)(queue), views)?;
                    Some((None, format!("the queue {:?} needs the safety net: {harm}", queue.name)))
                });
                changed.filter_map(objection).chain(unnetted).collect()
            }),
            Write::DeleteExchange(name) => {
                let cause = "dead letters can still pass through it";
                Vec::from_iter(
                    self.replay.is_on_a_route(name, self.router).then(|| (None, cause.into())),
                )
            }
            Write::DeleteQueue(name) => {
                let cause = "it may hold messages, or get more";
                let in_use = self.router.queue(name).is_some_and(|queue| self.is_in_use(queue));
                Vec::from_iter(in_use.then(|| (Some(name.clone()), cause.into())))
            }
        }
    }

    /// All of flowexp's queues, if the write takes the net off some exchange.
    fn losing_their_net(&self) -> impl Iterator<Item = &'a Queue> {
        let narrows = self.earlier_nets.is_some_and(|earlier| !self.nets.includes(earlier));
        let queues = if narrows { &self.replay.snapshot.queues[..] } else { &[] };
        queues.iter().filter(|queue| self.after(queue).is_managed())
    }

    fn before(&self, queue: &Queue) -> &State {
        self.previous.get(queue.name.as_str()).unwrap_or_else(|| self.replay.state(queue))
    }

    fn after(&self, queue: &Queue) -> &State {
        self.replay.state(queue)
    }

    fn with_views<T>(&self, work: impl FnOnce([View; 2]) -> T) -> T {
        let (router, senders) = (self.router, &self.replay.senders);
        let before = View {
            prover: Prover {
                router,
                senders,
                nets: self.earlier_nets.unwrap_or(self.nets),
                settings_of: &|it| self.before(it).settings.clone(),
            },
            is_managed: &|it| self.before(it).is_managed(),
        };
        let after = View {
            prover: Prover {
                router,
                senders,
                nets: self.nets,
                settings_of: &|it| self.after(it).settings.clone(),
            },
            is_managed: &|it| self.after(it).is_managed(),
        };
        work([before, after])
    }

    /// The harm that the change to `queue` does: to itself, to the queues whose dead letters pass
    /// through it, and in those that it now sends its own to.
    fn harm_by(
        &self,
        queue: &'a Queue,
        views: [View; 2],
        cleared: &mut Cleared<'a>,
    ) -> Option<(&'a Queue, Harm)> {
        let waiver = (self.waiver_of)(queue);
        if let Some(harm) = self.harm_to(queue, &waiver, views) {
            return Some((queue, harm));
        }
        let harm_to = |neighbour: &'a Queue| {
            // One that changes too answers for itself, and the rest is judged again without it.
            if self.previous.contains_key(neighbour.name.as_str())
                && self.harm_to(neighbour, &(self.waiver_of)(neighbour), views).is_some()
            {
                return None;
            }
            let counts_are_fresh = waiver.counts_are_fresh;
            self.harm_to(
                neighbour,
                &Waiver { counts_are_fresh, ..(self.waiver_of)(neighbour) },
                views,
            )
        };
        let discards_its_deaths = |settings: &Settings| {
            let kills = |cause: &Cause| settings.killer(*cause).is_some();
            let mut causes = [Cause::Expired, Cause::Maxlen].into_iter().filter(kills).peekable();
            causes.peek().is_some() && causes.all(|cause| waiver.terms(cause).discarded)
        };
        if !self.after(queue).settings.iter().all(discards_its_deaths) {
            for sender in self.upstream(queue, &cleared.upstream) {
                match harm_to(sender) {
                    Some(harm) => return Some((sender, harm)),
                    None => cleared.upstream.insert(&sender.name),
                };
            }
        }
        let mut downstream = self.new_destinations(queue, &waiver);
        let mut seen = HashSet::from([queue.name.as_str()]);
        while let Some(destination) = downstream.pop() {
            if cleared.downstream.contains(destination.name.as_str())
                || !seen.insert(&destination.name)
            {
                continue;
            }
            // What waits in a destination is harmed only by a change further on.
            let loss = harm_to(destination).filter(|harm| matches!(harm, Harm::Loss(_)));
            if let Some(harm) = loss.or_else(|| self.trap_in(destination, views)) {
                return Some((destination, harm));
            }
            let passing = self.after(destination).settings.iter().filter(|it| it.passes_on());
            downstream
                .extend(passing.flat_map(|settings| self.destinations(destination, settings)));
        }
        seen.remove(queue.name.as_str());
        cleared.downstream.extend(seen);
        None
    }

    /// Where policies tie, each new possibility needs an old one that it is no worse than, and each
    /// that goes needs one that is left. The broker may switch between any two that it has.
    fn harm_to(&self, queue: &Queue, waiver: &Waiver, views: [View; 2]) -> Option<Harm> {
        let (old, new) = (&self.before(queue).settings, &self.after(queue).settings);
        let harm =
            |before, after| waiver.harm(Change { queue, before, after }, views).into_iter().next();
        if let ([before], [after]) = (&old[..], &new[..]) {
            return harm(before, after);
        }
        if old == new {
            return new.iter().find_map(|same| harm(same, same));
        }
        let unless_one_is_harmless = |harms: Vec<Option<Harm>>| {
            harms.into_iter().collect::<Option<Vec<_>>>()?.into_iter().next()
        };
        let mut added = new.iter().filter(|it| !old.contains(it));
        let mut dropped = old.iter().filter(|it| !new.contains(it));
        let by_switching = added.clone().find_map(|after| {
            let changes = old.iter().map(|before| Change { queue, before, after });
            let mut both_ways = changes.flat_map(|change| [change, change.reversed()]);
            both_ways.find_map(|change| change.limit_before_overflow())
        });
        (added.find_map(|n| unless_one_is_harmless(old.iter().map(|o| harm(o, n)).collect())))
            .or_else(|| {
                dropped
                    .find_map(|o| unless_one_is_harmless(new.iter().map(|n| harm(o, n)).collect()))
            })
            .or(by_switching.map(|(hazard, evidence)| Harm::Hazard(hazard, evidence)))
    }

    /// The queues whose dead letters can get to `queue`, at once or after further deaths.
    fn upstream(&self, queue: &'a Queue, cleared: &HashSet<&str>) -> Vec<&'a Queue> {
        let (mut found, mut seen) = (vec![queue], HashSet::from([queue.name.as_str()]));
        let mut next = 0;
        while let Some(&to) = found.get(next) {
            next += 1;
            for (sender, ..) in self.replay.senders.to(self.router, &to.name) {
                if seen.insert(&sender.name) {
                    found.push(sender);
                }
            }
        }
        found.retain(|it| it.name != queue.name && !cleared.contains(it.name.as_str()));
        found
    }

    /// Where dead letters go that did not before: by a new route or a new setting, or no longer
    /// held if they are refused.
    fn new_destinations(&self, queue: &Queue, waiver: &Waiver) -> Vec<&'a Queue> {
        let sends_more = |new: &Settings, old: &Settings| {
            let mut kept =
                Cause::DEAD_LETTERED.into_iter().filter(|it| !waiver.terms(*it).discarded);
            old.route() != new.route()
                || old.at_least_once && !new.at_least_once
                || kept.any(|cause| new.kills_sooner(old, cause))
        };
        let is_new =
            |new: &&Settings| self.before(queue).settings.iter().all(|old| sends_more(new, old));
        let new = self.after(queue).settings.iter().filter(is_new);
        new.flat_map(|settings| self.destinations(queue, settings)).collect()
    }

    fn destinations(&self, queue: &Queue, settings: &Settings) -> Vec<&'a Queue> {
        let (Some(exchange), key) = settings.route() else { return Vec::new() };
        self.router.destinations_from(queue, exchange, key)
    }

    /// A setting of flowexp's own that is waiting to kill whatever dead letters come to `queue`.
    fn trap_in(&self, queue: &Queue, [_, after]: [View; 2]) -> Option<Harm> {
        let waiver = (self.waiver_of)(queue);
        self.after(queue).managed_settings().find_map(|settings| {
            let mut breaches = waiver.breaches(after.prover, queue, settings).into_iter();
            let kills_waiting = |cause| cause != Cause::DeliveryLimit;
            let by_policy = |cause| settings.killer(cause) == Some(Source::Policy);
            breaches
                .find(|loss| kills_waiting(loss.cause()) && by_policy(loss.cause()))
                .map(Harm::Loss)
        })
    }

    fn is_in_use(&self, queue: &Queue) -> bool {
        let holds_messages = match Evidence::of_any_message(queue) {
            Some(Evidence::StaleCount) => !(self.waiver_of)(queue).counts_are_fresh,
            evidence => evidence.is_some(),
        };
        holds_messages
            || !self.router.bindings_into(&queue.name).is_empty()
            || self.replay.senders.to(self.router, &queue.name).next().is_some()
    }
}

/// The neighbours that one write has been found not to harm. Thousands of queues share a few.
#[derive(Default)]
struct Cleared<'a> {
    upstream: HashSet<&'a str>,
    downstream: HashSet<&'a str>,
}
