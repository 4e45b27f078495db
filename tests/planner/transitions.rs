use flowexp::{
    model::{QueueType::*, Reason::*},
    plan::Mode,
};
use serde_json::{Value, json};

use crate::world::*;

fn limited(messages: u64, overflow: &str) -> Value {
    let limit = json!({"messages": messages, "overflow": overflow});
    json!({"queues": {"names": ["work"]}, "limit": limit, "discard": ["maxlen"]})
}

#[test]
fn reject_publish_is_in_force_before_a_classic_queue_gets_its_limit() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.backlog("work").ready = 100;
    world.flow("f", limited(5, "reject-publish"));
    assert_eq!(errors(&world.settle(), "f"), [ApprovalRequired]);
    world.approved_flow("f", limited(5, "reject-publish"));
    let first = world.plan();
    world.apply(&first);
    assert_eq!(world.definition("work"), json!({"overflow": "reject-publish"}));
    assert!(verdict(&first, "f").findings.iter().any(|finding| finding.reason == TrimmedAtRestart));
    world.settle();
    assert_eq!(world.definition("work"), json!({"overflow": "reject-publish", "max-length": 5}));
}

#[test]
fn a_discarding_limit_below_the_backlog_waits_for_approval() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.backlog("work").ready = 100;
    world.flow("f", limited(5, "drop-head"));
    assert_eq!(errors(&world.settle(), "f"), [ApprovalRequired]);
    assert_eq!(world.definition("work"), json!(null));
    world.approved_flow("f", limited(5, "drop-head"));
    world.settle();
    assert_eq!(world.definition("work")["max-length"], 5);
}

#[test]
fn a_quorum_queue_is_not_believed_empty_on_a_stale_count() {
    let (mut world, mut timers) = (World::new(), new_timers());
    world.queue("work", Quorum);
    world.flow("f", limited(5, "drop-head"));
    assert_eq!(errors(&world.settle_at(0, &mut timers), "f"), [Progressing]);
    world.backlog("work").ready = 100;
    assert_eq!(errors(&world.settle_at(8, &mut timers), "f"), [ApprovalRequired]);
    assert_eq!(world.definition("work"), json!(null));
}

#[test]
fn a_residue_keeps_the_route_until_a_count_newer_than_the_change_is_zero() {
    let (mut world, mut timers) = (World::new(), new_timers());
    world.queue("work", Quorum);
    world.flow("f", work(json!({})));
    world.settle_at(0, &mut timers);
    world.set_mode("f", Mode::Deleting);
    world.settle_at(10, &mut timers);
    let residue = json!({
        "dead-letter-exchange": "dlx", "dead-letter-strategy": "at-least-once",
        "overflow": "reject-publish",
    });
    assert_eq!(world.definition("work"), residue);
    assert_eq!(world.snapshot.policies[0].pattern, r"(?#left:shop/f)^work\z");

    world.flows.clear();
    world.backlog("work").held = 1;
    world.settle_at(20, &mut timers);
    assert_eq!(world.definition("work"), residue);
    world.backlog("work").held = 0;
    world.settle_at(21, &mut timers);
    assert_eq!(world.snapshot.policies, []);
}

#[test]
fn a_residue_yields_to_a_lower_flow_with_a_route() {
    let mut world = World::new();
    world.route("other", "other.dead");
    world.queue("work", Classic);
    world.backlog("work").ready = 1;
    world.flow("f", work(json!({})));
    world.settle();
    world.set_mode("f", Mode::Deleting);
    world.settle();
    world.flow("next", work(json!({"priority": -5, "deadLetter": {"exchange": "other"}})));
    assert_eq!(errors(&world.settle(), "next"), []);
    assert_eq!(world.definition("work")["dead-letter-exchange"], "other");
    assert_eq!(world.snapshot.policies.len(), 1);
}

#[test]
fn leaving_does_not_uncover_a_limit_below_the_backlog() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.policy("small", "^work", 0, json!({"max-length": 5, "consumer-timeout": 9}));
    world.flow("f", limited(1000, "reject-publish"));
    world.settle();
    world.backlog("work").ready = 100;
    world.set_mode("f", Mode::Deleting);
    assert_eq!(errors(&world.settle(), "f"), [ApprovalRequired]);
    assert_eq!(
        world.definition("work"),
        json!({"consumer-timeout": 9, "overflow": "reject-publish"})
    );
    world.backlog("work").ready = 2;
    world.settle();
    assert_eq!(world.snapshot.policies.len(), 1);
}

#[test]
fn leaving_at_least_once_waits_while_dead_letters_are_held() {
    let mut world = World::new();
    world.queue("work", Quorum);
    world.flow("f", work(json!({})));
    world.settle();
    world.backlog("work").held = 3;
    world.flow("f", work(json!({"deadLetter": {"exchange": "dlx", "strategy": "at-most-once"}})));
    assert_eq!(errors(&world.settle(), "f"), [ApprovalRequired]);
    assert_eq!(world.definition("work")["dead-letter-strategy"], "at-least-once");
}

