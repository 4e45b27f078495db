//! An exchange, queue or binding, as something to declare.

use std::fmt;

use super::{Binding, Exchange, Queue, Snapshot};

#[derive(Clone, Debug, PartialEq)]
pub enum Object {
    Exchange(Exchange),
    Queue(Queue),
    Binding(Binding),
}

/// What makes two objects the same. An exchange or queue that exists is that one, in any shape.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Identity<'a> {
    Exchange(&'a str),
    Queue(&'a str),
    Binding(&'a Binding),
}

impl Object {
    pub fn identity(&self) -> Identity<'_> {
        match self {
            Self::Exchange(exchange) => Identity::Exchange(&exchange.name),
            Self::Queue(queue) => Identity::Queue(&queue.name),
            Self::Binding(binding) => Identity::Binding(binding),
        }
    }

    /// Does to a snapshot what declaring it would do.
    pub fn add_to(self, snapshot: &mut Snapshot) {
        match self {
            Self::Exchange(exchange) => snapshot.exchanges.push(exchange),
            Self::Queue(queue) => snapshot.queues.push(queue),
            Self::Binding(binding) => snapshot.bindings.push(binding),
        }
    }
}

impl Snapshot {
    pub fn objects(&self) -> impl Iterator<Item = Identity<'_>> {
        let exchanges = self.exchanges.iter().map(|exchange| Identity::Exchange(&exchange.name));
        let queues = self.queues.iter().map(|queue| Identity::Queue(&queue.name));
        exchanges.chain(queues).chain(self.bindings.iter().map(Identity::Binding))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(exchange) => write!(f, "{} exchange {:?}", exchange.kind, exchange.name),
            Self::Queue(queue) => write!(f, "{} queue {:?}", queue.kind, queue.name),
            Self::Binding(b) => {
                write!(f, "binding from {:?} to {:?}", b.source, b.destination)?;
                let reason = b.arguments.text("x-last-death-reason");
                reason.map_or(Ok(()), |reason| write!(f, " for {reason}"))
            }
        }
    }
}
