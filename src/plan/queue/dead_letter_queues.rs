//! Keeping broad flows and policies from killing in the queues that hold dead letters.

use crate::{
    model::{Definition, Policy, RESCUE_QUEUE, key},
    plan::{
        Include,
        encode::{Member, Tag},
        input::{InForce, PlanInput, QueueInput, Revision},
        topology::{self, Role},
    },
};

/// The queues that dead-letter to `queue`, now or once the revisions in force are applied.
pub struct Senders<'s, 'a> {
    pub input: &'a PlanInput<'a>,
    pub in_force: &'s InForce,
    pub queue: &'s QueueInput<'a>,
}

/// Who has set a sender's route.
#[derive(PartialEq, Eq)]
enum Author {
    Flow,
    Other,
}

impl<'a> Senders<'_, 'a> {
    /// Whether it is the dead-letter queue of a flow whose queues the pattern of `revision` takes.
    pub fn is_spared_by(&self, revision: &Revision) -> bool {
        if revision.pattern.is_none() || !self.queue.exists() {
            return false;
        }
        let takes = |queue: &QueueInput| {
            queue.queue.name != self.queue.queue.name && queue.revisions.contains(&revision.id)
        };
        let takes_queues_of = |other: &Revision| {
            let family = revision.spec.queues.whole_family();
            other.queues.iter().any(|&at| takes(&self.input.queues[at]))
                || matches!((&other.spec.queues.include, family), (Include::Pattern(theirs), Some(family)) if theirs.prefix().starts_with(family))
        };
        self.flows_naming_it().any(takes_queues_of)
            || self.all().any(|(sender, author)| author == Author::Flow && takes(sender))
    }

    /// Takes out of an inherited definition what would kill in a queue that flowexp declared.
    /// Returns whether it is such a queue.
    pub fn shield(&self, inherited: &mut Definition) -> bool {
        match topology::role(self.input.request.owner, &self.queue.queue) {
            _ if self.queue.queue.name == RESCUE_QUEUE && self.is_rescuing() => {
                inherited.retain(|name, _| !key::concerns_expiry(name));
                // One that was declared on 3.13 has no argument against the default limit.
                if self.queue.settings(inherited).delivery_limit.is_some() {
                    inherited
                        .assign(key::DELIVERY_LIMIT, self.queue.version.unlimited_deliveries());
                }
            }
            Some(Role::Wait) => inherited.retain(|name, _| !key::concerns_expiry(name)),
            Some(Role::DeadLetters) if self.is_in_use() => {
                inherited.unset(&[key::MESSAGE_TTL, key::EXPIRES]);
                inherited.assign(key::DELIVERY_LIMIT, self.queue.version.unlimited_deliveries());
            }
            _ => return false,
        }
        // A message that someone has looked at would be out of sight for a while.
        inherited.retain(|name, _| !name.starts_with(key::DELAYED_RETRY));
        true
    }

    /// Whether a shield stays beneath `policy`, which is another owner's flow. Above it, the shield
    /// would climb each time that flow's priority was raised. A pattern that also takes a sender
    /// is not meant for this queue, and its owner spares the queue too.
    pub fn yields_to(&self, policy: &Policy) -> bool {
        let owner = self.input.request.owner;
        let is_others = policy.is_managed() && !owner.owns(&policy.name);
        if !is_others || topology::role(owner, &self.queue.queue).is_none() {
            return false;
        }
        let members = Member::split(&policy.pattern);
        let flows = || members.iter().filter(|member| matches!(member.tag, Tag::Flow(_)));
        let takes_a_sender = || self.all().any(|(sender, _)| sender.foreign.contains(&policy));
        flows().any(|member| member.names(&self.queue.queue.name))
            || flows().any(|member| !member.is_by_name()) && !takes_a_sender()
    }

    fn is_rescuing(&self) -> bool {
        self.input.each(self.in_force).any(|revision| revision.spec.rescue)
            || self.input.stored.members().any(|(_, member)| member.tag == Tag::Net)
            || self.is_in_use()
    }

    fn is_in_use(&self) -> bool {
        let was_shielded = self.queue.stored.iter().any(|(_, member)| member.tag == Tag::Shield);
        self.flows_naming_it().next().is_some()
            || was_shielded && self.queue.queue.backlog.is_none_or(|backlog| backlog.total() > 0)
            || self.all().next().is_some()
    }

    fn flows_naming_it(&self) -> impl Iterator<Item = &Revision<'a>> {
        self.input.naming(&self.queue.queue).filter(|revision| self.in_force.has(revision))
    }

    fn all(&self) -> impl Iterator<Item = (&'a QueueInput<'a>, Author)> {
        let input = self.input;
        let possible = input.senders.to(&input.router, &self.queue.queue.name);
        possible.filter_map(move |(sender, exchange, key)| {
            let sender = &input.queues[input.position(sender)];
            Some((sender, self.author(sender, (Some(exchange), key))?))
        })
    }

    /// `None` if `sender` neither has this route nor is about to get it.
    fn author(&self, sender: &QueueInput, route: (Option<&str>, Option<&str>)) -> Option<Author> {
        let gives = |policy: &Policy| sender.settings(&policy.definition).route() == route;
        let mut in_force = self.input.selecting(sender).rev().filter(|it| self.in_force.has(it));
        let asked = in_force.find_map(|it| Some((it.spec, it.spec.dead_letter.as_ref()?)));
        if let Some((spec, asked)) = asked.filter(|_| !sender.has_own_route()) {
            let ladder =
                topology::ladder_entrance(self.input.request.owner, spec, &sender.queue.name);
            let own_key = sender.queue.arguments.text("x-dead-letter-routing-key");
            let exchange = ladder.as_deref().unwrap_or(&asked.exchange);
            if route == (Some(exchange), own_key.or(asked.routing_key.as_deref())) {
                return Some(Author::Flow);
            }
        }
        // A draining or retained route is still a flow's, unless it was only inherited.
        let winners = sender.winners();
        let inherited = sender.foreign.iter().find(|policy| !policy.is_managed());
        match winners.iter().find(|policy| gives(policy)) {
            Some(policy)
                if policy.is_managed()
                    && !sender.has_own_route()
                    && !inherited.is_some_and(|it| gives(it)) =>
            {
                Some(Author::Flow)
            }
            Some(_) => Some(Author::Other),
            None => (winners.is_empty() && sender.has_own_route()).then_some(Author::Other),
        }
    }
}
