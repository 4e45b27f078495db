//! Where a route may end, and which keys it must take there.

use super::*;

const UNROUTABLE: &str = "DeadLetterUnroutable";

#[tokio::test]
async fn a_tap_on_a_broken_route_does_not_bring_the_limit_back() {
    let scene = Scene::with_work("tap", Classic).await;
    let flow = scene.ready("flow", without_net(evicting(10))).await;
    scene.unbind("dlx", "dead").await;
    let is_withdrawn = async || scene.definition_on("work").await["max-length"].is_null();
    eventually("the limit is withdrawn", is_withdrawn).await;
    let published = scene.publish("work", 0..200).await;

    let debugger = scene.connect().await;
    let channel = debugger.create_channel().await.unwrap();
    declare_exclusive(&channel, "tap").await;
    let binding = channel.queue_bind(
        "tap".into(),
        "dlx".into(),
        "".into(),
        Default::default(),
        Default::default(),
    );
    binding.await.unwrap();
    scene.reconciled().await;
    scene.reconciled().await;
    let ready = flow.condition("Ready").await;
    debugger.close(200, "done".into()).await.unwrap();

    assert_found(&scene, &["work", "dead"], &published).await;
    assert_reason(&ready, UNROUTABLE);
}

#[tokio::test]
async fn an_auto_delete_queue_ends_a_route_only_if_the_flow_names_it() {
    let scene = Scene::on(Version::V3, "auto-delete-end").await;
    scene.queue("work", Classic).await;
    scene.exchange("dlx", "fanout").await;
    scene.exchange("further", "topic").await;
    scene.bind_exchange("dlx", "further", "").await;
    declare_auto_delete(&scene, "dead").await;
    scene.bind("further", "dead", "#").await;

    let flow = scene.apply("flow", expiring(json!({}))).await;
    answer(&flow, UNROUTABLE).await;
    let published = scene.publish("work", 0..10).await;
    assert_refused(&scene, &flow, UNROUTABLE, &["work"], &published).await;

    flow.edit(json!({"deadLetter": {"queue": "dead"}})).await;
    flow.ready().await;
    scene.assert_expires("work").await;
}

#[tokio::test]
async fn a_queue_that_takes_dead_letters_by_its_name_needs_a_route_for_that_name() {
    let scene = Scene::new("own-name").await;
    let by_name = json!({
        "x-message-ttl": 100,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "work",
    });
    scene.queue_with("delay", Classic, by_name).await;
    scene.queue("work", Classic).await;
    scene.queue("dead", Classic).await;
    scene.exchange("dlx", "direct").await;
    scene.bind("amq.direct", "work", "job").await;
    scene.bind("dlx", "dead", "job").await;

    let flow = scene.apply("flow", expiring(json!({}))).await;
    answer(&flow, UNROUTABLE).await;
    let published = scene.publish("delay", 0..10).await;
    assert_refused(&scene, &flow, UNROUTABLE, &["work", "dead"], &published).await;

    scene.bind("dlx", "dead", "work").await;
    flow.ready().await;
    let published = scene.publish("delay", 10..20).await;
    assert_found(&scene, &["dead"], &published).await;
}
