//! A route that someone else breaks loses nothing, and the status says what is in force.
//!
//! Each test runs on both broker versions, and counts messages by where they end.

mod broken_bindings;
mod bystanders;
mod crowds;
mod diversions;
mod federation;
mod keys;
mod lifting;
mod outranked;
mod traffic;
mod upkeep;
mod withdrawals;

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::{FutureExt, future::join_all};
use tokio::time::sleep;

use self::traffic::{Backlog, Traffic};
use crate::kit::*;

const UNROUTABLE: &str = "DeadLetterUnroutable";
const EXCHANGE_MISSING: &str = "DeadLetterExchangeMissing";

/// Longer than any test waits, so that only the quick check can explain what the operator does.
const LONG_INTERVAL: &str = "10m";

/// Runs `test` for both versions at once and to the end, so that one failure hides no other.
async fn for_both(test: impl AsyncFn(Version)) {
    let runs = Version::ALL.map(async |version| {
        let outcome = AssertUnwindSafe(test(version)).catch_unwind().await;
        outcome.inspect_err(|_| println!("that was on RabbitMQ {}", version.number()))
    });
    for outcome in join_all(runs).await {
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

/// Runs `test` on an empty scene on each version.
async fn on_both(label: &str, test: impl AsyncFn(&mut Scene)) {
    for_both(async |version| test(&mut Scene::on(version, label).await).await).await;
}

async fn restart_at(scene: &mut Scene, interval: &str) {
    scene.operator.kill().await;
    scene.operator = scene.command.clone().interval(interval).start();
}

/// Waits until the operator makes only its quick checks, which read `listing` and no bindings.
async fn await_quick_checks(scene: &Scene, listing: &str) {
    eventually("only quick checks are made", async || {
        let seen = scene.proxy.requests().len();
        scene.proxy.await_requests(4, listing).await;
        scene.proxy.requests()[seen..].iter().all(|it| !it.path.contains("/bindings"))
    })
    .await;
}

/// Waits for this `status.state`, and returns the status.
async fn await_state(flow: &Flow, state: &str) -> Value {
    let pick = |status: &Value| (status["state"] == state).then(|| status.clone());
    flow.wait(&format!("is {state}"), pick).await
}

/// Each of `flows` comes to be in `state`, and not Ready for `reason`.
async fn await_all(flows: &[Flow], state: &str, reason: &str) {
    for flow in flows {
        await_state(flow, state).await;
        flow.refused(reason).await;
    }
}

/// Each of `flows` comes to be Ready, with nothing to say in `status.state`.
async fn await_normal(flows: &[Flow]) {
    for flow in flows {
        flow.wait("has no state", |status| status["state"].is_null().then_some(())).await;
        flow.ready().await;
    }
}

/// The policies that put the net on exchanges.
async fn net_policies(scene: &Scene) -> Vec<Value> {
    let mut policies = scene.own_policies().await;
    policies.retain(|policy| policy["apply-to"] == "exchanges");
    policies
}

/// Exactly `expected` arrive in `queue`, once each. Leaves it empty.
async fn assert_arrive(scene: &Scene, queue: &str, expected: &[u32]) {
    assert!(!expected.is_empty(), "no message was confirmed");
    assert_eq!(numbers(&scene.receive(queue, expected.len()).await), expected, "in {queue}");
}

/// The rescue queue is there, and stays empty for long enough that a stray copy would have come.
async fn assert_nothing_rescued(scene: &Scene) {
    sleep(Duration::from_millis(500)).await;
    scene.assert_holds(RESCUE, &[]).await;
}

/// New messages in `work` expire into the rescue queue.
async fn assert_rescues(scene: &Scene) {
    let published = scene.publish("work", 300..310).await;
    assert_arrive(scene, RESCUE, &published).await;
}

/// The cell of `kubectl get fe` under `heading`, for the scene's only flow.
async fn column(scene: &Scene, heading: &str) -> String {
    let table = scene.namespace.kubeconfig().kubectl(&["get", "fe"]).await.unwrap();
    let (headings, row) = table.split_once('\n').expect("a row");
    let start = headings.find(&format!(" {heading} ")).unwrap_or_else(|| panic!("{table}")) + 1;
    row.chars().skip(start).take_while(|it| !it.is_whitespace()).collect()
}
