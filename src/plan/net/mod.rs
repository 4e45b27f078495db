//! The safety net: which exchanges get a rescue exchange as their alternate, and what that takes.

mod in_use;
mod need;
mod objects;
mod placement;
mod policy;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    encode::{Member, Tag, Terms},
    input::PlanInput,
    queue::{FlowFinding, QueueDecision},
};
use crate::model::{EffectiveExchange, Nets, Object, Reason, Severity, rescue_exchange};
use in_use::InUse;
use need::{Causes, need};
use placement::Placement;

#[derive(Default)]
pub struct Net {
    pub members: Vec<(Terms, Member)>,
    /// The nets that exchanges have once those are written.
    pub nets: Nets,
    /// None before what it refers to.
    pub missing: Vec<Object>,
    /// The positions of the flows that count on it.
    pub flows: BTreeSet<usize>,
    pub warnings: Vec<FlowFinding>,
}

impl Net {
    pub fn plan(input: &PlanInput, decisions: &[Option<QueueDecision>]) -> Self {
        let mut net = Self { nets: input.nets.clone(), ..Self::default() };
        let decisions = || decisions.iter().flatten();
        let needs: BTreeSet<_> = decisions().filter_map(|it| need(input, it)).collect();
        let stored = policy::stored(input);
        if needs.is_empty() && stored.is_empty() {
            return net;
        }
        let snapshot = input.request.snapshot;
        let exchanges = EffectiveExchange::of_all(&snapshot.exchanges, &snapshot.policies);
        let placement = Placement::new(input, &exchanges, &needs);

        let mut wanted: BTreeMap<&str, Causes> = BTreeMap::new();
        let mut obstacles = Vec::new();
        for need in &needs {
            for site in placement.sites(need) {
                match site {
                    Ok(exchange) => wanted.entry(exchange).or_default().extend(&need.causes),
                    Err(obstacle) if !need.is_held => obstacles.push((need.flow, obstacle)),
                    Err(_) => {}
                }
            }
        }
        let in_use = InUse::of(input, decisions());
        for (exchange, member) in &stored {
            if in_use.includes(exchange) && placement.allows(exchange) {
                let causes = wanted.entry(exchange).or_insert_with(|| member.causes());
                if in_use.has_leftovers(exchange) {
                    causes.extend(member.causes());
                }
            }
        }

        // A queue's own causes are for diverting it.
        let mut all_causes: BTreeSet<_> = needs.iter().map(|need| need.causes.clone()).collect();
        stored.keys().for_each(|exchange| net.nets.set(exchange, None));
        for (exchange, causes) in wanted {
            let choice =
                policy::choose(input, placement.exchange(exchange), stored.get(exchange), causes);
            if stored.contains_key(exchange) || input.can_rescue(&choice.causes) {
                net.members
                    .extend(choice.terms.map(|it| (it, Member::by_name(Tag::Net, exchange))));
                let rescue = placement.exchange(exchange).map(|_| rescue_exchange(&choice.causes));
                net.nets.set(exchange, rescue.as_deref());
            }
            all_causes.insert(choice.causes);
        }
        net.flows = needs.iter().map(|need| need.flow).collect();
        match objects::missing(input, &all_causes) {
            Ok(missing) => {
                net.missing = missing.into_iter().filter(|_| !needs.is_empty()).collect()
            }
            Err(cause) => obstacles = net.flows.iter().map(|flow| (*flow, cause.clone())).collect(),
        }
        net.warnings =
            obstacles.into_iter().map(|(flow, cause)| warning(input, flow, &cause)).collect();
        net
    }
}

fn warning(input: &PlanInput, flow: usize, cause: &str) -> FlowFinding {
    let message = format!(
        "if its route breaks, dead letters are lost until flowexp notices, as {cause}. \
         Set rescue: false to do without the net"
    );
    (flow, input.finding(Severity::Warning, Reason::NoSafetyNet, message))
}
