//! The topology, specs and assertions that the operator's tests share.
//!
//! Unless a test says otherwise, flows cover the queue `work`, and `dlx` routes to `dead`.

use std::time::Duration;

pub use flowexp_lab::{QueueType::*, *};
pub use serde_json::{Value, json};

pub use crate::scene::*;

pub const ALLOWED_NAMESPACES: &str = "rabbitmq.com/topology-allowed-namespaces";

/// The safety net's queue, and its exchange for all causes.
pub const RESCUE: &str = "flowexp.rescue";

pub const HOUR: u64 = 3_600_000;

/// Many times the TTL of [`expiring`].
pub const PAST_TTL: Duration = Duration::from_millis(1_500);

/// A flow on `work` that dead-letters to `dlx`, with these settings added or replaced.
pub fn routed(settings: Value) -> Value {
    with(unrouted(json!({"deadLetter": {"exchange": "dlx"}})), settings)
}

/// A flow on `work` with only these settings.
pub fn unrouted(settings: Value) -> Value {
    with(json!({"queues": {"names": ["work"]}}), settings)
}

/// [`routed`], with a TTL so short that messages die at once.
pub fn expiring(settings: Value) -> Value {
    with(routed(json!({"messageTTL": "100ms"})), settings)
}

/// [`routed`] on another queue, with a TTL.
pub fn ttl_on(queue: &str, ttl: &str) -> Value {
    routed(json!({"queues": {"names": [queue]}, "messageTTL": ttl}))
}

/// `spec` without the safety net, so that a broken route withdraws its TTL and limits.
pub fn without_net(spec: Value) -> Value {
    with(spec, json!({"rescue": false}))
}

pub fn limit(messages: u32, overflow: &str) -> Value {
    json!({"messages": messages, "overflow": overflow})
}

#[track_caller]
pub fn assert_mentions(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

/// Runs `test` on a [`Scene::with_work`] for each broker version and each of `kinds`.
pub async fn on_each(label: &str, kinds: &[QueueType], test: impl AsyncFn(&Scene)) {
    for version in Version::ALL {
        for &kind in kinds {
            println!("on RabbitMQ {} with a {} queue", version.number(), kind.name());
            let scene = Scene::on(version, label).await;
            scene.declare_work(kind).await;
            test(&scene).await;
        }
    }
}

impl Scene {
    /// A scene with `work`, `dlx` and `dead`.
    pub async fn with_work(label: &str, kind: QueueType) -> Self {
        let scene = Self::new(label).await;
        scene.declare_work(kind).await;
        scene
    }

    pub async fn declare_work(&self, kind: QueueType) {
        self.route("dlx", "dead").await;
        self.queue("work", kind).await;
    }

    /// Replaces the operator by one with more arguments.
    pub async fn restart_with(&mut self, args: &[&str]) {
        self.operator.kill().await;
        self.operator = self.command.clone().args(args).start();
    }

    /// Replaces the annotations of the scene's Secret.
    pub async fn share_secret(&self, annotations: Value) {
        let keys = self.broker().admin().secret(&self.proxy.url());
        self.namespace.annotated_secret(SECRET, keys, annotations).await;
    }

    /// Applies a flow in `tenant` that refers to the scene's Secret across namespaces.
    pub async fn apply_from(&self, tenant: &Namespace, spec: Value) -> Flow {
        let reference = with(via(SECRET), json!({"namespace": self.namespace.name()}));
        let spec = with(json!({"rabbitmqClusterReference": reference}), spec);
        let flow = tenant.flow("tenant");
        flow.apply(self.spec(spec)).await;
        flow
    }

    /// The `message-ttl` of the policy in force on `queue`.
    pub async fn ttl_of(&self, queue: &str) -> Option<u64> {
        self.definition_on(queue).await["message-ttl"].as_u64()
    }

    pub async fn await_ttl(&self, queue: &str, ttl: Option<u64>) {
        eventually(&format!("the TTL of {queue} is {ttl:?}"), async || {
            let definition = self.definition_on(queue).await;
            let matches = definition["message-ttl"].as_u64() == ttl;
            matches.then_some(()).ok_or(definition)
        })
        .await;
    }

    /// The policies that flowexp has written.
    pub async fn own_policies(&self) -> Vec<Value> {
        let mut policies = self.policies().await;
        policies.retain(|policy| policy["name"].as_str().unwrap().starts_with("flowexp"));
        policies
    }

    /// The same without the rescue queue's shield, which outlives every flow.
    pub async fn flows_policies(&self) -> Vec<Value> {
        let shield = self.find_queue(RESCUE).await.unwrap_or_default()["policy"].take();
        let mut policies = self.own_policies().await;
        policies.retain(|policy| policy["name"] != shield);
        policies
    }

    pub async fn await_no_flows_policies(&self) {
        eventually("the flows' policies are gone", async || {
            let left = self.flows_policies().await;
            left.is_empty().then_some(()).ok_or(Value::from(left))
        })
        .await;
    }

    /// Exactly `expected` arrive in `dead`, and each last died of `reason`.
    pub async fn assert_dead(&self, expected: &[u32], reason: &str) {
        assert!(!expected.is_empty(), "no message was confirmed");
        let dead = self.receive("dead", expected.len()).await;
        assert_eq!(numbers(&dead), expected);
        for message in dead {
            assert_eq!(message.death()["reason"], reason, "{message:?}");
        }
    }

    /// New messages in `queue` expire into `dead`.
    pub async fn assert_expires(&self, queue: &str) {
        let published = self.publish(queue, 100..105).await;
        self.assert_dead(&published, "expired").await;
    }

    /// New messages in `queue` outlive a short TTL. Leaves it empty.
    pub async fn assert_keeps(&self, queue: &str) {
        let published = self.publish(queue, 200..205).await;
        tokio::time::sleep(PAST_TTL).await;
        self.assert_holds(queue, &published).await;
    }

    /// `queue` holds exactly `expected`. Leaves it empty.
    pub async fn assert_holds(&self, queue: &str, expected: &[u32]) {
        assert_eq!(numbers(&self.drain(queue).await), expected, "in {queue}");
    }

    /// Each of `published` is in `work` or in `dead`.
    pub async fn assert_none_lost(&self, published: &[u32]) {
        let mut found = self.drain("work").await;
        let missing = published.len().saturating_sub(found.len());
        found.extend(self.receive("dead", missing).await);
        assert_eq!(numbers(&found), published);
    }

    #[track_caller]
    pub fn assert_no_writes_since(&self, count: usize) {
        let writes = &self.proxy.writes()[count..];
        assert!(writes.is_empty(), "unexpected writes: {writes:#?}");
    }

    /// All that the operator has said about `flow`: in its status, its Events and the log.
    pub async fn all_said_of(&self, flow: &Flow) -> String {
        let (status, events) = (flow.status().await, Value::from(flow.events().await));
        format!("{status}\n{events}\n{}", self.operator.log())
    }
}

pub async fn approval_token(flow: &Flow) -> String {
    let token = |status: &Value| Some(status["approvalToken"].as_str()?.to_owned());
    flow.wait("has an approval token", token).await
}

/// Waits until `flow` asks for an approval, gives it, and waits for Ready.
pub async fn ready_once_approved(flow: &Flow) {
    flow.refused("ApprovalRequired").await;
    approve(flow, &approval_token(flow).await).await;
    flow.ready().await;
}

pub async fn approve(flow: &Flow, token: &str) {
    flow.annotate("flowexp.io/approve", token).await;
}
