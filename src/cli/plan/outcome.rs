//! What a preview comes to, in the shape of the JSON.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::metrics::{Metric, Watched};
use crate::{
    api::FlowExpiration,
    audit::{self, Fates, Gap, Topology},
    cli::{
        units::Unit,
        view::{RouteView, SettingsView},
    },
    model::{
        Backlog, Definition, EffectivePolicy, Fate, Finding, Millis, Policy, QueueType, Reason,
        Severity, Source, Write, key, listed,
    },
    plan::{self, Flow, FlowId, Mode, Plan, QueuePlan, Verdict},
};

#[derive(Default, Serialize)]
pub struct PlanReport {
    pub findings: Vec<Finding>,
    pub unchecked: Vec<String>,
    pub flows: Vec<FlowView>,
    pub queues: Vec<QueueView>,
    /// Exchanges, queues and bindings that flowexp declares first.
    pub declarations: Vec<InVhost<Named>>,
    /// The policies that are new or different afterwards.
    pub policies: Vec<InVhost<Policy>>,
    #[serde(rename = "removedPolicies")]
    pub removed_policies: Vec<InVhost<Named>>,
    /// Every request on the way there, in order.
    pub writes: Vec<InVhost<WriteView>>,
    pub metrics: Vec<Metric>,
    #[serde(skip)]
    pub watched: Watched,
}

#[derive(Serialize)]
pub struct InVhost<T> {
    pub vhost: String,
    #[serde(flatten)]
    pub object: T,
}

