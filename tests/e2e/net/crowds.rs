//! Neither many queues nor much other work stands between a deleted exchange and the diversion.

use super::*;

const MOST_POLICIES: usize = 12;

/// Classic queues named `PREFIX.NUMBER`.
async fn import(scene: &Scene, prefix: &str, count: usize) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|number| format!("{prefix}.{number}")));
    // One request for them all could time out on a busy machine.
    for batch in names.chunks(200) {
        let queue =
            |name| json!({"name": name, "durable": true, "auto_delete": false, "arguments": {}});
        let definitions = json!({"queues": Value::from_iter(batch.iter().map(queue))});
        scene.broker().call(Method::POST, &["definitions", scene.name()], definitions).await.json();
    }
    names
}

/// Few policies do it, and each of those on the queues `job.…` has `key` set to `value`.
async fn assert_all_have(scene: &Scene, key: &str, value: Value) {
    eventually(&format!("every queue has {key} {value}"), async || {
        let (queues, policies) = (scene.current_queues().await, scene.own_policies().await);
        let has_it = |queue: &Value| {
            policies
                .iter()
                .any(|it| it["name"] == queue["policy"] && it["definition"][key] == value)
        };
        let mut jobs = queues.iter().filter(|it| it["name"].as_str().unwrap().starts_with("job."));
        jobs.find(|queue| !has_it(queue)).map_or(Ok(()), |queue| Err(queue.clone()))
    })
    .await;
    let policies = scene.own_policies().await;
    assert!(policies.len() <= MOST_POLICIES, "{} policies: {policies:#?}", policies.len());
}

#[tokio::test]
async fn one_flow_over_2000_queues_needs_few_policies_and_few_writes_to_divert() {
    for_both(async |version| {
        // A write to a policy over so many queues would hold up every test on a shared broker.
        let options = BrokerOptions { version, ..BrokerOptions::default() };
        let (broker, cluster) = tokio::join!(PrivateBroker::start(options), cluster());
        let (namespace, vhost) = tokio::join!(cluster.namespace("crowd"), broker.vhost("crowd"));
        let scene = &mut Scene::of(namespace, vhost, |it| it.interval(LONG_INTERVAL)).await;
        let queues = import(scene, "job", 2000).await;
        scene.exchange("dlx", "topic").await;
        scene.queue("dead", Classic).await;
        scene.bind("dlx", "dead", "job.*").await;
        let sample = Vec::from_iter(queues.iter().step_by(666).cloned());
        let spec = routed(json!({"queues": {"pattern": r"^job\."}}));
        let backlog = Backlog::stamp_in(scene, &sample, spec).await;
        assert_eq!(backlog.flow.status().await["matchedQueues"], queues.len());
        assert_all_have(scene, "message-ttl", json!(100)).await;

        scene.policy("platform", r"^(?!amq\.).*", 0, json!({"consumer-timeout": HOUR})).await;
        restart_at(scene, LONG_INTERVAL).await;
        assert_all_have(scene, "consumer-timeout", json!(HOUR)).await;
        await_quick_checks(scene, "/api/exchanges").await;
        assert_all_have(scene, "message-ttl", json!(100)).await;

        let writes = scene.proxy.writes().len();
        assert!(writes <= 4 * MOST_POLICIES, "{writes} writes so far");
        scene.delete_exchange("dlx").await;
        assert_all_have(scene, "dead-letter-exchange", json!(RESCUE)).await;
        backlog.assert_saved_in(scene, RESCUE).await;
        let published = scene.publish("job.1234", 0..10).await;
        assert_arrive(scene, RESCUE, &published).await;
        let diverting = &scene.proxy.writes()[writes..];
        assert!(diverting.len() <= MOST_POLICIES, "{diverting:#?}");
        await_state(&backlog.flow, "Diverted").await;
    })
    .await;
}

#[tokio::test]
async fn a_diversion_overtakes_another_flows_200_retry_ladders() {
    on_both("overtaking", async |scene| {
        restart_at(scene, LONG_INTERVAL).await;
        scene.route("dlx", "dead").await;
        let route = json!({"deadLetter": {"exchange": "dlx", "strategy": "at-most-once"}});
        let backlog = Backlog::stamp(scene, route).await;
        let queues = import(scene, "job", 200).await;

        // At this pace the ladders outlast any wait of this test.
        let is_declaration = |it: &Request| it.is_write() && !it.path.starts_with("/api/policies/");
        let pause = Fault::Delay(Duration::from_secs(2));
        scene.proxy.intercept(move |it| is_declaration(it).then(|| pause.clone()));
        let declared = || scene.proxy.writes().into_iter().filter(is_declaration).count();
        let before = declared();
        let ladders = json!({
            "queues": {"names": queues},
            "deadLetter": {"exchange": "parking", "queue": "parked", "create": true},
            "retry": {"delays": ["1m", "1h"]},
        });
        scene.apply("builder", ladders).await;
        eventually("it is declaring", async || declared() > before + 3).await;

        scene.delete_exchange("dlx").await;
        for queue in ["stamped.classic", "stamped.quorum"] {
            let is_diverted =
                async || scene.definition_on(queue).await["dead-letter-exchange"] == RESCUE;
            eventually(&format!("{queue} is diverted"), is_diverted).await;
        }
        assert!(declared() - before < queues.len(), "it waited for {} declarations", declared());
        backlog.assert_saved_in(scene, RESCUE).await;
        await_state(&backlog.flow, "Diverted").await;
    })
    .await;
}
