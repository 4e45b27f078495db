//! What a queue has now.

use std::sync::LazyLock;

use super::layers::Layers;
use crate::{
    model::{Definition, Policy, winners},
    plan::{encode::Tag, input::QueueInput},
};

static NONE: LazyLock<Definition> = LazyLock::new(Definition::default);

/// The policies that may be in force on a queue now: more than one only while they tie.
pub struct Current<'a>(Vec<Contender<'a>>);

struct Contender<'a> {
    policy: &'a Policy,
    definition: &'a Definition,
    /// `None` for a foreign policy.
    tag: Option<&'a Tag>,
}

impl<'a> Current<'a> {
    /// A policy that shadows the flows is left out: it is what lies under it that changes.
    pub fn of(queue: &QueueInput<'a>, layers: &Layers<'a>) -> Self {
        let own = queue.stored.iter().map(|(shard, member)| Contender {
            policy: shard.policy,
            definition: &shard.terms.definition,
            tag: Some(&member.tag),
        });
        let beneath = queue
            .foreign
            .iter()
            .filter(|it| layers.base.is_some_and(|base| base.priority == it.priority));
        let beneath =
            beneath.map(|&policy| Contender { policy, definition: &policy.definition, tag: None });
        let mut all: Vec<_> = own.chain(beneath).collect();
        all.sort_by_key(|contender| contender.policy.precedence_on(&queue.queue));
        all.truncate(winners(&all, |contender| contender.policy.priority).len());
        Self(all)
    }

    /// The one that the broker names, if it names any of them.
    pub fn definition(&self) -> &'a Definition {
        self.0.first().map_or(&NONE, |contender| contender.definition)
    }

    /// At least one. With no policy it is the empty one.
    pub fn definitions(&self) -> impl Iterator<Item = &'a Definition> {
        [self.definition()].into_iter().chain(self.0.iter().skip(1).map(|it| it.definition))
    }

    pub fn ties_with_foreign(&self) -> bool {
        self.0.len() > 1 && self.0.iter().any(|contender| contender.tag.is_none())
    }

    pub fn includes(&self, policy: &str) -> bool {
        self.0.iter().any(|contender| contender.policy.name == policy)
    }

    /// Why the owner has a member in force here, if it has.
    pub fn tag(&self) -> Option<&'a Tag> {
        self.0.iter().find_map(|contender| contender.tag)
    }
}
