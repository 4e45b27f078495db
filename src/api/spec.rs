//! The spec. Doc comments here are what `kubectl explain` shows.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::{DurationText, FlowExpirationStatus, QuantityText, TtlText};
use crate::{
    model::{Cause, Overflow},
    plan::Strategy,
};

/// How long a flow's messages may live, how long its queues may grow, and where dead messages go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, CustomResource, KubeSchema)]
#[kube(
    group = "flowexp.io",
    version = "v1alpha1",
    kind = "FlowExpiration",
    doc = "Expiry settings for RabbitMQ queues, in force only while their dead letters have a proven route.",
    namespaced,
    shortname = "fe",
    status = "FlowExpirationStatus",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Queues","type":"integer","jsonPath":".status.matchedQueues"}"#,
    printcolumn = r#"{"name":"TTL","type":"string","jsonPath":".status.messageTTL"}"#,
    printcolumn = r#"{"name":"Limit","type":"string","jsonPath":".status.limit"}"#,
    printcolumn = r#"{"name":"Route","type":"string","jsonPath":".status.route"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("has(self.messageTTL) || has(self.unusedQueueTTL) || has(self.limit) || has(self.deliveryLimit) || has(self.deadLetter) || has(self.extraDefinition)")
        .message("the flow sets nothing: add messageTTL, limit, deliveryLimit or deadLetter"),
    validation = Rule::new("!has(self.unusedQueueTTL) || has(self.discard) && 'unused_queue' in self.discard")
        .message("unusedQueueTTL deletes a queue with its messages and never dead-letters: add unused_queue to discard"),
    validation = Rule::new("!has(self.unusedQueueTTL) || !has(self.messageTTL) || type(self.messageTTL) != string || self.messageTTL != 'never'")
        .message("unusedQueueTTL deletes messages that messageTTL: never promises to keep: remove one of them"),
    validation = Rule::new("!has(self.deliveryLimit) || !has(self.queues.type) || self.queues.type == 'quorum'")
        .message("a classic queue has no delivery limit: set queues.type: quorum, or remove deliveryLimit"),
    validation = Rule::new("!has(self.limit) || self.limit.overflow != 'reject-publish-dlx' || !has(self.deliveryLimit) && (!has(self.queues.type) || self.queues.type == 'classic')")
        .message("a quorum queue treats reject-publish-dlx as drop-head: use overflow: reject-publish"),
    validation = Rule::new("!has(self.deadLetter) || !has(self.deadLetter.strategy) || self.deadLetter.strategy != 'at-least-once' || (!has(self.limit) || self.limit.overflow == 'reject-publish') && (!has(self.queues.type) || self.queues.type == 'quorum')")
        .message("at-least-once needs quorum queues and, with a limit, overflow: reject-publish"),
    validation = Rule::new("!has(self.retry) || has(self.queues.names) && has(self.deadLetter) && has(self.deadLetter.create) && self.deadLetter.create")
        .message("retry needs queues.names and deadLetter.create: true"),
    validation = Rule::new("!has(self.retry) || !has(self.deadLetter) || !has(self.deadLetter.routingKey)")
        .message("a retried message keeps its own routing key: remove deadLetter.routingKey")
)]
pub struct FlowExpirationSpec {
    /// The broker. Cannot be changed.
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot be changed: create a new flow for the other broker"))]
    pub rabbitmq_cluster_reference: ClusterReference,

