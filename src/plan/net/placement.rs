//! On which exchanges the net can go.
//!
//! It catches what an exchange cannot route. On an exchange that only some dead letters are meant to
//! get through, that would be a second copy of all the others. So it goes only on exchanges that
//! every path to the dead-letter queue crosses, and that are no side branch of any route.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::need::Need;
use crate::{
    model::{
        DestinationType, EffectiveExchange, RESERVED_PREFIX, is_rescue_exchange, key, winners,
    },
    plan::{encode::is_net, input::PlanInput},
};

pub struct Placement<'p> {
    input: &'p PlanInput<'p>,
    exchanges: HashMap<&'p str, &'p EffectiveExchange<'p>>,
    side_branches: HashSet<&'p str>,
}

impl<'p> Placement<'p> {
    pub fn new(
        input: &'p PlanInput<'p>,
        exchanges: &'p [EffectiveExchange<'p>],
        needs: &BTreeSet<Need>,
    ) -> Self {
        let exchanges = exchanges.iter().map(|exchange| (exchange.name, exchange)).collect();
        let mut placement = Self { input, exchanges, side_branches: HashSet::new() };
        let mut routes: BTreeSet<_> =
            needs.iter().map(|it| (it.entrance.as_str(), it.ends.clone())).collect();
        let needed: HashSet<_> = routes.iter().map(|(entrance, _)| *entrance).collect();
        for (entrance, key, queues) in input.senders.routes() {
            // Each tier of a ladder is a side branch, and none of them gets the net.
            if !entrance.starts_with(RESERVED_PREFIX) && input.router.leads_to_exchanges(entrance) {
                let is_known = |queue: &&_| {
                    needed.contains(entrance)
                        && !input.queues[input.position(queue)].revisions.is_empty()
                };
                for queue in queues.iter().copied().filter(|queue| !is_known(queue)) {
                    let ends = input.router.destinations_from(queue, entrance, key).into_iter();
                    routes.insert((
                        entrance,
                        ends.filter(|it| !it.temporary).map(|it| it.name.clone()).collect(),
                    ));
                }
            }
        }
        // A broken route has no sides. Whatever it still reaches is all that it has.
        for (entrance, ends) in routes.iter().filter(|(_, ends)| !ends.is_empty()) {
            let crossed = placement.crossed(entrance, ends);
            let main: HashSet<_> =
                crossed.iter().flat_map(|it| placement.alternates_from(it)).collect();
            let reached = placement.reached(entrance, None);
            if placement.arrives(&reached, ends) {
                placement.side_branches.extend(reached.difference(&main));
            }
        }
        placement
    }

    pub fn exchange(&self, name: &str) -> Option<&'p EffectiveExchange<'p>> {
        self.exchanges.get(name).copied()
    }

    /// For each exchange that the route must cross, where its net goes or why it can have none.
    pub fn sites(&self, need: &Need) -> Vec<Result<&'p str, String>> {
        if need.entrance.is_empty() {
            return vec![Err(
                "the default exchange can have no alternate: use an exchange of its own".into(),
            )];
        }
        self.crossed(&need.entrance, &need.ends).into_iter().map(|it| self.site(it)).collect()
    }

    /// Whether a net that is there may stay. One on a deleted exchange waits for its return.
    pub fn allows(&self, exchange: &str) -> bool {
        self.exchange(exchange).is_none_or(|it| self.site(it.name) == Ok(it.name))
    }

    /// An exchange that has an alternate keeps it, and the net goes at the end of that chain.
    fn site(&self, exchange: &'p str) -> Result<&'p str, String> {
        let chain = self.alternates_from(exchange);
        let end = self.exchanges[chain[chain.len() - 1]];
        let name = end.name;
        let beneath: Vec<_> = end.policies.iter().copied().filter(|it| !is_net(it)).collect();
        let beneath = EffectiveExchange { policies: beneath, ..*end };
        let tied = winners(&beneath.policies, |policy| policy.priority);
        if let Some(alternate) = self.own_alternate(end) {
            Err(format!(
                "the alternate {alternate:?} of the exchange {name:?} is missing or leads back: declare it"
            ))
        } else if beneath.is_federated() {
            Err(format!(
                "the exchange {name:?} is federated, and a new policy there would lose live messages"
            ))
        } else if tied.iter().any(|it| it.definition != tied[0].definition) {
            Err(format!(
                "two policies tie on the exchange {name:?}: give them different priorities"
            ))
        } else if self.side_branches.contains(name) {
            Err(format!(
                "the exchange {name:?} is a side branch of another route, whose dead letters the net \
                 would copy: give the flow an exchange of its own"
            ))
        } else {
            Ok(name)
        }
    }

    /// The alternate that it has without the net.
    fn own_alternate(&self, exchange: &EffectiveExchange<'p>) -> Option<&'p str> {
        let by_policy = || {
            exchange
                .policies
                .iter()
                .find(|it| !is_net(it))?
                .definition
                .text(key::ALTERNATE_EXCHANGE)
        };
        exchange.own_alternate.or_else(by_policy).filter(|name| !is_rescue_exchange(name))
    }

    /// `exchange` and its chain of alternates, as far as those exist.
    fn alternates_from(&self, exchange: &'p str) -> Vec<&'p str> {
        let mut chain = vec![exchange];
        while let Some(next) = self.own_alternate(self.exchanges[chain[chain.len() - 1]])
            && self.exchanges.contains_key(next)
            && !chain.contains(&next)
        {
            chain.push(next);
        }
        chain
    }

    /// The exchanges that every path from `entrance` to one of `ends` crosses.
    fn crossed(&self, entrance: &str, ends: &BTreeSet<String>) -> Vec<&'p str> {
        let Some(entrance) = self.exchange(entrance).map(|it| it.name) else { return Vec::new() };
        let reached = self.reached(entrance, None);
        if ends.is_empty() || !self.arrives(&reached, ends) {
            return vec![entrance];
        }
        let is_crossed = |it: &&str| !self.arrives(&self.reached(entrance, Some(it)), ends);
        let crossed: BTreeSet<_> = reached.into_iter().filter(is_crossed).collect();
        crossed.into_iter().collect()
    }

    /// The exchanges that can be reached from `entrance` without passing `avoided`.
    fn reached(&self, entrance: &str, avoided: Option<&str>) -> HashSet<&'p str> {
        let (mut reached, mut open) = (HashSet::new(), Vec::from_iter(self.exchange(entrance)));
        while let Some(exchange) = open.pop() {
            if Some(exchange.name) != avoided && reached.insert(exchange.name) {
                let bindings = self.input.router.bindings_out_of(exchange.name).iter();
                let onward = bindings.filter(|it| it.destination_type == DestinationType::Exchange);
                let onward =
                    onward.map(|it| it.destination.as_str()).chain(self.own_alternate(exchange));
                open.extend(onward.filter_map(|name| self.exchange(name)));
            }
        }
        reached
    }

    fn arrives(&self, exchanges: &HashSet<&str>, ends: &BTreeSet<String>) -> bool {
        let mut bindings =
            exchanges.iter().flat_map(|name| self.input.router.bindings_out_of(name));
        bindings.any(|it| {
            it.destination_type == DestinationType::Queue && ends.contains(&it.destination)
        })
    }
}
