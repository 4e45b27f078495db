//! What the model says of a snapshot, with no help from the broker.

use std::collections::HashMap;

use flowexp::model::*;

use super::{Checked, generate::ORIGIN, site::ENTRANCE};

pub struct Forecast<'a> {
    snapshot: &'a Snapshot,
    router: Router<'a>,
    senders: Senders<'a>,
    settings: HashMap<&'a str, Settings>,
}

impl<'a> Forecast<'a> {
    /// Fails if the broker names a policy that the model does not rank first, or tied for first.
    pub fn of(snapshot: &'a Snapshot) -> Checked<Self> {
        let (mut settings, mut senders) = (HashMap::new(), Senders::default());
        for effective in EffectivePolicy::of_all(snapshot) {
            let (queue, winner) = (effective.queue, effective.policy().map(|policy| &policy.name));
            ensure!(winner == queue.policy.as_ref(), "{winner:?} should win on {queue:?}");
            senders.add(queue, effective.policy().map(|policy| &policy.definition));
            settings.insert(&*queue.name, effective.settings);
        }
        ensure!(settings.contains_key(ORIGIN), "the origin is not listed");
        Ok(Self { snapshot, router: Router::new(snapshot), senders, settings })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings[ORIGIN]
    }

    /// The proof for all keys, as the planner asks for it.
    pub fn proof(&self, cause: Cause) -> Proof {
        self.prove(self.settings(), cause, None)
    }

    /// The proof for one message that came with `key`.
    pub fn fate(&self, key: &str, cause: Cause, expected: Option<&str>) -> Proof {
        let mut settings = self.settings().clone();
        let own = Setting { value: key.into(), source: Source::Default };
        settings.dead_letter_routing_key.get_or_insert(own);
        self.prove(&settings, cause, expected)
    }

    /// Whether dead letters stay in `queue` once they are there.
    pub fn keeps(&self, queue: &str) -> bool {
        let kills = |cause| self.settings[queue].killer(cause).is_some();
        queue != ORIGIN && !kills(Cause::Expired) && !kills(Cause::Maxlen)
    }

    /// The keys to kill messages with: first those that the model fears most, then any.
    pub fn telling_keys(&self, cause: Cause, rng: &mut fastrand::Rng) -> Vec<String> {
        let mut keys: Vec<_> = ["", "d1", "d2", "#", "a.", "z.z.z.z"].map(String::from).into();
        let mut longest = vec![String::new()];
        for separator in ["", ".", "."] {
            let grow = |key| ["a", "b", "z"].map(|word| format!("{key}{separator}{word}"));
            longest = longest.into_iter().flat_map(grow).collect();
            keys.extend_from_slice(&longest);
        }
        if let Err(Failure::Unroutable { key, .. }) = self.proof(cause) {
            keys.push(key);
        }
        keys.retain(|key| key != ORIGIN && self.comes_by_binding(key));
        rng.shuffle(&mut keys);
        keys.truncate(if self.settings().routing_key().is_some() { 1 } else { usize::MAX });
        keys.insert(keys.len().min(3), ORIGIN.into());
        keys.sort_by_cached_key(|key| {
            let fate = self.fate(key, cause, None);
            let is_broken = fate.as_ref().is_err_and(is_certain);
            let is_lost = is_broken || fate.is_ok_and(|route| is_lost_onward(&route));
            [is_broken, is_lost].map(|feared| !(feared && self.is_covered(key)))
        });
        keys.truncate(5);
        keys
    }

    /// Whether the proof answers for `key`. For direct publishes to a bound queue it only warns.
    pub fn is_covered(&self, key: &str) -> bool {
        self.comes_by_binding(key) || self.inlets().next().is_none()
    }

    /// Worked out here, so that the model's own idea of it is put to the test.
    fn comes_by_binding(&self, key: &str) -> bool {
        self.inlets().any(|binding| {
            let source = self.snapshot.exchanges.iter().find(|it| it.name == binding.source);
            match source.expect("a binding's source").kind.as_str() {
                "direct" => binding.routing_key == key,
                "topic" => matches(&words(&binding.routing_key), &words(key)),
                _ => true,
            }
        })
    }

    fn inlets(&self) -> impl Iterator<Item = &Binding> {
        let bindings = self.snapshot.bindings.iter();
        bindings.filter(|binding| binding.destination == ORIGIN && binding.source != ENTRANCE)
    }

    fn prove(&self, settings: &Settings, cause: Cause, to: Option<&str>) -> Proof {
        let settings_of = |queue: &Queue| [self.settings[&*queue.name].clone()].into();
        let prover = Prover {
            router: &self.router,
            nets: &flowexp::model::Nets::default(),
            senders: &self.senders,
            settings_of: &settings_of,
        };
        prover.prove(self.router.queue(ORIGIN).expect("a declared queue"), settings, cause, to)
    }
}

pub fn is_certain(failure: &Failure) -> bool {
    failure.reason() != Reason::DeadLetterUnprovable
}

pub fn is_lost_onward(route: &Route) -> bool {
    route.lost_onward.as_ref().is_some_and(|loss| loss.is_certain)
}

fn words(key: &str) -> Vec<&str> {
    key.split('.').filter(|_| !key.is_empty()).collect()
}

fn matches(pattern: &[&str], key: &[&str]) -> bool {
    match (pattern, key) {
        (["#", rest @ ..], _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
        ([wanted, rest @ ..], [word, key @ ..]) => {
            (wanted == word || *wanted == "*") && matches(rest, key)
        }
        _ => pattern.is_empty() && key.is_empty(),
    }
}
