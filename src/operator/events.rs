//! Which Events a reconcile gives a flow.

use std::time::Duration;

use jiff::Timestamp;

use super::outcome::{Failure, Pass};
use crate::{
    api::{ConditionStatus, ConditionType, FlowExpiration, FlowExpirationStatus, Observation},
    broker::BrokerError,
    cluster::EventKind,
    model::Reason,
    plan::State,
};

pub struct Event {
    pub kind: EventKind,
    pub reason: String,
    pub note: String,
}

/// What to say on releasing a deleted flow, once it is time to.
pub fn on_release(
    flow: &FlowExpiration,
    observation: Option<&Observation>,
    pass: &Pass,
    deletion_timeout: Duration,
) -> Option<Event> {
    let say = |kind, reason: &str, note: String| Some(Event { kind, reason: reason.into(), note });
    let deleted_at = flow.metadata.deletion_timestamp.as_ref()?.0;
    let waited =
        Duration::try_from(Timestamp::now().duration_since(deleted_at)).unwrap_or_default();
    let overdue = waited >= deletion_timeout;
    let last_known = flow.status.as_ref().map(|s| s.policies.join(", ")).unwrap_or_default();
    let ladder_left = pass.converged().is_some_and(|done| done.plan.has_unused_ladders)
        && flow.spec.retry.is_some();

    match observation {
        _ if flow.is_retained() => say(
            EventKind::Normal,
            "Retained",
            format!("its settings stay, unchecked, in {last_known}"),
        ),
        _ if matches!(pass.failure(), Some(Failure::Broker(BrokerError::VhostNotFound(_)))) => {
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
            let note = format!("queues that still hold messages keep their route, in {policies}");
            say(EventKind::Warning, "LeftOnBroker", note)
        }
        Some(Observation::Blind { cause, .. }) => {
            let note = format!("its settings stay, unchecked, in {last_known}: {}", cause.message);
            say(EventKind::Warning, "LeftOnBroker", note)
        }
        None => None,
    }
}

/// One Event for a change of state, and one for each new sort of remark on a transition.
pub fn on_change(
    old: Option<&FlowExpirationStatus>,
    new: &FlowExpirationStatus,
    seen: &Observation,
) -> Vec<Event> {
    let state = |status: &FlowExpirationStatus| {
        let ready = status.condition(ConditionType::Ready)?;
        Some((ready.status, ready.reason.clone(), ready.observed_generation))
    };
    let mut events = Vec::new();
    if let Some(ready) =
        new.condition(ConditionType::Ready).filter(|_| old.and_then(state) != state(new))
    {
        let waiting =
            [Reason::Progressing, Reason::Draining, Reason::Suspended, Reason::Rehearsing];
        let calm = ready.status == ConditionStatus::True
            || waiting.iter().any(|reason| ready.reason == <&str>::from(reason));
        let kind = if calm { EventKind::Normal } else { EventKind::Warning };
        let note = ready.message.clone() + &backlog_note(seen).unwrap_or_default();
        events.push(Event { kind, reason: ready.reason.clone(), note });
    }
    if let Some(state) = new.state.filter(|state| old.and_then(|old| old.state) != Some(*state)) {
        let kind = if state == State::Lifted { EventKind::Normal } else { EventKind::Warning };
        let note = new
            .condition(ConditionType::Ready)
            .map(|ready| ready.message.clone())
            .unwrap_or_default();
        events.push(Event { kind, reason: state.to_string(), note });
    }
    let remarks = new.findings.chunk_by(|a, b| a.reason == b.reason).map(|alike| &alike[0]);
    for remark in remarks.filter(|finding| finding.reason.concerns_transition()) {
        if old.is_none_or(|old| !old.findings.contains(remark)) {
            let note =
                format!("queue {:?}: {}", remark.queue.as_deref().unwrap_or(""), remark.message);
            events.push(Event {
                kind: EventKind::Warning,
                reason: remark.reason.to_string(),
                note,
            });
        }
    }
    events
}

/// How many messages are at stake in the queue of the first error. A status never has counts.
fn backlog_note(seen: &Observation) -> Option<String> {
    let Observation::Planned { verdict, .. } = seen else { return None };
    verdict.at_stake.map(|messages| format!(" ({messages} messages are in that queue)"))
}
