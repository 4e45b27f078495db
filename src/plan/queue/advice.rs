//! Warnings and notes about a queue. Nothing here changes what is written.

use super::{decided::QueueDecision, layers::FlowFinding, planner::QueuePlanner};
use crate::{
    gate::View,
    model::{
        Cause, Keys, Overflow, Queue, QueueType, RESCUE_QUEUE, Reason, Route, Setting, Settings,
        Severity, Source,
    },
    plan::{Strategy, input::Revision},
};

struct Adviser<'a, 'o> {
    planner: &'o QueuePlanner<'a, 'o>,
    decided: &'o QueueDecision<'a>,
    top: &'a Revision<'a>,
    before: &'o Settings,
    after: &'o Settings,
    findings: Vec<FlowFinding>,
}

pub fn advise<'a>(
    planner: &QueuePlanner<'a, '_>,
    decided: &QueueDecision<'a>,
    before: &Settings,
    after: &Settings,
) -> Vec<FlowFinding> {
    let Some(top) = decided.layers.top().filter(|_| decided.layers.shadow.is_none()) else {
        return Vec::new();
    };
    let mut adviser = Adviser { planner, decided, top, before, after, findings: Vec::new() };
    adviser.overrides();
    adviser.replaced_blocks();
    adviser.routes();
    adviser.other_losses();
    adviser.timing();
    adviser.findings
}

