//! The planner's steps, in their order.

use std::{borrow::Cow, collections::HashSet};

use super::{
    Declaration, Plan, Request, Timer,
    admission::{Admission, Refusals},
    checking::{Urgent, each_that_passes, policy_writes},
    decision::Decision,
    encode::{self, Stored, Tag},
    input::PlanInput,
    members,
    queue::QueueDecision,
    topology::{self, Gap},
};
use crate::model::Scope;

/// Plans the next step for one vhost.
pub fn plan(request: Request) -> Plan {
    let stored = Stored::read(request);
    let gaps = topology::gaps(request);
    let declaring = Declaring::plan(request, &stored, &gaps);

    let input = PlanInput::new(request, &stored, &gaps);
    let decision = Decision::new(&input, Admission::new(&input, &declaring.refusals));
    let (writes, held) = policy_writes(&decision, None);
    let urgent = match decision.existing().any(|queue| queue.is_urgent) {
        true if decision.in_force == input.applied => urgent_of(&decision),
        true => urgent_of(&Decision::new(&input, Admission::applied_only(&input))),
        false => Urgent::default(),
    };
    let unused = topology::unused(request, &input.wait_queues, &input.router);

    let net = decision
        .net
        .missing
        .iter()
        .map(|object| Declaration { flow: None, object: object.clone() });
    let declarations = declaring.declarations.into_iter().chain(net).collect();
    let mut plan = Plan::describe(&decision, &held, declarations, writes);
    plan.urgent = urgent;
    plan.removals = each_that_passes(&decision, unused.due);
    plan.has_unused_ladders = !unused.timers.is_empty();
    if !plan.stale.is_empty() {
        plan.rematch = each_that_passes(&decision, vec![encode::rematch(request.owner)]).pop();
    }
    for (flow, warning) in topology::shared_exchanges(request) {
        plan.verdicts[flow].add(warning);
    }
    plan.timers.extend(declaring.timers.into_iter().chain(unused.timers));
    plan.consulted = consulted(&input);
    plan.consulted.widen(&declaring.consulted);
    plan
}

/// [`Plan::urgent`] alone, and the bindings that it depends on.
pub fn urgent(request: Request) -> (Urgent, Scope) {
    let (stored, gaps) = (Stored::read(request), topology::gaps(request));
    let input = PlanInput::new(request, &stored, &gaps);
    let urgent = urgent_of(&Decision::new(&input, Admission::applied_only(&input)));
    (urgent, consulted(&input))
}

fn urgent_of(decision: &Decision) -> Urgent {
    let endangered = || decision.existing().filter(|it| it.is_urgent && !it.is_left_alone());
    let mut tags = HashSet::new();
    for queue in endangered() {
        tags.insert(members::tag(queue));
        tags.extend(queue.queue.stored.iter().map(|(_, member)| member.tag.clone()));
    }
    if tags.is_empty() {
        return Urgent::default();
    }
    // A queue that loses a member with one of those tags must get the one that replaces it.
    let is_touched =
        |it: &&QueueDecision| it.queue.stored.iter().any(|(_, member)| tags.contains(&member.tag));
    let replacing: Vec<_> = decision.existing().filter(is_touched).map(members::tag).collect();
    tags.extend(replacing.into_iter().chain([Tag::Shield, Tag::Net]));
    let (writes, _) = policy_writes(decision, Some(&tags));
    Urgent { withdraws: !writes.is_empty() && endangered().any(|it| it.withdraws), writes }
}

fn consulted(input: &PlanInput) -> Scope {
    let mut consulted = topology::consulted(input.request, &input.wait_queues);
    consulted.widen(&input.router.consulted());
    consulted
}

/// What to declare: the objects of the specs that would be accepted if those were there.
struct Declaring {
    declarations: Vec<Declaration>,
    /// The specs that would be refused even so. Nothing is declared for them.
    refusals: Refusals,
    timers: Vec<Timer>,
    consulted: Scope,
}

impl Declaring {
    fn plan(request: Request, stored: &Stored, gaps: &[Gap]) -> Self {
        let (declarations, refusals, timers) = Default::default();
        let mut declaring = Self { declarations, refusals, timers, consulted: Scope::NOTHING };
        while !declaring.try_out(request, stored, gaps) {}
        declaring.declarations.extend(topology::broken_returns(request, &declaring.declarations));
        declaring
    }

    /// Returns whether that was the last try. No flow may rely on objects that only a refused one
    /// would have declared, so each refusal takes another.
    fn try_out(&mut self, request: Request, stored: &Stored, gaps: &[Gap]) -> bool {
        let (mut open, blocked): (Vec<_>, Vec<_>) =
            gaps.iter().partition(|it| it.obstacle.is_none());
        open.retain(|gap| gap.is_applied || !self.refusals.contains_key(&gap.flow));
        if open.is_empty() {
            return true;
        }
        let mut snapshot = Cow::Borrowed(request.snapshot);
        for declaration in topology::declarations(request, open.iter().copied()) {
            declaration.object.add_to(snapshot.to_mut());
        }
        let input = PlanInput::new(Request { snapshot: &snapshot, ..request }, stored, blocked);
        let admission = Admission::new(&input, &self.refusals);
        self.timers.extend(admission.timers);
        self.consulted.widen(&input.router.consulted());

        let declares = |flow: usize| open.iter().any(|gap| gap.flow == flow && !gap.is_applied);
        let known = self.refusals.len();
        self.refusals.extend(admission.refusals.into_iter().filter(|(flow, _)| declares(*flow)));
        let in_force = |gap: &&Gap| {
            admission.in_force.0[gap.flow].is_some_and(|id| input.revisions[id].spec == gap.spec)
        };
        let is_last = self.refusals.len() == known;
        if is_last {
            self.declarations = topology::declarations(request, open.into_iter().filter(in_force));
        }
        is_last
    }
}
