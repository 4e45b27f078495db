//! Read, plan, record, write; and again, until the broker reads back as planned.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{
    rehearsals::Gate,
    report::is_held,
    step::Step,
    worker::{Pass, Worker},
};
use crate::{
    api::FlowExpiration,
    broker::{BrokerError, Detail, Management},
    model::{Finding, Policy, Scope, Snapshot},
    plan::{self, Flow, FlowId, MAX_STEPS, Owner, Patience, Plan},
};

/// A broken route is believed only if a second snapshot, this much later, shows it too.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// How long writes may go on before their proofs need a fresh snapshot, unless looking is so slow
/// that it would take more than a part in `LOOKS_APART` of the time.
const TRUST: Duration = Duration::from_secs(2);
const LOOKS_APART: u32 = 10;
/// Listing this many every ten seconds takes a fortieth of a core from the broker.
const MANY_BINDINGS: usize = 10_000;
/// How long a spec whose policy the broker refused is not tried again.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(300);

/// What a worker keeps between reconciles. Losing it costs only time.
#[derive(Default)]
pub struct Memory {
    patience: Patience,
    /// The owner's policies as they were left, if the last reconcile ran to its end.
    policies: Option<Vec<Policy>>,
    /// By flow: the generation, the broker's objection, and when.
    pub refusals: HashMap<FlowId, (i64, Finding, Instant)>,
    /// The queues that are stale though the broker has been made to match them again.
    pub rematched: BTreeSet<String>,
    /// The bindings to read next.
    scope: Scope,
}

pub struct Converged {
    /// The last plan, made from the broker as it was read back.
    pub plan: Plan,
    /// What the last plan does not tell, by flow.
    pub more: HashMap<FlowId, Vec<Finding>>,
    /// The flows whose policies someone else had changed.
    pub repaired: BTreeSet<FlowId>,
    pub next: Next,
}

/// When another look could get further.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    AtOnce,
    Soon,
    AsUsual,
}

impl Converged {
    pub fn is_settled(&self) -> bool {
        let mut sound = self.plan.verdicts.iter().filter(|verdict| !verdict.has_errors());
        self.plan.is_settled() && sound.all(|verdict| verdict.settled || !verdict.accepted)
    }
}

pub struct Convergence<'a> {
    pub worker: &'a mut Worker,
    pub broker: &'a Management,
    pub owner: Owner,
    pub resources: Vec<Arc<FlowExpiration>>,
    /// One for each resource, as the planner is to see it in the next step.
    pub flows: Vec<Flow>,
    pub more: HashMap<FlowId, Vec<Finding>>,
    /// When the last snapshot is too old to write by.
    pub trusted_until: Instant,
    last_step: Step,
}

impl Worker {
    pub async fn converge(
        &mut self,
        broker: &Management,
        resources: Vec<Arc<FlowExpiration>>,
    ) -> Result<Converged, BrokerError> {
        self.memory.refusals.retain(|_, (.., when)| when.elapsed() < REFUSAL_LIFETIME);
        let flows = resources.iter().map(|resource| {
            let mut flow = resource.to_flow();
            if let Some((generation, finding, _)) = self.memory.refusals.get(&flow.id)
                && *generation == resource.generation()
            {
                flow.wanted = Err(vec![finding.clone()]);
            }
            if let Gate::Closed(findings) = self.gate(resource) {
                flow.wanted = flow.wanted.and(Err(findings));
            }
            flow
        });
        let convergence = Convergence {
            flows: flows.collect(),
            owner: self.key.connection.owner(&self.context.options.installation),
            worker: self,
            broker,
            resources,
            more: HashMap::new(),
            trusted_until: Instant::now(),
            last_step: Step::Idle,
        };
        convergence.run().await
    }
}

