//! A model of RabbitMQ: which policy wins, what is then in effect, and where dead letters go.
//!
//! Pure: it knows nothing of HTTP, Kubernetes or flows.

mod definition;
mod exchange;
mod finding;
#[cfg(test)]
mod fixture;
mod keys;
mod millis;
mod onward;
mod open_routes;
mod pattern;
mod policy;
mod prefix;
mod proof;
mod reach;
mod route;
mod routing;
mod scope;
mod settings;
mod snapshot;
mod standing;
pub mod topic;
mod wording;

pub use definition::{Definition, key};
pub use exchange::exchanges_with_alternates;
pub use finding::{Cause, Finding, Reason, Severity};
pub use keys::Keys;
pub use millis::{InvalidDuration, Millis};
pub use open_routes::OpenRoutes;
pub use pattern::{NameIndex, Pattern, PatternError};
pub use policy::{ApplyTo, Policy, Priority, rank};
pub use proof::Prover;
pub use route::{Failure, OnwardLoss, Proof, Route};
pub use routing::Router;
pub use scope::Scope;
pub use settings::{Overflow, Setting, Settings, Source};
pub use snapshot::{
    Backlog, Binding, DestinationType, Exchange, Queue, QueueType, Snapshot, Version,
};
pub use standing::Standing;
pub use wording::{closest, listed};

/// Exchanges and queues that flowexp declares for its own use start with this.
pub const RESERVED_PREFIX: &str = "flowexp.";
