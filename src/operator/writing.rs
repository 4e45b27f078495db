//! Making a plan's writes, each after the API server has learnt of the specs that shape it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use futures::StreamExt;
use tokio::{sync::mpsc, time::timeout_at};

use super::{
    executor::Executor,
    observer::Look,
    reporter::{Reporter, concurrently},
};
use crate::{
    api::FlowExpiration,
    broker::{BrokerError, Management},
    plan::{Flow, Plan, PlannedWrite},
};

/// Why a plan's writes were not all made.
pub enum Halt<'p> {
    OutOfTime,
    /// The positions of flows that the API server did not record.
    Unrecorded(BTreeSet<usize>),
    Failed(&'p PlannedWrite, BrokerError),
}

/// Flows are recorded while earlier flows' policies are being written: one after the other, a cold
/// start of 400 flows takes half as long again. Each flow that is recorded counts as applied.
pub async fn record_and_write<'p>(
    executor: &Executor,
    broker: &Management,
    look: &'p Look<Plan>,
    resources: &[Arc<FlowExpiration>],
    flows: &mut [Flow],
) -> Result<(), Halt<'p>> {
    let batches = batches(&look.plan, flows);
    let reporter = Reporter(executor.vhost.clone());
    let (done, mut outcomes) = mpsc::unbounded_channel();
    let recording = async {
        let record = async |at: usize| reporter.record_acceptance(&resources[at]).await;
        let in_order = concurrently(batches.concat().into_iter().map(record));
        in_order.for_each(async |is_recorded| _ = done.send(is_recorded)).await;
        std::future::pending().await
    };
    let writing = async {
        let mut has_progressed = false;
        for (position, batch) in batches.iter().enumerate() {
            let mut unrecorded = BTreeSet::new();
            for &at in batch {
                match timeout_at(look.trusted_until.into(), outcomes.recv()).await {
                    Ok(Some(true)) => {
                        has_progressed |= !resources[at].has_finalizer()
                            || flows[at].applied != flows[at].wanted.clone().ok()
                    }
                    Err(_) if has_progressed => return Err(Halt::OutOfTime),
                    _ => drop(unrecorded.insert(at)),
                }
            }
            if !unrecorded.is_empty() {
                return Err(Halt::Unrecorded(unrecorded));
            }
            if position == 0 {
                batch.iter().for_each(|&at| flows[at].applied = flows[at].wanted.clone().ok());
            } else if let Some(planned) = look.plan.writes.get(position - 1) {
                let is_stale =
                    Instant::now() > look.trusted_until || executor.vhost.alarm.is_raised();
                if position > 1 && is_stale {
                    return Err(Halt::OutOfTime);
                }
                executor
                    .write(broker, &planned.checked)
                    .await
                    .map_err(|error| Halt::Failed(planned, error))?;
                has_progressed = true;
            }
        }
        batches.iter().flatten().for_each(|&at| flows[at].applied = flows[at].wanted.clone().ok());
        Ok(())
    };
    // A record that is dropped halfway is made again, or shows in the watch.
    tokio::select! { written = writing => written, never = recording => never }
}

/// The accepted flows to record: ahead of all writes, then ahead of each write, then the rest.
///
/// A flow may shape the members of higher ones. A new one with none above it shapes only its own.
fn batches(plan: &Plan, flows: &[Flow]) -> Vec<Vec<usize>> {
    let top = flows.iter().flat_map(Flow::specs).map(|spec| spec.priority).max();
    let accepted = (0..flows.len()).filter(|&at| plan.verdicts[at].accepted);
    let (new, ahead): (Vec<_>, _) = accepted.partition(|&at| {
        flows[at].applied.is_none() && flows[at].specs().all(|spec| Some(spec.priority) == top)
    });
    let mut rest: HashMap<_, _> = new.into_iter().map(|at| (&flows[at].id, at)).collect();
    let mut batches = vec![ahead];
    let of_write =
        |write: &PlannedWrite| write.flows.iter().filter_map(|id| rest.remove(id)).collect();
    batches.extend(plan.writes.iter().map(of_write));
    batches.push(rest.into_values().collect());
    batches
}
