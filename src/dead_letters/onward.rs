//! Where a rescued message goes now: down the present route of the queue that it last died in.
//!
//! The exchange that it came by says nothing, since a diversion replaces that. Each message's own
//! key and cause are proven, so one that would only be rescued again is never sent.

use std::{collections::HashMap, sync::Arc};

use super::{History, Obstacle};
use crate::model::{
    Cause, EffectivePolicy, Failure, Prover, RESCUE_QUEUE, Reason, Route, Setting, Settings,
    Snapshot, Source,
};

/// All that the route of a dead letter depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LastDeath {
    queue: String,
    cause: Cause,
    /// The routing key that it had in that queue.
    key: String,
}

impl LastDeath {
    /// `present_key` may be a dead-letter routing key that the route no longer has.
    pub fn of(history: &History, present_key: &str) -> Option<Self> {
        let last = history.last.as_ref()?;
        let cause = Cause::DEAD_LETTERED.into_iter().find(|it| <&str>::from(it) == last.reason)?;
        let entry = history.deaths.iter().find(|death| death.is_like(last));
        let key = entry.and_then(|death| death.routing_keys.first());
        let key = key.map_or(present_key, String::as_str).into();
        Some(Self { queue: last.queue.clone(), cause, key })
    }
}

/// A proven route, and the key to publish with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Onward {
    pub route: Arc<Route>,
    pub key: String,
    /// A dead-letter routing key replaces the `CC` keys too.
    pub is_key_fixed: bool,
}

/// Remembers answers for as long as the snapshot stands.
#[derive(Default)]
pub struct OnwardRoutes {
    snapshot: Snapshot,
    known: HashMap<LastDeath, Result<Onward, Obstacle>>,
    /// The first wording of each sort of failure in each queue. Failures quote the key, and a
    /// report would otherwise have a row for every key.
    obstacles: HashMap<(String, Reason), Obstacle>,
}

impl OnwardRoutes {
    pub fn update(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
        self.known.clear();
    }

    /// One answer for each of `deaths`. They are asked together, as indexing the vhost takes long.
    pub fn find(&mut self, deaths: &[Option<LastDeath>]) -> Vec<Result<Onward, Obstacle>> {
        if deaths.iter().flatten().any(|death| !self.known.contains_key(death)) {
            self.prove(deaths.iter().flatten());
        }
        let answer = |death: &Option<_>| match death {
            Some(death) => self.known[death].clone(),
            None => Err(Obstacle::NoOrigin),
        };
        deaths.iter().map(answer).collect()
    }

    fn prove<'d>(&mut self, deaths: impl Iterator<Item = &'d LastDeath>) {
        let Self { snapshot, known, obstacles } = self;
        let effective = EffectivePolicy::of_all(snapshot);
        let by_name: HashMap<_, _> = effective.iter().map(|it| (&*it.queue.name, it)).collect();
        Prover::as_it_is(snapshot, &effective, |prover| {
            for death in deaths {
                known.entry(death.clone()).or_insert_with(|| {
                    let origin = by_name.get(&*death.queue).ok_or(Obstacle::Gone)?;
                    let onward = follow(prover, origin, death).map_err(|failure| {
                        if failure == Failure::Diverted {
                            return Obstacle::Diverted(death.queue.clone());
                        }
                        let (queue, cause) = (death.queue.clone(), failure.to_string());
                        let sort = obstacles.entry((queue.clone(), failure.reason()));
                        sort.or_insert(Obstacle::NoRoute { queue, cause }).clone()
                    })?;
                    match onward.route.destinations.contains(RESCUE_QUEUE) {
                        true => Err(Obstacle::Diverted(death.queue.clone())),
                        false => Ok(onward),
                    }
                });
            }
        });
    }
}

fn follow(prover: Prover, origin: &EffectivePolicy, death: &LastDeath) -> Result<Onward, Failure> {
    let fixed_key = origin.settings.routing_key();
    let key = fixed_key.unwrap_or(&death.key).to_owned();
    let only_this_key = Some(Setting { value: key.clone(), source: Source::Default });
    let settings = Settings { dead_letter_routing_key: only_this_key, ..origin.settings.clone() };
    let route = prover.prove(origin.queue, &settings, death.cause, None)?;
    Ok(Onward { route, key, is_key_fixed: fixed_key.is_some() })
}
