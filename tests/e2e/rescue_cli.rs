//! `flowexp lift`, and `flowexp dead-letters` on the rescue queue.

use std::ops::Range;

use jiff::Timestamp;
use lapin::BasicProperties;

use crate::{
    cli_kit::{self, in_cluster, manifest},
    dead_letters::{assert_order, await_count, flowexp, said},
    kit::*,
};

const RESCUE: &str = "flowexp.rescue";
const ONWARD: &str = "replay --onward --yes";

async fn on_rescue_queue(vhost: &Vhost, line: &str, status: i32) -> String {
    let mut command = flowexp(vhost.broker());
    command.arg("dead-letters").args(line.split(' '));
    command.args(["--broker", &vhost.broker().url(), "--vhost", vhost.name(), "--queue", RESCUE]);
    let text = said(command.output().await, status);
    println!("$ flowexp dead-letters {line}\n{text}");
    // Tables wrap their cells.
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Has these expire in `work`, and waits until they are rescued.
async fn rescue(scene: &Scene, (exchange, key): (&str, &str), numbers: Range<u32>) {
    let after = scene.count(RESCUE).await + numbers.len() as u32;
    let at_once = BasicProperties::default().with_expiration("0".into());
    scene.publish_with(exchange, key, at_once, numbers).await;
    await_count(scene, RESCUE, after).await;
}

async fn await_state(flow: &Flow, state: &str) {
    flow.wait(&format!("is {state}"), |status| (status["state"] == state).then_some(())).await;
}

fn lasting(settings: Value) -> Value {
    with(routed(json!({"messageTTL": "1h"})), settings)
}

#[tokio::test]
async fn rescued_and_diverted_messages_stay_until_their_route_is_back_and_then_go_down_it() {
    on_each("onward", &[Classic], async |scene| {
        scene.bind("amq.direct", "work", "order.paid").await;
        let way_in = ("amq.direct", "order.paid");
        let flow = scene.ready("orders", lasting(json!({}))).await;
        scene.unbind("dlx", "dead").await;
        rescue(scene, way_in, 0..10).await;
        await_state(&flow, "Rescuing").await;
        assert_mentions(&on_rescue_queue(scene, "show", 0).await, &["10 messages", "work expired"]);
        assert_mentions(&on_rescue_queue(scene, ONWARD, 1).await, &["still broken", "0 of 10"]);

        scene.delete_exchange("dlx").await;
        await_state(&flow, "Diverted").await;
        rescue(scene, way_in, 10..20).await;
        assert_mentions(&on_rescue_queue(scene, ONWARD, 1).await, &["mend its route", "0 of 20"]);

        // An internal exchange takes dead letters, but no publish.
        scene.put("exchanges", "dlx", json!({"type": "fanout", "internal": true})).await;
        scene.bind("dlx", "dead", "").await;
        flow.ready().await;
        let dry_run = on_rescue_queue(scene, "replay --onward --dry-run", 0).await;
        assert_mentions(&dry_run, &["dlx → dead", "20 of 20"]);
        on_rescue_queue(scene, "replay --yes --limit 2", 0).await;
        let replayed = scene.receive("work", 2).await;
        on_rescue_queue(scene, ONWARD, 0).await;
        let dead = scene.receive("dead", 18).await;
        let mut numbers = Vec::from_iter(replayed.iter().chain(&dead).map(Message::number));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..20));
        for message in dead {
            assert_eq!(message.routing_key, "order.paid");
            assert_eq!(
                [&message.death()["queue"], &message.death()["reason"]],
                ["work", "expired"]
            );
            assert_eq!(message.headers["x-last-death-queue"], "work");
        }
        assert_order(scene, RESCUE, []).await;
    })
    .await;
}

