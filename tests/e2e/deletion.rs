//! Deleting a flow always ends.

use crate::kit::*;

#[tokio::test]
async fn deleting_a_flow_gives_its_queue_back_to_the_policy_it_displaced() {
    let scene = Scene::with_work("delete", Classic).await;
    scene.policy("platform", "^work$", 0, json!({"max-length": 1000})).await;
    let before = scene.policies().await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    flow.edit(json!({"suspend": true})).await;
    flow.delete().await;
    flow.gone().await;
    assert_eq!(scene.flows_policies().await, Vec::<Value>::new());
    assert_eq!(scene.policy_on("work").await.as_slice(), before);
}

#[tokio::test]
async fn a_retained_flows_settings_outlive_it_and_its_neighbours() {
    let scene = Scene::with_work("retain", Classic).await;
    let retained = scene.ready("retained", expiring(json!({"deletionPolicy": "retain"}))).await;
    let neighbour = scene.ready("neighbour", ttl_on("other", "100ms")).await;
    for flow in [retained, neighbour] {
        flow.delete().await;
        flow.gone().await;
    }
    scene.assert_expires("work").await;
}

#[tokio::test]
async fn deleting_a_flow_whose_broker_is_gone_ends_at_the_timeout_with_a_warning() {
    let mut scene = Scene::with_work("broker-gone", Classic).await;
    scene.restart_with(&["--deletion-timeout", "3s"]).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    let policy = scene.policy_on("work").await.unwrap();
    scene.proxy.fail(Fault::Stall);
    flow.delete().await;
    flow.gone().await;

    let name = policy["name"].as_str().unwrap();
    let is_named = async || Value::from(flow.events().await).to_string().contains(name);
    eventually("an Event names the policy that stays", is_named).await;
    assert_mentions(&scene.operator.log(), &[name]);
}

#[tokio::test]
async fn a_flow_deleted_after_its_secret_is_cleaned_up_with_the_last_credentials() {
    let scene = Scene::with_work("secret-first", Classic).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    scene.namespace.delete_secret(SECRET).await;
    flow.refused("SecretNotFound").await;
    scene.assert_expires("work").await;

    flow.delete().await;
    flow.gone().await;
    assert_eq!(scene.flows_policies().await, Vec::<Value>::new());
}

#[tokio::test]
async fn deleting_a_namespace_with_its_flows_and_secret_ends_and_cleans_up() {
    let scene = Scene::with_work("namespace", Classic).await;
    scene.ready("flow", expiring(json!({}))).await;
    let never_worked = expiring(json!({"rabbitmqClusterReference": via("missing")}));
    scene.apply("never-worked", never_worked).await.refused("SecretNotFound").await;

    scene.namespace.delete().await;
    eventually("the namespace is gone", async || !scene.namespace.exists().await).await;
    assert_eq!(scene.flows_policies().await, Vec::<Value>::new());
}
