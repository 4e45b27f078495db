//! Which policies bear on each exchange, and what its alternate then is.

use std::{cmp::Reverse, collections::HashSet};

use super::{ApplyTo, Exchange, NameIndex, Policy, key, winners};

const BUILT_IN: [(&str, &str); 5] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    ("amq.topic", "topic"),
];

pub struct EffectiveExchange<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    /// Its `alternate-exchange` argument, which beats any policy's.
    pub own_alternate: Option<&'a str>,
    /// Those that match it, the highest first.
    pub policies: Vec<&'a Policy>,
}

impl<'a> EffectiveExchange<'a> {
    /// These exchanges and the built-in ones, but for the default exchange.
    pub fn of_all(
        exchanges: &'a [Exchange],
        policies: impl IntoIterator<Item = &'a Policy>,
    ) -> Vec<Self> {
        let declared = exchanges.iter().map(|exchange| {
            let alternate = exchange.arguments.text(key::ALTERNATE_EXCHANGE);
            (exchange.name.as_str(), exchange.kind.as_str(), alternate)
        });
        let mut seen = HashSet::from([""]);
        let mut all: Vec<_> = (declared.chain(BUILT_IN.map(|(name, kind)| (name, kind, None))))
            .filter(|(name, ..)| seen.insert(name))
            .map(|(name, kind, own_alternate)| Self {
                name,
                kind,
                own_alternate,
                policies: Vec::new(),
            })
            .collect();

        let names = NameIndex::new(all.iter().map(|exchange| exchange.name));
        let mut policies: Vec<_> =
            policies.into_iter().filter(|it| it.apply_to.includes_exchanges()).collect();
        policies.sort_by_key(|policy| (Reverse(policy.priority), &policy.name));
        for policy in policies {
            policy.select(&names).into_iter().for_each(|at| all[at].policies.push(policy));
        }
        all
    }

    pub fn winners(&self) -> &[&'a Policy] {
        winners(&self.policies, |policy| policy.priority)
    }

    /// Its alternate, or its lack of one. There are several only where policies tie.
    pub fn alternates(&self) -> Vec<Option<&'a str>> {
        if self.own_alternate.is_some() || self.policies.is_empty() {
            return vec![self.own_alternate];
        }
        let by_policy = self.winners().iter().map(|it| it.definition.text(key::ALTERNATE_EXCHANGE));
        let mut alternates: Vec<_> = by_policy.collect();
        alternates.sort_unstable();
        alternates.dedup();
        alternates
    }

    /// Any change to the policy of such an exchange restarts its links, and loses live messages.
    pub fn is_federated(&self) -> bool {
        self.winners().iter().any(|policy| policy.definition.has_family("federation-"))
    }
}

impl ApplyTo {
    pub fn includes_exchanges(self) -> bool {
        matches!(self, Self::All | Self::Exchanges)
    }
}
