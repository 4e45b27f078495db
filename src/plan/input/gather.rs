//! Matching the revisions, members and policies to the queues.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
};

use super::{
    future::add_future,
    queue::{Presence, QueueInput},
    revision::{InForce, Revision},
};
use crate::{
    model::{NameIndex, Pattern, Queue, QueueType, Snapshot, rank},
    plan::{
        Flow, Include, Mode, Spec,
        encode::{Stored, Tag},
    },
};

/// All revisions; then for each flow its applied one, and its wanted one.
pub fn revisions<'a>(flows: &'a [Flow], stored: &Stored) -> (Vec<Revision<'a>>, InForce, InForce) {
    let on_broker: HashSet<_> = stored.members().map(|(_, member)| &member.tag).collect();
    let (mut revisions, mut all_applied, mut all_wanted) = (Vec::new(), Vec::new(), Vec::new());
    for (position, flow) in flows.iter().enumerate() {
        let wanted = flow.wanted.as_deref().ok().filter(|_| flow.mode == Mode::Active);
        // Members with no record of their spec: the status was lost, or is not written yet.
        let adopted = wanted.filter(|_| on_broker.contains(&Tag::Flow(flow.id.clone())));
        let applied = flow.applied.as_deref().or(adopted).filter(|_| flow.mode != Mode::Deleting);

        let mut add = |spec: &'a Spec| {
            let (id, pattern) = (revisions.len(), spec.queues.as_pattern(spec.dead_letter_queue()));
            let (queues, runaway) = (Vec::new(), None);
            revisions.push(Revision { id, position, flow, spec, queues, pattern, runaway });
            id
        };
        let applied_id = applied.map(&mut add);
        all_wanted.push(if wanted == applied { applied_id } else { wanted.map(add) });
        all_applied.push(applied_id);
    }
    (revisions, InForce(all_applied), InForce(all_wanted))
}

/// The snapshot's queues in their order, then the awaited ones, then the future ones.
pub fn queues<'a>(
    snapshot: &'a Snapshot,
    stored: &'a Stored<'a>,
    revisions: &mut [Revision<'a>],
) -> Vec<QueueInput<'a>> {
    let mut queues = named(snapshot, stored, revisions);
    add_future(&mut queues, snapshot, stored, revisions);
    for queue in queues.iter_mut().filter(|queue| queue.revisions.len() > 1) {
        // A restore changes creation times, so of two equals the tags on the broker decide first.
        let rank = |revision: &Revision| {
            let own = queue.stored.iter().filter(|(_, member)| member.is_of(&revision.flow.id));
            let tagged = own.map(|(shard, _)| shard.terms.priority).max();
            (revision.spec.priority, tagged, Reverse(revision.position))
        };
        queue.revisions.sort_by_key(|&id| rank(&revisions[id]));
    }
    queues
}

/// The queues that exist, and those that flows name.
fn named<'a>(
    snapshot: &'a Snapshot,
    stored: &'a Stored<'a>,
    revisions: &mut [Revision<'a>],
) -> Vec<QueueInput<'a>> {
    let existing = snapshot.queues.iter().map(|queue| {
        let presence = if queue.temporary { Presence::Temporary } else { Presence::Lasting };
        (Cow::Borrowed(queue), presence)
    });
    let awaited = awaited(snapshot, revisions).into_iter();
    let awaited =
        awaited.map(|(name, kind)| (Cow::Owned(Queue::new(name, kind)), Presence::Awaited));
    let entries: Vec<_> = existing.chain(awaited).collect();

    let (version, queues) =
        (snapshot.version, Vec::from_iter(entries.iter().map(|(it, _)| it.as_ref())));
    let names = NameIndex::new(queues.iter().map(|queue| queue.name.as_str()));
    let mut selecting = vec![Vec::new(); queues.len()];
    let mut selections = HashMap::new();
    for revision in revisions {
        let selector = &revision.spec.queues;
        let (selected, runaway) = selector.select(&names, revision.spec.dead_letter_queue());
        let takes = |at: &usize| selector.kinds().any(|kind| kind == queues[*at].kind);
        revision.queues = selected.iter().copied().filter(takes).collect();
        revision.queues.iter().for_each(|&at| selecting[at].push(revision.id));
        revision.runaway = runaway;
        selections.extend(revision.pattern.as_deref().map(|pattern| (pattern, selected)));
    }
    let mut members = vec![Vec::new(); queues.len()];
    for (shard, member) in stored.members().filter(|(_, member)| !stored.is_retained(member)) {
        // At rest each stored pattern is some revision's, which has been matched already.
        let selected = selections.get(member.pattern.as_str()).cloned().unwrap_or_else(|| {
            Pattern::new(&member.pattern).iter().flat_map(|own| own.select(&names)).collect()
        });
        for at in selected.into_iter().filter(|&at| shard.policy.suits(queues[at].kind, version)) {
            members[at].push((shard, member));
        }
    }
    let foreign = rank(stored.foreign(), &queues, version);
    let operator = rank(&snapshot.operator_policies, &queues, version);

    let gathered = foreign.into_iter().zip(operator).zip(members.into_iter().zip(selecting));
    (entries.into_iter().zip(gathered))
        .map(|((queue, presence), ((foreign, operator), (stored, revisions)))| {
            let operator = operator.first().map(|policy| &policy.definition);
            QueueInput {
                queue,
                presence,
                version,
                foreign,
                operator,
                stored,
                revisions,
                share: None,
            }
        })
        .collect()
}

fn awaited<'a>(snapshot: &Snapshot, revisions: &[Revision<'a>]) -> BTreeSet<(&'a str, QueueType)> {
    let lasting = snapshot.queues.iter().filter(|queue| !queue.temporary);
    let lasting: HashSet<_> = lasting.map(|queue| &queue.name).collect();
    let mut awaited = BTreeSet::new();
    for selector in revisions.iter().map(|revision| &revision.spec.queues) {
        let Include::Names(names) = &selector.include else { continue };
        for name in names.iter().filter(|name| !lasting.contains(name)) {
            awaited.extend(selector.kinds().map(|kind| (name.as_str(), kind)));
        }
    }
    awaited
}
