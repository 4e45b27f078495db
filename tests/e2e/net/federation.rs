//! Federated exchanges and queues, with their upstream in another vhost of the same broker.

use std::cell::Cell;

use futures::StreamExt;
use lapin::options::BasicRejectOptions;

use super::*;

/// A scene whose objects that match `pattern` are federated, and the vhost that is their upstream.
async fn federated(broker: &Broker, kind: &str, pattern: &str) -> (Scene, Vhost) {
    let (namespace, upstream) = (cluster().await.namespace(kind).await, broker.vhost("up").await);
    let scene = Scene::of(namespace, broker.vhost(kind).await, |it| it).await;
    let link = json!({"value": {"uri": upstream.amqp_url()}});
    broker.put(&["parameters", "federation-upstream", scene.name(), "up"], link).await;
    let definition = json!({"federation-upstream": "up"});
    let policy = json!({"pattern": pattern, "apply-to": kind, "definition": definition});
    scene.put("policies", "federate", policy).await;
    (scene, upstream)
}

/// A change of the exchange's policy would restart its link, and drop what is on the way.
async fn an_exchange_keeps_its_policy_and_its_traffic(broker: &Broker) {
    let (scene, upstream) = federated(broker, "exchanges", "^events$").await;
    upstream.exchange("events", "direct").await;
    scene.exchange("events", "direct").await;
    for (queue, key) in [("live", "paid"), ("dead", "late")] {
        scene.queue(queue, Classic).await;
        scene.bind("events", queue, key).await;
    }
    scene.queue("work", Classic).await;
    eventually("the link is up", async || {
        upstream.list("bindings").await.iter().any(|it| it["routing_key"] == "paid")
    })
    .await;

    let done = Cell::new(false);
    let feed = async {
        let mut published = Vec::new();
        while !done.get() {
            let next = published.len() as u32;
            published.extend(upstream.publish_to("events", "paid", next..next + 5).await);
            sleep(Duration::from_millis(10)).await;
        }
        published
    };
    let come_and_go = async {
        let route = json!({"exchange": "events", "routingKey": "late"});
        let flow = scene.ready("flow", expiring(json!({"deadLetter": route}))).await;
        let finding = flow.finding("NoSafetyNet").await;
        assert_mentions(finding["message"].as_str().unwrap(), &["events", "federat"]);
        scene.assert_expires("work").await;
        scene.reconciled().await;
        assert_eq!(net_policies(&scene).await, Vec::<Value>::new());
        flow.delete().await;
        flow.gone().await;
        done.set(true);
    };
    let (published, ()) = tokio::join!(feed, come_and_go);
    assert_arrive(&scene, "live", &published).await;
}

/// Federation publishes by the queue's name, whatever key a message had.
async fn a_queue_needs_a_route_for_its_name(broker: &Broker) {
    let (scene, upstream) = federated(broker, "queues", "^work$").await;
    upstream.queue("work", Classic).await;
    upstream.bind("amq.direct", "work", "job").await;
    scene.exchange("dlx", "direct").await;
    for (exchange, queue) in [("amq.direct", "work"), ("dlx", "dead")] {
        scene.queue(queue, Classic).await;
        scene.bind(exchange, queue, "job").await;
    }
    let flow = scene.apply("flow", ttl_on("work", "1h")).await;
    flow.refused(UNROUTABLE).await;
    scene.bind("dlx", "dead", "work").await;
    flow.ready().await;

    // Only a consumer draws messages from the upstream.
    let channel = scene.channel().await;
    let (options, arguments) = Default::default();
    let consuming = channel.basic_consume("work".into(), "".into(), options, arguments);
    let mut consumer = consuming.await.unwrap();
    for (end, numbers) in [("dead", 0..5), (RESCUE, 5..10)] {
        let published = upstream.publish_to("amq.direct", "job", numbers).await;
        for _ in &published {
            let delivery = tokio::time::timeout(PATIENCE, consumer.next()).await;
            let delivery = delivery.expect("a federated message").unwrap().unwrap();
            delivery.reject(BasicRejectOptions { requeue: false }).await.unwrap();
        }
        assert_arrive(&scene, end, &published).await;
        scene.unbind("dlx", "dead").await;
    }
}

#[tokio::test]
async fn a_flow_loses_no_message_of_a_federated_exchange_or_queue() {
    for_both(async |version| {
        let plugins = &["rabbitmq_federation"];
        let broker =
            PrivateBroker::start(BrokerOptions { version, plugins, ..Default::default() }).await;
        tokio::join!(
            an_exchange_keeps_its_policy_and_its_traffic(&broker),
            a_queue_needs_a_route_for_its_name(&broker)
        );
    })
    .await;
}