#[test]
fn a_new_delay_in_a_retry_loop_is_reported_with_the_old_one() {
    let mut world = World::new();
    world.queue("work", Classic).arguments =
        [("x-dead-letter-exchange", ""), ("x-dead-letter-routing-key", "wait")]
            .into_iter()
            .collect();
    world.queue("wait", Classic);
    let wait = |ttl| {
        let back = json!({"exchange": "", "routingKey": "work"});
        json!({"queues": {"names": ["wait"]}, "messageTTL": ttl, "deadLetter": back})
    };
    world.flow("f", wait("5s"));
    assert_eq!(errors(&world.settle(), "f"), []);
    world.flow("f", wait("1m"));
    let plan = world.plan();
    let finding = verdict(&plan, "f").findings.iter().find(|f| f.reason == RetryTimingChanged);
    assert!(finding.unwrap().message.ends_with("from 5s to 1m"));
}

#[test]
fn a_suspended_flows_broken_route_makes_no_other_write_a_withdrawal() {
    let mut world = World::new();
    world.route("other", "dead");
    world.queue("work", Classic);
    world.flow("f", work(json!({})));
    world.settle();
    world.delete_exchange("dlx");
    let other = json!({"queues": {"names": ["new"]}, "deadLetter": {"exchange": "other"}});
    world.flow("g", work(other));
    assert!(world.plan().urgent.withdraws);
    world.set_mode("f", Mode::Suspended);
    let plan = world.plan();
    assert!(!plan.writes.is_empty() && !plan.urgent.withdraws);
}

#[test]
fn a_queue_that_falls_to_a_policy_above_its_other_flow_leaves_like_any_other() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("low", work(json!({"priority": 100})));
    world.flow("high", work(json!({"limit": {"messages": 1000, "overflow": "reject-publish"}})));
    world.settle();
    world.policy("between", "^work", 120, json!({"max-length": 5}));
    world.settle();
    world.backlog("work").ready = 100;

    world.set_mode("high", Mode::Deleting);
    assert_eq!(errors(&world.settle(), "low"), [Shadowed]);
    let residue = json!({"dead-letter-exchange": "dlx", "overflow": "reject-publish"});
    assert_eq!(world.definition("work"), residue);

    world.backlog("work").ready = 0;
    assert_eq!(errors(&world.settle(), "low"), [Shadowed]);
    assert_eq!(world.definition("work"), json!({"max-length": 5}));
}

#[test]
fn a_ttl_moves_between_broken_routes_only_together_with_at_least_once() {
    let mut world = World::new();
    world.queue("work", Quorum);
    world.backlog("work").ready = 1;
    world.flow("f", work(json!({"deadLetter": {"exchange": "dlx", "strategy": "at-most-once"}})));
    world.settle();
    world.delete_exchange("dlx");
    world.flow("f", work(json!({"deadLetter": {"exchange": "next"}})));
    assert_eq!(errors(&world.settle(), "f"), [DeadLetterExchangeMissing]);
    let held = json!({
        "message-ttl": 1000, "dead-letter-exchange": "next",
        "dead-letter-strategy": "at-least-once", "overflow": "reject-publish",
    });
    assert_eq!(world.definition("work"), held);

    world.route("next", "dead");
    assert_eq!(errors(&world.settle(), "f"), []);
    assert_eq!(world.definition("work")["message-ttl"], 1000);
}

#[test]
fn a_residue_keeps_its_route_on_the_way_out_of_a_tie() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.backlog("work").ready = 100;
    world.flow("f", work(json!({"limit": {"messages": 500, "overflow": "reject-publish"}})));
    world.settle();
    world.set_mode("f", Mode::Deleting);
    world.settle();
    world.policy("tied", "^work", 0, json!({"max-length": 7}));
    let first = world.plan();
    world.apply(&first);
    assert_eq!(world.definition("work")["dead-letter-exchange"], "dlx");
}

#[test]
fn a_queue_that_another_flow_takes_over_keeps_at_least_once_with_its_inherited_route() {
    let mut world = World::new();
    world.queue("work", Quorum);
    world.policy("base", ".*", 0, json!({"dead-letter-exchange": "dlx"}));
    world.flow("h", work(json!({"deadLetter": null})));
    world.flow("f", work(json!({"queues": {"pattern": "^w"}, "messageTTL": null})));
    world.settle();
    world.flow("h", work(json!({"deadLetter": null, "priority": 100})));
    assert_eq!(errors(&world.settle(), "f"), [Conflict]);
    assert_eq!(world.definition("work")["dead-letter-strategy"], "at-least-once");
}
