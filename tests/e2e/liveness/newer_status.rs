//! After a rollback, the operator finds a status that a later release wrote.

use super::*;

/// The route breaks, and `change` is made to the status, while no operator runs.
async fn is_still_watched(mut scene: Scene, change: impl Fn(&mut Value)) {
    let flow = watched(&scene).await;
    scene.operator.kill().await;
    let mut status = flow.status().await;
    change(&mut status);
    // A new schema takes a moment to come into force.
    eventually("the status is stored", || flow.try_edit_status(status.clone())).await;
    scene.delete_exchange("dlx").await;

    scene.operator.restart().await;
    scene.await_ttl("work", None).await;
    scene.assert_keeps("work").await;
    assert_recovers(&scene, &flow).await;
}

fn finding(severity: &str, reason: &str) -> Value {
    json!([{"severity": severity, "reason": reason, "message": "from a later release"}])
}

#[tokio::test]
async fn a_flow_whose_status_has_an_unknown_reason_is_still_watched() {
    let change = |status: &mut Value| status["findings"] = finding("warning", "NotInventedYet");
    is_still_watched(Scene::new("newer-reason").await, change).await;
}

#[tokio::test]
async fn a_flow_whose_status_has_an_unknown_condition_is_still_watched() {
    is_still_watched(Scene::new("newer-condition").await, |status| {
        let conditions = status["conditions"].as_array_mut().unwrap();
        conditions.insert(0, with(conditions[0].clone(), json!({"type": "NotInventedYet"})));
    })
    .await;
}

#[tokio::test]
async fn a_flow_whose_applied_spec_has_unknown_values_is_still_watched() {
    is_still_watched(Scene::new("newer-spec").await, |status| {
        let spec = &mut status["appliedSpec"];
        spec["discard"] = json!(["not_invented_yet"]);
        spec["deletionPolicy"] = "archive".into();
        spec["deadLetter"]["strategy"] = "exactly-once".into();
    })
    .await;
}

#[tokio::test]
async fn a_flow_whose_status_has_an_unknown_severity_is_still_watched() {
    // Only the later release's CRD, which a rollback leaves in place, admits another severity.
    let cluster = PrivateCluster::start().await;
    install_crd(&cluster).await;
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/flowexpirations.flowexp.io";
    let mut spec = cluster.get(path).await.unwrap()["spec"].take();
    let status = &mut spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    status["properties"]["findings"]["items"]["properties"]["severity"] = json!({"type": "string"});
    cluster.call(Method::PATCH, path, json!({"spec": spec})).await.json();

    let vhost = Broker::shared(Version::V4).await.vhost("newer-severity").await;
    let scene = Scene::of(cluster.namespace("newer-severity").await, vhost, |it| it).await;
    let change = |status: &mut Value| status["findings"] = finding("hint", "NoQueuesYet");
    is_still_watched(scene, change).await;
}
