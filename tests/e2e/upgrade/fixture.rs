//! A vhost and the flows on it as a file, and back.

use std::fs;

use crate::kit::*;

/// The name of its file. Policy names hash the namespace, so it has the same one in every run.
#[derive(Clone, Copy)]
pub struct Fixture(pub &'static str);

impl Fixture {
    /// An empty scene under the fixture's own names.
    pub async fn scene(self, cluster: &Cluster, broker: &Broker) -> Scene {
        let name = format!("upgrade-{}", self.0);
        let (namespace, vhost) =
            tokio::join!(cluster.namespace_named(&name), broker.vhost_named(&name));
        Scene::of(namespace, vhost, |it| it.args(&["--deletion-timeout", "1h"])).await
    }

    pub async fn save(self, scene: &Scene) {
        let mut queues = Vec::new();
        for queue in scene.list("queues").await {
            let current = scene.find_queue(text(&queue["name"])).await.unwrap();
            queues.push(only(&current, &["name", "durable", "arguments", "policy"]));
        }
        let mut exchanges = scene.list("exchanges").await;
        exchanges.retain(|it| it["name"] != "" && !text(&it["name"]).starts_with("amq."));
        let mut bindings = scene.list("bindings").await;
        bindings.retain(|binding| binding["source"] != "");
        let flow = |flow: &Value| {
            json!({
                "name": flow["metadata"]["name"],
                "finalizers": flow["metadata"]["finalizers"],
                "deleted": flow["metadata"]["deletionTimestamp"].is_string(),
                "spec": flow["spec"],
                "status": flow["status"],
            })
        };
        let each =
            |rows: &[Value], fields| Value::from_iter(rows.iter().map(|it| only(it, fields)));
        let ends = ["source", "destination", "destination_type", "routing_key", "arguments"];
        let terms = ["name", "pattern", "apply-to", "priority", "definition"];
        let state = json!({
            "queues": queues,
            "exchanges": each(&exchanges, &["name", "type", "durable", "arguments"]),
            "bindings": each(&bindings, &ends),
            "policies": each(&scene.policies().await, &terms),
            "flows": Value::from_iter(flows_in(&scene.namespace).await.iter().map(flow)),
        });
        fs::write(self.path(), format!("{state:#}\n")).expect("write the fixture");
    }

    /// The saved state on the shared servers. Its operator is stopped, and has seen none of it.
    pub async fn load(self) -> Scene {
        let file = fs::read_to_string(self.path()).expect("read the fixture");
        let state: Value = serde_json::from_str(&file).expect("JSON");
        let rows = |list: &str| state[list].as_array().unwrap();
        let (broker, cluster) = tokio::join!(Broker::shared(Version::V4), cluster());
        let scene = self.scene(cluster, broker).await;
        scene.operator.kill().await;

        for collection in ["exchanges", "queues", "policies"] {
            for row in rows(collection) {
                scene.put(collection, text(&row["name"]), row.clone()).await;
            }
        }
        for binding in rows("bindings") {
            let [source, kind, destination] =
                ["source", "destination_type", "destination"].map(|field| text(&binding[field]));
            let path = ["bindings", scene.name(), "e", source, &kind[..1], destination];
            broker.call(Method::POST, &path, binding.clone()).await.json();
        }
        for queue in rows("queues") {
            let name = text(&queue["name"]);
            let is_as_saved =
                async || scene.find_queue(name).await.unwrap()["policy"] == queue["policy"];
            eventually(&format!("{name} has its policy"), is_as_saved).await;
        }
        for saved in rows("flows") {
            restore(&scene.namespace.flow(text(&saved["name"])), saved).await;
        }
        scene
    }

    fn path(self) -> String {
        format!("tests/e2e/upgrade/{}.json", self.0)
    }
}

async fn restore(flow: &Flow, saved: &Value) {
    flow.apply(saved["spec"].clone()).await;
    flow.edit_metadata(json!({"finalizers": saved["finalizers"]})).await;
    if saved["deleted"] == true {
        flow.delete().await;
    }
    // The API server counts generations anew.
    let current = json!({"observedGeneration": flow.get().await["metadata"]["generation"]});
    let mut status = with(saved["status"].clone(), current.clone());
    for condition in status["conditions"].as_array_mut().unwrap() {
        *condition = with(condition.take(), current.clone());
    }
    flow.try_edit_status(status).await.expect("the CRD still takes the old status");
}

pub async fn flows_in(namespace: &Namespace) -> Vec<Value> {
    let path = namespace.path("flowexp.io/v1alpha1", "flowexpirations");
    let list = namespace.cluster().get(&path).await.expect("a list of flows");
    list["items"].as_array().unwrap().clone()
}

/// The names of all queues but the ladders'.
pub async fn queues_of(vhost: &Vhost) -> Vec<String> {
    let queues = vhost.list("queues").await;
    let names = queues.iter().map(|queue| text(&queue["name"]).to_owned());
    names.filter(|name| !name.starts_with("flowexp.")).collect()
}

fn only(object: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|&field| (field, object[field].clone())).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}
