//! Talking to the Kubernetes API server.

mod connection;
mod events;
mod flows;
mod lease;
mod rabbitmq_cluster;
mod tenancy;

use std::time::Duration;

use futures::FutureExt;

pub use connection::{Connection, ConnectionError, resolve};
pub use events::{EventKind, Events};
pub use flows::Flows;
pub use lease::Election;
pub use tenancy::Tenancy;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The client's own time-outs are made for watches, and last minutes.
fn in_time<T>(
    request: impl Future<Output = kube::Result<T>>,
) -> impl Future<Output = kube::Result<T>> {
    // Unboxed, its kilobytes would be part of each of the thousands of futures that await a turn.
    Box::pin(tokio::time::timeout(REQUEST_TIMEOUT, request))
        .map(|outcome| outcome.map_err(|elapsed| kube::Error::Service(elapsed.into()))?)
}
