//! The findings about messages that die, and where they then go.

use std::collections::{HashMap, HashSet};

use super::{Fates, Gap, Log, Tracer};
use crate::{
    model::{
        Cause, EffectivePolicy, Failure, Fate, Finding, OnwardLoss, QueueType, Reason, Settings,
        Severity::{self, Error, Note, Warning},
        Source, Version, listed,
    },
    plan::OWNER_ARGUMENT,
};

/// These releases take a retry loop with a rejection in it for a cycle.
const DROPS_VALID_LOOPS: std::ops::RangeInclusive<Version> = Version(3, 13, 0)..=Version(3, 13, 2);

pub fn check(
    log: &mut Log,
    tracer: &Tracer,
    effective_policies: &[EffectivePolicy],
    fates: &[Fates],
) {
    let version = tracer.topology.snapshot.version;
    let names = || effective_policies.iter().map(|effective| effective.queue.name.as_str());
    let by_name: HashMap<_, _> = names().zip(fates).collect();
    let rejected_to = fates.iter().filter_map(|fates| fates.get(&Cause::Rejected)?.route());
    let receivers: HashSet<_> = rejected_to.flat_map(|route| &route.destinations).collect();

    for (effective, fates) in
        effective_policies.iter().zip(fates).filter(|(_, fates)| !fates.is_empty())
    {
        let receives = receivers.contains(&effective.queue.name);
        let mut judge = |effective: &EffectivePolicy, fates: &Fates| {
            let mut queue = Losses { log, tracer, effective, fates, receives };
            queue.broken_routes();
            queue.unrouted_deaths();
            queue.queue_expiry();
            queue.growth();
        };
        judge(effective, fates);
        for other in effective.alternatives(version) {
            judge(&other, &tracer.fates(other.queue, &other.settings));
        }
        if let Some(loss) = untold_loss(fates, &by_name)
            && !tracer.topology.hides(Reason::DeadLetterUnroutable)
        {
            let message = format!("{loss}: bind that key, or set a dead-letter routing key there");
            log.on(effective.queue, Warning, Reason::DeadLetterQueueLoses, message);
        }
        if DROPS_VALID_LOOPS.contains(&version) && retries(&effective.queue.name, &by_name) {
            let message = format!(
                "its rejected messages come back after a delay, and RabbitMQ {version} can drop \
                 them from such a loop: upgrade to 3.13.3 or later"
            );
            log.on(effective.queue, Warning, Reason::DeadLetterCycle, message);
        }
    }
}

/// A later queue that routes the keys of its own bindings, and loses those of these dead letters.
fn untold_loss<'f>(fates: &'f Fates, all: &HashMap<&str, &Fates>) -> Option<&'f OnwardLoss> {
    let mut losses = fates.values().filter_map(|fate| fate.route()?.lost_onward.as_ref());
    losses.find(|loss| all[loss.queue.as_str()].get(&loss.cause).and_then(Fate::route).is_some())
}

fn retries(queue: &str, fates: &HashMap<&str, &Fates>) -> bool {
    let onward = |from: &str, cause| Some(&fates.get(from)?.get(&cause)?.route()?.destinations);
    let mut waits = onward(queue, Cause::Rejected).into_iter().flatten();
    waits.any(|wait| onward(wait, Cause::Expired).is_some_and(|back| back.contains(queue)))
}

struct Losses<'a, 'l> {
    log: &'a mut Log<'l>,
    tracer: &'a Tracer<'a>,
    effective: &'a EffectivePolicy<'a>,
    fates: &'a Fates,
    /// Whether it is another queue's dead-letter queue.
    receives: bool,
}

