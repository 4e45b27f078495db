//! Waiting for message counts that can be trusted.

use std::{
    collections::HashMap,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

/// A quorum queue reports its counts every five seconds.
pub(super) const COUNT_LAG: Duration = Duration::from_secs(7);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Doubt {
    /// Is this count newer than the wish to change the queue?
    Backlog,
    /// Is this count newer than the change?
    Drained,
    /// Has the queue's ladder stayed empty?
    LadderIdle,
    UnusedQueue,
    UnusedExchange,
    /// Is the queue only slow to take its policy in?
    Stale,
}

/// How long the planner has had each of its doubts. A doubt lasts while every plan raises it.
///
/// The default is for previews: it waits for nothing, and takes every count as it is.
#[derive(Debug, Default)]
pub struct Patience {
    now: Option<Instant>,
    earlier: Doubts,
    raised: Mutex<Doubts>,
    waiting: AtomicBool,
}

type Doubts = HashMap<(Doubt, String), Instant>;

impl Patience {
    /// The patience for the next plan, whose snapshot is asked for at `now`.
    pub fn at(&self, now: Instant) -> Self {
        Self { now: Some(now), earlier: self.raised().clone(), ..Self::default() }
    }

    pub(super) fn is_preview(&self) -> bool {
        self.now.is_none()
    }

    /// Whether the plan could go further a little later.
    pub fn is_waiting(&self) -> bool {
        self.waiting.load(Ordering::Relaxed)
    }

    pub(super) fn outlasted(&self, doubt: Doubt, object: &str, wait: Duration) -> bool {
        let Some(now) = self.now.filter(|_| !wait.is_zero()) else { return true };
        let key = (doubt, object.to_owned());
        let since = self.earlier.get(&key).copied().unwrap_or(now);
        self.raised().insert(key, since);
        let over = now.duration_since(since) >= wait;
        self.waiting.fetch_or(!over, Ordering::Relaxed);
        over
    }

    fn raised(&self) -> MutexGuard<'_, Doubts> {
        self.raised.lock().expect("no holder panics")
    }
}
