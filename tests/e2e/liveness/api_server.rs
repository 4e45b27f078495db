//! The API server goes away while other flows wait for it.

use super::*;

/// More than the operator has requests under way at once.
const NEWCOMERS: usize = 20;

async fn scene_on(cluster: &Cluster) -> (Scene, Flow) {
    install_crd(cluster).await;
    let vhost = Broker::shared(Version::V4).await.vhost("api-away").await;
    let scene = Scene::of(cluster.namespace("api-away").await, vhost, |it| it).await;
    let flow = watched(&scene).await;
    (scene, flow)
}

/// Freezes the operator, and leaves it flows that need a finalizer, a stored spec or a status.
async fn pile_up_work(scene: &Scene) -> Vec<Flow> {
    scene.route("other.dlx", "other.dead").await;
    let spec = |queues: Value| json!({"queues": queues, "messageTTL": "1h", "deadLetter": {"exchange": "other.dlx"}});
    let edited = scene.ready("edited", spec(json!({"names": ["edited"]}))).await;

    scene.operator.signal(Signal::Stop);
    edited.edit(json!({"messageTTL": "2h"})).await;
    let mut waiting = vec![edited];
    for index in 0..NEWCOMERS {
        let name = format!("new-{index}");
        let queues = match index % 2 {
            0 => json!({"names": [name]}),
            _ => json!({"pattern": format!(r"^{name}\.")}),
        };
        waiting.push(scene.apply(&name, spec(queues)).await);
    }
    waiting
}

/// A flow with no finalizer could be deleted unseen, so nothing of it may be on the broker.
async fn assert_withdraws_and_writes_no_newcomer(scene: &Scene) {
    scene.operator.signal(Signal::Cont);
    assert_withdraws(scene).await;
    let policies = Value::from(scene.own_policies().await).to_string();
    assert!(!policies.contains("/new-"), "{policies}");
}

#[tokio::test]
async fn a_stalled_api_server_does_not_hold_up_a_withdrawal() {
    let cluster = PrivateCluster::start().await;
    let (scene, flow) = scene_on(&cluster).await;
    let more = Vec::from_iter((0..8).map(|index| format!("more-{index}")));
    for name in &more {
        scene.queue(name, Classic).await;
        scene.route(name, "dead").await;
        let spec = with(ttl_on(name, "100ms"), json!({"deadLetter": {"exchange": name}}));
        scene.ready(name, without_net(spec)).await;
    }
    let waiting = pile_up_work(&scene).await;
    cluster.process().signal(Signal::Stop);

    // Were each to wait for even one request to time out, they would outlast the limit.
    let withdrawals = async {
        assert_withdraws_and_writes_no_newcomer(&scene).await;
        for name in &more {
            scene.delete_exchange(name).await;
            scene.await_ttl(name, None).await;
        }
    };
    tokio::time::timeout(PATIENCE, withdrawals).await.expect("the withdrawals go through");
    futures::future::join_all(more.iter().map(|name| scene.assert_keeps(name))).await;

    cluster.process().signal(Signal::Cont);
    assert_recovers(&scene, &flow).await;
    for flow in waiting {
        flow.ready().await;
    }
}

#[tokio::test]
async fn an_api_server_that_is_gone_does_not_hold_up_a_withdrawal() {
    let mut cluster = PrivateCluster::start().await;
    let (scene, _) = scene_on(&cluster).await;
    pile_up_work(&scene).await;
    cluster.stop().await;
    assert_withdraws_and_writes_no_newcomer(&scene).await;
}
