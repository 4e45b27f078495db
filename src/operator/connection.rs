//! What the vhosts of one connection share: its client, its back-off and its limit of concurrency.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    task::JoinSet,
    time::Instant,
};

use super::{context::Context, quick_check::QuickCheck};
use crate::{
    api::ConnectionRef,
    broker::{BrokerError, Management},
    cluster::{self, ConnectionError, Tenancy},
    telemetry::{ConnectionMetrics, Metrics},
};

/// Vhosts of one connection that are reconciled at once.
const CONCURRENT_VHOSTS: usize = 4;
/// How long one reading of the Secret serves all of its vhosts.
const REUSE: Duration = Duration::from_millis(500);
const FIRST_BACK_OFF: Duration = Duration::from_millis(250);

pub struct BrokerConnection {
    reference: ConnectionRef,
    /// When it was last read. Whoever holds the lock is reading it again.
    read_at: Mutex<Option<Instant>>,
    access: std::sync::Mutex<Option<Access>>,
    outage: std::sync::Mutex<Option<Outage>>,
    turns: Semaphore,
    urgent_turns: Semaphore,
    pub metrics: ConnectionMetrics,
    pub quick_check: Arc<QuickCheck>,
    /// Runs the quick check until it is dropped.
    _checking: JoinSet<()>,
}

/// What the referenced object allows, as last read.
#[derive(Clone)]
pub struct Access {
    /// `None` while the object is missing.
    pub tenancy: Option<Tenancy>,
    pub fault: Option<ConnectionError>,
    /// After a fault this is the last one that there was, which only deletions may use.
    pub broker: Option<Management>,
}

struct Outage {
    error: BrokerError,
    failures: u32,
    retry_at: Instant,
}

impl BrokerConnection {
    pub fn new(reference: ConnectionRef, metrics: &Metrics) -> Arc<Self> {
        let metrics = metrics.connection(reference.to_string());
        let (read_at, access, outage) = Default::default();
        let [turns, urgent_turns] = [CONCURRENT_VHOSTS; 2].map(Semaphore::new);
        Arc::new_cyclic(|this: &Weak<Self>| {
            let (quick_check, mut _checking) = (Arc::<QuickCheck>::default(), JoinSet::new());
            let (check, this) = (quick_check.clone(), this.clone());
            _checking.spawn(async move { check.run(|| this.upgrade()?.working_broker()).await });
            Self {
                reference,
                read_at,
                access,
                outage,
                turns,
                urgent_turns,
                metrics,
                quick_check,
                _checking,
            }
        })
    }

    fn working_broker(&self) -> Option<Management> {
        self.last_access()
            .filter(|access| access.fault.is_none() && self.retry_at().is_none())?
            .broker
    }

    /// Reads the connection anew, so that rotated credentials need no restart.
    pub async fn access(&self, context: &Context) -> Access {
        let mut read_at = self.read_at.lock().await;
        let is_recent = read_at.is_some_and(|at| at.elapsed() < REUSE);
        let previous = match self.last_access() {
            Some(access) if is_recent && access.fault.is_none() => return access,
            other => other,
        };
        // All connections start together. Later, none may wait its turn at a stalled API server.
        let _turn = match previous {
            None => Some(context.api_requests.acquire().await),
            Some(_) => None,
        };
        let access = match (cluster::resolve(&context.client, &self.reference).await, previous) {
            // Routes are still checked while the API server is away.
            (Err(ConnectionError::Unavailable(_)), Some(previous)) => previous,
            (connection, previous) => self.renew(connection, previous.and_then(|old| old.broker)),
        };
        *read_at = Some(Instant::now());
        self.access.lock().expect("no holder panics").insert(access).clone()
    }

    /// What [`Self::access`] last found.
    pub fn last_access(&self) -> Option<Access> {
        self.access.lock().expect("no holder panics").clone()
    }

    fn renew(
        &self,
        connection: Result<cluster::Connection, ConnectionError>,
        last: Option<Management>,
    ) -> Access {
        let tenancy = connection.as_ref().ok().map(|connection| connection.tenancy.clone());
        let broker = connection.and_then(|connection| connection.endpoint).and_then(|endpoint| {
            if let Some(same) = last.as_ref().filter(|last| *last.endpoint() == endpoint) {
                return Ok(same.clone());
            }
            *self.outage() = None;
            let metrics = self.metrics.clone();
            let count = Box::new(move |method: &str, ok| metrics.count_request(method, ok));
            Management::observed(endpoint, count)
                .map_err(|e| ConnectionError::invalid(&self.reference, e))
        });
        Access { tenancy, fault: broker.as_ref().err().cloned(), broker: broker.ok().or(last) }
    }

    /// Waits for a turn at the broker. While it is backed off from, its last error stands in.
    pub async fn turn(&self) -> Result<SemaphorePermit<'_>, BrokerError> {
        self.take(&self.turns).await
    }

    /// The same for a look that is overdue, which must not queue behind other vhosts' long work.
    pub async fn urgent_turn(&self) -> Result<SemaphorePermit<'_>, BrokerError> {
        self.take(&self.urgent_turns).await
    }

    async fn take<'s>(&self, turns: &'s Semaphore) -> Result<SemaphorePermit<'s>, BrokerError> {
        let permit = turns.acquire().await.expect("it is never closed");
        match &*self.outage() {
            // One failure may be one vhost's own.
            Some(outage) if outage.failures > 1 && Instant::now() < outage.retry_at => {
                Err(outage.error.clone())
            }
            _ => Ok(permit),
        }
    }

    /// Takes note of how a turn went.
    pub fn record(&self, error: Option<&BrokerError>, interval: Duration) {
        let mut outage = self.outage();
        let failures = outage.as_ref().map_or(0, |outage| outage.failures);
        *outage =
            error.filter(|error| matches!(error, BrokerError::Unreachable { .. })).map(|error| {
                let retry_at = Instant::now() + back_off(failures, interval);
                Outage { error: error.clone(), failures: failures + 1, retry_at }
            });
        self.metrics.set_up(outage.is_none());
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.outage().as_ref().map(|outage| outage.retry_at)
    }

    fn outage(&self) -> std::sync::MutexGuard<'_, Option<Outage>> {
        self.outage.lock().expect("no holder panics")
    }
}

/// Doubles up to the interval, so that a broker that returns is never left waiting for longer.
pub fn back_off(failures: u32, interval: Duration) -> Duration {
    let full = FIRST_BACK_OFF.saturating_mul(1 << failures.min(16)).min(interval);
    full.mul_f64(1.0 - fastrand::f64() / 4.0)
}
