//! A queue leaves its flow while messages that will die are still in it.

use std::time::Duration;

use crate::kit::*;

#[derive(Clone, Copy, Debug)]
enum Exit {
    FlowDeleted,
    QueueTakenOut,
    RouteRemoved,
}

impl Exit {
    async fn take(self, flow: &Flow) {
        let edit = match self {
            Self::FlowDeleted => return flow.delete().await,
            Self::QueueTakenOut => json!({"queues": {"names": ["elsewhere"]}}),
            Self::RouteRemoved => json!({"deadLetter": null, "limit": null, "messageTTL": "never"}),
        };
        flow.edit(edit).await;
        flow.wait("has seen the edit", |_| Some(())).await;
    }
}

/// Stamps messages with a TTL, behind one that has none and so keeps them from expiring.
async fn stamped_backlog(scene: &Scene) -> Flow {
    scene.publish("work", [0]).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    scene.publish("work", 1..10).await;
    flow
}

async fn assert_backlog_reaches_dead(scene: &Scene) {
    assert_eq!(scene.count("work").await, 10);
    assert_eq!(scene.reject("work").await.number(), 0);
    assert_eq!(numbers(&scene.receive("dead", 10).await), Vec::from_iter(0..10));
}

/// Longer than the broker's counts lag, so a residue that trusts a stale one is gone by then.
const STALE_COUNTS: Duration = Duration::from_secs(10);

async fn assert_stays(scene: &Scene, key: &str, value: &str) {
    throughout(STALE_COUNTS, &format!("{key} is {value}"), async || {
        let definition = scene.definition_on("work").await;
        (definition[key] == value).then_some(()).ok_or(definition)
    })
    .await;
}

async fn stamped_messages_survive(exit: Exit) {
    let on = async |kind| {
        let scene = Scene::with_work("leaving", kind).await;
        let flow = stamped_backlog(&scene).await;
        exit.take(&flow).await;
        scene.await_ttl("work", None).await;
        assert_stays(&scene, "dead-letter-exchange", "dlx").await;
        assert_backlog_reaches_dead(&scene).await;

        let is_gone = async || scene.definition_on("work").await["dead-letter-exchange"].is_null();
        eventually("the residue goes once the queue is empty", is_gone).await;
        if let Exit::FlowDeleted = exit {
            flow.gone().await;
            scene.await_no_flows_policies().await;
        }
    };
    tokio::join!(on(Classic), on(Quorum));
}

#[tokio::test]
async fn stamped_messages_are_dead_lettered_after_their_flow_is_deleted() {
    stamped_messages_survive(Exit::FlowDeleted).await;
}

#[tokio::test]
async fn stamped_messages_are_dead_lettered_after_their_queue_is_taken_out() {
    stamped_messages_survive(Exit::QueueTakenOut).await;
}

#[tokio::test]
async fn stamped_messages_are_dead_lettered_after_dead_letter_is_removed() {
    stamped_messages_survive(Exit::RouteRemoved).await;
}

async fn held_messages_survive(exit: Exit) {
    let scene = Scene::with_work("held", Quorum).await;
    let route = json!({"exchange": "dlx", "strategy": "at-least-once"});
    let spec = expiring(json!({"limit": limit(1000, "reject-publish"), "deadLetter": route}));
    // The net would take the dead letters that are to be held.
    let flow = scene.ready("flow", without_net(spec)).await;
    scene.unbind("dlx", "dead").await;
    let published = scene.publish("work", 0..10).await;
    eventually("the messages expire", async || scene.count("work").await == 0).await;

    exit.take(&flow).await;
    assert_stays(&scene, "dead-letter-strategy", "at-least-once").await;

    // The broker would try again in three minutes; a change of exchange makes it do so now.
    scene.operator.kill().await;
    scene.route("rescue", "rescued").await;
    let rescue = json!({"dead-letter-exchange": "rescue"});
    let rescue = with(scene.definition_on("work").await, rescue);
    scene.policy("rescue", "^work$", 1000, rescue).await;
    assert_eq!(numbers(&scene.receive("rescued", 10).await), published);
}

#[tokio::test]
async fn held_dead_letters_survive_the_deletion_of_their_flow() {
    held_messages_survive(Exit::FlowDeleted).await;
}

#[tokio::test]
async fn held_dead_letters_survive_their_queue_being_taken_out() {
    held_messages_survive(Exit::QueueTakenOut).await;
}

#[tokio::test]
async fn held_dead_letters_survive_the_removal_of_dead_letter() {
    held_messages_survive(Exit::RouteRemoved).await;
}

#[tokio::test]
async fn a_deletion_that_times_out_leaves_the_route_and_says_so() {
    let mut scene = Scene::with_work("residue", Classic).await;
    scene.restart_with(&["--deletion-timeout", "2s"]).await;
    let flow = stamped_backlog(&scene).await;
    flow.delete().await;
    flow.gone().await;

    let residue = scene.policy_on("work").await.unwrap();
    let tag = format!("(?#left:{}/flow)", scene.namespace.name());
    assert_mentions(residue["pattern"].as_str().unwrap(), &[&tag]);
    let name = residue["name"].as_str().unwrap();
    let is_named = async || Value::from(flow.events().await).to_string().contains(name);
    eventually("an Event names the policy that stays", is_named).await;
    assert_backlog_reaches_dead(&scene).await;

    scene.ready("later", ttl_on("elsewhere", "1h")).await;
    let is_gone = async || scene.policy_on("work").await.is_none();
    eventually("another flow's reconcile removes the residue", is_gone).await;
}

#[tokio::test]
async fn a_backlog_keeps_its_route_when_the_flow_beneath_is_shadowed() {
    let scene = Scene::with_work("falling", Classic).await;
    let low = scene.ready("low", routed(json!({"priority": 100}))).await;
    let high = scene.ready("high", routed(json!({"messageTTL": "5s"}))).await;
    scene.policy("between", "^work", 120, json!({"max-length": 1000})).await;
    low.refused("Shadowed").await;

    let published = scene.publish("work", 0..10).await;
    high.delete().await;
    scene.assert_dead(&published, "expired").await;
    high.gone().await;
    assert_eq!(scene.definition_on("work").await, json!({"max-length": 1000}));
}
