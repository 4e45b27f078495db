//! Where neither the net nor a diversion can work, what kills is withdrawn, and all can see it.

use super::*;

fn killing(settings: Value) -> Value {
    with(expiring(json!({"limit": limit(10, "drop-head")})), settings)
}

/// Whether the metrics have a TTL for the flow, and a limit.
async fn gauges(scene: &Scene) -> [bool; 2] {
    let page = scene.operator.get("/metrics").await.unwrap().body;
    ["flowexp_flow_message_ttl_seconds{", "flowexp_flow_limit_messages{"]
        .map(|it| page.contains(it))
}

async fn assert_withdrawn(scene: &Scene, flow: &Flow, reason: &str) {
    let status = await_state(flow, "Withdrawn").await;
    flow.refused(reason).await;
    let published = scene.publish("work", 0..30).await;
    sleep(PAST_TTL).await;
    scene.assert_holds("work", &published).await;

    assert_eq!([&status["messageTTL"], &status["limit"]], ["none", "none"]);
    for (heading, cell) in [("STATE", "Withdrawn"), ("TTL", "none"), ("LIMIT", "none")] {
        assert_eq!(column(scene, heading).await, cell);
    }
    flow.event("Withdrawn").await;
    assert_eq!(gauges(scene).await, [false; 2]);
    assert_mentions(&scene.operator.log().to_lowercase(), &["withdrawn"]);
}

async fn assert_restored(scene: &Scene, flow: Flow) {
    await_normal(&[flow]).await;
    scene.assert_expires("work").await;
    assert_eq!(column(scene, "TTL").await, "100ms");
    assert_eq!(gauges(scene).await, [true; 2]);
}

#[tokio::test]
async fn a_deleted_exchange_that_a_queue_argument_names_withdraws_the_ttl_and_the_limit() {
    on_both("argument", async |scene| {
        scene.route("dlx", "dead").await;
        scene.queue_with("work", Classic, json!({"x-dead-letter-exchange": "dlx"})).await;
        let flow = scene.ready("flow", killing(json!({}))).await;
        scene.delete_exchange("dlx").await;
        assert_withdrawn(scene, &flow, EXCHANGE_MISSING).await;
        scene.route("dlx", "dead").await;
        assert_restored(scene, flow).await;
    })
    .await;
}

#[tokio::test]
async fn a_route_that_becomes_a_cycle_withdraws_the_ttl_and_the_limit() {
    on_both("cycle", async |scene| {
        scene.declare_work(Classic).await;
        let flow = scene.ready("flow", killing(json!({}))).await;
        scene.bind("dlx", "work", "").await;
        scene.unbind("dlx", "dead").await;
        assert_withdrawn(scene, &flow, "DeadLetterCycle").await;
        scene.bind("dlx", "dead", "").await;
        scene.unbind("dlx", "work").await;
        assert_restored(scene, flow).await;
    })
    .await;
}

#[tokio::test]
async fn a_flow_that_declines_the_net_declares_nothing_and_is_withdrawn() {
    on_both("declined", async |scene| {
        scene.declare_work(Quorum).await;
        let flow = scene.ready("flow", killing(json!({"rescue": false}))).await;
        scene.unbind("dlx", "dead").await;
        assert_withdrawn(scene, &flow, UNROUTABLE).await;
        assert_eq!(scene.find_queue(RESCUE).await, None);
        assert_eq!(net_policies(scene).await, Vec::<Value>::new());
        scene.bind("dlx", "dead", "").await;
        assert_restored(scene, flow).await;
    })
    .await;
}

#[tokio::test]
async fn without_rights_on_the_net_a_flow_warns_and_is_withdrawn() {
    on_both("no-rights", async |scene| {
        scene.declare_work(Classic).await;
        let user = scene.user("policymaker", Permissions::NONE).await;
        scene.namespace.secret(SECRET, user.secret(&scene.proxy.url())).await;
        let flow = scene.ready("flow", killing(json!({}))).await;
        assert_eq!(flow.finding("NoSafetyNet").await["severity"], "warning");
        scene.unbind("dlx", "dead").await;
        assert_withdrawn(scene, &flow, UNROUTABLE).await;
        scene.bind("dlx", "dead", "").await;
        assert_restored(scene, flow).await;

        let own = r"^flowexp\.";
        scene.permit(&user, Permissions { configure: own, write: own, read: own }).await;
        eventually("the net is there", async || !net_policies(scene).await.is_empty()).await;
        scene.unbind("dlx", "dead").await;
        assert_rescues(scene).await;
    })
    .await;
}

#[tokio::test]
async fn a_rescue_queue_past_its_limit_withdraws_the_ttl_until_it_is_emptied() {
    on_both("overfull", async |scene| {
        scene.restart_with(&["--rescue-limit", "20"]).await;
        scene.declare_work(Classic).await;
        let flow = scene.ready("flow", expiring(json!({}))).await;
        scene.unbind("dlx", "dead").await;
        await_state(&flow, "Rescuing").await;

        let published = scene.publish("work", 0..30).await;
        assert_eq!(await_state(&flow, "Withdrawn").await["messageTTL"], "none");
        scene.assert_keeps("work").await;
        assert_arrive(scene, RESCUE, &published).await;
        await_state(&flow, "Rescuing").await;
        assert_rescues(scene).await;
    })
    .await;
}
