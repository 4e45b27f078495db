//! A flow changes only what it names: its blocks replace those of whatever lies beneath it.

use super::{Claim, Judge, Subject};
use crate::{
    model::{Cause, Definition, Overflow, Policy, QueueType, Reason, Version, key},
    plan::{
        DeadLetter, Spec, Strategy, Ttl,
        encode::Tag,
        scaffold::{self, Role},
    },
};

/// The definition that a subject's flows ask for, before any proof.
pub struct Layers<'a> {
    pub definition: Definition,
    /// The foreign policy that it starts from.
    pub base: Option<&'a Policy>,
    /// The claims that went into it, the lowest first.
    pub claims: Vec<&'a Claim<'a>>,
    /// Whether a foreign policy outranks them all, so that the definition is not in effect.
    pub shadowed: bool,
    /// Whether flowexp declared the queue and shields it from its base.
    pub kept: bool,
    /// Why a claim, or a part of it, does not apply here.
    pub obstacles: Vec<(&'a Claim<'a>, Reason, String)>,
}

impl<'a> Layers<'a> {
    pub fn top(&self) -> Option<&'a Claim<'a>> {
        self.claims.last().copied()
    }

    /// The claim whose block decides about `cause`. The route is the block of `Rejected`.
    pub fn governor(&self, cause: Cause) -> Option<&'a Claim<'a>> {
        self.claims.iter().rev().copied().find(|claim| claim.spec.governs(cause))
    }
}

impl<'a> Judge<'a, '_> {
    pub fn layers(&self, subject: &Subject<'a>) -> Layers<'a> {
        let mut obstacles = Vec::new();
        let mut claims = self.claims_without_conflict(subject, &mut obstacles);

        let winner = subject.foreign.first();
        for claim in &claims {
            if let Some(policy) = winner.filter(|policy| policy.priority >= claim.priority()) {
                obstacles.push((*claim, Reason::Shadowed, shadowed(policy, claim)));
            }
        }
        if claims.last().zip(winner).is_some_and(|(top, winner)| is_falling(subject, top, winner)) {
            claims.clear();
        }
        let top = claims.last().map(|claim| claim.priority());
        let below_top = |policy: &&Policy| top.is_none_or(|top| policy.priority < top);
        let base = subject.foreign.iter().copied().find(below_top);
        claims.retain(|claim| base.is_none_or(|base| base.priority < claim.priority()));

        let mut layers = Layers {
            definition: base.map(|policy| policy.definition.clone()).unwrap_or_default(),
            base,
            claims,
            shadowed: winner.is_some_and(|policy| !below_top(policy)),
            kept: false,
            obstacles,
        };
        self.shield(subject, &mut layers);
        for claim in layers.claims.clone() {
            self.lay(subject, claim, &mut layers);
        }
        self.choose_strategy(subject, &mut layers);
        layers
    }

    fn claims_without_conflict(
        &self,
        subject: &Subject,
        obstacles: &mut Vec<(&'a Claim<'a>, Reason, String)>,
    ) -> Vec<&'a Claim<'a>> {
        let claims = subject.claims.iter().map(|&id| &self.scene.claims[id]);
        let claims: Vec<_> = claims.filter(|claim| self.in_force.holds(claim)).collect();
        let equals = claims.chunk_by(|a, b| a.spec.priority == b.spec.priority);
        let oldest = equals.filter_map(<[_]>::split_last).map(|(oldest, newer)| {
            let conflict = || {
                format!(
                    "the older flow {} takes it too, at the same priority {}: \
                     give one of them another priority, or leave the queue out of one",
                    oldest.flow.id, oldest.spec.priority
                )
            };
            obstacles.extend(newer.iter().map(|claim| (*claim, Reason::Conflict, conflict())));
            *oldest
        });
        oldest.collect()
    }

    /// Keeps a broad policy from expiring or dropping messages in the queues that flowexp declared.
    fn shield(&self, subject: &Subject, layers: &mut Layers) {
        let definition = &mut layers.definition;
        match scaffold::role(self.scene.owner, &subject.queue) {
            Some(Role::Wait) => definition.retain(|name, _| !key::concerns_expiry(name)),
            Some(Role::DeadLetters) if self.still_kept(subject) => {
                definition.unset(&[key::MESSAGE_TTL, key::EXPIRES]);
                let unlimited = self.scene.snapshot.version.unlimited_deliveries();
                definition.assign(key::DELIVERY_LIMIT, unlimited);
            }
            _ => return,
        }
        layers.kept = true;
    }

    fn still_kept(&self, subject: &Subject) -> bool {
        let senders = self.scene.dead_letter_queues.get(subject.queue.name.as_str());
        let was_kept = subject.stored.iter().any(|(_, member)| member.tag == Tag::Kept);
        senders.into_iter().flatten().any(|&id| self.in_force.holds(&self.scene.claims[id]))
            || was_kept && !self.is_drained(subject)
    }

    fn lay(&self, subject: &Subject, claim: &'a Claim<'a>, layers: &mut Layers<'a>) {
        let Layers { definition, obstacles, .. } = layers;
        let (spec, queue, version) = (claim.spec, &*subject.queue, self.scene.snapshot.version);
        let mut supported = |problem: Option<&str>| {
            obstacles.extend(problem.map(|text| (claim, Reason::UnsupportedSetting, text.into())));
            problem.is_none()
        };
        let classic = queue.kind == QueueType::Classic;

        let extra = spec.extra.iter().filter(|(name, _)| queue.kind.supports(name, version));
        definition.extend(extra.map(|(name, value)| (name.clone(), value.clone())));
        match spec.message_ttl {
            Some(Ttl::After(ttl)) => definition.set(key::MESSAGE_TTL, ttl.0),
            Some(Ttl::Never) => definition.unset(&[key::MESSAGE_TTL]),
            None => {}
        }
        if let Some(ttl) = spec.unused_queue_ttl {
            definition.set(key::EXPIRES, ttl.0);
        }
        if let Some(limit) = spec.limit
            && supported((!classic && limit.overflow == Overflow::RejectPublishDlx).then_some(
                "a quorum queue treats reject-publish-dlx as drop-head: \
                 use overflow: reject-publish, or set queues.type: classic",
            ))
        {
            definition.assign(key::MAX_LENGTH, limit.messages);
            definition.assign(key::MAX_BYTES, limit.bytes);
            definition.set(key::OVERFLOW, <&str>::from(limit.overflow));
        }
        if let Some(limit) = spec.delivery_limit
            && supported(classic.then_some(
                "a classic queue has no delivery limit: \
                 set queues.type: quorum, or remove deliveryLimit",
            ))
        {
            definition.set(key::DELIVERY_LIMIT, limit);
        }
        if let Some(route) = &spec.dead_letter {
            supported(route_problem(spec, route, subject, version));
            let ladder = scaffold::ladder_entrance(self.scene.owner, spec, &queue.name);
            definition.unset(key::ROUTE);
            definition.set(
                key::DEAD_LETTER_EXCHANGE,
                ladder.as_ref().unwrap_or(&route.exchange).as_str(),
            );
            definition.assign(key::DEAD_LETTER_ROUTING_KEY, route.routing_key.as_deref());
        }
    }

    /// The default is `at-least-once` wherever that changes nothing about overflow.
    fn choose_strategy(&self, subject: &Subject, layers: &mut Layers) {
        let route = layers.governor(Cause::Rejected).and_then(|c| c.spec.dead_letter.as_ref());
        let Some(route) = route.filter(|_| subject.queue.kind == QueueType::Quorum) else { return };
        let evicts = self.scene.settings(subject, &layers.definition).evicts();
        let by_default = (!evicts).then_some(Strategy::AtLeastOnce);
        let strategy = route.strategy.or(by_default);
        layers.definition.assign(key::DEAD_LETTER_STRATEGY, strategy.map(<&str>::from));
        if strategy == Some(Strategy::AtLeastOnce) {
            layers.definition.set(key::OVERFLOW, <&str>::from(Overflow::RejectPublish));
        }
    }
}

