//! Look, plan, record, write; and again, until the broker reads back as planned.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    task::JoinSet,
    time::{sleep, sleep_until},
};
use tracing::Instrument;

use super::{
    executor::{Executor, Protection},
    observer::Look,
    outcome::{Converged, Failure, Next},
    rehearsals::{Readiness, Rehearsals},
    reporter::Reporter,
    writing::{self, Halt},
};
use crate::{
    api::FlowExpiration,
    broker::{BrokerError, Management},
    model::{Finding, Policy, Reason, Write},
    plan::{Flow, FlowId, MAX_STEPS, Plan, PlannedWrite},
};

/// A queue takes in a policy a moment after the broker has stored it.
const UPTAKE: Duration = Duration::from_millis(250);

/// What is kept between reconciles. Losing it costs only time.
#[derive(Default)]
pub struct Memory {
    /// The owner's policies as they were left, if the last reconcile ran to its end.
    policies: Option<Vec<Policy>>,
    /// The queues that are stale though the broker has been made to match them again.
    rematched: BTreeSet<String>,
    /// A report of the flows that were done while the writes went on.
    pub early_report: JoinSet<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// There was nothing to do.
    Idle,
    Taken,
    /// Its time was up with declarations still to make.
    Declaring,
    /// Its time was up with writes still to make.
    Writing,
}

pub struct Convergence<'a> {
    executor: &'a mut Executor,
    rehearsals: &'a mut Rehearsals,
    memory: &'a mut Memory,
    broker: &'a Management,
    resources: Vec<Arc<FlowExpiration>>,
    /// One for each resource, as it stood at the start.
    converted: Vec<Flow>,
    /// One for each resource, as the planner is to see it in the next step.
    flows: Vec<Flow>,
    more: HashMap<FlowId, Vec<Finding>>,
    last_step: Step,
}

impl<'a> Convergence<'a> {
    pub fn new(
        executor: &'a mut Executor,
        rehearsals: &'a mut Rehearsals,
        memory: &'a mut Memory,
        broker: &'a Management,
        (resources, converted): (Vec<Arc<FlowExpiration>>, Vec<Flow>),
    ) -> Self {
        executor.rejected.expire();
        let mut flows = converted.clone();
        for (resource, flow) in resources.iter().zip(&mut flows) {
            if let Some(finding) = executor.rejected.objection_to(&flow.id, resource.generation()) {
                flow.wanted = Err(vec![finding.clone()]);
            } else if let Readiness::Held(findings) = rehearsals.readiness(resource, flow) {
                flow.wanted = flow.wanted.clone().and(Err(findings));
            }
        }
        let (more, last_step) = (HashMap::new(), Step::Idle);
        Self { executor, rehearsals, memory, broker, resources, converted, flows, more, last_step }
    }

    pub async fn run(mut self) -> Result<Converged, Failure> {
        let mut look = self.look().await?;
        let left = self.memory.policies.take();
        let mut repaired = left.map(|left| drifted(&left, &look)).unwrap_or_default();
        for _ in 0..MAX_STEPS {
            self.last_step = self.step(&look).await?;
            if self.last_step == Step::Idle {
                break;
            }
            drop(look);
            if self.executor.vhost.alarm.is_raised() {
                self.executor.protect().await;
            }
            look = self.look().await?;
        }
        let Look { plan, snapshot, .. } = look;
        for flow in plan.writes.iter().flat_map(|write| &write.flows) {
            repaired.remove(flow);
        }
        let own = snapshot.policies.iter().filter(|it| self.executor.vhost.owner.owns(&it.name));
        self.memory.policies = Some(own.cloned().collect());
        let next = match self.last_step {
            Step::Declaring | Step::Writing => Next::AtOnce,
            _ if self.executor.observer.is_waiting(&plan) => Next::Soon,
            _ => Next::AsUsual,
        };
        Ok(Converged { plan, more: self.more, repaired, next })
    }

    async fn look(&mut self) -> Result<Look<Plan>, Failure> {
        // A rehearsal copies more of the vhost than a proof looks at.
        let whole = (0..self.flows.len()).any(|at| self.is_unrehearsed(at));
        let Executor { observer, rejected, .. } = &mut *self.executor;
        let look = observer.look(self.broker, &self.flows, &rejected.for_planner(), whole).await?;
        self.memory.rematched.retain(|queue| look.plan.stale.contains(queue));
        Ok(look)
    }

