//! Holding a spec back until it has passed on the staging broker. Rehearsals run beside the
//! reconcile, so none delays another flow.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use tokio::task::JoinSet;
use tracing::Instrument;

use super::{context::Context, vhost::Vhost};
use crate::{
    api::{ConditionType, ConnectionRef, FlowExpiration},
    broker::{Management, ScratchName},
    cluster::{self, ConnectionError},
    model::{Finding, Reason, Severity, Snapshot},
    plan::{Flow, FlowId},
    rehearsal::rehearse,
};

/// How often a staging broker is cleared of the vhosts that a killed process left.
const SWEEP_PAUSE: Duration = Duration::from_secs(15);

pub struct Rehearsals {
    vhost: Arc<Vhost>,
    attempts: HashMap<FlowId, Attempt>,
    sweeps: JoinSet<()>,
    swept: Option<Instant>,
}

struct Attempt {
    /// The flow's UID and generation.
    spec: (Option<String>, i64),
    outcome: Arc<OnceLock<Outcome>>,
    /// What the status says until there is an outcome.
    meanwhile: Finding,
    /// Dropping it ends the rehearsal.
    _task: JoinSet<()>,
}

enum Outcome {
    Passed,
    Failed(Vec<Finding>),
    /// It says nothing about the spec, so it is tried again an interval later.
    NotHeld(Finding, Instant),
}

/// Whether a spec may go on to the real broker.
pub enum Readiness {
    Free,
    Held(Vec<Finding>),
    /// To be rehearsed, if the planner accepts it.
    Untried,
}

fn spec_of(resource: &FlowExpiration) -> (Option<String>, i64) {
    (resource.metadata.uid.clone(), resource.generation())
}

impl Rehearsals {
    pub fn new(vhost: Arc<Vhost>) -> Self {
        Self { vhost, attempts: HashMap::new(), sweeps: JoinSet::new(), swept: None }
    }

    /// `flow` is the resource, converted.
    pub fn readiness(&self, resource: &FlowExpiration, flow: &Flow) -> Readiness {
        if !resource.needs_rehearsal(flow) {
            return Readiness::Free;
        }
        let Some(attempt) = self.attempt(resource) else {
            return self.recorded_failure(resource).map_or(Readiness::Untried, Readiness::Held);
        };
        match attempt.outcome.get() {
            None => Readiness::Held(vec![attempt.meanwhile.clone()]),
            Some(Outcome::Passed) => Readiness::Free,
            Some(Outcome::Failed(findings)) => Readiness::Held(findings.clone()),
            Some(Outcome::NotHeld(_, at))
                if at.elapsed() >= self.vhost.context.options.interval =>
            {
                Readiness::Untried
            }
            Some(Outcome::NotHeld(finding, _)) => Readiness::Held(vec![finding.clone()]),
        }
    }

    /// `flows` are the vhost's, this one with its wanted spec. Returns what to report meanwhile.
    pub fn start(
        &mut self,
        resource: &FlowExpiration,
        flows: Vec<Flow>,
        real: Arc<Snapshot>,
    ) -> Finding {
        let meanwhile = match self.attempt(resource).and_then(|last| last.outcome.get()) {
            Some(Outcome::NotHeld(finding, _)) => finding.clone(),
            _ => {
                self.vhost.error(Reason::Rehearsing, "it is being rehearsed on the staging broker")
            }
        };
        let outcome = Arc::new(OnceLock::new());
        let (vhost, slot) = (self.vhost.clone(), outcome.clone());
        let (id, staging) = (resource.id(), resource.staging());
        let rehearsal = async move {
            let Some(staging) = staging else { return };
            let _turn = vhost.context.rehearsals.acquire().await;
            let held = async {
                let broker = connect(&vhost.context, &staging, &id.namespace, &real.vhost).await?;
                let report =
                    rehearse(ScratchName::fresh(), &broker, &vhost.owner, &flows, &id, &real).await;
                report.map_err(|error| (error.reason(), error.to_string()))
            };
            let _ = slot.set(match held.await {
                Ok(report) if report.passed() => Outcome::Passed,
                Ok(report) => Outcome::Failed(report.findings),
                Err((reason, cause)) => {
                    let message = format!("the rehearsal cannot be held: {cause}");
                    let finding = Finding::new(Severity::Error, reason, &real.vhost, message);
                    Outcome::NotHeld(finding, Instant::now())
                }
            });
            vhost.flows.changed.notify_one();
        };
        let mut task = JoinSet::new();
        task.spawn(rehearsal.in_current_span());
        let attempt =
            Attempt { spec: spec_of(resource), outcome, meanwhile: meanwhile.clone(), _task: task };
        self.attempts.insert(resource.id(), attempt);
        meanwhile
    }

    /// Ends the rehearsals of specs that are gone, and sweeps the staging brokers now and then.
    pub fn tidy(&mut self, resources: &[Arc<FlowExpiration>]) {
        let rehearsed = || resources.iter().filter(|resource| resource.spec.rehearsal.is_some());
        let Self { vhost, attempts, sweeps, swept } = self;
        let current: BTreeSet<_> = rehearsed().map(|resource| spec_of(resource)).collect();
        attempts.retain(|_, attempt| current.contains(&attempt.spec));

        while sweeps.try_join_next().is_some() {}
        if !sweeps.is_empty() || swept.is_some_and(|at| at.elapsed() < SWEEP_PAUSE) {
            return;
        }
        *swept = Some(Instant::now());
        let uses: BTreeSet<_> =
            rehearsed().filter_map(|r| Some((r.staging()?, r.id().namespace))).collect();
        for (staging, namespace) in uses {
            let (context, vhost) = (vhost.context.clone(), vhost.key.vhost.clone());
            sweeps.spawn(async move {
                if let Ok(broker) = connect(&context, &staging, &namespace, &vhost).await
                    && let Err(error) = broker.sweep_scratch().await
                {
                    tracing::debug!(%staging, %error, "cannot sweep the staging broker");
                }
            });
        }
    }

    fn attempt(&self, resource: &FlowExpiration) -> Option<&Attempt> {
        self.attempts.get(&resource.id()).filter(|attempt| attempt.spec == spec_of(resource))
    }

    /// A failure that an earlier process saw: a spec is rehearsed once.
    fn recorded_failure(&self, resource: &FlowExpiration) -> Option<Vec<Finding>> {
        let status = resource.status.as_ref()?;
        let rehearsed = status.condition(ConditionType::Rehearsed)?;
        let failures = status.findings.iter().filter(|told| told.reason == Reason::RehearsalFailed);
        let findings: Vec<_> = failures
            .map(|told| Finding {
                queue: told.queue.clone(),
                ..self.vhost.error(told.reason, &told.message)
            })
            .collect();
        (rehearsed.observed_generation == resource.generation() && !findings.is_empty())
            .then_some(findings)
    }
}

async fn connect(
    context: &Context,
    staging: &ConnectionRef,
    namespace: &str,
    vhost: &str,
) -> Result<Management, (Reason, String)> {
    let told = |error: ConnectionError| (error.reason(), error.to_string());
    let connection = cluster::resolve(&context.client, staging).await.map_err(told)?;
    connection.tenancy.admit(namespace, vhost).map_err(|message| (Reason::NotAllowed, message))?;
    let broker = Management::new(connection.endpoint.map_err(told)?);
    broker.map_err(|problem| told(ConnectionError::invalid(staging, problem)))
}
