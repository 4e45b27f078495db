//! What the planner hands back: the writes, a verdict per flow, and each queue before and after.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Declaration, Flow, FlowId, PlannedWrite, State, Timer, Verdict, Watched,
    checking::Urgent,
    decision::Decision,
    encode::is_net,
    input::Presence,
    members::{Held, Hold},
    queue::{QueueDecision, QueuePlanner, advise},
};
use crate::{
    gate::CheckedWrite,
    model::{
        Backlog, Cause, Definition, Finding, Proof, Reason, Scope, Settings, Severity, Snapshot,
        Write,
    },
};

/// One step. Each of `urgent`, `declarations` and `writes` voids the others: plan again after it.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub urgent: Urgent,
    /// Repairs first, and none before what it refers to.
    pub declarations: Vec<Declaration>,
    /// To be made in this order. It is safe to stop after any one, and never to skip one.
    pub writes: Vec<PlannedWrite>,
    /// Parts of ladders that nothing uses any more.
    pub removals: Vec<CheckedWrite>,
    /// One for each flow, in their order.
    pub verdicts: Vec<Verdict>,
    /// Each existing queue that a flow takes or leaves.
    pub queues: Vec<QueuePlan>,
    /// Some writes are intermediate ones, which queues need a moment to take in.
    pub has_intermediates: bool,
    /// Some change waits for a backlog, which the broker's statistics may tell more about.
    pub wants_statistics: bool,
    pub has_unused_ladders: bool,
    /// The queues that the broker keeps under the wrong policy.
    pub stale: BTreeSet<String>,
    /// A write that changes nothing, and has the broker match those queues anew.
    pub rematch: Option<CheckedWrite>,
    /// To be kept running until the next plan.
    pub timers: Vec<Timer>,
    /// The bindings that it depends on.
    pub consulted: Scope,
    pub watched: Watched,
    /// Draining routes are on the broker, or queues that name the wrong policy.
    pub(super) has_leftover_policies: bool,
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
    /// The causes whose messages have no route, and end in the rescue queue.
    pub rescued: Vec<Cause>,
    /// The definition that the gate does not let it have, and why.
    pub held: Option<(Definition, String)>,
    /// `Some` for a temporary queue: its findings, which no status shows and none blocks a flow.
    pub passing_findings: Option<Vec<Finding>>,
}

impl Plan {
    pub(super) fn describe(
        decision: &Decision,
        held: &Held,
        declarations: Vec<Declaration>,
        writes: Vec<PlannedWrite>,
    ) -> Self {
        let (input, planner) = (decision.input, decision.planner());
        let positions = 0..input.request.flows.len();
        let mut plan = Self {
            declarations,
            writes,
            verdicts: positions.map(|at| Verdict::new(decision, &planner, at)).collect(),
            has_intermediates: decision.existing().any(|it| it.transition.intermediate.is_some()),
            wants_statistics: !decision.timers.is_empty(),
            timers: decision.timers.clone(),
            watched: Watched::of(decision),
            has_leftover_policies: input.stored.members().any(|(_, it)| it.tag.is_draining()),
            ..Self::default()
        };
        for queue in decision.existing() {
            plan.add_queue(&planner, queue, held.get(&queue.queue.queue.name));
        }
        plan.add_members(decision);
        plan.add_net(decision);
        plan.add_stale_queues(decision);
        for verdict in &mut plan.verdicts {
            verdict.findings.sort_unstable();
            verdict.findings.dedup();
            let error = verdict.findings.first().filter(|finding| finding.is_error());
            let queue = error.and_then(|error| input.router.queue(error.queue.as_ref()?));
            verdict.at_stake = queue.and_then(|queue| Some(queue.backlog?.total()));
        }
        plan
    }

    /// Whether it has nothing to do to the broker.
    pub fn is_settled(&self) -> bool {
        self.declarations.is_empty() && self.writes.is_empty() && self.removals.is_empty()
    }

    /// Whether the broker has anything that a later plan will clear, flows or no flows.
    pub fn has_leftovers(&self) -> bool {
        self.has_leftover_policies || self.has_unused_ladders
    }

    /// Does to the planner's input what the operator and the broker would do with this step.
    pub fn apply_to(&self, flows: &mut [Flow], snapshot: &mut Snapshot) {
        if self.declarations.is_empty() {
            for (flow, _) in flows.iter_mut().zip(&self.verdicts).filter(|(_, it)| it.accepted) {
                flow.applied = flow.wanted.clone().ok();
            }
            let writes = self.writes.iter().map(|planned| &planned.checked).chain(&self.removals);
            writes.for_each(|checked| checked.write().apply_to(snapshot));
        }
        self.declarations.iter().for_each(|it| it.object.clone().add_to(snapshot));
        snapshot.match_policies();
    }