impl Convergence<'_> {
    async fn run(mut self) -> Result<Converged, BrokerError> {
        let (mut plan, mut snapshot) = self.look().await?;
        let left = self.worker.memory.policies.take();
        let mut repaired =
            left.map(|left| drifted(&left, &snapshot.policies, &plan)).unwrap_or_default();
        let mut confirmed = false;
        for _ in 0..MAX_STEPS {
            if plan.withdraws && !confirmed {
                sleep(SECOND_LOOK).await;
            } else if !self.start_rehearsals(&plan, &snapshot) {
                self.last_step = self.step(&plan).await?;
                if self.last_step == Step::Idle {
                    break;
                }
            }
            confirmed = plan.withdraws;
            drop((plan, snapshot));
            (plan, snapshot) = self.look().await?;
        }
        for flow in plan.writes.iter().flat_map(|write| &write.flows) {
            repaired.remove(flow);
        }
        let memory = &mut self.worker.memory;
        let own = snapshot.policies.iter().filter(|policy| self.owner.owns(&policy.name));
        memory.policies = Some(own.cloned().collect());
        let next = match self.last_step {
            Step::CutShort => Next::AtOnce,
            _ if memory.patience.is_waiting() => Next::Soon,
            _ => Next::AsUsual,
        };
        Ok(Converged { plan, more: self.more, repaired, next })
    }

    /// Reads and plans. Where bindings are many, it reads only those that the last plan looked at.
    async fn look(&mut self) -> Result<(Plan, Arc<Snapshot>), BrokerError> {
        let started = Instant::now();
        let mut scope =
            if self.may_rehearse() { Scope::All } else { self.worker.memory.scope.clone() };
        loop {
            let (plan, snapshot, patience) = self.look_at(&scope).await?;
            // A plan that looked at bindings which were not read is void.
            if scope.widen(&plan.consulted) {
                continue;
            }
            let few = scope == Scope::All && snapshot.bindings.len() < MANY_BINDINGS;
            let memory = &mut self.worker.memory;
            memory.scope = if few { Scope::All } else { plan.consulted.clone() };
            memory.patience = patience;
            memory.rematched.retain(|queue| plan.stale.contains(queue));
            self.trusted_until = Instant::now() + TRUST.max(started.elapsed() * LOOKS_APART);
            return Ok((plan, snapshot.into()));
        }
    }

    async fn look_at(&self, scope: &Scope) -> Result<(Plan, Snapshot, Patience), BrokerError> {
        let patience = self.worker.memory.patience.at(Instant::now());
        let detail = Detail::needed_by(&self.flows);
        let snapshot = self.broker.snapshot_of(&self.worker.key.vhost, detail, scope).await?;

        let (owner, flows) = (self.owner.clone(), self.flows.clone());
        let _planner = self.worker.context.planners.acquire().await;
        let planning = tokio::task::spawn_blocking(move || {
            let plan = plan::plan(&owner, &flows, &snapshot, &patience);
            (plan, snapshot, patience)
        });
        Ok(planning.await.expect("planning does not panic"))
    }

    /// A rehearsal copies more of the vhost than a proof looks at.
    fn may_rehearse(&self) -> bool {
        let mut entries = self.resources.iter().zip(&self.flows);
        entries.any(|(resource, flow)| {
            flow.wanted.is_ok() && matches!(self.worker.gate(resource), Gate::Untried)
        })
    }

    /// Holds back each accepted spec that has not been rehearsed. If there is one, the plan is void.
    fn start_rehearsals(&mut self, plan: &Plan, snapshot: &Arc<Snapshot>) -> bool {
        let mut held = Vec::new();
        for (at, resource) in self.resources.iter().enumerate() {
            if plan.verdicts[at].accepted && matches!(self.worker.gate(resource), Gate::Untried) {
                let (owner, flows) = (self.owner.clone(), self.flows.clone());
                held.push((at, self.worker.rehearse(resource, owner, flows, snapshot.clone())));
            }
        }
        for (at, meanwhile) in &held {
            self.flows[*at].wanted = Err(vec![meanwhile.clone()]);
        }
        !held.is_empty()
    }

    /// While the writes go on and on, flows that are done need not wait for the others.
    pub async fn report_finished(&self, plan: &Plan) {
        if self.last_step != Step::CutShort {
            return;
        }
        let finished = self.resources.iter().zip(&plan.verdicts).filter(|(resource, verdict)| {
            let held = self.worker.unit.latest(resource).is_some_and(|latest| is_held(&latest));
            held && verdict.accepted && verdict.settled && !verdict.has_errors()
        });
        let finished: Vec<_> = finished.map(|(resource, _)| resource.clone()).collect();
        let (plan, more) = (plan.clone(), self.more.clone());
        let so_far = Converged { plan, more, repaired: BTreeSet::new(), next: Next::AtOnce };
        let pass = Pass { barred: HashMap::new(), outcome: Some(Ok(so_far)) };
        self.worker.report(&finished, &pass).await;
    }
}

/// The flows of the writes that touch a policy which is not as it was left.
fn drifted(left: &[Policy], found: &[Policy], plan: &Plan) -> BTreeSet<FlowId> {
    let [left, found] = [left, found].map(|all| all.iter().map(|policy| (&*policy.name, policy)));
    let (left, found): (HashMap<_, _>, HashMap<_, _>) = (left.collect(), found.collect());
    let changed = |name| left.get(name) != found.get(name);
    let repairs = plan.writes.iter().filter(|write| changed(write.action.policy_name()));
    repairs.flat_map(|write| write.flows.iter().cloned()).collect()
}
