//! The members that take queues before anyone has seen them.

use std::collections::{HashMap, HashSet};

use super::{
    Mode,
    encode::{Member, Tag, filled},
    input::{PlanInput, Presence, QueueInput, Revision, Share},
    queue::QueueDecision,
};
use crate::model::{ApplyTo, Cause, Definition, Priority, QueueType, Reason, key};

/// From this many queues on, a cover waits with them instead of each getting a member.
const CROWD: usize = 16;

#[derive(Clone)]
pub struct Cover {
    pub member: Member,
    pub priority: Priority,
    /// As it is written, so never empty.
    pub definition: Definition,
    pub may_share: bool,
}

#[derive(Default)]
pub struct Covers<'a> {
    /// By revision.
    patterns: HashMap<(usize, QueueType), Vec<(&'a Share<'a>, Cover)>>,
    /// For the queues that flows name and that do not exist yet.
    names: HashMap<(&'a str, QueueType), Cover>,
}

impl<'a> Covers<'a> {
    pub fn new(input: &'a PlanInput<'a>, decisions: &[Option<QueueDecision<'a>>]) -> Self {
        let on_broker =
            input.stored.members().map(|(shard, member)| (shard.terms.apply_to, member));
        let on_broker: HashSet<_> = on_broker.collect();
        let mut covers = Self::default();
        // Future queues come last, and what covers them decides about the awaited ones.
        for decision in decisions.iter().flatten().rev().filter(|it| !it.is_left_alone()) {
            let queue = &decision.queue.queue;
            let cover = match decision.queue.presence {
                Presence::Lasting | Presence::Temporary => break,
                Presence::Future(id) => by_pattern(&input.revisions[id], decision, decisions),
                Presence::Awaited => covers.by_name(input, decision),
            };
            let is_stored =
                |cover: &Cover| on_broker.contains(&(ApplyTo::only(queue.kind), &cover.member));
            let Some(cover) = cover.filter(|cover| may_cover(decision, is_stored(cover))) else {
                continue;
            };
            match (decision.queue.presence, &decision.queue.share) {
                (Presence::Future(id), Some(share)) => {
                    covers.patterns.entry((id, queue.kind)).or_default().push((share, cover))
                }
                _ => drop(covers.names.insert((&queue.name, queue.kind), cover)),
            }
        }
        covers
    }

    pub fn all(&self) -> impl Iterator<Item = (QueueType, &Cover)> {
        let patterns = self
            .patterns
            .iter()
            .flat_map(|((_, kind), shares)| shares.iter().map(|(_, cover)| (*kind, cover)));
        patterns.chain(self.names.iter().map(|((_, kind), cover)| (*kind, cover)))
    }

    /// Those of the highest priority that match `queue`. A suspended flow's members count too, as
    /// they stay where they are.
    pub fn on(&self, input: &PlanInput, queue: &QueueInput) -> Vec<Cover> {
        let kind = queue.queue.kind;
        let patterns = queue.revisions.iter().filter_map(|&id| self.patterns.get(&(id, kind)));
        let patterns =
            patterns.flatten().filter(|(share, _)| share.includes(queue)).map(|(_, cover)| cover);
        let mut matching: Vec<_> =
            patterns.chain(self.names.get(&(&*queue.queue.name, kind))).cloned().collect();
        for (shard, member) in &queue.stored {
            if let Tag::Flow(id) = &member.tag
                && input
                    .flow_position(id)
                    .is_some_and(|at| input.request.flows[at].mode == Mode::Suspended)
            {
                let (priority, definition) =
                    (shard.terms.priority.rounded_up(), shard.terms.definition.clone());
                matching.push(Cover {
                    member: Member::clone(member),
                    priority,
                    definition,
                    may_share: true,
                });
            }
        }
        let top = matching.iter().map(|cover| cover.priority).max();
        matching.retain(|cover| Some(cover.priority) == top);
        matching
    }

    fn by_name(&self, input: &PlanInput, decision: &QueueDecision) -> Option<Cover> {
        let queue = &decision.queue.queue;
        let top = decision.layers.top()?;
        decision.layers.revisions.iter().find(|revision| revision.pattern.is_none())?;
        let definition = filled(decision.next(), ApplyTo::only(queue.kind));
        let priority =
            priority_over(&self.on(input, decision.queue), decision, &definition, top.priority())?;
        let member = Member::by_name(Tag::Flow(top.flow.id.clone()), &queue.name);
        Some(Cover { member, priority, definition, may_share: true })
    }
}

/// The priority from `lowest` on at which a member by name beats `covers`. `None` if they give the
/// queue `definition` already, in the name of its flow.
pub fn priority_over(
    covers: &[Cover],
    decision: &QueueDecision,
    definition: &Definition,
    lowest: Priority,
) -> Option<Priority> {
    let Some(first) = covers.first().filter(|cover| cover.priority >= lowest) else {
        return Some(lowest);
    };
    let is_owned = decision
        .layers
        .top()
        .is_none_or(|top| covers.iter().any(|it| it.member.is_of(&top.flow.id)));
    let agree = covers.iter().all(|cover| cover.definition == *definition);
    (!is_owned || !agree).then(|| first.priority.next())
}

fn by_pattern(
    revision: &Revision,
    future: &QueueDecision,
    decisions: &[Option<QueueDecision>],
) -> Option<Cover> {
    // Its exceptions would lie past what some clients can read.
    if revision.spec.priority == i32::from(i16::MAX) {
        return None;
    }
    let kind = future.queue.queue.kind;
    let share = future.queue.share.as_ref()?;
    let definition = filled(
        waiting_with(revision, future, decisions).unwrap_or(future.next()),
        ApplyTo::only(kind),
    );
    Some(Cover {
        member: share.member.clone(),
        priority: revision.priority(),
        definition,
        may_share: revision.spec.queues.may_share() && share.is_whole(),
    })
}

/// The definition that most of a cover's queues must have for now, if they are many.
fn waiting_with<'d>(
    revision: &Revision,
    future: &QueueDecision,
    decisions: &'d [Option<QueueDecision>],
) -> Option<&'d Definition> {
    let alike = revision.queues.iter().filter_map(|&at| decisions[at].as_ref()).filter(|it| {
        it.queue.exists()
            && it.queue.queue.kind == future.queue.queue.kind
            && it.proven.definition == *future.next()
    });
    let (mut all, mut waiting) = (0, HashMap::new());
    for next in alike.map(QueueDecision::next) {
        all += 1;
        // Another route has been proven only for the queues that have it.
        if next != future.next() && next.agrees_with(future.next(), key::ROUTE) {
            *waiting.entry(next).or_insert(0) += 1;
        }
    }
    waiting.into_iter().find(|(_, count)| *count >= CROWD && count * 2 > all).map(|(next, _)| next)
}

fn may_cover(decision: &QueueDecision, is_stored: bool) -> bool {
    // The queue may come with an exchange of its own, and must not get the flow's key with that.
    let route =
        decision.layers.governor(Cause::Rejected).and_then(|it| it.spec.dead_letter.as_ref());
    if route.is_some_and(|route| route.routing_key.is_some()) {
        return false;
    }
    decision.errors().all(|(_, error)| match error.reason {
        Reason::UnsupportedSetting => false,
        // A cover that is there stays, diverted or withdrawn, or each of its queues would need a member.
        reason => !reason.concerns_route() || is_stored,
    })
}