    fn add_queue(&mut self, planner: &QueuePlanner, decided: &QueueDecision, held: Option<&Hold>) {
        let (input, queue, layers) = (planner.input, decided.queue, &decided.layers);
        let current = decided.current.definition();
        let kept = held.map(|hold| {
            if hold.keeps_members { current.clone() } else { planner.while_held(decided) }
        });
        let held = held.map(|hold| &hold.cause);
        let target = kept.as_ref().unwrap_or(&decided.transition.target);
        let [current, target] =
            [current, target].map(|own| layers.outranking().map_or(own, |it| &it.definition));
        let before = queue.settings(current);
        let after = if current == target { before.clone() } else { queue.settings(target) };

        let left = || input.flow_position(decided.current.tag()?.flow()?);
        let stall =
            held.zip(layers.top().map(|top| top.position).or_else(left)).map(|(cause, flow)| {
                let message =
                    format!("it is left as it is, since a change would lose messages: {cause}");
                (
                    flow,
                    input
                        .finding(Severity::Error, Reason::UnsafeWrite, message)
                        .on(&queue.queue.name),
                )
            });
        let advice = advise(planner, decided, &before, &after);
        let findings = decided.findings().cloned().chain(advice).chain(stall);

        if held.is_some() {
            self.timers.push(Timer::count(&queue.queue, &layers.definition));
        }
        let mut passing_findings = None;
        if queue.presence == Presence::Temporary {
            let softened =
                |f: Finding| Finding { severity: f.severity.max(Severity::Warning), ..f };
            passing_findings = Some(findings.map(|(_, finding)| softened(finding)).collect());
        } else {
            findings.for_each(|(flow, finding)| self.verdicts[flow].findings.push(finding));
            for revision in input.selecting(queue).filter(|it| planner.in_force.has(it)) {
                let is_spared =
                    layers.is_shielded && !layers.revisions.iter().any(|it| it.id == revision.id);
                if !is_spared {
                    self.verdicts[revision.position].load.add_settings(&before);
                }
            }
            if let Some(flow) = left().filter(|_| layers.top().is_none() && before.is_diverted()) {
                self.verdicts[flow].load.add_state(Some(State::Diverted));
            }
            for revision in &layers.revisions {
                let verdict = &mut self.verdicts[revision.position];
                verdict.settled &= decided.is_in_force();
                verdict.load.add(&queue.queue, &after);
                verdict.load.add_state(decided.state());
                let mut own = decided.errors().filter(|(flow, _)| *flow == revision.position);
                verdict.load.broken_routes +=
                    u64::from(own.any(|(_, e)| e.reason.concerns_route()));
            }
        }
        self.queues.push(QueuePlan {
            name: queue.queue.name.clone(),
            backlog: queue.queue.backlog,
            flows: layers.revisions.iter().map(|revision| revision.flow.id.clone()).collect(),
            before,
            after,
            definition: target.clone(),
            policy: queue.queue.policy.clone(),
            proofs: decided.proven.proofs.clone(),
            rescued: decided.proven.rescued.clone(),
            held: held.map(|cause| (decided.next().clone(), cause.clone())),
            passing_findings,
        });
    }

    fn add_members(&mut self, decision: &Decision) {
        let input = decision.input;
        for (shard, member) in input.stored.members() {
            if let Some(flow) = member.tag.flow().and_then(|id| input.flow_position(id)) {
                self.verdicts[flow].policies.insert(shard.policy.name.clone());
            }
        }
        let writing = self.writes.iter().flat_map(|write| &write.flows);
        for id in writing.chain(self.declarations.iter().filter_map(|it| it.flow.as_ref())) {
            if let Some(flow) = input.flow_position(id) {
                self.verdicts[flow].settled = false;
            }
        }
    }

    /// A flow is not settled before its net is.
    fn add_net(&mut self, decision: &Decision) {
        let net = &decision.net;
        let sets_net =
            |it: &PlannedWrite| matches!(it.write(), Write::PutPolicy(put) if is_net(put));
        let is_pending = !net.missing.is_empty()
            || !decision.input.nets.includes(&net.nets) && self.writes.iter().any(sets_net);
        for &flow in &net.flows {
            self.verdicts[flow].settled &= !is_pending;
            self.verdicts[flow].load.rescued = decision.input.rescued();
        }
        for (flow, warning) in &net.warnings {
            self.verdicts[*flow].findings.push(warning.clone());
        }
    }

    fn add_stale_queues(&mut self, decision: &Decision) {
        let request = decision.input.request;
        for queue in decision.input.queues.iter().filter(|it| it.has_wrong_policy(request.owner)) {
            let timer = Timer::wrong_policy(&queue.queue);
            if request.timers.has_elapsed(&timer) {
                self.stale.insert(queue.queue.name.clone());
            }
            self.timers.push(timer);
            self.has_leftover_policies = true;
        }
    }
}
