//! Everything that bears on each queue, gathered once: policies, stored members, flows' claims.

use std::{
    borrow::Cow,
    cell::RefCell,
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
};

use crate::{
    model::{
        Definition, Finding, NameIndex, Pattern, PatternError, Policy, Priority, Queue, QueueType,
        Reason, Router, Settings, Severity, Snapshot, rank,
    },
    plan::{
        Flow, FlowId, Include, Mode, Owner, Spec,
        encode::{Member, Shard, Stored, Tag},
        scaffold::WaitQueues,
    },
};

/// One spec of one flow, and the subjects that it takes. An edited flow has two.
pub struct Claim<'a> {
    pub id: usize,
    /// The flow's position, which is also its rank by age.
    pub position: usize,
    pub flow: &'a Flow,
    pub spec: &'a Spec,
    pub subjects: Vec<usize>,
    /// Its selector as one pattern, unless it selects by name.
    pub pattern: Option<String>,
    pub runaway: Option<PatternError>,
}

impl Claim<'_> {
    pub fn priority(&self) -> Priority {
        self.spec.priority.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Lasting,
    /// It comes and goes too fast to be given a member, or to be told of in a status.
    Temporary,
    /// A flow names it, and it does not exist yet.
    Awaited,
    /// It stands for all the queues that the pattern of this claim will match one day.
    Future(usize),
}

/// A queue to decide about, real or expected.
pub struct Subject<'a> {
    pub queue: Cow<'a, Queue>,
    pub presence: Presence,
    /// The foreign policies that match it, the winner first.
    pub foreign: Vec<&'a Policy>,
    pub operator: Option<&'a Definition>,
    /// The owner's members that match it.
    pub stored: Vec<(&'a Shard<'a>, &'a Member)>,
    /// The claims on it, by rising priority, and the oldest last among equals.
    pub claims: Vec<usize>,
}

impl Subject<'_> {
    pub fn exists(&self) -> bool {
        matches!(self.presence, Presence::Lasting | Presence::Temporary)
    }
}

/// For each flow, the claim that counts.
#[derive(Clone)]
pub struct InForce(pub Vec<Option<usize>>);

impl InForce {
    pub fn holds(&self, claim: &Claim) -> bool {
        self.0[claim.position] == Some(claim.id)
    }

    pub fn claims<'a>(&self, scene: &'a Scene<'a>) -> impl Iterator<Item = &'a Claim<'a>> {
        self.0.iter().flatten().map(|&id| &scene.claims[id])
    }
}

pub struct Scene<'a> {
    pub owner: &'a Owner,
    pub flows: &'a [Flow],
    pub snapshot: &'a Snapshot,
    pub stored: &'a Stored<'a>,
    pub router: Router<'a>,
    pub wait_queues: WaitQueues<'a>,
    pub claims: Vec<Claim<'a>>,
    /// For each flow, the claim of its applied spec.
    pub applied: InForce,
    /// For each flow, the claim of its wanted spec. An unedited flow has the same for both.
    pub wanted: InForce,
    /// The snapshot's queues in their order, then the awaited ones, then the future ones.
    pub subjects: Vec<Subject<'a>>,
    pub strangers: HashSet<&'a FlowId>,
    /// The claims that name each dead-letter queue.
    pub dead_letter_queues: HashMap<&'a str, Vec<usize>>,
    flow_positions: HashMap<&'a FlowId, usize>,
    queue_positions: HashMap<&'a str, usize>,
    definitions: RefCell<HashSet<Definition>>,
}

