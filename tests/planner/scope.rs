//! A plan depends on no binding but those that it says it has consulted.

use flowexp::{model::*, plan::Plan};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, from_value, json};

use crate::{seed::seeded, world::*};

const EXCHANGES: [&str; 5] = ["x1", "x2", "x3", "x4", "x5"];
const QUEUES: [&str; 4] = ["work", "wait", "q1", "q2"];
const KEYS: [&str; 5] = ["a", "b", "#", "a.*", "work"];

fn exchange() -> impl Strategy<Value = (&'static str, Option<&'static str>)> {
    let kinds = select(vec!["direct", "topic", "fanout", "headers"]);
    (kinds, option::weighted(0.2, select(&EXCHANGES[..])))
}

fn binding() -> impl Strategy<Value = Value> {
    let end = prop_oneof![
        3 => select(&QUEUES[..]).prop_map(|name| (name, "queue")),
        1 => select(&EXCHANGES[..]).prop_map(|name| (name, "exchange")),
    ];
    (select(&EXCHANGES[..]), end, select(&KEYS[..])).prop_map(|(source, (to, kind), key)| {
        json!({"source": source, "destination": to, "destination_type": kind, "routing_key": key})
    })
}

fn spec() -> impl Strategy<Value = Value> {
    let route = (select(&EXCHANGES[..]), option::of(select(vec!["a", "b"])), any::<bool>());
    (select(vec!["work", "wait", "missing"]), route).prop_map(|(queue, (exchange, key, create))| {
        let dead = create.then_some("q1");
        let route =
            json!({"exchange": exchange, "routingKey": key, "queue": dead, "create": create});
        work(json!({"queues": {"names": [queue]}, "deadLetter": route}))
    })
}

fn is_in(scope: &Scope, binding: &Binding) -> bool {
    let Scope::Only { out_of_exchanges, into_queues } = scope else { return true };
    out_of_exchanges.contains(&binding.source) || into_queues.contains(&binding.destination)
}

/// A message's sample key depends on all binding keys, so messages are left out.
fn essence(plan: Plan) -> impl PartialEq + std::fmt::Debug {
    let verdicts = plan.verdicts.into_iter().map(|verdict| {
        let reasons = verdict.findings.iter().map(|it| (it.severity, it.reason, it.queue.clone()));
        (verdict.accepted, verdict.route.map(|it| it.to_string()), Vec::from_iter(reasons))
    });
    (plan.declarations, plan.writes, Vec::from_iter(verdicts))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_consulted_bindings_give_the_same_plan_as_all(
        exchanges in vec(exchange(), EXCHANGES.len()),
        bindings in vec(binding(), 0..16),
        specs in vec(spec(), 1..4),
    ) {
        let mut world = World::new();
        for (name, (kind, alternate)) in EXCHANGES.into_iter().zip(exchanges) {
            world.exchange(name, kind);
            let arguments = &mut world.snapshot.exchanges.last_mut().unwrap().arguments;
            arguments.assign(key::ALTERNATE_EXCHANGE, alternate);
        }
        for name in QUEUES {
            world.queue(name, QueueType::Classic);
        }
        world.snapshot.bindings.extend(bindings.into_iter().map(|it| from_value(it).unwrap()));

        for (spec, name) in specs.into_iter().zip(["f", "g", "f"]) {
            world.flow(name, spec);
            // As the operator does it: begin with nothing, and read what the plan has missed.
            let mut scope = Scope::NOTHING;
            let partial = loop {
                let mut part = world.clone();
                part.snapshot.bindings.retain(|binding| is_in(&scope, binding));
                let plan = part.plan();
                if !scope.widen(&plan.consulted) {
                    break plan;
                }
            };
            prop_assert_ne!(scope, Scope::All);
            prop_assert_eq!(essence(partial), essence(world.plan()));
            world.settle();
        }
    }
}
