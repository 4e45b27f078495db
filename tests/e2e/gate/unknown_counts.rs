//! A queue whose backlog the broker cannot tell.

use super::*;

const UNKNOWN: &str = "BacklogUnknown";

async fn scene_at(node: &Broker, vhost: &str) -> Scene {
    let namespace = cluster().await.namespace("unknown").await;
    Scene::of(namespace, node.vhost_named(vhost).await, |command| command).await
}

/// A vhost whose quorum queue `work` has two members, and the indices of their nodes.
async fn two_members(nodes: &[PrivateBroker]) -> (Vhost, Vec<usize>) {
    let vhost = nodes[0].vhost("leaderless").await;
    vhost.queue_with("work", Quorum, json!({"x-quorum-initial-group-size": 2})).await;
    let members = eventually("the queue has two members", async || {
        let queue = vhost.find_queue("work").await?;
        let members = queue["members"].as_array()?;
        let is_member = |&index: &usize| members.contains(&nodes[index].node_name().into());
        Some(Vec::from_iter((0..nodes.len()).filter(is_member))).filter(|it| it.len() == 2)
    })
    .await;
    (vhost, members)
}

async fn held_back(scene: &Scene) -> (Flow, Vec<u32>) {
    let published = scene.publish("work", 0..100).await;
    let flow = scene.apply("flow", discarding(5)).await;
    let is_held = |status: &Value| {
        [APPROVAL, UNKNOWN].iter().any(|&it| ready_of(status)["reason"] == it).then_some(())
    };
    flow.wait("is held back", is_held).await;
    (flow, published)
}

/// The condition `Ready`, once the operator has had the time to trust a count that it should not.
async fn answer_in_the_dark(scene: &Scene, flow: &Flow) -> Value {
    await_fresh_counts(scene).await;
    // The messages are counted whatever it says.
    let _ = tokio::time::timeout(SILENCE, answer(flow, UNKNOWN)).await;
    flow.condition("Ready").await
}

async fn assert_kept_once_back(scene: &Scene, published: &[u32], in_the_dark: &Value) {
    eventually("the queue is back", async || {
        let queue = scene.find_queue("work").await.unwrap_or_default();
        (queue["messages"].as_u64() > Some(0)).then_some(()).ok_or(queue)
    })
    .await;
    scene.reconciled().await;
    assert_found(scene, &["work"], published).await;
    assert_unknown(in_the_dark);
}

#[track_caller]
fn assert_unknown(ready: &Value) {
    assert_reason(ready, UNKNOWN);
    assert_mentions(ready["message"].as_str().unwrap(), &["unknown"]);
}

#[tokio::test]
async fn a_limit_still_waits_while_its_queue_has_no_leader_or_its_node_is_down() {
    let mut nodes = PrivateBroker::start_cluster(BrokerOptions::default(), 3).await;
    let (vhost, members) = two_members(&nodes).await;
    let (restarted, stopped) = (members[0], members[1]);
    let outsider = &nodes[(0..3).find(|index| !members.contains(index)).unwrap()];
    let quorum = scene_at(outsider, vhost.name()).await;
    let classic = scene_at(outsider, "node-down").await;
    classic
        .put("queues", "work", json!({"durable": true, "node": nodes[stopped].node_name()}))
        .await;
    let ((on_quorum, in_quorum), (on_classic, in_classic)) =
        tokio::join!(held_back(&quorum), held_back(&classic));

    nodes[stopped].stop().await;
    // A member remembers its last count until it restarts.
    nodes[restarted].restart().await;
    let (of_quorum, of_classic) = tokio::join!(
        answer_in_the_dark(&quorum, &on_quorum),
        answer_in_the_dark(&classic, &on_classic)
    );

    nodes[stopped].restart().await;
    both(
        assert_kept_once_back(&quorum, &in_quorum, &of_quorum),
        assert_kept_once_back(&classic, &in_classic, &of_classic),
    )
    .await;
}

#[tokio::test]
async fn without_statistics_or_a_leader_on_rabbitmq_3_the_backlog_is_unknown() {
    let config = "management_agent.disable_metrics_collector = true".to_owned();
    let options = BrokerOptions { version: Version::V3, config, ..BrokerOptions::default() };
    let mut nodes = PrivateBroker::start_cluster(options, 2).await;
    let (vhost, _) = two_members(&nodes).await;
    let quorum = scene_at(&nodes[0], vhost.name()).await;
    let sized = scene_at(&nodes[0], "no-statistics").await;
    sized.queue("work", Classic).await;
    let in_sized = sized.publish("work", 0..10).await;
    let roomy =
        json!({"limit": {"bytes": "200Mi", "overflow": "drop-head"}, "discard": ["maxlen"]});
    let on_sized = sized.apply("flow", unrouted(roomy)).await;
    let (on_quorum, in_quorum) = held_back(&quorum).await;

    nodes[1].stop().await;
    nodes[0].restart().await;
    let (of_quorum, of_sized) = tokio::join!(
        answer_in_the_dark(&quorum, &on_quorum),
        answer_in_the_dark(&sized, &on_sized)
    );

    nodes[1].restart().await;
    both(
        assert_kept_once_back(&quorum, &in_quorum, &of_quorum),
        assert_kept_once_back(&sized, &in_sized, &of_sized),
    )
    .await;
}
