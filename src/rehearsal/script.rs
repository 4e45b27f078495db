//! Which queues are rehearsed, with which probes, and where each should land.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::stage::Stage;
use crate::{
    model::{
        Backlog, Cause, Failure, Finding, Keys, Proof, Queue, RESERVED_PREFIX, Reason, Router,
        Severity, Snapshot,
    },
    plan::{self, Flow, FlowId, Include, Mode, Owner, QueuePlan, Spec},
};

/// These two keep a rehearsal short, whatever the size of the flow.
const MAX_SHAPES: usize = 8;
const MAX_KEYS: usize = 4;

#[derive(Default)]
pub struct Script {
    /// The real one.
    pub vhost: String,
    pub origins: Vec<Origin>,
    pub probes: Vec<Probe>,
    pub stage: Stage,
    pub findings: Vec<Finding>,
}

/// A queue that is rehearsed.
pub struct Origin {
    pub queue: Queue,
    pub plan: QueuePlan,
    /// How many more queues of the flow have its shape.
    pub alike: usize,
}

/// One message, and how it is to die.
pub struct Probe {
    pub origin: String,
    pub cause: Cause,
    pub key: String,
    /// How often a consumer must refuse it: once more than its ladder has delays.
    pub refusals: usize,
    /// It must land in one of these, or in any queue if there are none.
    pub expected: BTreeSet<String>,
    /// Why the route proof does not expect it to.
    pub doubt: Option<Failure>,
    /// How bad it is if it does not.
    pub severity: Severity,
}

impl Script {
    pub fn write(owner: &Owner, mut flows: Vec<Flow>, id: &FlowId, mut real: Snapshot) -> Self {
        let mut script = Self { vhost: real.vhost.clone(), ..Self::default() };
        let Some(position) = flows.iter().position(|flow| flow.id == *id) else {
            return script.refused(&[]);
        };
        let spec = match flows[position].wanted.clone() {
            Ok(spec) => spec,
            Err(findings) => return script.refused(&findings),
        };
        flows[position].mode = Mode::Active;
        // What is rehearsed is the end of the change, which no backlog holds up.
        real.queues.iter_mut().for_each(|queue| queue.backlog = Some(Backlog::default()));

        let verdict = plan::preview(owner, &flows, &real).0.verdicts.remove(position);
        let imagined = verdict.findings.iter().any(|finding| finding.reason == Reason::NoQueuesYet);
        if imagined {
            real.queues.extend(stand_in(&spec));
        }
        // A spec that the proof refuses is played all the same, to show where its messages go.
        flows[position].wanted = Ok(Arc::new(unstoppable(&spec)));
        let (plan, after) = plan::preview(owner, &flows, &real);
        if !plan.verdicts[position].accepted {
            return script.refused(&plan.verdicts[position].findings);
        }

        let router = Router::new(&after);
        let errors = verdict.findings.iter().filter(|finding| finding.is_error());
        let (on_queues, overall): (Vec<_>, Vec<_>) = errors
            .filter(|error| error.reason.concerns_route())
            .partition(|error| error.queue.is_some());
        let blamed: BTreeSet<_> = on_queues.iter().filter_map(|e| e.queue.as_deref()).collect();
        let lasting = plan.queues.into_iter().filter(|queue| queue.passing_findings.is_none());
        script.cast(lasting.filter(|queue| queue.flows.contains(id)), &router, &blamed);
        for origin in &script.origins {
            let blamed = blamed.contains(origin.queue.name.as_str());
            script.probes.extend(probes(&spec, &origin.plan, &router, blamed));
        }
        // A queue that is yet to be declared has no bindings, so its keys are only a guess.
        script.probes.retain(|probe| !imagined || probe.doubt.is_none());

        if let Some(error) = overall.first() {
            script.tell(Severity::Error, Reason::RehearsalFailed, error.message.clone());
        } else if script.origins.is_empty() || imagined {
            let instead = if script.probes.is_empty() { "nothing" } else { "a stand-in" };
            let message = format!("no queue matches yet, so {instead} was rehearsed");
            script.tell(Severity::Note, Reason::NoQueuesYet, message);
        }
        script.stage = Stage::set(owner, &after, &script.origins, &script.probes);
        script
    }

    /// Chooses one queue of each shape, those that the proof fails on first.
    fn cast(
        &mut self,
        queues: impl Iterator<Item = QueuePlan>,
        router: &Router,
        blamed: &BTreeSet<&str>,
    ) {
        let mut shapes = BTreeMap::new();
        for plan in queues {
            let Some(queue) = router.queue(&plan.name) else { continue };
            shapes
                .entry((!blamed.contains(plan.name.as_str()), shape(&plan)))
                .and_modify(|origin: &mut Origin| origin.alike += 1)
                .or_insert_with(|| Origin { queue: queue.clone(), plan, alike: 0 });
        }
        let mut origins = shapes.into_values();
        self.origins.extend(origins.by_ref().take(MAX_SHAPES));
        self.origins.sort_by(|a, b| a.queue.name.cmp(&b.queue.name));
        let left_out: usize = origins.map(|origin| origin.alike + 1).sum();
        if left_out > 0 {
            let message = format!(
                "its queues have more than {MAX_SHAPES} shapes, so {left_out} of them are proven \
                 but not rehearsed: split the flow to rehearse them all"
            );
            self.tell(Severity::Warning, Reason::RehearsalFailed, message);
        }
    }

