//! A created dead-letter queue is kept from foreign TTLs while anything routes to it.

use super::*;
use crate::managed_routes::managed;

/// A scene with `work`, and a policy that would expire whatever comes to `dead`.
async fn threatened(version: Version, kind: QueueType) -> Scene {
    let scene = Scene::on(version, "shield").await;
    scene.queue("work", kind).await;
    scene.policy("broad", "^dead", 0, json!({"message-ttl": 100})).await;
    scene
}

async fn assert_stays_in_dead(scene: &Scene, published: &[u32]) {
    sleep(PAST_TTL).await;
    assert_found(scene, &["dead"], published).await;
}

#[tokio::test]
async fn the_dead_letter_queue_stays_shielded_while_a_deleted_flow_drains() {
    let scene = threatened(Version::V4, Classic).await;
    let (flow, published) = stamped(&scene, managed(json!({})), 99).await;
    delete(&scene, &flow).await;
    await_fresh_counts(&scene).await;
    release(&scene).await;
    assert_stays_in_dead(&scene, &published).await;
}

#[tokio::test]
async fn the_dead_letter_queue_stays_shielded_while_a_queue_drains_after_an_edit() {
    let scene = threatened(Version::V3, Classic).await;
    let (flow, published) = stamped(&scene, managed(json!({})), 49).await;
    flow.edit(json!({"deadLetter": null, "messageTTL": "never"})).await;
    scene.await_ttl("work", None).await;
    await_fresh_counts(&scene).await;
    release(&scene).await;
    assert_stays_in_dead(&scene, &published).await;
}

#[tokio::test]
async fn the_dead_letter_queue_stays_shielded_while_a_retained_policy_routes_to_it() {
    let scene = threatened(Version::V4, Quorum).await;
    let retained = managed(json!({"messageTTL": "100ms", "deletionPolicy": "retain"}));
    let flow = scene.ready("flow", retained).await;
    delete(&scene, &flow).await;
    await_fresh_counts(&scene).await;
    let published = scene.publish("work", 0..50).await;
    assert_stays_in_dead(&scene, &published).await;
}
