//! With the net, a route that is bound by keys holds for any key.

use super::*;

/// `work` and `dead` are both bound by the key `job`, and by no other.
async fn keyed(scene: &Scene, kind: QueueType) {
    scene.exchange("dlx", "direct").await;
    scene.queue("work", kind).await;
    scene.queue("dead", Classic).await;
    scene.bind("amq.direct", "work", "job").await;
    scene.bind("dlx", "dead", "job").await;
}

#[tokio::test]
async fn dead_letters_with_an_unbound_key_are_rescued_and_hold_up_no_others() {
    on_both("unbound-key", async |scene| {
        keyed(scene, Quorum).await;
        let flow =
            scene.ready("flow", expiring(json!({"limit": limit(50, "reject-publish")}))).await;
        // Together they are more than the limit, which held dead letters would count towards.
        for batch in [0..40, 40..80] {
            assert_eq!(scene.publish("work", batch.clone()).await.len(), batch.len());
            assert_arrive(scene, RESCUE, &Vec::from_iter(batch)).await;
        }
        let published = scene.publish_to("amq.direct", "job", 80..90).await;
        scene.assert_dead(&published, "expired").await;
        flow.ready().await;
    })
    .await;
}

#[tokio::test]
async fn a_pattern_on_a_keyed_route_covers_a_later_queue_without_the_operator() {
    on_both("later-key", async |scene| {
        keyed(scene, Classic).await;
        scene.ready("flow", expiring(json!({"queues": {"pattern": "^work"}}))).await;
        scene.reconciled().await;
        scene.operator.kill().await;

        for (queue, kind) in [("work.classic", Classic), ("work.quorum", Quorum)] {
            scene.queue(queue, kind).await;
            assert_arrive(scene, RESCUE, &scene.publish(queue, 0..10).await).await;
            scene.bind("dlx", "dead", queue).await;
            scene.assert_expires(queue).await;
        }
    })
    .await;
}

#[tokio::test]
async fn an_edit_evicts_messages_of_unbound_keys_into_the_net_without_an_approval() {
    on_both("evict-keys", async |scene| {
        keyed(scene, Classic).await;
        let flow = scene.ready("flow", ttl_on("work", "1h")).await;
        let unbound = scene.publish("work", 0..20).await;
        let bound = scene.publish_to("amq.direct", "job", 20..50).await;

        flow.edit(json!({"limit": limit(10, "drop-head")})).await;
        flow.ready().await;
        assert_arrive(scene, RESCUE, &unbound).await;
        scene.assert_dead(&bound[..20], "maxlen").await;
        scene.assert_holds("work", &bound[20..]).await;
    })
    .await;
}
