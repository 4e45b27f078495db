use flowexp::{
    model::{QueueType::*, Reason::*},
    plan::Mode,
};
use serde_json::json;

use crate::world::*;

#[test]
fn a_new_flow_that_fails_on_one_queue_is_applied_to_none() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.queue("odd", Classic).arguments.set("x-dead-letter-exchange", "typo");
    world.flow("f", work(json!({"queues": {"names": ["work", "odd"]}})));
    assert_eq!(errors(&world.settle(), "f"), [DeadLetterExchangeMissing]);
    assert_eq!(world.snapshot.policies, []);
}

#[test]
fn a_refused_edit_leaves_the_last_spec_in_force_and_checked() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("f", work(json!({})));
    world.settle();
    world.flow("f", work(json!({"messageTTL": "2s", "deadLetter": {"exchange": "typo"}})));
    assert!(!verdict(&world.settle(), "f").accepted);
    assert_eq!(
        world.definition("work"),
        json!({"message-ttl": 1000, "dead-letter-exchange": "dlx"})
    );

    world.snapshot.bindings.clear();
    assert!(world.plan().urgent.withdraws);
    world.settle();
    assert_eq!(world.definition("work"), json!({"dead-letter-exchange": "dlx"}));
}

#[test]
fn a_failure_that_was_already_there_blocks_no_edit() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.queue("odd", Classic);
    let both = |ttl| work(json!({"queues": {"names": ["work", "odd"]}, "messageTTL": ttl}));
    world.flow("f", both("1s"));
    world.settle();
    world.queue("odd", Classic).arguments.set("x-dead-letter-exchange", "typo");
    world.flow("f", both("2s"));
    assert!(verdict(&world.settle(), "f").accepted);
    assert_eq!(world.definition("work")["message-ttl"], 2000);
    assert_eq!(world.definition("odd").get("message-ttl"), None);
}

#[test]
fn a_bad_flow_does_not_hold_up_a_good_one_on_the_same_queue() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("older", work(json!({"deadLetter": {"exchange": "typo"}})));
    world.flow("higher", work(json!({"priority": 300, "deadLetter": {"exchange": "typo"}})));
    world.flow("good", work(json!({})));
    let plan = world.settle();
    assert_eq!(errors(&plan, "good"), []);
    assert_eq!(world.definition("work")["dead-letter-exchange"], "dlx");
}

#[test]
fn of_two_equal_flows_the_newer_is_in_conflict() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("older", work(json!({})));
    world.flow("newer", work(json!({"messageTTL": "2s"})));
    let plan = world.settle();
    assert_eq!((errors(&plan, "older"), errors(&plan, "newer")), (vec![], vec![Conflict]));
    assert_eq!(world.definition("work")["message-ttl"], 1000);
}

#[test]
fn an_edit_may_not_take_away_the_route_of_another_flow() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("net", json!({"queues": {"pattern": "^w"}, "deadLetter": {"exchange": "dlx"}}));
    world.flow("team", work(json!({"deadLetter": null})));
    world.settle();
    world.flow("net", json!({"queues": {"pattern": "^x"}, "deadLetter": {"exchange": "dlx"}}));
    let plan = world.settle();
    assert_eq!((errors(&plan, "net"), errors(&plan, "team")), (vec![NoDeadLetterExchange], vec![]));
}

#[test]
fn an_unprovable_route_needs_approval() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.exchange("hash", "x-consistent-hash");
    world.bind("hash", "dead", "1");
    let spec = work(json!({"deadLetter": {"exchange": "hash"}}));
    world.flow("f", spec.clone());
    assert_eq!(errors(&world.settle(), "f"), [DeadLetterUnprovable]);
    world.approved_flow("f", spec);
    assert_eq!(errors(&world.settle(), "f"), []);
    assert_eq!(world.definition("work")["message-ttl"], 1000);
}

#[test]
fn a_flow_with_no_queue_still_needs_its_exchange() {
    let mut world = World::new();
    world.flow("typo", work(json!({"deadLetter": {"exchange": "typo"}})));
    world.flow("f", work(json!({"priority": 1})));
    let plan = world.settle();
    assert_eq!(errors(&plan, "typo"), [DeadLetterExchangeMissing]);
    assert_eq!(verdict(&plan, "f").findings[0].reason, NoQueuesYet);
}

#[test]
fn no_flow_relies_on_what_a_refused_one_would_create() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.queue("other", Classic);
    world.policy("boss", "^other$", 500, json!({"max-length": 1}));
    let route = json!({"exchange": "new", "queue": "new.dead", "create": true});
    world.flow("builder", work(json!({"queues": {"names": ["other"]}, "deadLetter": route})));
    world.flow("f", work(json!({"deadLetter": {"exchange": "new"}})));
    let plan = world.settle();
    assert_eq!(errors(&plan, "builder"), [Shadowed]);
    assert_eq!(errors(&plan, "f"), [DeadLetterExchangeMissing]);
}

#[test]
fn members_outlive_the_loss_of_all_status_and_of_their_flow() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("f", work(json!({})));
    world.settle();
    world.flows[0].applied = None;
    assert!(world.plan().is_settled());
    world.flows.clear();
    assert!(world.plan().is_settled());
}

#[test]
fn a_suspended_flow_is_reported_on_and_left_alone() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("f", work(json!({})));
    world.settle();
    world.flow("f", work(json!({"messageTTL": "2s"})));
    world.set_mode("f", Mode::Suspended);
    world.delete_exchange("dlx");
    let plan = world.plan();
    assert!(plan.is_settled());
    assert_eq!(errors(&plan, "f"), [DeadLetterExchangeMissing]);
}

#[test]
fn a_wait_queue_that_cannot_pass_these_keys_on_is_a_warning_unless_its_flow_discards() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.exchange("back", "direct");
    world.bind("back", "work", "work");
    world.bind("amq.direct", "work", "order");
    let wait = &mut world.queue("dead", Classic).arguments;
    wait.set("x-message-ttl", 5);
    wait.set("x-dead-letter-exchange", "back");
    world.flow("f", work(json!({"messageTTL": null, "discard": ["expired"]})));
    let warns = |world: &mut World| {
        let plan = world.settle();
        verdict(&plan, "f").findings.iter().any(|finding| finding.reason == DeadLetterQueueLoses)
    };
    assert!(warns(&mut world));

    world.flow(
        "g",
        json!({"queues": {"names": ["dead"]}, "messageTTL": "1s", "discard": ["expired"]}),
    );
    assert!(!warns(&mut world));
}
