//! How full a flow's queues are. This changes with traffic, so it is for metrics and never a status.

use super::{Limit, Spec};
use crate::model::{Backlog, Millis, Setting, Settings};

/// How the broker's settings depart from a flow's spec. Of several, the first listed is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(serde::Serialize, serde::Deserialize, strum::Display, strum::EnumIter)]
pub enum State {
    /// A route is broken, nothing could catch its dead letters, and so a TTL or limit is off.
    Withdrawn,
    /// A route is broken, and the policy sends dead letters to the rescue queue instead.
    Diverted,
    /// A route is broken, and the safety net sends dead letters to the rescue queue.
    Rescuing,
    /// The TTL and limits are off for a while, by `flowexp lift`.
    Lifted,
}

#[derive(Clone, Debug, Default)]
pub struct Load {
    pub state: Option<State>,
    /// The lowest that any of its queues has.
    pub ttl: Option<Millis>,
    pub limit: Option<Limit>,
    /// Ready in the fullest queue.
    pub messages: u64,
    pub bytes: Option<u64>,
    /// The highest share of its own effective limit that any queue has reached.
    pub usage: Option<f64>,
    /// Dead letters that `at-least-once` has not delivered yet, in all its queues.
    pub held: u64,
    /// In the queues that its route leads to.
    pub dead_letters: Option<u64>,
    /// The queue that has reached its limit, or the fullest of several.
    pub full_queue: Option<String>,
    /// In the vhost's rescue queue, whichever flow they came from. `None` if it has no safety net.
    pub rescued: Option<u64>,
    /// Queues on which the spec in force fails the proof.
    pub broken_routes: u64,
}

impl Load {
    pub(super) fn of(spec: &Spec) -> Self {
        Self { ttl: spec.ttl(), limit: spec.limit, ..Self::default() }
    }

    pub(super) fn add(&mut self, backlog: &Backlog, settings: &Settings) {
        self.messages = self.messages.max(backlog.ready);
        self.bytes = self.bytes.max(backlog.bytes);
        self.held += backlog.held;
        let share = |size: Option<u64>, limit: Option<Setting<u64>>| {
            Some(size? as f64 / limit?.value.max(1) as f64)
        };
        let shares = [
            self.usage,
            share(Some(backlog.ready), settings.max_length),
            share(backlog.bytes, settings.max_bytes),
        ];
        self.usage = shares.into_iter().flatten().reduce(f64::max);
    }
}
