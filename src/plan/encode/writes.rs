//! From the stored members to the wanted ones, by writes that are safe to stop after any one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use super::{MAX_PATTERN_BYTES, Member, Shard, Stored, Tag, Terms, filled};
use crate::{
    model::{ApplyTo, Definition, Pattern, Policy, Priority, Write},
    plan::{FlowId, Owner, Request},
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

    /// Release 0.1.0 wrote halves, which common clients cannot read. Carried members move too.
    fn round_priorities(&mut self, stored: &Stored) {
        for (shard, member) in stored.members().filter(|(shard, _)| !shard.has_whole_priority()) {
            if self.carries(member) {
                let terms =
                    Terms { priority: shard.terms.priority.rounded_up(), ..shard.terms.clone() };
                self.add(terms, member.clone(), member.is_by_name());
            }
        }
    }

    /// A piece of someone's edit that is no pattern on its own would break the whole policy.
    fn carries(&self, member: &Member) -> bool {
        matches!(&member.tag, Tag::Flow(id) if self.carried.contains(id))
            && Pattern::new(&member.pattern).is_ok()
    }
}

/// A write that the gate has not seen yet.
pub struct Proposal {
    pub write: Write,
    /// The flows whose members it adds, removes or restores.
    pub flows: BTreeSet<FlowId>,
    pub is_removal: bool,
}

