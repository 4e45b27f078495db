//! A namespace of flows and the vhosts that they are for, with one classic queue to each flow.

use std::time::{Duration, Instant};

use flowexp_lab::*;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams},
};
use serde_json::{Value, json};

pub struct Stage {
    pub namespace: Namespace,
    pub vhosts: Vec<Vhost>,
    pub flows: usize,
    /// How many different TTLs the flows have.
    distinct: usize,
    rescue: bool,
}

pub fn queue(flow: usize) -> String {
    format!("orders.{flow:04}")
}

pub fn name(flow: usize) -> String {
    format!("orders-{flow:04}")
}

/// Does `work` for each number below `count`, a few at a time.
pub async fn for_each(count: usize, work: impl AsyncFn(usize)) {
    stream::iter(0..count).for_each_concurrent(8, |n| work(n)).await;
}

impl Stage {
    pub async fn new(flows: usize, distinct: usize, vhost_count: usize) -> Self {
        let (broker, cluster) = tokio::join!(Broker::shared(Version::V4), Cluster::shared());
        cluster.install_crd(&flowexp::api::crd_yaml()).await;
        let mut vhosts = Vec::new();
        for _ in 0..vhost_count {
            let vhost = broker.vhost("bench").await;
            vhost.route("dlx", "dead").await;
            vhosts.push(vhost);
        }
        let stage = Self {
            namespace: cluster.namespace("bench").await,
            vhosts,
            flows,
            distinct,
            rescue: true,
        };
        for_each(flows, async |n| stage.vhost(n).queue(&queue(n), QueueType::Classic).await).await;
        stage
    }

    pub fn with_rescue(self, rescue: bool) -> Self {
        Self { rescue, ..self }
    }

    pub fn vhost(&self, flow: usize) -> &Vhost {
        &self.vhosts[flow % self.vhosts.len()]
    }

    pub fn ttl_seconds(&self, flow: usize) -> usize {
        60 + flow / self.vhosts.len() % self.distinct
    }

    /// What a one-policy-per-flow tool would write.
    pub fn policy(&self, flow: usize) -> Value {
        json!({
            "pattern": format!("^{}$", queue(flow).replace('.', r"\.")),
            "apply-to": "queues",
            "priority": 200,
            "definition": {"message-ttl": self.ttl_seconds(flow) * 1000, "dead-letter-exchange": "dlx"},
        })
    }

    /// Creates the flows, spread over `connections` Secrets that lead to `uri`.
    pub async fn create_flows(&self, connections: usize, uri: &str) {
        let keys = self.vhost(0).broker().admin().secret(uri);
        for_each(connections, async |n| {
            self.namespace.secret(&format!("rabbit-{n}"), keys.clone()).await
        })
        .await;
        for_each(self.flows, async |n| {
            let secret = json!({"name": format!("rabbit-{}", n % connections)});
            let spec = json!({
                "rabbitmqClusterReference": {"connectionSecret": secret},
                "vhost": self.vhost(n).name(),
                "queues": {"names": [queue(n)]},
                "messageTTL": format!("{}s", self.ttl_seconds(n)),
                "deadLetter": {"exchange": "dlx", "queue": "dead"},
                "rescue": self.rescue,
            });
            self.namespace.flow(&name(n)).apply(spec).await;
        })
        .await;
    }

    pub fn operator(&self) -> OperatorCommand {
        let command =
            OperatorCommand::new(env!("CARGO_BIN_EXE_flowexp"), self.namespace.kubeconfig());
        command.namespace(self.namespace.name()).interval("10s")
    }

    pub async fn api(&self, group: &str, kind: &str) -> Api<DynamicObject> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1alpha1", kind));
        Api::default_namespaced_with(self.namespace.kubeconfig().client().await, &kind)
    }

    /// Leaves the broker as it was, so that no scenario pays for an earlier one.
    pub async fn strike(self) {
        for vhost in &self.vhosts {
            vhost.broker().delete(&["vhosts", vhost.name()]).await;
        }
    }
}

/// The time from `start` until `count` objects have turned Ready at their latest generation.
pub async fn until_ready<T>(
    api: &Api<DynamicObject>,
    count: usize,
    start: impl Future<Output = T>,
) -> (Duration, T) {
    let mut revision = revision(api).await;
    let mut ready = std::collections::HashSet::new();
    let started = Instant::now();
    let watch = async {
        loop {
            let events = api.watch(&WatchParams::default(), &revision).await.expect("watch");
            let mut events = events.boxed();
            while let Some(event) = events.try_next().await.expect("an event") {
                let WatchEvent::Modified(object) = event else { continue };
                revision = object.metadata.resource_version.clone().expect("a revision");
                if is_ready(&object) && ready.insert(object.metadata.name) && ready.len() == count {
                    return started.elapsed();
                }
            }
        }
    };
    tokio::join!(watch, start)
}

async fn revision(api: &Api<DynamicObject>) -> String {
    let list = api.list_metadata(&ListParams::default().limit(1)).await.expect("list");
    list.metadata.resource_version.expect("a revision")
}

fn is_ready(object: &DynamicObject) -> bool {
    let status = &object.data["status"];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    status["observedGeneration"].as_i64() == object.metadata.generation
        && conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}
