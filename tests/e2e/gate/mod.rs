//! No write of flowexp's own adds a way to lose a message.
//!
//! Each test looks at the messages first and at the status second.

mod at_least_once;
mod created_routes;
mod evictions;
mod full_queues;
mod ladders;
mod neighbours;
mod own_arguments;
mod restores;
mod route_ends;
mod shields;
mod temporary_queues;
mod unacknowledged;
mod unknown_counts;

use std::{collections::BTreeSet, panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use lapin::{Channel, options::QueueDeclareOptions};
use tokio::time::{Instant, sleep};

use crate::kit::*;

const APPROVAL: &str = "ApprovalRequired";

/// Longer than a quorum queue's count lags, and than the operator waits for a fresh one.
const STALE_COUNTS: Duration = Duration::from_secs(10);

/// How long nothing may arrive before the missing messages count as lost. Only failures pay it.
const SILENCE: Duration = Duration::from_secs(30);

/// A scene with `work`, `dlx` and `dead`.
async fn scene_on(version: Version, label: &str, kind: QueueType) -> Scene {
    let scene = Scene::on(version, label).await;
    scene.declare_work(kind).await;
    scene
}

async fn declare_auto_delete(scene: &Scene, name: &str) {
    scene.put("queues", name, json!({"durable": true, "auto_delete": true})).await;
}

/// The queue lasts as long as the connection of `channel`.
async fn declare_exclusive(channel: &Channel, name: &str) {
    let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
    channel.queue_declare(name.into(), exclusive, Default::default()).await.unwrap();
}

/// Runs both to their ends, so that the failure of one does not hide the other's.
async fn both(first: impl Future<Output = ()>, second: impl Future<Output = ()>) {
    let (first, second) = (AssertUnwindSafe(first), AssertUnwindSafe(second));
    let (first, second) = tokio::join!(first.catch_unwind(), second.catch_unwind());
    first.and(second).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// A flow on `work` that drops what is beyond `messages`.
fn discarding(messages: u32) -> Value {
    unrouted(json!({"limit": limit(messages, "drop-head"), "discard": ["maxlen"]}))
}

/// A flow on `work` that dead-letters what is beyond `messages`.
fn evicting(messages: u32) -> Value {
    routed(json!({"limit": limit(messages, "drop-head")}))
}

/// Adds a flow on no queue, so that [`Scene::reconciled`] works when the others are gone.
async fn keep_watching(scene: &Scene) {
    let spec =
        json!({"queues": {"names": ["unrelated"]}, "messageTTL": "1h", "discard": ["expired"]});
    scene.ready("bystander", spec).await;
}

/// Waits until the operator could have trusted a quorum queue's count, and acted on it.
async fn await_fresh_counts(scene: &Scene) {
    sleep(STALE_COUNTS).await;
    scene.reconciled().await;
}

/// Deletes `flow`, and waits until the operator has done what it will do about that for now.
async fn delete(scene: &Scene, flow: &Flow) {
    keep_watching(scene).await;
    flow.delete().await;
    eventually("the flow is draining or gone", async || {
        flow.find().await.is_none_or(|it| ready_of(&it["status"])["reason"] == "Draining")
    })
    .await;
    scene.reconciled().await;
}

/// Applies a flow with a short TTL, and stamps `count` messages with it. They wait behind message
/// 0, which has none, until [`release`]. Returns all their numbers.
async fn stamped(scene: &Scene, spec: Value, count: u32) -> (Flow, Vec<u32>) {
    let mut published = scene.publish("work", [0]).await;
    let flow = scene.ready("flow", with(spec, json!({"messageTTL": "100ms"}))).await;
    // Several publishers share the broker's writes to disk.
    let publishers = (1..=20).map(|first| scene.publish("work", (first..=count).step_by(20)));
    published.extend(futures::future::join_all(publishers).await.concat());
    (flow, published)
}

/// Lets the [`stamped`] messages expire.
async fn release(scene: &Scene) {
    assert_eq!(scene.reject("work").await.number(), 0);
    eventually("the stamped messages expire", async || scene.count("work").await == 0).await;
}

fn ready_of(status: &Value) -> Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == "Ready").cloned().unwrap_or_default()
}

/// The condition `Ready`, once it is true or has this reason.
async fn answer(flow: &Flow, reason: &str) -> Value {
    let pick = |status: &Value| {
        Some(ready_of(status)).filter(|it| it["status"] == "True" || it["reason"] == reason)
    };
    flow.wait(&format!("is Ready or refused with {reason}"), pick).await
}

#[track_caller]
fn assert_reason(ready: &Value, reason: &str) {
    assert!(ready["status"] == "False" && ready["reason"] == reason, "not {reason}: {ready}");
}

/// `flow` is refused with `reason`, and each of `published` is in one of `queues`.
async fn assert_refused(
    scene: &Scene,
    flow: &Flow,
    reason: &str,
    queues: &[&str],
    published: &[u32],
) {
    // Counting empties the queues, which may let the change through.
    let ready = answer(flow, reason).await;
    scene.reconciled().await;
    assert_found(scene, queues, published).await;
    assert_reason(&ready, reason);
}

/// Each of `published` is in one of `queues`, or arrives there. Leaves them empty.
async fn assert_found(scene: &Scene, queues: &[&str], published: &[u32]) {
    assert!(!published.is_empty(), "no message was confirmed");
    let mut missing: BTreeSet<_> = published.iter().copied().collect();
    let mut last_arrival = Instant::now();
    loop {
        let is_last = last_arrival.elapsed() > SILENCE;
        let before = missing.len();
        for queue in queues {
            for message in scene.drain(queue).await {
                missing.remove(&message.number());
            }
        }
        if missing.is_empty() {
            return;
        } else if missing.len() < before {
            last_arrival = Instant::now();
        } else if is_last {
            break;
        }
        sleep(Duration::from_millis(250)).await;
    }
    let others = scene.list("queues").await;
    let others = others.iter().map(|it| format!("{}: {}", it["name"], it["messages"]));
    panic!(
        "{} of {} messages are in none of {queues:?}; the queues now hold {}",
        missing.len(),
        published.len(),
        others.collect::<Vec<_>>().join(", ")
    );
}
