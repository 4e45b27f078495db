//! Flows that are each sound, and would lose messages together.

use super::*;
use crate::managed_routes::managed;

const LOSES: &str = "DeadLetterQueueLoses";
const SPARED: &str = "DeadLetterQueueSpared";

/// A flow that makes `dead` refuse messages beyond `bound`. Its own route is sound.
async fn bounding_dead(scene: &Scene, bound: Value) -> Flow {
    scene.route("overflow", "overflowed").await;
    let spec = json!({
        "queues": {"names": ["dead"]},
        "limit": with(bound, json!({"overflow": "reject-publish"})),
        "deadLetter": {"exchange": "overflow"},
    });
    scene.apply("bound", spec).await
}

async fn assert_refused_and_nothing_overflows(scene: &Scene, flow: &Flow) {
    answer(flow, LOSES).await;
    let published = scene.publish("work", 0..100).await;
    assert_refused(scene, flow, LOSES, &["work", "dead", "overflowed"], &published).await;
}

#[tokio::test]
async fn a_limit_that_would_refuse_another_flows_dead_letters_is_refused() {
    let scene = Scene::with_work("bounded-end", Classic).await;
    let sender = scene.ready("sender", expiring(json!({}))).await;
    let bound = bounding_dead(&scene, json!({"messages": 20})).await;
    assert_refused_and_nothing_overflows(&scene, &bound).await;
    sender.ready().await;

    bound.edit(json!({"discard": ["maxlen"]})).await;
    bound.ready().await;
}

#[tokio::test]
async fn a_flow_whose_dead_letters_an_earlier_flows_limit_would_refuse_is_refused() {
    let scene = scene_on(Version::V3, "bounded-first", Classic).await;
    let bound = bounding_dead(&scene, json!({"messages": 20})).await;
    bound.ready().await;
    let sender = scene.apply("sender", expiring(json!({}))).await;
    assert_refused_and_nothing_overflows(&scene, &sender).await;
    bound.ready().await;
}

/// A flow of the lowest priority that lets every queue's messages expire.
async fn sweeping(scene: &Scene) -> Flow {
    let spec = json!({
        "queues": {"pattern": ".*"},
        "priority": 1,
        "messageTTL": "100ms",
        "discard": ["expired"],
    });
    scene.apply("sweep", spec).await
}

async fn assert_dead_is_spared(scene: &Scene, sweep: &Flow, published: &[u32]) {
    eventually("the messages expire", async || scene.count("work").await == 0).await;
    sleep(PAST_TTL).await;
    assert_found(scene, &["dead"], published).await;
    sweep.ready().await;
}

#[tokio::test]
async fn a_pattern_spares_the_dead_letter_queue_that_another_flow_creates() {
    let scene = Scene::new("spare-created").await;
    scene.queue("work", Classic).await;
    let sweep = sweeping(&scene).await;
    sweep.ready().await;
    let flow = scene.ready("flow", managed(json!({"messageTTL": "100ms"}))).await;

    let published = scene.publish("work", 0..100).await;
    assert_dead_is_spared(&scene, &sweep, &published).await;
    flow.ready().await;
    assert_eq!(sweep.finding(SPARED).await["severity"], "note");
}

#[tokio::test]
async fn a_later_pattern_spares_the_queue_in_which_another_flows_route_ends() {
    let scene = scene_on(Version::V3, "spare-end", Quorum).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    let sweep = sweeping(&scene).await;
    sweep.ready().await;

    let published = scene.publish("work", 0..50).await;
    assert_dead_is_spared(&scene, &sweep, &published).await;
    flow.ready().await;
    sweep.finding(SPARED).await;
}

#[tokio::test]
async fn a_pattern_spares_the_dead_letter_queue_of_a_flow_that_is_draining() {
    let scene = Scene::with_work("spare-draining", Classic).await;
    let named = routed(json!({"deadLetter": {"exchange": "dlx", "queue": "dead"}}));
    let (flow, published) = stamped(&scene, named, 50).await;
    let sweep = sweeping(&scene).await;
    sweep.ready().await;

    delete(&scene, &flow).await;
    release(&scene).await;
    assert_dead_is_spared(&scene, &sweep, &published).await;
}

#[tokio::test]
async fn turning_a_route_around_makes_no_cycle_between_two_writes() {
    let mut scene = Scene::new("turned").await;
    for (exchange, queue) in [("to-a", "a"), ("to-b", "b"), ("dlx", "dead")] {
        scene.route(exchange, queue).await;
    }
    let to = |exchange| json!({"deadLetter": {"exchange": exchange}});
    // Policies of a higher priority tend to be written first, and this one must come second.
    let a = scene.ready("a", with(ttl_on("a", "100ms"), json!({"priority": 300}))).await;
    let b = scene.ready("b", with(ttl_on("b", "100ms"), to("to-a"))).await;
    scene.operator.kill().await;
    a.edit(to("to-b")).await;
    b.edit(to("dlx")).await;

    let mut published = Vec::new();
    for write in 0.. {
        assert!(write < 40, "the change never ends: {:#?}", scene.proxy.writes());
        scene.proxy.hold_after_writes(1);
        scene.operator.restart().await;
        tokio::select! {
            () = eventually("one more write", async || scene.proxy.is_holding()) => {}
            _ = async { (a.ready().await, b.ready().await) } => break,
        }
        scene.operator.kill().await;
        published.extend(scene.publish("a", write * 10..write * 10 + 5).await);
        published.extend(scene.publish("b", write * 10 + 5..write * 10 + 10).await);
        sleep(PAST_TTL).await;
    }

    assert_found(&scene, &["a", "b", "dead"], &published).await;
    assert_eq!(scene.definition_on("a").await["dead-letter-exchange"], "to-b");
    assert_eq!(scene.definition_on("b").await["dead-letter-exchange"], "dlx");
}
