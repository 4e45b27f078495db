//! What the planner hands back: the writes, a verdict per flow, and each queue before and after.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Declaration, Flow, FlowId, Load, Mode, Object, Write,
    decide::{Decision, Outcome, Presence},
    encode::Tag,
    scaffold::{self, Removals},
};
use crate::model::{
    Backlog, Cause, Definition, Finding, Proof, QueueType, Reason, Route, Scope, Settings,
    Severity, Snapshot,
};

#[derive(Clone, Debug)]
pub struct Plan {
    /// To be declared first. The writes count on them, so plan again before making those.
    pub declarations: Vec<Declaration>,
    /// To be made in this order. It is safe to stop after any one, and never to skip one.
    pub writes: Vec<Write>,
    /// Parts of ladders that nothing uses any more.
    pub removals: Vec<Object>,
    /// One for each flow, in their order.
    pub verdicts: Vec<Verdict>,
    /// Each existing queue that a flow takes or leaves.
    pub queues: Vec<QueuePlan>,
    /// The writes take a killing setting out of force, which deserves a second look first.
    pub withdraws: bool,
    /// The writes are a stepping stone, which queues need a moment to take in.
    pub steps: bool,
    /// Residues, ladders or stale queues are on the broker, which a later plan will clear.
    pub has_leftovers: bool,
    /// Ladders are among them.
    pub has_unused_ladders: bool,
    /// The queues that the broker keeps under the wrong policy. Any write mends them.
    pub stale: BTreeSet<String>,
    /// The bindings that it depends on.
    pub consulted: Scope,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub id: FlowId,
    /// Its wanted spec is the one in force.
    pub accepted: bool,
    /// The broker has what was decided for it, and names the expected policy on each queue.
    pub settled: bool,
    /// The worst first. Those about temporary queues are with [`QueuePlan`] instead.
    pub findings: Vec<Finding>,
    /// The lasting queues that its spec in force takes, or else its wanted one, by name.
    pub queues: Vec<(String, QueueType)>,
    pub route: Option<Route>,
    /// The policies in which it has members, residues included.
    pub policies: BTreeSet<String>,
    /// How many messages are in the queue of its first error.
    pub at_stake: Option<u64>,
    pub load: Load,
}

impl Verdict {
    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }
}

#[derive(Clone, Debug)]
pub struct QueuePlan {
    pub name: String,
    pub backlog: Option<Backlog>,
    /// The flows that shape it, the lowest first. None if it is leaving.
    pub flows: Vec<FlowId>,
    pub before: Settings,
    pub after: Settings,
    /// The policy definition behind `after`.
    pub definition: Definition,
    /// The policy that the broker names for it now.
    pub policy: Option<String>,
    /// Where the messages of each cause that can kill there go, under what the flows ask for.
    pub proofs: Arc<BTreeMap<Cause, Proof>>,
    /// `Some` for a temporary queue: its findings, which no status shows and none blocks a flow.
    pub passing_findings: Option<Vec<Finding>>,
}

impl Plan {
    pub(super) fn new(
        decision: &Decision,
        declarations: Vec<Declaration>,
        writes: Vec<Write>,
        removals: Removals,
    ) -> Self {
        let outcomes = || decision.outcomes.iter().flatten();
        let lasting = || outcomes().filter(|o| o.subject.presence == Presence::Lasting);
        let mut tags = decision.scene.stored.members().map(|(_, member)| &member.tag);
        let judge = decision.judge();
        let subjects = decision.scene.subjects.iter();
        let suspects: Vec<_> = subjects.filter(|subject| judge.seems_stale(subject)).collect();
        let stale = suspects.iter().filter(|subject| judge.stays_stale(subject));
        let mut plan = Self {
            withdraws: !writes.is_empty()
                && lasting().any(|it| it.withdraws && !it.is_left_alone()),
            steps: lasting().any(|outcome| outcome.stepping_stone.is_some()),
            has_leftovers: removals.pending
                || !suspects.is_empty()
                || tags.any(|tag| matches!(tag, Tag::Left(_))),
            stale: stale.map(|subject| subject.queue.name.clone()).collect(),
            consulted: Scope::All,
            has_unused_ladders: removals.pending,
            verdicts: (0..decision.scene.flows.len()).map(|at| verdict(decision, at)).collect(),
            declarations,
            writes,
            removals: removals.due,
            queues: Vec::new(),
        };
        for outcome in outcomes().filter(|outcome| outcome.subject.exists()) {
            plan.add_queue(decision, outcome);
        }
        plan.add_members(decision);
        for verdict in &mut plan.verdicts {
            verdict.findings.sort_unstable();
            verdict.findings.dedup();
            let error = verdict.findings.first().filter(|finding| finding.is_error());
            let queue = error.and_then(|error| decision.scene.router.queue(error.queue.as_ref()?));
            verdict.at_stake = queue.and_then(|queue| Some(queue.backlog?.total()));
        }
        plan.consulted = decision.scene.router.consulted();
        plan
    }

