//! The harm in one change to one queue. The planner asks the same question of its candidates.

use super::Waiver;
use crate::model::{Cause, Change, Evidence, Hazard, Loss, Prover, Queue};

/// A new way to lose a message, which nobody has accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Harm {
    #[error(transparent)]
    Loss(Loss),
    #[error("{}{}", match .1 {
        Evidence::Certain => "",
        Evidence::Unknown => "its backlog is unknown, so it may be that ",
        Evidence::StaleCount => "its count is not fresh, so it may be that ",
    }, .0)]
    Hazard(Hazard, Evidence),
}

/// The vhost in one state.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub prover: Prover<'a>,
    /// Whether flowexp decides about a queue.
    pub is_managed: &'a dyn Fn(&Queue) -> bool,
}

impl Waiver {
    /// Only new harm counts, so making a queue safer always passes.
    pub fn harm(&self, change: Change, [before, after]: [View; 2]) -> Vec<Harm> {
        let Change { queue, .. } = change;
        let new_losses = after.prover.losses(queue, change.after);
        let old_losses = match new_losses.is_empty() {
            true => Vec::new(),
            false => before.prover.losses(queue, change.before),
        };
        let added =
            new_losses.iter().filter(|it| it.adds_to(change.after, &old_losses, change.before));
        let unaccepted = added.filter(|loss| {
            let inherited = || self.inherits(after.prover, queue, loss, change.after);
            !self.accepts(loss, change.after)
                && (!inherited() || exposes_dead_letters(loss, change, after))
        });

        // While two policies tie the broker may go back to the old one.
        let hazards = change.hazards(after.prover, [&old_losses, &new_losses]).into_iter();
        let hazards = hazards.chain(change.reversed().limit_before_overflow());
        // A new sender may bring keys that have no route, but the messages that wait have none of them.
        let is_by_new_keys = |hazard: &Hazard| {
            matches!(hazard, Hazard::Strands(Loss::Unrouted { failure, .. }) if failure.is_break())
                && change.before == change.after
                && before.prover.nets == after.prover.nets
        };
        let hazards = hazards.filter(|(hazard, _)| !is_by_new_keys(hazard));
        let hazards = hazards.filter_map(|(hazard, evidence)| {
            let evidence = self.weigh(&hazard, evidence, change)?;
            Some(Harm::Hazard(hazard, evidence))
        });
        unaccepted.cloned().map(Harm::Loss).chain(hazards).collect()
    }
}

/// Whether the change lets an inherited setting kill in a queue that flowexp sends dead letters to.
fn exposes_dead_letters(loss: &Loss, change: Change, view: View) -> bool {
    let kills_waiting = match loss.cause() {
        Cause::Expired | Cause::Maxlen | Cause::UnusedQueue => true,
        Cause::Rejected | Cause::DeliveryLimit => false,
    };
    kills_waiting
        && change.before != change.after
        && change.after.killer(loss.cause()).is_some()
        && view.prover.senders_to(change.queue).any(|(sender, _)| (view.is_managed)(sender))
}
