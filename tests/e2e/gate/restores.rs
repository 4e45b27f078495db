//! Two flows of equal priority come back from a backup, with new creation times and no status.

use super::*;

/// Applies `keeper` and then `rival`, which yields. Then the cluster loses both, with the operator
/// down. Their names sort the rival first.
async fn lose_both(scene: &Scene, keeper: &Value, rival: &Value) {
    let keeper = scene.ready("z-keeper", keeper.clone()).await;
    // Creation times are in whole seconds.
    sleep(Duration::from_secs(1)).await;
    let rival = scene.apply("a-rival", rival.clone()).await;
    rival.refused("Conflict").await;
    scene.operator.kill().await;

    for flow in [keeper, rival] {
        let resource = format!("flowexpirations/{}", flow.name());
        let path = scene.namespace.path("flowexp.io/v1alpha1", &resource);
        let released = json!({"metadata": {"finalizers": null}});
        scene.namespace.cluster().call(Method::PATCH, &path, released).await.json();
        flow.delete().await;
        flow.gone().await;
    }
}

async fn assert_rival_yields(scene: &Scene, rival: &Flow, keeper: &Flow) {
    answer(keeper, "Conflict").await;
    scene.reconciled().await;
    let published = scene.publish("work", 0..100).await;
    assert_refused(scene, rival, "Conflict", &["work"], &published).await;
    keeper.ready().await;
}

async fn restored_together(mut scene: Scene, keeper: Value, rival: Value) {
    lose_both(&scene, &keeper, &rival).await;
    let rival = scene.apply("a-rival", rival).await;
    let keeper = scene.apply("z-keeper", keeper).await;
    scene.operator.restart().await;
    assert_rival_yields(&scene, &rival, &keeper).await;
}

fn never() -> Value {
    unrouted(json!({"messageTTL": "never"}))
}

fn forgetting() -> Value {
    unrouted(json!({"messageTTL": "100ms", "discard": ["expired"]}))
}

#[tokio::test]
async fn a_never_flow_keeps_its_queue_when_its_rival_is_restored_before_it() {
    restored_together(Scene::with_work("restore", Classic).await, never(), forgetting()).await;
}

#[tokio::test]
async fn a_pattern_keeps_its_queue_when_a_rivals_small_limit_is_restored_before_it() {
    let scene = scene_on(Version::V3, "restore-limit", Quorum).await;
    let keeper = with(evicting(1000), json!({"queues": {"pattern": "^work"}}));
    let rival = with(discarding(10), json!({"queues": {"pattern": "^wor"}}));
    restored_together(scene, keeper, rival).await;
}

#[tokio::test]
async fn a_flow_that_is_not_restored_yet_keeps_its_queue_from_a_rival_that_is() {
    let mut scene = Scene::with_work("restore-slowly", Classic).await;
    lose_both(&scene, &never(), &forgetting()).await;
    scene.operator.restart().await;
    let rival = scene.apply("a-rival", forgetting()).await;
    rival.wait("has been seen", |_| Some(())).await;
    scene.reconciled().await;
    scene.assert_keeps("work").await;

    let keeper = scene.apply("z-keeper", never()).await;
    assert_rival_yields(&scene, &rival, &keeper).await;
}
