//! Telling the API server: finalizers, status and Events. Nothing is written unless it differs.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::{Timestamp, Unit};
use kube::ResourceExt;

use super::{
    API_REQUESTS,
    worker::{Pass, Worker},
};
use crate::{
    api::{
        ConditionStatus, ConditionType, FINALIZER, FlowExpiration, FlowExpirationStatus,
        Observation, describe,
    },
    broker::BrokerError,
    cluster::EventKind,
    model::Reason,
    plan::Mode,
};

/// Whether the finalizer is on it.
pub fn is_held(flow: &FlowExpiration) -> bool {
    flow.finalizers().iter().any(|name| name == FINALIZER)
}

/// Runs a few at a time, and keeps their order.
pub fn concurrently<'a, F: Future<Output: Send> + Send + 'a>(
    jobs: impl Iterator<Item = F> + Send + 'a,
) -> BoxStream<'a, F::Output> {
    stream::iter(jobs).buffered(API_REQUESTS).boxed()
}

struct News {
    kind: EventKind,
    reason: String,
    note: String,
}

impl Worker {
    /// Puts the finalizer on, and stores an edit as `appliedSpec`. Returns whether both are so.
    ///
    /// A first spec is not stored ahead: the tags on the broker are enough to recover it.
    pub async fn record_acceptance(&self, flow: &FlowExpiration) -> bool {
        let Some(latest) = self.unit.latest(flow) else { return false };
        let flows = &self.context.flows;
        if !is_held(&latest) && !self.send(flow, flows.set_finalizer(&latest, true)).await {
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

    /// Returns whether every write went through.
    pub async fn report(&self, flows: &[Arc<FlowExpiration>], pass: &Pass) -> bool {
        let converged = pass.converged();
        let error = pass.outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
        let failure = error.map(|error| self.error(error.reason(), error));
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
            let blind = pass.barred.get(&id).or(failure.as_ref()).map(Observation::Blind);
            self.report_one(flow, planned.or(blind), pass)
        });
        let reports: Vec<_> = concurrently(reports).collect().await;

        // Events come last, since they would compete with the statuses that people wait for.
        for (flow, news) in flows.iter().zip(&reports) {
            for News { kind, reason, note } in news.iter().flatten() {
                self.context.events.tell(flow, *kind, reason, note);
            }
            if converged.is_some_and(|done| done.repaired.contains(&flow.id())) {
                let note = "its policy was changed or deleted on the broker, and is restored";
                self.context.events.tell(flow, EventKind::Warning, "DriftRepaired", note);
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
    ) -> Option<Vec<News>> {
        let deleting = flow.mode() == Mode::Deleting;
        let Some(latest) = self.unit.latest(flow).filter(|latest| !deleting || is_held(latest))
        else {
            return Some(Vec::new());
        };
        if deleting && let Some(farewell) = self.farewell(flow, observation.as_ref(), pass) {
            let released = self.send(flow, self.context.flows.set_finalizer(&latest, false)).await;
            return released.then(|| vec![farewell]);
        }
        let Some(observation) = observation else { return Some(Vec::new()) };
        // It may have been reported Ready earlier in this reconcile.
        let is_ahead = latest.generation() == flow.generation() && latest.is_ready();
        let flow = if is_ahead { &latest } else { flow };
        let now = Timestamp::now().round(Unit::Second).unwrap_or_default();
        let mut status = describe(flow, &observation, now);
        if matches!(observation, Observation::Blind(_)) {
            // The broker may have got part of an edit that was recorded before it went away.
            status.applied_spec = latest.applied_spec().cloned().map(Box::new);
        }
        if latest.status.as_ref() == Some(&status) {
            return Some(Vec::new());
        }
        let written = self.send(flow, self.context.flows.set_status(flow, &status)).await;
        written.then(|| news(flow.status.as_ref(), &status, &observation))
    }

    /// What to say on releasing a deleted flow, once it is time to.
    fn farewell(
        &self,
        flow: &FlowExpiration,
        observation: Option<&Observation>,
        pass: &Pass,
    ) -> Option<News> {
        let say =
            |kind, reason: &str, note: String| Some(News { kind, reason: reason.into(), note });
        let deleted_at = flow.metadata.deletion_timestamp.as_ref()?.0;
        let waited =
            Duration::try_from(Timestamp::now().duration_since(deleted_at)).unwrap_or_default();
        let overdue = waited >= self.context.options.deletion_timeout;
        let last_known = flow.status.as_ref().map(|s| s.policies.join(", ")).unwrap_or_default();
        let ladder_left = pass.converged().is_some_and(|done| done.plan.has_unused_ladders)
            && flow.spec.retry.is_some();

        match observation {
            _ if flow.is_retained() => say(
                EventKind::Normal,
                "Retained",
                format!("its settings stay, unchecked, in {last_known}"),
            ),
            _ if matches!(pass.outcome, Some(Err(BrokerError::VhostNotFound(_)))) => {
                say(EventKind::Normal, "Removed", "its vhost is gone".into())
            }
            Some(Observation::Planned { verdict, .. })
                if verdict.policies.is_empty() && (overdue || !ladder_left) =>
            {
                say(EventKind::Normal, "Removed", "its settings are off the broker".into())
            }
            _ if !overdue => None,
            Some(Observation::Planned { verdict, .. }) => {
                let policies = verdict.policies.iter().cloned().collect::<Vec<_>>().join(", ");
                let note =
                    format!("queues that still hold messages keep their route, in {policies}");
                say(EventKind::Warning, "LeftOnBroker", note)
            }
            Some(Observation::Blind(cause)) => {
                let note =
                    format!("its settings stay, unchecked, in {last_known}: {}", cause.message);
                say(EventKind::Warning, "LeftOnBroker", note)
            }
            None => None,
        }
    }

    async fn send(
        &self,
        flow: &FlowExpiration,
        write: impl Future<Output = kube::Result<FlowExpiration>>,
    ) -> bool {
        let _turn = self.context.api_requests.acquire().await;
        match self.context.mandate.exercise(write).await {
            Ok(written) => self.unit.update(written),
            Err(error) => {
                tracing::warn!(flow = %flow.id(), %error, "cannot update the flow");
                return false;
            }
        }
        true
    }
}

/// One Event for a change of state, and one for each new sort of remark on a transition.
fn news(
    old: Option<&FlowExpirationStatus>,
    new: &FlowExpirationStatus,
    seen: &Observation,
) -> Vec<News> {
    let state = |status: &FlowExpirationStatus| {
        let ready = status.condition(ConditionType::Ready)?;
        Some((ready.status, ready.reason.clone(), ready.observed_generation))
    };
    let mut news = Vec::new();
    if let Some(ready) =
        new.condition(ConditionType::Ready).filter(|_| old.and_then(state) != state(new))
    {
        let waiting =
            [Reason::Progressing, Reason::Draining, Reason::Suspended, Reason::Rehearsing];
        let calm = ready.status == ConditionStatus::True
            || waiting.iter().any(|reason| ready.reason == <&str>::from(reason));
        let kind = if calm { EventKind::Normal } else { EventKind::Warning };
        let note = ready.message.clone() + &backlog_note(seen).unwrap_or_default();
        news.push(News { kind, reason: ready.reason.clone(), note });
    }
    let remarks = new.findings.chunk_by(|a, b| a.reason == b.reason).map(|alike| &alike[0]);
    for remark in remarks.filter(|finding| finding.reason.concerns_transition()) {
        if old.is_none_or(|old| !old.findings.contains(remark)) {
            let note =
                format!("queue {:?}: {}", remark.queue.as_deref().unwrap_or(""), remark.message);
            news.push(News { kind: EventKind::Warning, reason: remark.reason.to_string(), note });
        }
    }
    news
}

/// How many messages are at stake in the queue of the first error. A status never has counts.
fn backlog_note(seen: &Observation) -> Option<String> {
    let Observation::Planned { verdict, .. } = seen else { return None };
    verdict.at_stake.map(|messages| format!(" ({messages} messages are in that queue)"))
}