    /// Does the most pressing part of the plan.
    async fn step(&mut self, look: &Look<Plan>) -> Result<Step, BrokerError> {
        let plan = &look.plan;
        let second_look = match self.executor.make_safer(self.broker, &plan.urgent, look).await? {
            Protection::Written => return Ok(Step::Taken),
            Protection::Unconfirmed(at) => Some(at),
            Protection::NotNeeded | Protection::Refused => None,
        };
        if self.start_rehearsals(look) {
            return Ok(Step::Taken);
        }
        self.report_early(plan);
        // Long declarations take turns with other flows' writes.
        let is_turn =
            self.last_step != Step::Declaring || plan.writes.is_empty() || second_look.is_some();
        if !plan.declarations.is_empty() && is_turn {
            let deadline = second_look.unwrap_or(look.trusted_until);
            let is_done =
                self.executor.declare_all(self.broker, &plan.declarations, deadline).await?;
            return Ok(if is_done { Step::Taken } else { Step::Declaring });
        }
        if let Some(at) = second_look {
            sleep_until(at.into()).await;
            return Ok(Step::Taken);
        }
        if let Err(halt) = self.write(look).await {
            return self.recover(halt);
        }
        let taken = self.remove(plan).await?
            || !plan.writes.is_empty()
            || self.rematch(plan).await?
            || self.declare_again(plan).await?;
        Ok(if taken { Step::Taken } else { Step::Idle })
    }

