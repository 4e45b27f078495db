//! `flowexp audit` on live brokers.

use crate::{cli_kit::*, kit::*};

#[tokio::test]
async fn a_live_broker_and_its_export_give_the_same_findings() {
    for version in Version::ALL {
        let broker = Broker::shared(version).await;
        let vhost = broker.vhost("audit").await;
        vhost.route("dlx", "dead").await;
        vhost.exchange("unbound", "topic").await;
        vhost.queue("safe", Quorum).await;
        vhost.queue("tied", Classic).await;
        vhost.queue_with("lossy", Classic, json!({"x-dead-letter-exchange": "unbound"})).await;
        vhost
            .policy("safe", "^safe", 1, json!({"message-ttl": 1, "dead-letter-exchange": "dlx"}))
            .await;
        for name in ["a", "b", "c"] {
            vhost.policy(name, "^tied", 1, json!({"dead-letter-exchange": name})).await;
        }
        vhost.operator_policy("cap", "^lossy", json!({"message-ttl": 1})).await;

        let live = on_broker(&vhost, &["audit", "-o", "json"]).await;
        let findings = live.json()["findings"].clone();
        let errors = findings.as_array().unwrap().iter().filter(|f| f["severity"] == "error");
        let errors: Vec<_> = errors.map(|error| error["queue"].as_str().unwrap()).collect();
        assert_eq!((live.status, errors), (1, vec!["tied", "tied", "tied", "lossy"]));

        let version = version.number();
        let arguments = ["audit", "-o", "json", "--definitions", "FILE", "--vhost", vhost.name()];
        let arguments = [&arguments[..], &["--rabbitmq-version", version]].concat();
        for path in [&["definitions"][..], &["definitions", vhost.name()]] {
            let export = broker.get(path).await.to_string();
            assert_eq!(flowexp(&arguments, None, &export).await.json()["findings"], findings);
        }
    }
}

#[tokio::test]
async fn a_broker_is_read_over_tls_and_a_wrong_password_is_not_repeated() {
    let vhost = Broker::shared(Version::V4).await.vhost("audit-tls").await;
    vhost.queue("work", Classic).await;
    let (user, url) = (vhost.user("monitoring", Permissions::NONE).await, vhost.broker().tls_url());
    let arguments = ["audit", "--broker", &url, "--ca-cert", "FILE", "-o", "json"];
    let authority = Authority::lab().certificate();
    let one = [&arguments[..], &["--vhost", vhost.name()]].concat();

    assert_eq!(flowexp(&one, Some(&user), &authority).await.json()["queues"][0]["name"], "work");
    assert_eq!(flowexp(&one, Some(&user), &Authority::generate().certificate()).await.status, 2);
    let stranger = User { password: "hunter2".into(), ..user };
    let refused = flowexp(&arguments, Some(&stranger), &authority).await;
    assert!(refused.status == 2 && !refused.text.contains("hunter2"), "{}", refused.text);
}

#[tokio::test]
async fn flowexps_own_ladder_audits_clean() {
    let scene = Scene::new("audit-ladder").await;
    scene.queue("work", Quorum).await;
    let spec = json!({
        "queues": {"names": ["work"]},
        "messageTTL": "1h",
        "deadLetter": {"exchange": "dlx", "queue": "dead", "create": true},
        "retry": {"delays": ["1s", "1m"]},
    });
    scene.ready("orders", spec).await;

    let audit =
        flowexp(&[&["audit", "-o", "json"][..], &in_cluster(&scene)].concat(), None, "").await;
    assert_eq!(audit.json()["findings"], json!([]));
    // `work`, `dead`, two wait queues and the rescue queue.
    assert_eq!(audit.json()["queues"].as_array().unwrap().len(), 5);
}
