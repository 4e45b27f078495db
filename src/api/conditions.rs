//! From what was observed to a status. All conditions are set here and nowhere else.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    Condition, ConditionStatus, ConditionType, FlowExpiration, FlowExpirationSpec,
    FlowExpirationStatus, QueueStatus, StatusFinding, in_force,
};
use crate::{
    model::{Finding, Reason, Severity},
    plan::{LIFT_ANNOTATION, Mode, QueuePlan, Verdict},
};

/// How many queues, policies and findings a status lists.
const LISTED: usize = 20;
const MESSAGE_BYTES: usize = 700;

pub enum Observation<'a> {
    Planned {
        verdict: &'a Verdict,
        queues: &'a HashMap<&'a str, &'a QueuePlan>,
        /// What the plan does not know: earlier steps' findings, and writes that were refused.
        more: &'a [Finding],
    },
    /// The broker could not be read, or may not be.
    Blind {
        cause: &'a Finding,
        /// What is wrong with the spec, whatever the broker has.
        invalid: &'a [Finding],
    },
}

/// A condition but for its type and times.
#[derive(Clone)]
struct State {
    status: ConditionStatus,
    reason: String,
    message: String,
}

impl State {
    fn holds(reason: impl ToString, message: &str) -> Self {
        Self { status: ConditionStatus::True, reason: reason.to_string(), message: message.into() }
    }

    fn of(status: ConditionStatus, finding: &StatusFinding) -> Self {
        let place = finding.queue.as_ref().map(|queue| format!("queue {queue:?}: "));
        let message = place.unwrap_or_default() + &finding.message;
        Self { status, reason: finding.reason.to_string(), message }
    }

    fn failed(finding: &StatusFinding) -> Self {
        Self::of(ConditionStatus::False, finding)
    }
}

/// The status of `resource`. It equals the present one unless something has changed.
pub fn describe(
    resource: &FlowExpiration,
    observation: &Observation,
    now: Timestamp,
) -> FlowExpirationStatus {
    let previous = resource.status.clone().unwrap_or_default();
    let mut status = FlowExpirationStatus {
        observed_generation: resource.generation(),
        findings: findings(resource, observation),
        ..previous.clone()
    };
    if let Observation::Planned { verdict, queues, .. } = observation {
        if verdict.accepted {
            status.applied_spec = Some(resource.spec.clone().into());
        }
        let listed = verdict.queues.iter().take(LISTED).map(|(name, kind)| QueueStatus {
            name: name.clone(),
            kind: kind.to_string(),
            policy: queues.get(name.as_str()).and_then(|queue| queue.policy.clone()),
        });
        status.queues = listed.collect();
        status.matched_queues = verdict.queues.len().try_into().ok();
        in_force::show(&mut status, verdict);
        status.policies = verdict.policies.iter().take(LISTED).cloned().collect();
    }
    let needs_approval = errors(&status).any(|error| error.reason.is_approvable());
    status.approval_token = needs_approval.then(|| resource.approval_token());

    let states = states(resource, &status, observation);
    let stamp = |(kind, State { status, reason, message }): (_, State)| {
        let unchanged = previous.condition(kind).filter(|old| old.status == status);
        let last_transition_time = unchanged.map_or(now, |old| old.last_transition_time);
        let observed_generation = resource.generation();
        Condition { kind, status, reason, message, observed_generation, last_transition_time }
    };
    status.conditions = states.into_iter().map(stamp).collect();
    status.findings.truncate(LISTED);
    status
}

fn errors(status: &FlowExpirationStatus) -> impl Iterator<Item = &StatusFinding> {
    status.findings.iter().take_while(|finding| finding.severity == Severity::Error)
}

/// The worst first, and of each reason no more than can be listed.
fn findings(resource: &FlowExpiration, observation: &Observation) -> Vec<StatusFinding> {
    let (own, more) = match observation {
        Observation::Planned { verdict, more, .. } => (verdict.findings.as_slice(), *more),
        Observation::Blind { cause, invalid } => (*invalid, std::slice::from_ref(*cause)),
    };
    let by_reason = own.chunk_by(|a, b| a.reason == b.reason);
    let fresh = by_reason.flat_map(|alike| alike.iter().take(LISTED)).chain(more);
    let mut findings: Vec<_> = fresh
        .map(|Finding { severity, reason, queue, message, .. }| StatusFinding {
            severity: *severity,
            reason: *reason,
            queue: queue.clone(),
            message: message[..message.floor_char_boundary(MESSAGE_BYTES)].into(),
        })
        .collect();
    if let Some(Err(error)) = resource.lifted_until() {
        let message = format!(
            "the annotation {LIFT_ANNOTATION} lifts nothing, as it is no time like 2030-01-31T18:00:00Z ({error}): use flowexp lift"
        );
        let message = message[..message.floor_char_boundary(MESSAGE_BYTES)].into();
        findings.push(StatusFinding {
            severity: Severity::Warning,
            reason: Reason::InvalidSpec,
            queue: None,
            message,
        });
    }
    let same_spec =
        resource.status.iter().filter(|s| s.observed_generation == resource.generation());
    let earlier = same_spec.flat_map(|status| &status.findings);
    findings.extend(earlier.filter(|finding| finding.reason.concerns_transition()).cloned());
    findings.sort_unstable();
    findings.dedup();
    findings
}