impl<'a> Adviser<'a, '_> {
    fn tell(&mut self, revision: &Revision, severity: Severity, reason: Reason, message: String) {
        let finding = self.planner.input.finding(severity, reason, message);
        self.findings.push((revision.position, finding.on(&self.decided.queue.queue.name)));
    }

    fn governor(&self, cause: Cause) -> Option<&'a Revision<'a>> {
        self.decided.layers.governor(cause)
    }

    fn overrides(&mut self) {
        let after = self.after;
        if let Some(revision) = self.governor(Cause::Expired) {
            self.compare(revision, "messageTTL", revision.spec.ttl(), after.message_ttl);
        }
        if let Some(revision) = self.governor(Cause::UnusedQueue) {
            self.compare(revision, "unusedQueueTTL", revision.spec.unused_queue_ttl, after.expires);
        }
        if let Some(revision) = self.governor(Cause::DeliveryLimit) {
            self.compare(
                revision,
                "deliveryLimit",
                revision.spec.delivery_limit,
                after.delivery_limit,
            );
        }
        if let Some(revision) = self.governor(Cause::Maxlen)
            && let Some(limit) = revision.spec.limit
        {
            self.compare(revision, "limit.messages", limit.messages, after.max_length);
            self.compare(revision, "limit.bytes", limit.bytes, after.max_bytes);
            // Under a pattern, a queue's own limit brings its overflow mode along.
            let source = match after.overflow.source {
                Source::Default if self.decided.queue.has_own_limit() => Source::Argument,
                source => source,
            };
            self.compare(
                revision,
                "limit.overflow",
                Some(limit.overflow),
                Some(Setting { source, ..after.overflow }),
            );
        }
        if let Some(revision) = self.governor(Cause::Rejected)
            && let Some(route) = &revision.spec.dead_letter
        {
            let quoted = |text: &String| format!("{text:?}");
            let shown = |setting: &Option<Setting<String>>| {
                setting
                    .as_ref()
                    .map(|set| Setting { value: quoted(&set.value), source: set.source })
            };
            let (exchange, key) = (quoted(&route.exchange), route.routing_key.as_ref().map(quoted));
            self.compare(
                revision,
                "deadLetter.exchange",
                Some(exchange),
                shown(&after.dead_letter_exchange),
            );
            self.compare(
                revision,
                "deadLetter.routingKey",
                key,
                shown(&after.dead_letter_routing_key),
            );
            if route.strategy == Some(Strategy::AtLeastOnce)
                && after.kind == QueueType::Quorum
                && !after.at_least_once
            {
                let by_operator = after.overflow.source == Source::OperatorPolicy;
                let source = if by_operator { Source::OperatorPolicy } else { Source::Argument };
                let actual = Some(Setting { value: "at-most-once", source });
                self.compare(revision, "deadLetter.strategy", Some("at-least-once"), actual);
            }
        }
    }

    fn compare<T: PartialEq + std::fmt::Display>(
        &mut self,
        revision: &Revision,
        field: &str,
        asked: Option<T>,
        actual: Option<Setting<T>>,
    ) {
        let (Some(asked), Some(Setting { value, source })) = (asked, actual) else { return };
        let (reason, fix) = match source {
            _ if asked == value => return,
            Source::Argument => (Reason::OverriddenByArgument, "declare the queue without it"),
            Source::OperatorPolicy => {
                (Reason::OverriddenByOperatorPolicy, "ask the broker's administrator to change it")
            }
            Source::Policy | Source::Default => return,
        };
        let message =
            format!("{field} is {asked}, but the queue's {source} puts {value} in effect: {fix}");
        self.tell(revision, Severity::Warning, reason, message);
    }

    fn replaced_blocks(&mut self) {
        let fields = [
            (Cause::Expired, "messageTTL"),
            (Cause::Maxlen, "limit"),
            (Cause::Rejected, "deadLetter"),
            (Cause::DeliveryLimit, "deliveryLimit"),
            (Cause::UnusedQueue, "unusedQueueTTL"),
        ];
        for (cause, field) in fields {
            let Some(higher) = self.governor(cause) else { continue };
            let lower = self.decided.layers.revisions.iter();
            for revision in
                lower.filter(|revision| revision.id != higher.id && revision.spec.governs(cause))
            {
                let message = format!("the higher flow {} sets its own {field}", higher.flow.id);
                self.tell(revision, Severity::Note, Reason::Shadowed, message);
            }
        }
    }

    fn routes(&mut self) {
        let revision = self.governor(Cause::Rejected).unwrap_or(self.top);
        let Some(route) = self.decided.proven.proofs.values().flatten().next() else { return };
        if let Some(failure) = &route.direct_publishes {
            let queue = &*self.decided.queue.queue;
            let own_name = || vec![Keys::Exactly(&queue.name)];
            let is_rescued = self.planner.with_view(|it| {
                it.prover.is_rescued(queue, self.after, Cause::Expired, None, own_name)
            });
            let fate =
                if is_rescued { format!(" and go to {RESCUE_QUEUE}") } else { String::new() };
            let message =
                format!("messages published straight to it have no route{fate}, as {failure}");
            self.tell(revision, Severity::Warning, failure.reason(), message);
        }
        let loss = self.loss_at_destination(route, revision.spec.dead_letter_queue());
        if let Some(loss) = loss.or_else(|| self.loss_further_on()) {
            let message = format!("{loss}: give that queue a flow with a route, or with discard");
            self.tell(revision, Severity::Warning, Reason::DeadLetterQueueLoses, message);
        }
    }

    /// How the dead letters are lost after all, unless one of their queues keeps them.
    fn loss_at_destination(&self, route: &Route, expected: Option<&str>) -> Option<String> {
        let (input, version) = (self.planner.input, self.decided.queue.version);
        let names = route.destinations.iter().filter(|name| expected.is_none_or(|e| e == *name));
        let losses = names.filter_map(|name| input.router.queue(name)).map(|destination| {
            let (cause, loss) =
                self.planner.with_view(|view| view.prover.loss_in(destination, version))?;
            (!self.is_meant(&destination.name, cause)).then_some(loss)
        });
        losses.collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// The same for their very keys, through all their later deaths.
    fn loss_further_on(&self) -> Option<String> {
        let mut losses =
            self.decided.proven.proofs.values().flatten().flat_map(|it| &it.lost_onward);
        losses.find(|loss| !self.is_meant(&loss.queue, loss.cause)).map(ToString::to_string)
    }

    /// Whether a flow on `queue` discards by `cause` on purpose.
    fn is_meant(&self, queue: &str, cause: Cause) -> bool {
        let input = self.planner.input.queue(queue);
        let governor = input.and_then(|input| self.planner.layers(input).governor(cause));
        governor.is_some_and(|revision| revision.spec.discard.contains(&cause))
    }

    fn other_losses(&mut self) {
        let (after, spec) = (self.after, self.top.spec);
        if let Some(expires) = after.expires
            && self.governor(Cause::UnusedQueue).is_none()
            && !spec.discard.contains(&Cause::UnusedQueue)
        {
            let message = format!(
                "expires, from its {}, deletes it with its messages after {} unused, and never \
                 dead-letters: remove that setting, or add unused_queue to discard",
                expires.source, expires.value
            );
            self.tell(self.top, Severity::Warning, Reason::QueueExpiryDiscards, message);
        }
        let ready = self.decided.queue.queue.backlog.map_or(0, |backlog| backlog.ready);
        if let Some(revision) = self.governor(Cause::Maxlen)
            && after.kind == QueueType::Classic
            && after.overflow.value != Overflow::DropHead
            && after.max_length != self.before.max_length
            && after.max_length.is_some_and(|limit| ready > limit.value)
        {
            let message = "it holds more than its new limit, and a restart of the broker would \
                           evict the excess: drain it before the next one";
            self.tell(revision, Severity::Warning, Reason::TrimmedAtRestart, message.into());
        }
    }

    fn timing(&mut self) {
        let [old, new] = [self.before, self.after].map(|s| s.message_ttl.map(|ttl| ttl.value));
        let Some(revision) = self.governor(Cause::Expired).filter(|_| old != new) else { return };
        if self.decided.errors().any(|(_, error)| error.reason.concerns_route()) {
            return;
        }
        if self.decided.queue.queue.backlog.is_some_and(|backlog| backlog.total() > 0) {
            let message = format!(
                "the messages that waited when its TTL changed keep {}, and later ones cannot \
                 expire until those have gone: consume the backlog",
                old.map_or("having none".into(), |old| format!("their {old}"))
            );
            self.tell(revision, Severity::Warning, Reason::HeadOfQueueExpiry, message);
        }
        if let (Some(old), Some(new), Some(feeder)) = (old, new, self.retried_queue()) {
            let message = format!(
                "it delays the retries of {feeder:?}, and that delay changes from {old} to {new}"
            );
            self.tell(revision, Severity::Warning, Reason::RetryTimingChanged, message);
        }
    }

    /// A queue that gets this one's expired messages, and sends its rejected ones here.
    fn retried_queue(&self) -> Option<String> {
        let route = self.decided.proven.proofs.get(&Cause::Expired)?.as_ref().ok()?;
        self.planner.with_view(|View { prover, .. }| {
            let sends_back = |queue: &Queue, settings: &Settings| {
                let back = prover.prove(queue, settings, Cause::Rejected, None);
                back.is_ok_and(|back| back.destinations.contains(&self.decided.queue.queue.name))
            };
            let mut destinations = route.destinations.iter().filter_map(|q| prover.router.queue(q));
            let feeder = destinations.find(|it| sends_back(it, &(prover.settings_of)(it)[0]));
            feeder.map(|queue| queue.name.clone())
        })
    }
}
