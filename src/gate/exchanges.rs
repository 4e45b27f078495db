//! A vhost's exchanges under a list of writes, one write at a time.

use crate::model::{
    EffectiveExchange, Exchange, Nets, Policy, Snapshot, Write, is_rescue_exchange,
};

pub struct Exchanges<'a> {
    declared: &'a [Exchange],
    policies: Vec<&'a Policy>,
    effective: Vec<EffectiveExchange<'a>>,
    pub nets: Nets,
    /// To the last write.
    pub objections: Vec<String>,
}

impl<'a> Exchanges<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let policies = snapshot.policies.iter().filter(|it| it.apply_to.includes_exchanges());
        Self::under(&snapshot.exchanges, policies.collect())
    }

    /// Makes the next write. Returns the earlier nets, unless it is none of the exchanges' concern.
    pub fn advance(&mut self, write: &'a Write) -> Option<Nets> {
        self.objections.clear();
        let put = match write {
            Write::PutPolicy(policy) => Some(policy).filter(|it| it.apply_to.includes_exchanges()),
            Write::DeletePolicy(_) => None,
            Write::DeleteExchange(_) | Write::DeleteQueue(_) => return None,
        };
        let others = self.policies.iter().copied().filter(|it| it.name != write.name());
        let policies: Vec<_> = others.chain(put).collect();
        if policies == self.policies {
            return None;
        }
        let earlier = std::mem::replace(self, Self::under(self.declared, policies));
        let changes = earlier.effective.iter().zip(&self.effective);
        self.objections = changes.filter_map(|(before, after)| objection(before, after)).collect();
        Some(earlier.nets)
    }

    fn under(declared: &'a [Exchange], policies: Vec<&'a Policy>) -> Self {
        let effective = EffectiveExchange::of_all(declared, policies.iter().copied());
        Self { declared, policies, nets: Nets::of(&effective), effective, objections: Vec::new() }
    }
}

/// Why an exchange may not go from one set of policies to the other, if it may not.
fn objection(before: &EffectiveExchange, after: &EffectiveExchange) -> Option<String> {
    let own_alternates = |exchange: &EffectiveExchange| {
        let alternates = exchange.alternates().into_iter();
        Vec::from_iter(
            alternates.map(|it| it.filter(|name| !is_rescue_exchange(name)).map(String::from)),
        )
    };
    let definitions = |exchange: &EffectiveExchange<'_>| {
        Vec::from_iter(exchange.winners().iter().map(|it| (it.name.clone(), it.definition.clone())))
    };
    let had = own_alternates(before);
    let problem = if definitions(before) == definitions(after) {
        return None;
    } else if before.is_federated() {
        "is federated, and would lose live messages"
    } else if had.iter().all(Option::is_some)
        && own_alternates(after).iter().any(|it| !had.contains(it))
    {
        "would lose its alternate"
    } else {
        return None;
    };
    Some(format!("the exchange {:?} {problem}", before.name))
}
