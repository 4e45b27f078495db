//! The operator dies, restarts, or wakes up to a cluster that knows nothing.

use crate::kit::*;

const QUEUES: [&str; 3] = ["work", "work.more", "other"];

/// Two flows in one policy, over backlogs. Returns the one that [`tighten`] changes.
async fn before_the_change(label: &str) -> (Scene, Flow) {
    let scene = Scene::new(label).await;
    scene.route("dlx", "dead").await;
    scene.route("dlx2", "dead").await;
    scene.ready("other", ttl_on("other", "1h")).await;
    let flow = scene.ready("flow", ttl_on("work", "1h")).await;
    for queue in QUEUES {
        scene.queue(queue, Classic).await;
        scene.publish(queue, 0..10).await;
    }
    (scene, flow)
}

/// Returns the token that lets the change begin: its limit refuses publishers at once.
async fn tighten(flow: &Flow) -> String {
    flow.edit(json!({
        "queues": {"names": ["work", "work.more"]},
        "messageTTL": "2h",
        "limit": limit(2, "reject-publish"),
        "deadLetter": {"exchange": "dlx2"},
    }))
    .await;
    approval_token(flow).await
}

/// The policies without what differs between two scenes.
async fn shapes(scene: &Scene) -> Vec<String> {
    let shape = |it: &Value| format!("{} {} {}", it["apply-to"], it["priority"], it["definition"]);
    let mut shapes: Vec<_> = scene.policies().await.iter().map(shape).collect();
    shapes.sort();
    shapes
}

#[tokio::test]
async fn killed_after_every_single_write_the_operator_still_finishes_the_change() {
    let (calm, flow) = before_the_change("calm").await;
    approve(&flow, &tighten(&flow).await).await;
    flow.ready().await;
    calm.reconciled().await;
    let expected = shapes(&calm).await;
    drop(calm);

    let (mut scene, flow) = before_the_change("killed").await;
    let token = tighten(&flow).await;
    scene.operator.kill().await;
    approve(&flow, &token).await;
    let mut kills = 0;
    while shapes(&scene).await != expected {
        scene.proxy.hold_after_writes(1);
        scene.operator.restart().await;
        let what = format!("write {} towards {expected:#?}", kills + 1);
        eventually(&what, async || scene.proxy.is_holding()).await;
        scene.operator.kill().await;
        kills += 1;
        assert!(kills < 40, "the change never ends: {:#?}", scene.proxy.writes());
        for queue in QUEUES {
            assert_eq!(scene.count(queue).await, 10, "{queue} after write {kills}");
        }
        assert!(scene.definition_on("work").await["dead-letter-exchange"].is_string());
    }
    assert!(kills >= 3, "the change took only {kills} writes");

    scene.proxy.heal();
    let writes = scene.proxy.writes().len();
    scene.operator.restart().await;
    flow.ready().await;
    scene.assert_no_writes_since(writes);
    for queue in QUEUES {
        scene.assert_holds(queue, &Vec::from_iter(0..10)).await;
    }
}

#[tokio::test]
async fn a_restart_with_everything_in_place_writes_nothing_anywhere() {
    let mut scene = Scene::with_work("restart", Classic).await;
    scene.queue("work.quorum", Quorum).await;
    scene.policy("platform", "quorum", 0, json!({"max-length": 1000})).await;
    let broad = routed(json!({"queues": {"pattern": "^work"}, "messageTTL": "1h"}));
    let refused = json!({"queues": {"names": ["x"]}, "deadLetter": {"exchange": "missing"}});
    let flows = [
        scene.ready("broad", broad).await,
        scene.ready("narrow", routed(json!({"limit": limit(9, "reject-publish")}))).await,
        scene.apply("refused", expiring(refused)).await,
    ];
    flows[2].refused("DeadLetterExchangeMissing").await;
    scene.reconciled().await;
    let objects = async || futures::future::join_all(flows.iter().map(Flow::get)).await;
    let before = (objects().await, scene.namespace.events().await);
    let writes = scene.proxy.writes().len();

    assert!(scene.operator.end(Signal::Term).await.success());
    scene.operator.restart().await;
    scene.publish("work", 0..5).await;
    scene.reconciled().await;
    scene.assert_no_writes_since(writes);
    assert_eq!((objects().await, scene.namespace.events().await), before);
}

#[tokio::test]
async fn an_empty_or_unreachable_api_server_removes_nothing_from_the_broker() {
    let scene = Scene::with_work("rebuilt", Classic).await;
    scene.ready("flow", expiring(json!({}))).await;
    scene.operator.kill().await;
    let writes = scene.proxy.writes().len();

    let mut rebuilt = PrivateCluster::start().await;
    install_crd(&rebuilt).await;
    let namespace = rebuilt.namespace_named(scene.namespace.name()).await;
    let keys = scene.broker().admin().secret(&scene.proxy.url());
    namespace.secret(SECRET, keys).await;
    let mut operator = OperatorCommand::new(BINARY, rebuilt.kubeconfig()).start();
    operator.ready().await;
    tokio::time::sleep(PAST_TTL).await;
    scene.assert_no_writes_since(writes);

    // The same owner now writes the very policy that holds the forgotten flow.
    let newcomer = namespace.flow("newcomer");
    newcomer.apply(scene.spec(ttl_on("other", "100ms"))).await;
    newcomer.ready().await;
    scene.assert_expires("work").await;
    let writes = scene.proxy.writes().len();

    rebuilt.stop().await;
    tokio::time::sleep(PAST_TTL * 2).await;
    operator.restart().await;
    tokio::time::sleep(PAST_TTL * 2).await;
    scene.assert_no_writes_since(writes);

    rebuilt.restart().await;
    // As a kubelet would, should it have given up on the API server.
    if operator.exit_status().is_some() {
        operator.restart().await;
    }
    scene.reconciled().await;
    scene.assert_no_writes_since(writes);
}

#[tokio::test]
async fn an_operator_with_another_namespace_keeps_the_flows_it_cannot_see() {
    let scene = Scene::with_work("unwatched", Classic).await;
    scene.share_secret(json!({ALLOWED_NAMESPACES: "*"})).await;
    scene.ready("flow", expiring(json!({}))).await;
    scene.operator.kill().await;

    let tenant = cluster().await.namespace("watched").await;
    let _operator = operator_for(&tenant).start();
    let flow = scene.apply_from(&tenant, ttl_on("other", "100ms")).await;
    flow.ready().await;
    flow.delete().await;
    flow.gone().await;
    scene.assert_expires("work").await;
}
