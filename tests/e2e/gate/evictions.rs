//! A limit below the backlog needs a route for any key, and room at its end.

use super::*;

/// With 200 messages waiting, a limit of 10 is held, and they all stay where they are.
async fn assert_eviction_waits(scene: &Scene) {
    let published = scene.publish("work", 0..200).await;
    let flow = scene.apply("flow", evicting(10)).await;
    assert_refused(scene, &flow, APPROVAL, &["work", "dead"], &published).await;
}

async fn ending_in(version: Version, kind: QueueType, dead: Value) -> Scene {
    let scene = Scene::on(version, "eviction").await;
    scene.queue("work", kind).await;
    scene.exchange("dlx", "fanout").await;
    scene.put("queues", "dead", with(json!({"durable": true}), dead)).await;
    scene.bind("dlx", "dead", "").await;
    scene
}

#[tokio::test]
async fn an_eviction_into_a_queue_that_is_too_small_waits_for_approval() {
    let small = json!({"arguments": {"x-max-length": 20}});
    assert_eviction_waits(&ending_in(Version::V4, Classic, small).await).await;
}

#[tokio::test]
async fn an_eviction_into_a_queue_whose_ttl_has_no_route_waits_for_approval() {
    let forgetful = json!({"arguments": {"x-message-ttl": 100}});
    assert_eviction_waits(&ending_in(Version::V3, Quorum, forgetful).await).await;
}

#[tokio::test]
async fn an_eviction_into_a_queue_that_is_nearly_full_waits_until_there_is_room() {
    let scene = Scene::with_work("nearly-full", Classic).await;
    scene.policy("bounded", "^dead$", 0, json!({"max-length": 100})).await;
    let mut published = scene.publish("dead", 1000..1090).await;
    published.extend(scene.publish("work", 0..50).await);

    let flow = scene.apply("flow", evicting(10)).await;
    let ready = answer(&flow, APPROVAL).await;
    scene.reconciled().await;
    let taken = numbers(&scene.drain("dead").await);
    published.retain(|number| !taken.contains(number));
    flow.ready().await;
    assert_found(&scene, &["work", "dead"], &published).await;
    assert_reason(&ready, APPROVAL);
}

#[tokio::test]
async fn an_eviction_into_a_transient_or_expiring_queue_waits_for_approval() {
    let into = async |version, dead| {
        let scene = ending_in(version, Classic, dead).await;
        let published = scene.publish("work", 0..50).await;
        let flow = scene.apply("flow", evicting(10)).await;
        assert_refused(&scene, &flow, APPROVAL, &["work"], &published).await;

        // With nothing left to evict, such an end is only a warning.
        flow.ready().await;
        assert_eq!(flow.finding("DeadLetterQueueLoses").await["severity"], "warning");
    };
    both(
        into(Version::V3, json!({"durable": false})),
        into(Version::V4, json!({"arguments": {"x-expires": HOUR}})),
    )
    .await;
}

#[tokio::test]
async fn an_eviction_with_a_route_and_room_needs_no_approval() {
    let roomy = json!({"arguments": {"x-max-length": 1000}});
    let scene = ending_in(Version::V4, Classic, roomy).await;
    let published = scene.publish("work", 0..50).await;
    scene.ready("flow", evicting(10)).await;
    scene.assert_dead(&published[..40], "maxlen").await;
    scene.assert_holds("work", &published[40..]).await;
}

/// The backlog came by a binding that is gone, and `dlx` routes only the keys that can come now.
async fn eviction_of_an_old_key_waits(scene: Scene, kind: QueueType, exchange: &str, key: &str) {
    scene.queue("work", kind).await;
    scene.queue("dead", Classic).await;
    scene.exchange("jobs", exchange).await;
    scene.exchange("dlx", exchange).await;
    scene.bind("jobs", "work", "old").await;
    let published = scene.publish_to("jobs", "old", 0..50).await;
    scene.unbind("jobs", "work").await;
    scene.bind("jobs", "work", key).await;
    scene.bind("dlx", "dead", key).await;
    scene.bind("dlx", "dead", "work").await;

    let flow = scene.apply("flow", evicting(10)).await;
    assert_refused(&scene, &flow, APPROVAL, &["work", "dead"], &published).await;
    flow.ready().await;
}

#[tokio::test]
async fn an_eviction_waits_for_approval_if_a_direct_route_has_only_todays_keys() {
    eviction_of_an_old_key_waits(Scene::new("old-key").await, Classic, "direct", "new").await;
}

#[tokio::test]
async fn an_eviction_waits_for_approval_if_a_topic_route_has_only_todays_keys() {
    let scene = Scene::on(Version::V3, "old-topic").await;
    eviction_of_an_old_key_waits(scene, Quorum, "topic", "new.*").await;
}
