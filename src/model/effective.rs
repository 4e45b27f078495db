//! Which policies bear on each queue, and what is then in effect.

use std::collections::HashMap;

use super::{
    EffectiveExchange, Nets, Policy, Prover, Queue, Router, Senders, Settings, Snapshot, Source,
    Version, rank, winners,
};

/// A queue, the policies that match it, and the settings that result.
#[derive(Clone)]
pub struct EffectivePolicy<'a> {
    pub queue: &'a Queue,
    /// Those that can apply, the winner first.
    pub policies: Vec<&'a Policy>,
    pub operator_policy: Option<&'a Policy>,
    pub settings: Settings,
}

impl<'a> EffectivePolicy<'a> {
    pub fn of_all(snapshot: &'a Snapshot) -> Vec<Self> {
        Self::of_each(snapshot, snapshot.queues.iter().collect())
    }

    pub fn of(snapshot: &'a Snapshot, queue: &'a Queue) -> Self {
        Self::of_each(snapshot, vec![queue]).remove(0)
    }

    fn of_each(snapshot: &'a Snapshot, queues: Vec<&'a Queue>) -> Vec<Self> {
        let [own, operators] = [&snapshot.policies, &snapshot.operator_policies]
            .map(|policies| rank(policies, &queues, snapshot.version));
        let ranked = queues.into_iter().zip(own.into_iter().zip(operators));
        let standing = |(queue, (own, operators)): (_, (_, Vec<_>))| {
            Self::new(queue, own, operators.first().copied(), snapshot.version)
        };
        ranked.map(standing).collect()
    }

    fn new(
        queue: &'a Queue,
        policies: Vec<&'a Policy>,
        operator_policy: Option<&'a Policy>,
        version: Version,
    ) -> Self {
        let [own, operator] = [policies.first().copied(), operator_policy]
            .map(|policy| policy.map(|policy| &policy.definition));
        Self {
            queue,
            settings: Settings::of(queue, version, own, operator),
            policies,
            operator_policy,
        }
    }

    pub fn policy(&self) -> Option<&'a Policy> {
        self.policies.first().copied()
    }

    /// The winner and the policies of its priority.
    pub fn tied(&self) -> &[&'a Policy] {
        winners(&self.policies, |policy| policy.priority)
    }

    /// The queue as it would stand if the broker broke its tie in each other way.
    pub fn alternatives(&self, version: Version) -> impl Iterator<Item = Self> {
        (1..self.tied().len()).map(move |rival| {
            let mut policies = self.policies.clone();
            policies.swap(0, rival);
            Self::new(self.queue, policies, self.operator_policy, version)
        })
    }

    /// Such as `the policy "ttl"`.
    pub fn origin(&self, source: Source) -> String {
        match (source, self.policy(), self.operator_policy) {
            (Source::Policy, Some(policy), _) | (Source::OperatorPolicy, _, Some(policy)) => {
                format!("the {source} {:?}", policy.name)
            }
            (Source::Default, ..) => "the broker's default".into(),
            _ => format!("its {source}"),
        }
    }
}

impl Prover<'_> {
    /// Runs `work` on a vhost as it is now. `queues` are [`EffectivePolicy::of_all`].
    pub fn as_it_is<T>(
        snapshot: &Snapshot,
        queues: &[EffectivePolicy],
        work: impl FnOnce(Prover) -> T,
    ) -> T {
        let settings: HashMap<_, _> =
            queues.iter().map(|it| (&it.queue.name, &it.settings)).collect();
        let mut senders = Senders::default();
        queues.iter().for_each(|it| senders.add(it.queue, it.policy().map(|it| &it.definition)));
        work(Prover {
            router: &Router::new(snapshot),
            senders: &senders,
            nets: &Nets::of(&EffectiveExchange::of_all(&snapshot.exchanges, &snapshot.policies)),
            settings_of: &|queue: &Queue| [settings[&queue.name].clone()].into(),
        })
    }
}
