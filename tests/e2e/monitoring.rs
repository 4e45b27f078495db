//! The metrics, the alerts and the dashboard, in a real Prometheus.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use flowexp_lab::*;
use serde_json::{Value, json};

use crate::{
    chart_values::read_yaml,
    cli_kit::{flowexp, in_cluster, manifest},
    scene::Scene,
};

const ALERTS: &str = "charts/flowexp/files/alerts.yaml";
const DASHBOARD: &str = "charts/flowexp/files/dashboard.json";

fn spec() -> Value {
    json!({
        "queues": {"pattern": "^work"},
        "messageTTL": "1h",
        "limit": {"messages": 10, "bytes": "1Mi", "overflow": "reject-publish"},
        "deadLetter": {"exchange": "dlx"},
    })
}

/// The texts under `key`, at any depth.
fn texts(value: &Value, key: &str) -> Vec<String> {
    let children = value.as_array().into_iter().flatten();
    let children = children.chain(value.as_object().into_iter().flat_map(|map| map.values()));
    let own = value[key].as_str().map(String::from);
    own.into_iter().chain(children.flat_map(|child| texts(child, key))).collect()
}

/// The dashboard's queries as Grafana sends them, with "All" chosen for each variable.
fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&fs::read_to_string(DASHBOARD).unwrap()).unwrap();
    let variables = texts(&dashboard["templating"], "query").into_iter().filter_map(|query| {
        let (series, label) = query.strip_prefix("label_values(")?.rsplit_once(", ")?;
        Some(format!("count by ({label} ({series}) and on ({label} {series}"))
    });
    let fill = |query: String| {
        let query = query.replace("$__rate_interval", "1m");
        ["$namespace", "$flow", "$broker"].iter().fold(query, |query, it| query.replace(it, ".*"))
    };
    texts(&dashboard, "expr").into_iter().chain(variables).map(fill).collect()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("flowexp_") || word.starts_with("rabbitmq_")).collect()
}