fn states(
    resource: &FlowExpiration,
    status: &FlowExpirationStatus,
    observation: &Observation,
) -> Vec<(ConditionType, State)> {
    let first = |test: &dyn Fn(Reason) -> bool| errors(status).find(|error| test(error.reason));
    let unknown = |finding| State::of(ConditionStatus::Unknown, finding);
    let unchecked = first(&|reason| reason == Reason::InvalidSpec || reason.concerns_connection());

    let validated = first(&Reason::concerns_spec).map(State::failed);
    let validated = validated.unwrap_or_else(|| State::holds("Valid", ""));
    let shadowed = first(&|reason| reason == Reason::Shadowed);
    let verified =
        first(&Reason::concerns_route).map(State::failed).or(unchecked.or(shadowed).map(unknown));
    let verified = verified.unwrap_or_else(|| {
        match status.route.is_some() || resource.spec.dead_letter.is_some() {
            true => State::holds("RouteProven", ""),
            false => State::holds("NoRouteNeeded", ""),
        }
    });
    let blocker = first(&|reason| reason != Reason::NeverExpireViolated);
    let applied = match (observation, blocker) {
        (Observation::Blind { .. }, Some(error)) if status.applied_spec.is_some() => unknown(error),
        (Observation::Planned { verdict, .. }, None) => application(resource, verdict),
        (_, error) => error.map_or_else(|| State::holds("Applied", ""), State::failed),
    };

    let first_error = errors(status).next();
    let mut ready = first_error.map_or_else(|| applied.clone(), State::failed);
    if status.applied_spec.as_deref().is_some_and(|old| is_edit(old, &resource.spec))
        && ready.status == ConditionStatus::False
    {
        ready.message += " (the previous spec stays in force)";
    }
    if let Some(state) = status.state {
        ready.message += &format!(". {}", in_force::explain(state, resource));
    }
    let progress = match first_error.map(|error| error.reason) {
        _ if ready.status == ConditionStatus::True || resource.mode() == Mode::Suspended => None,
        Some(reason) if needs_a_person(reason) => Some(ConditionType::Stalled),
        _ => Some(ConditionType::Reconciling),
    };
    let progress =
        progress.map(|kind| (kind, State { status: ConditionStatus::True, ..ready.clone() }));
    let rehearsed = resource.spec.rehearsal.as_ref().map(|_| rehearsal(resource, status, &ready));
    [(ConditionType::Validated, validated), (ConditionType::DeadLetterVerified, verified)]
        .into_iter()
        .chain(rehearsed.map(|state| (ConditionType::Rehearsed, state)))
        .chain([(ConditionType::PolicyApplied, applied), (ConditionType::Ready, ready)])
        .chain(progress)
        .collect()
}

/// `Rehearsed`. No spec is accepted before it has passed, unless it needs no rehearsal.
fn rehearsal(resource: &FlowExpiration, status: &FlowExpirationStatus, ready: &State) -> State {
    let is_this =
        |spec: Option<&FlowExpirationSpec>| spec.is_some_and(|spec| !is_edit(spec, &resource.spec));
    let earlier =
        resource.status.as_ref().and_then(|status| status.condition(ConditionType::Rehearsed));
    let held = errors(status)
        .find(|error| matches!(error.reason, Reason::Rehearsing | Reason::RehearsalFailed));
    match (held, earlier.filter(|earlier| earlier.status == ConditionStatus::True)) {
        (Some(error), _) => State::failed(error),
        _ if !is_this(status.applied_spec.as_deref()) => {
            State { status: ConditionStatus::Unknown, ..ready.clone() }
        }
        (_, Some(earlier)) if is_this(resource.applied_spec()) => {
            State::holds(&earlier.reason, &earlier.message)
        }
        (_, Some(_)) if !resource.needs_rehearsal(&resource.to_flow()) => {
            State::holds("NotNeeded", "the edit only raises or removes a TTL or limit")
        }
        _ => State::holds("Passed", ""),
    }
}

/// `PolicyApplied` for a flow with no error.
fn application(resource: &FlowExpiration, verdict: &Verdict) -> State {
    let waiting =
        |reason, message| State { status: ConditionStatus::False, ..State::holds(reason, message) };
    match (resource.mode(), verdict.accepted && verdict.settled, verdict.queues.len()) {
        (Mode::Deleting, ..) => waiting(
            Reason::Draining,
            "its queues keep their dead-letter route until they are seen empty",
        ),
        (Mode::Suspended, true, _) => {
            State::holds(Reason::Suspended, "in force, and left as it is")
        }
        (Mode::Suspended, false, _) => waiting(
            Reason::Suspended,
            "the broker does not have this spec: remove suspend to apply it",
        ),
        (Mode::Active, false, _) => waiting(
            Reason::Progressing,
            "the broker does not yet name the expected policy on every queue",
        ),
        (Mode::Active, true, 0) => State::holds(Reason::NoQueuesYet, "no queue matches yet"),
        (Mode::Active, true, _) => State::holds("Applied", "in force on every matched queue"),
    }
}

fn is_edit(applied: &FlowExpirationSpec, spec: &FlowExpirationSpec) -> bool {
    applied != spec && applied.approval_token() != spec.approval_token()
}

/// A missing exchange or Secret is not among these: it may be a second away in the same sync.
fn needs_a_person(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        InvalidSpec
            | UnsupportedSetting
            | NoDeadLetterExchange
            | DeadLetterUnprovable
            | RehearsalFailed
            | Shadowed
            | Conflict
            | ApprovalRequired
            | DeadLetterExchangeShared
            | DeadLetterQueueLoses
            | QueueExpiryDiscards
    )
}
