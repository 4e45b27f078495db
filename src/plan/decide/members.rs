//! The fewest members that give every queue its definition.

use std::collections::{HashMap, HashSet};

use super::{Claim, Decision, Outcome, Presence};
use crate::{
    model::{ApplyTo, Definition, Overflow, Priority, QueueType, Reason, key},
    plan::{
        Mode, Strategy,
        encode::{Member, Tag, Terms, Wanted},
    },
};

/// The definition of each claim's pattern member, per queue type.
type Covers<'o> = HashMap<(usize, QueueType), &'o Definition>;

impl<'a> Decision<'a> {
    pub fn members(&self) -> Wanted<'a> {
        let mut wanted = Wanted::default();
        let suspended = self.scene.flows.iter().filter(|flow| flow.mode == Mode::Suspended);
        wanted.carried.extend(suspended.map(|flow| &flow.id).chain(self.scene.strangers.clone()));

        let on_broker: HashSet<_> = self
            .scene
            .stored
            .members()
            .map(|(shard, member)| (shard.terms.apply_to, member))
            .collect();
        let mut covers = Covers::new();
        // Future subjects come last, and what they cover decides about the others.
        for outcome in self.outcomes.iter().flatten().rev() {
            let queue = &outcome.subject.queue;
            let apply_to = ApplyTo::only(queue.kind);
            let terms = |priority| Terms { apply_to, priority, definition: filled(outcome) };
            let may_cover = |member: &Member| match outcome.obstruction() {
                None => true,
                // What stood keeps standing, withdrawn, or each of its queues would need a member.
                Some(reason) => reason.concerns_route() && on_broker.contains(&(apply_to, member)),
            };
            match outcome.subject.presence {
                Presence::Temporary => {}
                _ if outcome.is_left_alone() => {}
                Presence::Future(id) => {
                    let claim = &self.scene.claims[id];
                    let pattern = claim.pattern.clone().unwrap_or_default();
                    let member = Member { tag: Tag::Flow(claim.flow.id.clone()), pattern };
                    if may_cover(&member) {
                        covers.insert((id, queue.kind), outcome.next());
                        wanted.add(terms(claim.priority()), member, claim.spec.queues.may_share());
                    }
                }
                presence => {
                    let Some((tag, priority)) = self.place(outcome, &covers) else { continue };
                    let member = Member::by_name(tag, &queue.name);
                    if presence == Presence::Lasting || may_cover(&member) {
                        wanted.add(terms(priority), member, true);
                    }
                }
            }
        }
        wanted
    }

    /// The tag and priority of the queue's own member, if it needs one.
    fn place(&self, outcome: &Outcome, covers: &Covers) -> Option<(Tag, Priority)> {
        let subject = outcome.subject;
        let Some(top) = outcome.layers.top() else { return place_without_flow(outcome) };
        let claims = || subject.claims.iter().map(|&id| &self.scene.claims[id]);
        let names_it = |claim: &Claim| self.in_force.holds(claim) && claim.pattern.is_none();
        if subject.presence == Presence::Awaited && !claims().any(names_it) {
            return None;
        }
        let equals = claims().filter(|claim| claim.spec.priority == top.spec.priority);
        let equals: Vec<_> = equals.filter(|claim| self.in_force.holds(claim)).collect();
        let cover = |claim: &Claim| covers.get(&(claim.id, subject.queue.kind)).copied();
        let frozen = equals.iter().any(|claim| claim.flow.mode == Mode::Suspended);

        let tag = Tag::Flow(top.flow.id.clone());
        if !frozen && equals.iter().all(|claim| cover(claim).is_none()) {
            return Some((tag, top.priority()));
        }
        let agree =
            equals.iter().filter_map(|claim| cover(claim)).all(|given| given == outcome.next());
        (frozen || !agree || cover(top).is_none()).then(|| (tag, top.priority().half_higher()))
    }
}

/// A residue or a shield lies just above the foreign policy, so that any flow outranks it.
fn place_without_flow(outcome: &Outcome) -> Option<(Tag, Priority)> {
    let base = outcome.layers.base;
    let as_without =
        base.map_or(outcome.next().is_empty(), |base| base.definition == *outcome.next());
    // Two owners' residues would otherwise climb over each other for ever.
    let over_residue = base.is_some_and(|base| base.pattern.starts_with("(?#left:"));
    let tag = match outcome.current.tag().and_then(Tag::flow) {
        _ if as_without || outcome.subject.presence != Presence::Lasting => return None,
        _ if outcome.layers.kept => Tag::Kept,
        Some(flow) => Tag::Left(flow.clone()),
        None => Tag::Kept,
    };
    let above = |priority: Priority| if over_residue { priority } else { priority.half_higher() };
    Some((tag, base.map_or(Priority(0.0), |base| above(base.priority))))
}

/// The broker refuses an empty definition, so one gets a key that changes nothing.
fn filled(outcome: &Outcome) -> Definition {
    let mut definition = outcome.next().clone();
    match outcome.subject.queue.kind {
        _ if !definition.is_empty() => {}
        QueueType::Quorum => {
            definition.set(key::DEAD_LETTER_STRATEGY, <&str>::from(Strategy::AtMostOnce))
        }
        _ => definition.set(key::OVERFLOW, <&str>::from(Overflow::DropHead)),
    }
    definition
}

impl Outcome<'_> {
    /// Whether the queue has its target, and the broker says so too.
    pub fn is_in_force(&self) -> bool {
        let (written, contenders) = (filled(self), &self.current.0);
        let named = self.subject.queue.policy.as_ref();
        self.stepping_stone.is_none()
            && contenders
                .iter()
                .all(|now| *now.definition == written || *now.definition == self.target)
            && contenders.iter().any(|now| Some(&now.policy.name) == named)
    }

    /// A suspended flow's queue, unless another's member must be replaced on it.
    pub fn is_left_alone(&self) -> bool {
        self.layers.top().filter(|top| top.flow.mode == Mode::Suspended).is_some_and(|top| {
            let own = Tag::Flow(top.flow.id.clone());
            let mut members = self.subject.stored.iter().map(|(_, member)| member);
            !members.any(|member| member.is_by_name() && member.tag != own)
        })
    }

    /// The worst reason not to cover a queue before it is seen.
    fn obstruction(&self) -> Option<Reason> {
        let reasons = self.errors().map(|(_, finding)| finding.reason);
        reasons.filter(|r| r.concerns_route() || *r == Reason::UnsupportedSetting).min()
    }
}
