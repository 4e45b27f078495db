//! The loop of one vhost: when to reconcile, and the steps of a reconcile.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    connection::{Access, back_off},
    converge::{Convergence, Memory},
    executor::Executor,
    measure::Meter,
    outcome::{Converged, Failure, Next, Pass},
    rehearsals::Rehearsals,
    reporter::Reporter,
    vhost::Vhost,
};
use crate::{
    api::FlowExpiration,
    broker::BrokerError,
    cluster::ConnectionError,
    plan::{Mode, Watched},
};

/// A burst of changes is over once none has come for this long, or it has lasted `LONGEST_BURST`.
const BURST_GAP: Duration = Duration::from_millis(15);
const LONGEST_BURST: Duration = Duration::from_millis(500);
/// How often to look while waiting for a queue to drain or for a fresh count.
const WAITING_PAUSE: Duration = Duration::from_secs(1);

pub struct Worker {
    vhost: Arc<Vhost>,
    executor: Executor,
    rehearsals: Rehearsals,
    memory: Memory,
    meter: Meter,
    unsettled_passes: u32,
    /// Whether the broker still has draining routes or ladders to clear once the last flow is gone.
    has_leftovers: bool,
}

impl Worker {
    pub fn new(vhost: Vhost) -> Self {
        let vhost = Arc::new(vhost);
        Self {
            executor: Executor::new(vhost.clone()),
            rehearsals: Rehearsals::new(vhost.clone()),
            memory: Memory::default(),
            meter: Meter::default(),
            unsettled_passes: 0,
            has_leftovers: false,
            vhost,
        }
    }

    /// Returns once the vhost has no flow and nothing is left to clear.
    pub async fn run(mut self) {
        let vhost = self.vhost.clone();
        loop {
            let burst =
                async { while timeout(BURST_GAP, vhost.flows.changed.notified()).await.is_ok() {} };
            let _ = timeout(LONGEST_BURST, burst).await;
            let next = self.reconcile().await;
            if vhost.flows.is_empty() && !self.has_leftovers {
                vhost.watch(Watched::default());
                return vhost.connection.metrics.set_flows(&vhost.key.vhost, Vec::new());
            }
            tokio::select! {
                () = sleep_until(next) => {}
                () = vhost.flows.changed.notified() => {}
                () = vhost.alarm.raised() => self.executor.protect().await,
            }
        }
    }

    /// Returns when the next one is due.
    async fn reconcile(&mut self) -> Instant {
        let (vhost, started) = (self.vhost.clone(), Instant::now());
        let access = self.executor.watching(vhost.connection.access(&vhost.context)).await;
        if matches!(access.fault, Some(ConnectionError::Unavailable(_))) {
            return Instant::now() + WAITING_PAUSE.min(vhost.context.options.interval);
        }
        let resources = vhost.flows.all();
        self.rehearsals.tidy(&resources);
        let pass = self.pass(&resources, &access).await;
        let reporting = async {
            while self.memory.early_report.join_next().await.is_some() {}
            Reporter(vhost.clone()).report(&resources, &pass).await
        };
        let reported = self.executor.watching(reporting).await;
        self.meter.measure(&vhost, &pass, started.elapsed());

        self.has_leftovers = match pass.failure() {
            Some(Failure::Broker(BrokerError::Unreachable { .. })) => self.has_leftovers,
            _ => pass.converged().is_some_and(|done| done.plan.has_leftovers()),
        };
        let settled = reported && pass.converged().is_none_or(Converged::is_settled);
        let is_deleting =
            |it: &Arc<FlowExpiration>| it.mode() == Mode::Deleting && it.has_finalizer();
        let next = match pass.converged().map_or(Next::AsUsual, |done| done.next) {
            Next::AsUsual if resources.iter().any(is_deleting) => Next::Soon,
            next => next,
        };
        let due = self.schedule(started, next, settled, pass.failure().is_some());
        resources.iter().filter_map(|it| end_of_lift(it)).fold(due, Instant::min)
    }

    fn schedule(&mut self, started: Instant, next: Next, settled: bool, failed: bool) -> Instant {
        if next == Next::AtOnce {
            return Instant::now();
        }
        let interval = self.vhost.context.options.interval;
        self.unsettled_passes = if settled { 0 } else { self.unsettled_passes + 1 };
        // A little early, so that a repair ends within the interval. The jitter spreads vhosts out.
        let regular = started + interval.mul_f64(0.97 - 0.04 * fastrand::f64());
        let retry = (!settled).then(|| back_off(self.unsettled_passes, interval));
        let pauses = retry.into_iter().chain((next == Next::Soon).then_some(WAITING_PAUSE));
        let recovery = self.vhost.connection.retry_at().filter(|_| failed);
        pauses.map(|pause| Instant::now() + pause).chain(recovery).fold(regular, Instant::min)
    }

    async fn pass(&mut self, resources: &[Arc<FlowExpiration>], access: &Access) -> Pass {
        let Self { vhost, executor, rehearsals, memory, .. } = self;
        vhost.conversions.retain(|resource| vhost.flows.latest(resource).is_some());
        let all = executor.watching(vhost.conversions.flows(resources)).await;
        let invalid =
            all.into_iter().filter_map(|flow| Some((flow.id, flow.wanted.err()?))).collect();
        let (admitted, barred) = vhost.admit(resources, access);

        let is_clearing = self.has_leftovers && access.fault.is_none();
        let Some(broker) = access.broker.as_ref().filter(|_| is_clearing || !admitted.is_empty())
        else {
            return Pass { barred, invalid, outcome: None };
        };
        let outcome = match executor.watching(vhost.connection.turn()).await {
            Ok(_turn) => {
                let flows = vhost.conversions.flows(&admitted).await;
                let outcome =
                    Convergence::new(executor, rehearsals, memory, broker, (admitted, flows))
                        .run()
                        .await;
                let error = outcome.as_ref().err().and_then(Failure::broker);
                vhost.connection.record(error, vhost.context.options.interval);
                outcome
            }
            Err(backed_off) => Err(backed_off.into()),
        };
        // It may have been a new spec that the planner failed on, and the applied ones do without.
        if matches!(outcome, Err(Failure::Panic)) {
            executor.protect().await;
        }
        Pass { barred, invalid, outcome: Some(outcome) }
    }
}

/// When its lift ends, if that is still to come.
fn end_of_lift(resource: &FlowExpiration) -> Option<Instant> {
    let left = resource.lifted_until()?.ok()?.duration_since(Timestamp::now());
    Instant::now().checked_add(left.try_into().ok()?)
}
