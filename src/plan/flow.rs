//! A flow as the planner sees it: valid, and free of Kubernetes.

use std::{collections::BTreeSet, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Selector;
use crate::model::{Cause, Definition, Finding, Millis, Overflow};

pub const APPROVE_ANNOTATION: &str = "flowexp.io/approve";
/// A time in the form of RFC 3339. Until then the flow's TTL and limits are off its queues.
pub const LIFT_ANNOTATION: &str = "flowexp.io/lift-until";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowId {
    pub namespace: String,
    pub name: String,
}

impl FlowId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for FlowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Flow {
    pub id: FlowId,
    pub mode: Mode,
    /// The spec as it stands, or why it cannot be considered.
    pub wanted: Result<Arc<Spec>, Vec<Finding>>,
    /// The last spec that was accepted. It stays in force while `wanted` is refused.
    pub applied: Option<Arc<Spec>>,
    pub lift: Option<Lift>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lift {
    /// Its TTL and limits are off its queues.
    InForce,
    /// A limit that a backlog has outgrown meanwhile needs an approval that was given since.
    Ended { is_approved: bool },
}

impl Flow {
    /// A flow that has not been applied before.
    pub fn new(id: FlowId, spec: Spec) -> Self {
        Self { id, mode: Mode::Active, wanted: Ok(spec.into()), applied: None, lift: None }
    }

    /// Whether planning it takes its queues' bytes or consumers, which cost a slow request.
    pub fn needs_statistics(&self) -> bool {
        let by_size = |spec: &Spec| spec.limit.is_some_and(|limit| limit.bytes.is_some());
        self.specs().any(|spec| by_size(spec) || spec.unused_queue_ttl.is_some())
    }

    /// The specs that may end up in force, each once.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        let wanted = self.wanted.as_ref().ok();
        let applied = self.applied.as_ref().filter(|applied| Some(*applied) != wanted);
        wanted.into_iter().chain(applied).map(Arc::as_ref)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Active,
    /// Its policy members stay as they are.
    Suspended,
    /// Its queues leave it.
    Deleting,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub queues: Selector,
    pub priority: i32,
    pub message_ttl: Option<Ttl>,
    pub unused_queue_ttl: Option<Millis>,
    pub limit: Option<Limit>,
    pub delivery_limit: Option<u64>,
    pub dead_letter: Option<DeadLetter>,
    pub extra: Definition,
    /// Whether its queues get the safety net.
    pub rescue: bool,
    pub discard: BTreeSet<Cause>,
    pub approval: Approval,
}

impl Spec {
    /// Whether it sets the block of keys that decides about `cause`.
    pub fn governs(&self, cause: Cause) -> bool {
        match cause {
            Cause::Expired => self.message_ttl.is_some(),
            Cause::Maxlen => self.limit.is_some(),
            Cause::Rejected => self.dead_letter.is_some(),
            Cause::DeliveryLimit => self.delivery_limit.is_some(),
            Cause::UnusedQueue => self.unused_queue_ttl.is_some(),
        }
    }

    /// Whether it differs from `old` at most in TTLs and limits that are higher, or gone.
    pub fn only_relaxes(&self, old: &Self) -> bool {
        let bounds = |spec: &Self| {
            let limit = spec.limit.map_or([None; 2], |limit| [limit.messages, limit.bytes]);
            let times = [spec.ttl(), spec.unused_queue_ttl].map(|time| time.map(|time| time.0));
            times
                .into_iter()
                .chain(limit)
                .chain([spec.delivery_limit])
                .map(|bound| bound.unwrap_or(u64::MAX))
        };
        let same_overflow =
            self.limit.zip(old.limit).is_none_or(|(new, old)| new.overflow == old.overflow);
        let Self { message_ttl, unused_queue_ttl, limit, delivery_limit, .. } = *old;
        let approval = old.approval.clone();
        let rest =
            Self { message_ttl, unused_queue_ttl, limit, delivery_limit, approval, ..self.clone() };
        rest == *old && same_overflow && bounds(self).zip(bounds(old)).all(|(new, old)| new >= old)
    }

    /// The time after which it expires messages, if it does.
    pub fn ttl(&self) -> Option<Millis> {
        match self.message_ttl? {
            Ttl::After(ttl) => Some(ttl),
            Ttl::Never => None,
        }
    }

    pub fn dead_letter_queue(&self) -> Option<&str> {
        match &self.dead_letter.as_ref()?.destination {
            Destination::AnyQueue => None,
            Destination::Existing(queue) | Destination::Created { queue, .. } => Some(queue),
        }
    }

    /// Whether it has flowexp declare its route.
    pub fn creates(&self) -> bool {
        let destination = self.dead_letter.as_ref().map(|route| &route.destination);
        matches!(destination, Some(Destination::Created { .. }))
    }

    pub fn retry_delays(&self) -> &[Millis] {
        match self.dead_letter.as_ref().map(|route| &route.destination) {
            Some(Destination::Created { retry_delays, .. }) => retry_delays,
            _ => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    After(Millis),
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
    pub overflow: Overflow,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    pub exchange: String,
    pub routing_key: Option<String>,
    pub destination: Destination,
    /// `None` is `at-least-once` wherever that changes nothing about overflow.
    pub strategy: Option<Strategy>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    AnyQueue,
    Existing(String),
    /// flowexp declares what is missing of the route, and a ladder if there are delays.
    Created {
        queue: String,
        retry_delays: Vec<Millis>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::IntoStaticStr, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Strategy {
    AtMostOnce,
    AtLeastOnce,
}

/// The leave to destroy waiting messages or to trust an unprovable route, for one spec only.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Approval {
    pub token: String,
    pub granted: bool,
}

impl Approval {
    pub(super) fn instruction(&self) -> String {
        format!("annotate the flow with {APPROVE_ANNOTATION}={}", self.token)
    }
}
