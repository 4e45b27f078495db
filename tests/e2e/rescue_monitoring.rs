//! The metrics and Events for rescued messages, a flow's state, and a queue at its limit.

use crate::kit::*;

/// Waits until `metric` has exactly one series with `label`, and this value.
async fn await_metric(scene: &Scene, metric: &str, label: &str, value: u32) {
    eventually(&format!("{metric} with {label} is {value}"), async || {
        let page = scene.operator.get("/metrics").await.unwrap().body;
        let series = page.lines().filter(|line| line.starts_with(metric) && line.contains(label));
        let values: Vec<_> = series.filter_map(|line| line.rsplit(' ').next()).collect();
        (values == [format!("{value}.0")]).then_some(()).ok_or(page.clone())
    })
    .await;
}

async fn await_state(scene: &Scene, flow: &str, state: &str) {
    await_metric(scene, "flowexp_flow_state", &format!("\"{flow}\",state=\"{state}\""), 1).await;
}

async fn events(flow: &Flow, reason: &str) -> usize {
    flow.events().await.iter().filter(|event| event["reason"] == reason).count()
}

#[tokio::test]
async fn rescued_messages_are_counted_for_the_vhost_and_told_once_to_the_broken_flow() {
    let scene = Scene::with_work("rescued", Classic).await;
    scene.route("other.dlx", "other.dead").await;
    scene.queue("other", Classic).await;
    let own_route =
        json!({"queues": {"names": ["other"]}, "deadLetter": {"exchange": "other.dlx"}});
    let bystander = scene.ready("bystander", expiring(own_route)).await;
    let flow = scene.ready("orders", expiring(json!({}))).await;
    let rescued = async |count| {
        await_metric(&scene, "flowexp_rescue_queue_messages", scene.name(), count).await
    };
    rescued(0).await;
    await_state(&scene, "orders", "Normal").await;

    scene.unbind("dlx", "dead").await;
    await_state(&scene, "orders", "Rescuing").await;
    await_state(&scene, "bystander", "Normal").await;
    await_metric(&scene, "flowexp_flow_broken_routes", "\"orders\"", 1).await;
    scene.publish("work", 0..3).await;
    rescued(3).await;
    let event = flow.event("MessagesRescued").await;
    assert_mentions(&event.to_string(), &["Warning", "flowexp.rescue", "--onward"]);

    scene.receive("flowexp.rescue", 3).await;
    rescued(0).await;
    scene.delete_exchange("dlx").await;
    await_state(&scene, "orders", "Diverted").await;
    scene.publish("work", 3..5).await;
    rescued(2).await;
    scene.reconciled().await;
    assert_eq!(events(&flow, "MessagesRescued").await, 1);
    assert_eq!(events(&bystander, "MessagesRescued").await, 0);
}

#[tokio::test]
async fn a_queue_that_hovers_at_its_limit_is_named_in_one_event() {
    let scene = Scene::with_work("full", Classic).await;
    let flow = scene.ready("orders", routed(json!({"limit": limit(5, "reject-publish")}))).await;
    for _ in 0..3 {
        let published = scene.publish("work", 0..8).await;
        await_metric(&scene, "flowexp_flow_backlog_messages", "orders", 5).await;
        scene.assert_holds("work", &published).await;
        await_metric(&scene, "flowexp_flow_backlog_messages", "orders", 0).await;
    }
    let event = flow.event("LimitReached").await;
    assert_mentions(event["message"].as_str().unwrap(), &["\"work\"", "flowexp lift"]);
    assert_eq!(events(&flow, "LimitReached").await, 1);
}