    /// Whether it has nothing to do to the broker.
    pub fn is_settled(&self) -> bool {
        self.declarations.is_empty() && self.writes.is_empty() && self.removals.is_empty()
    }

    fn add_queue(&mut self, decision: &Decision, outcome: &Outcome) {
        let (scene, subject) = (decision.scene, outcome.subject);
        let shadow = subject.foreign.first().filter(|_| outcome.layers.shadowed);
        let [current, target] = [outcome.current.definition(), &outcome.target]
            .map(|own| shadow.map_or(own, |policy| &policy.definition));
        let before = scene.settings(subject, current);
        let after =
            if current == target { before.clone() } else { scene.settings(subject, target) };
        let advice = decision.judge().advise(outcome, &before, &after);
        let findings = outcome.findings.iter().cloned().chain(advice);

        let mut passing_findings = None;
        if subject.presence == Presence::Temporary {
            let softened =
                |f: Finding| Finding { severity: f.severity.max(Severity::Warning), ..f };
            passing_findings = Some(findings.map(|(_, finding)| softened(finding)).collect());
        } else {
            findings.for_each(|(flow, finding)| self.verdicts[flow].findings.push(finding));
            for claim in &outcome.layers.claims {
                let verdict = &mut self.verdicts[claim.position];
                verdict.settled &= outcome.is_in_force();
                verdict.load.add(&subject.queue.backlog.unwrap_or_default(), &after);
                let mut own = outcome.errors().filter(|(flow, _)| *flow == claim.position);
                verdict.load.broken_routes +=
                    u64::from(own.any(|(_, e)| e.reason.concerns_route()));
            }
        }
        self.queues.push(QueuePlan {
            name: subject.queue.name.clone(),
            backlog: subject.queue.backlog,
            flows: outcome.layers.claims.iter().map(|claim| claim.flow.id.clone()).collect(),
            before,
            after,
            definition: target.clone(),
            policy: subject.queue.policy.clone(),
            proofs: outcome.proofs.clone(),
            passing_findings,
        });
    }

    fn add_members(&mut self, decision: &Decision) {
        let scene = decision.scene;
        for (shard, member) in scene.stored.members() {
            if let Some(flow) = member.tag.flow().and_then(|id| scene.flow_position(id)) {
                self.verdicts[flow].policies.insert(shard.policy.name.clone());
            }
        }
        let writing = self.writes.iter().flat_map(|write| &write.flows);
        for id in writing.chain(self.declarations.iter().map(|declaration| &declaration.flow)) {
            if let Some(flow) = scene.flow_position(id) {
                self.verdicts[flow].settled = false;
            }
        }
    }

    /// Does to the planner's input what the operator and the broker would do with this step.
    pub fn apply_to(&self, flows: &mut [Flow], snapshot: &mut Snapshot) {
        for (flow, _) in flows.iter_mut().zip(&self.verdicts).filter(|(_, v)| v.accepted) {
            flow.applied = flow.wanted.clone().ok();
        }
        *snapshot = scaffold::project(snapshot, &self.declarations).into_owned();
        self.writes.iter().for_each(|write| write.apply_to(&mut snapshot.policies));
        self.removals.iter().for_each(|object| object.remove_from(snapshot));
        let queues: Vec<_> = snapshot.queues.iter().collect();
        let ranked = crate::model::rank(&snapshot.policies, &queues, snapshot.version);
        let winners: Vec<_> =
            ranked.iter().map(|all| all.first().map(|p| p.name.clone())).collect();
        snapshot.queues.iter_mut().zip(winners).for_each(|(queue, name)| queue.policy = name);
    }

