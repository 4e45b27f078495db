//! The third stage: the first of a few candidates that takes a live queue towards its definition
//! and does no harm.
//!
//! The first candidate is the definition itself. Each further one keeps, of what the queue has now,
//! the keys whose change did harm in the one before. The last is what it has now.

use super::{
    current::Current,
    layers::{FlowFinding, Layers},
    promise::withdraw,
    waiver::approver,
};
use crate::{
    gate::{Harm, View, Waiver},
    model::{
        Cause, Change, Definition, Evidence, Failure, Hazard, Loss, Overflow, Reason, Settings,
        Severity, key,
    },
    plan::{
        Timer,
        input::{PlanInput, QueueInput},
    },
};

/// More than there are groups of keys to keep.
const MAX_CANDIDATES: usize = 8;

/// How far a queue can go now.
#[derive(Default)]
pub struct Transition {
    /// Its definition, with what the waiting messages still need of the old one.
    pub target: Definition,
    /// What it must have first, if it cannot get there in one write.
    pub intermediate: Option<Definition>,
    /// Whether it keeps a route for the messages that wait.
    pub is_draining: bool,
    /// Whether it is held back for the sake of other queues' dead letters, and not of its backlog.
    pub is_shield: bool,
    pub findings: Vec<FlowFinding>,
    pub timers: Vec<Timer>,
}

pub struct Candidates<'t> {
    pub input: &'t PlanInput<'t>,
    /// The vhost before and after the change.
    pub views: [View<'t>; 2],
    pub queue: &'t QueueInput<'t>,
    pub layers: &'t Layers<'t>,
    pub current: &'t Current<'t>,
    pub waiver: &'t Waiver,
}