/// Makes the broker match every queue against its policies again, which only a change does. The
/// policy matches no queue, and the next plan deletes it as a stray.
pub fn rematch(owner: &Owner) -> Write {
    Write::PutPolicy(Policy {
        name: format!("{}rematch", owner.policy_prefix()),
        pattern: r"^\z".into(),
        apply_to: ApplyTo::ClassicQueues,
        priority: Priority::default(),
        definition: filled(&Definition::default(), ApplyTo::ClassicQueues),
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
}

impl<'a> Draft<'a> {
    fn empty(name: String, terms: &'a Terms) -> Self {
        let (staying, going, coming) = Default::default();
        Self { name, terms, staying, going, coming, restored: false }
    }

    fn of(shard: &'a Shard, terms: &'a Terms, mut stays: impl FnMut(&'a Member) -> bool) -> Self {
        let (staying, going) = shard.members.iter().partition(|member| stays(member));
        let empty = Self::empty(shard.policy.name.clone(), terms);
        let restored = *terms != shard.terms;
        Self { staying, going, restored, ..empty }
    }

    fn addition(&self) -> Option<Proposal> {
        let changed = if self.restored { &self.staying[..] } else { &[] };
        (self.restored || !self.coming.is_empty()).then(|| {
            // A stray part has no tag to set it off, so it can only come first.
            let all = self.going.iter().chain(&self.staying).chain(&self.coming).copied();
            let write = Write::PutPolicy(self.terms.policy(&self.name, all));
            Proposal {
                write,
                flows: flows_of(changed.iter().chain(&self.coming)),
                is_removal: false,
            }
        })
    }

    fn removal(&self) -> Option<Proposal> {
        (!self.going.is_empty()).then(|| {
            let rest: Vec<_> = self.staying.iter().chain(&self.coming).copied().collect();
            let write = if rest.is_empty() {
                Write::DeletePolicy(self.name.clone())
            } else {
                Write::PutPolicy(self.terms.policy(&self.name, rest))
            };
            Proposal { write, flows: flows_of(&self.going), is_removal: true }
        })
    }

    /// A dead-letter queue is shielded before anything is sent to it.
    fn urgency(&self) -> (bool, (bool, Priority)) {
        (self.coming.iter().any(|member| member.tag == Tag::Shield), self.rank())
    }

    /// The net comes before the policies that count on it, and goes after them.
    fn rank(&self) -> (bool, Priority) {
        (self.terms.apply_to == ApplyTo::Exchanges, self.terms.priority)
    }

    /// Takes as many of the first `members` as it has room for, and returns the rest.
    fn fill<'m>(&mut self, members: &'m [&'a Member]) -> &'m [&'a Member] {
        let present = || self.going.iter().chain(&self.staying).chain(&self.coming);
        let fits = |count: &usize| {
            Member::join(present().chain(&members[..*count]).copied()).len() <= MAX_PATTERN_BYTES
        };
        let count =
            Vec::from_iter(1..=members.len().min(MAX_PATTERN_BYTES / 2)).partition_point(fits);
        self.coming.extend(&members[..count]);
        &members[count..]
    }
}

fn flows_of<'a>(members: impl IntoIterator<Item = &'a &'a Member>) -> BTreeSet<FlowId> {
    members.into_iter().filter_map(|member| member.tag.flow().cloned()).collect()
}

/// All additions, the highest priority first; then all removals, the lowest first.
///
/// In that order a queue is only ever under its old winner or its new one: it is never bare, and
/// never falls to a member that either of them hides. With `only`, members with other tags are
/// neither added nor removed.
pub fn writes(
    request: Request,
    stored: &Stored,
    mut wanted: Wanted,
    only: Option<&HashSet<Tag>>,
) -> Vec<Proposal> {
    let is_in_scope = |member: &Member| only.is_none_or(|tags| tags.contains(&member.tag));
    wanted.round_priorities(stored);
    let stays = |shard: &Shard, member: &Member| {
        !is_in_scope(member) && Pattern::new(&member.pattern).is_ok()
            || shard.has_whole_priority() && wanted.carries(member)
    };
    let mut groups: BTreeMap<_, _> = (wanted.groups.iter())
        .map(|((terms, alone), members)| {
            let unplaced: BTreeSet<_> = members.iter().collect();
            (terms.stem(request.owner, alone.as_ref()), (terms, unplaced, Vec::new()))
        })
        .collect();

    let mut drafts = Vec::new();
    for shard in &stored.shards {
        match groups.get_mut(shard.stem()) {
            Some((terms, unplaced, shards)) => shards.push(Draft::of(shard, terms, |member| {
                unplaced.remove(member) || stays(shard, member)
            })),
            None => drafts.push(Draft::of(shard, &shard.terms, |member| stays(shard, member))),
        }
    }
    for (stem, (terms, unplaced, mut shards)) in groups {
        let unplaced: Vec<_> = unplaced.into_iter().filter(|member| is_in_scope(member)).collect();
        place(&unplaced, &stem, terms, &mut shards);
        drafts.append(&mut shards);
    }

    drafts.sort_by_cached_key(|draft| Reverse(draft.urgency()));
    let mut writes: Vec<_> = drafts.iter().filter_map(Draft::addition).collect();
    drafts.sort_by_key(Draft::rank);
    writes.extend(drafts.iter().filter_map(Draft::removal));
    for proposal in &mut writes {
        // A stored policy may have a key that the broker would not take again.
        if let Write::PutPolicy(policy) = &mut proposal.write {
            policy.definition = filled(&request.writable(&policy.definition), policy.apply_to);
        }
    }
    writes
}

/// Puts members into the first shards with room. Members never move between shards.
fn place<'a>(
    mut members: &[&'a Member],
    stem: &str,
    terms: &'a Terms,
    shards: &mut Vec<Draft<'a>>,
) {
    for shard in &mut *shards {
        members = shard.fill(members);
    }
    while let [first, rest @ ..] = members {
        let taken: HashSet<_> = shards.iter().map(|shard| shard.name.as_str()).collect();
        let mut names = (0..=shards.len()).map(|number| format!("{stem}-{number}"));
        let name = names.find(|name| !taken.contains(name.as_str())).unwrap_or_default();
        let mut shard = Draft { coming: vec![first], ..Draft::empty(name, terms) };
        members = shard.fill(rest);
        shards.push(shard);
    }
}
