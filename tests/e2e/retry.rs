//! `retry.delays`.

use std::time::{Duration, Instant};

use futures::{StreamExt, future::join};
use lapin::options::BasicRejectOptions;

use crate::{
    dead_letters::{await_count, run},
    kit::*,
    managed_routes::{managed, on_both},
};

fn retrying(delays: &[&str]) -> Value {
    managed(json!({"retry": {"delays": delays}}))
}

/// The names of the ladders' queues or exchanges.
async fn ladder(scene: &Scene, collection: &str) -> Vec<String> {
    let objects = scene.list(collection).await;
    let names = objects.iter().map(|object| object["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("flowexp.") && !name.starts_with(RESCUE)).collect()
}

async fn await_wait_queues(scene: &Scene, count: usize) {
    eventually(&format!("there are {count} wait queues"), async || {
        let queues = ladder(scene, "queues").await;
        (queues.len() == count).then_some(()).ok_or(queues.join(", "))
    })
    .await;
}

#[tokio::test]
async fn a_message_that_is_always_rejected_comes_four_times_at_its_delays_and_is_parked() {
    let test = async |scene: &Scene| {
        scene.queue("sibling", Classic).await;
        scene.bind("amq.topic", "work", "order.*").await;
        scene.bind("amq.topic", "sibling", "order.*").await;
        scene.ready("orders", retrying(&["1s", "2s", "4s"])).await;
        let channel = scene.channel().await;
        let consuming =
            channel.basic_consume("work".into(), "".into(), Default::default(), Default::default());
        let mut consumer = consuming.await.unwrap();
        scene.publish_to("amq.topic", "order.paid", [1]).await;

        let mut rejected = Instant::now();
        for delay in [0, 1, 2, 4] {
            let next = tokio::time::timeout(PATIENCE, consumer.next()).await;
            let delivery = next.expect("another delivery").unwrap().unwrap();
            // The broker counts in whole milliseconds.
            assert!(rejected.elapsed() + Duration::from_millis(5) >= Duration::from_secs(delay));
            let message = Message::from(&delivery);
            assert_eq!(message.routing_key, "order.paid");
            if delay > 0 {
                // A busy machine can make any gap longer, so the queue that it waited in is asked.
                let waited_in = message.headers["x-last-death-queue"].as_str().unwrap();
                let wait = scene.find_queue(waited_in).await.unwrap();
                assert_eq!(wait["arguments"]["x-message-ttl"], delay * 1000);
            }
            rejected = Instant::now();
            delivery.reject(BasicRejectOptions { requeue: false }).await.unwrap();
        }
        await_count(scene, "dead", 1).await;
        assert_mentions(&run(scene, "show", 0).await, &["rejected by a consumer of work 4 times"]);
        scene.assert_holds("dead", &[1]).await;
        scene.assert_holds("sibling", &[1]).await;
        assert!(tokio::time::timeout(PAST_TTL, consumer.next()).await.is_err());
    };
    join(on_both("retry", Classic, test), on_both("retry", Quorum, test)).await;
}

#[tokio::test]
async fn each_queue_gets_only_its_own_retries_and_a_replay_starts_them_anew() {
    on_both("retry-own", Classic, async |scene| {
        scene.queue("other", Quorum).await;
        let queues = json!({"queues": {"names": ["work", "other"]}});
        scene.ready("orders", with(retrying(&["100ms", "200ms"]), queues)).await;
        for (queue, number) in [("work", 1), ("other", 2)] {
            scene.publish(queue, [number]).await;
            scene.reject(queue).await;
        }
        assert_eq!(numbers(&scene.receive("work", 1).await), [1]);
        assert_eq!(numbers(&scene.receive("other", 1).await), [2]);
        tokio::time::sleep(PAST_TTL).await;
        for queue in ["work", "other", "dead"] {
            scene.assert_holds(queue, &[]).await;
        }

        scene.publish("other", [3]).await;
        for _ in 0..2 {
            for _ in 0..3 {
                assert_eq!(scene.reject("other").await.number(), 3);
            }
            await_count(scene, "dead", 1).await;
            run(scene, "replay --yes", 0).await;
        }
        scene.assert_holds("other", &[3]).await;
        scene.assert_holds("work", &[]).await;
    })
    .await;
}

#[tokio::test]
async fn a_return_to_a_full_queue_waits_for_room() {
    let test = async |scene: &Scene| {
        let full = json!({"limit": limit(2, "reject-publish")});
        scene.ready("orders", with(retrying(&["3s"]), full)).await;
        scene.publish("work", [0]).await;
        scene.reject("work").await;
        let expected = [vec![0], scene.publish("work", 1..10).await].concat();
        let wait = ladder(scene, "queues").await.remove(0);
        await_count(scene, &wait, 0).await;
        tokio::time::sleep(PAST_TTL).await;

        let mut found = scene.drain("work").await;
        found.extend(scene.receive("work", expected.len() - found.len()).await);
        assert_eq!(numbers(&found), expected);
    };
    // By default the broker tries again only every three minutes.
    let erlang_flags = "-rabbit dead_letter_worker_publisher_confirm_timeout 8000";
    for version in Version::ALL {
        let options = BrokerOptions { version, erlang_flags, ..BrokerOptions::default() };
        let broker = PrivateBroker::start(options).await;
        let on = async |kind| {
            let (namespace, vhost) =
                (cluster().await.namespace("full").await, broker.vhost("full").await);
            let scene = Scene::of(namespace, vhost, |command| command).await;
            scene.queue("work", kind).await;
            test(&scene).await;
        };
        join(on(Classic), on(Quorum)).await;
    }
}

/// Makes `change` while messages wait, for longer than it takes to clear an empty ladder away.
async fn change_while_waiting(scene: &Scene, change: impl AsyncFn(&Flow)) {
    let flow = scene.ready("orders", retrying(&["20s", "1h"])).await;
    let published = scene.publish("work", 0..5).await;
    for _ in &published {
        scene.reject("work").await;
    }
    change(&flow).await;
    assert_eq!(numbers(&scene.receive("work", 5).await), published);
}

#[tokio::test]
async fn changing_the_delays_loses_no_waiting_message() {
    on_both("retry-change", Quorum, async |scene| {
        change_while_waiting(scene, async |flow| {
            flow.edit(json!({"retry": {"delays": ["100ms"]}})).await;
            flow.ready().await;
        })
        .await;
        await_wait_queues(scene, 1).await;
        scene.publish("work", [9]).await;
        scene.reject("work").await;
        scene.reject("work").await;
        scene.assert_dead(&[9], "rejected").await;
    })
    .await;
}

#[tokio::test]
async fn removing_the_delays_or_the_flow_loses_no_waiting_message() {
    let removed = async |scene: &Scene| {
        change_while_waiting(scene, async |flow| flow.edit(json!({"retry": null})).await).await;
        await_wait_queues(scene, 0).await;
        scene.publish("work", [9]).await;
        scene.reject("work").await;
        scene.assert_dead(&[9], "rejected").await;
        eventually("no exchange is left", async || ladder(scene, "exchanges").await.is_empty())
            .await;
    };
    let deleted = async |scene: &Scene| {
        change_while_waiting(scene, async |flow| flow.delete().await).await;
        await_wait_queues(scene, 0).await;
        scene.namespace.flow("orders").gone().await;
        eventually("no exchange is left", async || ladder(scene, "exchanges").await.is_empty())
            .await;
    };
    join(on_both("retry-remove", Classic, removed), on_both("retry-delete", Classic, deleted))
        .await;
}
