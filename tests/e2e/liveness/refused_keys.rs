//! A flow has inherited a policy key that the broker keeps, but no longer accepts in a write.

use super::*;

const LOCATOR: &str = "queue-master-locator";

/// What a broker that does not permit [`LOCATOR`] answers, with the status 400.
fn locator_refusal() -> Value {
    let cause = "use of deprecated queue-master-locator argument is not permitted";
    json!({"error": "bad_request", "reason": format!("Validation failed\n\n{cause}\n")})
}

fn refuse_locator(scene: &Scene) {
    let refusal = Fault::Json(400, locator_refusal());
    scene.proxy.intercept(move |request| request.body.contains(LOCATOR).then(|| refusal.clone()));
}

/// [`watched`], above a foreign policy that has `key` and a limit.
async fn inheriting(scene: &Scene, key: &str, value: &str) -> Flow {
    scene.policy("platform", "^work", 0, json!({key: value, "max-length": 1000})).await;
    let flow = watched(scene).await;
    assert_eq!(scene.definition_on("work").await[key], value);
    flow
}

/// The TTL goes and comes back, and the inherited key that the broker accepts is still there.
async fn assert_withdraws_and_recovers(scene: &Scene, flow: &Flow) {
    assert_withdraws(scene).await;
    assert_recovers(scene, flow).await;
    assert_eq!(scene.definition_on("work").await["max-length"], 1000);
}

#[tokio::test]
async fn keys_that_a_broker_upgrade_outlaws_do_not_hold_up_a_withdrawal() {
    let options = BrokerOptions { version: Version::V3, ..BrokerOptions::default() };
    let (mut broker, cluster) = tokio::join!(PrivateBroker::start(options), cluster());
    let mut cases = Vec::new();
    for (key, value) in [("ha-mode", "all"), (LOCATOR, "client-local")] {
        let scene = Scene::of(cluster.namespace(key).await, broker.vhost(key).await, |it| it).await;
        let flow = inheriting(&scene, key, value).await;
        cases.push((scene, flow, key));
    }

    broker.upgrade(Version::V4, "deprecated_features.permit.queue_master_locator = false").await;
    assert_eq!(broker.get(&["overview"]).await["rabbitmq_version"], Version::V4.number());
    for (scene, _, key) in &cases {
        let stored = scene.find("policies", "platform").await.unwrap();
        let reply = broker.call(Method::PUT, &["policies", scene.name(), "platform"], stored).await;
        assert!(reply.status == 400 && reply.body.contains(key), "{reply}");
        if *key == LOCATOR {
            assert_eq!(serde_json::from_str::<Value>(&reply.body).unwrap(), locator_refusal());
        }
        scene.assert_expires("work").await;
    }
    let runs = cases.iter().map(|(scene, flow, _)| assert_withdraws_and_recovers(scene, flow));
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn a_key_that_the_broker_begins_to_refuse_does_not_hold_up_a_withdrawal() {
    let scene = Scene::new("locator").await;
    let flow = inheriting(&scene, LOCATOR, "client-local").await;
    refuse_locator(&scene);
    assert_withdraws_and_recovers(&scene, &flow).await;
}

#[tokio::test]
async fn a_refused_key_in_a_policy_shared_with_a_suspended_flow_does_not_hold_up_a_withdrawal() {
    let scene = Scene::new("locator-shared").await;
    let flow = inheriting(&scene, LOCATOR, "client-local").await;
    scene.queue("work.paused", Classic).await;
    let paused = scene.ready("paused", without_net(ttl_on("work.paused", "100ms"))).await;
    paused.edit(json!({"suspend": true})).await;
    Verdict::on(&paused).await.assert_is(&["Suspended"], &[]);
    assert_eq!(scene.policy_on("work").await, scene.policy_on("work.paused").await);

    refuse_locator(&scene);
    assert_withdraws(&scene).await;
    assert_eq!(scene.ttl_of("work.paused").await, Some(100));
    assert_recovers(&scene, &flow).await;
    scene.assert_expires("work.paused").await;
}
