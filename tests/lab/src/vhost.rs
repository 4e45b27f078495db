//! A vhost's topology and policies, over the management API. Its messages are in `amqp`.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::{Broker, Permissions, User, http};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    /// As in `x-queue-type`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

/// One vhost, as its administrator sees it. Everything declared here is durable.
pub struct Vhost {
    broker: Broker,
    name: String,
    pub(crate) connection: Mutex<Option<lapin::Connection>>,
}

impl Vhost {
    pub(crate) fn new(broker: Broker, name: &str) -> Self {
        Self { broker, name: name.to_owned(), connection: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// A new user who has `permissions` here, and no other vhost.
    pub async fn user(&self, tags: &str, permissions: Permissions<'_>) -> User {
        let user = self.broker.user(tags).await;
        self.permit(&user, permissions).await;
        user
    }

    pub async fn permit(&self, user: &User, may: Permissions<'_>) {
        let body = json!({"configure": may.configure, "write": may.write, "read": may.read});
        self.put("permissions", &user.name, body).await;
    }

    pub async fn queue(&self, name: &str, kind: QueueType) {
        self.queue_with(name, kind, json!({})).await;
    }

    pub async fn queue_with(&self, name: &str, kind: QueueType, mut arguments: Value) {
        arguments["x-queue-type"] = kind.name().into();
        let body = json!({"durable": true, "arguments": arguments});
        self.put("queues", name, body).await;
    }

    pub async fn delete_queue(&self, name: &str) {
        self.delete("queues", name).await;
    }

    /// `kind` is `direct`, `topic`, `fanout` or `headers`.
    pub async fn exchange(&self, name: &str, kind: &str) {
        self.exchange_with(name, kind, json!({})).await;
    }

    pub async fn exchange_with(&self, name: &str, kind: &str, arguments: Value) {
        let body = json!({"type": kind, "durable": true, "arguments": arguments});
        self.put("exchanges", name, body).await;
    }

    pub async fn delete_exchange(&self, name: &str) {
        self.delete("exchanges", name).await;
    }

    pub async fn bind(&self, exchange: &str, queue: &str, key: &str) {
        self.bind_with(exchange, queue, key, json!({})).await;
    }

    pub async fn bind_with(&self, exchange: &str, queue: &str, key: &str, arguments: Value) {
        let body = json!({"routing_key": key, "arguments": arguments});
        self.add_binding(exchange, "q", queue, body).await;
    }

    pub async fn bind_exchange(&self, source: &str, destination: &str, key: &str) {
        let body = json!({"routing_key": key});
        self.add_binding(source, "e", destination, body).await;
    }

    /// Removes every binding from `exchange` to `queue`.
    pub async fn unbind(&self, exchange: &str, queue: &str) {
        self.remove_bindings(exchange, "q", queue).await;
    }

    pub async fn unbind_exchange(&self, source: &str, destination: &str) {
        self.remove_bindings(source, "e", destination).await;
    }

    /// A route that holds for every key: a fanout exchange bound to a classic queue.
    pub async fn route(&self, exchange: &str, queue: &str) {
        self.exchange(exchange, "fanout").await;
        self.queue(queue, QueueType::Classic).await;
        self.bind(exchange, queue, "").await;
    }

    /// Writes a policy that applies to `queues`. [`put`](Self::put) writes any other.
    pub async fn policy(&self, name: &str, pattern: &str, priority: i32, definition: Value) {
        let body = policy(pattern, priority, definition);
        self.put("policies", name, body).await;
    }

    pub async fn operator_policy(&self, name: &str, pattern: &str, definition: Value) {
        let body = policy(pattern, 0, definition);
        self.put("operator-policies", name, body).await;
    }

    pub async fn delete_policy(&self, name: &str) {
        self.delete("policies", name).await;
    }

    /// All user policies, by name.
    pub async fn policies(&self) -> Vec<Value> {
        self.list("policies").await
    }

    /// The user policy that the broker says is in force on `queue`.
    pub async fn policy_on(&self, queue: &str) -> Option<Value> {
        loop {
            let listed = self.find_queue(queue).await;
            let listed = listed.unwrap_or_else(|| panic!("there is no queue {queue}"));
            let name = listed["policy"].as_str().filter(|name| !name.is_empty())?;
            // It may have been replaced between the two requests.
            if let Some(policy) = self.find("policies", name).await {
                return Some(policy);
            }
        }
    }

    /// The definition of [`policy_on`](Self::policy_on), or `{}`.
    pub async fn definition_on(&self, queue: &str) -> Value {
        let policy = self.policy_on(queue).await;
        policy.map_or(json!({}), |mut policy| policy["definition"].take())
    }

    /// The listing without statistics, which alone has each queue's current policy.
    pub async fn current_queues(&self) -> Vec<Value> {
        let request = self.broker.current_queues(&self.name);
        http::elements(&http::send(request).await.expect("reach the broker").json())
    }

    /// A queue's entry in [`current_queues`](Self::current_queues).
    pub async fn find_queue(&self, name: &str) -> Option<Value> {
        self.current_queues().await.into_iter().find(|queue| queue["name"] == name)
    }

    /// All of a `collection` of the management API, such as `exchanges`, by name.
    pub async fn list(&self, collection: &str) -> Vec<Value> {
        let mut objects = http::elements(&self.broker.get(&[collection, &self.name]).await);
        objects.sort_by_key(|object| object["name"].to_string());
        objects
    }

    pub async fn find(&self, collection: &str, name: &str) -> Option<Value> {
        let path = [collection, &self.name, name];
        let reply = self.broker.call(Method::GET, &path, Value::Null).await;
        reply.found()
    }

    pub async fn put(&self, collection: &str, name: &str, body: Value) {
        self.broker.put(&[collection, &self.name, name], body).await;
    }

    pub async fn delete(&self, collection: &str, name: &str) {
        self.broker.delete(&[collection, &self.name, name]).await;
    }

    async fn remove_bindings(&self, source: &str, kind: &str, destination: &str) {
        let path = ["bindings", &self.name, "e", source, kind, destination];
        for binding in http::elements(&self.broker.get(&path).await) {
            let id = binding["properties_key"].as_str().expect("a binding's id");
            self.broker.delete(&[&path[..], &[id]].concat()).await;
        }
    }

    async fn add_binding(&self, source: &str, kind: &str, destination: &str, body: Value) {
        let path = ["bindings", &self.name, "e", source, kind, destination];
        self.broker.call(Method::POST, &path, body).await.json();
    }
}

fn policy(pattern: &str, priority: i32, definition: Value) -> Value {
    json!({"pattern": pattern, "priority": priority, "apply-to": "queues", "definition": definition})
}
