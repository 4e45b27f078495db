//! Changes to a queue that already holds messages.

use crate::kit::*;

async fn limits_below_the_backlog_evict_nothing(scene: &Scene, is_edit: bool) {
    scene.route("dlx", "dead").await;
    for round in 0..20 {
        let queue = format!("work-{round}");
        scene.queue(&queue, Classic).await;
        let published = scene.publish(&queue, 0..10).await;
        let spec = ttl_on(&queue, "1h");
        if is_edit {
            scene.ready(&queue, spec.clone()).await;
        }
        // Some rounds create a policy, and the others join one.
        let messages = 1 + round % 7;
        let limited = with(spec, json!({"limit": limit(messages, "reject-publish")}));
        ready_once_approved(&scene.apply(&queue, limited).await).await;

        assert_eq!(scene.definition_on(&queue).await["max-length"], messages);
        scene.assert_holds(&queue, &published).await;
    }
}

#[tokio::test]
async fn a_new_flows_reject_publish_limit_below_the_backlog_evicts_nothing() {
    limits_below_the_backlog_evict_nothing(&Scene::new("limit-new").await, false).await;
}

#[tokio::test]
async fn an_edits_reject_publish_limit_below_the_backlog_evicts_nothing() {
    limits_below_the_backlog_evict_nothing(&Scene::new("limit-edit").await, true).await;
}

/// Deletes a flow whose generous limit hides a small one, with a backlog between the two.
async fn uncovering_destroys_nothing(mut scene: Scene) {
    scene.restart_with(&["--deletion-timeout", "3s"]).await;
    let generous = routed(json!({"limit": limit(100, "drop-head")}));
    let flow = scene.ready("generous", generous).await;
    let published = scene.publish("work", 0..10).await;
    assert_eq!(published.len(), 10);
    flow.delete().await;
    flow.gone().await;
    tokio::time::sleep(PAST_TTL).await;
    scene.assert_none_lost(&published).await;
}

#[tokio::test]
async fn deleting_a_flow_that_hid_a_policys_smaller_limit_destroys_nothing() {
    let scene = Scene::with_work("hidden-policy", Classic).await;
    scene.policy("small", "^work$", 0, json!({"max-length": 2})).await;
    uncovering_destroys_nothing(scene).await;
}

#[tokio::test]
async fn deleting_a_flow_that_hid_a_flows_discarding_limit_destroys_nothing() {
    let scene = Scene::with_work("hidden-flow", Classic).await;
    let small = json!({
        "queues": {"pattern": "^work"},
        "limit": limit(2, "drop-head"),
        "discard": ["maxlen"],
    });
    scene.ready("small", small).await;
    uncovering_destroys_nothing(scene).await;
}

#[tokio::test]
async fn a_higher_flow_takes_over_an_overfull_queue_without_evicting() {
    let scene = Scene::with_work("takeover", Classic).await;
    let published = scene.publish("work", 0..10).await;
    let low = json!({"queues": {"pattern": "^work"}, "limit": limit(5, "reject-publish")});
    ready_once_approved(&scene.apply("low", routed(low)).await).await;
    scene.ready("ttl", unrouted(json!({"messageTTL": "1h"}))).await;
    let high = json!({"priority": 300, "limit": limit(2, "reject-publish")});
    // The queue refuses publishers already, so there is nothing new to approve.
    scene.ready("high", unrouted(high)).await;

    assert_eq!(scene.definition_on("work").await["max-length"], 2);
    scene.assert_holds("work", &published).await;
}

#[tokio::test]
async fn a_takeover_that_would_discard_the_backlog_is_held() {
    let scene = Scene::with_work("takeover-held", Classic).await;
    let low = json!({"queues": {"pattern": "^work"}, "limit": limit(100, "drop-head")});
    scene.ready("low", with(low, json!({"discard": ["maxlen"]}))).await;
    let published = scene.publish("work", 0..10).await;

    let high = unrouted(json!({"limit": limit(2, "drop-head"), "discard": ["maxlen"]}));
    scene.apply("high", high).await.refused("ApprovalRequired").await;
    assert_eq!(scene.definition_on("work").await["max-length"], 100);
    scene.assert_holds("work", &published).await;
}

#[tokio::test]
async fn a_discarding_limit_below_the_backlog_waits_for_the_token_of_this_very_spec() {
    // The messages are published just before: a quorum queue's count does not show them yet.
    on_each("approval", &[Classic, Quorum], async |scene| {
        scene.publish("work", 0..10).await;
        let spec = unrouted(json!({"limit": limit(5, "drop-head"), "discard": ["maxlen"]}));
        let flow = scene.apply("flow", spec).await;
        assert_mentions(&flow.refused("ApprovalRequired").await, &["work", "flowexp.io/approve"]);
        assert_eq!(flow.condition("Stalled").await["status"], "True");
        let earlier = approval_token(&flow).await;

        flow.edit(json!({"limit": {"messages": 2}})).await;
        approve(&flow, &earlier).await;
        scene.reconciled().await;
        flow.refused("ApprovalRequired").await;
        assert_eq!(scene.count("work").await, 10);

        approve(&flow, &approval_token(&flow).await).await;
        flow.ready().await;
        eventually("the excess is dropped", async || scene.count("work").await == 2).await;
    })
    .await;
}

#[tokio::test]
async fn unused_queue_ttl_on_an_idle_queue_with_messages_waits_for_approval() {
    let scene = Scene::with_work("unused", Classic).await;
    scene.publish("work", 0..3).await;
    let spec = unrouted(json!({"unusedQueueTTL": "1s", "discard": ["unused_queue"]}));
    let flow = scene.apply("flow", spec).await;
    flow.refused("ApprovalRequired").await;
    scene.reconciled().await;
    assert_eq!(scene.definition_on("work").await["expires"], Value::Null);
    assert_eq!(scene.count("work").await, 3);

    approve(&flow, &approval_token(&flow).await).await;
    eventually("the queue expires", async || scene.find_queue("work").await.is_none()).await;
}

#[tokio::test]
async fn a_ttl_added_over_a_backlog_reports_that_the_head_of_the_queue_keeps_its_deadline() {
    let scene = Scene::with_work("head", Classic).await;
    scene.publish("work", 0..3).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    let finding = flow.finding("HeadOfQueueExpiry").await;
    assert_eq!(finding["queue"], "work");

    scene.assert_holds("work", &[0, 1, 2]).await;
    scene.reconciled().await;
    assert_eq!(flow.finding("HeadOfQueueExpiry").await, finding);
}
