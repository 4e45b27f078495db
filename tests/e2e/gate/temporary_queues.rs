//! Exclusive and auto-delete queues hold messages like any other.

use super::*;

fn by_pattern(spec: Value) -> Value {
    with(spec, json!({"queues": {"pattern": "^work"}}))
}

#[tokio::test]
async fn an_auto_delete_queue_keeps_its_route_when_its_flow_is_deleted() {
    let scene = Scene::new("temporary-deleted").await;
    scene.route("dlx", "dead").await;
    declare_auto_delete(&scene, "work").await;
    let (flow, published) = stamped(&scene, by_pattern(routed(json!({}))), 99).await;

    delete(&scene, &flow).await;
    release(&scene).await;
    assert_found(&scene, &["dead"], &published).await;
}

#[tokio::test]
async fn an_exclusive_queue_keeps_its_route_when_the_pattern_no_longer_takes_it() {
    let scene = Scene::on(Version::V3, "temporary-out").await;
    scene.route("dlx", "dead").await;
    declare_exclusive(&scene.channel().await, "work").await;
    let (flow, published) = stamped(&scene, by_pattern(routed(json!({}))), 49).await;

    flow.edit(json!({"queues": {"pattern": "^elsewhere"}})).await;
    flow.ready().await;
    scene.reconciled().await;
    release(&scene).await;
    assert_found(&scene, &["dead"], &published).await;
}

#[tokio::test]
async fn a_new_limit_neither_evicts_from_a_temporary_queue_nor_waits_for_it() {
    let scene = Scene::new("temporary-limit").await;
    scene.queue("work", Classic).await;
    declare_auto_delete(&scene, "work.session").await;
    let published = scene.publish("work.session", 0..50).await;

    let flow = scene.ready("flow", by_pattern(discarding(10))).await;
    scene.reconciled().await;
    let status = flow.status().await;
    assert_found(&scene, &["work.session"], &published).await;
    assert_eq!(scene.definition_on("work").await["max-length"], 10);
    assert_eq!(status["matchedQueues"], 1);
    assert!(!status.to_string().contains("work.session"), "{status:#}");
}
