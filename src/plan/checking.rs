//! Putting a decision's writes to the gate, until it passes them.

use std::collections::{BTreeSet, HashSet};

use super::{
    FlowId, Timer,
    decision::Decision,
    encode::{self, Proposal, Tag},
    members::{Held, members},
};
use crate::{
    gate::{CheckedWrite, Gate, Refusal},
    model::{Queue, Write},
};

/// How often the writes are planned again without the queues that were refused.
const MAX_ROUNDS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedWrite {
    pub checked: CheckedWrite,
    /// The flows whose members it adds, removes or restores.
    pub flows: BTreeSet<FlowId>,
}

impl PlannedWrite {
    pub fn write(&self) -> &Write {
        self.checked.write()
    }
}

/// The writes that make queues safer, and no others. They rest on accepted specs and on objects
/// that exist, so they need not wait for the API server or for a declaration.
#[derive(Clone, Debug, Default)]
pub struct Urgent {
    pub writes: Vec<PlannedWrite>,
    /// They take a killing setting out of force, which deserves a second look first.
    pub withdraws: bool,
}

/// The writes that put `decision` in force on every queue but the held ones. With `only`, members
/// with other tags stay as they are.
pub fn policy_writes(
    decision: &Decision,
    only: Option<&HashSet<Tag>>,
) -> (Vec<PlannedWrite>, Held) {
    let (input, mut held) = (decision.input, Held::new());
    let propose =
        |held: &Held| encode::writes(input.request, input.stored, members(decision, held), only);
    let mut proposals = propose(&held);
    for round in 1.. {
        let writes: Vec<_> = proposals.iter().map(|proposal| proposal.write.clone()).collect();
        let refusals = match check(decision, &writes) {
            Err(refusals) => refusals,
            Ok(checked) => {
                let planned = checked.into_iter().zip(proposals);
                return (
                    planned
                        .map(|(checked, it)| PlannedWrite { checked, flows: it.flows })
                        .collect(),
                    held,
                );
            }
        };
        let before = held.len();
        for refusal in &refusals {
            refusal.queue.iter().for_each(|queue| {
                held.entry(queue.clone()).or_insert_with(|| refusal.cause.clone());
            });
        }
        proposals = match held.len() > before && round <= MAX_ROUNDS {
            true => propose(&held),
            false => without(proposals, &refusals),
        };
    }
    unreachable!("each round holds a queue or drops a write")
}

/// Those of `writes` that the gate passes. None of them may depend on another.
pub fn each_that_passes(decision: &Decision, mut writes: Vec<Write>) -> Vec<CheckedWrite> {
    loop {
        match check(decision, &writes) {
            Ok(checked) => return checked,
            Err(refusals) => drop(writes.remove(refusals[0].write)),
        }
    }
}

fn check(decision: &Decision, writes: &[Write]) -> Result<Vec<CheckedWrite>, Vec<Refusal>> {
    let (input, planner) = (decision.input, decision.planner());
    let waiver_of = |queue: &Queue| {
        let at = input.position(queue);
        let mut waiver = match &decision.queues[at] {
            Some(decided) => planner.waiver(decided.queue, &decided.layers),
            None => planner.waiver(&input.queues[at], &planner.layers(&input.queues[at])),
        };
        waiver.counts_are_fresh |= input.request.timers.has_elapsed(&Timer::unused_queue(queue));
        waiver
    };
    Gate { snapshot: input.request.snapshot, router: &input.router, waiver_of: &waiver_of }
        .check(writes)
}

/// The last resort: drops the refused writes, and the later ones that count on them.
fn without(mut proposals: Vec<Proposal>, refusals: &[Refusal]) -> Vec<Proposal> {
    // Of two members that tie, the second may be the one that has to go first.
    if proposals[refusals[0].write].is_removal {
        proposals.remove(refusals[0].write);
        return proposals;
    }
    let refused: HashSet<_> = refusals.iter().map(|refusal| refusal.write).collect();
    let (mut flows, mut policies, mut kept) = (BTreeSet::new(), HashSet::new(), Vec::new());
    for (at, proposal) in proposals.into_iter().enumerate() {
        let name = proposal.write.name().to_owned();
        if refused.contains(&at) || policies.contains(&name) || !flows.is_disjoint(&proposal.flows)
        {
            flows.extend(proposal.flows);
            policies.insert(name);
        } else {
            kept.push(proposal);
        }
    }
    kept
}