    fn refused(mut self, findings: &[Finding]) -> Self {
        let why = findings.first().map_or("it is not among the flows", |first| &first.message);
        self.tell(Severity::Error, Reason::RehearsalFailed, format!("it cannot be applied: {why}"));
        self.findings[0].queue = findings.first().and_then(|first| first.queue.clone());
        self
    }

    fn tell(&mut self, severity: Severity, reason: Reason, message: String) {
        self.findings.push(Finding::new(severity, reason, &self.vhost, message));
    }
}

fn unstoppable(spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    spec.discard.extend(Cause::DEAD_LETTERED);
    spec.approval.granted = true;
    spec
}

/// A queue that the spec is likely to take, for a flow that is applied before its application.
fn stand_in(spec: &Spec) -> Option<Queue> {
    let name = match &spec.queues.include {
        Include::Names(names) => names.first()?.clone(),
        Include::Pattern(pattern) => format!("{}stand-in", pattern.prefix()),
    };
    let backlog = Some(Backlog::default());
    Some(Queue { backlog, ..Queue::new(name, spec.queues.kinds().last()?) })
}

/// All that decides how a queue's messages die, but for names and amounts.
fn shape(queue: &QueuePlan) -> impl Ord + use<> {
    let settings = &queue.after;
    let exchange =
        settings.exchange().map(|name| if is_ladder(name) { RESERVED_PREFIX } else { name });
    let failure = |proof: &Proof| proof.as_ref().err().map(Failure::reason);
    let causes = queue.proofs.iter();
    let causes =
        causes.map(|(&cause, proof)| (cause, settings.killer(cause).is_some(), failure(proof)));
    (
        (settings.kind, <&str>::from(settings.overflow.value), settings.at_least_once),
        (exchange.map(String::from), settings.routing_key().is_some()),
        causes.collect::<Vec<_>>(),
    )
}

fn is_ladder(exchange: &str) -> bool {
    exchange.starts_with(RESERVED_PREFIX)
}

/// `blamed` is whether the proof holds a loss in this queue against the flow.
fn probes(spec: &Spec, queue: &QueuePlan, router: &Router, blamed: bool) -> Vec<Probe> {
    let mut probes = Vec::new();
    let retries = queue.after.exchange().is_some_and(is_ladder);
    for (&cause, proof) in queue.proofs.iter() {
        let doubt = proof.as_ref().err();
        let unrouted = doubt == Some(&Failure::NoExchange);
        let unasked = !blamed || !spec.governs(cause) || queue.after.killer(cause).is_none();
        if doubt.is_some() && spec.discard.contains(&cause) || unrouted && unasked {
            continue;
        }
        let expected = match (spec.dead_letter_queue(), proof) {
            (Some(named), Ok(route)) if retries || route.destinations.contains(named) => {
                [named.into()].into()
            }
            (_, Ok(route)) => route.destinations.clone(),
            (named, Err(_)) => named.into_iter().map(String::from).collect(),
        };
        // An approval is the trust that a rehearsal is there to test.
        let excused = !blamed && doubt.is_some_and(|it| !matches!(it, Failure::Unprovable { .. }));
        probes.extend(keys(queue, doubt, router).into_iter().map(|key| Probe {
            origin: queue.name.clone(),
            cause,
            key,
            refusals: match cause {
                Cause::Rejected if retries => spec.retry_delays().len() + 1,
                Cause::Rejected | Cause::DeliveryLimit => 1,
                _ => 0,
            },
            expected: expected.clone(),
            doubt: doubt.cloned(),
            severity: if excused { Severity::Warning } else { Severity::Error },
        }));
    }
    probes
}

/// Keys that the queue's messages can have, with the one that the proof fails on.
fn keys(queue: &QueuePlan, doubt: Option<&Failure>, router: &Router) -> BTreeSet<String> {
    let fixed = queue.after.routing_key().is_some();
    let bound = router.keys_into(&queue.name).into_iter().take(if fixed { 1 } else { MAX_KEYS });
    let mut keys: BTreeSet<_> = bound.map(example).collect();
    if let Some(Failure::Unroutable { key, .. } | Failure::WrongQueue { key: Some(key), .. }) =
        doubt
        && !fixed
    {
        keys.insert(key.clone());
    }
    keys.retain(|key| lapin::types::is_sendable_short_string(key));
    if keys.is_empty() {
        keys.insert(queue.name.clone());
    }
    keys
}

fn example(keys: Keys) -> String {
    match keys {
        Keys::Exactly(key) => key.into(),
        Keys::Matching(pattern) => {
            let words =
                pattern.split('.').map(|w| if matches!(w, "*" | "#") { "probe" } else { w });
            words.collect::<Vec<_>>().join(".")
        }
    }
}
