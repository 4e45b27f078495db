//! A whole change, played on a copy.

use std::collections::HashMap;

use super::{Flow, Owner, Plan, QueuePlan, RESCUE_LIMIT, Rejections, Request, Timers, plan};
use crate::model::{Backlog, Snapshot};

/// More steps than any change takes, unless someone else keeps writing.
pub const MAX_STEPS: usize = 10;

/// What [`plan`] comes to over all its steps. Nothing is waited for, and where the source has no
/// counts at all, the queues are taken to be empty.
///
/// Returns one plan for the whole change, and the snapshot as it would be afterwards.
pub fn preview(owner: &Owner, flows: &[Flow], snapshot: &Snapshot) -> (Plan, Snapshot) {
    let (mut flows, mut snapshot) = (flows.to_vec(), snapshot.clone());
    let has_counts = snapshot.queues.iter().any(|queue| queue.backlog.is_some());
    if !has_counts {
        snapshot.queues.iter_mut().for_each(|queue| queue.backlog = Some(Backlog::default()));
    }
    snapshot.match_policies();
    let (timers, rejections) = (&Timers::all_elapsed(), &Rejections::default());
    let mut step = || {
        let mut step = plan(Request {
            owner,
            flows: &flows,
            snapshot: &snapshot,
            timers,
            rejections,
            rescue_limit: RESCUE_LIMIT,
        });
        step.apply_to(&mut flows, &mut snapshot);
        // The writes of a step that declares are not made.
        if !step.declarations.is_empty() {
            (step.writes, step.removals, step.queues) = Default::default();
        }
        step
    };
    let mut whole = step();
    let mut is_settled = whole.is_settled();
    for _ in 0..MAX_STEPS {
        if is_settled {
            break;
        }
        let later = step();
        is_settled = later.is_settled();
        whole = joined(whole, later);
    }
    if !has_counts {
        whole.queues.iter_mut().for_each(|queue| queue.backlog = None);
    }
    (whole, snapshot)
}

/// The later step has the last word, but for what only the earlier one knows.
fn joined(mut earlier: Plan, mut later: Plan) -> Plan {
    later.declarations.splice(..0, earlier.declarations);
    later.writes.splice(..0, earlier.writes);
    later.removals.splice(..0, earlier.removals);
    for (verdict, earlier) in later.verdicts.iter_mut().zip(earlier.verdicts) {
        let passing = earlier.findings.into_iter().filter(|it| it.reason.concerns_transition());
        passing.for_each(|finding| verdict.add(finding));
    }
    let mut known: HashMap<_, _> =
        earlier.queues.iter().map(|it| it.name.clone()).zip(0..).collect();
    for queue in later.queues.drain(..) {
        match known.remove(&queue.name) {
            Some(at) => {
                let before = earlier.queues[at].before.clone();
                earlier.queues[at] = QueuePlan { before, ..queue };
            }
            None => earlier.queues.push(queue),
        }
    }
    Plan { queues: earlier.queues, ..later }
}
