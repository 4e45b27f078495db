//! Policies, and which of them can apply to a queue.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Serialize, Serializer};

use super::{Definition, NameIndex, POLICY_PREFIX, Pattern, Queue, QueueType, Version, key};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to", default)]
    pub apply_to: ApplyTo,
    #[serde(default)]
    pub priority: Priority,
    pub definition: Definition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
    /// A value from a newer broker.
    #[serde(other)]
    Other,
}

impl ApplyTo {
    /// The value that selects `kind` and no other type.
    pub fn only(kind: QueueType) -> Self {
        match kind {
            QueueType::Classic => Self::ClassicQueues,
            QueueType::Quorum => Self::QuorumQueues,
            QueueType::Stream => Self::Streams,
            QueueType::Other => Self::Other,
        }
    }

    pub fn includes(self, kind: QueueType) -> bool {
        matches!(self, Self::All | Self::Queues) || self == Self::only(kind)
    }
}

/// A policy's priority, which may be negative or fractional.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Priority(pub f64);

impl Priority {
    /// The lowest whole number above this one. Common clients cannot read a fraction.
    pub fn next(self) -> Self {
        Self(self.0.floor() + 1.0)
    }

    /// This one if it is whole, or else the next.
    pub fn rounded_up(self) -> Self {
        if self.0.fract() == 0.0 { self } else { self.next() }
    }
}

impl From<i32> for Priority {
    fn from(whole: i32) -> Self {
        Self(whole.into())
    }
}

impl Ord for Priority {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Priority {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Priority {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Priority {}

impl std::hash::Hash for Priority {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Priority {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Other tools decode priorities as integers, and would choke on `100.0`.
        if self.0.fract() == 0.0 {
            serializer.serialize_i64(self.0 as i64)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}

impl QueueType {
    /// The broker keeps a deny list per type; one listed key makes it skip the whole policy.
    pub fn supports(self, policy_key: &str, version: Version) -> bool {
        let only_for = match policy_key {
            "queue-leader-locator" => return self != Self::Classic || version >= Version::V4,
            "max-in-memory-length" | "max-in-memory-bytes" | "target-group-size" => Self::Quorum,
            key::DELIVERY_LIMIT | key::DEAD_LETTER_STRATEGY => Self::Quorum,
            "max-priority" | "queue-mode" | "queue-master-locator" => Self::Classic,
            mirroring if mirroring.starts_with("ha-") => Self::Classic,
            "max-age" | "stream-max-segment-size-bytes" | "initial-cluster-size" => Self::Stream,
            key::MAX_BYTES => return true,
            other => return self != Self::Stream || !key::concerns_expiry(other),
        };
        self == only_for
    }
}

impl Policy {
    /// Whether some installation of flowexp wrote it.
    pub fn is_managed(&self) -> bool {
        self.name.starts_with(POLICY_PREFIX) && self.pattern.starts_with("(?#")
    }

    /// The first key that makes the broker skip this policy on queues of `kind`.
    pub fn unsupported_key(&self, kind: QueueType, version: Version) -> Option<&str> {
        self.definition.keys().map(String::as_str).find(|key| !kind.supports(key, version))
    }

    /// Whether it can apply to a queue of `kind` whose name it matches.
    pub fn suits(&self, kind: QueueType, version: Version) -> bool {
        self.apply_to.includes(kind) && self.unsupported_key(kind, version).is_none()
    }

    /// A sort key that puts the winner first.
    pub fn precedence_on(&self, queue: &Queue) -> impl Ord + use<'_> {
        let named = queue.policy.as_ref() == Some(&self.name);
        (std::cmp::Reverse((self.priority, named)), &self.name)
    }

    /// The positions of the names that it matches. A broken pattern matches none.
    pub fn select(&self, names: &NameIndex) -> Vec<usize> {
        Pattern::new(&self.pattern).map(|pattern| pattern.select(names)).unwrap_or_default()
    }
}

/// The first of `ranked` and those that tie with it. The broker applies any one of them.
pub fn winners<T>(ranked: &[T], priority: impl Fn(&T) -> Priority) -> &[T] {
    ranked.chunk_by(|a, b| priority(a) == priority(b)).next().unwrap_or_default()
}

/// For each queue, the policies that can apply to it, the winner first.
///
/// The broker breaks ties arbitrarily, so the policy that it names, if any, leads its equals.
pub fn rank<'p>(
    policies: impl IntoIterator<Item = &'p Policy>,
    queues: &[&Queue],
    version: Version,
) -> Vec<Vec<&'p Policy>> {
    let names = NameIndex::new(queues.iter().map(|queue| queue.name.as_str()));
    let mut ranked = vec![Vec::new(); queues.len()];
    for policy in policies {
        for position in policy.select(&names) {
            if policy.suits(queues[position].kind, version) {
                ranked[position].push(policy);
            }
        }
    }
    for (policies, queue) in ranked.iter_mut().zip(queues) {
        policies.sort_by_key(|policy| policy.precedence_on(queue));
    }
    ranked
}