    /// The virtual host. Cannot be changed.
    #[serde(default = "default_vhost")]
    #[schemars(length(min = 1, max = 255))]
    #[x_kube(
        validation = Rule::new("self == oldSelf").message("cannot be changed: create a new flow for the other vhost"),
        validation = Rule::new("self != '.' && self != '..'").message("cannot be written in a management API URL: use another vhost")
    )]
    pub vhost: String,

    /// The queues of the flow. Streams are never taken.
    pub queues: Queues,

    /// How long a message may wait: a duration with a unit (500ms, 30s, 1h30m, 7d), or `never`,
    /// which removes an inherited TTL and reports whatever can still expire the messages.
    #[serde(rename = "messageTTL", skip_serializing_if = "Option::is_none")]
    pub message_ttl: Option<TtlText>,

    /// Deletes a queue that has had no consumer for this long, with its messages. They are never
    /// dead-lettered, so `discard` must list `unused_queue`.
    #[serde(rename = "unusedQueueTTL", skip_serializing_if = "Option::is_none")]
    #[x_kube(validation = Rule::new("type(self) != string || self.matches('[1-9]')").message("must be longer than zero"))]
    pub unused_queue_ttl: Option<DurationText>,

    /// How long each queue may grow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,

    /// How often a message may be redelivered before it dies. Quorum queues only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1_000_000_000))]
    pub delivery_limit: Option<i32>,

    /// Where dead messages go. Without it, each queue's own arguments or an inherited policy must
    /// give the route, or `discard` must list the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<DeadLetter>,

    /// Returns a rejected message to its queue after each delay, then parks it in
    /// `deadLetter.queue`. Needs `queues.names` and `deadLetter.create`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,

    /// The safety net, on by default: dead letters that the route stops taking go to the queue
    /// `flowexp.rescue`, and the TTL and limits stay. With `false` those are withdrawn instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rescue: Option<bool>,

    /// Tries each new spec on a staging broker, with real messages, before it reaches the real one.
    /// An edit that only raises or removes a TTL or limit is not rehearsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,

    /// Policy keys that have nothing to do with expiry, such as `consumer-timeout`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "any_map")]
    pub extra_definition: BTreeMap<String, serde_json::Value>,

    /// The causes of death whose messages may be lost, and so need no route.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10))]
    pub discard: Vec<Cause>,

    /// The policy priority. The default is 200 with `queues.names` and 100 with `queues.pattern`.
    /// A higher flow replaces only the settings that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    // The API server does not hold a number to its format, and one past i32 could not be read.
    #[schemars(range(min = -1_000_000_000, max = 1_000_000_000))]
    pub priority: Option<i32>,

    /// Leaves the flow's settings on the broker as they are, even if its route breaks, and keeps
    /// reporting. Deletion overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,

    /// Whether deleting the flow takes its settings off the broker (`delete`, the default) or
    /// leaves them there, unchecked (`retain`).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
}

fn default_vhost() -> String {
    "/".into()
}

fn any_map(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "maxProperties": 32, "x-kubernetes-preserve-unknown-fields": true })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.name) != has(self.connectionSecret)").message("set exactly one of name and connectionSecret"))]
pub struct ClusterReference {
    /// The name of a RabbitmqCluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: Option<String>,

    /// A Secret with `uri`, `username` and `password`, and optionally `ca.crt`, `tls.crt`,
    /// `tls.key`, `serverName` and `amqpUri`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection_secret: Option<SecretReference>,

    /// The namespace of either; the flow's own by default. An object in another one must list the
    /// flow's in its annotation `rabbitmq.com/topology-allowed-namespaces`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(OBJECT_NAME))]
    pub namespace: Option<String>,
}

const OBJECT_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretReference {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.names) != has(self.pattern)").message("set exactly one of names and pattern"))]
pub struct Queues {
    /// Exact queue names, at most 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1000), inner(length(min = 1, max = 255)))]
    pub names: Option<Vec<String>>,

    /// A PCRE pattern, unanchored as in RabbitMQ: start it with `^` to match a prefix. It never
    /// takes the flow's own `deadLetter.queue`, nor a queue whose name starts with `flowexp.`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 900))]
    pub pattern: Option<String>,

    /// A PCRE pattern for queues to leave out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 900))]
    pub exclude: Option<String>,

    /// Takes only queues of this type.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<QueueKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QueueKind {
    Classic,
    Quorum,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.messages) || has(self.bytes)").message("set messages, bytes or both"))]
pub struct Limit {
    /// The most messages that may be ready in a queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub messages: Option<i64>,

    /// The most bytes that their bodies may take, such as 500Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<QuantityText>,

    /// What a full queue does: `drop-head` kills its oldest message, `reject-publish` refuses the
    /// new one, `reject-publish-dlx` (classic only) refuses and dead-letters it. A classic queue
    /// can kill under `reject-publish` too, at a broker restart, so it needs a route or `discard`.
    pub overflow: Overflow,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.create) || !self.create || has(self.queue)").message("create needs queue: the name of the queue to declare"))]
pub struct DeadLetter {
    /// The dead-letter exchange. "" is the default exchange.
    #[schemars(length(max = 255))]
    pub exchange: String,

    /// Replaces the routing key of dead letters. Without it each keeps its own, and every key
    /// that can enter a queue must have a route.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255))]
    pub routing_key: Option<String>,

    /// The queue in which dead letters must arrive. Without it any queue will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub queue: Option<String>,

    /// Declares whichever is missing of a topic exchange, a quorum queue and their binding. None
    /// of them is ever replaced or deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub create: Option<bool>,

    /// Under `at-least-once` a quorum queue holds dead letters until they are delivered. It is the
    /// default wherever it does not change what happens on overflow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Retry {
    /// One to ten durations with units, such as [10s, 1m, 10m].
    #[schemars(schema_with = "super::scalars::delays")]
    pub delays: Vec<DurationText>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rehearsal {
    /// The staging broker. Its user must be an administrator, to create a scratch vhost.
    pub rabbitmq_cluster_reference: ClusterReference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeletionPolicy {
    Delete,
    Retain,
}
