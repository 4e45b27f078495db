//! What a flow's queues need of the net.

use std::collections::BTreeSet;

use crate::{
    model::Cause,
    plan::{input::PlanInput, queue::QueueDecision},
};

pub type Causes = BTreeSet<Cause>;

/// What some queues of one flow need of the net.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub flow: usize,
    /// The dead-letter exchange.
    pub entrance: String,
    /// The queues at the end. Empty where no other exchange lies on the way.
    pub ends: BTreeSet<String>,
    pub causes: Causes,
    /// Whether the broker holds their dead letters while the route is broken.
    pub is_held: bool,
}

pub fn need(input: &PlanInput, decision: &QueueDecision) -> Option<Need> {
    let (queue, layers) = (decision.queue, &decision.layers);
    let revision = layers.answerable(Cause::Rejected).filter(|_| !decision.is_left_alone())?;
    let causes = layers.rescued_causes()?;
    let settings = queue.settings(&layers.definition);
    let own = revision.spec.dead_letter.as_ref().filter(|_| !queue.has_own_route());
    // A ladder has no way out but the flow's exchange, so the net goes there.
    let entrance = own.map(|route| route.exchange.as_str()).or(settings.exchange())?;
    let mut ends = BTreeSet::new();
    if input.router.leads_to_exchanges(entrance) {
        let reached =
            || input.router.destinations_from(&queue.queue, entrance, settings.routing_key());
        let lasting = || reached().into_iter().filter(|it| !it.temporary).map(|it| it.name.clone());
        let expected = own.and(revision.spec.dead_letter_queue());
        ends = expected.map_or_else(|| lasting().collect(), |name| [name.into()].into());
    }
    // A queue that may never come is no reason for a warning.
    let is_held = settings.at_least_once || !queue.exists();
    Some(Need { flow: revision.position, entrance: entrance.into(), ends, causes, is_held })
}
