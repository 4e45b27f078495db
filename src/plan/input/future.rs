//! The queues that stand for all that a pattern will match one day.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::{
    queue::{Presence, QueueInput, Share},
    revision::Revision,
};
use crate::{
    model::{Pattern, Policy, Queue, QueueType, Snapshot},
    plan::{
        Include, Selector,
        encode::{MAX_PATTERN_BYTES, Member, Stored, Tag},
    },
};

/// A foreign policy under this many of a pattern's queues gets a cover of its own. For fewer,
/// members by name are cheaper, as they share policies with other flows.
const WORTH_COMBINING: usize = 8;
const MOST_COMBINED: usize = 3;

/// A future queue inherits only from what is sure to match it, whatever its name will be.
pub fn add_future<'a>(
    queues: &mut Vec<QueueInput<'a>>,
    snapshot: &'a Snapshot,
    stored: &'a Stored<'a>,
    revisions: &mut [Revision<'a>],
) {
    let version = snapshot.version;
    let (foreign, operator) = (broad(stored.foreign()), broad(&snapshot.operator_policies));
    let mut families: HashMap<_, Vec<_>> = HashMap::new();
    for &Revision { id, spec, .. } in &*revisions {
        if let Some(prefix) = spec.queues.whole_family() {
            families.entry(prefix).or_default().push((id, spec));
        }
    }
    for revision in revisions {
        let spec = revision.spec;
        let Include::Pattern(pattern) = &spec.queues.include else { continue };
        let starts = (0..=pattern.prefix().len()).filter_map(|end| pattern.prefix().get(..end));
        let below: Vec<_> = (starts.filter_map(|start| families.get(start)).flatten())
            .filter(|(_, lower)| lower.priority < spec.priority)
            .map(|(id, lower)| (*id, lower.queues.kind))
            .collect();
        for kind in spec.queues.kinds() {
            let is_sure = |(own, policy): &(Pattern, &'a Policy)| {
                let matches = own.matches_all_from(pattern.prefix());
                (matches && policy.suits(kind, version)).then_some(*policy)
            };
            let sure: Vec<_> = foreign.iter().filter_map(is_sure).collect();
            for share in shares(revision, kind, queues, &sure) {
                let mut foreign: Vec<_> = sure.iter().copied().chain(share.within).collect();
                foreign.sort_by_key(|policy| Reverse(policy.priority));
                let below = below.iter().filter(|(_, only)| only.is_none_or(|only| only == kind));
                revision.queues.push(queues.len());
                queues.push(QueueInput {
                    queue: Cow::Owned(Queue::new("", kind)),
                    presence: Presence::Future(revision.id),
                    version,
                    foreign,
                    operator: operator.iter().find_map(is_sure).map(|policy| &policy.definition),
                    stored: Vec::new(),
                    revisions: below.map(|(lower, _)| *lower).chain([revision.id]).collect(),
                    share: Some(share.into()),
                });
            }
        }
    }
}

/// Splits a pattern by the foreign policies beneath its queues. No name is in two shares.
fn shares<'a>(
    revision: &Revision,
    kind: QueueType,
    queues: &[QueueInput<'a>],
    sure: &[&Policy],
) -> Vec<Share<'a>> {
    let lasting = revision.queues.iter().map(|&at| &queues[at]);
    let lasting = lasting.filter(|it| it.presence == Presence::Lasting && it.queue.kind == kind);
    let mut counts = BTreeMap::new();
    for base in
        lasting.filter_map(|it| it.foreign.iter().find(|it| it.priority < revision.priority()))
    {
        counts.entry((Reverse(base.priority), &base.name)).or_insert((*base, 0)).1 += 1;
    }
    let common = counts.into_values().filter(|(base, count)| {
        *count >= WORTH_COMBINING
            && !sure.contains(base)
            && !base.is_managed()
            && Selector::pattern(&base.pattern).is_ok()
    });

    let own = revision.pattern.as_deref().unwrap_or_default();
    let share = |within: Option<&'a Policy>, outside: &[&'a Policy]| {
        let mut pattern = own.to_owned();
        if within.is_some() || !outside.is_empty() {
            pattern = format!("^(?=.*?{own})");
            pattern.extend(within.map(|policy| format!("(?=.*?(?:{}))", policy.pattern)));
            pattern.extend(outside.iter().map(|policy| format!("(?!.*?(?:{}))", policy.pattern)));
        }
        Share {
            member: Member { tag: Tag::Flow(revision.flow.id.clone()), pattern },
            within,
            outside: outside.to_vec(),
        }
    };
    let (mut shares, mut outside) = (Vec::new(), Vec::new());
    for (base, _) in common.take(MOST_COMBINED) {
        let combined = share(Some(base), &outside);
        if combined.member.to_string().len() <= MAX_PATTERN_BYTES
            && Pattern::new(&combined.member.pattern).is_ok()
        {
            shares.push(combined);
            outside.push(base);
        }
    }
    shares.push(share(None, &outside));
    shares
}

/// The policies that match whole families of names, the winner first.
fn broad<'p>(policies: impl IntoIterator<Item = &'p Policy>) -> Vec<(Pattern, &'p Policy)> {
    let parsed = policies.into_iter().filter_map(|p| Some((Pattern::new(&p.pattern).ok()?, p)));
    let mut broad: Vec<_> = parsed.filter(|(own, _)| own.matches_all_from(own.prefix())).collect();
    broad.sort_by_key(|(_, policy)| (Reverse(policy.priority), &policy.name));
    broad
}
