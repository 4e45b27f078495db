//! The net takes nothing but dead letters that would be lost.

use lapin::{BasicProperties, Confirmation, options::BasicPublishOptions};

use super::*;
use crate::managed_routes::managed;

async fn is_returned(scene: &Scene, exchange: &str, key: &str) -> bool {
    let channel = scene.channel().await;
    channel.confirm_select(Default::default()).await.unwrap();
    let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
    let properties = BasicProperties::default();
    let sent = channel.basic_publish(exchange.into(), key.into(), mandatory, b"0", properties);
    matches!(sent.await.unwrap().await.unwrap(), Confirmation::Ack(Some(_)))
}

/// `work` expires into `dead` by the key `late` of the direct exchange `events`.
async fn keyed_flow(scene: &Scene) -> Flow {
    scene.queue("work", Classic).await;
    scene.queue("dead", Classic).await;
    scene.bind("events", "dead", "late").await;
    let route = json!({"exchange": "events", "routingKey": "late", "queue": "dead"});
    scene.ready("flow", expiring(json!({"deadLetter": route}))).await
}

/// `check` holds for ordinary traffic with the route of [`keyed_flow`] intact, and with it broken.
async fn assert_unnoticed(scene: &Scene, check: impl AsyncFn()) {
    let flow = keyed_flow(scene).await;
    scene.assert_expires("work").await;
    check().await;
    assert_nothing_rescued(scene).await;

    scene.unbind("events", "dead").await;
    await_state(&flow, "Rescuing").await;
    assert_rescues(scene).await;
    check().await;
    assert_nothing_rescued(scene).await;
}

#[tokio::test]
async fn ordinary_messages_on_the_same_exchange_are_still_delivered_returned_or_dropped() {
    on_both("ordinary", async |scene| {
        scene.exchange("events", "direct").await;
        scene.queue("billing", Classic).await;
        scene.bind("events", "billing", "paid").await;
        assert_unnoticed(scene, async || {
            assert!(is_returned(scene, "events", "unbound").await);
            assert!(!is_returned(scene, "events", "paid").await);
            scene.publish_to("events", "unbound", 1..20).await;
            scene.assert_holds("billing", &[0]).await;
        })
        .await;
    })
    .await;
}

/// `events` has the alternate `fallback`, which takes only the key `stray`.
async fn assert_alternate_is_kept(scene: &Scene) {
    scene.exchange("fallback", "direct").await;
    scene.queue("strays", Classic).await;
    scene.bind("fallback", "strays", "stray").await;
    assert_unnoticed(scene, async || {
        let published = scene.publish_to("events", "stray", 0..20).await;
        scene.assert_holds("strays", &published).await;
        assert!(is_returned(scene, "events", "unbound").await);
    })
    .await;
}

#[tokio::test]
async fn an_alternate_exchange_from_an_argument_keeps_its_traffic_and_the_net_follows_it() {
    on_both("alternate-argument", async |scene| {
        scene.exchange_with("events", "direct", json!({"alternate-exchange": "fallback"})).await;
        assert_alternate_is_kept(scene).await;
    })
    .await;
}

#[tokio::test]
async fn an_alternate_exchange_from_a_policy_keeps_its_traffic_and_the_net_follows_it() {
    on_both("alternate-policy", async |scene| {
        scene.exchange("events", "direct").await;
        let definition = json!({"alternate-exchange": "fallback"});
        let policy =
            json!({"pattern": "^events$", "apply-to": "exchanges", "definition": definition});
        scene.put("policies", "theirs", policy).await;
        assert_alternate_is_kept(scene).await;
    })
    .await;
}

#[tokio::test]
async fn a_side_exchange_that_filters_sends_no_second_copy_even_if_it_is_another_flows_route() {
    on_both("filter", async |scene| {
        scene.route("dlx", "dead").await;
        scene.exchange("audit", "direct").await;
        scene.queue("audited", Classic).await;
        scene.bind("audit", "audited", "payments").await;
        scene.bind_exchange("dlx", "audit", "").await;
        let route = json!({"deadLetter": {"exchange": "dlx", "queue": "dead"}});
        let traffic = Traffic::start(scene, json!({}), route).await;
        traffic.assert_ends_in(scene, "dead").await;
        assert_nothing_rescued(scene).await;

        scene.queue("payments", Classic).await;
        let spec = with(ttl_on("payments", "100ms"), json!({"deadLetter": {"exchange": "audit"}}));
        let payments = scene.ready("payments", spec).await;
        let finding = payments.finding("NoSafetyNet").await;
        assert_eq!(finding["severity"], "warning");
        assert_mentions(finding["message"].as_str().unwrap(), &["audit"]);
        traffic.assert_ends_in(scene, "dead").await;
        assert_arrive(scene, "audited", &scene.publish("payments", 0..5).await).await;
        assert_nothing_rescued(scene).await;
    })
    .await;
}

