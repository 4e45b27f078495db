//! The FlowExpiration resource: its schema, its meaning for the planner, and its status.

mod admission;
mod conditions;
mod convert;
mod crd;
mod in_force;
mod scalars;
mod spec;
mod status;

pub use admission::{Admission, Fault};
pub use conditions::{Observation, describe};
pub use convert::{ConnectionKind, ConnectionRef, SpecError};
pub use crd::{crd, crd_yaml};
pub use scalars::{DurationText, QuantityText, TtlText};
pub use spec::{
    ClusterReference, DeadLetter, DeletionPolicy, FlowExpiration, FlowExpirationSpec, Limit,
    QueueKind, Queues, Rehearsal, Retry, SecretReference,
};
pub use status::{
    Condition, ConditionStatus, ConditionType, FlowExpirationStatus, QueueStatus, StatusFinding,
};

/// Keeps a deleted flow until its policies are off the broker.
pub const FINALIZER: &str = "flowexp.io/policies";
