//! The priorities that flowexp picks by itself.

use super::*;
use crate::managed_routes::managed;

#[tokio::test]
async fn a_shield_does_not_climb_over_another_owners_flow() {
    let scene = Scene::new("climb").await;
    scene.queue("work", Classic).await;
    let creator = scene.ready("creator", managed(json!({"messageTTL": "100ms"}))).await;
    let keys = scene.broker().admin().secret(&scene.proxy.url());
    scene.namespace.secret("second", keys).await;
    let spec = json!({
        "rabbitmqClusterReference": via("second"),
        "queues": {"names": ["dead"]},
        "messageTTL": "14d",
        "discard": ["expired"],
    });
    let retention = scene.apply("retention", spec).await;
    Verdict::on(&retention).await;

    // Both owners reconcile through the one proxy.
    scene.proxy.await_requests(8, "/api/bindings").await;
    let policy = scene.policy_on("dead").await.unwrap();
    assert_eq!(policy["definition"]["message-ttl"], 14 * 24 * HOUR, "{policy}");
    retention.ready().await;
    creator.ready().await;

    let writes = scene.proxy.writes().len();
    scene.proxy.await_requests(8, "/api/bindings").await;
    scene.assert_no_writes_since(writes);
    scene.assert_expires("work").await;
}

/// Other clients fail to list any of a broker's policies if one priority has a decimal point.
#[tokio::test]
async fn exceptions_and_shields_get_whole_priorities() {
    let scene = Scene::new("whole").await;
    scene.route("baseline.dlx", "baseline.dead").await;
    for queue in ["work", "other"] {
        scene.queue(queue, Classic).await;
    }
    scene.policy("platform", "^(other|dead)$", 3, json!({"max-length": 1000})).await;
    let spec = json!({
        "queues": {"pattern": ".*"},
        "priority": 10,
        "messageTTL": "100ms",
        "deadLetter": {"exchange": "baseline.dlx", "queue": "baseline.dead"},
    });
    let baseline = scene.ready("baseline", spec).await;
    scene.ready("team", managed(json!({"messageTTL": "200ms"}))).await;
    baseline.ready().await;

    for write in scene.proxy.writes() {
        if write.method == Method::PUT && !changes_topology(&write) {
            let policy: Value = serde_json::from_str(&write.body).unwrap();
            let priority = policy["priority"].as_i64();
            assert!(priority.is_some_and(|it| i16::try_from(it).is_ok()), "{policy}");
        }
    }
    assert_eq!(scene.definition_on("other").await["max-length"], 1000);
    let published = scene.publish("other", 0..5).await;
    assert_eq!(numbers(&scene.receive("baseline.dead", 5).await), published);
    scene.assert_expires("work").await;
}
