//! The shapes of the objects that flowexp declares, and how it knows them again.

use crate::{
    model::{
        Backlog, Binding, Definition, DestinationType, Exchange, Object, Queue, QueueType,
        RESERVED_PREFIX,
    },
    plan::Owner,
};

/// Marks what flowexp declared. The broker keeps unknown arguments, and ignores them.
pub const OWNER_ARGUMENT: &str = "x-flowexp-owner";

/// What a queue that flowexp declared is for.
pub enum Role {
    DeadLetters,
    Wait,
}

pub fn role(owner: &Owner, queue: &Queue) -> Option<Role> {
    let wait = queue.name.starts_with(RESERVED_PREFIX);
    is_marked(owner, &queue.arguments).then_some(if wait { Role::Wait } else { Role::DeadLetters })
}

pub fn is_marked(owner: &Owner, arguments: &Definition) -> bool {
    arguments.text(OWNER_ARGUMENT) == Some(owner.as_str())
}

pub fn exchange(owner: &Owner, name: &str, kind: &str, mut arguments: Definition) -> Object {
    arguments.set(OWNER_ARGUMENT, owner.as_str());
    Object::Exchange(Exchange { name: name.into(), kind: kind.into(), arguments })
}

pub fn quorum_queue(owner: &Owner, name: &str, mut arguments: Definition) -> Object {
    arguments.set(OWNER_ARGUMENT, owner.as_str());
    arguments.set("x-queue-type", "quorum");
    let backlog = Some(Backlog::default());
    Object::Queue(Queue { arguments, backlog, ..Queue::new(name, QueueType::Quorum) })
}

pub fn binding(
    source: &str,
    to: (DestinationType, &str),
    key: &str,
    arguments: Definition,
) -> Object {
    let (source, destination, routing_key) = (source.into(), to.1.into(), key.into());
    Object::Binding(Binding { source, destination, destination_type: to.0, routing_key, arguments })
}
