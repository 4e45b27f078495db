//! The loop of one vhost: when to reconcile, and the steps of a reconcile.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Context,
    converge::{Converged, Memory, Next},
    link::{Access, Link, back_off},
    rehearsals::Rehearsals,
    unit::{Unit, UnitKey},
};
use crate::{
    api::FlowExpiration,
    broker::BrokerError,
    cluster::ConnectionError,
    model::{Finding, Reason, Severity},
    plan::{FlowId, Mode},
};

/// A burst of changes is over once none has come for this long, or it has lasted `LONGEST_BURST`.
const BURST_GAP: Duration = Duration::from_millis(15);
const LONGEST_BURST: Duration = Duration::from_millis(500);
/// How often to look while waiting for a queue to drain or for a fresh count.
const WAITING_PAUSE: Duration = Duration::from_secs(1);

pub struct Worker {
    pub context: Arc<Context>,
    pub key: UnitKey,
    pub unit: Arc<Unit>,
    pub link: Arc<Link>,
    pub memory: Memory,
    pub rehearsals: Rehearsals,
    pub drift_repairs: HashMap<FlowId, u64>,
    unsettled_passes: u32,
    /// Whether the broker still has residues or ladders to clear once the last flow is gone.
    has_leftovers: bool,
}

/// How a reconcile went, for each flow.
pub struct Pass {
    /// The flows that were not planned, and why.
    pub barred: HashMap<FlowId, Finding>,
    /// `None` if no flow could be planned.
    pub outcome: Option<Result<Converged, BrokerError>>,
}

impl Pass {
    pub fn converged(&self) -> Option<&Converged> {
        self.outcome.as_ref()?.as_ref().ok()
    }
}

impl Worker {
    pub fn new(context: Arc<Context>, key: UnitKey, unit: Arc<Unit>, link: Arc<Link>) -> Self {
        let (memory, rehearsals, drift_repairs) = Default::default();
        Self {
            context,
            key,
            unit,
            link,
            memory,
            rehearsals,
            drift_repairs,
            unsettled_passes: 0,
            has_leftovers: false,
        }
    }

    /// Returns once the vhost has no flow and nothing is left to clear.
    pub async fn run(mut self) -> UnitKey {
        loop {
            self.gather_burst().await;
            let next = self.reconcile().await;
            if self.unit.is_empty() && !self.has_leftovers {
                self.link.metrics.set_flows(&self.key.vhost, Vec::new());
                return self.key;
            }
            tokio::select! { () = sleep_until(next) => {}, () = self.unit.changed.notified() => {} }
        }
    }

    async fn gather_burst(&self) {
        let burst =
            async { while timeout(BURST_GAP, self.unit.changed.notified()).await.is_ok() {} };
        let _ = timeout(LONGEST_BURST, burst).await;
    }

    /// Returns when the next one is due.
    async fn reconcile(&mut self) -> Instant {
        let (started, interval) = (Instant::now(), self.context.options.interval);
        let access = self.link.access(&self.context).await;
        if matches!(access.fault, Some(ConnectionError::Unavailable(_))) {
            return Instant::now() + WAITING_PAUSE.min(interval);
        }
        let flows = self.unit.flows();
        self.tidy_rehearsals(&flows);
        let pass = self.pass(&flows, &access).await;
        let reported = self.report(&flows, &pass).await;
        self.measure(&pass, started.elapsed());

        let converged = pass.converged();
        self.has_leftovers = match &pass.outcome {
            Some(Err(BrokerError::Unreachable { .. })) => self.has_leftovers,
            _ => converged.is_some_and(|done| done.plan.has_leftovers),
        };
        let settled = reported && converged.is_none_or(Converged::is_settled);
        let next = converged.map_or(Next::AsUsual, |done| done.next);
        if next == Next::AtOnce {
            return Instant::now();
        }
        self.unsettled_passes = if settled { 0 } else { self.unsettled_passes + 1 };
        let waiting = next == Next::Soon
            || flows
                .iter()
                .any(|flow| flow.mode() == Mode::Deleting && super::report::is_held(flow));

        // A little early, so that a repair ends within the interval. The jitter spreads vhosts out.
        let regular = started + interval.mul_f64(0.97 - 0.04 * fastrand::f64());
        let retry = (!settled).then(|| back_off(self.unsettled_passes, interval));
        let pauses = retry.into_iter().chain(waiting.then_some(WAITING_PAUSE));
        let recovery = self.link.retry_at().filter(|_| matches!(pass.outcome, Some(Err(_))));
        pauses.map(|pause| Instant::now() + pause).chain(recovery).fold(regular, Instant::min)
    }

    async fn pass(&mut self, flows: &[Arc<FlowExpiration>], access: &Access) -> Pass {
        let mut barred = HashMap::new();
        let mut planned = Vec::new();
        for flow in flows.iter().filter(|flow| !flow.is_retained()) {
            // A deletion only takes the flow's own members away, so it needs no more than a way in.
            let leaving = flow.mode() == Mode::Deleting && super::report::is_held(flow);
            match self.bar(flow, access).filter(|_| !(leaving && access.broker.is_some())) {
                Some(finding) => drop(barred.insert(flow.id(), finding)),
                None => planned.push(flow.clone()),
            }
        }
        let clearing = self.has_leftovers && access.fault.is_none();
        let Some(broker) = access.broker.as_ref().filter(|_| clearing || !planned.is_empty())
        else {
            return Pass { barred, outcome: None };
        };
        let link = self.link.clone();
        let outcome = match link.turn().await {
            Ok(_turn) => {
                let outcome = self.converge(broker, planned).await;
                link.record(outcome.as_ref().err(), self.context.options.interval);
                outcome
            }
            Err(backed_off) => Err(backed_off),
        };
        Pass { barred, outcome: Some(outcome) }
    }

    /// Why the flow may not reach its broker. A stranger learns nothing else about the connection.
    fn bar(&self, flow: &FlowExpiration, access: &Access) -> Option<Finding> {
        let admission =
            access.tenancy.as_ref().map(|t| t.admit(&flow.id().namespace, &self.key.vhost));
        match (admission, &access.fault) {
            (Some(Err(message)), _) => Some(self.error(Reason::NotAllowed, message)),
            (_, fault) => fault.as_ref().map(|fault| self.error(fault.reason(), fault)),
        }
    }

    pub fn error(&self, reason: Reason, message: impl ToString) -> Finding {
        Finding::new(Severity::Error, reason, &self.key.vhost, message.to_string())
    }
}
