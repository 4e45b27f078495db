//! Someone else changes the broker under an applied flow.

use crate::kit::*;

#[tokio::test]
async fn an_edited_or_deleted_policy_is_restored_with_an_event() {
    let scene = Scene::with_work("drift", Classic).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    let (before, policy) = (scene.policies().await, scene.policy_on("work").await.unwrap());
    let name = policy["name"].as_str().unwrap();
    let restored = async || scene.policies().await == before;

    for change in [
        json!({"definition": {"message-ttl": HOUR}}),
        json!({"priority": 1}),
        json!({"pattern": "^nothing$"}),
    ] {
        scene.put("policies", name, with(policy.clone(), change.clone())).await;
        eventually(&format!("{change} is undone"), restored).await;
    }
    scene.delete_policy(name).await;
    eventually("the policy is back", restored).await;
    flow.event("DriftRepaired").await;
    scene.assert_expires("work").await;
}

#[tokio::test]
async fn a_broker_that_comes_back_empty_gets_its_policies_as_its_topology_returns() {
    let mut broker = PrivateBroker::start(BrokerOptions::default()).await;
    let vhost = broker.vhost("shop").await;
    let scene = Scene::of(cluster().await.namespace("empty").await, vhost, |it| it).await;
    scene.declare_work(Classic).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;

    broker.kill().await;
    flow.refused("BrokerUnreachable").await;
    for probe in ["/healthz", "/readyz"] {
        assert!(scene.operator.get(probe).await.unwrap().is_success(), "{probe}");
    }
    broker.restart_empty().await;
    flow.refused("VhostNotFound").await;

    broker.vhost_named(scene.name()).await;
    flow.refused("DeadLetterExchangeMissing").await;
    scene.queue("work", Classic).await;
    scene.assert_keeps("work").await;

    scene.route("dlx", "dead").await;
    flow.ready().await;
    scene.assert_expires("work").await;
}

#[tokio::test]
async fn a_deleted_exchange_withdraws_the_ttl_until_it_returns() {
    let mut scene = Scene::with_work("broken", Classic).await;
    scene.route("own", "dead").await;
    let arguments = json!({"x-dead-letter-exchange": "own"});
    scene.queue_with("work.own", Classic, arguments).await;
    let spec = expiring(json!({"queues": {"pattern": "^work"}}));
    let flow = scene.ready("flow", without_net(spec)).await;
    let before = scene.policies().await;

    scene.delete_exchange("dlx").await;
    let seen = scene.proxy.requests().len();
    flow.refused("DeadLetterExchangeMissing").await;
    // Counted in snapshots, not seconds: one sees the break, and the next confirms it.
    let requests = scene.proxy.requests();
    let until_write = requests[seen..].iter().take_while(|it| !it.is_write());
    let snapshots = until_write.filter(|it| it.path.contains("/api/bindings"));
    assert!(snapshots.count() <= 3);

    scene.assert_keeps("work").await;
    scene.assert_expires("work.own").await;
    let writes = scene.proxy.writes().len();
    scene.operator.restart().await;
    scene.reconciled().await;
    scene.assert_no_writes_since(writes);
    scene.assert_keeps("work").await;

    scene.route("dlx", "dead").await;
    flow.ready().await;
    scene.assert_expires("work").await;
    eventually("the policies are as before", async || scene.policies().await == before).await;
}

#[tokio::test]
async fn a_broken_route_withdraws_a_limit_and_the_default_delivery_limit_stays_away() {
    let scene = Scene::with_work("broken-limit", Quorum).await;
    let spec = routed(json!({"limit": limit(3, "drop-head"), "deliveryLimit": 50}));
    let flow = scene.ready("flow", without_net(spec)).await;
    scene.unbind("dlx", "dead").await;
    flow.refused("DeadLetterUnroutable").await;

    let published = scene.publish("work", [0]).await;
    // RabbitMQ 4 drops a message after 20 returns unless a policy says otherwise.
    for _ in 0..25 {
        scene.requeue("work").await;
    }
    let published = [published, scene.publish("work", 1..10).await].concat();
    scene.assert_holds("work", &published).await;
}

#[tokio::test]
async fn under_at_least_once_a_broken_route_changes_only_the_status() {
    let scene = Scene::with_work("broken-held", Quorum).await;
    let spec = expiring(json!({"limit": limit(1000, "reject-publish")}));
    let flow = scene.ready("flow", spec).await;
    assert_eq!(scene.definition_on("work").await["dead-letter-strategy"], "at-least-once");
    let writes = scene.proxy.writes().len();

    scene.delete_exchange("dlx").await;
    let published = scene.publish("work", 0..10).await;
    flow.refused("DeadLetterExchangeMissing").await;
    scene.assert_no_writes_since(writes);

    scene.route("mended", "dead").await;
    flow.edit(json!({"deadLetter": {"exchange": "mended"}})).await;
    flow.ready().await;
    scene.assert_dead(&published, "expired").await;
}

#[tokio::test]
async fn a_refused_edit_keeps_the_last_good_settings_checked_and_repaired_across_restarts() {
    let mut scene = Scene::with_work("last-good", Classic).await;
    let flow = scene.ready("flow", without_net(expiring(json!({})))).await;
    let before = scene.policies().await;
    flow.edit(json!({"messageTTL": "1h", "deadLetter": {"exchange": "typo"}})).await;
    assert_mentions(&flow.refused("DeadLetterExchangeMissing").await, &["typo"]);
    assert_eq!(scene.policies().await, before);
    assert_mentions(&flow.status().await["appliedSpec"].to_string(), &["100ms"]);

    scene.operator.kill().await;
    for policy in &before {
        scene.delete_policy(policy["name"].as_str().unwrap()).await;
    }
    scene.operator.restart().await;
    scene.await_ttl("work", Some(100)).await;
    scene.assert_expires("work").await;

    scene.delete_exchange("dlx").await;
    scene.await_ttl("work", None).await;
    scene.route("typo", "dead").await;
    flow.ready().await;
    assert_eq!(scene.ttl_of("work").await, Some(HOUR));
}

#[tokio::test]
async fn a_queue_that_the_broker_left_under_a_deleted_policy_gets_its_own_back() {
    let scene = Scene::with_work("stale", Classic).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    let before = scene.policies().await;
    scene.operator.signal(Signal::Stop);
    for n in 0..4 {
        scene.queue(&format!("{}{n}", "a".repeat(20)), Classic).await;
    }
    // The broker is still matching the slow pattern when the deletion has come and gone.
    eventually("the broker loses the race", async || {
        let write = scene.policy("slow", "^work$|^(a+)+$", 999, json!({"max-length": 100}));
        let delete = async {
            eventually("it is stored", async || scene.find("policies", "slow").await).await;
            scene.delete_policy("slow").await;
        };
        tokio::join!(write, delete);
        scene.find_queue("work").await.unwrap()["policy"] == "slow"
    })
    .await;
    assert_eq!(scene.policies().await, before);
    scene.assert_keeps("work").await;

    let writes = scene.proxy.writes().len();
    scene.operator.signal(Signal::Cont);
    eventually("a policy is written and deleted", async || {
        scene.proxy.writes().len() == writes + 2
    })
    .await;
    scene.assert_expires("work").await;
    flow.ready().await;
    scene.reconciled().await;
    scene.assert_no_writes_since(writes + 2);
    assert_eq!(scene.policies().await, before);
}
