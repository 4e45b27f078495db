//! `deadLetter.create` binds nothing but its flow's dead letters.

use super::*;

const SHARED: &str = "DeadLetterExchangeShared";

fn creating(queue: &str, exchange: &str, dead: &str) -> Value {
    let route = json!({"exchange": exchange, "queue": dead, "create": true});
    with(ttl_on(queue, "100ms"), json!({"deadLetter": route}))
}

/// Applies a flow that would bind `dead` to `exchange`. Returns it with its condition `Ready`.
async fn create_on(scene: &Scene, exchange: &str) -> (Flow, Value) {
    scene.queue("work", Classic).await;
    let flow = scene.apply("flow", creating("work", exchange, "dead")).await;
    let ready = answer(&flow, SHARED).await;
    (flow, ready)
}

async fn assert_nothing_copied(scene: &Scene, exchange: &str, ready: &Value) {
    if scene.find_queue("dead").await.is_some() {
        let copies = scene.drain("dead").await;
        assert!(copies.is_empty(), "dead has {} messages that are not its own", copies.len());
    }
    let mut bindings = scene.list("bindings").await;
    bindings.retain(|it| it["source"] == exchange && it["destination"] == "dead");
    assert!(bindings.is_empty(), "{bindings:#?}");
    assert_reason(ready, SHARED);
}

#[tokio::test]
async fn creating_a_route_on_an_exchange_with_live_traffic_is_refused() {
    let scene = Scene::new("create-live").await;
    scene.exchange("events", "topic").await;
    scene.queue("billing", Classic).await;
    scene.bind("events", "billing", "order.*").await;
    let (_, ready) = create_on(&scene, "events").await;

    let published = scene.publish_to("events", "order.paid", 0..20).await;
    scene.assert_holds("billing", &published).await;
    assert_nothing_copied(&scene, "events", &ready).await;
}

#[tokio::test]
async fn creating_a_second_dead_letter_queue_on_an_older_flows_exchange_is_refused() {
    let scene = Scene::new("create-shared").await;
    scene.queue("other", Classic).await;
    let older = scene.ready("earlier", creating("other", "dlx", "other.dead")).await;
    let (_, ready) = create_on(&scene, "dlx").await;

    let published = scene.publish("other", 0..20).await;
    assert_found(&scene, &["other.dead"], &published).await;
    assert_nothing_copied(&scene, "dlx", &ready).await;
    older.ready().await;
}

#[tokio::test]
async fn creating_a_route_that_would_starve_an_alternate_exchange_is_refused() {
    let scene = Scene::on(Version::V3, "create-alternate").await;
    scene.route("fallback", "unrouted").await;
    scene.exchange_with("events", "topic", json!({"alternate-exchange": "fallback"})).await;
    let (_, ready) = create_on(&scene, "events").await;

    let published = scene.publish_to("events", "order.paid", 0..20).await;
    assert_nothing_copied(&scene, "events", &ready).await;
    scene.assert_holds("unrouted", &published).await;
}

#[tokio::test]
async fn creating_a_route_on_a_built_in_exchange_needs_a_routing_key() {
    let scene = Scene::new("create-built-in").await;
    let (flow, ready) = create_on(&scene, "amq.topic").await;
    scene.publish_to("amq.topic", "sensor.reading", 0..20).await;
    assert_nothing_copied(&scene, "amq.topic", &ready).await;

    flow.edit(json!({"deadLetter": {"routingKey": "work.dead"}})).await;
    flow.ready().await;
    scene.await_ttl("work", Some(100)).await;
    scene.publish_to("amq.topic", "sensor.reading", 0..20).await;
    scene.assert_expires("work").await;
}
