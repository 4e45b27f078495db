//! Both steps of the procedure, tried on a copy with the operator's planner.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::json;

use super::{Draft, Import, Retirement, Target};
use crate::{
    api::Admission,
    audit::Topology,
    model::{
        Cause, Definition, EffectivePolicy, Finding, Millis, NameIndex, Overflow, Pattern, Policy,
        Snapshot, key,
    },
    plan::{self, Flow, FlowId, Owner},
};

/// Findings that a flow's comments tell in full.
const FINDINGS_TOLD: usize = 3;

pub fn run(import: &mut Import, topology: &Topology, today: &[EffectivePolicy], target: &Target) {
    let trial = Trial {
        snapshot: &topology.snapshot,
        target,
        owner: target.reference.resolve(&target.namespace).owner(&target.installation),
        effects: today
            .iter()
            .map(|effective| (effective.queue.name.as_str(), effect(effective)))
            .collect(),
    };
    let managed =
        today.iter().filter(|effective| effective.policy().is_some_and(Policy::is_managed));
    let mut spared: BTreeSet<_> = managed.map(|effective| effective.queue.name.clone()).collect();
    let mut admission = Admission::default();
    let (flows, applied) = loop {
        import.drafts.iter_mut().for_each(|draft| leave_out(draft, &spared));
        trial.drop_invalid(import, &mut admission);
        let flows = trial.flows(&import.drafts, true);
        let (_, applied) = plan::preview(&trial.owner, &flows, trial.snapshot);
        let mut changed = trial.changed(&applied);
        // Flows arrive in any order, so those from policies must not rely on those from arguments.
        let from_policies = import.drafts.iter().filter(|draft| draft.policy.is_some()).count();
        if (1..flows.len()).contains(&from_policies) {
            let (_, partly) = plan::preview(&trial.owner, &flows[..from_policies], trial.snapshot);
            changed.extend(trial.changed(&partly));
        }
        // What is changed still, after being left out, is no flow's doing.
        if changed.is_subset(&spared) {
            break (flows, applied);
        }
        spared.extend(changed);
    };
    trial.keep_needed_policies(import, today, flows, &applied);

    let flows = trial.flows(&import.drafts, false);
    let (plan, _) = plan::preview(&trial.owner, &flows, trial.snapshot);
    for (draft, verdict) in import.drafts.iter_mut().zip(plan.verdicts) {
        let errors = verdict.findings.into_iter().filter(Finding::is_error);
        tell(draft, errors.filter(|error| !topology.hides(error.reason)).collect());
    }
}

struct Trial<'a> {
    snapshot: &'a Snapshot,
    target: &'a Target,
    owner: Owner,
    effects: HashMap<&'a str, Effect>,
}

impl Trial<'_> {
    /// A `lenient` flow is as it will be once the user has mended its route or chosen to discard.
    fn flows(&self, drafts: &[Draft], lenient: bool) -> Vec<Flow> {
        let flows = drafts.iter().filter_map(|draft| {
            let id = FlowId::new(&self.target.namespace, &draft.name);
            let mut spec = draft.spec.to_spec(&id, None).ok()?;
            if lenient {
                spec.discard.extend(Cause::DEAD_LETTERED);
                spec.approval.granted = true;
            }
            Some(Flow::new(id, spec))
        });
        flows.collect()
    }

    fn changed(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let mut effective_policies = EffectivePolicy::of_all(snapshot);
        effective_policies
            .retain(|now| self.effects.get(now.queue.name.as_str()) != Some(&effect(now)));
        effective_policies.into_iter().map(|effective| effective.queue.name.clone()).collect()
    }

    fn drop_invalid(&self, import: &mut Import, admission: &mut Admission) {
        let Import { drafts, old_policies } = import;
        drafts.retain(|draft| {
            let manifest = draft.manifest(&self.target.namespace);
            let Err(faults) = admission.admit(&json!(manifest), "") else { return true };
            for (_, retirement) in
                old_policies.iter_mut().filter(|(p, _)| Some(&p.name) == draft.policy.as_ref())
            {
                *retirement = Retirement::Keep(format!("no flow can stand for it ({})", faults[0]));
            }
            false
        });
    }

    /// Keeps the policy of each queue that would change when the old policies go.
    fn keep_needed_policies(
        &self,
        import: &mut Import,
        today: &[EffectivePolicy],
        mut flows: Vec<Flow>,
        applied: &Snapshot,
    ) {
        flows.iter_mut().for_each(|flow| flow.applied = flow.wanted.clone().ok());
        loop {
            let leaving =
                import.old_policies.iter().filter(|(_, r)| !matches!(r, Retirement::Keep(_)));
            let leaving: HashMap<_, _> = leaving.map(|(p, how)| (&p.name, how)).collect();
            if leaving.is_empty() {
                return;
            }
            let mut retired = applied.clone();
            retired.policies.retain_mut(|policy| match leaving.get(&policy.name) {
                Some(Retirement::Narrow(rest)) => {
                    policy.apply_to = *rest;
                    true
                }
                other => other.is_none(),
            });
            let changed = self.changed(&plan::preview(&self.owner, &flows, &retired).1);
            let changed = today.iter().filter(|effective| changed.contains(&effective.queue.name));
            let mut needed = HashMap::new();
            for effective in changed {
                let winner = effective.policy().filter(|policy| leaving.contains_key(&policy.name));
                winner.map(|policy| needed.entry(&policy.name).or_insert(&effective.queue.name));
            }
            if needed.is_empty() {
                return;
            }
            for (policy, retirement) in &mut import.old_policies {
                if let Some(queue) = needed.get(&policy.name) {
                    *retirement =
                        Retirement::Keep(format!("without it, the queue {queue:?} would change"));
                }
            }
        }
    }
}

