//! Accepting or refusing each new or edited spec, as a whole.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    Timer,
    input::{InForce, PlanInput, Presence, Revision},
    queue::{QueueDecision, QueuePlanner},
};
use crate::model::{Cause, Finding, Reason, Severity};

/// By flow, why its wanted spec is not in force.
pub type Refusals = BTreeMap<usize, Vec<Finding>>;

pub struct Admission<'a> {
    pub in_force: InForce,
    pub refusals: Refusals,
    /// Those that refused specs are waiting for.
    pub timers: Vec<Timer>,
    /// By position, from the last trial that passed. They need not be made again.
    pub decisions: BTreeMap<usize, QueueDecision<'a>>,
}

struct Trial<'a> {
    decisions: BTreeMap<usize, QueueDecision<'a>>,
    /// Each with the position of the flow that has it.
    errors: Vec<(usize, Finding)>,
}

impl<'a> Admission<'a> {
    /// Only the specs that have been accepted before.
    pub fn applied_only(input: &PlanInput) -> Self {
        let (refusals, timers, decisions) = Default::default();
        Self { in_force: input.applied.clone(), refusals, timers, decisions }
    }

    /// Each spec is tried against those accepted so far, so a bad one cannot hold up a good one.
    /// The flows in `refused` are not tried again.
    pub fn new(input: &'a PlanInput<'a>, refused: &Refusals) -> Self {
        let mut admission = Self { refusals: refused.clone(), ..Self::applied_only(input) };
        let mut waiting: Vec<_> = input.each(&input.wanted).collect();
        waiting.retain(|it| !input.applied.has(it) && !refused.contains_key(&it.position));
        waiting.sort_by_key(|revision| (revision.spec.priority, revision.position));
        loop {
            let before = waiting.len();
            admission.timers.clear();
            waiting.retain(|revision| !admission.admit(input, revision));
            // One that was accepted may give the route that another one lacked.
            if waiting.len() == before {
                return admission;
            }
        }
    }

    /// Puts `revision` in force, unless it adds errors.
    fn admit(&mut self, input: &'a PlanInput<'a>, revision: &Revision) -> bool {
        let (flow, old) = (revision.position, self.in_force.0[revision.position]);
        let touched = touched(input, old.into_iter().chain([revision.id]));
        let mut try_under = |id: Option<usize>| {
            self.in_force.0[flow] = id;
            Trial::run(&QueuePlanner::new(input, &self.in_force), &touched, flow)
        };
        let Trial { decisions, errors: mut added } = try_under(Some(revision.id));
        if !added.is_empty() {
            // A failure that was already there blocks no edit.
            let key = |(flow, error): &(usize, Finding)| (*flow, error.reason, error.queue.clone());
            let known: HashSet<_> = try_under(old).errors.iter().map(key).collect();
            // But the net would put the edit in force, and it is no route.
            let is_rescued = |(other, error): &(usize, Finding)| {
                let queue = error.queue.as_ref().and_then(|name| input.router.queue(name));
                let decision = queue.and_then(|queue| decisions.get(&input.position(queue)));
                *other == flow
                    && error.reason.concerns_route()
                    && decision.is_some_and(|it| !it.proven.rescued.is_empty())
            };
            added.retain(|error| !known.contains(&key(error)) || is_rescued(error));
        }
        if added.is_empty() {
            self.in_force.0[flow] = Some(revision.id);
            self.refusals.remove(&flow);
            self.decisions = decisions;
            return true;
        }
        self.timers.extend(decisions.into_values().flat_map(|it| it.transition.timers));
        let told = added.into_iter().map(|(other, error)| match other == flow {
            true => error,
            false => {
                let message =
                    format!("for the flow {}, {}", input.request.flows[other].id, error.message);
                Finding { message, ..error }
            }
        });
        self.refusals.insert(flow, told.collect());
        false
    }
}

impl<'a> Trial<'a> {
    fn run(planner: &QueuePlanner<'a, '_>, touched: &BTreeSet<usize>, flow: usize) -> Self {
        let input = planner.input;
        let decide = |&at: &usize| Some((at, planner.decide(&input.queues[at])?));
        let decisions: BTreeMap<_, _> = touched.iter().filter_map(decide).collect();
        let on_queues = decisions.values().flat_map(|decision| decision.errors().cloned());
        let revision = planner.in_force.0[flow].map(|id| &input.revisions[id]);
        let overall = revision.into_iter().flat_map(|revision| overall_errors(planner, revision));
        let mut errors: Vec<_> = on_queues.chain(overall.map(|error| (flow, error))).collect();
        errors.retain(|(other, error)| blocks(error, *other == flow));
        Self { decisions, errors }
    }
}

/// The lasting queues of these revisions, and those of other flows that exchange dead letters with
/// them. Two flows that are each sound can lose everything together.
fn touched(input: &PlanInput, revisions: impl Iterator<Item = usize>) -> BTreeSet<usize> {
    let mut touched = BTreeSet::new();
    for revision in revisions.map(|id| &input.revisions[id]) {
        for at in input.lasting(revision) {
            let queue = &*input.queues[at].queue;
            let routes = revision.spec.dead_letter.iter();
            let destinations = routes.flat_map(|route| {
                input.router.destinations_from(queue, &route.exchange, route.routing_key.as_deref())
            });
            let senders = input.senders.to(&input.router, &queue.name).map(|(sender, ..)| sender);
            touched.extend(destinations.chain(senders).map(|it| input.position(it)).chain([at]));
        }
    }
    let has_flow = |at: usize| !input.queues[at].revisions.is_empty();
    touched.retain(|&at| has_flow(at) && input.queues[at].presence == Presence::Lasting);
    touched
}

fn blocks(error: &Finding, own: bool) -> bool {
    match error.reason {
        // Refusing `never` would leave the inherited TTL in force on its other queues.
        Reason::NeverExpireViolated => false,
        Reason::ApprovalRequired | Reason::BacklogUnknown | Reason::Progressing => true,
        reason => own || reason.concerns_route(),
    }
}

/// The errors of a revision that concern no one queue.
pub fn overall_errors(planner: &QueuePlanner, revision: &Revision) -> Vec<Finding> {
    let input = planner.input;
    let error = |reason, message| input.finding(Severity::Error, reason, message);
    let mut errors = Vec::new();
    if let Some(runaway) = &revision.runaway {
        errors.push(error(Reason::InvalidSpec, format!("a pattern in queues {runaway}")));
    }
    for (key, value) in revision.spec.extra.iter() {
        if let Some(cause) = input.request.objection_to(key, value) {
            errors.push(error(
                Reason::InvalidSpec,
                format!("extraDefinition.{key} cannot be written, as {cause}"),
            ));
        }
    }
    errors.extend(input.gaps_of(revision).map(|gap| {
        let declaring =
            || error(Reason::Progressing, "its exchanges and queues are being declared".into());
        gap.obstacle.clone().unwrap_or_else(declaring)
    }));
    let all_discarded = Cause::DEAD_LETTERED.iter().all(|c| revision.spec.discard.contains(c));
    if input.lasting(revision).next().is_none()
        && !all_discarded
        && let Some(Err(failure)) = planner.prove_without_queues(revision)
    {
        errors.push(error(failure.reason(), failure.to_string()));
    }
    errors
}
