//! Queues that the broker has left under the wrong policy.
//!
//! RabbitMQ matches a queue when it is declared and when a policy changes, and takes no lock. If
//! two of those coincide, a queue can keep its old policy, or none, until the next change.

use std::time::Duration;

use super::{Judge, Presence, Subject};
use crate::plan::patience::Doubt;

/// Longer than a busy queue takes to learn of its policy.
const LONGEST_UPTAKE: Duration = Duration::from_secs(1);

impl Judge<'_, '_> {
    /// Whether it names a policy that cannot be the winner, and one of the two is the owner's.
    pub fn seems_stale(&self, subject: &Subject) -> bool {
        // One that gave no count has not named its policy either.
        let answered = subject.presence == Presence::Lasting && subject.queue.backlog.is_some();
        if !answered || self.patience.is_preview() {
            return false;
        }
        let own = subject.stored.iter().map(|(shard, _)| shard.policy);
        let matching = own.chain(subject.foreign.iter().copied());
        let top = matching.clone().map(|policy| policy.priority).max();
        let winners = matching.filter(|p| Some(p.priority) == top).map(|p| p.name.as_str());
        let named = subject.queue.policy.as_deref();
        !winners.clone().any(|winner| Some(winner) == named)
            && winners.chain(named).any(|policy| self.scene.owner.owns(policy))
    }

    /// Whether one that seems stale has seemed so for too long.
    pub fn stays_stale(&self, subject: &Subject) -> bool {
        self.patience.outlasted(Doubt::Stale, &subject.queue.name, LONGEST_UPTAKE)
    }
}