/// All that a queue gets, wherever it comes from.
#[derive(PartialEq)]
struct Effect {
    ttls: [Option<Millis>; 2],
    limits: [Option<u64>; 3],
    overflow: Overflow,
    route: [Option<String>; 2],
    at_least_once: bool,
    other_keys: Definition,
}

fn effect(effective: &EffectivePolicy) -> Effect {
    let settings = &effective.settings;
    let mut other_keys = effective.policy().map(|p| p.definition.clone()).unwrap_or_default();
    other_keys.retain(|name, _| !key::concerns_expiry(name));
    let limits = [settings.max_length, settings.max_bytes, settings.delivery_limit];
    Effect {
        ttls: [settings.message_ttl, settings.expires].map(|ttl| Some(ttl?.value)),
        limits: limits.map(|limit| Some(limit?.value)),
        overflow: settings.overflow.value,
        route: [settings.exchange(), settings.routing_key()].map(|name| name.map(String::from)),
        at_least_once: settings.at_least_once,
        other_keys,
    }
}

fn leave_out(draft: &mut Draft, spared: &BTreeSet<String>) {
    let queues = &mut draft.spec.queues;
    queues.names.iter_mut().for_each(|names| names.retain(|name| !spared.contains(name)));
    let spared: Vec<_> = spared.iter().map(String::as_str).collect();
    if spared.is_empty() || queues.pattern.is_none() {
        return;
    }
    let index = NameIndex::new(spared.iter().copied());
    let [taken, excluded] = [&queues.pattern, &queues.exclude].map(|source| {
        let pattern = source.as_ref().and_then(|source| Pattern::new(source).ok());
        pattern.map(|pattern| pattern.select(&index)).unwrap_or_default()
    });
    let excluded: HashSet<_> = excluded.into_iter().collect();
    let taken = taken.into_iter().filter(|at| !excluded.contains(at));
    let patterns: Vec<_> = taken.map(|at| format!("^{}$", Pattern::escape(spared[at]))).collect();
    if !patterns.is_empty() {
        let all = queues.exclude.take().into_iter().chain(patterns);
        queues.exclude = Some(all.collect::<Vec<_>>().join("|"));
        draft.comments.push("queues.exclude names the queues that this flow would change.".into());
    }
}

fn tell(draft: &mut Draft, errors: Vec<Finding>) {
    draft.refused = !errors.is_empty();
    for error in errors.iter().take(FINDINGS_TOLD) {
        let label = if error.reason.concerns_route() { "LOSES MESSAGES TODAY" } else { "REFUSED" };
        let queue = error.queue.as_ref().map(|name| format!(" in {name:?}")).unwrap_or_default();
        draft.comments.push(format!("{label}{queue} ({}): {}.", error.reason, error.message));
    }
    if let Some(more @ 1..) = errors.len().checked_sub(FINDINGS_TOLD) {
        draft.comments.push(format!("There are {more} more such findings: see `flowexp plan`."));
    }
    if draft.refused {
        draft.comments.push("CHOOSE: the operator refuses this flow until that is settled.".into());
    }
}
