//! Which queues a flow covers.

use lapin::options::QueueDeclareOptions;

use crate::kit::*;

#[tokio::test]
async fn a_pattern_that_matches_its_own_dead_letter_queue_leaves_it_without_a_ttl() {
    let scene = Scene::with_work("own-dlq", Classic).await;
    let route = json!({"exchange": "dlx", "queue": "dead"});
    let spec = expiring(json!({"queues": {"pattern": ".*"}, "deadLetter": route}));
    let flow = scene.ready("flow", spec).await;

    assert_eq!(flow.status().await["matchedQueues"], 1);
    assert_eq!(scene.ttl_of("dead").await, None);
    scene.assert_expires("work").await;
    scene.assert_keeps("dead").await;
}

#[tokio::test]
async fn a_queue_declared_after_its_flow_is_covered_without_the_operator() {
    let scene = Scene::new("later").await;
    scene.route("dlx", "dead").await;
    let spec = expiring(json!({"queues": {"pattern": "^work\\."}}));
    let flow = scene.ready("flow", spec).await;
    assert_eq!(flow.condition("Ready").await["reason"], "NoQueuesYet");

    scene.operator.kill().await;
    for (queue, kind) in [("work.a", Classic), ("work.b", Quorum)] {
        scene.queue(queue, kind).await;
        scene.assert_expires(queue).await;
    }
}

#[tokio::test]
async fn under_a_keyed_route_with_no_net_a_later_queue_is_covered_only_once_it_is_proven() {
    let scene = Scene::new("later-keyed").await;
    scene.exchange("dlx", "direct").await;
    scene.queue("dead", Classic).await;
    scene.queue("work.a", Classic).await;
    scene.bind("dlx", "dead", "work.a").await;
    let spec = expiring(json!({"queues": {"pattern": "^work\\."}}));
    let flow = scene.ready("flow", without_net(spec)).await;

    scene.queue("work.b", Classic).await;
    scene.assert_keeps("work.b").await;
    assert_mentions(&flow.refused("DeadLetterUnroutable").await, &["work.b"]);
    scene.assert_expires("work.a").await;

    scene.bind("dlx", "dead", "work.b").await;
    flow.ready().await;
    scene.assert_expires("work.b").await;
}

#[tokio::test]
async fn exclude_and_type_leave_queues_out() {
    let scene = Scene::with_work("exclude", Quorum).await;
    scene.queue("work.audit", Quorum).await;
    scene.queue("work.classic", Classic).await;
    let queues = json!({"pattern": "^work", "exclude": "audit$", "type": "quorum"});
    let flow = scene.ready("flow", expiring(json!({"queues": queues}))).await;

    assert_eq!(flow.status().await["matchedQueues"], 1);
    scene.assert_expires("work").await;
    scene.queue("work.later.audit", Quorum).await;
    for queue in ["work.audit", "work.classic", "work.later.audit"] {
        assert_eq!(scene.policy_on(queue).await, None, "{queue}");
    }
}

#[tokio::test]
async fn temporary_queues_that_come_and_go_cause_no_writes() {
    let scene = Scene::with_work("temporary", Classic).await;
    let spec = expiring(json!({"queues": {"pattern": "^work"}}));
    let flow = scene.ready("flow", spec).await;
    scene.reconciled().await;
    let (writes, before) = (scene.proxy.writes().len(), flow.get().await);

    let connection = scene.connect().await;
    let channel = connection.create_channel().await.unwrap();
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    let declared = channel.queue_declare("work.reply".into(), exclusive, Default::default());
    declared.await.unwrap();
    scene.put("queues", "work.session", json!({"durable": true, "auto_delete": true})).await;
    scene.reconciled().await;
    connection.close(200, "done".into()).await.unwrap();
    scene.delete_queue("work.session").await;
    scene.reconciled().await;

    scene.assert_no_writes_since(writes);
    assert_eq!(flow.get().await, before);
}

#[tokio::test]
async fn a_temporary_queue_whose_own_route_is_broken_has_its_ttl_withdrawn() {
    let scene = Scene::with_work("temporary-broken", Classic).await;
    scene.ready("flow", expiring(json!({"queues": {"pattern": "^work"}}))).await;
    let arguments = json!({"x-dead-letter-exchange": "nowhere"});
    let auto_delete = json!({"durable": true, "auto_delete": true, "arguments": arguments});
    scene.put("queues", "work.session", auto_delete).await;

    scene.await_ttl("work.session", None).await;
    scene.assert_keeps("work.session").await;
    scene.assert_expires("work").await;
}

#[tokio::test]
async fn streams_are_untouched() {
    on_each("streams", &[Classic], async |scene| {
        scene.queue("work.log", Stream).await;
        // The one limit that a stream would obey.
        let spec = json!({
            "queues": {"pattern": "^work"},
            "limit": {"bytes": "1Mi", "overflow": "drop-head"},
            "discard": ["maxlen"],
        });
        let flow = scene.ready("flow", spec).await;
        assert_eq!(flow.status().await["matchedQueues"], 1);
        assert_eq!(scene.policy_on("work.log").await, None);
        for policy in scene.own_policies().await {
            let target = policy["apply-to"].as_str().unwrap();
            assert!(["classic_queues", "quorum_queues"].contains(&target), "{policy}");
        }
    })
    .await;
}

#[tokio::test]
async fn awkward_names_work_and_match_only_themselves() {
    let names_and_lookalikes = [
        ("a.b", "aXb"),
        ("a/b", "a%2Fb"),
        ("a b", "a+b"),
        ("100%25", "100%"),
        ("x#y?z", "x"),
        ("(p|q)*", "p"),
        ("^[0-9]+$", "42"),
        ("back\\Eslash.*", "backslash"),
        (")(?#shop/orders)", "shop/orders"),
        ("größe-注文", "größe-注文2"),
        ("Case", "case"),
    ];
    for version in Version::ALL {
        let vhost = Broker::shared(version).await.vhost("a.b/c d%2F#?(é|注)*").await;
        let scene = Scene::of(cluster().await.namespace("names").await, vhost, |it| it).await;
        let exchange = "dlx.a/b c%2F#?(é|注)*";
        scene.route(exchange, "dead").await;
        for (name, lookalike) in names_and_lookalikes {
            scene.queue(name, Classic).await;
            scene.queue(lookalike, Classic).await;
        }
        let names = names_and_lookalikes.map(|(name, _)| name);
        let spec = json!({"queues": {"names": names}, "deadLetter": {"exchange": exchange}});
        let flow = scene.ready("flow", expiring(spec)).await;

        for (name, lookalike) in names_and_lookalikes {
            scene.assert_expires(name).await;
            assert_eq!(scene.policy_on(lookalike).await, None, "{lookalike}");
        }
        let writes = scene.proxy.writes().len();
        scene.reconciled().await;
        scene.assert_no_writes_since(writes);

        flow.delete().await;
        flow.gone().await;
        scene.await_no_flows_policies().await;
    }
}