impl<'a> Losses<'a, '_> {
    fn tell(&mut self, severity: Severity, reason: Reason, message: String) {
        self.log.on(self.effective.queue, severity, reason, message);
    }

    fn settings(&self) -> &'a Settings {
        &self.effective.settings
    }

    /// A dead-letter exchange is set, and does not take them anywhere.
    fn broken_routes(&mut self) {
        let Some(exchange) = &self.settings().dead_letter_exchange else { return };
        let origin = self.effective.origin(exchange.source);
        let mut told = Vec::new();
        for fate in self.fates.values() {
            let Some(failure) = fate.failure().filter(|_| !told.contains(&fate)) else { continue };
            told.push(fate);
            let causes = self.fates.iter().filter(|(_, other)| *other == fate);
            let causes: Vec<_> = causes.map(|(cause, _)| *cause).collect();
            let by_default =
                |cause: &Cause| self.settings().killer(*cause) == Some(Source::Default);
            // Nobody need be subscribed to a client's last will.
            let will = self.effective.queue.name.starts_with("mqtt-will-");
            let (severity, reason, verb) = match fate {
                _ if will && exchange.value == "amq.topic" => (Note, failure.reason(), "are lost"),
                Fate::Lost(Failure::Temporary { .. }) => {
                    (Warning, Reason::DeadLetterQueueLoses, "may be lost")
                }
                Fate::Rescued(_) => (Warning, failure.reason(), "go to the rescue queue"),
                Fate::Unproven(_) => (Warning, Reason::DeadLetterUnprovable, "may be lost"),
                _ if causes.iter().all(by_default) => {
                    (Warning, Reason::DefaultDeliveryLimit, "are lost")
                }
                Fate::Held(_) => (Error, failure.reason(), "pile up in the queue"),
                _ => (Error, failure.reason(), "are lost"),
            };
            let adjectives = listed(causes.iter().map(|cause| cause.adjective()));
            let message = format!(
                "{adjectives} messages {verb}, as {failure}. The exchange is set by {origin}"
            );
            self.tell(severity, reason, message);
        }
        let direct = self.fates.values().find_map(|fate| fate.route()?.direct_publishes.as_ref());
        let certain = |failure: &&Failure| !self.tracer.topology.hides(failure.reason());
        if let Some(failure) = direct.filter(certain).filter(|_| !self.receives) {
            let message = format!(
                "messages published straight to it, through the default exchange, are lost when \
                 they die, as {failure}"
            );
            self.tell(Warning, failure.reason(), message);
        }
    }

    /// Something kills, and no dead-letter exchange is set.
    fn unrouted_deaths(&mut self) {
        let lost = self.fates.iter().filter(|(_, fate)| **fate == Fate::Lost(Failure::NoExchange));
        let killers = lost.filter_map(|(&cause, _)| Some((cause, self.settings().killer(cause)?)));
        let (defaults, killers): (Vec<_>, Vec<_>) =
            killers.partition(|(_, source)| *source == Source::Default);
        if let Some(limit) = self.settings().delivery_limit.filter(|_| !defaults.is_empty()) {
            let message = format!(
                "a message that is returned more than {} times is lost, by the default delivery \
                 limit of quorum queues: set a dead-letter exchange, or delivery-limit: -1",
                limit.value
            );
            self.tell(Warning, Reason::DefaultDeliveryLimit, message);
        }
        if !killers.is_empty() {
            let deaths = listed(killers.iter().map(|&(cause, source)| self.death(cause, source)));
            let meant = killers.iter().all(|&(cause, source)| self.is_a_flows(cause, source));
            let (reason, what) = match self.receives {
                true => (Reason::DeadLetterQueueLoses, "the dead letters that it receives"),
                false => (Reason::NoDeadLetterExchange, "messages"),
            };
            let (severity, fix) = match meant {
                true => (Note, "its flow discards them"),
                false => (Warning, "set a dead-letter exchange, unless that is meant"),
            };
            self.tell(severity, reason, format!("{what} are lost {deaths}: {fix}"));
        } else if self.receives
            && self.tracer.topology.gaps.iter().all(|gap| matches!(gap, Gap::Version(_)))
            && self.fates.values().all(|fate| fate.route().is_some() == self.is_routed())
            && let Some((_, loss)) = self
                .tracer
                .prover
                .loss_in(self.effective.queue, self.tracer.topology.snapshot.version)
        {
            let message = format!("{loss}: send dead letters to a queue that keeps them");
            let finding =
                Finding::new(Warning, Reason::DeadLetterQueueLoses, self.log.vhost, message);
            // That it is temporary is the fault here, and no excuse.
            self.log.findings.push(finding.on(&self.effective.queue.name));
        }
    }

    fn is_routed(&self) -> bool {
        self.settings().exchange().is_some()
    }

    fn death(&self, cause: Cause, source: Source) -> String {
        let settings = self.settings();
        let length = settings.max_length.map(|limit| format!("{} messages", limit.value));
        let size = length.or(settings.max_bytes.map(|limit| format!("{} bytes", limit.value)));
        let when = match cause {
            Cause::Expired => settings.message_ttl.map(|ttl| format!("after {}", ttl.value)),
            Cause::Maxlen if settings.evicts() => size.map(|size| format!("past {size}")),
            Cause::Maxlen => size.map(|size| format!("past {size} at a broker restart")),
            _ => settings.delivery_limit.map(|n| format!("after {} deliveries", n.value + 1)),
        };
        format!("{} (by {})", when.unwrap_or_default(), self.effective.origin(source))
    }

    /// flowexp puts such a setting in force only if its flow says so. It may inherit one, though.
    fn is_a_flows(&self, cause: Cause, source: Source) -> bool {
        let Some(own) = self.effective.policy().filter(|policy| policy.is_managed()) else {
            return false;
        };
        let base = self.effective.policies.iter().find(|policy| !policy.is_managed());
        source == Source::Policy
            && base.is_none_or(|base| {
                !base.definition.agrees_with(&own.definition, cause.policy_keys())
            })
    }

    fn queue_expiry(&mut self) {
        let Some(expires) = self.settings().expires else { return };
        // A delay queue has passed its messages on by the time that it goes.
        let emptied = self.settings().message_ttl.is_some_and(|ttl| ttl.value < expires.value)
            && self.fates.get(&Cause::Expired).is_some_and(|fate| fate.route().is_some());
        let meant = emptied || self.is_a_flows(Cause::UnusedQueue, expires.source);
        let message = format!(
            "it is deleted with its messages after {} unused (by {}), and they are never \
             dead-lettered: use a message TTL instead, unless that is meant",
            expires.value,
            self.effective.origin(expires.source)
        );
        self.tell(if meant { Note } else { Warning }, Reason::QueueExpiryDiscards, message);
    }

    fn growth(&mut self) {
        let (queue, settings) = (self.effective.queue, self.settings());
        let refuses = settings.refuses();
        let backlog = queue.backlog.unwrap_or_default();
        let over = settings.max_length.is_some_and(|limit| backlog.ready > limit.value);
        if refuses && over && queue.kind == QueueType::Classic {
            let message = "it holds more than its limit, and a restart of the broker would evict \
                           the excess: drain it before the next one";
            self.tell(Warning, Reason::TrimmedAtRestart, message.into());
        }
        let stays = !queue.temporary && !queue.arguments.contains_key(OWNER_ARGUMENT);
        let endless = !settings.is_bounded()
            && settings.message_ttl.or(settings.expires).is_none()
            && !self.tracer.topology.hides(Reason::NoDeadLetterExchange);
        if self.receives && refuses && queue.kind == QueueType::Quorum {
            let message = "a quorum queue takes at-most-once dead letters past its limit, in spite \
                           of reject-publish: alert on its depth";
            self.tell(Note, Reason::Unbounded, message.into());
        } else if stays && endless && !self.receives {
            let message = "it has no TTL and no limit, so it grows for as long as its consumers \
                           are away: set a limit with reject-publish";
            self.tell(Note, Reason::Unbounded, message.into());
        }
    }
}
