//! How long the planner has been waiting for things.
//!
//! A plan reads [`Timers`], and lists each [`Timer`] that it needs. The caller keeps those running
//! until the next plan, and stops the others.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::model::{Definition, Queue};

/// A quorum queue reports its counts every five seconds.
pub(super) const COUNT_LAG: Duration = Duration::from_secs(7);
/// Longer than a busy queue takes to learn of its policy.
const LONGEST_UPTAKE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum TimerKey {
    Count { queue: String, policy: Option<String>, wanted: Definition },
    LadderIdle(String),
    UnusedExchange(String),
    UnusedQueue(String),
    WrongPolicy(String),
}

#[derive(Clone, Debug)]
pub struct Timer {
    key: TimerKey,
    wait: Duration,
}

impl Timer {
    /// Until every count is newer than the wish for `wanted`, and than the queue's last change.
    pub(super) fn count(queue: &Queue, wanted: &Definition) -> Self {
        let (queue, policy) = (queue.name.clone(), queue.policy.clone());
        let key = TimerKey::Count { queue, policy, wanted: wanted.clone() };
        Self { key, wait: COUNT_LAG }
    }

    /// Until the retry ladder of `queue` has been empty for `wait`.
    pub(super) fn ladder_idle(queue: &Queue, wait: Duration) -> Self {
        Self { key: TimerKey::LadderIdle(queue.name.clone()), wait }
    }

    /// Until every queue has learnt of the exchange that replaces this one.
    pub(super) fn unused_exchange(name: &str) -> Self {
        Self { key: TimerKey::UnusedExchange(name.into()), wait: COUNT_LAG }
    }

    /// Until the count of a wait queue is newer than its last binding.
    pub(super) fn unused_queue(queue: &Queue) -> Self {
        Self { key: TimerKey::UnusedQueue(queue.name.clone()), wait: COUNT_LAG }
    }

    /// Until `queue` cannot merely be slow to take its policy in.
    pub(super) fn wrong_policy(queue: &Queue) -> Self {
        Self { key: TimerKey::WrongPolicy(queue.name.clone()), wait: LONGEST_UPTAKE }
    }
}

#[derive(Clone, Debug)]
pub struct Timers {
    /// When the snapshot was asked for. `None` if every timer counts as elapsed.
    now: Option<Instant>,
    started: HashMap<TimerKey, Instant>,
}

impl Timers {
    pub fn new(now: Instant) -> Self {
        Self { now: Some(now), started: HashMap::new() }
    }

    /// For a preview, which shows how a change ends.
    pub fn all_elapsed() -> Self {
        Self { now: None, started: HashMap::new() }
    }

    /// The same timers, for a snapshot that is asked for at `now`.
    pub fn at(&self, now: Instant) -> Self {
        Self { now: Some(now), started: self.started.clone() }
    }

    /// Starts those of `needed` that do not run yet, and stops all others.
    pub fn keep(&mut self, needed: &[Timer]) {
        let Some(now) = self.now else { return };
        let start = |timer: &Timer| *self.started.get(&timer.key).unwrap_or(&now);
        self.started = needed.iter().map(|timer| (timer.key.clone(), start(timer))).collect();
    }

    pub fn has_elapsed(&self, timer: &Timer) -> bool {
        self.now.is_none_or(|now| {
            now.duration_since(*self.started.get(&timer.key).unwrap_or(&now)) >= timer.wait
        })
    }
}
