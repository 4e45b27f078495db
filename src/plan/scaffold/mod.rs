//! The objects that flowexp declares itself: managed routes and retry ladders.

mod ladder;
mod unused;

use std::{borrow::Cow, collections::HashSet};

pub use ladder::{WaitQueues, ladder_entrance};
pub use unused::{Removals, unused};

use super::{Flow, FlowId, Mode, Owner, Spec};
use crate::model::{
    Backlog, Binding, Definition, DestinationType, Exchange, Queue, QueueType, RESERVED_PREFIX,
    Scope, Snapshot,
};

/// Marks what flowexp declared. The broker keeps unknown arguments, and ignores them.
pub const OWNER_ARGUMENT: &str = "x-flowexp-owner";

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Exchange(Exchange),
    Queue(Queue),
    Binding(Binding),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub flow: FlowId,
    pub object: Object,
}

/// What a queue that flowexp declared is for.
pub enum Role {
    DeadLetters,
    Wait,
}

pub fn role(owner: &Owner, queue: &Queue) -> Option<Role> {
    let wait = queue.name.starts_with(RESERVED_PREFIX);
    is_marked(owner, &queue.arguments).then_some(if wait { Role::Wait } else { Role::DeadLetters })
}

fn is_marked(owner: &Owner, arguments: &Definition) -> bool {
    arguments.text(OWNER_ARGUMENT) == Some(owner.as_str())
}

impl Object {
    fn exchange(owner: &Owner, name: &str, kind: &str, mut arguments: Definition) -> Self {
        arguments.set(OWNER_ARGUMENT, owner.as_str());
        Self::Exchange(Exchange { name: name.into(), kind: kind.into(), arguments })
    }

    fn quorum_queue(owner: &Owner, name: &str, mut arguments: Definition) -> Self {
        arguments.set(OWNER_ARGUMENT, owner.as_str());
        arguments.set("x-queue-type", "quorum");
        let backlog = Some(Backlog::default());
        Self::Queue(Queue { arguments, backlog, ..Queue::new(name, QueueType::Quorum) })
    }

    fn binding(
        source: &str,
        to: (DestinationType, &str),
        key: &str,
        arguments: Definition,
    ) -> Self {
        let (source, destination, routing_key) = (source.into(), to.1.into(), key.into());
        Self::Binding(Binding {
            source,
            destination,
            destination_type: to.0,
            routing_key,
            arguments,
        })
    }

    fn identity(&self) -> Identity<'_> {
        match self {
            Self::Exchange(exchange) => Identity::Exchange(&exchange.name),
            Self::Queue(queue) => Identity::Queue(&queue.name),
            Self::Binding(binding) => Identity::Binding(binding),
        }
    }

    pub(super) fn remove_from(&self, snapshot: &mut Snapshot) {
        let gone = self.identity();
        snapshot.exchanges.retain(|exchange| Identity::Exchange(&exchange.name) != gone);
        snapshot.queues.retain(|queue| Identity::Queue(&queue.name) != gone);
        snapshot.bindings.retain(|binding| {
            let destination = match binding.destination_type {
                DestinationType::Queue => Identity::Queue(&binding.destination),
                DestinationType::Exchange => Identity::Exchange(&binding.destination),
            };
            ![Identity::Binding(binding), Identity::Exchange(&binding.source), destination]
                .contains(&gone)
        });
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exchange(exchange) => write!(f, "{} exchange {:?}", exchange.kind, exchange.name),
            Self::Queue(queue) => write!(f, "{} queue {:?}", queue.kind, queue.name),
            Self::Binding(b) => write!(f, "binding from {:?} to {:?}", b.source, b.destination),
        }
    }
}

/// An exchange or queue that exists is used as it is, whatever its shape.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Exchange(&'a str),
    Queue(&'a str),
    Binding(&'a Binding),
}

/// What is missing of the objects of these specs, each once, and none before what it refers to.
pub fn missing<'a>(
    owner: &Owner,
    specs: impl Iterator<Item = (&'a Flow, &'a Spec)>,
    snapshot: &Snapshot,
) -> Vec<Declaration> {
    let builders = specs
        .filter(|(flow, spec)| spec.creates() && flow.may_declare && flow.mode == Mode::Active);
    let builders: Vec<_> = builders.collect();
    if builders.is_empty() {
        return Vec::new();
    }
    let lasting = snapshot.queues.iter().filter(|queue| !queue.temporary);
    let lasting = lasting.map(|queue| (queue.name.as_str(), queue.kind)).collect();
    let needed: Vec<_> = (builders.into_iter())
        .flat_map(|(flow, spec)| {
            let objects =
                route(owner, spec).into_iter().chain(ladder::ladders(owner, spec, &lasting));
            objects.map(|object| Declaration { flow: flow.id.clone(), object })
        })
        .collect();

    let exchanges = snapshot.exchanges.iter().map(|exchange| Identity::Exchange(&exchange.name));
    let queues = snapshot.queues.iter().map(|queue| Identity::Queue(&queue.name));
    let bindings = snapshot.bindings.iter().map(Identity::Binding);
    let mut present: HashSet<_> = exchanges.chain(queues).chain(bindings).collect();
    needed.iter().filter(|needed| present.insert(needed.object.identity())).cloned().collect()
}

/// The bindings on which [`missing`] and [`unused`] depend.
pub fn consulted(owner: &Owner, flows: &[Flow], snapshot: &Snapshot) -> Scope {
    let builders = || flows.iter().flat_map(Flow::specs).filter(|spec| spec.creates());
    let (exchanges, waits) = unused::ladder_parts(owner, snapshot);
    let builds_ladders = builders().any(|spec| !spec.retry_delays().is_empty());
    if builds_ladders || !exchanges.is_empty() || !waits.is_empty() {
        return Scope::All;
    }
    let mut scope = Scope::NOTHING;
    let routes = builders().flat_map(|spec| &spec.dead_letter);
    routes.filter(|r| !r.exchange.is_empty()).for_each(|r| scope.add_exchange(&r.exchange));
    scope
}

fn route(owner: &Owner, spec: &Spec) -> Vec<Object> {
    let (Some(route), Some(queue)) = (&spec.dead_letter, spec.dead_letter_queue()) else {
        return Vec::new();
    };
    let none = Definition::default;
    let mut objects = vec![Object::quorum_queue(owner, queue, none())];
    if !route.exchange.is_empty() {
        if !route.exchange.starts_with("amq.") {
            objects.push(Object::exchange(owner, &route.exchange, "topic", none()));
        }
        let key = route.routing_key.as_deref().unwrap_or("#");
        objects.push(Object::binding(
            &route.exchange,
            (DestinationType::Queue, queue),
            key,
            none(),
        ));
    }
    objects
}

/// The snapshot as it will be once these are declared.
pub fn project<'a>(snapshot: &'a Snapshot, declarations: &[Declaration]) -> Cow<'a, Snapshot> {
    let mut projected = Cow::Borrowed(snapshot);
    for declaration in declarations {
        match declaration.object.clone() {
            Object::Exchange(exchange) => projected.to_mut().exchanges.push(exchange),
            Object::Queue(queue) => projected.to_mut().queues.push(queue),
            Object::Binding(binding) => projected.to_mut().bindings.push(binding),
        }
    }
    projected
}
