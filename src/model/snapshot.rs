//! What one vhost holds at one moment.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Definition, Policy, Version, rank};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub vhost: String,
    pub version: Version,
    /// RabbitMQ 3.13 writes no `x-last-death-*` headers until the feature flag
    /// `message_containers` is on.
    pub lacks_death_headers: bool,
    pub queues: Vec<Queue>,
    /// The built-in exchanges may be left out.
    pub exchanges: Vec<Exchange>,
    /// The default exchange's bindings may be left out.
    pub bindings: Vec<Binding>,
    pub policies: Vec<Policy>,
    pub operator_policies: Vec<Policy>,
}

impl Snapshot {
    /// Has each queue name the policy that wins on it, as the broker does after a change.
    pub fn match_policies(&mut self) {
        let ranked = rank(&self.policies, &Vec::from_iter(&self.queues), self.version);
        for (queue, policies) in self.queues.iter_mut().zip(ranked) {
            queue.policy = policies.first().map(|winner| winner.name.clone());
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
    /// A plugin's, such as MQTT's QoS 0 queues.
    #[serde(other)]
    Other,
}

impl QueueType {
    /// The types that expire and dead-letter messages.
    pub const EXPIRING: [Self; 2] = [Self::Classic, Self::Quorum];
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub name: String,
    pub kind: QueueType,
    /// Exclusive or auto-delete: it goes when its consumer does.
    pub temporary: bool,
    /// Not durable: it goes when its node restarts.
    pub transient: bool,
    pub arguments: Definition,
    /// The policy that a live broker names for it.
    pub policy: Option<String>,
    /// `None` is unknown: the source has no counts, or the queue is down or has no leader.
    pub backlog: Option<Backlog>,
}

impl Queue {
    pub fn new(name: impl Into<String>, kind: QueueType) -> Self {
        Self { name: name.into(), kind, ..Self::default() }
    }
}

/// Message counts. A quorum queue's are up to five seconds old.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Backlog {
    pub ready: u64,
    pub unacknowledged: u64,
    /// Dead letters that `at-least-once` has not delivered yet.
    pub held: u64,
    /// Returned messages that wait for a delayed retry, from RabbitMQ 4.3.
    pub delayed: u64,
    /// The size of the ready messages, where known.
    pub bytes: Option<u64>,
    /// The size of all of them, where known.
    #[serde(skip)]
    pub total_bytes: Option<u64>,
    pub consumers: Option<u64>,
}

impl Backlog {
    /// Held dead letters have no count of their own: they are what the total has left over.
    pub fn from_counts(total: u64, ready: u64, unacknowledged: u64) -> Self {
        let held = total.saturating_sub(ready + unacknowledged);
        Self { ready, unacknowledged, held, ..Self::default() }
    }

    /// Every message. A consumer can disconnect at any moment, and so make its messages ready.
    pub fn total(&self) -> u64 {
        self.ready + self.unacknowledged + self.held + self.delayed
    }

    /// The size of every message. An empty queue's is known without statistics.
    pub fn size(&self) -> Option<u64> {
        if self.total() == 0 { Some(0) } else { self.total_bytes }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Exchange {
    pub name: String,
    /// `direct`, `topic`, `fanout`, `headers` or a plugin's type.
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub arguments: Definition,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Definition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}
