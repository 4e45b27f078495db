//! A flow for each policy.
//!
//! A queue gets one policy, but layers all its flows. So each flow leaves out what a higher policy
//! takes, and all of them rank above the old policies, in the old order.

use super::{
    Draft, Import, Retirement,
    draft::{Translation, expiry_comment},
};
use crate::{
    api::Queues,
    model::{
        ApplyTo, EffectivePolicy, Overflow, Pattern, Policy, QueueType, Snapshot, Version, key,
        listed,
    },
};

struct Old<'a> {
    policy: &'a Policy,
    pattern: Pattern,
    kinds: Vec<QueueType>,
}

impl Old<'_> {
    fn may_overlap(&self, other: &Self) -> bool {
        let (own, theirs) = (self.pattern.prefix(), other.pattern.prefix());
        (own.starts_with(theirs) || theirs.starts_with(own))
            && self.kinds.iter().any(|kind| other.kinds.contains(kind))
    }
}

pub fn first_priority(snapshot: &Snapshot) -> i32 {
    let foreign = snapshot.policies.iter().filter(|policy| !policy.is_managed());
    foreign.map(|policy| (policy.priority.0 + 1.0) as i32).fold(100, i32::max)
}

pub fn draft<'a>(snapshot: &'a Snapshot, effective_policies: &[EffectivePolicy]) -> Import<'a> {
    let all = ranked(snapshot);
    let concerns_expiry = |old: &Old| old.policy.definition.keys().any(|k| key::concerns_expiry(k));
    // One that has nothing to do with expiry would be uncovered when a higher one is removed.
    let mut taken = vec![false; all.len()];
    for (at, old) in all.iter().enumerate().rev() {
        let mut higher = (at + 1..all.len()).filter(|&other| taken[other]);
        taken[at] = concerns_expiry(old) || higher.any(|other| all[other].may_overlap(old));
    }

    let mut import = Import { drafts: Vec::new(), old_policies: Vec::new() };
    let mut kept: Vec<&Old> = Vec::new();
    for (at, old) in all.iter().enumerate().filter(|(at, _)| taken[*at]) {
        let priority = first_priority(snapshot).saturating_add(import.old_policies.len() as i32);
        let higher: Vec<_> = all[at + 1..].iter().filter(|other| other.may_overlap(old)).collect();
        let mut left_over = Vec::new();
        for (kind, exclude) in parts(old, &higher) {
            let source = Some(old.policy.pattern.clone()).filter(|source| !source.is_empty());
            let pattern = source.or(Some(".*".into()));
            let queues = Queues { pattern, exclude, ..Queues::default() };
            let mut translation = Translation::of(&old.policy.definition, kind, queues);
            left_over.clone_from(&translation.left_over);
            translation.spec.priority = Some(priority);
            import.drafts.extend(translation.sets_something().then(|| flow_for(old, translation)));
        }
        let beneath = kept.iter().find(|lower| lower.may_overlap(old));
        let retirement = match beneath {
            _ if !left_over.is_empty() => {
                let choice = expiry_comment(&old.policy.definition).unwrap_or_default();
                Retirement::Keep(format!("no flow sets its {}. {choice}", listed(left_over)))
            }
            Some(lower) => {
                Retirement::Keep(format!("it hides {:?}, which stays", lower.policy.name))
            }
            None => retirement(old.policy, snapshot, effective_policies),
        };
        kept.extend(matches!(retirement, Retirement::Keep(_)).then_some(old));
        import.old_policies.push((old.policy, retirement));
    }
    import
}

/// The foreign policies that can apply to a classic or quorum queue, the lowest first.
fn ranked(snapshot: &Snapshot) -> Vec<Old<'_>> {
    let foreign = snapshot.policies.iter().filter(|policy| !policy.is_managed());
    let olds = foreign.filter_map(|policy| {
        let kinds = QueueType::EXPIRING.into_iter().filter(|k| policy.suits(*k, snapshot.version));
        Some(Old { policy, pattern: Pattern::new(&policy.pattern).ok()?, kinds: kinds.collect() })
    });
    let mut olds: Vec<_> = olds.filter(|old| !old.kinds.is_empty()).collect();
    olds.sort_by_key(|old| (old.policy.priority, std::cmp::Reverse(&old.policy.name)));
    olds
}

/// The queue type and `exclude` of each flow that the policy needs: one, unless the types differ.
fn parts(old: &Old, higher: &[&Old]) -> Vec<(Option<QueueType>, Option<String>)> {
    let for_kind = |kind: &QueueType| {
        let hiding: Vec<_> = higher.iter().filter(|other| other.kinds.contains(kind)).collect();
        if hiding.iter().any(|other| other.pattern.matches_all_from(old.pattern.prefix())) {
            return None;
        }
        // An inline option would reach into the alternatives after it.
        let patterns = hiding.iter().map(|other| match other.pattern.as_str() {
            source if source.contains("(?") => format!("(?:{source})"),
            source => source.into(),
        });
        Some((Some(*kind), Some(patterns.collect::<Vec<_>>().join("|")).filter(|p| !p.is_empty())))
    };
    let parts: Vec<_> = old.kinds.iter().filter_map(for_kind).collect();
    let overflow = old.policy.definition.text(key::OVERFLOW);
    match &parts[..] {
        [(_, a), (_, b)] if a == b && overflow != Some(Overflow::RejectPublishDlx.into()) => {
            vec![(None, a.clone())]
        }
        _ => parts,
    }
}

fn flow_for(old: &Old, translation: Translation) -> Draft {
    let Policy { name, priority, definition, .. } = old.policy;
    let mut comments = vec![format!("From the policy {name:?}, priority {priority}.")];
    if translation.spec.queues.exclude.is_some() {
        comments.push("queues.exclude holds the patterns of the policies that outrank it.".into());
    }
    comments.extend(expiry_comment(definition));
    let policy = Some(name.clone());
    Draft { name: name.clone(), spec: translation.spec, policy, comments, refused: false }
}

/// Whether anything but classic and quorum queues needs the policy.
fn retirement(
    policy: &Policy,
    snapshot: &Snapshot,
    effective_policies: &[EffectivePolicy],
) -> Retirement {
    let steers_exchanges = |policy: &Policy| {
        matches!(policy.apply_to, ApplyTo::All | ApplyTo::Exchanges)
            && (policy.definition.keys())
                .any(|name| name == key::ALTERNATE_EXCHANGE || name.starts_with("federation-"))
    };
    // Even with no key for exchanges, it hides a lower policy that has one.
    let mut lower = snapshot.policies.iter().filter(|other| other.priority <= policy.priority);
    let exchanges = policy.apply_to == ApplyTo::All && lower.any(steers_exchanges);
    let others = effective_policies.iter().filter(|s| !QueueType::EXPIRING.contains(&s.queue.kind));
    let streams = policy.suits(QueueType::Stream, Version::default())
        && others.filter_map(EffectivePolicy::policy).any(|winner| winner.name == policy.name);
    match (exchanges, streams) {
        (true, true) => Retirement::Keep("exchanges and streams get it too".into()),
        (true, false) => Retirement::Narrow(ApplyTo::Exchanges),
        (false, true) => Retirement::Narrow(ApplyTo::Streams),
        (false, false) => Retirement::Remove,
    }
}