#[tokio::test]
async fn every_query_runs_and_a_broken_route_fires_its_alert() {
    // The vhost's name becomes a label, and must not break the page.
    let vhost = Broker::shared(Version::V4).await.vhost("say \"watch\" \\ é").await;
    let namespace = crate::scene::cluster().await.namespace("watched").await;
    let scene = Scene::of(namespace, vhost, |command| command).await;
    scene.route("dlx", "dead").await;
    scene.queue("work", QueueType::Classic).await;
    let flow = scene.ready("orders", spec()).await;
    scene.publish("work", 0..10).await;
    scene.reject("work").await;

    let broker = format!("127.0.0.1:{}", scene.broker().prometheus_port());
    let jobs = [("flowexp", scene.operator.address()), ("rabbitmq", &broker)];
    let prometheus = Prometheus::start(&jobs, Path::new(ALERTS)).await;
    let gives =
        async |query: &str| eventually(query, async || prometheus.query(query).await.pop()).await.0;

    for reading in [
        r#"flowexp_flow_ready{flow="orders", reason="Applied"} == 1"#,
        "flowexp_flow_queues == 1",
        "flowexp_flow_broken_routes == 0",
        "flowexp_flow_backlog_messages == 9",
        "flowexp_flow_limit_messages == 10",
        "flowexp_flow_limit_bytes == 1048576",
        "flowexp_flow_limit_usage_ratio == 0.9",
        "flowexp_flow_message_ttl_seconds == 3600",
        "flowexp_flow_dead_letter_queue_messages == 1",
        r#"flowexp_flow_state{state="Normal"} == 1"#,
        "flowexp_rescue_queue_messages == 0",
        "flowexp_broker_up == 1",
        "flowexp_leader == 1",
        r#"ALERTS{alertname="FlowexpNearLimit", flow="orders"}"#,
    ] {
        gives(reading).await;
    }
    assert_eq!(gives("flowexp_flow_info").await["vhost"], scene.name());
    let input = manifest("orders", scene.spec(spec())).to_string();
    let plan = [&["plan", "-f", "FILE", "-o", "json"][..], &in_cluster(&scene)].concat();
    let planned = texts(&flowexp(&plan, None, &input).await.json(), "query");
    assert!(planned.len() > 5, "{planned:?}");
    for query in dashboard_queries().into_iter().chain(planned) {
        gives(&query).await;
    }
    for rule in texts(&read_yaml(ALERTS), "expr") {
        prometheus.query(&rule).await;
    }
    let files = [ALERTS, DASHBOARD, "docs/monitoring.md"].map(|it| fs::read_to_string(it).unwrap());
    for metric in metric_names(&files.concat()) {
        gives(&format!(r#"{{__name__=~"{metric}(_count)?"}}"#)).await;
    }

    let policy = scene.policy_on("work").await.unwrap();
    scene.delete_policy(policy["name"].as_str().unwrap()).await;
    gives("flowexp_flow_drift_repairs_total == 1").await;

    let alert = r#"ALERTS{alertname="FlowexpRouteBroken", alertstate="firing"}"#;
    scene.unbind("dlx", "dead").await;
    let fires = async || prometheus.query(alert).await.pop();
    let (labels, _) = within(PATIENCE + Duration::from_secs(60), "the alert fires", fires).await;
    assert_eq!([&labels["flow_namespace"], &labels["flow"]], [scene.namespace.name(), flow.name()]);
    scene.reject("work").await;
    assert_eq!(gives(r#"ALERTS{alertname="FlowexpMessagesRescued"}"#).await["vhost"], scene.name());
    scene.bind("dlx", "dead", "").await;
    gives(&format!("absent({alert})")).await;

    scene.proxy.fail(Fault::Status(503));
    gives(r#"ALERTS{alertname="FlowexpBrokerUnreachable"}"#).await;
    scene.operator.kill().await;
    gives(r#"ALERTS{alertname="FlowexpNoLeader"}"#).await;
}

#[tokio::test]
async fn series_do_not_grow_with_queues_and_go_with_their_flow() {
    let scene = Scene::new("series").await;
    scene.route("dlx", "dead").await;
    scene.queue("work0", QueueType::Classic).await;
    let flow = scene.ready("orders", spec()).await;
    scene.ready("other", json!({"queues": {"names": ["other"]}, "messageTTL": "never"})).await;

    let page = async || scene.operator.get("/metrics").await.unwrap().body;
    let series_at = async |queues: usize| {
        let complete = async || {
            let page = page().await;
            let has = |name: &str, end: &str| {
                page.lines().any(|line| line.starts_with(name) && line.ends_with(end))
            };
            let done = has("flowexp_flow_queues", &format!("\"orders\"}} {queues}.0"))
                && has("flowexp_flow_backlog_bytes", "")
                && has("flowexp_flow_ready", "\"Applied\"} 1.0")
                && has("flowexp_flow_ready", "\"NoQueuesYet\"} 1.0");
            if done { Ok(page) } else { Err(page) }
        };
        let page = eventually("the flows are measured", complete).await;
        let documented = fs::read_to_string("docs/monitoring.md").unwrap();
        for family in
            page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        {
            assert!(documented.contains(&format!("`{family}")), "{family} is not documented");
        }
        // A kind of request has a series from its first use.
        page.lines().filter(|line| !line.starts_with("flowexp_broker_requests")).count()
    };
    let few = series_at(1).await;
    for number in 1..30 {
        scene.queue(&format!("work{number}"), QueueType::Classic).await;
    }
    assert_eq!(series_at(30).await, few);

    flow.delete().await;
    eventually("its series go", async || !page().await.contains("flow=\"orders\"")).await;
    assert!(page().await.contains("flow=\"other\""));
    scene.namespace.flow("other").delete().await;
    eventually("the connection's go too", async || !page().await.contains("connection=")).await;
}

#[test]
fn every_alert_has_a_runbook_entry_and_a_unit_test() {
    let runbook = fs::read_to_string("docs/monitoring.md").unwrap();
    let tested = texts(&read_yaml("tests/alerts.yaml"), "alertname");
    for alert in texts(&read_yaml(ALERTS), "alert") {
        assert!(runbook.contains(&format!("### {alert}\n")), "{alert} has no runbook entry");
        assert!(tested.contains(&alert), "{alert} has no unit test");
    }
}
