//! A broker that collects no statistics tells neither a queue's bytes nor its consumers.

use super::*;

#[tokio::test]
async fn without_statistics_a_backlog_is_called_unknown_and_can_be_approved() {
    let config = "management_agent.disable_metrics_collector = true".into();
    let options = BrokerOptions { config, ..BrokerOptions::default() };
    let (broker, cluster) = tokio::join!(PrivateBroker::start(options), cluster());
    let vhost = broker.vhost("no-statistics").await;
    let scene = Scene::of(cluster.namespace("no-statistics").await, vhost, |it| it).await;

    let bytes = json!({"bytes": "200Mi", "overflow": "drop-head"});
    let cases = [
        ("small", json!({"limit": bytes, "discard": ["maxlen"]}), "max-length-bytes"),
        ("consumed", json!({"unusedQueueTTL": "1h", "discard": ["unused_queue"]}), "expires"),
    ];
    let published = Vec::from_iter(0..10);
    for (queue, ..) in &cases {
        scene.queue(queue, Classic).await;
        assert_eq!(scene.publish(queue, published.clone()).await, published);
    }
    let channel = scene.channel().await;
    channel.basic_qos(1, Default::default()).await.unwrap();
    let consuming =
        channel.basic_consume("consumed".into(), "".into(), Default::default(), Default::default());
    let _consumer = consuming.await.unwrap();

    for (queue, settings, key) in &cases {
        let spec = with(json!({"queues": {"names": [queue]}}), settings.clone());
        let flow = scene.apply(queue, spec).await;
        let verdict = Verdict::on(&flow).await;
        for claim in ["holds more than", "no consumer"] {
            assert!(!verdict.message.contains(claim), "{}", verdict.message);
        }
        verdict.assert_is(&["BacklogUnknown"], &[queue, "unknown"]);
        assert_eq!(scene.definition_on(queue).await[key], Value::Null);

        approve(&flow, &approval_token(&flow).await).await;
        flow.ready().await;
        assert!(scene.definition_on(queue).await[key].is_number());
    }
    channel.close(200, "done".into()).await.unwrap();
    for (queue, ..) in &cases {
        assert_eq!(numbers(&scene.receive(queue, published.len()).await), published);
    }
}
