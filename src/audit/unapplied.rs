//! What can be said of objects that reach no queue of the source. None of it is an error.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{Gap, Log, Topology, policies::tie};
use crate::model::{
    DestinationType, EffectivePolicy, Pattern, Policy, Prover, Queue, QueueType, Reason, Settings,
    Severity::Warning, key, listed, rank, winners,
};

/// With more policies than this, no names are made up to look for ties.
const MAX_PAIRED: usize = 40;

pub fn check(
    log: &mut Log,
    topology: &Topology,
    prover: Prover,
    effective_policies: &[EffectivePolicy],
) {
    let matching = effective_policies.iter().flat_map(|effective| &effective.policies);
    let matching: HashSet<_> = matching.map(|policy| &policy.name).collect();
    for policy in &topology.snapshot.policies {
        if let Some(problem) = refusal(policy) {
            let message = format!("the broker refuses the policy {:?}: {problem}", policy.name);
            log.tell(Warning, Reason::InvalidSpec, message);
        } else if !matching.contains(&policy.name) && !policy.is_managed() {
            future_losses(log, topology, prover, policy);
        }
    }
    if topology.gaps.contains(&Gap::Queues) {
        future_ties(log, topology);
    } else {
        dangling_bindings(log, topology, prover);
    }
}

fn refusal(policy: &Policy) -> Option<String> {
    if let Err(error) = Pattern::new(&policy.pattern) {
        return Some(format!("its pattern {error}"));
    }
    policy.definition.iter().find_map(|(name, value)| match name.strip_prefix("x-") {
        Some(key) => Some(format!("{name:?} is a queue argument, so write {key:?}")),
        None if name == "max-priority" => Some("max-priority can only be a queue argument".into()),
        None if key::concerns_expiry(name) && !key::ROUTE.contains(&name.as_str()) => {
            let sound = name == key::OVERFLOW || value.is_i64();
            (!sound).then(|| format!("{name} must be a whole number without quotes"))
        }
        None => None,
    })
}

fn future_losses(log: &mut Log, topology: &Topology, prover: Prover, policy: &Policy) {
    let version = topology.snapshot.version;
    let Some(kind) = QueueType::EXPIRING.into_iter().find(|kind| policy.suits(*kind, version))
    else {
        return;
    };
    let settings = Settings::of(&Queue::new("", kind), version, Some(&policy.definition), None);
    let subject = format!("a queue that gets the policy {:?}", policy.name);
    let killers = [key::MESSAGE_TTL, key::MAX_LENGTH, key::MAX_BYTES, key::DELIVERY_LIMIT];
    let killers = killers.into_iter().filter(|key| policy.definition.number(key) >= Some(0));
    let killers = listed(killers);

    match settings.exchange() {
        None if killers.is_empty() => {}
        None => {
            let message = format!(
                "{subject} loses messages by its {killers}, unless the queue names a dead-letter \
                 exchange itself: add one to the policy, unless that is meant"
            );
            log.tell(Warning, Reason::NoDeadLetterExchange, message);
        }
        Some(exchange) if !prover.router.has_exchange(exchange) => {
            let message = format!(
                "{subject} loses its dead letters while the exchange {exchange:?} is absent, and \
                 the source does not declare it: declare it and bind a queue"
            );
            log.tell(Warning, Reason::DeadLetterExchangeMissing, message);
        }
        Some(exchange) => {
            let proof = prover.prove_exchange(exchange, settings.routing_key(), None);
            if let Some(failure) = proof.err().filter(|failure| !topology.hides(failure.reason())) {
                let message = format!("{subject} loses its dead letters, as {failure}");
                log.tell(Warning, failure.reason(), message);
            }
        }
    }
    if let Some(expires) = settings.expires {
        let message = format!(
            "{subject} is deleted with its messages after {} unused, and they are never \
             dead-lettered: use a message TTL instead, unless that is meant",
            expires.value
        );
        log.tell(Warning, Reason::QueueExpiryDiscards, message);
    }
}

/// Makes up names from the words of two patterns, and sees whether both match.
fn future_ties(log: &mut Log, topology: &Topology) {
    let snapshot = &topology.snapshot;
    let policies = &snapshot.policies;
    if policies.len() > MAX_PAIRED {
        return;
    }
    let word = |policy: &Policy| {
        let text = policy.pattern.replace(r"\.", ".");
        let plain = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let mut words = text.split(|c| !plain(c)).map(|word| word.trim_matches('.'));
        words.find(|word| !word.is_empty()).unwrap_or("any").to_owned()
    };
    let mut names = BTreeSet::new();
    for (a, b) in policies.iter().flat_map(|a| policies.iter().map(move |b| (a, b))) {
        // Two names at the start of one queue's would be a queue that nobody declares.
        let anywhere = b.pattern.starts_with(".*") || word(a).starts_with(&word(b));
        if a.name != b.name && a.priority == b.priority && anywhere {
            names.insert(format!("{}.{}", word(a), word(b)));
        }
    }
    let queues: Vec<_> =
        names.into_iter().map(|name| Queue::new(name, QueueType::Classic)).collect();
    let queues: Vec<_> = queues.iter().collect();
    let mut ties = BTreeMap::new();
    for (ranked, queue) in rank(policies, &queues, snapshot.version).iter().zip(&queues) {
        let tied = tie(winners(ranked, |policy| policy.priority));
        tied.map(|message| ties.entry(message).or_insert(&queue.name));
    }
    for (message, name) in ties {
        log.tell(Warning, Reason::PolicyTie, format!("on a queue such as {name:?}, {message}"));
    }
}

fn dangling_bindings(log: &mut Log, topology: &Topology, prover: Prover) {
    let lacks =
        |name: &str| !topology.gaps.contains(&Gap::Exchanges) && !prover.router.has_exchange(name);
    let mut missing = BTreeMap::<_, usize>::new();
    for binding in &topology.snapshot.bindings {
        let (source, destination) = (&binding.source, &binding.destination);
        let end = match binding.destination_type {
            // The broker has exchanges of its own, and exports none of them.
            _ if lacks(source) && !source.starts_with("amq.") => ("exchange", source),
            DestinationType::Queue if prover.router.queue(destination).is_none() => {
                ("queue", destination)
            }
            DestinationType::Exchange if lacks(destination) => ("exchange", destination),
            _ => continue,
        };
        // A live queue that was declared while the broker was being read is no fault.
        if !end.1.starts_with("amq.gen-") {
            *missing.entry(end).or_default() += 1;
        }
    }
    for ((kind, name), bindings) in missing {
        let message = format!(
            "the {kind} {name:?} is not declared, so the broker refuses the bindings that name it \
             ({bindings}): declare it, or remove them"
        );
        log.tell(Warning, Reason::InvalidSpec, message);
    }
}