#[tokio::test]
async fn a_key_that_nobody_bound_stays_and_a_full_queue_is_not_overfilled() {
    let scene = Scene::new("keys").await;
    scene.exchange("dlx", "direct").await;
    scene.queue_with("dead", Classic, json!({"x-max-length": 3})).await;
    scene.queue("work", Classic).await;
    scene.bind("dlx", "dead", "work").await;
    let flow = scene.ready("orders", lasting(json!({}))).await;
    for (key, numbers) in [("a", 0..5), ("b", 5..7)] {
        scene.bind("amq.direct", "work", key).await;
        rescue(&scene, ("amq.direct", key), numbers).await;
    }
    scene.unbind("amq.direct", "work").await;
    scene.bind("dlx", "dead", "a").await;
    flow.ready().await;

    assert_mentions(&on_rescue_queue(&scene, ONWARD, 1).await, &["is full", "\"b\"", "3 of 7"]);
    assert_order(&scene, "dead", 0..3).await;

    flow.edit(json!({"deadLetter": {"exchange": "", "routingKey": "parked"}})).await;
    scene.queue("parked", Classic).await;
    flow.ready().await;
    on_rescue_queue(&scene, ONWARD, 0).await;
    assert_order(&scene, "parked", 3..7).await;
    assert_order(&scene, RESCUE, []).await;
}

#[tokio::test]
async fn a_rescued_rejection_goes_onward_into_a_retry_ladder() {
    on_each("ladder", &[Classic], async |scene| {
        let flow = scene.ready("orders", lasting(json!({}))).await;
        scene.unbind("dlx", "dead").await;
        scene.publish("work", [1]).await;
        scene.reject("work").await;
        await_count(scene, RESCUE, 1).await;
        rescue(scene, ("", "work"), 2..3).await;

        scene.bind("dlx", "dead", "").await;
        let route = json!({"exchange": "dlx", "queue": "dead", "create": true});
        flow.edit(json!({"retry": {"delays": ["100ms"]}, "deadLetter": route})).await;
        flow.ready().await;
        on_rescue_queue(scene, ONWARD, 0).await;
        scene.assert_dead(&[2], "expired").await;
        assert_eq!(scene.reject("work").await.number(), 1);
        scene.assert_dead(&[1], "rejected").await;
        assert_order(scene, RESCUE, []).await;
    })
    .await;
}

async fn lift(scene: &Scene, line: &str, status: i32) -> String {
    let words: Vec<_> = line.split(' ').collect();
    let arguments = [&["lift"], &words[..], &in_cluster(scene)].concat();
    let printed = cli_kit::flowexp(&arguments, None, "").await;
    println!("$ flowexp lift {line}\n{}", printed.text);
    assert_eq!(printed.status, status);
    printed.text
}

async fn lifted_until(flow: &Flow) -> Option<Timestamp> {
    let annotation = &flow.get().await["metadata"]["annotations"]["flowexp.io/lift-until"];
    Some(annotation.as_str()?.parse().unwrap())
}

#[tokio::test]
async fn a_lift_outlives_an_apply_and_its_end_stays_on_the_flow() {
    let scene = Scene::with_work("lift", Classic).await;
    let input = manifest("orders", scene.spec(lasting(json!({})))).to_string();
    let apply = async || {
        let (user, arguments) =
            (scene.namespace.kubeconfig(), ["apply", "--server-side", "-f", "-"]);
        user.kubectl_with_input(&arguments, &input).await.unwrap();
    };
    apply().await;
    let flow = scene.namespace.flow("orders");
    flow.ready().await;
    assert_mentions(&lift(&scene, "orders --end", 0).await, &["is not lifted"]);
    assert_eq!(lifted_until(&flow).await, None);

    let text = lift(&scene, "orders --for 2h", 0).await;
    assert_mentions(&text, &["lifted for 2h", "still expire", "fresh approval"]);
    apply().await;
    let left = lifted_until(&flow).await.unwrap().duration_since(Timestamp::now());
    assert!((100..=120).contains(&left.as_mins()), "{left}");
    await_state(&flow, "Lifted").await;
    scene.await_ttl("work", None).await;

    assert_mentions(&lift(&scene, "orders --end", 0).await, &["has ended"]);
    assert!(lifted_until(&flow).await.unwrap() <= Timestamp::now());
    scene.await_ttl("work", Some(HOUR)).await;

    flow.edit(json!({"suspend": true})).await;
    assert_mentions(&lift(&scene, "orders --for 1h", 1).await, &["suspended"]);
    scene.reconciled().await;
    assert_eq!(scene.ttl_of("work").await, Some(HOUR));

    assert_mentions(&lift(&scene, "odrers --for 1h", 2).await, &["there is no flow", "/odrers"]);
    assert_eq!(scene.namespace.flow("odrers").find().await, None);
    assert_mentions(&lift(&scene, "orders --for 1h -n elsewhere", 2).await, &["elsewhere/orders"]);
}
