//! Where a net that is there stays.

use std::collections::HashSet;

use crate::{
    model::{is_rescue_exchange, key},
    plan::{
        Mode,
        encode::{Member, Tag},
        input::{PlanInput, QueueInput},
        queue::QueueDecision,
    },
};

/// The exchanges that dead letters pass today, whatever the flows ask for next.
#[derive(Default)]
pub struct InUse {
    by_flows: HashSet<String>,
    /// By queues that no spec sends there: draining, suspended, retained, or about to change route.
    by_leftovers: HashSet<String>,
    opted_out: HashSet<String>,
    /// A broken route does not show which exchanges it will pass when it is whole.
    any_broken: bool,
}

impl InUse {
    pub fn of<'d>(
        input: &PlanInput,
        decisions: impl Iterator<Item = &'d QueueDecision<'d>>,
    ) -> Self {
        let mut this = Self { by_leftovers: leftover_entrances(input), ..Self::default() };
        let has_route_of_flow =
            |it: &&QueueDecision| it.current.tag().and_then(Tag::flow).is_some();
        for decision in decisions.filter(has_route_of_flow) {
            let is_broken = decision.proven.is_broken();
            this.any_broken |= is_broken;
            let moves = !decision
                .current
                .definition()
                .agrees_with(&decision.layers.definition, &[key::DEAD_LETTER_EXCHANGE]);
            let users = match decision.layers.top().filter(|_| !moves) {
                Some(_) if decision.layers.opts_out_of_net() && !is_broken => &mut this.opted_out,
                Some(_) => &mut this.by_flows,
                None => &mut this.by_leftovers,
            };
            let by_policy = || decision.current.definition().text(key::DEAD_LETTER_EXCHANGE);
            let exchange = own_exchange(decision.queue).or_else(by_policy);
            users.extend(exchange.filter(|it| !users.contains(*it)).map(String::from));
        }
        for entrances in [&mut this.by_flows, &mut this.by_leftovers] {
            this.any_broken |= entrances.iter().any(|name| is_rescue_exchange(name));
            let behind = input.router.exchanges_behind(entrances.iter().map(String::as_str));
            entrances.extend(behind.into_iter().map(String::from));
        }
        this
    }

    pub fn includes(&self, exchange: &str) -> bool {
        self.by_flows.contains(exchange)
            || self.has_leftovers(exchange)
            || self.any_broken && !self.opted_out.contains(exchange)
    }

    pub fn has_leftovers(&self, exchange: &str) -> bool {
        self.by_leftovers.contains(exchange)
    }
}

fn own_exchange<'q>(queue: &'q QueueInput) -> Option<&'q str> {
    queue.queue.arguments.text("x-dead-letter-exchange")
}

/// The dead-letter exchanges of draining, suspended and retained members.
fn leftover_entrances(input: &PlanInput) -> HashSet<String> {
    let is_leftover = |member: &Member| {
        let position = member.tag.flow().and_then(|id| input.flow_position(id));
        member.tag.is_draining()
            || input.stored.is_retained(member)
            || position.is_some_and(|at| input.request.flows[at].mode == Mode::Suspended)
    };
    let leftovers = input.stored.members().filter(|(_, member)| is_leftover(member));
    let by_policy =
        leftovers.filter_map(|(it, _)| it.terms.definition.text(key::DEAD_LETTER_EXCHANGE));
    let is_retained = |it: &&QueueInput| {
        it.foreign.first().is_some_and(|top| input.request.owner.owns(&top.name))
    };
    let by_argument = input.queues.iter().filter(is_retained).filter_map(own_exchange);
    by_policy.chain(by_argument).map(String::from).collect()
}
