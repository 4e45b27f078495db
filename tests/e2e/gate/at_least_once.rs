//! A queue that leaves `at-least-once` deletes the dead letters that it has not delivered yet.

use super::*;

/// Makes `change` while a batch is stamped, and has it expire just as the operator begins to write.
///
/// Returns the batch once the operator has written, or has asked for an approval of `changed`.
async fn change_in_flight(scene: &Scene, changed: &str, change: impl AsyncFn(&Flow)) -> Vec<u32> {
    let (flow, published) = stamped(scene, routed(json!({})), 1999).await;
    let writes = scene.proxy.writes().len();
    scene.proxy.intercept(|it| it.is_write().then_some(Fault::Delay(Duration::from_millis(100))));
    change(&flow).await;

    let writing = async {
        while scene.proxy.writes().len() == writes {
            sleep(Duration::from_millis(5)).await;
        }
    };
    let changed = scene.namespace.flow(changed);
    tokio::select! {
        () = writing => {}
        _ = answer(&changed, APPROVAL) => {}
    }
    release(scene).await;
    published
}

/// Ends the operator, and has `work` deliver the dead letters that it holds to `rescued`.
///
/// A new exchange makes the broker try at once, instead of in three minutes.
async fn rescue_held(scene: &Scene) {
    scene.operator.kill().await;
    scene.route("rescue", "rescued").await;
    let rescue = with(scene.definition_on("work").await, json!({"dead-letter-exchange": "rescue"}));
    scene.policy("rescue", "^work$", 1000, rescue).await;
}

#[tokio::test]
async fn a_drop_head_limit_waits_for_approval_and_deletes_no_dead_letter_in_flight() {
    let scene = Scene::with_work("in-flight", Quorum).await;
    let roomy = async |flow: &Flow| flow.edit(json!({"limit": limit(100_000, "drop-head")})).await;
    let published = change_in_flight(&scene, "flow", roomy).await;
    assert_refused(&scene, &scene.namespace.flow("flow"), APPROVAL, &["dead"], &published).await;
}

#[tokio::test]
async fn a_higher_flows_drop_head_limit_deletes_no_dead_letter_in_flight() {
    let scene = scene_on(Version::V3, "in-flight-higher", Quorum).await;
    let higher = async |_: &Flow| {
        scene.apply("higher", with(evicting(100_000), json!({"priority": 300}))).await;
    };
    let published = change_in_flight(&scene, "higher", higher).await;
    assert_refused(&scene, &scene.namespace.flow("higher"), APPROVAL, &["dead"], &published).await;
}

#[tokio::test]
async fn a_drop_head_limit_on_a_broken_route_leaves_the_dead_letters_held() {
    let mut scene = Scene::with_work("broken-edit", Quorum).await;
    let (flow, published) = stamped(&scene, routed(json!({})), 99).await;
    scene.delete_exchange("dlx").await;
    flow.refused("DeadLetterExchangeMissing").await;

    flow.edit(json!({"limit": limit(100_000, "drop-head")})).await;
    flow.wait("has seen the edit", |_| Some(())).await;
    await_fresh_counts(&scene).await;
    release(&scene).await;
    rescue_held(&scene).await;
    assert_found(&scene, &["rescued"], &published).await;

    scene.route("dlx", "dead").await;
    scene.delete_policy("rescue").await;
    scene.operator.restart().await;
    flow.refused(APPROVAL).await;
}

#[tokio::test]
async fn choosing_at_most_once_needs_an_approval_even_for_an_empty_queue() {
    let scene = scene_on(Version::V3, "at-most-once", Quorum).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;
    flow.edit(json!({"messageTTL": "200ms", "deadLetter": {"strategy": "at-most-once"}})).await;
    let ready = answer(&flow, APPROVAL).await;
    scene.assert_expires("work").await;
    assert_reason(&ready, APPROVAL);
    let in_force = scene.definition_on("work").await;
    assert_eq!(in_force["dead-letter-strategy"], "at-least-once");
    assert_eq!(in_force["message-ttl"], 100);

    approve(&flow, &approval_token(&flow).await).await;
    flow.ready().await;
    assert_ne!(scene.definition_on("work").await["dead-letter-strategy"], "at-least-once");
    scene.assert_expires("work").await;
}
