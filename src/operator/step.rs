//! Doing what one plan says: declare objects, or record flows, write policies and remove leftovers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::StreamExt;
use tokio::{join, sync::Semaphore, time::sleep};

use super::{converge::Convergence, report::concurrently};
use crate::{
    broker::BrokerError,
    model::{Finding, Reason, Severity},
    plan::{self, Declaration, Flow, Object, Plan, Write, WriteAction},
};

/// A queue takes in a policy a moment after the broker has stored it.
const UPTAKE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// There was nothing to do.
    Idle,
    Taken,
    /// Its time was up with writes still to make.
    CutShort,
}

/// Why a plan's writes were not all made.
enum Halt<'p> {
    OutOfTime,
    /// The positions of flows that the API server did not record.
    Unrecorded(BTreeSet<usize>),
    Failed(&'p Write, BrokerError),
}

impl Convergence<'_> {
    pub async fn step(&mut self, plan: &Plan) -> Result<Step, BrokerError> {
        if !plan.declarations.is_empty() {
            self.declare(&plan.declarations).await?;
            return Ok(Step::Taken);
        }
        let accepted = || (0..plan.verdicts.len()).filter(|&at| plan.verdicts[at].accepted);
        // A flow may shape the members of higher ones. A new one with none above it shapes its own.
        let top = self.flows.iter().flat_map(Flow::specs).map(|spec| spec.priority).max();
        let (new, ahead): (_, Vec<_>) = accepted().partition(|&at| {
            let flow = &self.flows[at];
            flow.applied.is_none() && flow.specs().all(|spec| Some(spec.priority) == top)
        });
        let unrecorded = self.record(ahead.iter().copied(), &Semaphore::new(0)).await;
        self.count_as_applied(ahead.into_iter().filter(|at| !unrecorded.contains(at)));
        if !unrecorded.is_empty() {
            return self.recover(plan, Halt::Unrecorded(unrecorded));
        }
        for verdict in accepted().map(|at| &plan.verdicts[at]).filter(|verdict| !verdict.settled) {
            let passing = verdict.findings.iter().filter(|f| f.reason.concerns_transition());
            passing.for_each(|f| self.more.entry(verdict.id.clone()).or_default().push(f.clone()));
        }
        let (written, ()) = join!(self.write_all(&plan.writes, new), self.report_finished(plan));
        if let Err(halt) = written {
            return self.recover(plan, halt);
        }
        self.count_as_applied(accepted());
        if plan.steps && !plan.writes.is_empty() {
            sleep(UPTAKE).await;
        }
        let taken = self.remove(&plan.removals).await?
            || !plan.writes.is_empty()
            || self.rematch(plan).await?;
        Ok(if taken { Step::Taken } else { Step::Idle })
    }

    /// Makes the writes one at a time, or the broker would lose track of queues. The `new` flows
    /// are recorded meanwhile, each ahead of its first write.
    async fn write_all<'p>(&self, writes: &'p [Write], new: Vec<usize>) -> Result<(), Halt<'p>> {
        let mut rest: HashMap<_, _> = new.into_iter().map(|at| (&self.flows[at].id, at)).collect();
        let batches: Vec<Vec<_>> = (writes.iter())
            .map(|write| write.flows.iter().filter_map(|id| rest.remove(id)).collect())
            .collect();
        let in_order = batches.concat().into_iter().chain(rest.into_values());

        // A permit for each flow that is recorded, as are all before it.
        let (recorded, halted) = (Semaphore::new(0), AtomicBool::new(false));
        let recording = self.record(in_order.take_while(|_| !halted.load(Relaxed)), &recorded);
        let writing = async {
            for (done, (write, batch)) in writes.iter().zip(&batches).enumerate() {
                let Ok(permits) = recorded.acquire_many(batch.len() as u32).await else { break };
                permits.forget();
                if done > 0 && Instant::now() > self.trusted_until {
                    return Err(Halt::OutOfTime);
                }
                self.write(&write.action).await.map_err(|error| Halt::Failed(write, error))?;
            }
            Ok(())
        };
        let writing = async {
            let written = writing.await;
            halted.store(written.is_err(), Relaxed);
            written
        };
        match join!(writing, recording) {
            (Ok(()), unrecorded) if !unrecorded.is_empty() => Err(Halt::Unrecorded(unrecorded)),
            (written, _) => written,
        }
    }

    /// The API server learns of an accepted spec before the broker does. Returns the flows that
    /// it has not learnt of. The first of those closes `progress`.
    async fn record(
        &self,
        positions: impl Iterator<Item = usize> + Send,
        progress: &Semaphore,
    ) -> BTreeSet<usize> {
        let each = async |at: usize| (at, self.worker.record_acceptance(&self.resources[at]).await);
        let (mut outcomes, mut unrecorded) = (concurrently(positions.map(each)), BTreeSet::new());
        while let Some((at, recorded)) = outcomes.next().await {
            if recorded {
                progress.add_permits(1);
            } else {
                progress.close();
                unrecorded.insert(at);
            }
        }
        unrecorded
    }

    fn count_as_applied(&mut self, positions: impl Iterator<Item = usize>) {
        for at in positions {
            self.flows[at].applied = self.flows[at].wanted.clone().ok();
        }
    }

    async fn write(&self, action: &WriteAction) -> Result<(), BrokerError> {
        let (context, vhost) = (&self.worker.context, &self.worker.key.vhost);
        context.mandate.exercise(self.broker.write(vhost, action)).await?;
        let deleted = matches!(action, WriteAction::Delete(_));
        tracing::info!(policy = action.policy_name(), deleted, "wrote a policy");
        Ok(())
    }

    /// Sets the flows at fault aside, so that the others can go on with the next plan.
    fn recover(&mut self, plan: &Plan, halt: Halt) -> Result<Step, BrokerError> {
        match halt {
            Halt::OutOfTime if plan.withdraws => {
                let verdicts = plan.verdicts.iter().zip(0..);
                let unwritten =
                    verdicts.filter(|(v, _)| v.accepted && !v.settled && v.policies.is_empty());
                let message = "waiting until another flow's settings are withdrawn";
                self.hold_back(unwritten.map(|(_, at)| at), message);
            }
            Halt::OutOfTime => return Ok(Step::CutShort),
            Halt::Unrecorded(positions) => {
                self.hold_back(positions, "waiting for the API server to record the change");
            }
            Halt::Failed(write, error @ BrokerError::Invalid(_)) if !write.flows.is_empty() => {
                self.set_aside(write, &error);
            }
            Halt::Failed(_, error) => return Err(error),
        }
        Ok(Step::Taken)
    }

    fn hold_back(&mut self, positions: impl IntoIterator<Item = usize>, message: &str) {
        let finding = self.worker.error(Reason::Progressing, message);
        for at in positions {
            self.flows[at].wanted = Err(vec![finding.clone()]);
        }
    }

    fn set_aside(&mut self, refused: &Write, error: &BrokerError) {
        let message =
            format!("its policy cannot be written, as {error}. Check extraDefinition and queues");
        let finding = self.worker.error(Reason::InvalidSpec, message);
        let entries = self.resources.iter().zip(&mut self.flows);
        for (resource, flow) in entries.filter(|(_, flow)| refused.flows.contains(&flow.id)) {
            let before = resource.to_flow().applied;
            let is_edit = flow.applied != before || before.is_none();
            if is_edit {
                let refusal = (resource.generation(), finding.clone(), Instant::now());
                self.worker.memory.refusals.insert(flow.id.clone(), refusal);
            }
            // With no spec at all, its members stay as they are.
            (flow.wanted, flow.applied) = (Err(vec![finding.clone()]), before.filter(|_| is_edit));
        }
    }

    /// Has the broker match its stale queues anew, once each. Returns whether there was a new one.
    async fn rematch(&mut self, plan: &Plan) -> Result<bool, BrokerError> {
        let Some(queue) = plan.stale.difference(&self.worker.memory.rematched).next() else {
            return Ok(false);
        };
        tracing::warn!(queue, "the broker has left a queue under the wrong policy");
        self.write(&plan::rematch(&self.owner)).await?;
        self.worker.memory.rematched.clone_from(&plan.stale);
        Ok(true)
    }

    async fn declare(&mut self, declarations: &[Declaration]) -> Result<(), BrokerError> {
        let (context, vhost) = (&self.worker.context, &self.worker.key.vhost);
        for Declaration { flow, object } in declarations {
            let Some(flow) =
                self.flows.iter_mut().find(|known| known.id == *flow && known.may_declare)
            else {
                continue;
            };
            match context.mandate.exercise(self.broker.declare(vhost, object)).await {
                Ok(()) => tracing::info!(flow = %flow.id, "declared the {object}"),
                Err(error @ BrokerError::Unreachable { .. }) => return Err(error),
                // It went again, or someone else declared it first: the next look shows which.
                Err(BrokerError::NotFound) => break,
                Err(BrokerError::Invalid(reason)) if reason.starts_with("inequivalent") => break,
                Err(error) => {
                    flow.may_declare = false;
                    let message = format!("the {object} is missing, and {error}");
                    let finding = Finding::new(Severity::Error, error.reason(), vhost, message);
                    self.more.entry(flow.id.clone()).or_default().push(finding);
                }
            }
        }
        Ok(())
    }

    /// Returns whether anything was removed. A leftover that stays does no harm.
    async fn remove(&self, objects: &[Object]) -> Result<bool, BrokerError> {
        let (context, vhost) = (&self.worker.context, &self.worker.key.vhost);
        let mut any = false;
        for object in objects {
            match context.mandate.exercise(self.broker.remove(vhost, object)).await {
                Ok(()) => {
                    tracing::info!("removed the unused {object}");
                    any = true;
                }
                Err(error @ BrokerError::Unreachable { .. }) => return Err(error),
                Err(error) => tracing::warn!(%error, "cannot remove the unused {object}"),
            }
        }
        Ok(any)
    }
}