    /// Adds a later step of the same change.
    pub(super) fn extend(&mut self, later: &Self) {
        self.declarations.extend_from_slice(&later.declarations);
        self.writes.extend_from_slice(&later.writes);
        self.removals.extend_from_slice(&later.removals);
        for (verdict, later) in self.verdicts.iter_mut().zip(&later.verdicts) {
            verdict.policies.clone_from(&later.policies);
        }
        let later: HashMap<_, _> = later.queues.iter().map(|queue| (&queue.name, queue)).collect();
        for queue in &mut self.queues {
            if let Some(later) = later.get(&queue.name) {
                *queue = QueuePlan { before: queue.before.clone(), ..(*later).clone() };
            }
        }
    }
}

/// A flow's verdict, but for what its queues and members add.
fn verdict(decision: &Decision, position: usize) -> Verdict {
    let (scene, judge) = (decision.scene, decision.judge());
    let flow = &scene.flows[position];
    let in_force = decision.in_force.0[position].map(|id| &scene.claims[id]);
    let shown = in_force.or(scene.wanted.0[position].map(|id| &scene.claims[id]));
    let lasting = shown.into_iter().flat_map(|claim| scene.lasting(claim));
    let lasting: Vec<_> = lasting.map(|at| (&scene.subjects[at], &decision.outcomes[at])).collect();
    let mut queues: Vec<_> =
        lasting.iter().map(|(s, _)| (s.queue.name.clone(), s.queue.kind)).collect();
    queues.sort_unstable();

    let mut findings = decision.refusals[position].clone();
    findings.extend(in_force.into_iter().flat_map(|claim| judge.overall_errors(claim)));
    if flow.mode != Mode::Deleting {
        findings.extend(flow.wanted.as_ref().err().into_iter().flatten().cloned());
    }
    if in_force.is_some() && queues.is_empty() {
        let message = "no queue matches yet; each is taken as it is declared".into();
        findings.push(scene.finding(Severity::Note, Reason::NoQueuesYet, message));
    }

    let route = in_force.and_then(|claim| {
        let outcomes = lasting.iter().filter_map(|(_, outcome)| outcome.as_ref());
        let routes = outcomes.filter_map(|outcome| outcome.proofs.values().flatten().next());
        let mut route = match routes.min_by_key(|route| &route.exchange) {
            Some(route) => Route::clone(route),
            None if queues.is_empty() => Route::clone(&*judge.prove_without_queues(claim)?.ok()?),
            None => return None,
        };
        // A tap that comes and goes is no part of the route.
        route.destinations.retain(|name| scene.router.queue(name).is_some_and(|q| !q.temporary));
        if let Some(expected) = claim.spec.dead_letter_queue() {
            route.destinations = [expected.into()].into();
        }
        if let Some(own) = claim.spec.dead_letter.as_ref().filter(|_| claim.spec.creates()) {
            route.exchange.clone_from(&own.exchange);
        }
        Some(route)
    });
    let mut load = in_force.map(|claim| Load::of(claim.spec)).unwrap_or_default();
    let destinations = route.iter().flat_map(|route| &route.destinations).map(String::as_str);
    let expected = in_force.and_then(|claim| claim.spec.dead_letter_queue());
    let destinations: BTreeSet<_> = destinations.chain(expected).collect();
    let depths = destinations.iter().filter_map(|name| scene.router.queue(name)?.backlog);
    load.dead_letters = depths.map(|backlog| backlog.total()).reduce(|a, b| a + b);
    Verdict {
        id: flow.id.clone(),
        accepted: in_force.is_some_and(|claim| flow.wanted.as_deref() == Ok(claim.spec)),
        settled: true,
        findings,
        queues,
        route,
        policies: BTreeSet::new(),
        at_stake: None,
        load,
    }
}
