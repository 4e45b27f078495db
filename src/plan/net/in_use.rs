//! Where a net that is there stays.

use std::collections::{HashMap, HashSet};

use crate::{
    model::{is_rescue_exchange, key},
    plan::{
        Mode,
        encode::Member,
        input::{PlanInput, QueueInput},
        queue::QueueDecision,
    },
};

/// The exchanges whose net stays though no flow asks for it: dead letters of draining, suspended
/// and retained flows still pass them, or would if a broken route were whole.
pub struct InUse {
    exchanges: HashSet<String>,
    any_broken: bool,
    opted_out: HashSet<String>,
}

impl InUse {
    pub fn of<'d>(
        input: &PlanInput,
        decisions: impl Iterator<Item = &'d QueueDecision<'d>>,
    ) -> Self {
        let (mut entrances, mut opted_out, mut any_broken) =
            (HashSet::new(), HashSet::new(), false);
        let mut seen = HashMap::new();
        for decision in decisions.filter(|it| {
            it.queue.exists() && it.current.tag().is_some_and(|tag| tag.flow().is_some())
        }) {
            let is_broken = decision.proven.is_broken();
            let opts_out = decision.layers.opts_out_of_net() && !is_broken;
            any_broken |= is_broken;
            let current = decision.current.definition();
            if decision.queue.has_own_route() || seen.insert(current, opts_out) != Some(opts_out) {
                let exchange = decision.queue.settings(current).exchange().map(String::from);
                if opts_out { opted_out.extend(exchange) } else { entrances.extend(exchange) }
            }
        }
        let is_frozen = |member: &Member| {
            let position = member.tag.flow().and_then(|id| input.flow_position(id));
            input.stored.is_retained(member)
                || position.is_some_and(|at| input.request.flows[at].mode == Mode::Suspended)
        };
        let frozen = input.stored.members().filter(|(_, member)| is_frozen(member));
        entrances.extend(frozen.filter_map(|(it, _)| {
            it.terms.definition.text(key::DEAD_LETTER_EXCHANGE).map(String::from)
        }));
        if !input.stored.retained_flows.is_empty() {
            let is_retained = |it: &&QueueInput| {
                it.foreign.first().is_some_and(|p| input.request.owner.owns(&p.name))
            };
            let own_routes = input
                .queues
                .iter()
                .filter(is_retained)
                .filter_map(|it| it.queue.arguments.text("x-dead-letter-exchange"));
            entrances.extend(own_routes.map(String::from));
        }
        any_broken |= entrances.iter().any(|name| is_rescue_exchange(name));
        let behind = input.router.exchanges_behind(entrances.iter().map(String::as_str));
        entrances.extend(behind.into_iter().map(String::from));
        Self { exchanges: entrances, any_broken, opted_out }
    }

    pub fn includes(&self, exchange: &str) -> bool {
        self.exchanges.contains(exchange) || self.any_broken && !self.opted_out.contains(exchange)
    }
}
