//! The safety net, diverting, and what takes their place where they cannot be had.

use flowexp::{
    model::{QueueType::*, *},
    plan::{Lift, Mode, RESCUE_LIMIT, State},
};
use serde_json::{Value, json};

use crate::world::*;

/// The queue `work` under a settled flow that has the net.
fn netted(mut changes: Value) -> World {
    let mut world = World::new();
    world.queue("work", Classic);
    changes["rescue"] = true.into();
    world.flow("f", work(changes));
    world.settle();
    world
}

fn nets(world: &World) -> Vec<&str> {
    let patterns = world.snapshot.policies.iter().map(|policy| policy.pattern.as_str());
    patterns.filter_map(|pattern| pattern.strip_prefix("(?#net)")).collect()
}

fn state(world: &World) -> Option<State> {
    verdict(&world.plan(), "f").load.state
}

fn unbind(world: &mut World, exchange: &str) {
    world.snapshot.bindings.retain(|binding| binding.source != exchange);
}

fn chain(world: &mut World, from: &str, to: &str, key: &str) {
    world.bind(from, to, key);
    world.snapshot.bindings.last_mut().unwrap().destination_type = DestinationType::Exchange;
}

#[test]
fn a_lost_binding_takes_no_write_and_a_lost_exchange_an_urgent_one() {
    let mut world = netted(json!({}));
    unbind(&mut world, "dlx");
    let plan = world.plan();
    assert!(plan.is_settled());
    assert_eq!(errors(&plan, "f"), [Reason::DeadLetterUnroutable]);
    assert_eq!(state(&world), Some(State::Rescuing));

    world.delete_exchange("dlx");
    let urgent = world.plan().urgent;
    assert!(!urgent.writes.is_empty() && !urgent.withdraws);
    world.settle();
    assert_eq!(
        world.definition("work"),
        json!({"message-ttl": 1000, "dead-letter-exchange": "flowexp.rescue"})
    );
    assert_eq!(state(&world), Some(State::Diverted));

    world.backlog("work").ready = 5;
    world.route("dlx", "dead");
    assert_eq!(errors(&world.settle(), "f"), []);
    assert_eq!(
        (&world.definition("work")["dead-letter-exchange"], state(&world)),
        (&json!("dlx"), None)
    );
}

#[test]
fn a_route_that_an_argument_fixes_is_withdrawn() {
    let mut world = netted(json!({}));
    world.queue("work", Classic).arguments.set("x-dead-letter-exchange", "dlx");
    world.delete_exchange("dlx");
    assert!(world.plan().urgent.withdraws);
    world.settle();
    assert_eq!(
        (&world.definition("work")["message-ttl"], state(&world)),
        (&Value::Null, Some(State::Withdrawn))
    );
}

#[test]
fn the_net_is_no_route_for_a_new_flow_or_an_edit() {
    let mut world = netted(json!({}));
    world.queue("other", Classic);
    unbind(&mut world, "dlx");
    for exchange in ["dlx", "flowexp.rescue"] {
        world.flow("g", work(json!({"queues": {"names": ["other"]}, "deadLetter": {"exchange": exchange}, "rescue": true})));
        assert_eq!(errors(&world.settle(), "g"), [Reason::DeadLetterUnroutable]);
        assert_eq!(world.definition("other"), Value::Null);
    }
}

#[test]
fn a_deleted_net_comes_back_at_once_and_spares_the_withdrawal() {
    let mut world = netted(json!({}));
    world.snapshot.policies.retain(|policy| policy.apply_to != ApplyTo::Exchanges);
    unbind(&mut world, "dlx");
    let urgent = world.plan().urgent;
    assert_eq!((urgent.writes.len(), urgent.withdraws), (1, false));
}

#[test]
fn it_goes_on_the_exchanges_that_every_path_crosses_and_at_the_end_of_their_alternates() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.route("side", "audit");
    ["front", "spare"].into_iter().for_each(|name| world.exchange(name, "fanout"));
    chain(&mut world, "front", "dlx", "");
    chain(&mut world, "front", "side", "");
    world.policy("own", "^dlx$", 5, json!({"alternate-exchange": "spare"}));
    world.flow(
        "f",
        work(json!({"deadLetter": {"exchange": "front", "queue": "dead"}, "rescue": true})),
    );
    world.settle();
    assert_eq!(nets(&world), [r"^(?:front|spare)\z"]);
}

