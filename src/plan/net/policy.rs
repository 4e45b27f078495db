//! The policy that gives one exchange its net. Only one policy applies, so it repeats the keys of
//! the one beneath, and several owners make do with one between them.

use std::collections::BTreeMap;

use super::need::Causes;
use crate::{
    model::{
        ApplyTo, Cause, EffectiveExchange, Policy, Priority, key, rescue_exchange, rescued_causes,
    },
    plan::{
        encode::{Shard, Tag, Terms, is_net},
        input::PlanInput,
    },
};

/// The owner's policy on an exchange.
pub struct StoredNet<'a>(&'a Shard<'a>);

impl StoredNet<'_> {
    pub fn causes(&self) -> Causes {
        causes_of(self.0.policy).unwrap_or(Cause::DEAD_LETTERED.into())
    }
}

/// By exchange.
pub fn stored<'a>(input: &PlanInput<'a>) -> BTreeMap<String, StoredNet<'a>> {
    let members = input.stored.members().filter(|(_, member)| member.tag == Tag::Net);
    members.filter_map(|(shard, member)| Some((member.name()?, StoredNet(shard)))).collect()
}

pub struct Choice {
    /// What the exchange then rescues. It may be more than was asked for.
    pub causes: Causes,
    /// `None` where another's policy, or the exchange's own argument, does that already.
    pub terms: Option<Terms>,
}

/// `exchange` is `None` while it is deleted.
pub fn choose(
    input: &PlanInput,
    exchange: Option<&EffectiveExchange>,
    stored: Option<&StoredNet>,
    mut causes: Causes,
) -> Choice {
    let Some(exchange) = exchange else {
        return Choice { causes, terms: stored.map(|it| it.0.terms.clone()) };
    };
    if let Some(causes) = exchange.own_alternate.and_then(rescued_causes) {
        return Choice { causes, terms: None };
    }
    let request = input.request;
    let base = exchange.policies.iter().find(|policy| !is_net(policy));
    let mut priority = base.map_or(Priority(0.0), |base| base.priority.next());
    let is_above_base = |policy: &Policy| policy.priority >= priority;
    let own = stored.map(|it| it.0.policy).filter(|it| is_above_base(it));
    let theirs = exchange
        .policies
        .iter()
        .find(|it| is_net(it) && is_above_base(it) && !request.owner.owns(&it.name));

    // Of two owners' equal policies, the one whose name comes first stays.
    let leads = |theirs: &Policy| {
        own.is_some_and(|own| (own.priority, &theirs.name) > (theirs.priority, &own.name))
    };
    if let Some((theirs, their_causes)) = theirs.and_then(|it| Some((it, causes_of(it)?))) {
        if their_causes.is_superset(&causes) && !leads(theirs) {
            return Choice { causes: their_causes, terms: None };
        }
        causes.extend(their_causes);
        priority = if leads(theirs) { priority } else { theirs.priority.next() };
    }
    // Another owner may be relying on this policy, and would climb over it if it rescued less.
    let mut others = request.snapshot.policies.iter().filter(|it| !request.owner.owns(&it.name));
    if let Some(own) = own.filter(|_| others.any(Policy::is_managed)) {
        causes.extend(causes_of(own).into_iter().flatten());
        priority = priority.max(own.priority);
    }
    let mut definition = base.map(|base| request.writable(&base.definition)).unwrap_or_default();
    definition.set(key::ALTERNATE_EXCHANGE, rescue_exchange(&causes));
    Choice { causes, terms: Some(Terms { apply_to: ApplyTo::Exchanges, priority, definition }) }
}

fn causes_of(policy: &Policy) -> Option<Causes> {
    rescued_causes(policy.definition.text(key::ALTERNATE_EXCHANGE)?)
}
