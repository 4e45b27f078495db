//! The first stage: what a queue's flows ask for, before any proof.

use std::collections::BTreeSet;

use crate::{
    model::{Cause, Definition, Finding, Policy},
    plan::{Ttl, input::Revision},
};

/// A finding, and the position of the flow that it is told to.
pub type FlowFinding = (usize, Finding);

pub struct Layers<'a> {
    pub definition: Definition,
    /// The foreign policy that it starts from.
    pub base: Option<&'a Policy>,
    /// What it has of that policy.
    pub inherited: Definition,
    /// The revisions that went into it, the lowest first.
    pub revisions: Vec<&'a Revision<'a>>,
    /// A foreign policy that outranks them all, so that the definition is not in effect.
    pub shadow: Option<&'a Policy>,
    /// Whether it is a dead-letter or wait queue that is kept from a broad policy or flow.
    pub is_shielded: bool,
    /// Whether a lift takes settings off it.
    pub is_lifted: bool,
    /// Why a revision, or a part of it, does not apply here.
    pub findings: Vec<FlowFinding>,
}

impl<'a> Layers<'a> {
    pub fn top(&self) -> Option<&'a Revision<'a>> {
        self.revisions.last().copied()
    }

    /// The shadow, unless it only ties with the flow, whose members may then win.
    pub fn outranking(&self) -> Option<&'a Policy> {
        self.shadow.filter(|shadow| self.top().is_none_or(|top| shadow.priority > top.priority()))
    }

    /// The revision whose keys decide about `cause`. Those of `Rejected` are the route.
    pub fn governor(&self, cause: Cause) -> Option<&'a Revision<'a>> {
        self.revisions.iter().rev().copied().find(|revision| revision.spec.governs(cause))
    }

    /// The revision that has messages die of `cause`, or else the one that routes them.
    pub fn promiser(&self, cause: Cause) -> Option<&'a Revision<'a>> {
        let kills =
            |it: &&Revision| cause != Cause::Expired || it.spec.message_ttl != Some(Ttl::Never);
        let router = self.governor(Cause::Rejected).filter(|_| cause != Cause::UnusedQueue);
        self.governor(cause).filter(kills).or(router)
    }

    /// The revision that hears of a loss by `cause`, and whose `discard` and approval count.
    pub fn answerable(&self, cause: Cause) -> Option<&'a Revision<'a>> {
        self.promiser(cause).or(self.top())
    }

    pub fn opts_out_of_net(&self) -> bool {
        self.answerable(Cause::Rejected).is_some_and(|revision| !revision.spec.rescue)
    }

    /// The causes that its flows want the safety net for, if there are any.
    pub fn rescued_causes(&self) -> Option<BTreeSet<Cause>> {
        let is_kept = |cause: &Cause| {
            self.answerable(*cause).is_some_and(|it| !it.spec.discard.contains(cause))
        };
        let causes: BTreeSet<_> = Cause::DEAD_LETTERED.into_iter().filter(is_kept).collect();
        (!causes.is_empty() && !self.opts_out_of_net()).then_some(causes)
    }
}
