//! What counts as loss at the moment when a queue's settings change.
//!
//! A message's expiry is stamped when it arrives, the dead-letter exchange is looked up when it
//! dies, and limits act at once. So taking a setting away can kill as well as adding one.

use super::{
    Cause, Evidence, Loss, Overflow, Prover, Queue, QueueType, Settings, room::NoRoom,
    settings::any_lower,
};

/// What a change does to the messages that are waiting, or being published, now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hazard {
    /// The messages that wait were accepted without this loss.
    #[error("the messages in it would be left to a loss: {0}")]
    Strands(Loss),
    /// The broker deletes the dead letters that are held or in flight, and no count shows the
    /// latter in time.
    #[error("it would leave at-least-once, which deletes the dead letters that are on their way")]
    LeavesAtLeastOnce,
    #[error("it holds more than its new limit, and {0}")]
    Evicts(NoRoom),
    /// The excess is dead-lettered, and arrives.
    #[error("it holds more than its new limit, and the excess would be dead-lettered")]
    DeadLettersExcess,
    #[error(
        "it is full under its new limit, and would refuse every publish at once, which a \
         publisher without confirms does not notice"
    )]
    RefusesPublishers,
    #[error("it has messages and no consumer, and would be deleted with them")]
    DeletesQueue,
    /// A classic queue applies a new limit before a new overflow mode.
    #[error("its limit would come in under drop-head, and evict before reject-publish applies")]
    LimitBeforeOverflow,
}

/// One queue going from one set of settings to another.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub queue: &'a Queue,
    pub before: &'a Settings,
    pub after: &'a Settings,
}

impl Change<'_> {
    /// `prover` sees the vhost after the change. The losses are the queue's before and after it.
    pub fn hazards(
        &self,
        prover: Prover,
        [old_losses, new_losses]: [&[Loss]; 2],
    ) -> Vec<(Hazard, Evidence)> {
        let stranding = new_losses.iter().filter_map(|loss| self.strands(loss, old_losses));
        let others = [
            self.leaves_at_least_once(),
            self.evicts(prover),
            self.refuses_publishers(),
            self.deletes_queue(),
            self.limit_before_overflow(),
        ];
        stranding.chain(others.into_iter().flatten()).collect()
    }

    /// The evidence that it holds a message which may yet die. While an old TTL is still in force,
    /// one can be stamped with it between any count and the write.
    pub fn holds_messages(&self) -> Option<Evidence> {
        let ttl = |settings: &Settings| settings.message_ttl.map(|ttl| ttl.value);
        if ttl(self.before).is_some() && ttl(self.before) != ttl(self.after) {
            return Some(Evidence::Certain);
        }
        Evidence::of_any_message(self.queue)
    }

    fn strands(&self, loss: &Loss, known: &[Loss]) -> Option<(Hazard, Evidence)> {
        let evidence = match loss.cause() {
            Cause::Expired | Cause::Rejected if !loss.is_among(self.after, known, self.before) => {
                self.holds_messages()
            }
            // A lower limit hits a message that is already past it.
            Cause::DeliveryLimit if loss.adds_to(self.after, known, self.before) => {
                Evidence::of_any_message(self.queue)
            }
            Cause::Expired | Cause::Rejected | Cause::DeliveryLimit => None,
            // These act by the size of the backlog, and are hazards of their own.
            Cause::Maxlen | Cause::UnusedQueue => None,
        };
        Some((Hazard::Strands(loss.clone()), evidence?))
    }

    fn leaves_at_least_once(&self) -> Option<(Hazard, Evidence)> {
        let leaves = self.before.at_least_once && !self.after.at_least_once;
        Some((Hazard::LeavesAtLeastOnce, self.holds_messages().filter(|_| leaves)?))
    }

    /// The limits of `after` that act anew: all of them, or only those that are lower.
    fn new_limits(&self, all: bool) -> Option<[Option<u64>; 2]> {
        let (old, new) = (self.before.limits(), self.after.limits());
        let limits = [0, 1].map(|at| new[at].filter(|new| all || old[at].is_none_or(|o| o > *new)));
        any_lower(limits, [None; 2]).then_some(limits)
    }

    fn evicts(&self, prover: Prover) -> Option<(Hazard, Evidence)> {
        let limits = self.new_limits(!self.before.evicts()).filter(|_| self.after.evicts())?;
        let over = Evidence::of(self.queue, |it| it.meets(limits, |size, limit| size > limit))?;
        Some(match prover.room_for_excess(self.queue, self.after) {
            Ok(()) => (Hazard::DeadLettersExcess, over),
            Err((lack, evidence)) => (Hazard::Evicts(lack), over.max(evidence)),
        })
    }

    fn refuses_publishers(&self) -> Option<(Hazard, Evidence)> {
        let limits = self.new_limits(!self.before.refuses()).filter(|_| self.after.refuses())?;
        let evidence = Evidence::of(self.queue, |backlog| {
            let is_full = |limits| backlog.meets(limits, |size, limit| size >= limit);
            // Unacknowledged messages do not count towards a limit until they are returned.
            let refuses_now = self.before.refuses()
                && self.before.max_length.is_some_and(|limit| backlog.ready >= limit.value);
            if refuses_now { Some(false) } else { is_full(limits) }
        });
        Some((Hazard::RefusesPublishers, evidence?))
    }

    fn deletes_queue(&self) -> Option<(Hazard, Evidence)> {
        let sooner = self.after.kills_sooner(self.before, Cause::UnusedQueue);
        let evidence = Evidence::of(self.queue, |backlog| match backlog.total() {
            0 => Some(false),
            _ => Some(backlog.consumers? == 0),
        });
        Some((Hazard::DeletesQueue, evidence.filter(|_| sooner)?))
    }

    /// From half the limit on, as the queue may grow between the count and the write.
    pub fn limit_before_overflow(&self) -> Option<(Hazard, Evidence)> {
        let applies = self.queue.kind == QueueType::Classic
            && self.before.overflow.value == Overflow::DropHead
            && self.after.refuses();
        let limits = self.new_limits(false).filter(|_| applies)?;
        let near = Evidence::of(self.queue, |it| it.meets(limits, |size, limit| size > limit / 2));
        Some((Hazard::LimitBeforeOverflow, near?))
    }

    pub fn reversed(&self) -> Self {
        Self { before: self.after, after: self.before, ..*self }
    }
}
