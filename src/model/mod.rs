//! A model of RabbitMQ: which policy wins, what is then in effect, where dead letters go, and what
//! counts as losing a message: a [`Loss`] under given settings, a [`Hazard`] in changing them.
//!
//! Pure: it knows nothing of HTTP, Kubernetes or flows.

mod definition;
mod effective;
mod effective_exchange;
mod evidence;
mod exchange;
mod fate;
mod finding;
#[cfg(test)]
mod fixture;
mod hazard;
mod keys;
mod loss;
mod millis;
mod object;
mod onward;
mod pattern;
mod policy;
mod prefix;
mod proof;
mod reach;
mod rescue;
mod room;
mod route;
mod routing;
mod scope;
mod senders;
mod settings;
mod snapshot;
pub mod topic;
mod version;
mod wording;
mod write;

pub use definition::{Definition, key};
pub use effective::EffectivePolicy;
pub use effective_exchange::EffectiveExchange;
pub use evidence::Evidence;
pub use fate::Fate;
pub use finding::{Cause, Finding, Reason, Severity};
pub use hazard::{Change, Hazard};
pub use keys::Keys;
pub use loss::Loss;
pub use millis::{InvalidDuration, Millis};
pub use object::{Identity, Object};
pub use pattern::{NameIndex, Pattern, PatternError};
pub use policy::{ApplyTo, Policy, Priority, rank, winners};
pub use prefix::METACHARACTERS;
pub use proof::{PossibleSettings, Prover};
pub use rescue::{Nets, is_rescue_exchange, rescue_exchange, rescued_causes};
pub use route::{Failure, OnwardLoss, Proof, Route};
pub use routing::Router;
pub use scope::Scope;
pub use senders::Senders;
pub use settings::{Overflow, Setting, Settings, Source};
pub use snapshot::{Backlog, Binding, DestinationType, Exchange, Queue, QueueType, Snapshot};
pub use version::Version;
pub use wording::{closest, listed};
pub use write::Write;

/// Exchanges and queues that flowexp declares for its own use start with this.
pub const RESERVED_PREFIX: &str = "flowexp.";
/// Where the safety net puts the dead letters that no route takes. Its exchanges start so too.
pub const RESCUE_QUEUE: &str = "flowexp.rescue";
/// The names of flowexp's policies start with this.
pub const POLICY_PREFIX: &str = "flowexp-";
