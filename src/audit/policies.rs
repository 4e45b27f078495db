//! Policies that do not apply where, or as, their authors think.

use serde_json::Value;

use super::Log;
use crate::model::{
    EffectivePolicy, Millis, NameIndex, Policy, QueueType, Reason, Setting,
    Severity::{Error, Note, Warning},
    Snapshot, Source, key, listed,
};

pub fn check(log: &mut Log, snapshot: &Snapshot, effective_policies: &[EffectivePolicy]) {
    skipped(log, snapshot, effective_policies);
    for effective in
        effective_policies.iter().filter(|s| QueueType::EXPIRING.contains(&s.queue.kind))
    {
        if let Some(message) = tie(effective.tied()) {
            log.on(effective.queue, Warning, Reason::PolicyTie, message);
        }
        for effective in
            [effective.clone()].into_iter().chain(effective.alternatives(snapshot.version))
        {
            shadowed(log, &effective);
            overridden(log, &effective);
        }
    }
}

/// What to say of policies of one priority, if it matters which of them wins.
pub fn tie(tied: &[&Policy]) -> Option<String> {
    let first = tied.first()?;
    tied.iter().find(|other| other.definition != first.definition)?;
    let mut names: Vec<_> = tied.iter().map(|policy| format!("{:?}", policy.name)).collect();
    names.sort_unstable();
    Some(format!(
        "the policies {} match at the same priority {}, and the broker applies any one of them: \
         give them different priorities",
        listed(names),
        first.priority
    ))
}

fn shadowed(log: &mut Log, effective: &EffectivePolicy) {
    // A flow carries over whatever it does not mean to take away.
    let Some(winner) = effective.policy().filter(|policy| !policy.is_managed()) else { return };
    let Some(hidden) = effective.policies.get(effective.tied().len()) else { return };
    let arguments = &effective.queue.arguments;
    let lost = hidden.definition.keys().filter(|key| {
        !winner.definition.contains_key(*key) && !arguments.contains_key(&format!("x-{key}"))
    });
    let lost = listed(lost);
    if !lost.is_empty() {
        let message = format!(
            "the policy {:?} (priority {}) hides {:?} (priority {}), so it does not get {lost}: \
             only one policy applies, so copy into the first what it needs",
            winner.name, winner.priority, hidden.name, hidden.priority
        );
        log.on(effective.queue, Warning, Reason::Shadowed, message);
    }
}

fn skipped(log: &mut Log, snapshot: &Snapshot, effective_policies: &[EffectivePolicy]) {
    let names = NameIndex::new(snapshot.queues.iter().map(|queue| queue.name.as_str()));
    let own = snapshot.policies.iter().map(|policy| (Source::Policy, policy));
    let operators = snapshot.operator_policies.iter().map(|p| (Source::OperatorPolicy, p));
    for (sort, policy) in own.chain(operators) {
        for kind in QueueType::EXPIRING.into_iter().filter(|kind| policy.apply_to.includes(*kind)) {
            let Some(unsupported) = policy.unsupported_key(kind, snapshot.version) else {
                continue;
            };
            let mut usable =
                policy.definition.keys().filter(|k| kind.supports(k, snapshot.version));
            // One that holds nothing for this type was not meant for it.
            if !usable.any(|key| key::concerns_expiry(key)) {
                continue;
            }
            let message = format!(
                "the broker skips the whole {sort} {:?} on {kind} queues, which do not support its \
                 {unsupported}: split it by queue type with apply-to",
                policy.name
            );
            let would_win = |effective: &&EffectivePolicy| {
                let winner = if sort == Source::Policy {
                    effective.policy()
                } else {
                    effective.operator_policy
                };
                effective.queue.kind == kind && winner.is_none_or(|w| w.priority <= policy.priority)
            };
            let matched = policy.select(&names).into_iter().map(|at| &effective_policies[at]);
            let affected: Vec<_> = matched.filter(would_win).collect();
            for effective in &affected {
                log.on(effective.queue, Warning, Reason::PolicySkipped, message.clone());
            }
            if affected.is_empty() {
                log.tell(Note, Reason::PolicySkipped, message);
            }
        }
    }
}

fn overridden(log: &mut Log, effective: &EffectivePolicy) {
    fn entry<T>(set: Option<Setting<T>>, json: impl Fn(T) -> Value) -> Option<(Value, Source)> {
        set.map(|set| (json(set.value), set.source))
    }
    let settings = &effective.settings;
    let millis = |ttl: Millis| ttl.0.into();
    if let Some(ttl) = settings.message_ttl.filter(|ttl| ttl.value > Millis::MAX) {
        let message = format!(
            "its TTL of {} (by {}) is over the 10 years that the broker can count, and can crash \
             the queue: lower it",
            ttl.value,
            effective.origin(ttl.source)
        );
        log.on(effective.queue, Error, Reason::UnsupportedSetting, message);
    }
    if effective.policy().or(effective.operator_policy).is_none() {
        return;
    }
    let in_effect = [
        (key::MESSAGE_TTL, entry(settings.message_ttl, millis)),
        (key::EXPIRES, entry(settings.expires, millis)),
        (key::MAX_LENGTH, entry(settings.max_length, Value::from)),
        (key::MAX_BYTES, entry(settings.max_bytes, Value::from)),
        (key::OVERFLOW, entry(Some(settings.overflow), |overflow| overflow.to_string().into())),
        (key::DELIVERY_LIMIT, entry(settings.delivery_limit, Value::from)),
        (key::DEAD_LETTER_EXCHANGE, entry(settings.dead_letter_exchange.clone(), Value::from)),
        (
            key::DEAD_LETTER_ROUTING_KEY,
            entry(settings.dead_letter_routing_key.clone(), Value::from),
        ),
    ];
    for (key, effect) in in_effect {
        let Some((value, source)) = effect else { continue };
        let by_policy = effective.policy().and_then(|p| p.definition.get(key));
        let by_policy = by_policy.map(|asked| (asked, Source::Policy));
        let by_argument =
            || Some((effective.queue.arguments.get(&format!("x-{key}"))?, Source::Argument));
        let (asked, reason, fix) = match source {
            Source::Argument => {
                (by_policy, Reason::OverriddenByArgument, "declare the queue without it")
            }
            Source::OperatorPolicy => (
                by_policy.or_else(by_argument),
                Reason::OverriddenByOperatorPolicy,
                "ask the broker's administrator to change it",
            ),
            Source::Policy | Source::Default => continue,
        };
        if let Some((asked, asker)) = asked.filter(|(asked, _)| **asked != value) {
            let [asker, winner] = [asker, source].map(|source| effective.origin(source));
            let message = format!(
                "{asker} sets {key} to {asked}, but {winner} puts {value} in effect: {fix}"
            );
            log.on(effective.queue, Warning, reason, message);
        }
    }
}
