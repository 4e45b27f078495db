//! What a queue's flows accept, in the terms of the gate.

use super::{current::Current, layers::Layers};
use crate::{
    gate::{Terms, Waiver},
    model::{Cause, key},
    plan::{
        Approval, Lift, Timer,
        encode::Tag,
        input::{PlanInput, QueueInput},
    },
};

pub fn waiver(input: &PlanInput, queue: &QueueInput, layers: &Layers, current: &Current) -> Waiver {
    let terms = Cause::ALL.map(|cause| Terms {
        governed: layers.governor(cause).is_some(),
        discarded: layers.answerable(cause).is_some_and(|it| it.spec.discard.contains(&cause)),
        approved: approver(input, layers, current, cause).is_some_and(|(_, it)| it.granted),
    });
    let route = [key::DEAD_LETTER_EXCHANGE, key::DEAD_LETTER_ROUTING_KEY];
    Waiver {
        terms,
        has_flow: layers.top().is_some(),
        inherited: queue.settings(&layers.inherited),
        is_draining: matches!(current.tag(), Some(Tag::Draining(_)))
            || layers.governor(Cause::Expired).is_some_and(|it| it.spec.ttl().is_some())
            || !current.definition().agrees_with(&layers.definition, &route),
        spares_backlog: !key::LENGTHS.iter().any(|key| current.definition().contains_key(*key))
            && layers
                .revisions
                .iter()
                .any(|it| it.flow.lift == Some(Lift::Ended { is_approved: false })),
        counts_are_fresh: input
            .request
            .timers
            .has_elapsed(&Timer::count(&queue.queue, &layers.definition)),
    }
}

/// The position and approval of the flow that can approve a hazard: the one that answers for its
/// cause, or else the one that the queue is leaving.
pub fn approver<'a>(
    input: &PlanInput<'a>,
    layers: &Layers<'a>,
    current: &Current,
    cause: Cause,
) -> Option<(usize, &'a Approval)> {
    if let Some(revision) = layers.answerable(cause) {
        return Some((revision.position, &revision.spec.approval));
    }
    let position = input.flow_position(current.tag()?.flow()?)?;
    Some((position, &input.request.flows[position].wanted.as_ref().ok()?.approval))
}
