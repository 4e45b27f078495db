use flowexp::{
    model::{QueueType::*, Write},
    plan::{FlowId, Mode},
};
use serde_json::json;

use crate::world::*;

fn crowd(flows: usize) -> World {
    let mut world = World::new();
    for n in 0..flows {
        world.queue(&format!("q{n}"), Classic);
        world.flow(&format!("f{n}"), work(json!({"queues": {"names": [format!("q{n}")]}})));
    }
    world.settle();
    world
}

/// Brokers keep these between releases: a change here needs a migration.
#[test]
fn names_tags_and_tokens_are_stable() {
    let mut world = World::new();
    world.flow("f", work(json!({"queues": {"pattern": "^d", "type": "classic"}, "deadLetter": {"exchange": "dlx", "queue": "dead"}})));
    world.settle();
    let policy = &world.snapshot.policies[0];
    assert_eq!(policy.name, "flowexp-1511f48f53-classic-ttl1s-dlx-6aac6ee668-0");
    assert_eq!(policy.pattern, r"(?#shop/f)^(?!dead\z)(?:^d)");
    assert_eq!(resource_spec(work(json!({"rescue": null}))).approval_token(), "5fb69d5fe015");
}

#[test]
fn equal_flows_share_policies_that_fit_the_brokers_limit() {
    let world = crowd(200);
    assert_eq!(world.snapshot.policies.len(), 4);
    assert!(world.snapshot.policies.iter().all(|policy| policy.pattern.len() <= 1024));
}

#[test]
fn one_edit_rewrites_two_policies_and_a_suspended_neighbour_stays() {
    let mut world = crowd(200);
    world.set_mode("f100", Mode::Suspended);
    world.flow("f101", work(json!({"queues": {"names": ["q101"]}, "messageTTL": "2s"})));
    assert_eq!(world.plan().writes.len(), 2);
    world.settle();
    assert_eq!(world.definition("q100")["message-ttl"], 1000);
}

#[test]
fn a_policy_that_was_edited_is_put_back_under_its_name() {
    let edits: [fn(&mut flowexp::model::Policy); 4] = [
        |policy| policy.definition.set("message-ttl", 1),
        |policy| policy.priority = 0.into(),
        |policy| policy.pattern = ".*".into(),
        |policy| policy.pattern.push_str("|^dead"),
    ];
    for edit in edits {
        let mut world = crowd(3);
        let before = world.snapshot.policies.clone();
        edit(&mut world.snapshot.policies[0]);
        world.settle();
        assert_eq!(world.snapshot.policies, before);
    }
}

#[test]
fn keys_that_a_host_adds_to_every_policy_cause_no_write() {
    let mut world = crowd(3);
    world.snapshot.policies[0].definition.set("ha-mode", "all");
    assert!(world.plan().is_settled());
}

#[test]
fn a_broken_route_under_a_pattern_costs_no_member_per_queue() {
    let mut world = World::new();
    for n in 0..100 {
        world.queue(&format!("q{n}"), Classic);
    }
    world.flow("f", work(json!({"queues": {"pattern": "^q", "type": "classic"}})));
    world.settle();
    world.delete_exchange("dlx");
    let actions: Vec<_> =
        world.plan().writes.into_iter().map(|planned| planned.write().clone()).collect();
    assert!(matches!(actions[..], [Write::PutPolicy(_), Write::DeletePolicy(_)]));
}

#[test]
fn patterns_that_could_leave_their_member_or_run_away_are_refused() {
    let long = "a".repeat(600);
    for queues in [
        json!({"pattern": "a|(?#shop/other)b"}),
        json!({"pattern": "a)|(b"}),
        json!({"pattern": r"^a\Q"}),
        json!({"pattern": "(?x)a#"}),
        json!({"pattern": "(*ACCEPT)"}),
        json!({"pattern": r"(a)\1"}),
        json!({"pattern": "^q", "exclude": r"^q\.(\w+)*$"}),
        json!({"pattern": "(?<n>a)", "exclude": "(?<n>b)"}),
        json!({"pattern": long, "exclude": long}),
    ] {
        let spec = resource_spec(work(json!({"queues": queues})));
        assert!(spec.to_spec(&FlowId::new("shop", "f"), None).is_err(), "{queues}");
    }
}

#[test]
fn a_piece_of_an_edit_that_is_no_pattern_is_not_kept_as_an_unknown_flows_member() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("f", work(json!({})));
    world.settle();
    let before = world.snapshot.policies.clone();
    world.snapshot.policies[0].pattern = r"(|(?#other/flow)x)^work\z".into();
    world.settle();
    assert_eq!(world.snapshot.policies, before);
}