#[test]
fn where_it_cannot_be_had_the_flow_is_told_why() {
    type Change = fn(&mut World);
    let obstacles: [(Change, _); 2] = [
        (|it| it.policy("up", "^dlx$", 0, json!({"federation-upstream-set": "all"})), "federated"),
        (|it| it.snapshot.lacks_death_headers = true, "message_containers"),
    ];
    for (change, words) in obstacles {
        let mut world = World::new();
        world.queue("work", Classic);
        change(&mut world);
        world.flow("f", work(json!({"rescue": true})));
        let plan = world.settle();
        let mut findings = verdict(&plan, "f").findings.iter();
        assert!(findings.any(|it| it.reason == Reason::NoSafetyNet && it.message.contains(words)));
        assert!(verdict(&plan, "f").settled && nets(&world).is_empty());
    }
}

#[test]
fn it_stays_while_a_queue_drains_and_goes_with_the_last_flow() {
    let mut world = netted(json!({}));
    world.backlog("work").ready = 5;
    world.set_mode("f", Mode::Deleting);
    world.settle();
    assert_eq!(nets(&world), [r"^dlx\z"]);
    world.delete_exchange("dlx");
    world.settle();
    assert_eq!(world.definition("work"), json!({"dead-letter-exchange": "flowexp.rescue"}));
    world.backlog("work").ready = 0;
    world.settle();
    assert_eq!(world.snapshot.policies, []);
    assert_eq!(world.find(RESCUE_QUEUE).kind, Quorum);
}

#[test]
fn two_owners_share_the_net_and_the_shield_of_the_rescue_queue() {
    let mut first = netted(json!({"discard": ["expired"]}));
    first.queue("other", Classic);
    first.policy("broad", ".*", 0, json!({"message-ttl": 5, "dead-letter-exchange": "dlx"}));
    let mut second = World { owner: owner("b"), flows: Vec::new(), ..first.clone() };
    second.flow("g", work(json!({"queues": {"names": ["other"]}, "rescue": true})));
    for _ in 0..3 {
        first.settle();
        second.snapshot = first.snapshot.clone();
        second.settle();
        first.snapshot = second.snapshot.clone();
    }
    assert!(first.plan().is_settled() && second.plan().is_settled());
    assert_eq!(nets(&first).len(), 1);
    assert_eq!(first.definition(RESCUE_QUEUE)["message-ttl"], Value::Null);
}

#[test]
fn a_full_rescue_queue_withdraws_the_ttls_that_feed_it() {
    let mut world = netted(json!({"limit": {"messages": 10, "overflow": "drop-head"}}));
    world.backlog(RESCUE_QUEUE).ready = RESCUE_LIMIT + 1;
    assert!(world.plan().is_settled());
    unbind(&mut world, "dlx");
    world.settle();
    let definition = world.definition("work");
    assert_eq!((&definition["message-ttl"], &definition["max-length"]), (&Value::Null, &json!(10)));
    assert_eq!(state(&world), Some(State::Withdrawn));
}

#[test]
fn policies_do_not_grow_with_queues() {
    let routes = [json!({"exchange": "keyed"}), json!({"exchange": "keyed", "routingKey": "k"})];
    for (route, most) in routes.into_iter().zip([5, 12]) {
        let mut world = World::new();
        ["in", "keyed"].into_iter().for_each(|name| world.exchange(name, "direct"));
        world.bind("keyed", "dead", "k");
        for name in (0..2000).map(|n| format!("load.{n}")) {
            world.queue(&name, Classic);
            world.bind("in", &name, "k");
        }
        world.policy("broad", r"^(?!amq\.).*", 0, json!({"consumer-timeout": 5}));
        world.flow(
            "f",
            work(json!({"queues": {"pattern": r"^load\."}, "deadLetter": route, "rescue": true})),
        );
        assert!(verdict(&world.settle(), "f").settled);
        assert_eq!(world.definition("load.1999")["consumer-timeout"], 5);
        assert!(world.snapshot.policies.len() <= most + 1, "{:?}", world.snapshot.policies);
        world.delete_exchange("keyed");
        assert!(world.plan().urgent.writes.len() <= 2 * most);
    }
}

