//! What the operator does differently where writes are slow or bindings are many.

use std::time::Duration;

use crate::kit::*;

/// Flows with a policy each, whose writes take a second apiece once the operator starts.
async fn slow_crowd(scene: &Scene, count: usize) -> Vec<Flow> {
    scene.operator.kill().await;
    let mut flows = Vec::new();
    for n in 0..count {
        let name = format!("crowd{n}");
        scene.queue(&name, Classic).await;
        let spec = with(ttl_on(&name, &format!("{}h", n + 1)), json!({"priority": 500}));
        flows.push(scene.apply(&name, spec).await);
    }
    scene.proxy.intercept(|it| it.is_write().then_some(Fault::Delay(Duration::from_secs(1))));
    flows
}

async fn count_ready(flows: &[Flow]) -> usize {
    let conditions = futures::future::join_all(flows.iter().map(|it| it.condition("Ready"))).await;
    conditions.iter().filter(|ready| ready["status"] == "True").count()
}

#[tokio::test]
async fn a_flow_is_ready_once_its_own_policy_is_written_and_is_told_so_once() {
    let mut scene = Scene::with_work("long", Classic).await;
    let flows = slow_crowd(&scene, 8).await;
    scene.operator.restart().await;

    eventually("some flow is Ready", async || count_ready(&flows).await > 0).await;
    assert!(scene.policies().await.len() < flows.len());
    for flow in &flows {
        flow.ready().await;
    }
    scene.reconciled().await;
    for flow in &flows {
        flow.event("Applied").await;
        let events = flow.events().await;
        assert_eq!(events.iter().filter(|it| it["reason"] == "Applied").count(), 1, "{events:?}");
    }
}

#[tokio::test]
async fn no_member_is_on_the_broker_before_its_flow_has_the_finalizer() {
    let mut scene = Scene::with_work("ahead", Classic).await;
    let flows = slow_crowd(&scene, 6).await;
    scene.proxy.hold_after_writes(3);
    scene.operator.restart().await;
    eventually("three writes", async || scene.proxy.is_holding()).await;
    scene.operator.kill().await;

    let policies = Value::from(scene.policies().await).to_string();
    let written: Vec<_> = flows.iter().filter(|flow| policies.contains(flow.name())).collect();
    assert_eq!(written.len(), 3);
    for flow in written {
        assert!(flow.get().await["metadata"]["finalizers"].is_array(), "{}", flow.name());
    }
}

#[tokio::test]
async fn a_route_that_breaks_during_a_long_run_of_writes_does_not_wait_for_its_end() {
    let mut scene = Scene::with_work("urgent", Classic).await;
    scene.route("own", "dead").await;
    scene.ready("flow", expiring(json!({"deadLetter": {"exchange": "own"}}))).await;
    let flows = slow_crowd(&scene, 20).await;
    let writes = scene.proxy.writes().len();
    scene.operator.restart().await;
    eventually("the writes begin", async || scene.proxy.writes().len() > writes).await;

    scene.delete_exchange("own").await;
    scene.await_ttl("work", None).await;
    assert!(scene.policies().await.len() < flows.len());
    scene.proxy.heal();
    scene.assert_keeps("work").await;
    for flow in &flows {
        flow.ready().await;
    }
}

#[tokio::test]
async fn among_many_bindings_only_those_of_the_routes_are_read() {
    on_each("bindings", &[Classic], async |scene| {
        scene.queue("busy", Classic).await;
        let binding = |n: u32| {
            json!({
                "source": "amq.direct", "destination": "busy", "destination_type": "queue",
                "routing_key": n.to_string(), "arguments": {},
            })
        };
        let definitions = json!({"bindings": Value::from_iter((0..10_000).map(binding))});
        scene.broker().call(Method::POST, &["definitions", scene.name()], definitions).await.json();
        let user = scene.user("policymaker", Permissions::NONE).await;
        scene.namespace.secret(SECRET, user.secret(&scene.proxy.url())).await;
        let flow = scene.ready("flow", expiring(json!({}))).await;
        let seen = scene.proxy.requests().len();

        // A route of two exchanges that were never read, whose proof needs the queue's own keys.
        scene.exchange("by/key", "direct").await;
        scene.bind_exchange("by/key", "dlx", "work").await;
        flow.edit(json!({"deadLetter": {"exchange": "by/key"}})).await;
        flow.ready().await;
        scene.assert_expires("work").await;

        scene.bind("amq.topic", "work", "unroutable").await;
        flow.refused("DeadLetterUnroutable").await;
        scene.assert_keeps("work").await;
        scene.unbind("amq.topic", "work").await;
        flow.ready().await;
        scene.unbind("dlx", "dead").await;
        flow.refused("DeadLetterUnroutable").await;
        scene.assert_keeps("work").await;

        let requests = scene.proxy.requests();
        let whole = requests[seen..].iter().find(|it| it.path.starts_with("/api/bindings"));
        assert!(whole.is_none(), "{whole:?}");
    })
    .await;
}
