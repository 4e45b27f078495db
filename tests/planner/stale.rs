//! The broker names another policy for a queue than the one that should win.

use flowexp::{
    model::QueueType::*,
    plan::{Mode, Plan},
};
use serde_json::json;

use crate::world::*;

fn with_flow() -> World {
    let mut world = World::new();
    world.queue("work", Classic);
    world.flow("f", work(json!({})));
    world.settle();
    world
}

fn name(world: &mut World, policy: Option<&str>) {
    let queue = world.snapshot.queues.iter_mut().find(|queue| queue.name == "work");
    queue.unwrap().policy = policy.map(String::from);
}

/// Two plans, two seconds apart.
fn looks(world: &World) -> [Plan; 2] {
    let mut timers = new_timers();
    [0, 2].map(|seconds| world.plan_at(seconds, &mut timers))
}

fn stale(world: &World) -> [usize; 2] {
    looks(world).map(|plan| plan.stale.len())
}

#[test]
fn a_queue_without_its_policy_is_stale_on_the_second_look() {
    let mut world = with_flow();
    assert_eq!(stale(&world), [0, 0]);
    name(&mut world, None);
    assert_eq!(stale(&world), [0, 1]);
}

#[test]
fn a_queue_under_a_deleted_policy_is_stale_when_its_flow_is_gone() {
    let mut world = with_flow();
    let old = world.snapshot.policies[0].name.clone();
    world.set_mode("f", Mode::Deleting);
    world.settle();
    world.flows.clear();
    name(&mut world, Some(&old));
    assert_eq!(stale(&world), [0, 1]);
    assert!(looks(&world)[0].has_leftovers());
}

#[test]
fn a_queue_that_did_not_answer_or_is_none_of_the_owners_is_not_stale() {
    let mut world = with_flow();
    world.queue("work", Classic).backlog = None;
    world.queue("other", Classic).policy = Some("gone".into());
    world.policy("foreign", "^other", 0, json!({"max-length": 1}));
    assert_eq!(stale(&world), [0, 0]);
}

#[test]
fn the_policy_that_makes_the_broker_match_again_is_cleared_by_the_next_plan() {
    let mut world = with_flow();
    let before = world.snapshot.policies.clone();
    name(&mut world, None);
    let [_, plan] = looks(&world);
    plan.rematch.unwrap().write().apply_to(&mut world.snapshot);
    assert_eq!(world.plan().writes.len(), 1);
    world.settle();
    assert_eq!(world.snapshot.policies, before);
}

#[test]
fn a_limit_waits_until_the_queue_has_taken_in_the_overflow_mode() {
    let mut world = World::new();
    world.queue("work", Classic);
    world.backlog("work").ready = 100;
    world.approved_flow("f", work(json!({"limit": {"messages": 5, "overflow": "reject-publish"}})));
    let first = world.plan();
    world.apply(&first);

    for (taken_in, limit) in [(false, json!(null)), (true, json!(5))] {
        if !taken_in {
            name(&mut world, None);
        }
        let [_, plan] = looks(&world);
        world.apply(&plan);
        assert_eq!(world.definition("work")["max-length"], limit);
    }
}
