//! Accepting or refusing each new or edited spec, as a whole.

use std::collections::{BTreeSet, HashSet};

use super::{Claim, InForce, Judge, Outcome, Scene};
use crate::{
    model::{Cause, Finding, Reason, Severity},
    plan::Patience,
};

pub struct Admission<'a> {
    pub in_force: InForce,
    /// For each flow, why its wanted spec is not in force.
    pub refusals: Vec<Vec<Finding>>,
    /// Those of the last trial that passed, in the subjects' order. They need not be found again.
    pub outcomes: Outcomes<'a>,
}

type Outcomes<'a> = Vec<(usize, Outcome<'a>)>;

/// Each spec is tried against those accepted so far, so a bad one cannot hold up a good one.
pub fn admit<'a>(scene: &'a Scene<'a>, patience: &'a Patience) -> Admission<'a> {
    let mut in_force = scene.applied.clone();
    let (mut refusals, mut outcomes) = (vec![Vec::new(); scene.flows.len()], Vec::new());
    let mut waiting: Vec<_> = scene.wanted.claims(scene).filter(|c| !in_force.holds(c)).collect();
    waiting.sort_by_key(|claim| (claim.spec.priority, claim.position));
    loop {
        let before = waiting.len();
        waiting.retain(|claim| {
            match try_claim(scene, patience, &mut in_force, claim) {
                Ok(found) => (outcomes, refusals[claim.position]) = (found, Vec::new()),
                Err(errors) => refusals[claim.position] = errors,
            }
            !refusals[claim.position].is_empty()
        });
        // One that was accepted may give the route that another one lacked.
        if waiting.len() == before {
            return Admission { in_force, refusals, outcomes };
        }
    }
}

/// Puts `claim` in force, unless it adds errors.
fn try_claim<'a>(
    scene: &'a Scene<'a>,
    patience: &'a Patience,
    in_force: &mut InForce,
    claim: &Claim,
) -> Result<Outcomes<'a>, Vec<Finding>> {
    let old = in_force.0[claim.position];
    let both = old.into_iter().chain([claim.id]);
    let touched: BTreeSet<_> = both.flat_map(|id| scene.lasting(&scene.claims[id])).collect();

    let mut try_under = |id: Option<usize>| {
        in_force.0[claim.position] = id;
        let judge = Judge::new(scene, in_force, patience);
        let outcome = |&at: &usize| Some((at, judge.outcome(&scene.subjects[at])?));
        let outcomes: Outcomes = touched.iter().filter_map(outcome).collect();
        let on_queues = outcomes.iter().flat_map(|(_, outcome)| outcome.errors().cloned());
        let overall = id.into_iter().flat_map(|id| judge.overall_errors(&scene.claims[id]));
        let mut errors: Vec<_> = on_queues.chain(overall.map(|e| (claim.position, e))).collect();
        errors.retain(|(flow, finding)| blocks(finding, *flow == claim.position));
        (outcomes, errors)
    };
    let (outcomes, mut added) = try_under(Some(claim.id));
    if !added.is_empty() {
        // A failure that was already there blocks no edit.
        let key =
            |(flow, finding): &(usize, Finding)| (*flow, finding.reason, finding.queue.clone());
        let known: HashSet<_> = try_under(old).1.iter().map(key).collect();
        added.retain(|error| !known.contains(&key(error)));
    }
    if added.is_empty() {
        in_force.0[claim.position] = Some(claim.id);
        return Ok(outcomes);
    }
    in_force.0[claim.position] = old;

    let told = added.into_iter().map(|(flow, finding)| match flow == claim.position {
        true => finding,
        false => {
            let message = format!("for the flow {}, {}", scene.flows[flow].id, finding.message);
            Finding { message, ..finding }
        }
    });
    Err(told.collect())
}

fn blocks(error: &Finding, own: bool) -> bool {
    match error.reason {
        // Refusing `never` would leave the inherited TTL in force on its other queues.
        Reason::NeverExpireViolated => false,
        Reason::ApprovalRequired | Reason::Progressing => true,
        reason => own || reason.concerns_route(),
    }
}

impl Judge<'_, '_> {
    /// The errors of a claim that concern no one queue.
    pub fn overall_errors(&self, claim: &Claim) -> Vec<Finding> {
        let error = |reason, message| self.scene.finding(Severity::Error, reason, message);
        let mut errors = Vec::new();
        if let Some(runaway) = &claim.runaway {
            errors.push(error(Reason::InvalidSpec, format!("a pattern in queues {runaway}")));
        }
        let all_discarded = Cause::DEAD_LETTERED.iter().all(|c| claim.spec.discard.contains(c));
        if self.scene.lasting(claim).next().is_none()
            && !all_discarded
            && let Some(Err(failure)) = self.prove_without_queues(claim)
        {
            errors.push(error(failure.reason(), failure.to_string()));
        }
        errors
    }
}
