//! Resources as the planner's flows. Judging a pattern can take long, so that is done once for each
//! spec, and never on the runtime's thread.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use jiff::Timestamp;

use super::vhost_flows::intent;
use crate::{
    api::FlowExpiration,
    plan::{Flow, FlowId},
};

type Known = HashMap<FlowId, (Arc<FlowExpiration>, Flow)>;

#[derive(Default)]
pub struct Conversions(Mutex<Known>);

impl Conversions {
    /// One flow for each resource.
    pub async fn flows(&self, resources: &[Arc<FlowExpiration>]) -> Vec<Flow> {
        let known: Vec<_> = resources.iter().map(|resource| self.find(resource)).collect();
        let flows = match known.iter().all(Option::is_some) {
            true => known.into_iter().flatten().collect(),
            false => {
                let entries: Vec<_> = known.into_iter().zip(resources.to_vec()).collect();
                let convert = |(known, it): (Option<_>, Arc<FlowExpiration>)| {
                    known.unwrap_or_else(|| it.to_flow())
                };
                let converting =
                    tokio::task::spawn_blocking(move || entries.into_iter().map(convert).collect());
                converting
                    .await
                    .unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic()))
            }
        };
        let entries = resources.iter().zip::<&Vec<Flow>>(&flows);
        self.lock().extend(entries.map(|(it, flow)| (flow.id.clone(), (it.clone(), flow.clone()))));
        flows
    }

    /// Forgets the flows that `exists` does not know.
    pub fn retain(&self, exists: impl Fn(&FlowExpiration) -> bool) {
        self.lock().retain(|_, (resource, _)| exists(resource));
    }

    fn find(&self, resource: &FlowExpiration) -> Option<Flow> {
        let known = self.lock();
        let (earlier, flow) =
            known.get(&resource.id()).filter(|(it, _)| intent(it) == intent(resource))?;
        let applied = match resource.applied_spec() {
            applied if applied == earlier.applied_spec() => flow.applied.clone(),
            applied if applied == Some(&resource.spec) => flow.wanted.clone().ok(),
            _ => return None,
        };
        Some(Flow { applied, lift: resource.lift(Timestamp::now()), ..flow.clone() })
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().expect("no holder panics")
    }
}
