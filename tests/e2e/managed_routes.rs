//! `deadLetter.create`.

use crate::{dead_letters::run, kit::*};

/// A flow on `work` that has flowexp declare `dlx` and `dead`, with these settings added.
pub fn managed(settings: Value) -> Value {
    let route = json!({"exchange": "dlx", "queue": "dead", "create": true});
    with(unrouted(json!({"deadLetter": route})), settings)
}

/// Runs `test` on both broker versions at once, each with only a queue `work` of this kind.
pub async fn on_both(label: &str, kind: QueueType, test: impl AsyncFn(&Scene)) {
    let runs = Version::ALL.map(async |version| {
        let scene = Scene::on(version, label).await;
        scene.queue("work", kind).await;
        test(&scene).await;
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn the_route_is_declared_before_the_policy_and_repaired() {
    on_both("create", Classic, async |scene| {
        let flow = scene.ready("orders", managed(json!({"messageTTL": "100ms"}))).await;
        let mut writes = scene.proxy.writes();
        writes.retain(|write| !write.path.contains(RESCUE) && !write.body.contains("rescue"));
        let kinds: Vec<_> =
            writes.iter().filter_map(|write| write.path.split('/').nth(2)).collect();
        assert_eq!(kinds[..4], ["queues", "exchanges", "bindings", "policies"]);
        assert_eq!(scene.find_queue("dead").await.unwrap()["type"], "quorum");
        scene.assert_expires("work").await;

        for lost in ["binding", "exchange", "queue"] {
            match lost {
                "binding" => scene.unbind("dlx", "dead").await,
                "exchange" => scene.delete_exchange("dlx").await,
                _ => scene.delete_queue("dead").await,
            }
            eventually(&format!("the {lost} is back"), async || {
                let bindings = scene.list("bindings").await;
                bindings.iter().any(|it| it["source"] == "dlx" && it["destination"] == "dead")
            })
            .await;
            flow.ready().await;
            scene.await_ttl("work", Some(100)).await;
            scene.assert_expires("work").await;
        }
    })
    .await;
}

#[tokio::test]
async fn an_existing_exchange_or_queue_is_never_replaced() {
    on_both("create-existing", Classic, async |scene| {
        scene.put("exchanges", "dlx", json!({"type": "direct", "durable": false})).await;
        scene.queue_with("dead", Classic, json!({"x-max-priority": 3})).await;
        scene.publish("dead", [1]).await;

        // `#` is no wildcard in a direct exchange, and the proof says so.
        let flow = scene.apply("orders", managed(json!({"messageTTL": "100ms"}))).await;
        flow.refused("DeadLetterUnroutable").await;
        flow.edit(json!({"deadLetter": {"routingKey": "gone"}})).await;
        flow.ready().await;

        assert_eq!(scene.find("exchanges", "dlx").await.unwrap()["type"], "direct");
        assert_eq!(scene.find_queue("dead").await.unwrap()["arguments"]["x-max-priority"], 3);
        let redeclares = |path: &str| {
            !path.contains("/bindings/") && (path.ends_with("/dlx") || path.ends_with("/dead"))
        };
        assert!(!scene.proxy.writes().iter().any(|write| redeclares(&write.path)));
        scene.assert_holds("dead", &[1]).await;
        scene.assert_expires("work").await;
    })
    .await;
}

#[tokio::test]
async fn a_created_queue_keeps_its_messages_from_policies_and_looks_and_outlives_its_flow() {
    on_both("create-outlives", Classic, async |scene| {
        scene.policy("broad", "^dead", 0, json!({"message-ttl": 100, "delivery-limit": 1})).await;
        let flow = scene.ready("orders", managed(json!({"messageTTL": "100ms"}))).await;
        scene.await_ttl("dead", None).await;
        let published = scene.publish("work", 0..5).await;
        crate::dead_letters::await_count(scene, "dead", 5).await;

        flow.delete().await;
        flow.gone().await;
        for _ in 0..3 {
            run(scene, "show", 0).await;
        }
        tokio::time::sleep(PAST_TTL).await;
        scene.assert_dead(&published, "expired").await;
    })
    .await;
}
