//! The operator. Its unit of work is a vhost on a connection, not a resource.
//!
//! ```text
//! watch ─▶ units ─▶ one worker each: resolve ─▶ converge ─▶ report
//!                                               (read, plan, record, write; until settled)
//! ```

mod converge;
mod link;
mod mandate;
mod measure;
mod rehearsals;
mod report;
mod step;
mod unit;
mod watch;
mod worker;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use kube::Client;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
    time::timeout,
};

use crate::{
    cluster::{Election, Events, Flows},
    telemetry::{self, Metrics, Readiness},
};
use mandate::Mandate;

/// Requests to the API server that may be under way at once.
const API_REQUESTS: usize = 16;
/// Plans that may be computed at once.
const PLANNERS: usize = 2;
/// Rehearsals that may run at once.
const STAGES: usize = 4;
/// How long a shutdown waits for a write under way, and then for Events.
const GRACE: Duration = Duration::from_secs(5);

pub struct Options {
    pub listen: SocketAddr,
    pub interval: Duration,
    pub deletion_timeout: Duration,
    /// None means all.
    pub namespaces: Vec<String>,
    pub installation: String,
    pub leader_elect: bool,
    pub leader_elect_namespace: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("no Kubernetes cluster is configured; set KUBECONFIG, or run in a Pod: {0}")]
    Cluster(#[from] kube::Error),
    #[error("cannot listen on {0}; choose another address with --listen: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// What all workers share.
struct Context {
    options: Options,
    client: Client,
    flows: Flows,
    events: Events,
    mandate: Mandate,
    readiness: Readiness,
    metrics: Metrics,
    api_requests: Semaphore,
    planners: Semaphore,
    stages: Semaphore,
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
    let context = Arc::new(Context {
        options,
        flows: Flows(client.clone()),
        client,
        events,
        mandate: Mandate::default(),
        readiness: Readiness::default(),
        metrics: Metrics::default(),
        api_requests: Semaphore::new(API_REQUESTS),
        planners: Semaphore::new(PLANNERS),
        stages: Semaphore::new(STAGES),
    });

    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
        timeout(GRACE, context.mandate.revoke()).await.is_ok()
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
        context.mandate.extend(until);
        tokio::select! {
            () = election.hold(until, |until| context.mandate.extend(until)) => {}
            () = work() => {}
        }
        context.metrics.set_leader(false);
        tracing::warn!("lost the leadership; standing by");
    }
}