    async fn write<'p>(&mut self, look: &'p Look<Plan>) -> Result<(), Halt<'p>> {
        let plan = &look.plan;
        for verdict in plan.verdicts.iter().filter(|it| it.accepted && !it.settled) {
            let passing = verdict.findings.iter().filter(|it| it.reason.concerns_transition());
            passing
                .for_each(|it| self.more.entry(verdict.id.clone()).or_default().push(it.clone()));
        }
        writing::record_and_write(
            self.executor,
            self.broker,
            look,
            &self.resources,
            &mut self.flows,
        )
        .await?;
        if plan.has_intermediates && !plan.writes.is_empty() {
            sleep(UPTAKE).await;
        }
        Ok(())
    }

    /// Sets the flows at fault aside, so that the others can go on with the next plan.
    fn recover(&mut self, halt: Halt) -> Result<Step, BrokerError> {
        match halt {
            Halt::OutOfTime => return Ok(Step::Writing),
            Halt::Unrecorded(positions) => {
                let message = "waiting for the API server to record the change";
                let finding = self.executor.vhost.error(Reason::Progressing, message);
                positions
                    .into_iter()
                    .for_each(|at| self.flows[at].wanted = Err(vec![finding.clone()]));
            }
            Halt::Failed(write, error @ BrokerError::Invalid(_)) if !write.flows.is_empty() => {
                self.set_aside(write, &error);
            }
            Halt::Failed(write, error) => {
                let (rejected, is_invalid) =
                    (&mut self.executor.rejected, matches!(error, BrokerError::Invalid(_)));
                // A shield or a net repeats the keys of a foreign policy, and can do without one.
                if !matches!(write.write(), Write::PutPolicy(it) if is_invalid && rejected.blame_keys(it, &error.to_string(), false))
                {
                    return Err(error);
                }
            }
        }
        Ok(Step::Taken)
    }

    fn set_aside(&mut self, refused: &PlannedWrite, error: &BrokerError) {
        let Executor { vhost, rejected, .. } = &mut *self.executor;
        let has_cause = matches!(refused.write(), Write::PutPolicy(it) if rejected.blame_keys(it, &error.to_string(), false));
        let message =
            format!("its policy cannot be written, as {error}. Check extraDefinition and queues");
        let finding = vhost.error(Reason::InvalidSpec, message);
        let entries = self.flows.iter_mut().zip(&self.converted).zip(&self.resources);
        for ((flow, before), resource) in
            entries.filter(|((it, _), _)| refused.flows.contains(&it.id))
        {
            let is_edit = flow.applied != before.applied || before.applied.is_none();
            flow.applied.clone_from(&before.applied);
            // The planner now knows the key, and leaves it out or refuses the spec that sets it.
            if has_cause {
                continue;
            }
            flow.wanted = Err(vec![finding.clone()]);
            match is_edit {
                true => {
                    rejected.blame_spec(flow.id.clone(), resource.generation(), finding.clone())
                }
                // With no spec at all, its members stay as they are.
                false => flow.applied = None,
            }
        }
    }

    /// Returns whether anything was removed. A leftover that stays does no harm.
    async fn remove(&self, plan: &Plan) -> Result<bool, BrokerError> {
        let (mut any, started) = (false, Instant::now());
        for removal in &plan.removals {
            match self.executor.write(self.broker, removal).await {
                Ok(()) => any = true,
                Err(error @ BrokerError::Unreachable { .. }) => return Err(error),
                Err(error) => tracing::warn!(%error, "cannot {}", removal.write()),
            }
            if started.elapsed() > UPTAKE * 8 {
                break;
            }
        }
        Ok(any)
    }

    /// Has the broker match its stale queues anew, once each. Returns whether there was a new one.
    async fn rematch(&mut self, plan: &Plan) -> Result<bool, BrokerError> {
        let new = plan.stale.difference(&self.memory.rematched).next();
        let Some((queue, rematch)) = new.zip(plan.rematch.as_ref()) else { return Ok(false) };
        tracing::warn!(queue, "the broker has left a queue under the wrong policy");
        self.executor.write(self.broker, rematch).await?;
        self.memory.rematched.clone_from(&plan.stale);
        Ok(true)
    }

    /// Tries a refused object by itself, so that nothing else changes until the broker takes it.
    async fn declare_again(&mut self, plan: &Plan) -> Result<bool, BrokerError> {
        let Some(object) = self.executor.rejected.due_declarations(plan).into_iter().next() else {
            return Ok(false);
        };
        self.executor.declare(self.broker, &object).await?;
        Ok(true)
    }

    fn is_unrehearsed(&self, at: usize) -> bool {
        let readiness = || self.rehearsals.readiness(&self.resources[at], &self.converted[at]);
        self.flows[at].wanted.is_ok() && matches!(readiness(), Readiness::Untried)
    }

    /// Holds back each spec that would go ahead and has not been rehearsed. If there is one, the
    /// plan is void.
    fn start_rehearsals(&mut self, look: &Look<Plan>) -> bool {
        let declares = |id| look.plan.declarations.iter().any(|it| it.flow.as_ref() == Some(id));
        let mut held = Vec::new();
        for (at, verdict) in look.plan.verdicts.iter().enumerate() {
            if self.is_unrehearsed(at) && (verdict.accepted || declares(&verdict.id)) {
                let (flows, snapshot) = (self.flows.clone(), look.snapshot.clone());
                held.push((at, self.rehearsals.start(&self.resources[at], flows, snapshot)));
            }
        }
        for (at, meanwhile) in &held {
            self.flows[*at].wanted = Err(vec![meanwhile.clone()]);
        }
        !held.is_empty()
    }

    /// While the work goes on and on, flows that are done need not wait for the others.
    fn report_early(&mut self, plan: &Plan) {
        let reports = &mut self.memory.early_report;
        while reports.try_join_next().is_some() {}
        if !matches!(self.last_step, Step::Declaring | Step::Writing) || !reports.is_empty() {
            return;
        }
        let (plan, more) = (plan.clone(), self.more.clone());
        let so_far = Converged { plan, more, repaired: BTreeSet::new(), next: Next::AtOnce };
        let (reporter, resources) = (Reporter(self.executor.vhost.clone()), self.resources.clone());
        reports.spawn(
            async move { reporter.report_finished(resources, so_far).await }.in_current_span(),
        );
    }
}

/// The flows of the writes that touch a policy which is not as it was left.
fn drifted(left: &[Policy], look: &Look<Plan>) -> BTreeSet<FlowId> {
    let [left, found] =
        [left, &look.snapshot.policies].map(|all| all.iter().map(|it| (&*it.name, it)));
    let (left, found): (HashMap<_, _>, HashMap<_, _>) = (left.collect(), found.collect());
    let changed = |name| left.get(name) != found.get(name);
    let repairs = look.plan.writes.iter().filter(|planned| changed(planned.write().name()));
    repairs.flat_map(|planned| planned.flows.iter().cloned()).collect()
}
