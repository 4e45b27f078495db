//! From a resource that the API server has accepted to a flow for the planner.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    ClusterReference, ConditionStatus, ConditionType, DeletionPolicy, DurationText, FINALIZER,
    FlowExpiration, FlowExpirationSpec, Limit, QueueKind, Queues,
};
use crate::{
    model::{Finding, Millis, Pattern, QueueType, RESERVED_PREFIX, Reason, Severity, key},
    plan::{
        self, APPROVE_ANNOTATION, Approval, Destination, Flow, FlowId, Include, LIFT_ANNOTATION,
        Lift, Mode, Owner, Selector, Spec, State, Ttl, fits_in_a_policy, short_hash,
    },
};

/// A fault that the schema cannot see.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} {problem}")]
pub struct SpecError {
    /// Its path below `spec`, such as `queues.pattern`.
    pub field: String,
    pub problem: String,
}

/// The object that says how to reach a broker.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionRef {
    pub kind: ConnectionKind,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
pub enum ConnectionKind {
    Secret,
    RabbitmqCluster,
}

impl ConnectionRef {
    pub fn owner(&self, installation: &str) -> Owner {
        Owner::new(installation, self.kind.into(), &self.namespace, &self.name)
    }
}

impl fmt::Display for ConnectionRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", <&str>::from(self.kind), self.namespace, self.name)
    }
}

impl ClusterReference {
    /// `namespace` is the flow's.
    pub fn resolve(&self, namespace: &str) -> ConnectionRef {
        let (kind, name) = match &self.connection_secret {
            Some(secret) => (ConnectionKind::Secret, secret.name.clone()),
            None => (ConnectionKind::RabbitmqCluster, self.name.clone().unwrap_or_default()),
        };
        ConnectionRef {
            kind,
            namespace: self.namespace.as_deref().unwrap_or(namespace).into(),
            name,
        }
    }
}

impl FlowExpiration {
    pub fn id(&self) -> FlowId {
        FlowId::new(self.metadata.namespace.as_deref().unwrap_or("default"), &self.name_any())
    }

    pub fn connection(&self) -> ConnectionRef {
        self.spec.rabbitmq_cluster_reference.resolve(&self.id().namespace)
    }

    /// The connection to rehearse on.
    pub fn staging(&self) -> Option<ConnectionRef> {
        Some(self.spec.rehearsal.as_ref()?.rabbitmq_cluster_reference.resolve(&self.id().namespace))
    }

