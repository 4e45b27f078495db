//! Queue arguments that do not do what they seem to.

use super::Log;
use crate::model::{
    EffectivePolicy, Overflow, QueueType, Reason,
    Severity::{Note, Warning},
    Source, Version, closest, key,
};

const NUMBERS: [&str; 5] =
    ["x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-delivery-limit"];
const TEXTS: [&str; 4] =
    ["x-overflow", "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy"];

/// Other brokers' names, and plausible guesses.
const MISNOMERS: [(&[&str], &str); 6] = [
    (&["x-max-delivery-count", "x-max-deliveries", "x-delivery-count"], "x-delivery-limit"),
    (&["x-ttl", "ttl", "x-expiration", "expiration", "x-message-expiration"], "x-message-ttl"),
    (&["x-queue-ttl", "x-expiry"], "x-expires"),
    (&["x-max-size", "x-max-messages"], "x-max-length"),
    (&["x-dlx", "x-dead-letter-queue"], "x-dead-letter-exchange"),
    (&["x-dead-letter-key", "x-dlx-routing-key"], "x-dead-letter-routing-key"),
];

pub fn check(log: &mut Log, version: Version, effective: &EffectivePolicy) {
    let (queue, settings) = (effective.queue, &effective.settings);
    if queue.kind == QueueType::Other {
        let message = "its type is not classic, quorum or stream, so it is not audited";
        log.on(queue, Note, Reason::UnsupportedSetting, message.into());
    }
    if !QueueType::EXPIRING.contains(&queue.kind) {
        return;
    }
    let mut ineffective = |message| log.on(queue, Warning, Reason::IneffectiveArgument, message);
    for (name, value) in queue.arguments.iter() {
        let name = name.as_str();
        if NUMBERS.contains(&name) && !value.is_i64() {
            ineffective(format!("{name} is {value}, and must be a whole number without quotes"));
        } else if name == "x-delivery-limit" && queue.kind == QueueType::Classic {
            ineffective(format!("a classic queue has no {name}: make it a quorum queue"));
        } else if let Some(meant) = meant_by(name) {
            ineffective(format!("the broker ignores the argument {name:?}: write {meant}"));
        }
    }
    if settings.routing_key().is_some() && settings.exchange().is_none() {
        ineffective("a dead-letter routing key does nothing alone: set the exchange too".into());
    }
    if queue.kind != QueueType::Quorum {
        return;
    }

    let by_policy = |key| effective.policy().and_then(|policy| policy.definition.text(key));
    let by_argument = |key| queue.arguments.text(&format!("x-{key}"));
    let strategy = by_argument(key::DEAD_LETTER_STRATEGY).or(by_policy(key::DEAD_LETTER_STRATEGY));
    if strategy == Some("at-least-once") && !settings.at_least_once {
        ineffective(
            "at-least-once is asked for, and is not in effect: it needs a dead-letter exchange \
             and overflow: reject-publish"
                .into(),
        );
    }
    let overflow = by_policy(key::OVERFLOW).or(by_argument(key::OVERFLOW));
    if overflow == Some(Overflow::RejectPublishDlx.into()) && settings.evicts() {
        let message = "a quorum queue treats reject-publish-dlx as drop-head: use reject-publish";
        log.on(queue, Warning, Reason::UnsupportedSetting, message.into());
    }
    if queue.arguments.number("x-delivery-limit").is_some_and(i64::is_negative)
        && settings.delivery_limit.is_some_and(|limit| limit.source == Source::Argument)
    {
        let message = format!(
            "on RabbitMQ {version} a negative x-delivery-limit kills a message at its first \
             return: declare the queue without it"
        );
        log.on(queue, Warning, Reason::UnsupportedSetting, message);
    }
}

/// The argument that `name` is a mistake for.
fn meant_by(name: &str) -> Option<&'static str> {
    let mut known = NUMBERS.into_iter().chain(TEXTS);
    if name == "x-queue-type" || known.clone().any(|known| known == name) {
        return None;
    }
    let misnomer = MISNOMERS.iter().find(|(names, _)| names.contains(&name));
    misnomer.map(|(_, meant)| *meant).or_else(|| closest(name, &mut known))
}
