//! Random histories of a vhost: what its users, applications and administrators do.

use flowexp::{
    model::{QueueType::*, Version},
    plan::Mode,
};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, json};

use crate::{oracle::Contents, world::*};

pub const QUEUES: [&str; 8] = ["a.1", "a.2", "a.3", "a.tmp", "b|1", "b|2", "dead", "small"];

#[derive(Clone, Debug)]
pub enum Event {
    /// A flow's name, its spec, and whether that comes with its approval.
    Apply(&'static str, Value, bool),
    Approve(&'static str),
    Set(&'static str, Mode),
    /// The flow loses its status and becomes the newest, as in a restore.
    Restore(&'static str),
    Fill(&'static str, Contents),
    /// The queue's count becomes unknown, or known again.
    Silence(&'static str),
    /// The exchange is deleted, or declared again.
    Toggle(&'static str),
    /// The exchange loses its bindings.
    Unbind(&'static str),
    /// The flow's lift begins, or ends.
    Lift(&'static str),
    /// `dlx` leads only to the temporary queue.
    Tap,
    Foreign(&'static str, i32, Value),
    NoForeign,
}

/// An event, and the number of writes after which the operator is killed, if it is.
pub type History = Vec<(Event, Option<usize>)>;

pub fn version() -> impl Strategy<Value = Version> {
    select(vec![Version(3, 13, 7), Version(4, 2, 5), Version(4, 3, 5)])
}

pub fn history() -> impl Strategy<Value = History> {
    vec((event(), option::weighted(0.2, 0..3usize)), 1..10)
}

pub fn start(version: Version) -> World {
    let mut world = World::new();
    world.snapshot.version = version;
    world.route("other", "small");
    world.queue("small", Classic).arguments.set("x-max-length", 150);
    for (name, kind) in [("a.1", Classic), ("a.2", Quorum), ("b|2", Quorum)] {
        world.queue(name, kind);
    }
    world.queue("a.3", Classic).arguments.set("x-max-length", 200);
    world.queue("a.tmp", Classic).temporary = true;
    world.queue("b|1", Classic).arguments.set("x-dead-letter-exchange", "keyed");
    world.exchange("in", "direct");
    world.bind("in", "a.1", "k");
    world.bind("in", "a.2", "k");
    declare(&mut world, "keyed");
    world
}

pub fn declare(world: &mut World, exchange: &str) {
    world.exchange(exchange, if exchange == "keyed" { "direct" } else { "fanout" });
    match exchange {
        "keyed" => ["k", "b|1"].into_iter().for_each(|key| world.bind(exchange, "dead", key)),
        "other" => world.bind(exchange, "small", ""),
        _ => world.bind(exchange, "dead", ""),
    }
}

fn route() -> impl Strategy<Value = Value> {
    select(vec![
        json!({"deadLetter": {"exchange": "dlx"}}),
        json!({"deadLetter": {"exchange": "dlx", "queue": "dead"}}),
        json!({"deadLetter": {"exchange": "dlx", "strategy": "at-most-once"}}),
        json!({"deadLetter": {"exchange": "other"}}),
        json!({"deadLetter": {"exchange": "typo"}}),
        json!({"deadLetter": {"exchange": "keyed"}}),
        json!({"deadLetter": {"exchange": "keyed", "routingKey": "k"}}),
        json!({"deadLetter": {"exchange": "", "routingKey": "a.1"}}),
        json!({"deadLetter": {"exchange": "", "routingKey": "a.2"}}),
        json!({"deadLetter": {"exchange": "", "routingKey": "b|2"}}),
        json!({"deadLetter": {"exchange": "made", "queue": "a.made", "create": true}}),
        json!({"deadLetter": {"exchange": "made", "queue": "a.made", "create": true}, "retry": {"delays": ["1s"]}}),
    ])
}

fn spec() -> impl Strategy<Value = Value> {
    let queues = select(vec![
        json!({"names": ["a.1"]}),
        json!({"names": ["a.2"]}),
        json!({"names": ["b|2", "b|1", "missing"]}),
        json!({"names": ["dead"]}),
        json!({"pattern": r"^a\."}),
        json!({"pattern": "1$|3$"}),
        json!({"pattern": "^[ab]", "exclude": "2"}),
        json!({"pattern": "2", "type": "quorum"}),
        json!({"pattern": ".*"}),
    ]);
    let limit = (select(vec![5, 1000]), select(vec!["drop-head", "reject-publish"]))
        .prop_map(|(messages, overflow)| json!({"messages": messages, "overflow": overflow}));
    let killers = (
        option::of(select(vec!["1s", "2s", "never"])),
        option::of(limit),
        option::weighted(0.1, select(vec![3, 50])),
        option::weighted(0.05, Just("1h")),
    );
    let discard = select(vec![
        vec![],
        vec![],
        vec![],
        vec!["maxlen"],
        vec!["expired"],
        vec!["expired", "maxlen", "rejected", "delivery_limit"],
    ]);
    (queues, killers, option::weighted(0.75, route()), option::of(select(vec![100, 101, 150])), discard, prop::bool::weighted(0.6)).prop_map(
        |(queues, (ttl, limit, deliveries, unused), route, priority, mut discard, rescue)| {
            discard.extend(unused.map(|_| "unused_queue"));
            let mut spec = route.unwrap_or(json!({}));
            if queues["names"].is_null() {
                spec["retry"] = Value::Null;
            }
            let fields = json!({
                "queues": queues, "messageTTL": ttl, "limit": limit, "deliveryLimit": deliveries,
                "unusedQueueTTL": unused, "priority": priority, "discard": discard, "rescue": rescue,
            });
            spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
            spec
        },
    )
}

pub fn definition() -> impl Strategy<Value = Value> {
    select(vec![
        json!({"consumer-timeout": 1}),
        json!({"message-ttl": 500}),
        json!({"message-ttl": 500, "dead-letter-exchange": "dlx"}),
        json!({"max-length": 7}),
        json!({"max-length": 7, "overflow": "reject-publish"}),
        json!({"max-length": 7, "dead-letter-exchange": "other"}),
        json!({"expires": 9000}),
        json!({"delivery-limit": 2}),
    ])
}

pub fn contents() -> impl Strategy<Value = Contents> {
    let counts = select(vec![
        (0, 0, 0),
        (0, 0, 0),
        (3, 0, 0),
        (100, 0, 0),
        (100, 0, 0),
        (0, 100, 0),
        (0, 0, 100),
    ]);
    counts.prop_map(|(ready, unacknowledged, held)| Contents {
        ready,
        unacknowledged,
        held,
        stamped: false,
    })
}

pub fn event() -> impl Strategy<Value = Event> {
    let (flow, queue) = (|| select(vec!["f", "g", "h"]), || select(&QUEUES[..]));
    let foreign =
        (select(vec![".*", "^a", "2", "^d|made"]), select(vec![0, 0, 100, 101, 120]), definition());
    prop_oneof![
        14 => (flow(), spec(), prop::bool::weighted(0.1)).prop_map(|(name, spec, it)| Event::Apply(name, spec, it)),
        1 => flow().prop_map(Event::Approve),
        4 => flow().prop_map(|name| Event::Set(name, Mode::Deleting)),
        1 => flow().prop_map(|name| Event::Set(name, Mode::Suspended)),
        1 => flow().prop_map(Event::Restore),
        8 => (queue(), contents()).prop_map(|(queue, contents)| Event::Fill(queue, contents)),
        1 => queue().prop_map(Event::Silence),
        2 => select(vec!["dlx", "other", "keyed"]).prop_map(Event::Toggle),
        2 => select(vec!["dlx", "other", "keyed"]).prop_map(Event::Unbind),
        1 => flow().prop_map(Event::Lift),
        1 => Just(Event::Tap),
        4 => foreign.prop_map(|(pattern, priority, keys)| Event::Foreign(pattern, priority, keys)),
        1 => Just(Event::NoForeign),
    ]
}
