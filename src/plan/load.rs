//! What a flow's queues have on the broker, and how full they are. The latter changes with traffic,
//! so it is for metrics and never a status.

use std::collections::BTreeSet;

use super::{Limit, Spec};
use crate::model::{Millis, Queue, Setting, Settings};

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
    /// All that its lasting queues have.
    pub ttls: BTreeSet<Option<Millis>>,
    /// The same for limits, in messages and in bytes.
    pub limits: BTreeSet<[Option<u64>; 2]>,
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

    pub(super) fn add_state(&mut self, state: Option<State>) {
        self.state = self.state.into_iter().chain(state).min();
    }

    /// The spec's TTL and limit count only until there is a queue.
    pub(super) fn add_settings(&mut self, settings: &Settings) {
        self.ttls.insert(settings.message_ttl.map(|ttl| ttl.value));
        self.ttl = self.ttls.iter().flatten().next().copied();
        if self.limits.insert(settings.limits()) {
            let [messages, bytes] =
                [0, 1].map(|at| self.limits.iter().filter_map(|it| it[at]).min());
            let overflow = self
                .limit
                .filter(|_| !settings.is_bounded())
                .map_or(settings.overflow.value, |it| it.overflow);
            self.limit = messages.or(bytes).map(|_| Limit { messages, bytes, overflow });
        }
    }

    pub(super) fn add(&mut self, queue: &Queue, settings: &Settings) {
        let backlog = queue.backlog.unwrap_or_default();
        self.messages = self.messages.max(backlog.ready);
        self.bytes = self.bytes.max(backlog.bytes);
        self.held += backlog.held;
        let share = |size: Option<u64>, limit: Option<Setting<u64>>| {
            Some(size? as f64 / limit?.value.max(1) as f64)
        };
        let shares = [
            share(Some(backlog.ready), settings.max_length),
            share(backlog.bytes, settings.max_bytes),
        ];
        let usage = shares.into_iter().flatten().reduce(f64::max);
        if usage > self.usage {
            self.usage = usage;
            self.full_queue = (usage >= Some(1.0)).then(|| queue.name.clone());
        }
    }
}
