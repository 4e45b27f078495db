//! The owner's policies as the broker holds them now.

use std::collections::HashSet;

use super::{Member, Tag, Terms, member::TAG_START};
use crate::{
    model::Policy,
    plan::{Flow, FlowId, Mode, Owner, owner::POLICY_PREFIX},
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

    /// Its name without the number.
    pub fn stem(&self) -> &'a str {
        self.policy.name.rsplit_once('-').map_or("", |(stem, _)| stem)
    }
}

impl Policy {
    /// Whether some installation of flowexp wrote it.
    pub fn is_managed(&self) -> bool {
        self.name.starts_with(POLICY_PREFIX) && self.pattern.starts_with(TAG_START)
    }
}

pub struct Stored<'a> {
    pub shards: Vec<Shard<'a>>,
    pub foreign: Vec<&'a Policy>,
}

impl<'a> Stored<'a> {
    pub fn read(owner: &Owner, policies: &'a [Policy]) -> Self {
        let (mut own, foreign): (Vec<_>, _) =
            policies.iter().partition(|policy| owner.owns(&policy.name));
        own.sort_by_key(|policy| &policy.name);
        Self { shards: own.into_iter().map(|policy| Shard::read(owner, policy)).collect(), foreign }
    }

    pub fn members(&self) -> impl Iterator<Item = (&Shard<'a>, &Member)> {
        self.shards.iter().flat_map(|shard| shard.members.iter().map(move |member| (shard, member)))
    }

    /// The members that no known spec accounts for, each as a policy of its own.
    ///
    /// They are retained, or of a flow that this operator does not see. Like foreign policies
    /// they are inherited from, can shadow, and are never changed.
    pub fn strangers(&self, flows: &[Flow]) -> Vec<(&FlowId, Policy)> {
        let accounted = flows.iter().filter(|flow| match flow.mode {
            Mode::Active => flow.applied.is_some() || flow.wanted.is_ok(),
            Mode::Suspended => flow.applied.is_some(),
            Mode::Deleting => true,
        });
        let accounted: HashSet<_> = accounted.map(|flow| &flow.id).collect();
        self.members()
            .filter_map(|(shard, member)| match &member.tag {
                Tag::Flow(id) if !accounted.contains(id) => {
                    Some((id, Policy { pattern: member.pattern.clone(), ..shard.policy.clone() }))
                }
                _ => None,
            })
            .collect()
    }
}
