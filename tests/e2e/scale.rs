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

async fn crowd_policies(scene: &Scene) -> usize {
    scene.policies().await.iter().filter(|it| it["priority"] == 500).count()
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
    assert!(crowd_policies(&scene).await < flows.len());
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
async fn a_flow_that_cannot_get_its_finalizer_leaves_no_trace_and_holds_up_no_other() {
    let mut scene = Scene::with_work("unheld", Classic).await;
    let flows = slow_crowd(&scene, 4).await;
    scene.proxy.heal();
    let beneath = json!({"queues": {"names": ["crowd0"]}, "limit": limit(77, "reject-publish")});
    let beneath = scene.apply("beneath", routed(beneath)).await;

    let account = scene.namespace.service_account("operator").await;
    for command in [
        "create role read --verb=get,list,watch --resource=flowexpirations,secrets",
        "create role report --verb=patch --resource=flowexpirations/status",
        "create role hold --verb=patch --resource=flowexpirations \
         --resource-name=crowd0 --resource-name=crowd1 --resource-name=crowd3",
    ] {
        let words: Vec<_> = command.split_whitespace().collect();
        let (role, namespace) = (words[2], scene.namespace.name());
        let subject = format!("--serviceaccount={namespace}:operator");
        let binding = ["create", "rolebinding", role, "--role", role, &subject];
        for arguments in [&words[..], &binding] {
            scene.namespace.kubeconfig().kubectl(arguments).await.unwrap();
        }
    }
    scene.operator =
        OperatorCommand::new(BINARY, &account).namespace(scene.namespace.name()).start();

    for at in [0, 1, 3] {
        flows[at].ready().await;
    }
    for flow in [&flows[2], &beneath] {
        assert_mentions(&flow.refused("Progressing").await, &["API server"]);
    }
    scene.reconciled().await;
    let writes = scene.proxy.writes();
    assert_eq!(writes.iter().filter(|it| it.body.contains("crowd")).count(), 3, "{writes:#?}");
    assert!(writes.iter().all(|it| !it.body.contains("crowd2") && !it.body.contains("max-length")));
}

#[tokio::test]
async fn a_route_that_breaks_during_a_long_run_of_writes_does_not_wait_for_its_end() {
    let mut scene = Scene::with_work("urgent", Classic).await;
    scene.route("own", "dead").await;
    scene.ready("flow", without_net(expiring(json!({"deadLetter": {"exchange": "own"}})))).await;
    let flows = slow_crowd(&scene, 20).await;
    let writes = scene.proxy.writes().len();
    scene.operator.restart().await;
    eventually("the writes begin", async || scene.proxy.writes().len() > writes).await;

    scene.delete_exchange("own").await;
    scene.await_ttl("work", None).await;
    assert!(crowd_policies(&scene).await < flows.len());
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
