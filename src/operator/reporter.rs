//! Telling the API server: finalizers, status and Events. Nothing is written unless it differs.

use std::{collections::HashMap, sync::Arc};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::{Timestamp, Unit};

use super::{
    context::API_REQUESTS,
    events::{self, Event},
    outcome::{Converged, Pass},
    vhost::Vhost,
};
use crate::{
    api::{FlowExpiration, FlowExpirationStatus, Observation, describe},
    cluster::EventKind,
    plan::Mode,
};

/// Runs a few at a time, and keeps their order.
pub fn concurrently<'a, F: Future<Output: Send> + Send + 'a>(
    jobs: impl Iterator<Item = F> + Send + 'a,
) -> BoxStream<'a, F::Output> {
    stream::iter(jobs).buffered(API_REQUESTS).boxed()
}

pub struct Reporter(pub Arc<Vhost>);

impl Reporter {
    /// Puts the finalizer on, and stores an edit as `appliedSpec`. Returns whether both are so.
    ///
    /// A first spec is not stored ahead: the tags on the broker are enough to recover it.
    pub async fn record_acceptance(&self, flow: &FlowExpiration) -> bool {
        let Some(latest) = self.0.flows.latest(flow) else { return false };
        let flows = &self.0.context.flows;
        if !latest.has_finalizer() && !self.send(flow, flows.set_finalizer(&latest, true)).await {
            return false;
        }
        match latest
            .status
            .as_ref()
            .filter(|_| latest.applied_spec().is_some_and(|s| *s != flow.spec))
        {
            None => true,
            Some(status) => {
                let applied_spec = Some(flow.spec.clone().into());
                let status = FlowExpirationStatus { applied_spec, ..status.clone() };
                self.send(flow, flows.set_status(flow, &status)).await
            }
        }
    }

    /// Reports those of `resources` that are Ready in a reconcile that is still under way.
    pub async fn report_finished(
        &self,
        mut resources: Vec<Arc<FlowExpiration>>,
        so_far: Converged,
    ) {
        let mut verdicts = so_far.plan.verdicts.iter();
        resources.retain(|resource| {
            // One whose route is broken has got as far as it can.
            let is_done = verdicts.next().is_some_and(|it| {
                it.accepted && it.settled && (!it.has_errors() || it.load.state.is_some())
            });
            is_done && self.0.flows.latest(resource).is_some_and(|latest| latest.has_finalizer())
        });
        self.report(&resources, &Pass { outcome: Some(Ok(so_far)), ..Pass::default() }).await;
    }

    /// Returns whether every write went through.
    pub async fn report(&self, flows: &[Arc<FlowExpiration>], pass: &Pass) -> bool {
        let converged = pass.converged();
        let failure = pass.failure().map(|failure| self.0.error(failure.reason(), failure));
        let plans = || converged.iter().map(|done| &done.plan);
        let verdicts: HashMap<_, _> =
            plans().flat_map(|p| &p.verdicts).map(|v| (&v.id, v)).collect();
        let queues = plans().flat_map(|p| &p.queues).map(|q| (q.name.as_str(), q)).collect();

        let reports = flows.iter().map(|flow| {
            let id = flow.id();
            let more = converged.and_then(|done| done.more.get(&id)).map_or(&[][..], Vec::as_slice);
            let planned = verdicts.get(&id).map(|verdict| Observation::Planned {
                verdict,
                queues: &queues,
                more,
            });
            let invalid = pass.invalid.get(&id).map_or(&[][..], Vec::as_slice);
            let cause = pass.barred.get(&id).or(failure.as_ref());
            let blind = cause.map(|cause| Observation::Blind { cause, invalid });
            self.report_one(flow, planned.or(blind), pass)
        });
        let reports: Vec<_> = concurrently(reports).collect().await;

        // Events come last, since they would compete with the statuses that people wait for.
        for (flow, events) in flows.iter().zip(&reports) {
            for Event { kind, reason, note } in events.iter().flatten() {
                self.0.context.events.tell(flow, *kind, reason, note);
            }
            if converged.is_some_and(|done| done.repaired.contains(&flow.id())) {
                let note = "its policy was changed or deleted on the broker, and is restored";
                self.0.context.events.tell(flow, EventKind::Warning, "DriftRepaired", note);
            }
        }
        reports.iter().all(Option::is_some)
    }

    /// `None` if a write failed.
    async fn report_one(
        &self,
        flow: &FlowExpiration,
        observation: Option<Observation<'_>>,
        pass: &Pass,
    ) -> Option<Vec<Event>> {
        let deleting = flow.mode() == Mode::Deleting;
        let Some(latest) =
            self.0.flows.latest(flow).filter(|latest| !deleting || latest.has_finalizer())
        else {
            return Some(Vec::new());
        };
        let timeout = self.0.context.options.deletion_timeout;
        if deleting
            && let Some(event) = events::on_release(flow, observation.as_ref(), pass, timeout)
        {
            let released =
                self.send(flow, self.0.context.flows.set_finalizer(&latest, false)).await;
            return released.then(|| vec![event]);
        }
        let Some(observation) = observation else { return Some(Vec::new()) };
        // It may have been reported Ready earlier in this reconcile.
        let is_ahead = latest.generation() == flow.generation() && latest.is_ready();
        let flow = if is_ahead { &latest } else { flow };
        let now = Timestamp::now().round(Unit::Second).unwrap_or_default();
        let mut status = describe(flow, &observation, now);
        if matches!(observation, Observation::Blind { .. }) {
            // The broker may have got part of an edit that was recorded before it went away.
            status.applied_spec = latest.applied_spec().cloned().map(Box::new);
        }
        if latest.status.as_ref() == Some(&status) {
            return Some(Vec::new());
        }
        let written = self.send(flow, self.0.context.flows.set_status(flow, &status)).await;
        written.then(|| events::on_change(flow.status.as_ref(), &status, &observation))
    }

    async fn send(
        &self,
        flow: &FlowExpiration,
        write: impl Future<Output = kube::Result<FlowExpiration>>,
    ) -> bool {
        let _turn = self.0.context.api_requests.acquire().await;
        match self.0.context.leader.run(write).await {
            Ok(written) => self.0.flows.update(written),
            Err(error) => {
                tracing::warn!(flow = %flow.id(), %error, "cannot update the flow");
                return false;
            }
        }
        true
    }
}
