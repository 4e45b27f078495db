//! The planner: flows and a snapshot in, broker writes and findings out.
//!
//! [`decide`] works out the definition that each queue should have next. [`encode`] packs those
//! into shared policies and orders the writes. Both are pure, and keep no state but what the broker
//! itself shows, so a change that takes several steps is simply planned again after each.

mod decide;
mod encode;
mod flow;
mod load;
mod outline;
mod owner;
mod patience;
mod scaffold;
mod selector;

use std::borrow::Cow;

pub use encode::{Write, WriteAction, fits_in_a_policy, rematch};
pub use flow::{
    APPROVE_ANNOTATION, Approval, DeadLetter, Destination, Flow, FlowId, Limit, Mode, Spec,
    Strategy, Ttl,
};
pub use load::Load;
pub use outline::{Plan, QueuePlan, Verdict};
pub use owner::{Owner, short_hash};
pub use patience::Patience;
pub use scaffold::{Declaration, OWNER_ARGUMENT, Object, Role, role};
pub use selector::{Include, Selector, SelectorError};

use crate::model::Snapshot;
use decide::{Decision, Scene};
use encode::Stored;

/// Plans the next step for one vhost. `flows` are all of `owner`'s there, the oldest first.
pub fn plan(owner: &Owner, flows: &[Flow], snapshot: &Snapshot, patience: &Patience) -> Plan {
    let stored = Stored::read(owner, &snapshot.policies);
    let mut consulted = scaffold::consulted(owner, flows, snapshot);
    let mut flows = Cow::Borrowed(flows);
    loop {
        let candidates = flows.iter().flat_map(|flow| flow.specs().map(move |spec| (flow, spec)));
        let assumed = scaffold::missing(owner, candidates, snapshot);
        let projected = scaffold::project(snapshot, &assumed);
        let strangers = stored.strangers(&flows);
        let scene = Scene::new(owner, &flows, &projected, &stored, &strangers);
        let decision = Decision::new(&scene, patience);

        // No flow may rely on objects that only a refused one would have declared.
        let refused_builders: Vec<_> = decision.refused_builders().collect();
        if refused_builders.is_empty() || assumed.is_empty() {
            let declarations = scaffold::missing(owner, decision.specs(), snapshot);
            let removals = scaffold::unused(owner, decision.specs(), snapshot, patience);
            let writes = encode::writes(owner, &stored, decision.members());
            let mut plan = Plan::new(&decision, declarations, writes, removals);
            plan.consulted.widen(&consulted);
            return plan;
        }
        consulted.widen(&scene.router.consulted());
        let mut rest = flows.to_vec();
        for (flow, findings) in refused_builders {
            rest[flow].wanted = Err(findings.to_vec());
        }
        flows = Cow::Owned(rest);
    }
}

/// What [`plan`] comes to over all its steps, for a preview: nothing is waited for.
///
/// Returns the first step's plan with the findings and queues of the whole change, and the
/// snapshot as it would be afterwards.
pub fn preview(owner: &Owner, flows: &[Flow], snapshot: &Snapshot) -> (Plan, Snapshot) {
    let mut after = snapshot.clone();
    let mut flows = flows.to_vec();
    let mut whole = plan(owner, &flows, &after, &Patience::default());
    let mut step = whole.clone();
    for _ in 0..MAX_STEPS {
        if step.is_settled() {
            break;
        }
        step.apply_to(&mut flows, &mut after);
        step = plan(owner, &flows, &after, &Patience::default());
        whole.extend(&step);
    }
    (whole, after)
}

/// More steps than any change takes, unless someone else keeps writing.
pub const MAX_STEPS: usize = 10;
