//! The planner as the operator runs it, with timers and lagging counts, under the oracle's eye.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use flowexp::{
    model::{ApplyTo, Backlog, Definition, Pattern, Policy, Queue, QueueType, Write},
    plan::{Lift, Mode, Plan, Timers},
};
use proptest::prelude::*;

use crate::{
    history::{Event, declare},
    oracle::{Contents, Oracle, effects},
    world::*,
};

pub type Checked<T = ()> = Result<T, TestCaseError>;

pub struct Simulation {
    pub world: World,
    contents: HashMap<String, Contents>,
    silent: HashSet<&'static str>,
    timers: Timers,
    seconds: u64,
    /// A change is waiting. No operator could see what arrives in the last seconds before that one.
    is_waiting: bool,
}

impl Simulation {
    pub fn new(world: World) -> Self {
        let (contents, silent) = Default::default();
        Self { world, contents, silent, timers: new_timers(), seconds: 0, is_waiting: false }
    }

    pub fn take(&mut self, event: Event) {
        let world = &mut self.world;
        let position = |name| world.flows.iter().position(|flow| flow.id.name == name);
        match event {
            Event::Apply(name, spec, approved) => {
                // A flow that is being deleted cannot be edited.
                if position(name).is_none_or(|at| world.flows[at].mode != Mode::Deleting) {
                    if approved { world.approved_flow(name, spec) } else { world.flow(name, spec) }
                }
            }
            Event::Approve(name) => {
                position(name).into_iter().for_each(|at| self.approve(at, true))
            }
            Event::Set(name, mode) => {
                if let Some(at) =
                    position(name).filter(|&at| world.flows[at].mode != Mode::Deleting)
                {
                    world.flows[at].mode = mode;
                    // Deleting takes an approval of its own.
                    if mode == Mode::Deleting {
                        self.approve(at, false);
                    }
                }
            }
            Event::Restore(name) => {
                let is_sound = |&at: &usize| {
                    let flow = &world.flows[at];
                    flow.mode == Mode::Active && flow.applied == flow.wanted.clone().ok()
                };
                if let Some(at) = position(name).filter(is_sound) {
                    let flow = world.flows.remove(at);
                    world.flows.push(flow);
                }
            }
            Event::Fill(queue, contents) => self.fill(queue, contents),
            Event::Silence(queue) => drop(self.silent.remove(queue) || self.silent.insert(queue)),
            Event::Toggle(name) if world.snapshot.exchanges.iter().any(|it| it.name == name) => {
                world.delete_exchange(name)
            }
            Event::Toggle(name) => declare(world, name),
            Event::Unbind(name) => world.snapshot.bindings.retain(|binding| binding.source != name),
            Event::Lift(name) => {
                if let Some(at) = position(name) {
                    world.flows[at].lift = match world.flows[at].lift {
                        Some(Lift::InForce) => Some(Lift::Ended { is_approved: false }),
                        _ => Some(Lift::InForce),
                    };
                }
            }
            Event::Tap => {
                world.delete_exchange("dlx");
                world.exchange("dlx", "fanout");
                world.bind("dlx", "a.tmp", "");
            }
            Event::Foreign(pattern, priority, keys) => {
                world.policy("foreign", pattern, priority, keys)
            }
            Event::NoForeign => world.snapshot.policies.retain(|policy| policy.name != "foreign"),
        }
        self.world.snapshot.match_policies();
        self.report_counts(self.is_waiting);
    }

    fn approve(&mut self, at: usize, granted: bool) {
        let flow = &mut self.world.flows[at];
        let is_applied = flow.applied == flow.wanted.clone().ok();
        Arc::make_mut(flow.wanted.as_mut().unwrap()).approval.granted = granted;
        if is_applied {
            flow.applied = flow.wanted.clone().ok();
        }
    }

    fn fill(&mut self, name: &str, mut contents: Contents) {
        let snapshot = &self.world.snapshot;
        let at = snapshot.queues.iter().position(|queue| queue.name == name).unwrap();
        let possible = effects(snapshot, &snapshot.policies).swap_remove(at);
        contents.stamped = possible.iter().any(|effect| effect.ttl.is_some());
        if !possible.iter().all(|effect| effect.holds) {
            contents.held = 0;
        }
        self.contents.insert(name.into(), contents);
    }

    /// A quorum queue's count is only now and then brought up to date.
    pub fn report_counts(&mut self, of_quorum_queues: bool) {
        for queue in &mut self.world.snapshot.queues {
            let Contents { ready, unacknowledged, held, .. } =
                self.contents.get(&queue.name).copied().unwrap_or_default();
            let consumers = Some(unacknowledged.min(1));
            if self.silent.contains(queue.name.as_str()) {
                queue.backlog = None;
            } else if of_quorum_queues
                || queue.kind == QueueType::Classic
                || queue.backlog.is_none()
            {
                queue.backlog =
                    Some(Backlog { ready, unacknowledged, held, consumers, ..Backlog::default() });
            }
        }
    }

