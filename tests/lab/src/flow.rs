//! A FlowExpiration as a user sees it: JSON through the API server.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{Namespace, eventually, http::elements};

const API_VERSION: &str = "flowexp.io/v1alpha1";

/// A handle from [`Namespace::flow`]. Its waits accept only a status of the current generation.
#[derive(Clone)]
pub struct Flow {
    namespace: Namespace,
    name: String,
    path: String,
}

impl Flow {
    pub(crate) fn new(namespace: Namespace, name: &str) -> Self {
        Self {
            path: namespace.path(API_VERSION, &format!("flowexpirations/{name}")),
            name: name.to_owned(),
            namespace,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Creates it, or replaces its spec.
    pub async fn apply(&self, spec: Value) {
        let applied = self.try_apply(spec).await;
        applied.unwrap_or_else(|message| panic!("{} is refused: {message}", self.name));
    }

    /// The error is the API server's message.
    pub async fn try_apply(&self, spec: Value) -> Result<(), String> {
        let object = json!({
            "apiVersion": API_VERSION,
            "kind": "FlowExpiration",
            "metadata": {"name": self.name},
            "spec": spec,
        });
        let reply = self.namespace.cluster().apply(&self.path, &object).await;
        if reply.is_success() {
            return Ok(());
        }
        let status: Value = serde_json::from_str(&reply.body).expect("a Status");
        Err(text(&status["message"]))
    }

    /// Merges `changes` into its spec; `null` removes a field.
    pub async fn edit(&self, changes: Value) {
        self.call(Method::PATCH, json!({"spec": changes})).await;
    }

    pub async fn annotate(&self, name: &str, value: &str) {
        let patch = json!({"metadata": {"annotations": {name: value}}});
        self.call(Method::PATCH, patch).await;
    }

    /// Merges `changes` into its metadata, such as its finalizers.
    pub async fn edit_metadata(&self, changes: Value) {
        self.call(Method::PATCH, json!({"metadata": changes})).await;
    }

    /// Merges `changes` into its status, as another release of the operator might.
    pub async fn try_edit_status(&self, changes: Value) -> Result<(), String> {
        let (path, patch) = (format!("{}/status", self.path), json!({"status": changes}));
        let reply = self.namespace.cluster().call(Method::PATCH, &path, patch).await;
        reply.is_success().then_some(()).ok_or(reply.body)
    }

    /// Asks for its deletion. [`gone`](Self::gone) waits for it.
    pub async fn delete(&self) {
        self.call(Method::DELETE, Value::Null).await;
    }

    pub async fn gone(&self) {
        let what = format!("{} is gone", self.name);
        eventually(&what, async || match self.find().await {
            Some(object) => Err(object),
            None => Ok(()),
        })
        .await;
    }

    pub async fn find(&self) -> Option<Value> {
        self.namespace.cluster().get(&self.path).await
    }

    /// The whole object as it is now.
    pub async fn get(&self) -> Value {
        self.call(Method::GET, Value::Null).await
    }

    pub async fn status(&self) -> Value {
        self.get().await["status"].take()
    }

    /// The condition of this type as it is now, or `null`.
    pub async fn condition(&self, kind: &str) -> Value {
        condition(&self.status().await, kind)
    }

    /// Waits until `pick` finds something in its status.
    pub async fn wait<T>(&self, what: &str, pick: impl Fn(&Value) -> Option<T>) -> T {
        eventually(&format!("{} {what}", self.name), async || {
            let object = self.get().await;
            let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
            let current = (status["observedGeneration"] == *generation).then_some(status);
            let picked = current.and_then(&pick);
            picked.ok_or_else(|| format!("at generation {generation}, {status:#}"))
        })
        .await
    }

    /// Waits for `Ready=True`, and returns the status.
    pub async fn ready(&self) -> Value {
        let pick = |status: &Value| {
            (condition(status, "Ready")["status"] == "True").then(|| status.clone())
        };
        self.wait("is Ready", pick).await
    }

    /// Waits for `Ready=False` with this reason, and returns the message.
    pub async fn refused(&self, reason: &str) -> String {
        let pick = |status: &Value| {
            let ready = condition(status, "Ready");
            let is_refused = ready["status"] == "False" && ready["reason"] == reason;
            is_refused.then(|| text(&ready["message"]))
        };
        self.wait(&format!("is refused with {reason}"), pick).await
    }

    /// Waits for a finding with this reason.
    pub async fn finding(&self, reason: &str) -> Value {
        let pick = |status: &Value| find(&status["findings"], "reason", reason);
        self.wait(&format!("reports {reason}"), pick).await
    }

    /// Its Events so far.
    pub async fn events(&self) -> Vec<Value> {
        let mut events = self.namespace.events().await;
        events.retain(|event| event["involvedObject"]["name"] == self.name);
        events
    }

    /// Waits for an Event with this reason.
    pub async fn event(&self, reason: &str) -> Value {
        let what = format!("{} has an Event {reason}", self.name);
        eventually(&what, async || {
            let events = Value::from(self.events().await);
            find(&events, "reason", reason).ok_or(events)
        })
        .await
    }

    async fn call(&self, method: Method, body: Value) -> Value {
        let cluster = self.namespace.cluster();
        cluster.call(method, &self.path, body).await.json()
    }
}

fn condition(status: &Value, kind: &str) -> Value {
    find(&status["conditions"], "type", kind).unwrap_or_default()
}

fn find(list: &Value, field: &str, value: &str) -> Option<Value> {
    elements(list).into_iter().find(|item| item[field] == value)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
