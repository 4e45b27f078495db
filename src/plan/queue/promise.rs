//! The second stage: what kills without a proven route is found, told, and withdrawn.

use std::{collections::BTreeMap, sync::Arc};

use super::layers::{FlowFinding, Layers};
use crate::{
    gate::Waiver,
    model::{
        Cause, Definition, Failure, Fate, Loss, Proof, Prover, QueueType, Reason, Settings,
        Severity, Source, key, listed,
    },
    plan::{
        Ttl,
        input::{PlanInput, QueueInput, Revision},
    },
};

/// What the flows ask for, less what would lose messages.
pub struct Proven {
    pub definition: Definition,
    /// Where the messages of each cause go under what was asked for.
    pub proofs: Arc<BTreeMap<Cause, Proof>>,
    pub findings: Vec<FlowFinding>,
}

pub struct Promise<'p> {
    pub input: &'p PlanInput<'p>,
    pub prover: Prover<'p>,
    pub queue: &'p QueueInput<'p>,
    pub layers: &'p Layers<'p>,
    pub waiver: &'p Waiver,
}

impl Promise<'_> {
    pub fn uphold(&self) -> Proven {
        let asked = self.queue.settings(&self.layers.definition);
        let proofs = self.prove(&asked);
        let refusal = self.prover.refused_dead_letters(&self.queue.queue, &asked);
        let mut definition = self.layers.definition.clone();
        let mut findings = self.check_never(&asked);

        if refusal.is_some() || proofs.values().any(Result::is_err) {
            let breaches = self.waiver.breaches(self.prover, &self.queue.queue, &asked);
            breaches.iter().for_each(|loss| withdraw(&mut definition, self.queue, loss.cause()));
            if let Some(refusal) = refusal.filter(|loss| breaches.contains(loss))
                && let Some(revision) = self.layers.answerable(Cause::Maxlen)
            {
                let message = format!("{refusal}, or set discard: [maxlen]");
                findings.push(self.finding(revision, Severity::Error, refusal.reason(), message));
            }
            for (revision, severity, failure, causes) in self.failures(&proofs, &asked) {
                // Dead letters in the wrong queue are not lost, but nobody looks for them there.
                if severity == Severity::Error
                    && matches!(Fate::of(Err(failure.clone()), &asked), Fate::Lost(_))
                {
                    causes.iter().for_each(|cause| withdraw(&mut definition, self.queue, *cause));
                }
                findings.push(self.describe(revision, severity, failure, &causes, &asked));
            }
        }
        Proven { definition: self.input.shared(definition), proofs: proofs.into(), findings }
    }

    fn prove(&self, asked: &Settings) -> BTreeMap<Cause, Proof> {
        let router = self.layers.governor(Cause::Rejected).filter(|_| !self.queue.has_own_route());
        let causes = Cause::DEAD_LETTERED.into_iter().filter(|cause| asked.allows(*cause));
        let prove = |cause| {
            let is_retried =
                |it: &&Revision| cause == Cause::Rejected && !it.spec.retry_delays().is_empty();
            let expected =
                router.filter(|it| !is_retried(it)).and_then(|it| it.spec.dead_letter_queue());
            (cause, self.prover.prove(&self.queue.queue, asked, cause, expected))
        };
        causes.map(prove).collect()
    }

    /// The failures that a flow hears of. Those that differ only in their cause are told as one.
    fn failures<'f>(
        &self,
        proofs: &'f BTreeMap<Cause, Proof>,
        asked: &Settings,
    ) -> Vec<(&Revision<'_>, Severity, &'f Failure, Vec<Cause>)> {
        let mut failures: Vec<(&Revision, _, _, Vec<_>)> = Vec::new();
        for (&cause, proof) in proofs {
            let Err(failure) = proof else { continue };
            let Some(revision) = self.layers.answerable(cause) else { continue };
            let Some(severity) = self.severity(cause, failure, asked) else { continue };
            let same = (revision.id, severity, failure);
            match failures.iter_mut().find(|known| (known.0.id, known.1, known.2) == same) {
                Some((.., causes)) => causes.push(cause),
                None => failures.push((revision, severity, failure, vec![cause])),
            }
        }
        failures
    }

    /// A loss that no flow causes is a warning.
    fn severity(&self, cause: Cause, failure: &Failure, asked: &Settings) -> Option<Severity> {
        let terms = self.waiver.terms(cause);
        // With no TTL and no exchange, only `never` has a reason to hear of publishers' expirations.
        let is_idle = cause == Cause::Expired
            && *failure == Failure::NoExchange
            && asked.message_ttl.is_none()
            && !terms.governed;
        let is_accepted =
            self.waiver.accepts(&Loss::Unrouted { cause, failure: failure.clone() }, asked);
        match self.layers.promiser(cause) {
            _ if is_idle || terms.discarded => None,
            Some(_) if !is_accepted => Some(Severity::Error),
            _ => Some(Severity::Warning),
        }
    }

    fn describe(
        &self,
        revision: &Revision,
        severity: Severity,
        failure: &Failure,
        causes: &[Cause],
        asked: &Settings,
    ) -> FlowFinding {
        let adjectives = listed(causes.iter().map(|cause| cause.adjective()));
        let names: Vec<_> = causes.iter().map(Cause::to_string).collect();
        let mut message = format!("{adjectives} messages have no route, as {failure}");
        match failure {
            Failure::NoExchange => {
                message += &format!(": set deadLetter, or discard: [{}]", names.join(", "));
            }
            Failure::Unprovable { .. } if !revision.spec.approval.granted => {
                message += &format!(", or {}", revision.spec.approval.instruction());
            }
            _ => {}
        }
        let route = [
            ("x-dead-letter-exchange", &asked.dead_letter_exchange),
            ("x-dead-letter-routing-key", &asked.dead_letter_routing_key),
        ];
        let arguments = listed(route.into_iter().filter_map(|(argument, setting)| {
            (setting.as_ref()?.source == Source::Argument).then_some(argument)
        }));
        if !arguments.is_empty() {
            message += &format!(". The route comes from the queue's own {arguments}");
        }
        if revision.pattern.is_some()
            && matches!(failure, Failure::Cycle { path } if path.len() == 2)
        {
            message += ". If it is a dead-letter queue, leave it out with queues.exclude";
        }

        let by_default = causes == [Cause::DeliveryLimit]
            && asked.killer(Cause::DeliveryLimit) == Some(Source::Default);
        let reason = match by_default && severity != Severity::Error {
            true => Reason::DefaultDeliveryLimit,
            false => failure.reason(),
        };
        self.finding(revision, severity, reason, message)
    }

    /// `never` is an assertion: whatever can still expire the messages is an error.
    fn check_never(&self, asked: &Settings) -> Vec<FlowFinding> {
        let threat = || match (asked.message_ttl, asked.expires) {
            (Some(ttl), _) => {
                let by = match (ttl.source, self.layers.governor(Cause::Expired)) {
                    (Source::Policy, Some(higher)) => format!("the higher flow {}", higher.flow.id),
                    (Source::Argument, _) => "the queue's argument x-message-ttl".into(),
                    (source, _) => format!("the {source}"),
                };
                Some(format!("{by} expires its messages after {}", ttl.value))
            }
            (None, Some(expires)) => Some(format!(
                "expires, from its {}, deletes it with its messages after {} unused",
                expires.source, expires.value
            )),
            (None, None) => None,
        };
        let never =
            self.layers.revisions.iter().filter(|it| it.spec.message_ttl == Some(Ttl::Never));
        let violation = |revision: &&Revision| {
            let message = format!("messageTTL is never, but {}: remove that setting", threat()?);
            Some(self.finding(revision, Severity::Error, Reason::NeverExpireViolated, message))
        };
        never.filter_map(violation).collect()
    }

    fn finding(
        &self,
        to: &Revision,
        severity: Severity,
        reason: Reason,
        message: String,
    ) -> FlowFinding {
        (to.position, self.input.finding(severity, reason, message).on(&self.queue.queue.name))
    }
}

/// Takes out the setting that kills by `cause`. Overflow and the route stay: losing either kills.
pub fn withdraw(definition: &mut Definition, queue: &QueueInput, cause: Cause) {
    definition.unset(cause.policy_keys());
    if cause == Cause::DeliveryLimit && queue.queue.kind == QueueType::Quorum {
        definition.assign(key::DELIVERY_LIMIT, queue.version.unlimited_deliveries());
    }
}
