//! What kubectl shows.

use crate::kit::*;

#[tokio::test]
async fn kubectl_wait_and_get_tell_the_truth() {
    let scene = Scene::new("kubectl").await;
    scene.queue("work", Quorum).await;
    let manifest = format!(
        "apiVersion: flowexp.io/v1alpha1
kind: FlowExpiration
metadata:
  name: orders
spec:
  rabbitmqClusterReference:
    connectionSecret:
      name: {SECRET}
  vhost: {}
  queues:
    pattern: '^work'
  messageTTL: 30m
  limit:
    messages: 12345
    overflow: reject-publish
  deadLetter:
    exchange: dlx
    queue: dead
",
        scene.name()
    );
    let user = scene.namespace.kubeconfig();
    let wait = async |timeout| {
        let args = ["wait", "--for=condition=Ready", "fe/orders", "--timeout", timeout];
        user.kubectl(&args).await
    };
    user.kubectl_apply(&manifest).await.unwrap();
    let flow = scene.namespace.flow("orders");

    flow.refused("DeadLetterExchangeMissing").await;
    wait("1s").await.unwrap_err();
    let table = user.kubectl(&["get", "fe"]).await.unwrap();
    assert_mentions(&table, &["False", "DeadLetterExchangeMissing"]);

    scene.route("dlx", "dead").await;
    wait("90s").await.unwrap();
    assert_eq!(scene.ttl_of("work").await, Some(HOUR / 2));
    let table = user.kubectl(&["get", "fe"]).await.unwrap();
    assert_mentions(&table, &["READY", "REASON", "QUEUES", "TTL", "LIMIT", "ROUTE", "STATE"]);
    assert_mentions(&table, &["True", "30m", "12345", "dlx → dead"]);

    // The Ready of the last generation does not answer for this one.
    scene.operator.signal(Signal::Stop);
    user.kubectl_apply(&manifest.replace("30m", "1h")).await.unwrap();
    wait("1s").await.unwrap_err();
    scene.operator.signal(Signal::Cont);
    wait("90s").await.unwrap();
    assert_eq!(scene.ttl_of("work").await, Some(HOUR));
}

#[tokio::test]
async fn the_status_names_the_policy_that_the_broker_has_on_each_queue() {
    let scene = Scene::with_work("status", Quorum).await;
    let flow = scene.ready("flow", ttl_on("work", "1h")).await;
    let object = flow.get().await;
    let policy = &scene.policy_on("work").await.unwrap()["name"];

    let queues = json!([{"name": "work", "type": "quorum", "policy": policy}]);
    assert_eq!(object["status"]["queues"], queues);
    assert!(object["status"]["policies"].as_array().unwrap().contains(policy));
    assert_eq!(object["metadata"]["finalizers"], json!(["flowexp.io/policies"]));
    for kind in ["Validated", "DeadLetterVerified", "PolicyApplied"] {
        assert_eq!(flow.condition(kind).await["status"], "True", "{kind}");
    }
    for kind in ["Reconciling", "Stalled"] {
        assert_ne!(flow.condition(kind).await["status"], "True", "{kind}");
    }
}

#[tokio::test]
async fn a_flow_that_no_operator_has_seen_does_not_look_healthy() {
    let flow = cluster().await.namespace("unseen").await.flow("flow");
    flow.apply(expiring(json!({"rabbitmqClusterReference": via(SECRET)}))).await;
    assert_eq!(flow.status().await["observedGeneration"], -1);
}

#[tokio::test]
async fn a_write_that_the_broker_did_not_take_is_not_reported_as_applied() {
    let scene = Scene::with_work("read-back", Classic).await;
    scene.proxy.intercept(|request| request.is_write().then_some(Fault::Status(204)));
    let flow = scene.apply("flow", ttl_on("work", "1h")).await;
    eventually("the operator tries again", async || scene.proxy.writes().len() > 1).await;
    flow.wait("has a status", |_| Some(())).await;
    for kind in ["PolicyApplied", "Ready"] {
        assert_ne!(flow.condition(kind).await["status"], "True", "{kind}");
    }

    scene.proxy.heal();
    flow.ready().await;
    assert_eq!(scene.ttl_of("work").await, Some(HOUR));
}

#[tokio::test]
async fn a_lasting_refusal_is_one_event() {
    let scene = Scene::new("events").await;
    scene.queue("work", Classic).await;
    let flow = scene.apply("flow", expiring(json!({}))).await;
    let event = flow.event("DeadLetterExchangeMissing").await;
    assert_eq!(event["type"], "Warning");
    scene.reconciled().await;
    assert_eq!(flow.events().await, [event]);
}
