//! The campaign's queues and routes, in groups that differ in what the design promises them.

use flowexp_lab::{QueueType, Vhost};
use serde_json::{Value, json};

pub const DEAD_LETTERS: &str = "dead";
/// The dead-letter exchange that gets broken. Only the exposed queues use it.
pub const FRAGILE: &str = "dlx.fragile";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Group {
    /// Only flows give these a route, so a deleted flow must leave one behind. Always `at-most-once`.
    Bare,
    /// A foreign policy beneath the flows has a route too, so consumers may reject at any time.
    Based,
    /// Always `at-least-once`: not even a node's crash may lose anything.
    Held,
    /// Their routes are broken on purpose: the binding is removed, or the policy is tampered with.
    Exposed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    pub name: &'static str,
    pub group: Group,
    pub kind: QueueType,
}

pub const QUEUES: [Queue; 10] = {
    use {Group::*, QueueType::*};
    const fn queue(name: &'static str, group: Group, kind: QueueType) -> Queue {
        Queue { name, group, kind }
    }
    [
        queue("bare.classic1", Bare, Classic),
        queue("bare.classic2", Bare, Classic),
        queue("bare.quorum", Bare, Quorum),
        queue("based.classic1", Based, Classic),
        queue("based.classic2", Based, Classic),
        queue("based.quorum", Based, Quorum),
        queue("held.quorum1", Held, Quorum),
        queue("held.quorum2", Held, Quorum),
        queue("exposed.classic1", Exposed, Classic),
        queue("exposed.classic2", Exposed, Classic),
    ]
};

impl Group {
    pub const ALL: [Self; 4] = [Self::Bare, Self::Based, Self::Held, Self::Exposed];

    pub fn exchanges(self) -> &'static [&'static str] {
        if self == Self::Exposed { &[FRAGILE] } else { &["dlx.a", "dlx.b"] }
    }

    /// The definition that its queues have without a flow.
    pub fn base(self) -> Value {
        match self {
            Self::Based => json!({"dead-letter-exchange": "dlx.a", "consumer-timeout": 3_600_000}),
            _ => json!({}),
        }
    }
}

/// `vhosts` is one vhost, as each node serves it. A queue lives on the node that declares it.
pub async fn declare(vhosts: &[Vhost]) {
    let vhost = &vhosts[0];
    vhost.queue(DEAD_LETTERS, QueueType::Quorum).await;
    for exchange in [Group::Bare, Group::Exposed].into_iter().flat_map(Group::exchanges) {
        vhost.exchange(exchange, "fanout").await;
        vhost.bind(exchange, DEAD_LETTERS, "").await;
    }
    vhost.policy("base", "^based", 0, Group::Based.base()).await;
    for (queue, home) in QUEUES.iter().zip(vhosts.iter().cycle()) {
        home.queue(queue.name, queue.kind).await;
    }
}