impl Candidates<'_> {
    pub fn choose(&self, proven: &Definition) -> Transition {
        let mut transition = Transition { target: proven.clone(), ..Transition::default() };
        transition.is_draining = self.drain(&mut transition);
        let mut counts_matter = transition.is_draining;
        transition.is_shield = !counts_matter;

        let mut candidate = transition.target.clone();
        for attempt in 1..=MAX_CANDIDATES {
            let Some((harm, current)) = self.first_harm(&candidate) else { break };
            transition.findings.extend(self.finding(&harm, &candidate));
            let next = self.after(&harm, &candidate, current).filter(|_| attempt < MAX_CANDIDATES);
            candidate = next.unwrap_or_else(|| self.current.definition().clone());
            match harm {
                Harm::Hazard(Hazard::LimitBeforeOverflow, _) => {
                    transition.intermediate = Some(candidate.clone())
                }
                _ => (transition.target, transition.intermediate) = (candidate.clone(), None),
            }
            counts_matter |= matches!(harm, Harm::Hazard(..));
        }
        transition.is_shield &= !counts_matter && transition.target != *proven;
        transition.intermediate =
            transition.intermediate.take().or_else(|| self.while_catching_up(&candidate));

        let queue = &*self.queue.queue;
        if queue.backlog.is_some() && (counts_matter || self.waiver.counts_are_fresh) {
            transition.timers.push(Timer::count(queue, &self.layers.definition));
        }
        transition
    }

    /// The first harm in going to `candidate`, and the definition from which it would go.
    fn first_harm(&self, candidate: &Definition) -> Option<(Harm, &Definition)> {
        let (queue, after) = (&*self.queue.queue, self.queue.settings(candidate));
        self.current.definitions().filter(|current| *current != candidate).find_map(|current| {
            let change = Change { queue, before: &self.queue.settings(current), after: &after };
            // If it takes another queue's change to strand this backlog or close a cycle, that
            // change must wait.
            let is_own = |harm: &Harm| {
                !matches!(
                    harm,
                    Harm::Hazard(Hazard::Strands(_), _)
                        | Harm::Loss(Loss::Unrouted { failure: Failure::Cycle { .. }, .. })
                ) || self.waiver.harm(change, [self.views[0]; 2]).contains(harm)
            };
            Some((self.waiver.harm(change, self.views).into_iter().find(is_own)?, current))
        })
    }

    /// The next candidate: the first remedy for `harm` that changes anything.
    fn after(
        &self,
        harm: &Harm,
        candidate: &Definition,
        current: &Definition,
    ) -> Option<Definition> {
        let withdraw = |cause| move |it: &mut Definition| withdraw(it, self.queue, cause);
        let route = |it: &mut Definition| self.keep_route(it, current);
        let limit = |it: &mut Definition| self.keep(it, current, Cause::Maxlen);
        let try_each = |remedies: &[&dyn Fn(&mut Definition)]| {
            remedies.iter().find_map(|remedy| {
                let mut next = candidate.clone();
                remedy(&mut next);
                self.withdraw_breaches(&mut next);
                (next != *candidate).then_some(next)
            })
        };
        let hazard = match harm {
            Harm::Loss(loss) => return try_each(&[&withdraw(loss.cause()), &route, &limit]),
            Harm::Hazard(hazard, _) => hazard,
        };
        match hazard {
            Hazard::Strands(Loss::Unrouted { cause: Cause::DeliveryLimit, .. }) => {
                try_each(&[&|it| it.copy_from(current, &[key::DELIVERY_LIMIT]), &route])
            }
            Hazard::Strands(_) => try_each(&[&route]),
            Hazard::LeavesAtLeastOnce => {
                let strategy = |it: &mut Definition| {
                    if self.queue.settings(it).evicts() {
                        limit(it);
                    }
                    it.copy_from(current, &[key::DEAD_LETTER_STRATEGY, key::OVERFLOW]);
                };
                try_each(&[&strategy, &route])
            }
            Hazard::Evicts(_) | Hazard::DeadLettersExcess | Hazard::RefusesPublishers => {
                try_each(&[&limit])
            }
            Hazard::DeletesQueue => try_each(&[&|it| self.keep(it, current, Cause::UnusedQueue)]),
            Hazard::LimitBeforeOverflow => try_each(&[&|it| self.overflow_first(it, current)]),
        }
    }

    /// A kept route or limit is not the one that was proven.
    pub(super) fn withdraw_breaches(&self, candidate: &mut Definition) {
        let settings = self.queue.settings(candidate);
        for loss in self.waiver.breaches(self.views[1].prover, &self.queue.queue, &settings) {
            withdraw(candidate, self.queue, loss.cause());
        }
    }

    /// With the strategy, and so with `reject-publish`, unless a flow asks for `drop-head`.
    pub(super) fn keep_route(&self, candidate: &mut Definition, current: &Definition) {
        let asks_to_evict =
            self.waiver.terms(Cause::Maxlen).governed && self.queue.settings(candidate).evicts();
        candidate.copy_from(current, key::ROUTE);
        if self.queue.settings(current).at_least_once && !asks_to_evict {
            candidate.copy_from(current, &[key::OVERFLOW]);
        }
    }

    /// Keeps the setting for `cause` as it is. A queue that has left its flows loses that setting.
    fn keep(&self, candidate: &mut Definition, current: &Definition, cause: Cause) {
        match self.waiver.has_flow {
            true => candidate.copy_from(current, cause.policy_keys()),
            false => candidate.unset(cause.policy_keys()),
        }
        if cause == Cause::Maxlen {
            candidate.copy_from(current, &[key::OVERFLOW]);
        }
    }

    /// No limit, and the overflow mode that evicts nothing. Either limit is safe from there.
    fn overflow_first(&self, candidate: &mut Definition, current: &Definition) {
        if self.queue.settings(candidate).overflow.value == Overflow::DropHead {
            candidate.copy_from(current, &[key::OVERFLOW]);
        }
        candidate.unset(key::LENGTHS);
    }

    /// Keeps the current limit until the broker reports the intermediate policy on this queue.
    fn while_catching_up(&self, candidate: &Definition) -> Option<Definition> {
        let (queue, current) = (&*self.queue.queue, self.current.definition());
        let unlimited: Settings = self.queue.settings(&Definition::default());
        let change = Change { queue, before: &unlimited, after: &self.queue.settings(candidate) };
        let must_wait = !current.agrees_with(candidate, key::LIMIT)
            && change.limit_before_overflow().is_some()
            && self.queue.has_wrong_policy(self.input.request.owner);
        must_wait.then(|| {
            let mut waiting = candidate.clone();
            waiting.copy_from(current, key::LIMIT);
            self.withdraw_breaches(&mut waiting);
            waiting
        })
    }

    /// What a flow is told of a harm. One that ends by itself as the queue drains needs no word.
    fn finding(&self, harm: &Harm, candidate: &Definition) -> Option<FlowFinding> {
        let tell = |flow, severity, reason, message| {
            Some((flow, self.input.finding(severity, reason, message).on(&self.queue.queue.name)))
        };
        let (hazard, evidence) = match harm {
            Harm::Hazard(hazard, evidence) => (hazard, evidence),
            Harm::Loss(loss) => {
                let message =
                    format!("it does not follow the policy beneath the flow, by which {loss}");
                return tell(
                    self.layers.top()?.position,
                    Severity::Warning,
                    loss.reason(),
                    message,
                );
            }
        };
        let cause = self.waiver.cause_of(hazard, &self.queue.settings(candidate));
        let way_out = match hazard {
            Hazard::LeavesAtLeastOnce if self.waiver.terms(cause).governed => {
                "stay with reject-publish and at-least-once"
            }
            Hazard::Evicts(_) | Hazard::RefusesPublishers | Hazard::DeletesQueue => {
                "drain it first"
            }
            Hazard::DeadLettersExcess if self.waiver.spares_backlog => "drain it first",
            Hazard::LeavesAtLeastOnce
            | Hazard::Strands(_)
            | Hazard::DeadLettersExcess
            | Hazard::LimitBeforeOverflow => return None,
        };
        let (flow, approval) = approver(self.input, self.layers, self.current, cause)?;
        let approve = approval.instruction();
        let (reason, message) = match evidence {
            Evidence::Certain => {
                (Reason::ApprovalRequired, format!("{hazard}: {way_out}, or {approve}"))
            }
            Evidence::StaleCount => {
                (Reason::Progressing, "waiting for a fresh count of its messages".into())
            }
            Evidence::Unknown => (
                Reason::BacklogUnknown,
                format!(
                    "what it or its dead-letter queue holds is unknown, so the change could lose \
                     messages: bring back the queue's node or leader, switch the broker's \
                     statistics on, or {approve}"
                ),
            ),
        };
        tell(flow, Severity::Error, reason, message)
    }
}