#[tokio::test]
async fn a_retry_ladder_retries_and_parks_each_message_once() {
    on_both("ladder", async |scene| {
        scene.queue("work", Classic).await;
        scene.queue("work.quorum", Quorum).await;
        let queues = ["work", "work.quorum"];
        let spec = json!({"queues": {"names": queues}, "retry": {"delays": ["100ms", "200ms"]}});
        scene.ready("flow", managed(spec)).await;
        for queue in queues {
            let published = scene.publish(queue, 0..5).await;
            for _ in 0..3 * published.len() {
                scene.reject(queue).await;
            }
            scene.assert_dead(&published, "rejected").await;
            scene.assert_holds(queue, &[]).await;
        }
        assert_nothing_rescued(scene).await;
    })
    .await;
}

/// Celery's ladder, cut to three levels. Each delays the messages whose key has a 1 in its place.
async fn declare_delay_ladder(scene: &Scene) {
    let mut next = "celery_delayed_delivery".to_owned();
    scene.exchange(&next, "topic").await;
    scene.route("tasks", "tasks").await;
    scene.bind_exchange(&next, "tasks", "#.tasks").await;
    for level in 0..3 {
        let (name, skipped) = (format!("celery_delayed_{level}"), "*.".repeat(2 - level));
        let arguments = json!({
            "x-message-ttl": 100 << level,
            "x-dead-letter-exchange": next,
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        });
        scene.exchange(&name, "topic").await;
        scene.queue_with(&name, Quorum, arguments).await;
        scene.bind(&name, &name, &format!("{skipped}1.#")).await;
        scene.bind_exchange(&name, &next, &format!("{skipped}0.#")).await;
        next = name;
    }
}

#[tokio::test]
async fn celerys_delay_ladder_delivers_each_task_once() {
    on_both("celery", async |scene| {
        declare_delay_ladder(scene).await;
        // A task that dies goes back into the ladder, so the net is on the ladder's own exchange.
        let route = json!({"exchange": "celery_delayed_2", "routingKey": "1.0.1.tasks"});
        let spec = json!({"queues": {"names": ["tasks"]}, "deadLetter": route});
        scene.ready("tasks", spec).await;
        let bounded = json!({
            "queues": {"pattern": "^celery_delayed_"},
            "limit": limit(100_000, "reject-publish"),
        });
        scene.apply("bounded", bounded).await;
        scene.reconciled().await;
        assert!(!net_policies(scene).await.is_empty());

        for delay in 0..8 {
            let key = format!("{}.{}.{}.tasks", delay >> 2, delay >> 1 & 1, delay & 1);
            scene.publish_to("celery_delayed_2", &key, [delay]).await;
        }
        scene.reject("tasks").await;
        assert_arrive(scene, "tasks", &Vec::from_iter(0..8)).await;
        assert_nothing_rescued(scene).await;
        scene.assert_holds("tasks", &[]).await;
    })
    .await;
}

#[tokio::test]
async fn a_cause_that_is_discarded_on_purpose_is_not_rescued_and_the_others_are() {
    on_both("discarded", async |scene| {
        scene.route("dlx", "dead").await;
        let route = json!({"exchange": "dlx", "strategy": "at-most-once"});
        let backlog =
            Backlog::stamp(scene, json!({"deadLetter": route, "discard": ["expired"]})).await;
        scene.unbind("dlx", "dead").await;
        await_state(&backlog.flow, "Rescuing").await;

        let mut rejected = Vec::new();
        for queue in ["stamped.classic", "stamped.quorum"] {
            rejected.push(scene.reject(queue).await.number());
            eventually("the others expire", async || scene.count(queue).await == 0).await;
        }
        assert_arrive(scene, RESCUE, &rejected).await;
        assert_nothing_rescued(scene).await;
    })
    .await;
}
