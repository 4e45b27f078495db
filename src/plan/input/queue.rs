//! Everything that bears on one queue.

use std::borrow::Cow;

use crate::{
    model::{Definition, Policy, Queue, Settings, Version, key, winners},
    plan::{
        Owner,
        encode::{Member, Shard},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Lasting,
    /// Exclusive or auto-delete. It gets a member only to avert harm, and no status tells of it.
    Temporary,
    /// A flow names it, and it does not exist yet.
    Awaited,
    /// It stands for all the queues that the pattern of this revision will match one day.
    Future(usize),
}

/// A queue to decide about, real or expected.
pub struct QueueInput<'a> {
    pub queue: Cow<'a, Queue>,
    pub presence: Presence,
    pub version: Version,
    /// The foreign policies that match it, the winner first.
    pub foreign: Vec<&'a Policy>,
    pub operator: Option<&'a Definition>,
    /// The owner's members that match it.
    pub stored: Vec<(&'a Shard<'a>, &'a Member)>,
    /// The revisions that select it, by rising priority. Among equals the one that keeps it is last.
    pub revisions: Vec<usize>,
    /// For a future queue, the part of its pattern that it stands for.
    pub share: Option<Box<Share<'a>>>,
}

/// The names that match a flow's pattern and have the same foreign policy beneath them.
pub struct Share<'a> {
    pub member: Member,
    pub within: Option<&'a Policy>,
    pub outside: Vec<&'a Policy>,
}

impl Share<'_> {
    /// For a queue that matches the flow's pattern.
    pub fn includes(&self, queue: &QueueInput) -> bool {
        let matches = |policy: &&Policy| queue.foreign.iter().any(|it| it.name == policy.name);
        self.within.iter().all(matches) && !self.outside.iter().any(matches)
    }

    pub fn is_whole(&self) -> bool {
        self.within.is_none() && self.outside.is_empty()
    }
}

impl<'a> QueueInput<'a> {
    pub fn exists(&self) -> bool {
        matches!(self.presence, Presence::Lasting | Presence::Temporary)
    }

    /// What is in effect under a policy with this definition.
    pub fn settings(&self, definition: &Definition) -> Settings {
        Settings::of(&self.queue, self.version, Some(definition), self.operator)
    }

    /// What is in effect now: one for each way in which the broker may break a tie.
    pub fn settings_now(&self) -> Vec<Settings> {
        let winners = self.winners();
        let bare = winners.is_empty().then(|| self.settings(&Definition::default()));
        winners.iter().map(|policy| self.settings(&policy.definition)).chain(bare).collect()
    }

    pub fn has_own_route(&self) -> bool {
        self.queue.arguments.contains_key("x-dead-letter-exchange")
    }

    pub fn has_own_limit(&self) -> bool {
        self.queue.arguments.has_family("x-max-length")
    }

    /// A flow's member with a route, which would be in force but for the foreign policy `above`.
    pub fn hidden_route(&self, above: Option<&Policy>) -> Option<(&'a Shard<'a>, &'a Member)> {
        let above = above.filter(|it| !it.is_managed() && self.presence == Presence::Lasting)?;
        let top = self.stored.iter().copied().max_by_key(|(shard, _)| shard.terms.priority);
        top.filter(|(shard, member)| {
            shard.terms.priority < above.priority
                && member.tag.flow().is_some()
                && shard.terms.definition.contains_key(key::DEAD_LETTER_EXCHANGE)
        })
    }

    /// The policies of which the broker applies one now.
    pub fn winners(&self) -> Vec<&'a Policy> {
        let own = self.stored.iter().map(|(shard, _)| shard.policy);
        let mut ranked: Vec<_> = own.chain(self.foreign.iter().copied()).collect();
        ranked.sort_by_key(|policy| policy.precedence_on(&self.queue));
        ranked.truncate(winners(&ranked, |policy| policy.priority).len());
        ranked
    }

    /// Whether it names a policy that cannot be the winner, and one of the two is the owner's.
    ///
    /// RabbitMQ matches a queue when it is declared and when a policy changes, and takes no lock.
    /// If two of those coincide, a queue can keep its old policy, or none, until the next change.
    pub fn has_wrong_policy(&self, owner: &Owner) -> bool {
        // One that gave no count has not named its policy either.
        if self.presence != Presence::Lasting || self.queue.backlog.is_none() {
            return false;
        }
        let (winners, named) = (self.winners(), self.queue.policy.as_deref());
        let names = winners.iter().map(|policy| policy.name.as_str());
        !names.clone().any(|winner| Some(winner) == named)
            && names.chain(named).any(|policy| owner.owns(policy))
    }
}
