//! The broker keeps refusing a queue, an exchange or a binding.

use std::time::Duration;

use super::*;
use crate::managed_routes::managed;

/// Longer than the operator waits before it removes a part of a ladder that seems unused.
const PAST_REMOVAL: Duration = Duration::from_secs(9);

fn retrying() -> Value {
    managed(json!({"messageTTL": "1h", "retry": {"delays": ["100ms", "200ms"]}}))
}

async fn limit_queues(scene: &Scene, count: usize) {
    scene.put("vhost-limits", "max-queues", json!({"value": count})).await;
}

/// Nothing is removed, only what has `refused` in its name is tried again, and the status rests.
async fn assert_only_retries(scene: &Scene, flow: &Flow, refused: &str) {
    scene.reconciled().await;
    let (status, seen) = (flow.status().await, scene.proxy.writes().len());
    tokio::join!(scene.reconciled(), tokio::time::sleep(PAST_REMOVAL));

    let writes = scene.proxy.writes();
    let removal = writes.iter().find(|it| changes_topology(it) && it.method == Method::DELETE);
    assert!(removal.is_none(), "{removal:?}");
    for write in &writes[seen..] {
        assert!(changes_topology(write) && write.path.contains(refused), "{write:?}");
    }
    assert_eq!(flow.status().await, status);
}

/// A message in `work` comes back twice, and is then parked.
async fn assert_retries(scene: &Scene) {
    let published = scene.publish("work", [9]).await;
    for _ in 0..3 {
        scene.reject("work").await;
    }
    scene.assert_dead(&published, "rejected").await;
}

#[tokio::test]
async fn a_binding_that_can_never_be_declared_does_not_hold_up_a_withdrawal() {
    let scene = Scene::new("unbindable").await;
    let flow = watched(&scene).await;
    scene.queue("other", Classic).await;
    // No client may declare an exchange under `amq.`.
    let spec = json!({
        "queues": {"names": ["other"]},
        "messageTTL": "1h",
        "deadLetter": {"exchange": "amq.dlx", "queue": "other.dead", "create": true},
        "discard": ["expired", "rejected"],
    });
    let stuck = scene.apply("stuck", spec).await;
    scene.reconciled().await;

    assert_withdraws(&scene).await;
    let reasons = ["DeclarationFailed", "DeadLetterExchangeMissing"];
    Verdict::on(&stuck).await.assert_is(&reasons, &["amq.dlx"]);
    assert_recovers(&scene, &flow).await;
}

#[tokio::test]
async fn a_new_ladder_that_meets_the_queue_limit_is_neither_used_nor_torn_down() {
    let scene = Scene::new("queue-limit").await;
    scene.queue("work", Classic).await;
    // Room for `work`, `dead` and one of the two wait queues.
    limit_queues(&scene, 3).await;
    let flow = scene.apply("flow", without_net(retrying())).await;
    let verdict = Verdict::on(&flow).await;

    assert_only_retries(&scene, &flow, "wait2").await;
    assert_eq!(scene.policy_on("work").await, None);
    verdict.assert_is(&["DeclarationFailed"], &["wait2", "limit"]);

    scene.delete("vhost-limits", "max-queues").await;
    flow.ready().await;
    assert_retries(&scene).await;
}

#[tokio::test]
async fn a_ladder_that_cannot_be_repaired_sends_rejections_to_the_dead_letter_queue() {
    let scene = Scene::new("broken-ladder").await;
    scene.queue("work", Classic).await;
    let flow = scene.ready("flow", retrying()).await;
    let queues = scene.list("queues").await;
    let mut names = queues.iter().filter_map(|queue| queue["name"].as_str());
    let second_wait = names.find(|name| name.contains("wait2")).unwrap();
    limit_queues(&scene, queues.len() - 1).await;
    scene.delete_queue(second_wait).await;

    eventually("it is not Ready", async || flow.condition("Ready").await["status"] == "False")
        .await;
    assert_only_retries(&scene, &flow, "wait2").await;
    let published = scene.publish("work", 0..5).await;
    for _ in &published {
        scene.reject("work").await;
    }
    scene.assert_dead(&published, "rejected").await;
    Verdict::on(&flow).await.assert_is(&["DeclarationFailed"], &[second_wait, "limit"]);

    scene.delete("vhost-limits", "max-queues").await;
    flow.ready().await;
    assert_retries(&scene).await;
}

#[tokio::test]
async fn a_declaration_that_lacks_a_right_rests_until_the_right_is_given() {
    let scene = Scene::new("no-right").await;
    scene.queue("work", Classic).await;
    let only_the_queue = Permissions { configure: "^dead$", ..Permissions::ALL };
    let user = log_in_as_policymaker(&scene, only_the_queue).await;
    let flow = scene.apply("flow", managed(json!({"messageTTL": "100ms"}))).await;
    let verdict = Verdict::on(&flow).await;

    tokio::join!(assert_only_retries(&scene, &flow, "dlx"), scene.assert_keeps("work"));
    verdict.assert_is(&["Unauthorized"], &["dlx"]);

    scene.permit(&user, Permissions::ALL).await;
    flow.ready().await;
    scene.assert_expires("work").await;
}
