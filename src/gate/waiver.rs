//! The losses that someone has accepted on a queue.

use crate::model::{Cause, Change, Evidence, Failure, Hazard, Loss, Prover, Queue, Settings};

/// What the flows on a queue say about one cause of death. The route is the setting of `Rejected`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// A flow decides about the setting.
    pub governed: bool,
    /// The flow that answers for the cause lists it under `discard`.
    pub discarded: bool,
    /// That flow has its approval.
    pub approved: bool,
}

#[derive(Clone, Debug)]
pub struct Waiver {
    /// In the order of [`Cause::ALL`].
    pub terms: [Terms; Cause::ALL.len()],
    /// Whether any flow takes the queue.
    pub has_flow: bool,
    /// What it would have without flowexp. Those losses are their author's choice.
    pub inherited: Settings,
    /// It may hold messages that were stamped with a TTL which is gone now.
    pub is_draining: bool,
    /// A change to it has waited so long that every count is newer than the wish for that change.
    pub counts_are_fresh: bool,
    /// Its backlog grew during a lift, so no earlier approval or route lets a limit act on that.
    pub spares_backlog: bool,
}

impl Waiver {
    pub fn terms(&self, cause: Cause) -> Terms {
        self.terms[cause as usize]
    }

    /// The losses of `queue` under `settings` that nobody has accepted.
    pub fn breaches(&self, prover: Prover, queue: &Queue, settings: &Settings) -> Vec<Loss> {
        let mut losses = prover.losses(queue, settings);
        losses.retain(|loss| {
            !self.accepts(loss, settings) && !self.inherits(prover, queue, loss, settings)
        });
        losses
    }

    pub fn accepts(&self, loss: &Loss, settings: &Settings) -> bool {
        let terms = self.terms(loss.cause());
        terms.discarded
            || terms.approved && loss.is_unproven()
            || loss.is_part_of_retry_loop(settings)
    }

    /// Whether no flow answers for the loss, and the queue has it without flowexp too.
    pub(super) fn inherits(
        &self,
        prover: Prover,
        queue: &Queue,
        loss: &Loss,
        settings: &Settings,
    ) -> bool {
        let set_by_flow =
            self.terms(loss.cause()).governed && settings.killer(loss.cause()).is_some();
        let routed_by_flow =
            self.terms(Cause::Rejected).governed && matches!(loss, Loss::Unrouted { .. });
        !set_by_flow
            && !routed_by_flow
            && !loss.adds_to(settings, &prover.losses(queue, &self.inherited), &self.inherited)
    }

    /// The cause whose flow can approve `hazard`.
    pub fn cause_of(&self, hazard: &Hazard, after: &Settings) -> Cause {
        match hazard {
            Hazard::Strands(loss) => loss.cause(),
            // A `drop-head` limit ends `at-least-once`, though the route stays.
            Hazard::LeavesAtLeastOnce
                if after.evicts()
                    && after.exchange().is_some()
                    && self.terms(Cause::Maxlen).governed =>
            {
                Cause::Maxlen
            }
            Hazard::LeavesAtLeastOnce => Cause::Rejected,
            Hazard::Evicts(_)
            | Hazard::DeadLettersExcess
            | Hazard::RefusesPublishers
            | Hazard::LimitBeforeOverflow => Cause::Maxlen,
            Hazard::DeletesQueue => Cause::UnusedQueue,
        }
    }

    /// The evidence that remains for a hazard. `None` if it is accepted or ruled out.
    pub(super) fn weigh(
        &self,
        hazard: &Hazard,
        evidence: Evidence,
        change: Change,
    ) -> Option<Evidence> {
        let terms = self.terms(self.cause_of(hazard, change.after));
        let is_routed = self.has_flow && change.after.exchange().is_some();
        let accepted = match hazard {
            Hazard::Strands(loss) => self.accepts_stranding(loss, change),
            // The queue goes on dead-lettering, so no count rules out letters in flight.
            Hazard::LeavesAtLeastOnce if (terms.governed || is_routed) && !terms.approved => {
                return Some(Evidence::Certain);
            }
            Hazard::Evicts(_)
            | Hazard::DeadLettersExcess
            | Hazard::RefusesPublishers
            | Hazard::DeletesQueue
                if self.spares_backlog =>
            {
                false
            }
            // Nobody asked for a limit that is merely uncovered, so it may not even move messages.
            Hazard::DeadLettersExcess => self.has_flow || terms.approved,
            Hazard::LeavesAtLeastOnce
            | Hazard::Evicts(_)
            | Hazard::RefusesPublishers
            | Hazard::DeletesQueue => terms.approved,
            Hazard::LimitBeforeOverflow => false,
        };
        let ruled_out = evidence == Evidence::StaleCount && self.counts_are_fresh;
        (!accepted && !ruled_out).then_some(evidence)
    }

    /// `discard` does not reach messages that were stamped or rejected under an earlier route.
    fn accepts_stranding(&self, loss: &Loss, change: Change) -> bool {
        let Change { before, after, .. } = change;
        match loss {
            _ if loss.is_unproven() => self.terms(loss.cause()).approved,
            Loss::Unrouted { cause: Cause::DeliveryLimit, .. } => self.accepts(loss, after),
            // A diversion's start and end change nothing for what the flow accepts anyway.
            Loss::Unrouted { failure: Failure::Diverted, .. } => self.accepts(loss, after),
            _ if before.is_diverted() => loss.is_part_of_retry_loop(after),
            // Another queue closes a retry loop, and nothing in this one is going to expire.
            Loss::Unrouted { failure: Failure::Cycle { .. }, .. } => {
                before.route() == after.route() && before.message_ttl.is_none() && !self.is_draining
            }
            _ => false,
        }
    }
}
