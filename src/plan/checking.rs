//! Putting a decision's writes to the gate, until it passes them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    FlowId, Timer,
    decision::Decision,
    encode::{self, Proposal, Tag},
    members::{Held, Hold, members},
};
use crate::{
    gate::{CheckedWrite, Gate, Refusal},
    model::{Queue, Write},
};

/// How often the writes are planned again without the queues that were refused.
const MAX_ROUNDS: usize = 6;
/// Up to this many held queues are each tried once more.
const MAX_RETRIED: usize = 8;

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
    let (mut proposals, mut round) = (propose(&held), 0);
    let mut writes = loop {
        round += 1;
        proposals = match check_proposals(decision, &proposals) {
            Ok(writes) => break writes,
            Err(refusals) if hold(&mut held, decision, &refusals) && round <= MAX_ROUNDS => {
                propose(&held)
            }
            Err(refusals) => without(proposals, &refusals),
        };
    };
    // Of two changes that do harm only together, both are refused, and one can go ahead.
    let doubtful = held.keys().filter(|_| (2..=MAX_RETRIED).contains(&held.len()));
    for queue in Vec::from_iter(doubtful.cloned()) {
        let hold = held.remove(&queue);
        match check_proposals(decision, &propose(&held)) {
            Ok(more) => writes = more,
            Err(_) => held.extend(hold.map(|hold| (queue, hold))),
        }
    }
    (writes, held)
}

/// Returns whether that changes what would be proposed.
fn hold(held: &mut Held, decision: &Decision, refusals: &[Refusal]) -> bool {
    let input = decision.input;
    let is_tied = |name: &str| {
        let decided =
            input.router.queue(name).and_then(|it| decision.queues[input.position(it)].as_ref());
        decided.is_some_and(|it| it.current.ties_with_foreign())
    };
    let causes = refusals.iter().rev().filter_map(|it| Some((it.queue.as_ref()?, &it.cause)));
    let mut holds_more = false;
    for (queue, cause) in BTreeMap::from_iter(causes) {
        match held.get_mut(queue) {
            None => drop(
                held.insert(queue.clone(), Hold { cause: cause.clone(), keeps_members: false }),
            ),
            Some(hold) if !hold.keeps_members && is_tied(queue) => hold.keeps_members = true,
            Some(_) => continue,
        }
        holds_more = true;
    }
    holds_more
}

fn check_proposals(
    decision: &Decision,
    proposals: &[Proposal],
) -> Result<Vec<PlannedWrite>, Vec<Refusal>> {
    let writes: Vec<_> = proposals.iter().map(|proposal| proposal.write.clone()).collect();
    let checked = check(decision, &writes)?.into_iter().zip(proposals);
    Ok(checked.map(|(checked, it)| PlannedWrite { checked, flows: it.flows.clone() }).collect())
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
