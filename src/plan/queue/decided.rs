//! What the three stages come to for one queue.

use super::{
    current::Current,
    layers::{FlowFinding, Layers},
    promise::Proven,
    transition::Transition,
};
use crate::{
    model::{ApplyTo, Cause, Definition, QueueType},
    plan::{Mode, State, encode::filled, input::QueueInput},
};

pub struct QueueDecision<'a> {
    pub queue: &'a QueueInput<'a>,
    pub current: Current<'a>,
    pub layers: Layers<'a>,
    pub proven: Proven,
    pub transition: Transition,
    /// Whether a killing setting that is in force now is being withdrawn.
    pub withdraws: bool,
    /// Whether the change ends a loss that the queue has now.
    pub is_urgent: bool,
}

impl QueueDecision<'_> {
    /// The definition to write now.
    pub fn next(&self) -> &Definition {
        self.transition.intermediate.as_ref().unwrap_or(&self.transition.target)
    }

    pub fn findings(&self) -> impl Iterator<Item = &FlowFinding> {
        self.layers.findings.iter().chain(&self.proven.findings).chain(&self.transition.findings)
    }

    pub fn errors(&self) -> impl Iterator<Item = &FlowFinding> {
        self.findings().filter(|(_, finding)| finding.is_error())
    }

    /// Whether it drains by a broken route of its own, so that only its member keeps the net there.
    pub fn drains_into_net(&self) -> bool {
        self.transition.is_draining && !self.proven.rescued.is_empty()
    }

    /// How what it has now departs from its flows' specs.
    pub fn state(&self) -> Option<State> {
        let (now, asked) = (self.current.definition(), &self.layers.definition);
        let lacks = |cause: Cause| {
            cause
                .policy_keys()
                .iter()
                .any(|key| asked.contains_key(*key) && !now.contains_key(*key))
        };
        let was_lifted = self.layers.revisions.iter().any(|it| it.flow.lift.is_some());
        let is_lifted = self.layers.is_lifted || was_lifted && lacks(Cause::Maxlen);
        let is_frozen = self.is_left_alone() && self.proven.state != Some(State::Rescuing);
        let broken = self.proven.state.filter(|_| !is_frozen && self.layers.outranking().is_none());
        let diverted = || self.queue.settings(now).is_diverted().then_some(State::Diverted);
        broken.or_else(diverted).or((is_lifted && !self.is_left_alone()).then_some(State::Lifted))
    }

    /// Whether the queue has its target, and the broker says so too.
    pub fn is_in_force(&self) -> bool {
        let queue = &self.queue.queue;
        self.transition.intermediate.is_none()
            && has_already(&self.current, &self.transition.target, queue.kind)
            && queue.policy.as_ref().is_some_and(|named| self.current.includes(named))
    }

    /// A suspended flow's queue, unless another's member must be replaced on it.
    pub fn is_left_alone(&self) -> bool {
        self.layers.top().filter(|top| top.flow.mode == Mode::Suspended).is_some_and(|top| {
            let mut members = self.queue.stored.iter().map(|(_, member)| member);
            !members.any(|member| member.is_by_name() && !member.is_of(&top.flow.id))
        })
    }
}

/// Whether the queue has `definition` whichever way ties fall.
pub fn has_already(current: &Current, definition: &Definition, kind: QueueType) -> bool {
    current.definitions().all(|now| {
        now == definition
            || definition.is_empty() && *now == filled(definition, ApplyTo::only(kind))
    })
}
