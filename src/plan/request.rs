//! Everything that a plan is made from.

use serde_json::Value;

use super::{Flow, Owner, Timers};
use crate::model::{Definition, Finding, Object, Snapshot};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub owner: &'a Owner,
    /// All of the owner's in this vhost, the oldest first.
    pub flows: &'a [Flow],
    pub snapshot: &'a Snapshot,
    pub timers: &'a Timers,
    pub rejections: &'a Rejections,
    /// With more messages than this in the rescue queue, the TTLs that feed it are withdrawn.
    pub rescue_limit: u64,
}

pub const RESCUE_LIMIT: u64 = 1_000_000;

/// What the broker has refused lately. The plan does without it, rather than failing on it again.
#[derive(Clone, Debug, Default)]
pub struct Rejections {
    /// Each with what to tell the flows that need it.
    pub objects: Vec<(Object, Finding)>,
    pub keys: Vec<RejectedKey>,
}

/// An entry of a policy's definition.
#[derive(Clone, Debug)]
pub struct RejectedKey {
    pub key: String,
    pub value: Value,
    /// In the broker's words.
    pub cause: String,
}

impl Request<'_> {
    /// `definition` without the keys that the broker has come to refuse, as after its upgrade. Such
    /// a key must not block a write that saves messages.
    pub(super) fn writable(&self, definition: &Definition) -> Definition {
        let mut writable = definition.clone();
        for (key, _) in
            definition.iter().filter(|(key, value)| self.objection_to(key, value).is_some())
        {
            writable.remove(key);
        }
        writable
    }

    /// Why the broker takes no policy with this entry, if it does not.
    pub(super) fn objection_to(&self, key: &str, value: &Value) -> Option<String> {
        let version = self.snapshot.version;
        let rejected = self.rejections.keys.iter().find(|it| it.key == key && it.value == *value);
        let removed = || format!("RabbitMQ {version} no longer has it");
        rejected.map(|it| it.cause.clone()).or_else(|| version.has_removed(key).then(removed))
    }
}
