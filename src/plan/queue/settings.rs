//! The policy keys that a flow's spec stands for, on one queue.

use super::layers::Layers;
use crate::{
    model::{Cause, Definition, Overflow, QueueType, Reason, Severity, Version, key},
    plan::{
        DeadLetter, Lift, Limit, Strategy, Ttl,
        input::{PlanInput, Presence, QueueInput, Revision},
        topology,
    },
};

/// Lays each revision over the definition, the lowest first.
pub fn apply<'a>(input: &PlanInput, queue: &QueueInput, layers: &mut Layers<'a>) {
    for revision in &layers.revisions {
        let mut layer = Layer {
            input,
            queue,
            revision,
            definition: &mut layers.definition,
            problems: Vec::new(),
        };
        layer.apply();
        layers.findings.extend(layer.problems.into_iter().map(|(reason, message)| {
            let finding = input.finding(Severity::Error, reason, message);
            (revision.position, finding.on(&queue.queue.name))
        }));
    }
    choose_strategy(queue, layers);
    lift(layers);
}

/// Takes off what a lifted flow sets or inherits. The overflow mode and the strategy stay, as a
/// change to either can lose messages.
fn lift(layers: &mut Layers) {
    let is_lifted = |revision: &&Revision| revision.flow.lift == Some(Lift::InForce);
    let Some(lifted) = layers.revisions.iter().rposition(is_lifted) else { return };
    for cause in [Cause::Expired, Cause::Maxlen, Cause::UnusedQueue] {
        if !layers.revisions[lifted + 1..].iter().any(|higher| higher.spec.governs(cause)) {
            layers.definition.unset(cause.policy_keys());
        }
    }
    layers.is_lifted = true;
}

struct Layer<'l> {
    input: &'l PlanInput<'l>,
    queue: &'l QueueInput<'l>,
    revision: &'l Revision<'l>,
    definition: &'l mut Definition,
    problems: Vec<(Reason, String)>,
}

impl Layer<'_> {
    fn apply(&mut self) {
        let spec = self.revision.spec;
        self.extra_keys();
        match spec.message_ttl {
            Some(Ttl::After(ttl)) => self.definition.set(key::MESSAGE_TTL, ttl.0),
            Some(Ttl::Never) => self.definition.unset(&[key::MESSAGE_TTL]),
            None => {}
        }
        if let Some(ttl) = spec.unused_queue_ttl {
            self.definition.set(key::EXPIRES, ttl.0);
        }
        if let Some(limit) = spec.limit {
            self.limit(limit);
        }
        match spec.delivery_limit {
            Some(_) if self.is_classic() => self.unsupported(
                "a classic queue has no delivery limit: \
                 set queues.type: quorum, or remove deliveryLimit",
            ),
            Some(limit) => self.definition.set(key::DELIVERY_LIMIT, limit),
            None => {}
        }
        if let Some(route) = &spec.dead_letter {
            self.route(route);
        }
    }

    fn is_classic(&self) -> bool {
        self.queue.queue.kind == QueueType::Classic
    }

    fn unsupported(&mut self, problem: &str) {
        self.problems.push((Reason::UnsupportedSetting, problem.into()));
    }

    /// One key that the queue's type does not support would make the broker skip the whole policy.
    fn extra_keys(&mut self) {
        let (kind, version) = (self.queue.queue.kind, self.queue.version);
        for (name, value) in self.revision.spec.extra.iter() {
            if kind.supports(name, version)
                && self.input.request.objection_to(name, value).is_none()
            {
                self.definition.set(name, value.clone());
            }
        }
    }

    fn limit(&mut self, limit: Limit) {
        if !self.is_classic() && limit.overflow == Overflow::RejectPublishDlx {
            return self.unsupported(
                "a quorum queue treats reject-publish-dlx as drop-head: \
                 use overflow: reject-publish, or set queues.type: classic",
            );
        }
        let mut limited = self.definition.clone();
        limited.assign(key::MAX_LENGTH, limit.messages);
        limited.assign(key::MAX_BYTES, limit.bytes);
        if !keeps_own_overflow(self.queue, self.revision) {
            limited.set(key::OVERFLOW, <&str>::from(limit.overflow));
        }
        if self.queue.version >= Version::V4_3 {
            let settings = self.queue.settings(&limited);
            if settings.delays_retries && settings.evicts() {
                return self.unsupported(
                    "it delays retries, and RabbitMQ cannot evict a delayed message to meet a \
                     drop-head limit: use overflow: reject-publish, or remove delayed-retry-type",
                );
            }
        }
        *self.definition = limited;
    }

    fn route(&mut self, route: &DeadLetter) {
        let (spec, queue) = (self.revision.spec, self.queue);
        let retries = !spec.retry_delays().is_empty();
        if route.strategy == Some(Strategy::AtLeastOnce) && self.is_classic() {
            self.unsupported(
                "a classic queue cannot dead-letter at least once: \
                 set queues.type: quorum, or remove deadLetter.strategy",
            );
        } else if retries && queue.has_own_route() {
            self.unsupported(
                "its x-dead-letter-exchange argument would bypass the retry ladder: \
                 declare it without, or remove retry",
            );
        } else if retries && queue.version < Version(3, 13, 0) {
            self.unsupported(
                "a retry ladder needs the x-last-death headers of RabbitMQ 3.13: upgrade the broker",
            );
        }

        // Until its ladder is whole, a queue's rejected messages go straight to the flow's exchange.
        let ladder = topology::ladder_entrance(self.input.request.owner, spec, &queue.queue.name);
        let ladder = ladder.filter(|entrance| {
            let mut gaps = self.input.gaps_of(self.revision);
            queue.presence == Presence::Lasting
                && gaps.all(|gap| gap.ladder.as_ref() != Some(entrance))
        });
        self.definition
            .set(key::DEAD_LETTER_EXCHANGE, ladder.as_deref().unwrap_or(&route.exchange));
        self.definition.unset(&[key::DEAD_LETTER_STRATEGY]);
        // The broker would combine the flow's key with the queue's own exchange.
        if !queue.has_own_route() {
            self.definition.assign(key::DEAD_LETTER_ROUTING_KEY, route.routing_key.as_deref());
        }
    }
}

/// An application that limits its queue has chosen what happens when that is full.
fn keeps_own_overflow(queue: &QueueInput, revision: &Revision) -> bool {
    revision.pattern.is_some() && queue.has_own_limit()
}

/// The default is `at-least-once` wherever that changes nothing about overflow.
fn choose_strategy(queue: &QueueInput, layers: &mut Layers) {
    let Some(router) = layers.governor(Cause::Rejected) else { return };
    if queue.queue.kind != QueueType::Quorum {
        return;
    }
    let evicts = queue.settings(&layers.definition).evicts();
    let asked = router.spec.dead_letter.as_ref().and_then(|route| route.strategy);
    let strategy = asked.or((!evicts).then_some(Strategy::AtLeastOnce));
    layers.definition.assign(key::DEAD_LETTER_STRATEGY, strategy.map(<&str>::from));
    if strategy == Some(Strategy::AtLeastOnce) && !(evicts && keeps_own_overflow(queue, router)) {
        layers.definition.set(key::OVERFLOW, <&str>::from(Overflow::RejectPublish));
    }
}
