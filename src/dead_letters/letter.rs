//! One dead letter, as it is shown.

use jiff::Timestamp;
use lapin::{
    message::Delivery,
    types::{AMQPValue, FieldTable, ShortString},
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Death, History, history::is_bookkeeping};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Letter {
    /// The head of the queue is 1.
    pub position: u64,
    pub origin: Option<String>,
    pub reason: Option<String>,
    pub died: Option<Timestamp>,
    /// The one that it had in its origin.
    pub routing_key: String,
    pub message_id: Option<String>,
    pub content_type: Option<String>,
    pub bytes: usize,
    /// The oldest first.
    pub history: Vec<Death>,
    pub last_death: Option<Death>,
    pub malformed: bool,
    /// The application's own. Like the body, they are there only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Body>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Body {
    Text(String),
    /// It is not UTF-8.
    Hex(String),
}

impl Letter {
    pub fn new(position: u64, message: &Delivery, history: History, with_content: bool) -> Self {
        let properties = &message.properties;
        let text = |property: &Option<ShortString>| property.as_ref().map(ToString::to_string);
        Self {
            position,
            origin: history.origin().map(String::from),
            reason: history.reason().map(String::from),
            died: history.died(),
            routing_key: history.original_key().unwrap_or(message.routing_key.as_str()).into(),
            message_id: text(properties.message_id()),
            content_type: text(properties.content_type()),
            bytes: message.data.len(),
            headers: with_content.then(|| table_to_json(&own_headers(message))),
            body: with_content.then(|| Body::new(&message.data)),
            last_death: history.last,
            malformed: history.malformed,
            history: history.deaths,
        }
    }
}

impl Body {
    fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Hex(hex(bytes)), |text| Self::Text(text.into()))
    }
}

/// The headers that the application set.
pub fn own_headers(message: &Delivery) -> FieldTable {
    headers_without(message, is_bookkeeping)
}

pub fn headers_without(message: &Delivery, is_dropped: impl Fn(&str) -> bool) -> FieldTable {
    let all = message.properties.headers().iter().flatten();
    let kept = all.filter(|(name, _)| !is_dropped(name.as_str()));
    let kept: std::collections::BTreeMap<_, _> =
        kept.map(|(k, v)| (k.clone(), v.clone())).collect();
    kept.into()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn table_to_json(table: &FieldTable) -> Map<String, Value> {
    table.into_iter().map(|(name, value)| (name.to_string(), to_json(value))).collect()
}

fn to_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::FieldTable(table) => table_to_json(table).into(),
        AMQPValue::FieldArray(items) => items.into_iter().map(to_json).collect(),
        AMQPValue::LongString(text) => text.to_string().into(),
        AMQPValue::ByteArray(bytes) => hex(bytes.as_slice()).into(),
        // serde wraps each of the others in an object that names its type.
        scalar => json!(scalar).as_object().and_then(|it| it.values().next().cloned()).into(),
    }
}
