//! What the workers of all vhosts share.

use std::{net::SocketAddr, time::Duration};

use kube::Client;
use tokio::sync::Semaphore;

use super::leader_guard::LeaderGuard;
use crate::{
    cluster::{Events, Flows},
    telemetry::{Metrics, Readiness},
};

/// Requests to the API server that may be under way at once.
pub const API_REQUESTS: usize = 16;
/// Plans that are computed at once, unless one takes long.
const PLANNERS: usize = 2;
/// Rehearsals that may run at once.
const REHEARSALS: usize = 4;

pub struct Options {
    pub listen: SocketAddr,
    pub interval: Duration,
    pub deletion_timeout: Duration,
    pub rescue_limit: u64,
    /// None means all.
    pub namespaces: Vec<String>,
    pub installation: String,
    pub leader_elect: bool,
    pub leader_elect_namespace: Option<String>,
}

pub struct Context {
    pub options: Options,
    pub client: Client,
    pub flows: Flows,
    pub events: Events,
    pub leader: LeaderGuard,
    pub readiness: Readiness,
    pub metrics: Metrics,
    pub api_requests: Semaphore,
    pub planners: Semaphore,
    pub rehearsals: Semaphore,
}

impl Context {
    pub fn new(options: Options, client: Client, events: Events) -> Self {
        Self {
            options,
            flows: Flows(client.clone()),
            client,
            events,
            leader: LeaderGuard::default(),
            readiness: Readiness::default(),
            metrics: Metrics::default(),
            api_requests: Semaphore::new(API_REQUESTS),
            planners: Semaphore::new(PLANNERS),
            rehearsals: Semaphore::new(REHEARSALS),
        }
    }
}
