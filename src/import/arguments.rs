//! A flow for each set of queues whose own arguments put the same settings in effect.

use std::collections::BTreeMap;

use super::{
    Draft,
    draft::{Translation, expiry_comment},
};
use crate::{
    api::Queues,
    model::{Definition, EffectivePolicy, Policy, QueueType, Setting, Settings, Source, key},
    plan::OWNER_ARGUMENT,
};

/// The CRD's limit on `queues.names`.
const MAX_NAMES: usize = 1000;

pub fn draft(effective_policies: &[EffectivePolicy], priority: i32) -> Vec<Draft> {
    let mut groups = BTreeMap::new();
    for EffectivePolicy { queue, settings, .. } in
        effective_policies.iter().filter(|effective| is_free(effective))
    {
        let definition = by_arguments(settings);
        let identity = (queue.kind, serde_json::json!(definition).to_string());
        groups.entry(identity).or_insert((definition, Vec::new())).1.push(queue.name.clone());
    }
    let mut drafts = Vec::new();
    for ((kind, _), (definition, mut names)) in groups {
        names.sort_unstable();
        for names in names.chunks(MAX_NAMES) {
            let queues = Queues { names: Some(names.to_vec()), ..Queues::default() };
            let translation = Translation::of(&definition, Some(kind), queues);
            if translation.sets_something() {
                let origin = "From queue arguments, which go on winning where they are lower, and \
                              for the route, until the queues are declared without them.";
                let comments = [origin.into()].into_iter().chain(expiry_comment(&definition));
                let (name, mut spec) = (names[0].clone(), translation.spec);
                spec.priority = Some(priority.max(200));
                drafts.push(Draft {
                    name,
                    spec,
                    policy: None,
                    comments: comments.collect(),
                    refused: false,
                });
            }
        }
    }
    drafts.sort_by(|a, b| a.name.cmp(&b.name));
    drafts
}

/// Whether it lasts, and flowexp has nothing to do with it yet.
fn is_free(effective: &EffectivePolicy) -> bool {
    let queue = effective.queue;
    QueueType::EXPIRING.contains(&queue.kind)
        && !queue.temporary
        && !queue.arguments.contains_key(OWNER_ARGUMENT)
        && !effective.policy().is_some_and(Policy::is_managed)
}

/// The values in effect of each block of keys in which an argument has its way.
fn by_arguments(settings: &Settings) -> Definition {
    fn own<T>(setting: Option<&Setting<T>>) -> bool {
        setting.is_some_and(|setting| setting.source == Source::Argument)
    }
    let mut definition = Definition::default();
    for (key, ttl) in [(key::MESSAGE_TTL, settings.message_ttl), (key::EXPIRES, settings.expires)] {
        definition.assign(key, ttl.filter(|ttl| own(Some(ttl))).map(|ttl| ttl.value.0));
    }
    let deliveries = settings.delivery_limit.filter(|limit| own(Some(limit)));
    definition.assign(key::DELIVERY_LIMIT, deliveries.map(|limit| limit.value));
    if own(settings.max_length.as_ref())
        || own(settings.max_bytes.as_ref())
        || own(Some(&settings.overflow))
    {
        definition.assign(key::MAX_LENGTH, settings.max_length.map(|limit| limit.value));
        definition.assign(key::MAX_BYTES, settings.max_bytes.map(|limit| limit.value));
        definition.set(key::OVERFLOW, settings.overflow.value.to_string());
    }
    if own(settings.dead_letter_exchange.as_ref()) || own(settings.dead_letter_routing_key.as_ref())
    {
        definition.assign(key::DEAD_LETTER_EXCHANGE, settings.exchange());
        definition.assign(key::DEAD_LETTER_ROUTING_KEY, settings.routing_key());
        if settings.at_least_once {
            definition.set(key::DEAD_LETTER_STRATEGY, "at-least-once");
            definition.set(key::OVERFLOW, settings.overflow.value.to_string());
        }
    }
    definition
}
