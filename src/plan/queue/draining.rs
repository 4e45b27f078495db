//! Keeping a route for the messages that wait, when a queue's flow no longer gives it one.

use std::time::Duration;

use super::{
    diversion::divert,
    transition::{Candidates, Transition},
};
use crate::{
    model::{Cause, Change, Definition, Evidence, Loss, Policy, Queue, key},
    plan::{FlowId, Timer, encode::Tag, timers::COUNT_LAG},
};

impl Candidates<'_> {
    /// Keeps the route of a queue that leaves its flow, or loses its exchange, until it is empty.
    /// The route beneath may well be proven, but not for every key that was bound in the past.
    /// Returns whether it is kept.
    pub(super) fn drain(&self, transition: &mut Transition) -> bool {
        let queue = &*self.queue.queue;
        let mut routed = self.current.definitions().map(|it| (it, self.queue.settings(it)));
        let Some((current, before)) = routed.find(|(_, it)| it.exchange().is_some()) else {
            return self.recover_route(transition);
        };
        let after = self.queue.settings(&transition.target);

        let had_flow = self.current.tag().is_some_and(|tag| tag.flow().is_some());
        // Another owner's flow takes a queue over, where a plain policy merely lies beneath.
        let is_leaving = !self.waiver.has_flow && !self.layers.base.is_some_and(Policy::is_managed);
        let works = || {
            self.views[0]
                .prover
                .losses(queue, &before)
                .iter()
                .all(|loss| loss.cause() != Cause::Rejected || loss.is_unproven())
        };
        if !had_flow || !(after.exchange().is_none() || is_leaving && works()) {
            return false;
        }
        let is_empty = match (Change { queue, before: &before, after: &after }).holds_messages() {
            None => true,
            Some(evidence) => evidence == Evidence::StaleCount && self.waiver.counts_are_fresh,
        };
        if is_empty
            && !self.queue.has_wrong_policy(self.input.request.owner)
            && self.ladder_is_idle(transition)
        {
            return false;
        }
        self.keep_route(&mut transition.target, current);
        // An inherited TTL that had to go ahead of the route would come back with each new wait.
        let has_left = self.layers.is_shielded || self.current.tag().is_some_and(Tag::is_draining);
        if has_left && before.message_ttl.is_none() {
            transition.target.unset(&[key::MESSAGE_TTL]);
        }
        self.divert_if_broken(&mut transition.target, self.current.tag().and_then(Tag::flow));
        self.withdraw_breaches(&mut transition.target);
        true
    }

    /// Puts the route back on top of a foreign policy that has taken the queue, and has none.
    fn recover_route(&self, transition: &mut Transition) -> bool {
        let Some((shard, member)) = self
            .queue
            .hidden_route(self.layers.base)
            .filter(|_| !self.waiver.has_flow && !self.layers.is_shielded)
        else {
            return false;
        };
        // No count shows what was stamped just before the takeover, so even an empty queue gets it.
        transition.target.copy_from(
            &shard.terms.definition,
            &[key::DEAD_LETTER_EXCHANGE, key::DEAD_LETTER_ROUTING_KEY],
        );
        self.divert_if_broken(&mut transition.target, member.tag.flow());
        true
    }

    /// No spec is left to tell what the route was, so the diversion lasts until the queue is empty.
    fn divert_if_broken(&self, definition: &mut Definition, flow: Option<&FlowId>) {
        let flow = flow
            .and_then(|id| self.input.flow_position(id))
            .map(|at| &self.input.request.flows[at]);
        let spec = flow.and_then(|flow| flow.specs().last());
        let is_kept =
            |cause: &Cause| spec.is_none_or(|spec| spec.rescue && !spec.discard.contains(cause));
        let losses =
            self.views[1].prover.losses(&self.queue.queue, &self.queue.settings(definition));
        let is_break = |loss: &Loss| matches!(loss, Loss::Unrouted { cause, failure } if failure.is_break() && is_kept(cause));
        if losses.iter().any(is_break) {
            let causes = Cause::DEAD_LETTERED.into_iter().filter(is_kept).collect();
            divert(definition, self.input, self.queue, &causes);
        }
    }

    /// The messages in a queue's wait queues come back to it, and may die there again.
    fn ladder_is_idle(&self, transition: &mut Transition) -> bool {
        let waits = self.input.wait_queues.of(self.input.request.owner, &self.queue.queue.name);
        let is_empty = |queue: &Queue| queue.backlog.is_some_and(|backlog| backlog.total() == 0);
        if waits.is_empty() || !waits.iter().all(|(wait, _)| is_empty(wait)) {
            return waits.is_empty();
        }
        // A message can pass a short wait between two counts, so all of those must have gone by.
        let unseen =
            waits.iter().map(|(_, delay)| COUNT_LAG + COUNT_LAG.min(Duration::from(*delay)));
        let timer = Timer::ladder_idle(&self.queue.queue, unseen.sum());
        let is_idle = self.input.request.timers.has_elapsed(&timer);
        transition.timers.push(timer);
        is_idle
    }
}