/// Whether the queue is on its way from a higher member to a policy that shadows its other flows.
/// Those cannot catch it, so it leaves as if it had none.
fn is_falling(subject: &Subject, top: &Claim, winner: &Policy) -> bool {
    let mut above = subject.stored.iter().filter(|(it, _)| it.terms.priority > winner.priority);
    winner.priority >= top.priority()
        && above.any(|(shard, member)| {
            let is_tops = matches!(&member.tag, Tag::Flow(id) if *id == top.flow.id);
            !is_tops || shard.terms.priority > top.priority().half_higher()
        })
}

fn route_problem(
    spec: &Spec,
    route: &DeadLetter,
    subject: &Subject,
    version: Version,
) -> Option<&'static str> {
    let retries = !spec.retry_delays().is_empty();
    if route.strategy == Some(Strategy::AtLeastOnce) && subject.queue.kind == QueueType::Classic {
        Some(
            "a classic queue cannot dead-letter at least once: \
             set queues.type: quorum, or remove deadLetter.strategy",
        )
    } else if retries && subject.queue.arguments.contains_key("x-dead-letter-exchange") {
        Some(
            "its x-dead-letter-exchange argument would bypass the retry ladder: \
             declare it without, or remove retry",
        )
    } else if retries && version < Version(3, 13, 0) {
        Some("a retry ladder needs the x-last-death headers of RabbitMQ 3.13: upgrade the broker")
    } else {
        None
    }
}

fn shadowed(policy: &Policy, claim: &Claim) -> String {
    format!(
        "the policy {:?} (priority {}) {} this flow (priority {}): \
         set priority: {} to apply on top of it, or narrow that policy",
        policy.name,
        policy.priority,
        if policy.priority > claim.priority() { "outranks" } else { "ties with" },
        claim.spec.priority,
        policy.priority.0.floor() + 1.0,
    )
}
