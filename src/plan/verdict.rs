//! How one flow stands in a plan.

use std::collections::BTreeSet;

use super::{
    FlowId, Load, Mode,
    admission::overall_errors,
    decision::Decision,
    input::Revision,
    queue::{QueueDecision, QueuePlanner},
};
use crate::model::{Finding, QueueType, Reason, Route, Severity};

#[derive(Clone, Debug)]
pub struct Verdict {
    pub id: FlowId,
    /// Its wanted spec is the one in force.
    pub accepted: bool,
    /// The broker has what was decided for it, and names the expected policy on each queue.
    pub settled: bool,
    /// The worst first. Those about temporary queues are with [`QueuePlan`](super::QueuePlan).
    pub findings: Vec<Finding>,
    /// The lasting queues that its spec in force takes, or else its wanted one, by name.
    pub queues: Vec<(String, QueueType)>,
    pub route: Option<Route>,
    /// The policies in which it has members, those of draining queues included.
    pub policies: BTreeSet<String>,
    /// How many messages are in the queue of its first error.
    pub at_stake: Option<u64>,
    pub load: Load,
}

impl Verdict {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    pub(super) fn add(&mut self, finding: Finding) {
        if let Err(at) = self.findings.binary_search(&finding) {
            self.findings.insert(at, finding);
        }
    }

    /// The verdict of the flow at `position`, but for what its queues and members add.
    pub(super) fn new(decision: &Decision, planner: &QueuePlanner, position: usize) -> Self {
        let input = decision.input;
        let flow = &input.request.flows[position];
        let in_force = decision.in_force.0[position].map(|id| &input.revisions[id]);
        let shown = in_force.or(input.wanted.0[position].map(|id| &input.revisions[id]));
        let is_spared = |at: usize| {
            let mut findings = decision.queues[at].iter().flat_map(QueueDecision::findings);
            findings
                .any(|(flow, it)| *flow == position && it.reason == Reason::DeadLetterQueueSpared)
        };
        let lasting = shown.into_iter().flat_map(|revision| input.lasting(revision));
        let lasting: Vec<_> = lasting.filter(|&at| !is_spared(at)).collect();
        let queues = lasting.iter().map(|&at| &input.queues[at].queue);
        let mut queues: Vec<_> = queues.map(|queue| (queue.name.clone(), queue.kind)).collect();
        queues.sort_unstable();

        let mut findings = decision.refusals.get(&position).cloned().unwrap_or_default();
        findings
            .extend(in_force.into_iter().flat_map(|revision| overall_errors(planner, revision)));
        if flow.mode != Mode::Deleting {
            findings.extend(flow.wanted.as_ref().err().into_iter().flatten().cloned());
        }
        if in_force.is_some() && queues.is_empty() {
            let message = "no queue matches yet; each is taken as it is declared".into();
            findings.push(input.finding(Severity::Note, Reason::NoQueuesYet, message));
        }

        let has_layer = |&at: &usize| {
            let mut revisions = decision.queues[at].iter().flat_map(|it| &it.layers.revisions);
            revisions.any(|revision| revision.position == position)
        };
        let route = in_force.and_then(|revision| route(decision, planner, revision, &lasting));
        let mut load = in_force.map(|revision| Load::of(revision.spec)).unwrap_or_default();
        let destinations = route.iter().flat_map(|route| &route.destinations).map(String::as_str);
        let expected = in_force.and_then(|revision| revision.spec.dead_letter_queue());
        let destinations: BTreeSet<_> = destinations.chain(expected).collect();
        let depths = destinations.iter().filter_map(|name| input.router.queue(name)?.backlog);
        load.dead_letters = depths.map(|backlog| backlog.total()).reduce(|a, b| a + b);
        Self {
            id: flow.id.clone(),
            accepted: in_force.is_some_and(|revision| flow.wanted.as_deref() == Ok(revision.spec)),
            settled: flow.mode != Mode::Suspended || lasting.iter().all(has_layer),
            findings,
            queues,
            route,
            policies: BTreeSet::new(),
            at_stake: None,
            load,
        }
    }
}

/// The route to show for a flow: its own, or else that of one of its queues.
fn route(
    decision: &Decision,
    planner: &QueuePlanner,
    revision: &Revision,
    lasting: &[usize],
) -> Option<Route> {
    let decided = lasting.iter().filter_map(|&at| decision.queues[at].as_ref());
    let routes = decided.filter_map(|it| {
        Some((it.queue.has_own_route(), it.proven.proofs.values().flatten().next()?))
    });
    let (is_by_argument, mut route) =
        match routes.min_by_key(|(own, route)| (*own, &route.exchange)) {
            Some((own, route)) => (own, Route::clone(route)),
            None if lasting.is_empty() => {
                (false, Route::clone(&*planner.prove_without_queues(revision)?.ok()?))
            }
            None => return None,
        };
    // A tap that comes and goes is no part of the route.
    let router = &decision.input.router;
    route.destinations.retain(|name| router.queue(name).is_some_and(|queue| !queue.temporary));
    if let Some(own) = revision.spec.dead_letter.as_ref().filter(|_| !is_by_argument) {
        if let Some(expected) = revision.spec.dead_letter_queue() {
            route.destinations = [expected.into()].into();
        }
        if revision.spec.creates() {
            route.exchange.clone_from(&own.exchange);
        }
    }
    Some(route)
}
