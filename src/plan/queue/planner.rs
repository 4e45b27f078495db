//! Running the stages for one queue.

use std::{cell::RefCell, collections::HashMap};

use super::{
    current::Current,
    decided::{QueueDecision, has_already},
    layers::Layers,
    promise::{Promise, withdraw},
    stack::stack,
    transition::{Candidates, Transition},
    waiver::waiver,
};
use crate::{
    gate::{View, Waiver},
    model::{Cause, Definition, Nets, PossibleSettings, Proof, Prover, Queue},
    plan::{
        Mode,
        input::{InForce, PlanInput, Presence, QueueInput, Revision},
    },
};

/// Decides about queues, given which revisions are in force.
pub struct QueuePlanner<'a, 'f> {
    pub input: &'a PlanInput<'a>,
    pub in_force: &'f InForce,
    /// Those that the exchanges have by the time a queue changes.
    nets: &'f Nets,
    /// By position. Thousands of queues may share one dead-letter queue.
    neighbours: RefCell<HashMap<usize, PossibleSettings>>,
}

impl<'a: 'f, 'f> QueuePlanner<'a, 'f> {
    pub fn new(input: &'a PlanInput<'a>, in_force: &'f InForce) -> Self {
        Self { input, in_force, nets: &input.nets, neighbours: RefCell::default() }
    }

    pub fn under(self, nets: &'f Nets) -> Self {
        Self { nets, ..self }
    }

    pub fn layers(&self, queue: &QueueInput<'a>) -> Layers<'a> {
        self.layers_of(queue, &|_| true)
    }

    /// The layers of only those revisions that `counts` lets through.
    pub fn layers_of(
        &self,
        queue: &QueueInput<'a>,
        counts: &dyn Fn(&Revision) -> bool,
    ) -> Layers<'a> {
        stack(self.input, self.in_force, queue, counts)
    }

    /// `None` for a queue that flowexp has nothing to do with.
    pub fn decide(&self, queue: &'a QueueInput<'a>) -> Option<QueueDecision<'a>> {
        match queue.presence {
            Presence::Future(id) if !self.in_force.has(&self.input.revisions[id]) => None,
            _ => self.decide_from(queue, self.layers(queue)),
        }
    }

    pub fn decide_from(
        &self,
        queue: &'a QueueInput<'a>,
        layers: Layers<'a>,
    ) -> Option<QueueDecision<'a>> {
        let input = self.input;
        let is_selected = input.selecting(queue).any(|revision| self.in_force.has(revision));
        if !is_selected && !layers.is_shielded && queue.stored.is_empty() {
            return None;
        }
        let current = Current::of(queue, &layers);
        let waiver = &waiver(input, queue, &layers, &current);
        let none = Nets::default();
        let nets = if layers.opts_out_of_net() { &none } else { self.nets };
        let (proven, transition, withdraws, is_urgent) =
            self.with_views(nets, |views @ [_, view]| {
                let proven =
                    Promise { input, prover: view.prover, queue, layers: &layers, waiver }.uphold();
                let is_taken_over =
                    layers.top().is_none() && queue.hidden_route(layers.base).is_some();
                let is_there = has_already(&current, &proven.definition, queue.queue.kind);
                let may_need_net = layers.top().is_none() && !proven.rescued.is_empty();
                if !queue.exists() || is_there && !is_taken_over && !may_need_net {
                    let transition =
                        Transition { target: proven.definition.clone(), ..Transition::default() };
                    return (proven, transition, false, false);
                }
                let candidates =
                    Candidates { input, views, queue, layers: &layers, current: &current, waiver };
                let transition = candidates.choose(&proven.definition);
                let next = transition.intermediate.as_ref().unwrap_or(&transition.target);
                let withdraws = Cause::ALL.into_iter().map(Cause::policy_keys).any(|keys| {
                    !layers.definition.agrees_with(&proven.definition, keys)
                        && current.definitions().any(|now| !now.agrees_with(next, keys))
                });
                let is_applied = layers.top().is_none_or(|top| input.applied.has(top));
                let diverts = || {
                    queue.settings(next).is_diverted()
                        && !queue.settings(current.definition()).is_diverted()
                };
                let is_urgent = withdraws
                    || is_taken_over && is_there && !has_already(&current, next, queue.queue.kind)
                    || is_applied
                        && (diverts() || ends_a_loss(view.prover, queue, waiver, &current, next));
                (proven, transition, withdraws, is_urgent)
            });
        Some(QueueDecision { queue, current, layers, proven, transition, withdraws, is_urgent })
    }

    pub fn waiver(&self, queue: &QueueInput<'a>, layers: &Layers<'a>) -> Waiver {
        waiver(self.input, queue, layers, &Current::of(queue, layers))
    }

    /// What a queue has while the gate refuses its change: what it has now, less what loses messages.
    pub fn while_held(&self, decided: &QueueDecision<'a>) -> Definition {
        let (queue, mut definition) = (decided.queue, decided.current.definition().clone());
        let (waiver, settings) = (self.waiver(queue, &decided.layers), queue.settings(&definition));
        for loss in self
            .with_views(self.nets, |[now, _]| waiver.breaches(now.prover, &queue.queue, &settings))
        {
            withdraw(&mut definition, queue, loss.cause());
        }
        definition
    }

    /// A flow with no queue yet must still have an exchange that leads somewhere.
    pub fn prove_without_queues(&self, revision: &Revision) -> Option<Proof> {
        let route = revision.spec.dead_letter.as_ref()?;
        let (key, expected) = (route.routing_key.as_deref(), revision.spec.dead_letter_queue());
        Some(self.with_view(|view| view.prover.prove_exchange(&route.exchange, key, expected)))
    }

    /// Runs `work` on a vhost in which each queue may have what it has now, or what its flows ask
    /// for. A proof that holds for both holds in whichever order the queues change.
    pub fn with_view<T>(&self, work: impl FnOnce(View) -> T) -> T {
        self.with_views(self.nets, |[_, changing]| work(changing))
    }

    /// The vhost as it is now, and as for [`Self::with_view`].
    fn with_views<T>(&self, nets: &Nets, work: impl FnOnce([View; 2]) -> T) -> T {
        let input = self.input;
        let is_managed = &|queue: &Queue| {
            let queue = &input.queues[input.position(queue)];
            queue.winners().iter().any(|policy| policy.is_managed())
                || input.selecting(queue).any(|revision| self.in_force.has(revision))
        };
        let now = |queue: &Queue| input.queues[input.position(queue)].settings_now().into();
        let changing = |queue: &Queue| self.possible_settings(input.position(queue));
        let (router, senders) = (&input.router, &input.senders);
        let view = |settings_of| View {
            prover: Prover { router, senders, nets, settings_of },
            is_managed,
        };
        work([view(&now), view(&changing)])
    }

    fn possible_settings(&self, position: usize) -> PossibleSettings {
        let work_out = || {
            let queue = &self.input.queues[position];
            let layers = self.layers(queue);
            let is_frozen = layers.top().is_some_and(|top| top.flow.mode == Mode::Suspended);
            let changes = layers.outranking().is_none() && !is_frozen;
            let asked = changes.then(|| queue.settings(&layers.definition));
            let mut possible: Vec<_> = asked.into_iter().chain(queue.settings_now()).collect();
            possible.dedup();
            possible.into()
        };
        self.neighbours.borrow_mut().entry(position).or_insert_with(work_out).clone()
    }
}

fn ends_a_loss(
    prover: Prover,
    queue: &QueueInput,
    waiver: &Waiver,
    current: &Current,
    next: &Definition,
) -> bool {
    let after = queue.settings(next);
    current.definitions().any(|now| {
        let before = queue.settings(now);
        let breaches = waiver.breaches(prover, &queue.queue, &before);
        breaches
            .iter()
            .any(|loss| loss.adds_to(&before, &prover.losses(&queue.queue, &after), &after))
    })
}