#[test]
fn a_policy_that_takes_a_queue_over_leaves_the_route_to_what_waits() {
    for queues in [json!({"names": ["work"]}), json!({"pattern": "^w"})] {
        let mut world = netted(json!({"queues": queues}));
        world.backlog("work").ready = 50;
        world.policy("emergency", "^work$", 999, json!({"consumer-timeout": 5}));
        assert_eq!(errors(&world.settle(), "f"), [Reason::Shadowed]);
        assert_eq!(
            world.definition("work"),
            json!({"consumer-timeout": 5, "dead-letter-exchange": "dlx"})
        );
        world.backlog("work").ready = 0;
        world.settle();
        world.backlog("work").ready = 50;
        assert!(world.plan().is_settled());
        assert_eq!(world.definition("work"), json!({"consumer-timeout": 5}));

        world.snapshot.policies.retain(|policy| policy.name != "emergency");
        assert!(verdict(&world.settle(), "f").settled);
    }
}

#[test]
fn after_a_lift_an_outgrown_limit_waits_for_a_fresh_approval() {
    for overflow in ["drop-head", "reject-publish"] {
        let mut world = netted(json!({"limit": {"messages": 10, "overflow": overflow}}));
        world.flows[0].lift = Some(Lift::InForce);
        world.settle();
        assert_eq!(
            world.definition("work"),
            json!({"dead-letter-exchange": "dlx", "overflow": overflow})
        );

        world.backlog("work").ready = 50;
        world.approved_flow(
            "f",
            work(json!({"limit": {"messages": 10, "overflow": overflow}, "rescue": true})),
        );
        world.flows[0].lift = Some(Lift::Ended { is_approved: false });
        assert_eq!(errors(&world.settle(), "f"), [Reason::ApprovalRequired]);
        let definition = world.definition("work");
        assert_eq!(
            (&definition["message-ttl"], &definition["max-length"]),
            (&json!(1000), &Value::Null)
        );
        assert_eq!(state(&world), Some(State::Lifted));

        world.flows[0].lift = Some(Lift::Ended { is_approved: true });
        assert_eq!(errors(&world.settle(), "f"), []);
        assert_eq!((&world.definition("work")["max-length"], state(&world)), (&json!(10), None));
    }
}

#[test]
fn an_edit_waits_for_the_route_and_may_then_evict_any_key_into_the_net() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.exchange("keyed", "direct");
    world.bind("keyed", "dead", "work");
    let spec =
        |limit| work(json!({"deadLetter": {"exchange": "keyed"}, "limit": limit, "rescue": true}));
    world.flow("f", spec(Value::Null));
    world.settle();
    world.backlog("work").ready = 50;
    unbind(&mut world, "keyed");
    world.flow("f", spec(json!({"messages": 10, "overflow": "drop-head"})));
    assert!(!verdict(&world.settle(), "f").accepted);
    world.bind("keyed", "dead", "work");
    assert_eq!(errors(&world.settle(), "f"), []);
    assert_eq!(world.definition("work")["max-length"], 10);
}

#[test]
fn a_preview_has_both_the_declarations_and_the_writes() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("f", work(json!({"rescue": true})));
    let (plan, _) = flowexp::plan::preview(&world.owner, &world.flows, &world.snapshot);
    assert_eq!((plan.declarations.len(), plan.writes.len()), (6, 2));
}

#[test]
fn it_stays_for_what_was_stamped_in_a_queue_whose_own_route_is_broken() {
    let mut world = netted(json!({}));
    world.queue("work", Classic).arguments.set("x-dead-letter-exchange", "dlx");
    world.backlog("work").ready = 5;
    unbind(&mut world, "dlx");
    world.set_mode("f", Mode::Deleting);
    world.settle();
    assert_eq!(nets(&world), [r"^dlx\z"]);
    world.backlog("work").ready = 0;
    world.settle();
    assert_eq!(world.snapshot.policies, []);
}