impl<'a> Scene<'a> {
    pub fn new(
        owner: &'a Owner,
        flows: &'a [Flow],
        snapshot: &'a Snapshot,
        stored: &'a Stored<'a>,
        strangers: &'a [(&'a FlowId, Policy)],
    ) -> Self {
        let mut scene = Self {
            owner,
            flows,
            snapshot,
            stored,
            router: Router::new(snapshot),
            wait_queues: WaitQueues::new(owner, snapshot),
            claims: Vec::new(),
            applied: InForce(Vec::new()),
            wanted: InForce(Vec::new()),
            subjects: Vec::new(),
            strangers: strangers.iter().map(|(id, _)| *id).collect(),
            dead_letter_queues: HashMap::new(),
            flow_positions: flows.iter().map(|flow| &flow.id).zip(0..).collect(),
            queue_positions: snapshot.queues.iter().map(|q| q.name.as_str()).zip(0..).collect(),
            definitions: RefCell::new(
                stored.shards.iter().map(|shard| shard.terms.definition.clone()).collect(),
            ),
        };
        let foreign: Vec<_> =
            stored.foreign.iter().copied().chain(strangers.iter().map(|(_, p)| p)).collect();
        scene.add_claims();
        scene.add_named_subjects(&foreign);
        scene.add_future_subjects(&foreign);
        for subject in &mut scene.subjects {
            let rank = |claim: &Claim| (claim.spec.priority, Reverse(claim.position));
            subject.claims.sort_by_key(|&id| rank(&scene.claims[id]));
        }
        scene
    }

    pub fn subject(&self, queue: &str) -> Option<&Subject<'a>> {
        self.queue_positions.get(queue).map(|&position| &self.subjects[position])
    }

    /// The positions of the claim's subjects that are lasting queues.
    pub fn lasting(&self, claim: &Claim) -> impl Iterator<Item = usize> {
        let subjects = claim.subjects.iter().copied();
        subjects.filter(|&at| self.subjects[at].presence == Presence::Lasting)
    }

    pub fn flow_position(&self, id: &FlowId) -> Option<usize> {
        self.flow_positions.get(id).copied()
    }

    pub fn settings(&self, subject: &Subject, definition: &Definition) -> Settings {
        Settings::of(&subject.queue, self.snapshot.version, Some(definition), subject.operator)
    }

    /// One copy for all the queues that have it, which is also the quickest to compare.
    pub fn shared(&self, definition: Definition) -> Definition {
        let mut known = self.definitions.borrow_mut();
        known.get(&definition).cloned().unwrap_or_else(|| {
            known.insert(definition.clone());
            definition
        })
    }

    pub fn finding(&self, severity: Severity, reason: Reason, message: String) -> Finding {
        Finding::new(severity, reason, &self.snapshot.vhost, message)
    }

    fn add_claims(&mut self) {
        let on_broker: HashSet<_> = self.stored.members().map(|(_, member)| &member.tag).collect();
        for (position, flow) in self.flows.iter().enumerate() {
            let wanted = flow.wanted.as_deref().ok().filter(|_| flow.mode == Mode::Active);
            // Members with no record of their spec: the status was lost, or is not written yet.
            let adopted = wanted.filter(|_| on_broker.contains(&Tag::Flow(flow.id.clone())));
            let applied =
                flow.applied.as_deref().or(adopted).filter(|_| flow.mode != Mode::Deleting);

            let mut add = |spec: &'a Spec| {
                let id = self.claims.len();
                let pattern = spec.queues.as_pattern(spec.dead_letter_queue());
                if let Some(queue) = spec.dead_letter_queue() {
                    self.dead_letter_queues.entry(queue).or_default().push(id);
                }
                let (subjects, runaway) = (Vec::new(), None);
                self.claims.push(Claim { id, position, flow, spec, subjects, pattern, runaway });
                id
            };
            let applied_id = applied.map(&mut add);
            self.wanted.0.push(if wanted == applied { applied_id } else { wanted.map(add) });
            self.applied.0.push(applied_id);
        }
    }

    /// Adds the queues that exist and those that flows name.
    fn add_named_subjects(&mut self, foreign: &[&'a Policy]) {
        let snapshot = self.snapshot;
        let existing = snapshot.queues.iter().map(|queue| {
            let presence = if queue.temporary { Presence::Temporary } else { Presence::Lasting };
            (Cow::Borrowed(queue), presence)
        });
        let awaited = self.awaited().into_iter();
        let awaited =
            awaited.map(|(name, kind)| (Cow::Owned(Queue::new(name, kind)), Presence::Awaited));
        let entries: Vec<_> = existing.chain(awaited).collect();

        let queues: Vec<_> = entries.iter().map(|(queue, _)| queue.as_ref()).collect();
        let names = NameIndex::new(queues.iter().map(|queue| queue.name.as_str()));
        let mut claims = vec![Vec::new(); queues.len()];
        let mut stored = vec![Vec::new(); queues.len()];
        let mut selections = HashMap::new();
        for claim in &mut self.claims {
            let selector = &claim.spec.queues;
            let (selected, runaway) = selector.select(&names, claim.spec.dead_letter_queue());
            let takes = |at: &usize| selector.kinds().any(|kind| kind == queues[*at].kind);
            claim.subjects = selected.iter().copied().filter(takes).collect();
            claim.subjects.iter().for_each(|&at| claims[at].push(claim.id));
            claim.runaway = runaway;
            selections.extend(claim.pattern.as_deref().map(|pattern| (pattern, selected)));
        }
        for (shard, member) in self.stored.members() {
            if matches!(&member.tag, Tag::Flow(id) if self.strangers.contains(id)) {
                continue;
            }
            // At rest each stored pattern is some claim's, which has been matched already.
            let selected = selections.get(member.pattern.as_str()).cloned().unwrap_or_else(|| {
                Pattern::new(&member.pattern).iter().flat_map(|own| own.select(&names)).collect()
            });
            for at in selected {
                if shard.policy.suits(queues[at].kind, snapshot.version) {
                    stored[at].push((shard, member));
                }
            }
        }
        let foreign = rank(foreign.iter().copied(), &queues, snapshot.version);
        let operator = rank(&snapshot.operator_policies, &queues, snapshot.version);

        let gathered = foreign.into_iter().zip(operator).zip(stored.into_iter().zip(claims));
        for ((queue, presence), ((foreign, operator), (stored, claims))) in
            entries.into_iter().zip(gathered)
        {
            let operator = operator.first().map(|policy| &policy.definition);
            self.subjects.push(Subject { queue, presence, foreign, operator, stored, claims });
        }
    }

    fn awaited(&self) -> BTreeSet<(&'a str, QueueType)> {
        let mut awaited = BTreeSet::new();
        for selector in self.claims.iter().map(|claim| &claim.spec.queues) {
            let Include::Names(names) = &selector.include else { continue };
            for name in names {
                if self.router.queue(name).is_none_or(|queue| queue.temporary) {
                    awaited.extend(selector.kinds().map(|kind| (name.as_str(), kind)));
                }
            }
        }
        awaited
    }

    /// A future queue inherits only from what is sure to match it, whatever its name will be.
    fn add_future_subjects(&mut self, foreign: &[&'a Policy]) {
        let version = self.snapshot.version;
        let foreign = broad(foreign.iter().copied());
        let operator = broad(&self.snapshot.operator_policies);
        let mut families: HashMap<_, Vec<_>> = HashMap::new();
        for claim in &self.claims {
            if let Some(prefix) = claim.spec.queues.whole_family() {
                families.entry(prefix).or_default().push((claim.id, claim.spec));
            }
        }
        for id in 0..self.claims.len() {
            let spec = self.claims[id].spec;
            let Include::Pattern(pattern) = &spec.queues.include else { continue };
            let starts = (0..=pattern.prefix().len()).filter_map(|end| pattern.prefix().get(..end));
            let below: Vec<_> = (starts.filter_map(|start| families.get(start)).flatten())
                .filter(|(_, lower)| lower.priority < spec.priority)
                .map(|(id, lower)| (*id, lower.queues.kind))
                .collect();
            for kind in spec.queues.kinds() {
                let sure = |(own, policy): &(Pattern, &'a Policy)| {
                    let matches = own.matches_all_from(pattern.prefix());
                    (matches && policy.suits(kind, version)).then_some(*policy)
                };
                let below = below.iter().filter(|(_, only)| only.is_none_or(|only| only == kind));
                self.claims[id].subjects.push(self.subjects.len());
                self.subjects.push(Subject {
                    queue: Cow::Owned(Queue::new("", kind)),
                    presence: Presence::Future(id),
                    foreign: foreign.iter().filter_map(sure).collect(),
                    operator: operator.iter().find_map(sure).map(|policy| &policy.definition),
                    stored: Vec::new(),
                    claims: below.map(|(lower, _)| *lower).chain([id]).collect(),
                });
            }
        }
    }
}

/// The policies that match whole families of names, the winner first.
fn broad<'p>(policies: impl IntoIterator<Item = &'p Policy>) -> Vec<(Pattern, &'p Policy)> {
    let parsed = policies.into_iter().filter_map(|p| Some((Pattern::new(&p.pattern).ok()?, p)));
    let mut broad: Vec<_> = parsed.filter(|(own, _)| own.matches_all_from(own.prefix())).collect();
    broad.sort_by_key(|(_, policy)| (Reverse(policy.priority), &policy.name));
    broad
}
