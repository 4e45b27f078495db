//! A `reject-publish` limit that the backlog has already reached.

use super::*;
use crate::cli_kit::{flowexp, in_cluster, manifest};

fn refusing(messages: u32) -> Value {
    routed(json!({"limit": limit(messages, "reject-publish")}))
}

/// `flow` waits for approval, and `work` still takes messages. Returns those.
async fn assert_still_accepts(scene: &Scene, flow: &Flow) -> Vec<u32> {
    let ready = answer(flow, APPROVAL).await;
    let confirmed = scene.publish("work", 1000..1010).await;
    assert_eq!(confirmed.len(), 10, "the broker refuses publishers");
    assert_reason(&ready, APPROVAL);
    confirmed
}

#[tokio::test]
async fn a_limit_that_would_refuse_publishers_at_once_waits_until_the_queue_has_drained() {
    let scene = Scene::with_work("refusing", Classic).await;
    let mut published = scene.publish("work", 0..300).await;
    let flow = scene.apply("flow", refusing(100)).await;
    published.extend(assert_still_accepts(&scene, &flow).await);

    scene.assert_holds("work", &published).await;
    flow.ready().await;
    assert_eq!(scene.definition_on("work").await["max-length"], 100);
}

#[tokio::test]
async fn the_plan_of_a_limit_that_would_refuse_publishers_fails_and_shows_the_backlog() {
    let scene = Scene::with_work("refusing-plan", Classic).await;
    scene.publish("work", 0..317).await;
    let arguments = [&["plan", "-f", "FILE"][..], &in_cluster(&scene)].concat();
    let input = manifest("flow", scene.spec(refusing(100))).to_string();

    let plan = flowexp(&arguments, None, &input).await;
    assert_eq!(plan.status, 1, "{}", plan.text);
    assert_mentions(&plan.text, &[APPROVAL]);
    let mut words = plan.text.split(|it: char| !it.is_alphanumeric());
    assert!(words.any(|word| word == "317"), "{}", plan.text);
}

#[tokio::test]
async fn lowering_a_limit_to_exactly_the_backlog_waits_for_approval() {
    let scene = scene_on(Version::V3, "refusing-edit", Quorum).await;
    let flow = scene.ready("flow", refusing(1000)).await;
    let mut published = scene.publish("work", 0..30).await;
    flow.edit(json!({"limit": {"messages": 30}})).await;
    published.extend(assert_still_accepts(&scene, &flow).await);

    approve(&flow, &approval_token(&flow).await).await;
    flow.ready().await;
    assert_eq!(scene.definition_on("work").await["max-length"], 30);
    assert_found(&scene, &["work"], &published).await;
}

#[tokio::test]
async fn a_byte_limit_that_would_refuse_publishers_at_once_waits_for_approval() {
    let scene = Scene::with_work("refusing-bytes", Classic).await;
    let mut published = scene.publish("work", 100..200).await;
    eventually("the broker reports the size", async || {
        scene.list("queues").await.iter().any(|queue| queue["message_bytes"] == 300)
    })
    .await;

    let small = routed(json!({"limit": {"bytes": 100, "overflow": "reject-publish"}}));
    let flow = scene.apply("flow", small).await;
    published.extend(assert_still_accepts(&scene, &flow).await);
    scene.assert_holds("work", &published).await;
}

#[tokio::test]
async fn a_limit_that_held_dead_letters_already_fill_waits_for_approval() {
    let scene = Scene::with_work("refusing-held", Quorum).await;
    let full = json!({"max-length": 1, "overflow": "reject-publish"});
    scene.policy("full", "^dead$", 0, full).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    let mut published = scene.publish("work", 0..20).await;
    eventually("the messages expire", async || scene.count("work").await == 0).await;

    flow.edit(json!({"limit": limit(10, "reject-publish")})).await;
    published.extend(assert_still_accepts(&scene, &flow).await);
    // A new exchange does not hasten dead letters that their queue refused, so they are counted.
    eventually("all but the one in dead are held", async || {
        let work = scene.find_queue("work").await.unwrap();
        (work["messages"] == published.len() - 1).then_some(()).ok_or(work)
    })
    .await;
}
