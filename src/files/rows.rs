//! A broker's objects as files give them: any field but the name may be absent.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    Backlog, Binding, Definition, DestinationType, Exchange, Policy, Priority, Queue, QueueType,
};

/// The aliases are the topology operator's and rabbitmqadmin v2's names.
#[derive(Deserialize)]
pub struct QueueRow {
    pub vhost: Option<String>,
    name: String,
    #[serde(rename = "type", alias = "queue_type")]
    kind: Option<String>,
    pub arguments: Option<Definition>,
    #[serde(alias = "autoDelete")]
    auto_delete: Option<Value>,
    exclusive: Option<Value>,
    durable: Option<Value>,
    policy: Option<String>,
    messages: Option<Value>,
    messages_ready: Option<Value>,
    messages_unacknowledged: Option<Value>,
}

impl QueueRow {
    pub fn into_queue(self, default_kind: QueueType) -> Queue {
        let arguments = self.arguments.unwrap_or_default();
        let kind = self.kind.as_deref().and_then(queue_type);
        let kind = kind.or(arguments.text("x-queue-type").and_then(queue_type));
        let temporary = [self.exclusive, self.auto_delete].contains(&Some(true.into()));
        let [total, ready, unacknowledged] =
            [self.messages, self.messages_ready, self.messages_unacknowledged]
                .map(|count| count?.as_u64().map(|count| count.min(u32::MAX.into())));
        let backlog = total.map(|total| {
            let unacknowledged = unacknowledged.unwrap_or(0);
            let ready = ready.unwrap_or(total.saturating_sub(unacknowledged));
            Backlog::from_counts(total, ready, unacknowledged)
        });
        Queue {
            name: self.name,
            // Only a lasting queue can be of another type than classic.
            kind: kind.unwrap_or(if temporary { QueueType::Classic } else { default_kind }),
            temporary,
            transient: self.durable == Some(false.into()),
            arguments,
            policy: self.policy.filter(|policy| !policy.is_empty()),
            backlog,
        }
    }
}

/// `rabbitmqctl` writes the name of the type's module, and 3.13 writes `undefined` for none.
pub fn queue_type(name: &str) -> Option<QueueType> {
    match name.to_lowercase().trim_start_matches("rabbit_").trim_end_matches("_queue") {
        "" | "undefined" => None,
        "classic" => Some(QueueType::Classic),
        "quorum" => Some(QueueType::Quorum),
        "stream" => Some(QueueType::Stream),
        _ => Some(QueueType::Other),
    }
}

#[derive(Deserialize)]
pub struct ExchangeRow {
    pub vhost: Option<String>,
    name: String,
    #[serde(rename = "type", alias = "exchange_type")]
    kind: Option<String>,
    #[serde(default)]
    arguments: Definition,
}

impl From<ExchangeRow> for Exchange {
    fn from(row: ExchangeRow) -> Self {
        let kind = row.kind.filter(|kind| !kind.is_empty()).unwrap_or("direct".into());
        Self { name: row.name, kind, arguments: row.arguments }
    }
}

#[derive(Deserialize)]
pub struct BindingRow {
    pub vhost: Option<String>,
    #[serde(default)]
    source: String,
    destination: String,
    #[serde(alias = "destinationType")]
    destination_type: Option<DestinationType>,
    #[serde(alias = "routingKey")]
    routing_key: Option<String>,
    #[serde(default)]
    arguments: Definition,
}

impl BindingRow {
    /// rabbitmqadmin v1 does not list the destination's type, so `kind_of` tells it by name.
    pub fn into_binding(self, kind_of: impl Fn(&str) -> DestinationType) -> Binding {
        Binding {
            destination_type: self.destination_type.unwrap_or_else(|| kind_of(&self.destination)),
            source: self.source,
            destination: self.destination,
            routing_key: self.routing_key.unwrap_or_default(),
            arguments: self.arguments,
        }
    }
}

#[derive(Deserialize)]
pub struct PolicyRow {
    pub vhost: Option<String>,
    /// An operator policy has its name and vhost one level up in an export.
    #[serde(default)]
    pub name: String,
    pattern: String,
    #[serde(rename = "apply-to", alias = "applyTo", alias = "apply_to")]
    apply_to: Option<crate::model::ApplyTo>,
    priority: Option<Priority>,
    definition: Definition,
}

impl From<PolicyRow> for Policy {
    fn from(row: PolicyRow) -> Self {
        Self {
            name: row.name,
            pattern: row.pattern,
            apply_to: row.apply_to.unwrap_or_default(),
            priority: row.priority.unwrap_or_default(),
            definition: row.definition,
        }
    }
}

#[derive(Deserialize)]
pub struct VhostRow {
    pub name: String,
    #[serde(alias = "defaultQueueType")]
    default_queue_type: Option<String>,
    #[serde(default)]
    metadata: Value,
}

impl VhostRow {
    pub fn default_kind(&self) -> Option<QueueType> {
        let own = self.default_queue_type.as_deref().and_then(queue_type);
        own.or(self.metadata["default_queue_type"].as_str().and_then(queue_type))
    }
}
