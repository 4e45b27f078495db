//! The owner's policies as the broker holds them now.

use std::collections::HashSet;

use super::{Member, Tag, Terms};
use crate::{
    model::Policy,
    plan::{FlowId, Mode, Owner, Request},
};

/// Amazon MQ adds these to every policy. They are no edit to undo.
const ADDED_BY_HOST: &[&str] = &["ha-mode", "ha-sync-mode"];

/// One policy. Members with the same terms fill several, numbered from 0.
pub struct Shard<'a> {
    pub policy: &'a Policy,
    pub terms: Terms,
    pub members: Vec<Member>,
}

impl<'a> Shard<'a> {
    fn read(owner: &Owner, policy: &'a Policy) -> Self {
        let named_after = |terms: &Terms| policy.name.starts_with(&terms.stem(owner, None));
        let mut terms = Terms::of(policy);
        if !named_after(&terms) {
            let mut written = terms.clone();
            written.definition.unset(ADDED_BY_HOST);
            if named_after(&written) {
                terms = written;
            }
        }
        Self { policy, terms, members: Member::split(&policy.pattern) }
    }

    pub fn has_whole_priority(&self) -> bool {
        self.terms.priority == self.terms.priority.rounded_up()
    }

    /// Its name without the number.
    pub fn stem(&self) -> &'a str {
        self.policy.name.rsplit_once('-').map_or("", |(stem, _)| stem)
    }
}

pub struct Stored<'a> {
    pub shards: Vec<Shard<'a>>,
    /// The flows whose members no known spec accounts for: they are retained, or this operator does
    /// not see them. Like foreign policies those members are inherited from, and can shadow.
    pub retained_flows: HashSet<FlowId>,
    /// Each of those members as a policy of its own.
    retained: Vec<Policy>,
    others: Vec<&'a Policy>,
}

impl<'a> Stored<'a> {
    pub fn read(request: Request<'a>) -> Self {
        let Request { owner, flows, snapshot, .. } = request;
        let (mut own, others): (Vec<_>, _) =
            snapshot.policies.iter().partition(|policy| owner.owns(&policy.name));
        own.sort_by_key(|policy| &policy.name);
        let shards: Vec<_> = own.into_iter().map(|policy| Shard::read(owner, policy)).collect();

        let accounted = flows.iter().filter(|flow| match flow.mode {
            Mode::Active => flow.applied.is_some() || flow.wanted.is_ok(),
            Mode::Suspended => flow.applied.is_some(),
            Mode::Deleting => true,
        });
        let accounted: HashSet<_> = accounted.map(|flow| &flow.id).collect();
        let (mut retained_flows, mut retained) = (HashSet::new(), Vec::new());
        for shard in &shards {
            for member in &shard.members {
                if let Tag::Flow(id) = &member.tag
                    && !accounted.contains(id)
                {
                    retained_flows.insert(id.clone());
                    retained.push(Policy { pattern: member.to_string(), ..shard.policy.clone() });
                }
            }
        }
        Self { shards, retained_flows, retained, others }
    }

    pub fn members(&self) -> impl Iterator<Item = (&Shard<'a>, &Member)> {
        self.shards.iter().flat_map(|shard| shard.members.iter().map(move |member| (shard, member)))
    }

    pub fn is_retained(&self, member: &Member) -> bool {
        matches!(&member.tag, Tag::Flow(id) if self.retained_flows.contains(id))
    }

    /// The policies of others, and the retained members.
    pub fn foreign(&self) -> impl Iterator<Item = &Policy> {
        self.others.iter().copied().chain(&self.retained)
    }
}
