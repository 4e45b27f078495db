//! The broker combines a queue's arguments with its policy key by key.

use super::*;

fn keyed(queues: Value) -> Value {
    let route = json!({"exchange": "dlx", "routingKey": "gone"});
    json!({"queues": queues, "messageTTL": "1h", "deadLetter": route})
}

/// Declares `work` as an application does that routes its dead letters by the queue's name.
async fn declare_with_own_route(scene: &Scene, kind: QueueType) {
    scene.exchange("own", "direct").await;
    scene.queue("own.dead", Classic).await;
    scene.bind("own", "own.dead", "work").await;
    scene.queue_with("work", kind, json!({"x-dead-letter-exchange": "own"})).await;
}

async fn assert_rejections_take_own_route(scene: &Scene) {
    let published = scene.publish("work", 0..10).await;
    for _ in &published {
        scene.reject("work").await;
    }
    assert_found(scene, &["own.dead"], &published).await;
}

#[tokio::test]
async fn a_queue_with_its_own_exchange_does_not_get_a_patterns_routing_key() {
    let scene = Scene::new("own-route").await;
    scene.route("dlx", "dead").await;
    let flow = scene.ready("flow", keyed(json!({"pattern": "^work"}))).await;
    declare_with_own_route(&scene, Classic).await;
    scene.reconciled().await;

    assert_rejections_take_own_route(&scene).await;
    scene.await_ttl("work", Some(HOUR)).await;
    flow.ready().await;
    assert_rejections_take_own_route(&scene).await;
}

#[tokio::test]
async fn a_named_queue_that_is_declared_while_the_operator_is_down_gets_no_routing_key() {
    let scene = Scene::on(Version::V3, "own-route-unseen").await;
    scene.route("dlx", "dead").await;
    scene.ready("flow", keyed(json!({"names": ["work"]}))).await;
    scene.operator.kill().await;
    declare_with_own_route(&scene, Classic).await;
    assert_rejections_take_own_route(&scene).await;
}

#[tokio::test]
async fn a_quorum_queue_with_its_own_limit_keeps_refusing_under_a_drop_head_pattern() {
    let scene = Scene::new("own-overflow").await;
    let own = json!({"x-max-length": 10, "x-overflow": "reject-publish"});
    scene.queue_with("work", Quorum, own).await;
    let pattern = json!({"queues": {"pattern": "^work"}});
    let flow = scene.apply("flow", with(discarding(1000), pattern)).await;
    answer(&flow, APPROVAL).await;

    let confirmed = scene.publish("work", 0..50).await;
    assert_found(&scene, &["work"], &confirmed).await;
}

#[tokio::test]
async fn a_queue_with_its_own_limit_keeps_evicting_under_a_reject_publish_pattern() {
    let scene = Scene::new("own-eviction").await;
    scene.route("dlx", "dead").await;
    scene.queue_with("work", Classic, json!({"x-max-length": 10})).await;
    let pattern = json!({"queues": {"pattern": "^work"}, "limit": limit(1000, "reject-publish")});
    scene.ready("flow", routed(pattern)).await;

    let confirmed = scene.publish("work", 0..50).await;
    assert_eq!(confirmed.len(), 50, "the broker refuses publishers");
    assert_found(&scene, &["work", "dead"], &confirmed).await;
}
