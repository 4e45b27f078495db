//! This build takes over a broker and a cluster as release 0.1.0 left them.
//!
//! The JSON files beside this one are that state. `record.rs` says how to make them anew.

mod fixture;
mod record;
mod traffic;

use std::time::Duration;

use self::{fixture::Fixture, traffic::Traffic};
use crate::kit::*;

/// Flows of every sort.
const ESTATE: Fixture = Fixture("estate");
/// A flow that limits another's dead-letter queue, which 0.1.0 allowed.
const CAPPED: Fixture = Fixture("capped");

/// The queues of the flow that is being deleted.
const DRAINING: [&str; 2] = ["old.classic", "old.quorum"];

/// Long enough for traffic to meet the state between any two writes.
const BETWEEN_WRITES: Duration = Duration::from_millis(200);

async fn fractional_policies(scene: &Scene) -> Vec<Value> {
    let mut policies = scene.policies().await;
    policies.retain(|policy| !policy["priority"].is_i64());
    policies
}

/// Changes with every write to the broker, to a flow or of an Event.
async fn writes_so_far(scene: &Scene) -> Value {
    let mut objects = fixture::flows_in(&scene.namespace).await;
    objects.extend(scene.namespace.events().await);
    let version =
        |object: &Value| json!([object["metadata"]["name"], object["metadata"]["resourceVersion"]]);
    json!({"broker": scene.proxy.writes().len(), "cluster": Value::from_iter(objects.iter().map(version))})
}

/// Watches the operator for a few looks.
async fn is_at_rest(scene: &Scene) -> Result<(), String> {
    let before = writes_so_far(scene).await;
    scene.reconciled().await;
    let after = writes_so_far(scene).await;
    (before == after).then_some(()).ok_or(format!("from {before}\nto {after}"))
}

/// What no upgrade may change: each queue's TTL and route, and all of an unattended queue's keys.
async fn settings(scene: &Scene, queues: &[String]) -> Value {
    let mut settings = json!({});
    for queue in queues {
        let keys = scene.definition_on(queue).await;
        let is_unattended = queue.starts_with("retained.") || queue.starts_with("suspended.");
        settings[queue] = match is_unattended {
            true => keys,
            false => json!([keys["message-ttl"], keys["dead-letter-exchange"]]),
        };
    }
    settings
}

#[tokio::test]
async fn an_upgrade_under_traffic_loses_nothing_makes_priorities_whole_and_comes_to_rest() {
    let mut scene = ESTATE.load().await;
    let queues = fixture::queues_of(&scene).await;
    let before = settings(&scene, &queues).await;
    let platform = scene.find("policies", "platform").await;
    assert!(!fractional_policies(&scene).await.is_empty());

    // A fixture has no messages, and a residue stays only while some wait.
    let traffic = Traffic::default();
    for queue in DRAINING {
        traffic.leave_stamped(&scene, queue).await;
    }
    traffic.during(&scene, &queues, tokio::time::sleep(BETWEEN_WRITES)).await;

    scene.proxy.intercept(|it| it.is_write().then_some(Fault::Delay(BETWEEN_WRITES)));
    scene.operator.restart().await;
    let upgrade = async {
        let whole = async {
            while !fractional_policies(&scene).await.is_empty() {
                tokio::time::sleep(BETWEEN_WRITES).await;
            }
        };
        // That they never become whole is reported last, since a loss is worse news.
        let _ = tokio::time::timeout(PATIENCE, whole).await;
        // Two spans on end, as the operator may be waiting for a quorum queue's next count.
        let rests = async || is_at_rest(&scene).await.and(is_at_rest(&scene).await);
        eventually("the operator is at rest", rests).await;
        // The status in the fixture says Ready too, so this means something only now.
        for flow in fixture::flows_in(&scene.namespace).await {
            let flow = scene.namespace.flow(flow["metadata"]["name"].as_str().unwrap());
            match flow.name() {
                "old" => drop(flow.refused("Draining").await),
                _ => drop(flow.ready().await),
            }
        }
        is_at_rest(&scene).await.unwrap_or_else(|writes| panic!("it writes again: {writes}"));
    };
    traffic.during(&scene, &queues, upgrade).await;

    let fractional = fractional_policies(&scene).await;
    assert_eq!(settings(&scene, &queues).await, before);
    assert_eq!(scene.find("policies", "platform").await, platform);
    traffic.assert_none_lost(&scene, &queues).await;
    scene.namespace.flow("old").gone().await;
    assert_eq!(fractional, Vec::<Value>::new());
}

#[tokio::test]
async fn an_applied_flow_that_a_new_rule_faults_says_so_and_keeps_its_applied_spec() {
    let mut scene = CAPPED.load().await;
    let cap = scene.namespace.flow("cap");
    let applied = cap.ready().await["appliedSpec"].take();

    scene.operator.restart().await;
    assert_mentions(&cap.refused("DeadLetterQueueLoses").await, &["dead"]);
    scene.reconciled().await;
    assert_eq!(cap.status().await["appliedSpec"], applied);

    // More than the limit of `dead` has room for.
    let published = scene.publish("work", 0..50).await;
    tokio::time::sleep(PAST_TTL).await;
    traffic::assert_all_arrive(&scene, &fixture::queues_of(&scene).await, published).await;
}