    /// An edit that only relaxes needs none, so that an incident never waits for staging. `flow` is
    /// [`Self::to_flow`].
    pub fn needs_rehearsal(&self, flow: &Flow) -> bool {
        let relaxes = |old: &FlowExpirationSpec| match flow {
            Flow { wanted: Ok(wanted), applied: Some(applied), .. } => {
                old.rehearsal == self.spec.rehearsal && wanted.only_relaxes(applied)
            }
            _ => false,
        };
        self.spec.rehearsal.is_some()
            && self.mode() == Mode::Active
            && !self.applied_spec().is_some_and(relaxes)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|name| name == FINALIZER)
    }

    /// What approving it takes. An approval of a spec is none of what deleting that flow uncovers.
    pub fn approval_token(&self) -> String {
        match (self.spec.approval_token(), self.mode(), self.annotations().get(LIFT_ANNOTATION)) {
            (token, Mode::Deleting, _) => short_hash(&(token, "deleted"), 12),
            (token, _, Some(lift)) => format!("{token}-{}", short_hash(lift, 6)),
            (token, _, None) => token,
        }
    }

    /// The approval that it has, without the part that tells after which lift that was given.
    fn approved_spec(&self) -> Option<&str> {
        self.annotations().get(APPROVE_ANNOTATION)?.trim().split('-').next()
    }

    pub fn lifted_until(&self) -> Option<Result<Timestamp, jiff::Error>> {
        Some(self.annotations().get(LIFT_ANNOTATION)?.trim().parse())
    }

    pub fn lift(&self, now: Timestamp) -> Option<Lift> {
        let approval = self.annotations().get(APPROVE_ANNOTATION);
        let ended = || Lift::Ended {
            is_approved: approval.is_some_and(|it| it.trim() == self.approval_token()),
        };
        match self.lifted_until() {
            Some(Ok(until)) if now < until => Some(Lift::InForce),
            Some(_) => Some(ended()),
            // Someone has ended it by removing the annotation.
            None => (self.status.as_ref()?.state == Some(State::Lifted)).then(ended),
        }
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or(0)
    }

    pub fn applied_spec(&self) -> Option<&FlowExpirationSpec> {
        self.status.as_ref()?.applied_spec.as_deref()
    }

    /// Whether its status says so of its present spec.
    pub fn is_ready(&self) -> bool {
        let ready = self.status.as_ref().and_then(|status| status.condition(ConditionType::Ready));
        ready.is_some_and(|ready| {
            ready.status == ConditionStatus::True && ready.observed_generation == self.generation()
        })
    }

    pub fn mode(&self) -> Mode {
        match (&self.metadata.deletion_timestamp, self.spec.suspend) {
            (Some(_), _) => Mode::Deleting,
            (None, Some(true)) => Mode::Suspended,
            (None, _) => Mode::Active,
        }
    }

    /// Whether it is being deleted and leaves its settings behind.
    pub fn is_retained(&self) -> bool {
        self.mode() == Mode::Deleting && self.spec.deletion_policy == Some(DeletionPolicy::Retain)
    }

    pub fn to_flow(&self) -> Flow {
        let id = self.id();
        let approved = self.approved_spec();
        let wanted = self.spec.to_spec(&id, approved).map(|spec| {
            let token = self.approval_token();
            Arc::new(Spec {
                approval: Approval { granted: approved == token.split('-').next(), token },
                ..spec
            })
        });
        let applied = match self.applied_spec() {
            Some(applied) if *applied == self.spec => wanted.clone().ok(),
            applied => {
                applied.and_then(|applied| applied.to_spec(&id, approved).ok().map(Arc::new))
            }
        };
        let invalid = |error: SpecError| {
            Finding::new(Severity::Error, Reason::InvalidSpec, &self.spec.vhost, error.to_string())
        };
        let wanted = wanted.map_err(|errors| errors.into_iter().map(invalid).collect());
        Flow { id, mode: self.mode(), wanted, applied, lift: self.lift(Timestamp::now()) }
    }
}

/// Collects every fault of a spec, so that they can all be told at once.
#[derive(Default)]
struct Checker(Vec<SpecError>);

impl Checker {
    fn refuse(&mut self, field: &str, problem: impl ToString) {
        self.0.push(SpecError { field: field.into(), problem: problem.to_string() });
    }

    fn check<T>(&mut self, field: &str, outcome: Result<T, impl ToString>) -> Option<T> {
        outcome.map_err(|problem| self.refuse(field, problem)).ok()
    }

    fn duration(&mut self, field: &str, text: &DurationText) -> Option<Millis> {
        self.check(field, text.0.parse::<Millis>())
    }

    /// The schema counts characters where AMQP counts bytes.
    fn name(&mut self, field: &str, name: &str) {
        if name.len() > 255 {
            self.refuse(field, "is longer than the 255 bytes that RabbitMQ allows: shorten it");
        } else if name.contains(['\0', '\n', '\r']) {
            self.refuse(field, "has a line break or NUL in it: write it on one line");
        }
    }

    fn selector(&mut self, queues: &Queues) -> Option<Selector> {
        let mut pattern = |field, source: &String| self.check(field, Selector::pattern(source));
        let exclude = queues.exclude.as_ref().and_then(|source| pattern("queues.exclude", source));
        let include = match &queues.pattern {
            Some(source) => Include::Pattern(pattern("queues.pattern", source)?),
            None => Include::Names(queues.names.iter().flatten().cloned().collect()),
        };
        queues.names.iter().flatten().for_each(|name| self.name("queues.names", name));
        let kind = queues.kind.map(|kind| match kind {
            QueueKind::Classic => QueueType::Classic,
            QueueKind::Quorum => QueueType::Quorum,
        });
        Some(Selector { include, exclude, kind })
    }

