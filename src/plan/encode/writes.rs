//! From the stored members to the wanted ones, by writes that are safe to stop after any one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use super::{MAX_PATTERN_BYTES, Member, Shard, Stored, Tag, Terms};
use crate::{
    model::{ApplyTo, Definition, Overflow, Pattern, Policy, Priority, key},
    plan::{FlowId, Owner},
};

/// The members that should be on the broker.
#[derive(Default)]
pub struct Wanted<'a> {
    /// By their terms, and by the member itself where it may not share.
    groups: HashMap<(Terms, Option<Member>), BTreeSet<Member>>,
    /// Flows whose members stay wherever they are.
    pub carried: HashSet<&'a FlowId>,
}

impl Wanted<'_> {
    pub fn add(&mut self, terms: Terms, member: Member, may_share: bool) {
        let alone = (!may_share).then(|| member.clone());
        self.groups.entry((terms, alone)).or_default().insert(member);
    }

    /// A piece of someone's edit that is no pattern on its own would break the whole policy.
    fn carries(&self, member: &Member) -> bool {
        matches!(&member.tag, Tag::Flow(id) if self.carried.contains(id))
            && Pattern::new(&member.pattern).is_ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub action: WriteAction,
    /// The flows whose members it adds, removes or restores.
    pub flows: BTreeSet<FlowId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteAction {
    Put(Policy),
    Delete(String),
}

impl WriteAction {
    pub fn policy_name(&self) -> &str {
        match self {
            Self::Put(policy) => &policy.name,
            Self::Delete(name) => name,
        }
    }
}

impl Write {
    /// Does to a list of policies what the broker would do.
    pub fn apply_to(&self, policies: &mut Vec<Policy>) {
        policies.retain(|policy| policy.name != self.action.policy_name());
        if let WriteAction::Put(policy) = &self.action {
            policies.push(policy.clone());
        }
    }
}

/// Makes the broker match every queue against its policies again, which only a change does. The
/// policy matches no queue, and the next plan deletes it as a stray.
pub fn rematch(owner: &Owner) -> WriteAction {
    WriteAction::Put(Policy {
        name: format!("{}rematch", owner.policy_prefix()),
        pattern: r"^\z".into(),
        apply_to: ApplyTo::ClassicQueues,
        priority: Priority::default(),
        definition: Definition::from_iter([(key::OVERFLOW, <&str>::from(Overflow::DropHead))]),
    })
}

/// One policy on its way from what it is to what it should be.
struct Draft<'a> {
    name: String,
    terms: &'a Terms,
    staying: Vec<&'a Member>,
    going: Vec<&'a Member>,
    coming: Vec<&'a Member>,
    /// Its terms were edited by someone else, and are put back.
    restored: bool,
    bytes: usize,
}

impl<'a> Draft<'a> {
    fn empty(name: String, terms: &'a Terms) -> Self {
        let (staying, going, coming) = Default::default();
        Self { name, terms, staying, going, coming, restored: false, bytes: 0 }
    }

    fn of(shard: &'a Shard, terms: &'a Terms, mut stays: impl FnMut(&'a Member) -> bool) -> Self {
        let (staying, going) = shard.members.iter().partition(|member| stays(member));
        let empty = Self::empty(shard.policy.name.clone(), terms);
        let restored = *terms != shard.terms;
        Self { staying, going, restored, bytes: shard.policy.pattern.len() + 1, ..empty }
    }

    fn addition(&self) -> Option<Write> {
        let changed = if self.restored { &self.staying[..] } else { &[] };
        (self.restored || !self.coming.is_empty()).then(|| {
            // A stray part has no tag to set it off, so it can only come first.
            let all = self.going.iter().chain(&self.staying).chain(&self.coming).copied();
            let action = WriteAction::Put(self.terms.policy(&self.name, all));
            Write { action, flows: flows_of(changed.iter().chain(&self.coming)) }
        })
    }

    fn removal(&self) -> Option<Write> {
        (!self.going.is_empty()).then(|| {
            let rest: Vec<_> = self.staying.iter().chain(&self.coming).copied().collect();
            let action = if rest.is_empty() {
                WriteAction::Delete(self.name.clone())
            } else {
                WriteAction::Put(self.terms.policy(&self.name, rest))
            };
            Write { action, flows: flows_of(&self.going) }
        })
    }

    /// A dead-letter queue is shielded before anything is sent to it.
    fn urgency(&self) -> (bool, Priority) {
        (self.coming.iter().any(|member| member.tag == Tag::Kept), self.terms.priority)
    }
}

fn flows_of<'a>(members: impl IntoIterator<Item = &'a &'a Member>) -> BTreeSet<FlowId> {
    members.into_iter().filter_map(|member| member.tag.flow().cloned()).collect()
}

/// All additions, the highest priority first; then all removals, the lowest first.
///
/// In that order a queue is only ever under its old winner or its new one: it is never bare, and
/// never falls to a member that either of them hides.
pub fn writes(owner: &Owner, stored: &Stored, wanted: Wanted) -> Vec<Write> {
    let mut groups: BTreeMap<_, _> = (wanted.groups.iter())
        .map(|((terms, alone), members)| {
            let unplaced: BTreeSet<_> = members.iter().collect();
            (terms.stem(owner, alone.as_ref()), (terms, unplaced, Vec::new()))
        })
        .collect();

    let mut drafts = Vec::new();
    for shard in &stored.shards {
        match groups.get_mut(shard.stem()) {
            Some((terms, unplaced, shards)) => shards.push(Draft::of(shard, terms, |member| {
                unplaced.remove(member) || wanted.carries(member)
            })),
            None => drafts.push(Draft::of(shard, &shard.terms, |member| wanted.carries(member))),
        }
    }
    for (stem, (terms, unplaced, mut shards)) in groups {
        for member in unplaced {
            place(member, &stem, terms, &mut shards);
        }
        drafts.append(&mut shards);
    }

    drafts.sort_by_cached_key(|draft| Reverse(draft.urgency()));
    let mut writes: Vec<_> = drafts.iter().filter_map(Draft::addition).collect();
    drafts.sort_by_key(|draft| draft.terms.priority);
    writes.extend(drafts.iter().filter_map(Draft::removal));
    writes
}

/// Puts a member into the first shard with room. Members never move between shards.
fn place<'a>(member: &'a Member, stem: &str, terms: &'a Terms, shards: &mut Vec<Draft<'a>>) {
    let bytes = member.to_string().len();
    let roomy = shards.iter().position(|shard| shard.bytes + bytes <= MAX_PATTERN_BYTES);
    let position = roomy.unwrap_or_else(|| {
        let taken: HashSet<_> = shards.iter().map(|shard| shard.name.as_str()).collect();
        let mut names = (0..=shards.len()).map(|number| format!("{stem}-{number}"));
        let name = names.find(|name| !taken.contains(name.as_str())).unwrap_or_default();
        shards.push(Draft::empty(name, terms));
        shards.len() - 1
    });
    shards[position].coming.push(member);
    shards[position].bytes += bytes + 1;
}
