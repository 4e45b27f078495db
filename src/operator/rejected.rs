//! What the broker has refused, remembered so that nothing is tried over and over.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::{
    model::{Finding, Object, Policy, key},
    plan::{FlowId, Plan, RejectedKey, Rejections},
};

/// How long a refused policy or key is not tried again.
const POLICY_PAUSE: Duration = Duration::from_secs(300);
const FIRST_DECLARATION_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_DECLARATION_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Rejected {
    declarations: Vec<FailedDeclaration>,
    keys: Vec<(RejectedKey, Instant)>,
    /// By flow: the generation whose policy was refused, why, and when.
    specs: HashMap<FlowId, (i64, Finding, Instant)>,
}

struct FailedDeclaration {
    object: Object,
    finding: Finding,
    failures: u32,
    retry_at: Instant,
}

impl FailedDeclaration {
    /// One failure may be a race with someone else's change, which the next look shows.
    fn is_lasting(&self) -> bool {
        self.failures > 1
    }
}

impl Rejected {
    pub fn for_planner(&self) -> Rejections {
        let lasting = self.declarations.iter().filter(|failed| failed.is_lasting());
        Rejections {
            objects: lasting
                .map(|failed| (failed.object.clone(), failed.finding.clone()))
                .collect(),
            keys: self.keys.iter().map(|(key, _)| key.clone()).collect(),
        }
    }

    pub fn expire(&mut self) {
        self.keys.retain(|(_, when)| when.elapsed() < POLICY_PAUSE);
        self.specs.retain(|_, (.., when)| when.elapsed() < POLICY_PAUSE);
    }

    /// A failure for another cause than the last starts the count anew.
    pub fn declaration_failed(&mut self, object: &Object, finding: Finding) {
        let earlier =
            self.declarations.iter().find(|it| it.object == *object && it.finding == finding);
        let failures = earlier.map_or(0, |earlier| earlier.failures) + 1;
        let pause = FIRST_DECLARATION_PAUSE
            .saturating_mul(1 << failures.min(16))
            .min(LONGEST_DECLARATION_PAUSE);
        self.declared(object);
        let (object, retry_at) = (object.clone(), Instant::now() + pause);
        self.declarations.push(FailedDeclaration { object, finding, failures, retry_at });
    }

    pub fn declared(&mut self, object: &Object) {
        self.declarations.retain(|failed| failed.object != *object);
    }

    /// The refused objects to try again now. Those that no flow waits for are forgotten instead.
    pub fn due_declarations(&mut self, plan: &Plan) -> Vec<Object> {
        let now = Instant::now();
        let is_awaited = |failed: &FailedDeclaration| {
            let mut findings = plan.verdicts.iter().flat_map(|verdict| &verdict.findings);
            findings.any(|finding| finding.message.contains(&failed.finding.message))
                || plan.declarations.iter().any(|declaration| declaration.object == failed.object)
        };
        self.declarations.retain(|failed| now < failed.retry_at || is_awaited(failed));
        let due = self.declarations.iter().filter(|it| it.is_lasting() && now >= it.retry_at);
        due.map(|failed| failed.object.clone()).collect()
    }

    /// Notes the keys of `policy` that the broker's `cause` names. If it names none, `or_all` takes
    /// every key that has no part in expiry. Returns whether there was any.
    pub fn blame_keys(&mut self, policy: &Policy, cause: &str, or_all: bool) -> bool {
        let others = policy.definition.iter().filter(|(name, _)| !key::concerns_expiry(name));
        let (named, unnamed): (Vec<_>, _) = others.partition(|(name, _)| cause.contains(*name));
        let blamed = if named.is_empty() && or_all { unnamed } else { named };
        self.keys.extend(blamed.iter().map(|&(key, value)| {
            let rejected =
                RejectedKey { key: key.clone(), value: value.clone(), cause: cause.into() };
            (rejected, Instant::now())
        }));
        !blamed.is_empty()
    }

    pub fn blame_spec(&mut self, flow: FlowId, generation: i64, finding: Finding) {
        self.specs.insert(flow, (generation, finding, Instant::now()));
    }

    pub fn objection_to(&self, flow: &FlowId, generation: i64) -> Option<&Finding> {
        self.specs.get(flow).filter(|(refused, ..)| *refused == generation).map(|(_, it, _)| it)
    }
}
