//! What the broker has for a flow, in the few words that fit a column.

use jiff::Timestamp;

use super::{FlowExpiration, FlowExpirationStatus};
use crate::{
    model::RESCUE_QUEUE,
    plan::{Lift, State, Verdict},
};

/// How many different values a column lists.
const LISTED: usize = 2;

pub fn show(status: &mut FlowExpirationStatus, verdict: &Verdict) {
    let (load, spec) = (&verdict.load, status.applied_spec.as_deref());
    status.state = load.state;
    status.route = match (&verdict.route, load.state) {
        (_, Some(State::Diverted)) | (None, Some(State::Rescuing)) => Some(RESCUE_QUEUE.into()),
        (route, _) => route.as_ref().map(ToString::to_string),
    };

    let asked = spec.and_then(|spec| spec.message_ttl.as_ref()).map(|ttl| ttl.0.clone());
    let absent = if asked.as_deref() == Some("never") { "never" } else { "none" };
    let ttls = load.ttls.iter().map(|ttl| ttl.map(|ttl| ttl.to_string()));
    status.message_ttl = column(ttls.collect(), asked, absent);

    let asked = spec.and_then(|spec| spec.limit.as_ref()).and(load.limit);
    let asked = asked.and_then(|it| limit([it.messages, it.bytes]));
    let is_asked = spec.is_some_and(|spec| spec.limit.is_some());
    let limits = load.limits.iter().copied().map(limit);
    status.limit = column(limits.collect(), is_asked.then(|| asked.unwrap_or_default()), "none");
}

/// The values of its queues, or with no queue the one that they will get.
fn column(values: Vec<Option<String>>, asked: Option<String>, absent: &str) -> Option<String> {
    if values.is_empty() || asked.is_none() && values == [None] {
        return asked;
    }
    let shown = values.iter().rev().take(LISTED).map(|value| value.as_deref().unwrap_or(absent));
    Some(Vec::from_iter(shown.chain((values.len() > LISTED).then_some("…"))).join(","))
}

fn limit([messages, bytes]: [Option<u64>; 2]) -> Option<String> {
    let parts =
        Vec::from_iter(messages.map(|it| it.to_string()).into_iter().chain(bytes.map(size)));
    (!parts.is_empty()).then(|| parts.join("/"))
}

/// In the largest unit that gives a whole number.
fn size(bytes: u64) -> String {
    let units = [
        ("Gi", 1 << 30),
        ("G", 1_000_000_000),
        ("Mi", 1 << 20),
        ("M", 1_000_000),
        ("Ki", 1 << 10),
        ("k", 1_000),
    ];
    let (unit, factor) = units
        .into_iter()
        .find(|(_, factor)| bytes >= *factor && bytes.is_multiple_of(*factor))
        .unwrap_or(("", 1));
    format!("{}{unit}B", bytes / factor)
}

/// A sentence for conditions and Events.
pub fn explain(state: State, resource: &FlowExpiration) -> String {
    match (state, resource.lift(Timestamp::now()), resource.lifted_until()) {
        (State::Rescuing, ..) => {
            format!("Until the route is back, the safety net puts dead letters in {RESCUE_QUEUE}")
        }
        (State::Diverted, ..) => {
            format!("Until the route is back, dead letters are diverted to {RESCUE_QUEUE}")
        }
        (State::Withdrawn, ..) => {
            "Until the route is back, the settings that would kill messages are withdrawn".into()
        }
        (State::Lifted, Some(Lift::InForce), Some(Ok(until))) => {
            format!("Its TTL and limits are lifted until {until}")
        }
        (State::Lifted, ..) => {
            "The lift is over, and the limit stays off a queue that has outgrown it".into()
        }
    }
}
