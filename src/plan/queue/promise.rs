//! The second stage: what kills without a proven route is found and told, and then left to the
//! safety net, diverted or withdrawn.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    diversion::divert,
    layers::{FlowFinding, Layers},
};
use crate::{
    gate::Waiver,
    model::{
        Cause, Definition, Failure, Fate, Loss, Proof, Prover, QueueType, RESCUE_QUEUE, Reason,
        Settings, Severity, Source, key, listed,
    },
    plan::{
        State, Ttl,
        input::{PlanInput, QueueInput, Revision},
    },
};

/// What the flows ask for, less what would lose messages.
pub struct Proven {
    pub definition: Definition,
    /// Where the messages of each cause go under what was asked for.
    pub proofs: Arc<BTreeMap<Cause, Proof>>,
    /// The causes whose messages have no route, and end in the rescue queue.
    pub rescued: Vec<Cause>,
    /// What is done about a broken route.
    pub state: Option<State>,
    pub findings: Vec<FlowFinding>,
}

impl Proven {
    pub fn is_broken(&self) -> bool {
        self.proofs.values().any(|proof| proof.as_ref().is_err_and(Failure::is_break))
    }
}

/// A failure that a flow hears of, and the causes that have it.
type Told<'t> = (&'t Revision<'t>, Severity, &'t Failure, Vec<Cause>);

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
        let proofs = Arc::new(self.prove(&asked));
        let refusal = self.prover.refused_dead_letters(&self.queue.queue, &asked);
        let mut proven = Proven {
            definition: self.layers.definition.clone(),
            proofs: proofs.clone(),
            rescued: Vec::new(),
            state: None,
            findings: self.check_never(&asked),
        };
        if refusal.is_some() || proofs.values().any(Result::is_err) {
            let failures = self.failures(&proofs, &asked);
            self.contain(&mut proven, &failures, &asked);
            for (revision, severity, failure, causes) in failures {
                // With the net, a queue that is still to come may have any key.
                let is_netted = proven.state == Some(State::Rescuing) && !self.queue.exists();
                if !is_netted {
                    proven
                        .findings
                        .push(self.describe(revision, severity, failure, &causes, &asked));
                }
            }
            if let Some(refusal) = refusal
                && let Some(revision) = self.layers.answerable(Cause::Maxlen)
                && self.waiver.breaches(self.prover, &self.queue.queue, &asked).contains(&refusal)
            {
                let message = format!("{refusal}, or set discard: [maxlen]");
                proven.findings.push(self.finding(
                    revision,
                    Severity::Error,
                    refusal.reason(),
                    message,
                ));
            }
            self.relieve_rescue_queue(&mut proven);
        }
        Proven { definition: self.input.shared(proven.definition), ..proven }
    }

    /// Makes sure that `failures` lose nothing, by the mildest means that works.
    fn contain(&self, proven: &mut Proven, failures: &[Told], asked: &Settings) {
        let queue = &*self.queue.queue;
        let fate = |settings: &Settings, cause, failure: &Failure| {
            self.prover.fate(Err(failure.clone()), queue, settings, cause, self.expected(cause))
        };
        let errors = failures.iter().filter(|(_, severity, ..)| *severity == Severity::Error);
        let errors: Vec<_> = errors
            .flat_map(|(_, _, failure, causes)| causes.iter().map(move |it| (*it, *failure)))
            .collect();
        // Dead letters in the wrong queue are not lost, but nobody looks for them there.
        let is_lost = |settings, (cause, failure): &(Cause, &Failure)| {
            matches!(fate(settings, *cause, failure), Fate::Lost(_) | Fate::Unproven(_))
        };
        let is_divertible = |error: &&(Cause, &Failure)| {
            !matches!(error.1, Failure::NoExchange | Failure::Cycle { .. })
        };
        let is_diverted = errors.iter().filter(is_divertible).any(|error| is_lost(asked, error))
            && (self.layers.rescued_causes()).is_some_and(|causes| {
                divert(&mut proven.definition, self.input, self.queue, &causes)
            });

        let (unwithdrawn, settings) =
            (proven.definition.clone(), self.queue.settings(&proven.definition));
        let breaches = self.waiver.breaches(self.prover, queue, &settings);
        let lost = errors
            .iter()
            .filter(|error| !is_diverted && is_lost(asked, error))
            .map(|(cause, _)| *cause);
        for cause in breaches.iter().map(Loss::cause).chain(lost) {
            withdraw(&mut proven.definition, self.queue, cause);
        }
        for (&cause, proof) in proven.proofs.iter() {
            if proof
                .as_ref()
                .is_err_and(|failure| matches!(fate(&settings, cause, failure), Fate::Rescued(_)))
            {
                proven.rescued.push(cause);
            }
        }
        let is_rescuing = errors.iter().any(|(cause, _)| proven.rescued.contains(cause));
        proven.state = match () {
            () if errors.is_empty() => None,
            () if proven.definition != unwithdrawn => Some(State::Withdrawn),
            () if is_diverted => Some(State::Diverted),
            () => is_rescuing.then_some(State::Rescuing),
        };
    }

    /// A full rescue queue gets no more by a TTL, so that the queues fill and push back instead.
    fn relieve_rescue_queue(&self, proven: &mut Proven) {
        let limit = self.input.request.rescue_limit;
        let feeds = proven.state.is_some() && proven.rescued.contains(&Cause::Expired);
        if feeds
            && proven.definition.contains_key(key::MESSAGE_TTL)
            && self.input.rescued().is_some_and(|rescued| rescued > limit)
            && let Some(revision) = self.layers.answerable(Cause::Expired)
        {
            withdraw(&mut proven.definition, self.queue, Cause::Expired);
            proven.state = Some(State::Withdrawn);
            let message = format!(
                "its TTL is withdrawn, as {RESCUE_QUEUE} holds more than {limit} messages: repair \
                 the route, and replay those"
            );
            proven.findings.push(self.finding(
                revision,
                Severity::Warning,
                Reason::NoSafetyNet,
                message,
            ));
        }
    }

    fn prove(&self, asked: &Settings) -> BTreeMap<Cause, Proof> {
        let causes = Cause::DEAD_LETTERED.into_iter().filter(|cause| asked.allows(*cause));
        let prove =
            |cause| self.prover.prove(&self.queue.queue, asked, cause, self.expected(cause));
        causes.map(|cause| (cause, prove(cause))).collect()
    }

    /// The queue that the flow names for messages of this cause.
    fn expected(&self, cause: Cause) -> Option<&str> {
        let spec =
            self.layers.governor(Cause::Rejected).filter(|_| !self.queue.has_own_route())?.spec;
        let is_retried = cause == Cause::Rejected && !spec.retry_delays().is_empty();
        spec.dead_letter_queue().filter(|_| !is_retried)
    }

    /// The failures that a flow hears of. Those that differ only in their cause are told as one.
    fn failures<'f>(
        &'f self,
        proofs: &'f BTreeMap<Cause, Proof>,
        asked: &Settings,
    ) -> Vec<Told<'f>> {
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
