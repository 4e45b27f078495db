//! The status. It holds nothing that changes with traffic or with temporary queues.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::FlowExpirationSpec;
use crate::{
    model::{Reason, Severity},
    plan::State,
};

/// What the operator last found, and what it has put in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlowExpirationStatus {
    /// The generation of the spec that this status describes; -1 before the first.
    pub observed_generation: i64,

    /// Validated, DeadLetterVerified, Rehearsed, PolicyApplied and Ready; Reconciling or Stalled
    /// while true.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "readable_items")]
    pub conditions: Vec<Condition>,

    /// How many queues the flow takes, not counting exclusive and auto-delete ones.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    pub matched_queues: Option<i64>,

    /// `Rescuing`, `Diverted` or `Withdrawn` while a route is broken, `Lifted` during a lift, and
    /// absent while the broker has just what the spec says.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    #[schemars(with = "Option<String>")]
    pub state: Option<State>,

    /// The message TTLs that its queues have on the broker, in short.
    #[serde(rename = "messageTTL")]
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    pub message_ttl: Option<String>,

    /// The limits that its queues have on the broker, in short.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    pub limit: Option<String>,

    /// The proven route of dead letters, from exchange to queues.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    pub route: Option<String>,

    /// The first 20 policies on the broker in which the flow has members.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "readable_items")]
    pub policies: Vec<String>,

    /// The first 20 queues that the flow takes.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "readable_items")]
    pub queues: Vec<QueueStatus>,

    /// The first 20 findings, the worst first.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "readable_items")]
    pub findings: Vec<StatusFinding>,

    /// While approval is needed: the value for the annotation `flowexp.io/approve`.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    pub approval_token: Option<String>,

    /// The last spec that was accepted. It stays in force while an edit is refused.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    #[schemars(schema_with = "any_object")]
    pub applied_spec: Option<Box<FlowExpirationSpec>>,
}

/// A newer release may have written the status. What this one cannot read is left out, since a flow
/// that failed to parse would go unwatched.
fn if_readable<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(from)?).ok())
}

fn readable_items<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    let items: Vec<Value> = if_readable(from)?.unwrap_or_default();
    Ok(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect())
}

/// The spec was checked when it was written; checking its copy would slow every status write.
fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

impl FlowExpirationStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    #[schemars(with = "String")]
    pub kind: ConditionType,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in one word.
    pub reason: String,
    /// Why, with the objects concerned and the fix.
    pub message: String,
    /// The generation of the spec that it describes.
    pub observed_generation: i64,
    /// When its status last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: jiff::Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionType {
    Validated,
    DeadLetterVerified,
    Rehearsed,
    PolicyApplied,
    Ready,
    Reconciling,
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueStatus {
    /// The queue's name.
    pub name: String,
    /// `classic` or `quorum`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The policy that the broker applies to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct StatusFinding {
    /// An error makes the flow not Ready; a warning or a note does not.
    pub severity: Severity,
    /// What was found, in one word.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// The queue concerned, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// What was found, with the objects concerned and the fix.
    pub message: String,
}