    pub fn empty_all_queues(&mut self) {
        (self.contents, self.silent) = Default::default();
        self.report_counts(true);
    }

    /// Plans and writes until there is nothing to do or to wait for, and returns that last plan.
    /// After `writes` of them the operator is killed instead.
    pub fn run(&mut self, mut writes: Option<usize>) -> Checked<Option<Plan>> {
        for _ in 0..40 {
            let plan = self.world.plan_at(self.seconds, &mut self.timers);
            let mut checked: Vec<_> = plan.urgent.writes.iter().map(|it| it.write()).collect();
            if checked.is_empty() {
                // This records the accepted specs, or else declares.
                let Plan { writes, removals, .. } = &plan;
                let mut rest = plan.clone();
                (rest.writes, rest.removals) = Default::default();
                self.world.apply(&rest);
                if plan.declarations.is_empty() {
                    checked.extend(
                        writes
                            .iter()
                            .map(|it| it.write())
                            .chain(removals.iter().map(|it| it.write())),
                    );
                }
            }
            for write in checked {
                if writes == Some(0) {
                    self.timers = new_timers();
                    return Ok(None);
                }
                writes = writes.map(|left| left - 1);
                self.write(write)?;
            }
            if plan.is_settled() && plan.urgent.writes.is_empty() {
                self.is_waiting = !plan.timers.is_empty();
                if plan.timers.iter().all(|timer| self.timers.has_elapsed(timer)) {
                    self.release_deleted_flows(&plan);
                    return Ok(Some(plan));
                }
                self.seconds += 8;
                self.report_counts(true);
            }
        }
        let writes = self.world.plan_at(self.seconds, &mut self.timers).writes;
        let writes = Vec::from_iter(writes.iter().map(|it| it.write()));
        let policies = &self.world.snapshot.policies;
        Err(TestCaseError::fail(format!("it never comes to rest: {writes:?}\nunder {policies:?}")))
    }

    pub fn write(&mut self, write: &Write) -> Checked {
        let before = self.world.snapshot.policies.clone();
        if let Write::DeleteQueue(name) = write {
            prop_assert_eq!(self.contents.get(name).map_or(0, Contents::total), 0);
        }
        write.apply_to(&mut self.world.snapshot);
        self.world.snapshot.match_policies();
        let breach = self.ask(|oracle| oracle.breach_by_write(&before));
        let names = || Vec::from_iter(self.world.snapshot.queues.iter().map(|queue| &queue.name));
        prop_assert!(
            breach.is_none(),
            "{}\nby {write:?}\nafter {before:?}\namong {:?}",
            breach.unwrap(),
            names()
        );
        Ok(())
    }

    /// Whether giving `queue` this definition could lose a message, for all that counts can show.
    pub fn would_lose(&self, queue: &Queue, definition: &Definition) -> bool {
        let mut changed = self.world.clone();
        let (name, pattern) =
            ("flowexp-trial".into(), Pattern::exactly(&queue.name).as_str().into());
        let (apply_to, priority, definition) = (ApplyTo::Queues, 1000.into(), definition.clone());
        changed.snapshot.policies.push(Policy { name, pattern, apply_to, priority, definition });
        let contents = changed.snapshot.queues.iter().map(|queue| {
            let known = self.contents.get(&queue.name).copied().unwrap_or_default();
            Contents {
                ready: queue.backlog.map_or(100, |it| it.ready.max(1)),
                stamped: true,
                ..known
            }
        });
        let oracle = Oracle {
            snapshot: &changed.snapshot,
            flows: &changed.flows,
            is_cautious: true,
            contents: &Vec::from_iter(contents),
        };
        oracle.breach_by_write(&self.world.snapshot.policies).is_some()
    }

    pub fn ask<T>(&self, question: impl FnOnce(&Oracle) -> T) -> T {
        let World { snapshot, flows, .. } = &self.world;
        let contents = snapshot
            .queues
            .iter()
            .map(|it| self.contents.get(&it.name).copied().unwrap_or_default());
        question(&Oracle {
            snapshot,
            flows,
            is_cautious: false,
            contents: &Vec::from_iter(contents),
        })
    }

    fn release_deleted_flows(&mut self, plan: &Plan) {
        let mut verdicts = plan.verdicts.iter();
        self.world.flows.retain(|flow| {
            !verdicts.next().unwrap().policies.is_empty() || flow.mode != Mode::Deleting
        });
    }
}
