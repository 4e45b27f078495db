//! The objects that flowexp declares itself: managed routes and retry ladders.

mod ladder;
mod objects;
mod rescue;
mod route;
mod unused;

use std::collections::{HashMap, HashSet};

pub use ladder::{WaitQueues, ladder_entrance};
pub use objects::{OWNER_ARGUMENT, Role, role};
pub use rescue::rescue_objects;
pub use unused::unused;

use super::{FlowId, Mode, Request, Spec};
use crate::model::{Finding, Object, QueueType, Scope, Snapshot};
use route::Exchanges;

#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    /// `None` for the safety net, and for a part of a ladder that is only still draining.
    pub flow: Option<FlowId>,
    pub object: Object,
}

/// A spec's route, or one of its ladders, that is incomplete or cannot be used.
pub struct Gap<'a> {
    /// The flow's position.
    pub flow: usize,
    pub spec: &'a Spec,
    pub is_applied: bool,
    /// The entrance, if it is a ladder.
    pub ladder: Option<String>,
    /// None before what it refers to.
    pub missing: Vec<Object>,
    /// Why declaring those is no use.
    pub obstacle: Option<Finding>,
}

/// The specs that have flowexp declare objects, each once, with the position of its flow.
fn creating<'a>(request: Request<'a>) -> impl Iterator<Item = (usize, &'a Spec)> {
    let active = request.flows.iter().enumerate().filter(|(_, flow)| flow.mode == Mode::Active);
    active.flat_map(|(at, flow)| flow.specs().filter(|it| it.creates()).map(move |spec| (at, spec)))
}

fn lasting_queues(snapshot: &Snapshot) -> HashMap<&str, QueueType> {
    let lasting = snapshot.queues.iter().filter(|queue| !queue.temporary);
    lasting.map(|queue| (queue.name.as_str(), queue.kind)).collect()
}

/// The gaps of all wanted and applied specs. A broken route of an applied one comes first.
pub fn gaps(request: Request<'_>) -> Vec<Gap<'_>> {
    let mut gaps = Vec::new();
    if creating(request).next().is_none() {
        return gaps;
    }
    let present: HashSet<_> = request.snapshot.objects().collect();
    let (exchanges, lasting) = (Exchanges::new(request), lasting_queues(request.snapshot));
    for (flow, spec) in creating(request) {
        let is_applied = request.flows[flow].applied.as_deref() == Some(spec);
        let mut add = |ladder, objects: Result<Vec<Object>, Finding>| {
            let (mut missing, obstacle) =
                objects.map_or_else(|it| (Vec::new(), Some(it)), |it| (it, None));
            missing.retain(|object| !present.contains(&object.identity()));
            let rejected = request.rejections.objects.iter().find(|(it, _)| missing.contains(it));
            let obstacle = obstacle.or(rejected.map(|(_, finding)| finding.clone()));
            if obstacle.is_some() || !missing.is_empty() {
                gaps.push(Gap {
                    flow,
                    spec,
                    is_applied,
                    ladder,
                    missing,
                    obstacle: obstacle.clone(),
                });
            }
            obstacle
        };
        // A ladder ends in the route, so what blocks that blocks the ladders too.
        let blocked = add(None, exchanges.route(flow, spec));
        for origin in ladder::origins(spec, &lasting) {
            let objects = ladder::objects(request.owner, spec, origin);
            let obstacle = blocked.clone().or_else(|| ladder::obstacle(request, spec, &objects));
            add(ladder_entrance(request.owner, spec, origin), obstacle.map_or(Ok(objects), Err));
        }
    }
    gaps.sort_by_key(|gap| (!gap.is_applied, gap.ladder.is_some()));
    gaps
}

/// The missing objects of `gaps`, each once.
pub fn declarations<'g>(
    request: Request,
    gaps: impl Iterator<Item = &'g Gap<'g>>,
) -> Vec<Declaration> {
    let (mut declarations, mut seen) = (Vec::new(), HashSet::new());
    for gap in gaps {
        let new = gap.missing.iter().filter(|object| seen.insert(object.identity()));
        let flow = Some(request.flows[gap.flow].id.clone());
        declarations
            .extend(new.map(|object| Declaration { flow: flow.clone(), object: object.clone() }));
    }
    declarations
}

/// What wait queues lack to return their messages, beyond `planned`. A tier that an edit has
/// dropped belongs to no spec any more, and still holds messages.
pub fn broken_returns(request: Request, planned: &[Declaration]) -> Vec<Declaration> {
    let waits = WaitQueues::new(request.owner, request.snapshot);
    if waits.0.is_empty() {
        return Vec::new();
    }
    let returns = waits.returns(request.owner, &lasting_queues(request.snapshot));
    let planned = planned.iter().map(|declaration| declaration.object.identity());
    let mut present: HashSet<_> = request.snapshot.objects().chain(planned).collect();
    let is_rejected = |object| request.rejections.objects.iter().any(|(it, _)| it == object);
    let possible = returns.iter().filter(|objects| !objects.iter().any(is_rejected)).flatten();
    let missing = possible.filter(|object| present.insert(object.identity()));
    missing.map(|object| Declaration { flow: None, object: object.clone() }).collect()
}

/// The warnings for applied flows whose created queue gets other traffic too.
pub fn shared_exchanges(request: Request) -> Vec<(usize, Finding)> {
    let is_applied =
        |(flow, spec): &(usize, &Spec)| request.flows[*flow].applied.as_deref() == Some(spec);
    let applied: Vec<_> = creating(request).filter(is_applied).collect();
    if applied.is_empty() {
        return Vec::new();
    }
    let exchanges = Exchanges::new(request);
    applied
        .into_iter()
        .filter_map(|(flow, spec)| Some((flow, exchanges.warning(flow, spec)?)))
        .collect()
}

/// The bindings on which the functions of this module depend.
pub fn consulted(request: Request, waits: &WaitQueues) -> Scope {
    let builds_ladders = creating(request).any(|(_, spec)| !spec.retry_delays().is_empty());
    if builds_ladders || !waits.0.is_empty() || unused::ladder_exchanges(request).next().is_some() {
        return Scope::All;
    }
    let mut scope = Scope::NOTHING;
    let routes = creating(request).flat_map(|(_, spec)| &spec.dead_letter);
    routes.filter(|it| !it.exchange.is_empty()).for_each(|it| scope.add_exchange(&it.exchange));
    scope
}
