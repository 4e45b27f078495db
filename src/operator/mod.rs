//! The operator. Its unit of work is a vhost on a connection, not a resource.
//!
//! ```text
//! watch ─▶ flows by vhost ─▶ one worker each: resolve ─▶ converge ─▶ report
//!                                                        (look, plan, record, write; until settled)
//! ```
//!
//! A worker has an executor, which talks only to the broker, and a reporter, which talks only to
//! the API server. Whenever it waits for anything but the broker, the executor goes on watching.

mod connection;
mod context;
mod converge;
mod conversions;
mod events;
mod executor;
mod leader_guard;
mod load_events;
mod measure;
mod observer;
mod outcome;
mod quick_check;
mod rehearsals;
mod rejected;
mod reporter;
mod vhost;
mod vhost_flows;
mod watch;
mod worker;
mod writing;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use kube::Client;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    cluster::{Election, Events},
    telemetry,
};
use context::Context;
pub use context::Options;

/// How long a shutdown waits for a write under way, and then for Events.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("no Kubernetes cluster is configured; set KUBECONFIG, or run in a Pod: {0}")]
    Cluster(#[from] kube::Error),
    #[error("cannot listen on {0}; choose another address with --listen: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Runs until SIGTERM or Ctrl-C.
pub async fn run(options: Options) -> Result<(), RunError> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = Client::try_default().await?;
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener.map_err(|error| RunError::Listen(options.listen, error))?;
    let address = listener.local_addr()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), %address, "starting");

    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "flowexp".into());
    let identity = format!("{host}_{:08x}", fastrand::u32(..));
    let mut election = options.leader_elect.then(|| {
        let namespace = options.leader_elect_namespace.as_deref();
        let name = format!("flowexp-{}", options.installation);
        Election::new(
            client.clone(),
            namespace.unwrap_or(client.default_namespace()),
            name,
            &identity,
        )
    });
    let (events, event_sender) = Events::new(client.clone(), &identity);
    let event_sender = tokio::spawn(event_sender);
    let context = Arc::new(Context::new(options, client, events));

    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        timeout(GRACE, context.leader.revoke()).await.is_ok()
    };
    let quiet = tokio::select! {
        quiet = stop => quiet,
        () = lead(&context, election.as_mut()) => false,
        failure = telemetry::serve(listener, context.readiness.clone(), context.metrics.clone()) => return Ok(failure?),
    };
    // With a write still under way, the next leader had better wait for the Lease to run out.
    if let Some(election) = election.filter(|_| quiet)
        && let Err(error) = election.resign().await
    {
        tracing::warn!(%error, "cannot release the Lease");
    }
    drop(context);
    let _ = timeout(GRACE, event_sender).await;
    Ok(())
}

/// Works whenever this replica may, and stands by otherwise.
async fn lead(context: &Arc<Context>, election: Option<&mut Election>) {
    let work = async || {
        context.metrics.set_leader(true);
        watch::dispatch(context).await;
    };
    let Some(election) = election else { return work().await };
    loop {
        let until = election.win(|| context.readiness.set()).await;
        tracing::info!("became the leader");
        context.leader.extend(until);
        tokio::select! {
            () = election.hold(until, |until| context.leader.extend(until)) => {}
            () = work() => {}
        }
        context.metrics.set_leader(false);
        tracing::warn!("lost the leadership; standing by");
    }
}
