//! What the members of one policy have in common, and the policy's name.

use std::fmt::Write;

use super::Member;
use crate::{
    model::{ApplyTo, Definition, Millis, Overflow, Policy, Priority, key},
    plan::{Owner, Strategy, short_hash},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Terms {
    pub apply_to: ApplyTo,
    pub priority: Priority,
    pub definition: Definition,
}

impl Terms {
    pub fn of(policy: &Policy) -> Self {
        let Policy { apply_to, priority, .. } = *policy;
        Self { apply_to, priority, definition: policy.definition.clone() }
    }

    /// A policy's name but for its number, such as `flowexp-3fa9c2d1e0-classic-ttl30m-8c1f02ab77`.
    ///
    /// It ends in a hash of the terms. A member that may not share adds a hash of its own.
    pub fn stem(&self, owner: &Owner, alone: Option<&Member>) -> String {
        let mut stem = owner.policy_prefix();
        stem.push_str(self.apply_to.to_string().trim_end_matches("_queues"));
        let number = |key| self.definition.number(key).map(i64::unsigned_abs);
        if let Some(ttl) = number(key::MESSAGE_TTL) {
            let _ = write!(stem, "-ttl{}", Millis(ttl));
        }
        if let Some(length) = number(key::MAX_LENGTH) {
            let _ = write!(stem, "-max{length}");
        }
        if let Some(bytes) = number(key::MAX_BYTES) {
            let _ = write!(stem, "-bytes{bytes}");
        }
        if self.definition.contains_key(key::DEAD_LETTER_EXCHANGE) {
            stem.push_str("-dlx");
        }
        let _ = write!(stem, "-{}", short_hash(self, 10));
        if let Some(member) = alone {
            let _ = write!(stem, "-{}", short_hash(&member.to_string(), 10));
        }
        stem
    }

    pub fn policy<'a>(&self, name: &str, members: impl IntoIterator<Item = &'a Member>) -> Policy {
        let Self { apply_to, priority, definition } = self.clone();
        Policy { name: name.into(), pattern: Member::join(members), apply_to, priority, definition }
    }
}

/// The broker refuses an empty definition, so one gets a key that changes nothing.
pub fn filled(definition: &Definition, apply_to: ApplyTo) -> Definition {
    let filler = match apply_to {
        _ if !definition.is_empty() => return definition.clone(),
        ApplyTo::QuorumQueues => (key::DEAD_LETTER_STRATEGY, <&str>::from(Strategy::AtMostOnce)),
        _ => (key::OVERFLOW, <&str>::from(Overflow::DropHead)),
    };
    Definition::from_iter([filler])
}
