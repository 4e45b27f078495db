//! What every queue should have next, once the specs are admitted.

use super::{
    Timer,
    admission::{Admission, Refusals},
    covers::Covers,
    input::{InForce, PlanInput, Presence, QueueInput, Revision},
    net::Net,
    queue::{QueueDecision, QueuePlanner},
};

pub struct Decision<'a> {
    pub input: &'a PlanInput<'a>,
    pub in_force: InForce,
    pub refusals: Refusals,
    /// For each of the input's queues, unless flowexp has nothing to do with it.
    pub queues: Vec<Option<QueueDecision<'a>>>,
    pub net: Net,
    pub covers: Covers<'a>,
    pub timers: Vec<Timer>,
}

impl<'a> Decision<'a> {
    pub fn new(input: &'a PlanInput<'a>, admission: Admission<'a>) -> Self {
        let Admission { in_force, refusals, mut timers, mut decisions } = admission;
        let planner = QueuePlanner::new(input, &in_force);
        let is_temporary = |queue: &QueueInput| queue.presence == Presence::Temporary;
        let decide = |(at, queue)| match decisions.remove(&at) {
            None if !is_temporary(queue) => planner.decide(queue),
            known => known,
        };
        let mut queues: Vec<_> = input.queues.iter().enumerate().map(decide).collect();
        let net = Net::plan(input, &queues);
        let planner = planner.under(&net.nets);
        if net.nets != input.nets {
            queues.iter_mut().for_each(|slot| decide_again(&planner, slot));
        }
        let covers = Covers::new(input, &queues);
        for (queue, slot) in input.queues.iter().zip(&mut queues).filter(|(it, _)| is_temporary(it))
        {
            *slot = decide_temporary(&planner, &covers, queue);
        }
        timers.extend(queues.iter().flatten().flat_map(|it| it.transition.timers.iter().cloned()));
        Self { input, in_force, refusals, queues, net, covers, timers }
    }

    pub fn planner(&self) -> QueuePlanner<'a, '_> {
        QueuePlanner::new(self.input, &self.in_force).under(&self.net.nets)
    }

    /// The decisions about the queues that exist.
    pub fn existing(&self) -> impl Iterator<Item = &QueueDecision<'a>> {
        self.queues.iter().flatten().filter(|decision| decision.queue.exists())
    }
}

/// For when the net changes, which matters only to a queue with a broken route or a kept one.
fn decide_again<'a>(planner: &QueuePlanner<'a, '_>, slot: &mut Option<QueueDecision<'a>>) {
    let is_plain = |it: &QueueDecision| {
        it.proven.proofs.values().all(Result::is_ok) && *it.next() == it.layers.definition
    };
    if let Some(earlier) = slot.take_if(|it| !is_plain(it)) {
        // If it is the new net that ends its loss, then that is urgent.
        *slot = planner
            .decide(earlier.queue)
            .map(|it| QueueDecision { is_urgent: it.is_urgent || earlier.is_urgent, ..it });
    }
}

/// Temporary queues come and go too fast for a member each. So one starts from what the covers give
/// it anyway, and differs from that only where that would do harm.
fn decide_temporary<'a>(
    planner: &QueuePlanner<'a, '_>,
    covers: &Covers,
    queue: &'a QueueInput<'a>,
) -> Option<QueueDecision<'a>> {
    let on_it = covers.on(planner.input, queue);
    let is_covered =
        |revision: &Revision| on_it.first().is_some_and(|top| revision.priority() <= top.priority);
    let mut layers = planner.layers_of(queue, &is_covered);
    let own =
        layers.top().and_then(|top| on_it.iter().find(|cover| cover.member.is_of(&top.flow.id)));
    if let Some(cover) = own.filter(|_| !queue.has_own_limit()) {
        layers.definition = cover.definition.clone();
    }
    planner.decide_from(queue, layers)
}
