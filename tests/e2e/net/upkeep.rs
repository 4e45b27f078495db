//! The net's own objects: when they come, how they are kept, and what stays of them.

use super::*;

#[tokio::test]
async fn a_flow_is_ready_only_once_its_net_is_there() {
    on_both("net-first", async |scene| {
        scene.declare_work(Classic).await;
        let is_net = |it: &Request| it.is_write() && it.body.contains("alternate-exchange");
        scene.proxy.intercept(move |it| is_net(it).then_some(Fault::Status(503)));
        let flow = scene.apply("flow", expiring(json!({}))).await;
        let attempts = || scene.proxy.writes().into_iter().filter(is_net).count();
        eventually("the operator tries again", async || attempts() > 1).await;
        assert_ne!(flow.condition("Ready").await["status"], "True");

        scene.proxy.heal();
        flow.ready().await;
        scene.operator.kill().await;
        scene.unbind("dlx", "dead").await;
        assert_rescues(scene).await;
        assert_eq!(scene.find_queue(RESCUE).await.unwrap()["type"], "quorum");
    })
    .await;
}

#[tokio::test]
async fn a_flow_with_no_route_declares_nothing() {
    on_both("no-route", async |scene| {
        scene.queue("work", Classic).await;
        scene.ready("flow", unrouted(json!({"messageTTL": "1h", "discard": ["expired"]}))).await;
        scene.reconciled().await;
        for write in scene.proxy.writes() {
            assert!(write.path.starts_with("/api/policies/"), "{write:?}");
        }
        assert_eq!(net_policies(scene).await, Vec::<Value>::new());
    })
    .await;
}

#[tokio::test]
async fn each_part_of_the_net_that_is_deleted_comes_back() {
    on_both("repair", async |scene| {
        scene.declare_work(Classic).await;
        let flow = scene.ready("flow", expiring(json!({}))).await;
        scene.reconciled().await;
        let parts = async || (scene.list("bindings").await.len(), scene.policies().await);
        let before = parts().await;

        for part in ["policy", "bindings", "exchange", "queue"] {
            match part {
                "policy" => {
                    let policy = net_policies(scene).await.remove(0);
                    scene.delete_policy(policy["name"].as_str().unwrap()).await;
                }
                "bindings" => scene.unbind(RESCUE, RESCUE).await,
                "exchange" => scene.delete_exchange(RESCUE).await,
                _ => scene.delete_queue(RESCUE).await,
            }
            eventually(&format!("the {part} is back"), async || parts().await == before).await;
            flow.ready().await;
            scene.unbind("dlx", "dead").await;
            assert_rescues(scene).await;
            scene.bind("dlx", "dead", "").await;
        }
    })
    .await;
}

#[tokio::test]
async fn broad_policies_and_flows_kill_nothing_in_the_rescue_queue() {
    on_both("shielded", async |scene| {
        scene.declare_work(Classic).await;
        scene.policy("broad", "^(?!dead)", 0, json!({"message-ttl": 100, "max-length": 50})).await;
        let route = json!({"exchange": "dlx", "queue": "dead"});
        let spec = expiring(json!({"queues": {"pattern": ".*"}, "deadLetter": route}));
        scene.ready("flow", spec).await;
        scene.unbind("dlx", "dead").await;

        let published = scene.publish("work", 0..100).await;
        sleep(PAST_TTL).await;
        // RabbitMQ 4 drops a message after 20 returns unless a policy says otherwise.
        for _ in 0..25 {
            scene.requeue(RESCUE).await;
        }
        assert_arrive(scene, RESCUE, &published).await;
    })
    .await;
}

#[tokio::test]
async fn two_owners_with_one_exchange_settle_and_the_net_outlasts_the_first() {
    on_both("owners", async |scene| {
        scene.declare_work(Classic).await;
        scene.queue("other", Quorum).await;
        let namespace = cluster().await.namespace("second").await;
        namespace.secret(SECRET, scene.broker().admin().secret(&scene.proxy.url())).await;
        let _operator = operator_for(&namespace).args(&["--installation", "second"]).start();
        let first = namespace.flow("first");
        first.apply(scene.spec(ttl_on("other", "100ms"))).await;
        first.ready().await;
        let second = scene.ready("second", expiring(json!({}))).await;

        // Both owners reconcile through the one proxy.
        scene.proxy.await_requests(8, "/api/bindings").await;
        let writes = scene.proxy.writes().len();
        scene.unbind("dlx", "dead").await;
        await_all(&[first.clone(), second.clone()], "Rescuing", UNROUTABLE).await;
        assert_rescues(scene).await;
        assert_arrive(scene, RESCUE, &scene.publish("other", 0..10).await).await;
        scene.proxy.await_requests(8, "/api/bindings").await;
        scene.assert_no_writes_since(writes);

        first.delete().await;
        first.gone().await;
        scene.reconciled().await;
        await_state(&second, "Rescuing").await;
        assert_rescues(scene).await;
    })
    .await;
}

#[tokio::test]
async fn deleting_the_last_flow_takes_the_net_off_and_leaves_the_rescued_messages() {
    on_both("last-flow", async |scene| {
        scene.declare_work(Classic).await;
        let flow = scene.ready("flow", expiring(json!({}))).await;
        // What the rescue queue would fall to, were it left unshielded.
        scene.policy("broad", "^flowexp", 0, json!({"max-length": 2})).await;
        scene.reconciled().await;
        scene.unbind("dlx", "dead").await;
        let published = scene.publish("work", 0..10).await;
        eventually("they are rescued", async || scene.count(RESCUE).await == 10).await;

        flow.delete().await;
        flow.gone().await;
        assert_eq!(net_policies(scene).await, Vec::<Value>::new());
        assert_eq!(scene.policy_on("work").await, None);
        assert!(scene.find("exchanges", RESCUE).await.is_some());
        sleep(PAST_TTL).await;
        let rescued = scene.drain(RESCUE).await;
        assert_eq!(numbers(&rescued), published);
        for message in rescued {
            assert_eq!(message.headers["x-delivery-count"].as_u64().unwrap_or(0), 0);
        }
    })
    .await;
}