    fn limit(&mut self, limit: &Limit) -> plan::Limit {
        let bytes = limit.bytes.as_ref().and_then(|quantity| {
            self.check("limit.bytes", quantity.bytes().ok_or("is not a size such as 500Mi"))
        });
        plan::Limit {
            messages: limit.messages.map(i64::unsigned_abs),
            bytes,
            overflow: limit.overflow,
        }
    }

    fn dead_letter(&mut self, spec: &FlowExpirationSpec) -> Option<plan::DeadLetter> {
        let route = spec.dead_letter.as_ref()?;
        let create = route.create == Some(true);
        for (field, name) in [
            ("deadLetter.exchange", Some(&route.exchange)),
            ("deadLetter.queue", route.queue.as_ref()),
        ] {
            let Some(name) = name else { continue };
            self.name(field, name);
            if create && name.starts_with(RESERVED_PREFIX) {
                self.refuse(
                    field,
                    format!("starts with {RESERVED_PREFIX:?}, as ladders do: rename it"),
                );
            }
        }
        route.routing_key.iter().for_each(|key| self.name("deadLetter.routingKey", key));
        let delays = spec.retry.iter().flat_map(|retry| &retry.delays);
        let retry_delays =
            delays.filter_map(|delay| self.duration("retry.delays", delay)).collect();
        Some(plan::DeadLetter {
            exchange: route.exchange.clone(),
            routing_key: route.routing_key.clone(),
            strategy: route.strategy,
            destination: match route.queue.clone() {
                None => Destination::AnyQueue,
                Some(queue) if create => Destination::Created { queue, retry_delays },
                Some(queue) => Destination::Existing(queue),
            },
        })
    }
}

impl FlowExpirationSpec {
    /// A hash of the settings: approving it releases this spec and no other.
    pub fn approval_token(&self) -> String {
        short_hash(&Self { suspend: None, deletion_policy: None, ..self.clone() }, 12)
    }

    /// `approved` is the value of the approval annotation.
    pub fn to_spec(&self, id: &FlowId, approved: Option<&str>) -> Result<Spec, Vec<SpecError>> {
        let mut checker = Checker::default();
        for name in self.extra_definition.keys().filter(|name| key::concerns_expiry(name)) {
            let problem = "would bypass the route proof: use the flow's own field for it";
            checker.refuse(&format!("extraDefinition.{name}"), problem);
        }
        let message_ttl = self.message_ttl.as_ref().and_then(|ttl| match ttl.0.as_str() {
            "never" => Some(Ttl::Never),
            duration => checker.check("messageTTL", duration.parse().map(Ttl::After)),
        });
        let unused = self.unused_queue_ttl.as_ref();
        let unused_queue_ttl = unused.and_then(|ttl| checker.duration("unusedQueueTTL", ttl));
        let limit = self.limit.as_ref().map(|limit| checker.limit(limit));
        let dead_letter = checker.dead_letter(self);
        let Some(queues) = checker.selector(&self.queues) else { return Err(checker.0) };

        let token = self.approval_token();
        let spec = Spec {
            queues,
            priority: self.priority.unwrap_or(if self.queues.pattern.is_some() {
                100
            } else {
                200
            }),
            message_ttl,
            unused_queue_ttl,
            limit,
            delivery_limit: self.delivery_limit.map(|limit| limit.unsigned_abs().into()),
            dead_letter,
            extra: self.extra_definition.clone().into_iter().collect(),
            rescue: self.rescue.unwrap_or(true),
            discard: self.discard.iter().copied().collect(),
            approval: Approval { granted: approved == Some(&token), token },
        };
        let combined = spec.queues.as_pattern(spec.dead_letter_queue());
        if let Some(Err(error)) =
            combined.filter(|_| self.queues.exclude.is_some()).map(|p| Pattern::new(&p))
        {
            checker.refuse("queues.exclude", format!("together with queues.pattern {error}"));
        }
        if !fits_in_a_policy(id, &spec) {
            let problem = "passes the broker's limit of 1,024 bytes, together with queues.exclude \
                           and the flow's name: shorten it, or split the flow";
            checker.refuse("queues.pattern", problem);
        }
        if checker.0.is_empty() { Ok(spec) } else { Err(checker.0) }
    }
}
