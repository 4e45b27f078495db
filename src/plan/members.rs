//! The fewest members that give every queue its definition.

use std::collections::BTreeMap;

use super::{
    Mode,
    covers::{Cover, priority_over},
    decision::Decision,
    encode::{Member, Tag, Terms, Wanted, filled},
    input::Presence,
    queue::QueueDecision,
};
use crate::model::{ApplyTo, Definition, Policy, Priority, key};

/// The queues that the gate does not let change.
pub type Held = BTreeMap<String, Hold>;

pub struct Hold {
    pub cause: String,
    /// Even a member for what it has now is refused, as that would end a tie the wrong way.
    pub keeps_members: bool,
}

pub fn members<'a>(decision: &Decision<'a>, held: &Held) -> Wanted<'a> {
    let input = decision.input;
    let mut wanted = Wanted::default();
    let suspended = input.request.flows.iter().filter(|flow| flow.mode == Mode::Suspended);
    wanted.carried.extend(suspended.map(|flow| &flow.id).chain(&input.stored.retained_flows));

    for (kind, cover) in decision.covers.all() {
        let (priority, definition) = (cover.priority, cover.definition.clone());
        let terms = Terms { apply_to: ApplyTo::only(kind), priority, definition };
        wanted.add(terms, cover.member.clone(), cover.may_share);
    }
    for queue in decision.existing().filter(|queue| !queue.is_left_alone()) {
        let (name, apply_to) = (&queue.queue.queue.name, ApplyTo::only(queue.queue.queue.kind));
        if held.get(name).is_some_and(|hold| hold.keeps_members) {
            let own = queue.queue.stored.iter().filter(|(_, member)| member.is_by_name());
            own.for_each(|(shard, member)| {
                wanted.add(shard.terms.clone(), Member::clone(member), true)
            });
            continue;
        }
        let kept = held.contains_key(name).then(|| decision.planner().while_held(queue));
        let next = kept.as_ref().unwrap_or(queue.next());
        if let Some(priority) = priority(decision, queue, next) {
            let terms = Terms { apply_to, priority, definition: filled(next, apply_to) };
            wanted.add(terms, Member::by_name(tag(queue), name), true);
        } else if let Some(terms) = drained_mark(decision, queue) {
            wanted.add(terms, Member::by_name(Tag::Shield, name), true);
        }
    }
    for (terms, member) in &decision.net.members {
        wanted.add(terms.clone(), member.clone(), true);
    }
    wanted
}

/// Why the queue has a member of its own, if it gets one.
pub fn tag(queue: &QueueDecision) -> Tag {
    // A queue that keeps nothing of its flow has a member only against other flows' covers.
    let keeps_nothing = *queue.next() == queue.layers.definition && !queue.drains_into_net();
    let is_shield = queue.layers.is_shielded || queue.transition.is_shield || keeps_nothing;
    let hidden = || queue.queue.hidden_route(queue.layers.base)?.1.tag.flow();
    match (queue.layers.top(), queue.current.tag().and_then(Tag::flow).or_else(hidden)) {
        (Some(top), _) => Tag::Flow(top.flow.id.clone()),
        (None, Some(flow)) if !is_shield => Tag::Draining(flow.clone()),
        (None, _) => Tag::Shield,
    }
}

/// The priority of the queue's own member. `None` if it needs none.
fn priority(decision: &Decision, queue: &QueueDecision, next: &Definition) -> Option<Priority> {
    let layers = &queue.layers;
    let mut covers = decision.covers.on(decision.input, queue.queue);
    // A cover that only ties with the foreign policy may still take a queue that has left it.
    let may_win = |cover: &Cover, base: &Policy| {
        cover.priority > base.priority || layers.top().is_none() && cover.priority == base.priority
    };
    covers.retain(|cover| layers.base.is_none_or(|base| may_win(cover, base)));
    let lowest = match (layers.top(), layers.base) {
        (Some(top), _) => top.priority(),
        (None, _) if covers.is_empty() && needs_no_policy(decision, queue, next) => return None,
        // Two owners' draining routes would otherwise climb over each other for ever.
        (None, Some(base)) if Member::split(&base.pattern)[0].tag.is_draining() => {
            base.priority.rounded_up()
        }
        // Just above the foreign policy, so that flows outrank it.
        (None, Some(base)) => base.priority.next(),
        (None, None) => covers.first().map_or(Priority(0.0), |cover| cover.priority),
    };
    let written = filled(next, ApplyTo::only(queue.queue.queue.kind));
    // An exception keeps its queue out of a tie between the flow and a foreign policy.
    let tie = layers.shadow.map(|shadow| shadow.priority).filter(|_| layers.outranking().is_none());
    let is_above_tie =
        |tie: &Priority| queue.queue.stored.iter().any(|(it, _)| it.terms.priority > *tie);
    let lowest = tie.filter(is_above_tie).map_or(lowest, Priority::next);
    let priority = priority_over(&covers, queue, &written, lowest)?;
    // An exception must not reach a policy that outranks its flow.
    layers.outranking().is_none_or(|shadow| priority < shadow.priority).then_some(priority)
}

/// A member just above a cover, on a queue that a foreign policy with no route has taken. It records
/// that the queue has drained, or the cover's route would be put back again and again.
fn drained_mark(decision: &Decision, queue: &QueueDecision) -> Option<Terms> {
    let (input, layers) = (queue.queue, &queue.layers);
    let base = layers.base.filter(|base| !base.is_managed() && layers.top().is_none())?;
    if input.presence != Presence::Lasting || input.settings(&base.definition).exchange().is_some()
    {
        return None;
    }
    let covers = decision.covers.on(decision.input, input);
    let cover = covers.iter().find(|it| it.definition.contains_key(key::DEAD_LETTER_EXCHANGE))?;
    let (apply_to, priority) = (ApplyTo::only(input.queue.kind), cover.priority.next());
    // It is in force for a moment if that policy goes, so it has that one's keys only if it must.
    let definition = if priority < base.priority { &Definition::default() } else { queue.next() };
    Some(Terms { apply_to, priority, definition: filled(definition, apply_to) })
}

/// Whether the queue has `next` without flowexp, but for keys that no new policy may have.
fn needs_no_policy(decision: &Decision, queue: &QueueDecision, next: &Definition) -> bool {
    let request = decision.input.request;
    let base = queue.layers.base.map(|base| request.writable(&base.definition));
    let (base, next) = (base.unwrap_or_default(), request.writable(next));
    (base == next || base == filled(&next, ApplyTo::only(queue.queue.queue.kind)))
        && !queue.drains_into_net()
}
