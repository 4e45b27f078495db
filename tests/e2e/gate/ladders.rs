//! Messages that wait in a retry ladder.

use tokio::time::{sleep_until, timeout};

use super::*;
use crate::managed_routes::managed;

const EXPIRES: &str = "QueueExpiryDiscards";

fn retrying(delays: &[&str]) -> Value {
    managed(json!({"retry": {"delays": delays}}))
}

async fn reject_all(scene: &Scene, published: &[u32]) {
    for _ in published {
        scene.reject("work").await;
    }
}

#[tokio::test]
async fn messages_in_a_dropped_tier_return_to_an_origin_that_was_declared_again() {
    let scene = Scene::new("old-tier").await;
    scene.queue("work", Classic).await;
    // Long enough for the edit and the repair: a return with no route is held for three minutes.
    let flow = scene.ready("flow", retrying(&["100ms", "40s"])).await;
    let published = scene.publish("work", 0..5).await;
    reject_all(&scene, &published).await;
    reject_all(&scene, &published).await;
    let due = Instant::now() + Duration::from_secs(40);

    flow.edit(json!({"retry": {"delays": ["100ms"]}})).await;
    flow.ready().await;
    scene.delete_queue("work").await;
    scene.queue("work", Classic).await;

    sleep_until(due).await;
    assert_found(&scene, &["work"], &published).await;
    flow.ready().await;
}

#[tokio::test]
async fn rejections_skip_the_ladder_once_an_operator_policy_would_delete_its_wait_queues() {
    let scene = Scene::new("ladder-expires").await;
    scene.queue("work", Classic).await;
    let flow = scene.ready("flow", retrying(&["1h"])).await;
    scene.operator_policy("tidy", "^flowexp\\.", json!({"expires": 10_000})).await;
    // The messages are counted whatever it says.
    let _ = timeout(SILENCE, flow.finding(EXPIRES)).await;
    scene.reconciled().await;

    let published = scene.publish("work", 0..10).await;
    reject_all(&scene, &published).await;
    assert_found(&scene, &["dead"], &published).await;
    assert_eq!(flow.finding(EXPIRES).await["severity"], "error");
}

#[tokio::test]
async fn a_ladder_whose_wait_queues_an_operator_policy_would_delete_is_refused() {
    let scene = Scene::on(Version::V3, "ladder-refused").await;
    scene.queue("work", Quorum).await;
    scene.operator_policy("tidy", "^flowexp\\.", json!({"expires": HOUR})).await;
    let published = scene.publish("work", 0..10).await;

    let flow = scene.apply("flow", retrying(&["2h"])).await;
    assert_refused(&scene, &flow, EXPIRES, &["work"], &published).await;
    assert_eq!(scene.definition_on("work").await["dead-letter-exchange"], Value::Null);
}
