//! A tenant's pattern that is expensive, though no single starting position shows it.

use super::*;

/// Takes 2^15 steps to fail, at every position of a name.
fn expensive() -> String {
    ".?".repeat(15) + "(?!)"
}

/// A check that tries a name for each letter in a pattern has hundreds to try.
fn expensive_to_check() -> String {
    format!("{}[{}]", expensive(), String::from_iter(('Ā'..).take(450)))
}

fn selecting(pattern: &str) -> Value {
    unrouted(json!({"queues": {"pattern": pattern}, "messageTTL": "1h", "discard": ["expired"]}))
}

#[tokio::test]
async fn expensive_patterns_in_a_namespace_with_no_secret_do_not_hold_up_a_withdrawal() {
    let (broker, cluster) = tokio::join!(Broker::shared(Version::V4), cluster());
    let (tenant, own) = (cluster.namespace("no-secret").await, cluster.namespace("costly").await);
    let scene =
        Scene::of(own, broker.vhost("costly").await, |it| it.namespace(tenant.name())).await;
    watched(&scene).await;
    let flows = Vec::from_iter((0..5).map(|index| tenant.flow(&format!("costly-{index}"))));
    for flow in &flows {
        flow.apply(scene.spec(selecting(&expensive_to_check()))).await;
    }

    assert_withdraws(&scene).await;
    assert!(scene.operator.get("/healthz").await.unwrap().is_success());
    for flow in &flows {
        Verdict::on(flow).await.assert_is(&["InvalidSpec", "SecretNotFound"], &[]);
    }
}

#[tokio::test]
async fn an_expensive_pattern_is_refused_and_never_reaches_the_broker() {
    let scene = Scene::new("expensive").await;
    watched(&scene).await;
    for (name, pattern) in [("short", expensive()), ("long", expensive_to_check())] {
        let flow = scene.apply(name, selecting(&pattern)).await;
        Verdict::on(&flow).await.assert_is(&["InvalidSpec"], &[]);
    }

    assert_withdraws(&scene).await;
    assert!(scene.operator.get("/healthz").await.unwrap().is_success());
    for write in scene.proxy.writes() {
        assert!(!write.body.contains(".?.?"), "{write:?}");
    }
}
