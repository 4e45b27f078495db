//! A vhost's queues under a list of writes, one write at a time.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashMap, HashSet},
    vec,
};

use crate::model::{
    Definition, NameIndex, Policy, PossibleSettings, Queue, Router, Senders, Settings, Snapshot,
    Write, rank, winners,
};

/// A queue at one moment.
#[derive(Clone)]
pub struct State {
    /// One for each way in which the broker may break a tie.
    pub settings: PossibleSettings,
    /// For each of those, whether the policy is flowexp's.
    managed: Vec<bool>,
}

impl State {
    pub fn is_managed(&self) -> bool {
        self.managed.contains(&true)
    }

    pub fn managed_settings(&self) -> impl Iterator<Item = &Settings> {
        self.settings.iter().zip(&self.managed).filter_map(|(it, managed)| managed.then_some(it))
    }
}

/// A policy, and the positions of the queues that it can apply to.
type Matched<'a> = (&'a Policy, Vec<usize>);

pub struct Replay<'a> {
    pub snapshot: &'a Snapshot,
    /// It knows the routes of every state.
    pub senders: Senders<'a>,
    positions: HashMap<&'a str, usize>,
    queues: Vec<Entry<'a>>,
    policies: HashMap<&'a str, Vec<usize>>,
    /// The exchanges that dead letters can pass in the present state.
    on_routes: OnceCell<HashSet<String>>,
    /// For each write still to come, the name of its policy and what it puts there.
    to_come: vec::IntoIter<Option<(&'a str, Option<Matched<'a>>)>>,
}

struct Entry<'a> {
    /// The highest priority first.
    policies: Vec<&'a Policy>,
    operator: Option<&'a Definition>,
    state: OnceCell<State>,
}

impl<'a> Replay<'a> {
    pub fn new(snapshot: &'a Snapshot, writes: &'a [Write]) -> Self {
        let (queues, version) = (Vec::from_iter(&snapshot.queues), snapshot.version);
        let names = NameIndex::new(queues.iter().map(|queue| queue.name.as_str()));
        let mut senders = Senders::default();
        let mut policies: HashMap<_, Vec<_>> = HashMap::new();
        let ranked = rank(&snapshot.policies, &queues, version);
        for (at, matching) in ranked.iter().enumerate() {
            senders.add(queues[at], None);
            for policy in matching {
                senders.add(queues[at], Some(&policy.definition));
                policies.entry(policy.name.as_str()).or_default().push(at);
            }
        }
        let to_come = writes.iter().map(|write| match write {
            Write::PutPolicy(policy) => {
                let mut matched = policy.select(&names);
                matched.retain(|&at| policy.suits(queues[at].kind, version));
                matched.iter().for_each(|&at| senders.add(queues[at], Some(&policy.definition)));
                Some((write.name(), Some((policy, matched))))
            }
            Write::DeletePolicy(_) => Some((write.name(), None)),
            Write::DeleteExchange(_) | Write::DeleteQueue(_) => None,
        });
        let to_come = Vec::from_iter(to_come).into_iter();
        let operator = rank(&snapshot.operator_policies, &queues, version);
        let entries = ranked.into_iter().zip(operator).map(|(policies, operator)| Entry {
            policies,
            operator: operator.first().map(|policy| &policy.definition),
            state: OnceCell::new(),
        });
        let positions = queues.iter().map(|queue| queue.name.as_str()).zip(0..).collect();
        let (queues, on_routes) = (entries.collect(), OnceCell::new());
        Self { snapshot, senders, positions, queues, policies, on_routes, to_come }
    }

    /// Makes the next write. Returns the earlier state of each queue whose settings it changes.
    pub fn advance(&mut self) -> BTreeMap<&'a str, State> {
        let Some((name, put)) = self.to_come.next().flatten() else { return BTreeMap::new() };
        self.on_routes.take();
        let old = self.policies.remove(name).unwrap_or_default();
        let new = put.as_ref().map_or(&[][..], |(_, matched)| matched);
        let touched = old.iter().chain(new).copied();
        let earlier: BTreeMap<_, _> =
            touched.map(|at| (at, (self.definitions(at), self.state_at(at).clone()))).collect();

        old.iter().for_each(|&at| self.queues[at].policies.retain(|policy| policy.name != name));
        if let Some((policy, matched)) = put {
            for &at in &matched {
                let ranked = &mut self.queues[at].policies;
                ranked.insert(ranked.partition_point(|it| it.priority >= policy.priority), policy);
            }
            self.policies.insert(name, matched);
        }
        let mut previous = BTreeMap::new();
        for (at, (definitions, state)) in earlier {
            if definitions != self.definitions(at) {
                self.queues[at].state.take();
                previous.insert(self.snapshot.queues[at].name.as_str(), state);
            }
        }
        previous
    }

    pub fn state(&self, queue: &Queue) -> &State {
        self.state_at(self.positions[queue.name.as_str()])
    }

    pub fn is_on_a_route(&self, exchange: &str, router: &Router) -> bool {
        let on_routes = self.on_routes.get_or_init(|| {
            let states = (0..self.queues.len()).map(|at| self.state_at(at));
            let entrances =
                states.flat_map(|state| state.settings.iter().filter_map(Settings::exchange));
            router.exchanges_behind(entrances).into_iter().map(String::from).collect()
        });
        on_routes.contains(exchange)
    }

    fn winners(&self, at: usize) -> &[&'a Policy] {
        winners(&self.queues[at].policies, |policy| policy.priority)
    }

    fn definitions(&self, at: usize) -> Vec<(&'a Definition, bool)> {
        self.winners(at).iter().map(|policy| (&policy.definition, policy.is_managed())).collect()
    }

    fn state_at(&self, at: usize) -> &State {
        let (entry, queue) = (&self.queues[at], &self.snapshot.queues[at]);
        entry.state.get_or_init(|| {
            let under = |policy| Settings::of(queue, self.snapshot.version, policy, entry.operator);
            let tied = self.winners(at);
            let settings = match tied {
                [] => [under(None)].into(),
                _ => tied.iter().map(|policy| under(Some(&policy.definition))).collect(),
            };
            State { settings, managed: tied.iter().map(|policy| policy.is_managed()).collect() }
        })
    }
}