#[derive(Serialize)]
pub struct Named {
    pub name: String,
}

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum WriteView {
    Put(Policy),
    Delete(Named),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FlowView {
    pub namespace: String,
    pub name: String,
    pub vhost: String,
    /// `applied`, `unchanged`, `held`, `refused` or `suspended`.
    pub outcome: &'static str,
    pub queues: usize,
    pub route: Option<String>,
    pub approval_token: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueView {
    pub vhost: String,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: QueueType,
    /// The lowest first. None if it leaves its flow.
    pub flows: Vec<String>,
    pub backlog: Option<Backlog>,
    pub before: SettingsView,
    pub after: SettingsView,
    pub policy: Option<String>,
    /// What would do the same if it were declared with them.
    pub arguments: Definition,
    pub routes_before: Vec<RouteView>,
    pub routes: Vec<RouteView>,
    /// Which TTL wins, where more than one is in play.
    pub ttl_levels: Option<String>,
}

impl PlanReport {
    pub fn add(&mut self, unit: &Unit, knows_cluster: bool) {
        let Unit { flows, topology, .. } = unit;
        let before = &topology.snapshot;
        let (plan, after) = plan::preview(&unit.owner, flows, before);
        let writing: HashSet<_> = plan.writes.iter().flat_map(|write| &write.flows).collect();
        let planned = flows.iter().zip(&unit.resources).zip(&plan.verdicts);
        for ((flow, resource), verdict) in planned.filter(|((f, _), _)| unit.given.contains(&f.id))
        {
            self.add_flow(topology, flow, resource, verdict, writing.contains(&flow.id));
        }

        let effective_policies = EffectivePolicy::of_all(&after);
        let effective_policies: HashMap<_, _> =
            effective_policies.iter().map(|s| (&s.queue.name, s)).collect();
        let today = audit::fates(topology);
        let today: HashMap<_, _> = today.iter().map(|(s, fates)| (&s.queue.name, fates)).collect();
        for queue in &plan.queues {
            let ours = queue.flows.iter().any(|id| unit.given.contains(id));
            if let Some(effective) =
                effective_policies.get(&queue.name).filter(|_| ours || queue.before != queue.after)
            {
                let fates = today.get(&queue.name).copied();
                self.queues.push(QueueView::new(topology, queue, effective, fates));
                self.findings.extend(queue.passing_findings.iter().flatten().cloned());
            }
        }
        self.add_writes(&plan, &before.vhost, &before.policies, &after.policies);
        self.add_gaps(unit, knows_cluster);
    }

    fn add_flow(
        &mut self,
        topology: &Topology,
        flow: &Flow,
        resource: &FlowExpiration,
        verdict: &Verdict,
        writes: bool,
    ) {
        let errors = || verdict.findings.iter().filter(|finding| finding.is_error());
        let outcome = match verdict.accepted {
            _ if flow.mode == Mode::Suspended => "suspended",
            true if writes => "applied",
            true => "unchanged",
            false
                if errors().all(|error| {
                    matches!(error.reason, Reason::ApprovalRequired | Reason::BacklogUnknown)
                }) =>
            {
                "held"
            }
            false if errors().all(|error| topology.hides(error.reason)) => "unchecked",
            false => "refused",
        };
        let held = topology.snapshot.queues.iter().take_while(|_| outcome == "held");
        let backlogs: HashMap<_, _> =
            held.filter_map(|it| Some((it.name.as_str(), it.backlog?))).collect();
        self.findings.extend(verdict.findings.iter().map(|finding| {
            let mut finding = finding.clone();
            finding.message = format!("{}: {}", flow.id, finding.message);
            if let Some(backlog) = finding.queue.as_deref().and_then(|queue| backlogs.get(queue))
                && finding.reason == Reason::ApprovalRequired
            {
                finding.message += &format!(". It holds {} messages", backlog.total());
            }
            if finding.is_error() && topology.hides(finding.reason) {
                finding.severity = Severity::Warning;
                finding.message += ". The source is incomplete, so the broker may have that route";
            }
            finding
        }));
        if let Ok(spec) = &flow.wanted {
            self.watched.add(&flow.id, spec, verdict.route.is_some());
        }
        self.flows.push(FlowView {
            namespace: flow.id.namespace.clone(),
            name: flow.id.name.clone(),
            vhost: resource.spec.vhost.clone(),
            outcome,
            queues: verdict.queues.len(),
            route: verdict.route.as_ref().map(ToString::to_string),
            approval_token: resource.spec.approval_token(),
        });
    }

    fn add_writes(&mut self, plan: &Plan, vhost: &str, before: &[Policy], after: &[Policy]) {
        fn at<T>(vhost: &str, object: T) -> InVhost<T> {
            InVhost { vhost: vhost.into(), object }
        }
        let named = |name: &dyn ToString| Named { name: name.to_string() };
        self.declarations.extend(plan.declarations.iter().map(|d| at(vhost, named(&d.object))));
        self.writes.extend(plan.writes.iter().map(|planned| match planned.write() {
            Write::PutPolicy(policy) => at(vhost, WriteView::Put(policy.clone())),
            deletion => at(vhost, WriteView::Delete(named(&deletion.name()))),
        }));
        let [before, after] = [before, after]
            .map(|all| all.iter().map(|policy| (&policy.name, policy)).collect::<HashMap<_, _>>());
        let written = plan.writes.iter().map(|planned| planned.write().name().to_owned());
        for name in written.collect::<BTreeSet<_>>() {
            match (before.get(&name), after.get(&name)) {
                (old, new) if old == new => {}
                (_, Some(&policy)) => self.policies.push(at(vhost, policy.clone())),
                (_, None) => self.removed_policies.push(at(vhost, Named { name })),
            }
        }
    }

    fn add_gaps(&mut self, unit: &Unit, knows_cluster: bool) {
        let Topology { snapshot, gaps, .. } = &unit.topology;
        self.unchecked.extend(gaps.iter().map(Gap::to_string));
        if !snapshot.queues.is_empty() && snapshot.queues.iter().all(|q| q.backlog.is_none()) {
            self.unchecked
                .push("what happens to waiting messages: the source has no counts".into());
        }
        if !knows_cluster && snapshot.policies.iter().any(|p| unit.owner.owns(&p.name)) {
            self.unchecked.push(
                "the specs that are applied now, and the vhost's other flows, whose policies are \
                 carried as they are: give --context to read both from the cluster"
                    .into(),
            );
        }
    }

    pub fn finish(&mut self) {
        self.findings.sort();
        self.findings.dedup();
        self.queues.sort_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
        let mut seen = HashSet::new();
        self.unchecked.retain(|gap| seen.insert(gap.clone()));
        self.metrics = self.watched.metrics();
    }
}

impl QueueView {
    fn new(
        topology: &Topology,
        plan: &QueuePlan,
        after: &EffectivePolicy,
        today: Option<&Fates>,
    ) -> Self {
        let fates = plan.proofs.iter().map(|(cause, proof)| match proof {
            Err(failure) if topology.hides(failure.reason()) => (*cause, Fate::Unchecked),
            Err(failure) if plan.rescued.contains(cause) => {
                (*cause, Fate::Rescued(failure.clone()))
            }
            proof => (*cause, Fate::without_net(proof.clone(), &plan.after)),
        });
        let arguments = plan.definition.iter().filter(|(name, _)| key::concerns_expiry(name));
        Self {
            vhost: topology.snapshot.vhost.clone(),
            name: plan.name.clone(),
            kind: plan.after.kind,
            flows: plan.flows.iter().map(FlowId::to_string).collect(),
            backlog: plan.backlog,
            before: (&plan.before).into(),
            after: (&plan.after).into(),
            policy: after.policy().map(|policy| policy.name.clone()),
            arguments: arguments
                .map(|(name, value)| (format!("x-{name}"), value.clone()))
                .collect(),
            routes_before: today
                .map(|fates| RouteView::all(fates, &plan.before))
                .unwrap_or_default(),
            routes: RouteView::all(&fates.collect(), &plan.after),
            ttl_levels: ttl_levels(after),
        }
    }
}

fn ttl_levels(effective: &EffectivePolicy) -> Option<String> {
    let by_policy = |policy: Option<&Policy>| policy?.definition.number(key::MESSAGE_TTL);
    let given = [
        (Source::Policy, by_policy(effective.policy())),
        (Source::OperatorPolicy, by_policy(effective.operator_policy)),
        (Source::Argument, effective.queue.arguments.number("x-message-ttl")),
    ];
    let (ttl, expires) = (effective.settings.message_ttl, effective.settings.expires);
    let mut sentences = Vec::new();
    if let Some(ttl) = ttl {
        let losers = given.into_iter().filter(|(source, _)| *source != ttl.source);
        let losers = listed(losers.filter_map(|(source, millis)| {
            Some(format!("the {source}'s {}", Millis(millis?.unsigned_abs())))
        }));
        sentences.push(match losers.is_empty() {
            true => format!("messages expire after {}", ttl.value),
            false => {
                format!("the {}'s {} wins over {losers}, as the lowest does", ttl.source, ttl.value)
            }
        });
        sentences.push("a publisher's own expiration wins where it is shorter".into());
    }
    sentences.extend(expires.map(|expires| match ttl {
        Some(ttl) if ttl.value < expires.value => format!(
            "after {} with no consumer the queue is deleted, with any younger messages",
            expires.value
        ),
        _ => format!(
            "with no consumer, the unused-queue TTL of {} wins: it deletes the queue before its \
             messages can expire, and dead-letters none",
            expires.value
        ),
    }));
    (!sentences.is_empty()).then(|| sentences.join("; "))
}
