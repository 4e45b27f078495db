//! Which flows and which foreign policy make up a queue's definition.
//!
//! RabbitMQ applies one policy and inherits nothing, so a flow's policy repeats the keys of what
//! lies beneath it, and replaces only those that the flow names.

use super::{
    dead_letter_queues::Senders,
    layers::{FlowFinding, Layers},
    settings,
};
use crate::{
    model::{Policy, Reason, Severity},
    plan::{
        Mode,
        encode::{Member, Shard, Tag},
        input::{InForce, PlanInput, Presence, QueueInput, Revision},
    },
};

/// Stacks those revisions in force on `queue` that `counts` lets through.
pub fn stack<'a>(
    input: &'a PlanInput<'a>,
    in_force: &InForce,
    queue: &QueueInput<'a>,
    counts: &dyn Fn(&Revision) -> bool,
) -> Layers<'a> {
    let mut findings: Vec<FlowFinding> = Vec::new();
    let mut tell = |revision: &Revision, severity, reason, message| {
        let finding = input.finding(severity, reason, message).on(&queue.queue.name);
        findings.push((revision.position, finding));
    };
    let senders = Senders { input, in_force, queue };
    let (sparing, selecting): (Vec<_>, Vec<_>) = input
        .selecting(queue)
        .filter(|it| in_force.has(it))
        .partition(|it| senders.is_spared_by(it));
    for revision in &sparing {
        let message = "the pattern leaves it out, as it holds the dead letters of other queues \
                       that the pattern takes: name it in a flow of its own to give it settings";
        tell(revision, Severity::Note, Reason::DeadLetterQueueSpared, message.into());
    }

    let mut revisions = Vec::new();
    let equals = selecting.chunk_by(|a, b| a.spec.priority == b.spec.priority);
    for (keeper, others) in equals.filter_map(<[_]>::split_last) {
        others.iter().for_each(|it| tell(it, Severity::Error, Reason::Conflict, conflict(keeper)));
        revisions.extend(counts(keeper).then_some(*keeper));
    }
    // Nothing is written for a suspended flow, so a queue that it has no member on is not its.
    let is_absent = |top: &mut &Revision| {
        let is_taken = queue.stored.iter().any(|(it, _)| it.terms.priority >= top.priority());
        top.flow.mode == Mode::Suspended && queue.exists() && !is_taken
    };
    while revisions.pop_if(is_absent).is_some() {}
    if let Some(winner) = queue.foreign.first() {
        for revision in revisions.iter().filter(|it| winner.priority >= it.priority()) {
            tell(revision, Severity::Error, Reason::Shadowed, shadowed(winner, revision));
        }
        // A foreign policy outranks the remaining flows, so treat the queue as leaving and keep
        // its route.
        if revisions
            .last()
            .is_some_and(|top| falls_to(winner, queue, top) || takes_route_away(winner, queue, top))
        {
            revisions.clear();
        }
    }

    let is_beneath = |policy: &&Policy| match revisions.last() {
        Some(top) => policy.priority < top.priority(),
        None => !senders.yields_to(policy),
    };
    let base = queue.foreign.iter().copied().find(is_beneath);
    let shadow = queue.foreign.first().copied().filter(|policy| !is_beneath(policy));
    revisions.retain(|revision| base.is_none_or(|base| base.priority < revision.priority()));

    let mut inherited =
        base.map(|policy| input.request.writable(&policy.definition)).unwrap_or_default();
    let is_shielded = senders.shield(&mut inherited) || !sparing.is_empty();
    let definition = inherited.clone();
    let mut layers = Layers {
        definition,
        base,
        inherited,
        revisions,
        shadow,
        is_shielded,
        is_lifted: false,
        findings,
    };
    settings::apply(input, queue, &mut layers);
    layers
}

/// Whether no member in force will keep the queue from `winner`.
fn falls_to(winner: &Policy, queue: &QueueInput, top: &Revision) -> bool {
    let is_going = |(shard, member): &(&Shard, &Member)| {
        let priority = shard.terms.priority;
        // An exception by name lies one above its flow, and stays while that only ties.
        let is_exception = member.is_of(&top.flow.id) && priority == top.priority().next();
        let stays = matches!(member.tag, Tag::Flow(_)) && priority <= top.priority()
            || is_exception && winner.priority == top.priority();
        priority >= winner.priority && !stays
    };
    // The flow starts no tie on a queue that a policy has to itself.
    let is_unopposed = queue.exists()
        && !winner.is_managed()
        && winner.priority == top.priority()
        && queue.stored.iter().all(|(shard, _)| shard.terms.priority < winner.priority);
    is_unopposed || winner.priority >= top.priority() && queue.stored.iter().any(is_going)
}

/// Whether `winner` outranks the flow and has no route for the messages that wait.
fn takes_route_away(winner: &Policy, queue: &QueueInput, top: &Revision) -> bool {
    winner.priority > top.priority()
        && !winner.is_managed()
        && queue.presence == Presence::Lasting
        && top.flow.mode == Mode::Active
        && queue.settings(&winner.definition).exchange().is_none()
}

fn conflict(keeper: &Revision) -> String {
    format!(
        "the flow {} had it first, at the same priority {}: \
         give one of them another priority, or leave the queue out of one",
        keeper.flow.id, keeper.spec.priority
    )
}

fn shadowed(policy: &Policy, revision: &Revision) -> String {
    format!(
        "the policy {:?} (priority {}) {} this flow (priority {}): \
         narrow that policy, or set priority: {} to apply on top of it{}",
        policy.name,
        policy.priority,
        if policy.priority > revision.priority() { "outranks" } else { "ties with" },
        revision.spec.priority,
        policy.priority.next(),
        if revision.spec.ttl().is_some() { ", which puts the flow's TTL in force" } else { "" },
    )
}
