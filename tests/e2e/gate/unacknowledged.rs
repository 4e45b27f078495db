//! Messages that a consumer holds are part of the backlog: they come back when it goes.

use lapin::Connection;

use super::*;

/// Publishes `count` messages to `work`, and takes them all without acknowledging any.
async fn in_hand(scene: &Scene, count: u32) -> (Connection, Vec<u32>) {
    let published = scene.publish("work", 0..count).await;
    let consumer = scene.connect().await;
    let channel = consumer.create_channel().await.unwrap();
    for _ in &published {
        let got = channel.basic_get("work".into(), Default::default()).await;
        got.unwrap().expect("a message");
    }
    // Dropping it would close it, and return the messages.
    std::mem::forget(channel);
    (consumer, published)
}

/// Closes `consumer`, and publishes one more message, which makes the queue apply its limit.
async fn give_back(scene: &Scene, consumer: Connection, published: &mut Vec<u32>) {
    consumer.close(200, "done".into()).await.unwrap();
    eventually("the messages are back", async || scene.count("work").await > 0).await;
    published.extend(scene.publish("work", [1000]).await);
}

/// A flow's generous limit hides a policy's small one.
async fn hiding(scene: &Scene) -> Flow {
    scene.policy("small", "^work$", 0, json!({"max-length": 10})).await;
    scene.ready("flow", discarding(1000)).await
}

#[tokio::test]
async fn deleting_a_flow_uncovers_no_limit_below_what_a_consumer_holds() {
    let scene = Scene::with_work("in-hand-deleted", Classic).await;
    let flow = hiding(&scene).await;
    let (consumer, mut published) = in_hand(&scene, 200).await;

    flow.delete().await;
    flow.refused(APPROVAL).await;
    approval_token(&flow).await;
    scene.reconciled().await;
    give_back(&scene, consumer, &mut published).await;
    assert_found(&scene, &["work"], &published).await;
}

#[tokio::test]
async fn taking_a_quorum_queue_out_uncovers_no_limit_below_what_a_consumer_holds() {
    let scene = scene_on(Version::V3, "in-hand-out", Quorum).await;
    let flow = hiding(&scene).await;
    let (consumer, mut published) = in_hand(&scene, 50).await;

    flow.edit(json!({"queues": {"names": ["elsewhere"]}})).await;
    flow.wait("has seen the edit", |_| Some(())).await;
    await_fresh_counts(&scene).await;
    give_back(&scene, consumer, &mut published).await;
    assert_found(&scene, &["work"], &published).await;
}

#[tokio::test]
async fn a_discarding_limit_below_what_a_consumer_holds_waits_for_approval() {
    let scene = Scene::with_work("in-hand-limit", Classic).await;
    let (consumer, mut published) = in_hand(&scene, 50).await;

    let flow = scene.apply("flow", discarding(10)).await;
    answer(&flow, APPROVAL).await;
    give_back(&scene, consumer, &mut published).await;
    assert_refused(&scene, &flow, APPROVAL, &["work"], &published).await;
}
