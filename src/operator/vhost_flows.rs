//! The flows of one vhost on one connection, shared between the watch and that vhost's worker.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard},
};

use kube::ResourceExt;
use tokio::sync::Notify;

use crate::{
    api::{ConnectionRef, FlowExpiration},
    plan::{APPROVE_ANNOTATION, FlowId, LIFT_ANNOTATION},
};

const ANNOTATIONS: [&str; 2] = [APPROVE_ANNOTATION, LIFT_ANNOTATION];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VhostKey {
    pub connection: ConnectionRef,
    pub vhost: String,
}

impl VhostKey {
    pub fn of(flow: &FlowExpiration) -> Self {
        Self { connection: flow.connection(), vhost: flow.spec.vhost.clone() }
    }
}

#[derive(Default)]
pub struct VhostFlows {
    flows: Mutex<HashMap<FlowId, Arc<FlowExpiration>>>,
    pub changed: Notify,
}

impl VhostFlows {
    fn lock(&self) -> MutexGuard<'_, HashMap<FlowId, Arc<FlowExpiration>>> {
        self.flows.lock().expect("no holder panics")
    }

    /// The oldest first.
    pub fn all(&self) -> Vec<Arc<FlowExpiration>> {
        let mut flows: Vec<_> = self.lock().values().cloned().collect();
        flows.sort_by_cached_key(|flow| (flow.creation_timestamp(), flow.id()));
        flows
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    /// The newest known state of a flow, unless it is gone.
    pub fn latest(&self, flow: &FlowExpiration) -> Option<Arc<FlowExpiration>> {
        self.lock().get(&flow.id()).filter(|known| known.metadata.uid == flow.metadata.uid).cloned()
    }

    /// Takes in a flow from the watch, or from the reply to a write. The watch lags behind those
    /// replies, and planning from an older `appliedSpec` would undo an edit.
    pub fn observe(&self, flow: FlowExpiration) {
        let mut flows = self.lock();
        let known = flows.get(&flow.id());
        if known.is_some_and(|known| revision(known) > revision(&flow)) {
            return;
        }
        if known.is_none_or(|known| intent(known) != intent(&flow)) {
            self.changed.notify_one();
        }
        flows.insert(flow.id(), Arc::new(slim(flow)));
    }

    /// The same, but a flow that has gone meanwhile stays gone.
    pub fn update(&self, flow: FlowExpiration) {
        if self.latest(&flow).is_some() {
            self.observe(flow);
        }
    }

    pub fn forget(&self, id: &FlowId) {
        if self.lock().remove(id).is_some() {
            self.changed.notify_one();
        }
    }

    /// Forgets all in `namespace`, or in any, ahead of a fresh list of them.
    pub fn forget_all(&self, namespace: Option<&str>) {
        self.lock().retain(|id, _| namespace.is_some_and(|listed| listed != id.namespace));
    }
}

fn revision(flow: &FlowExpiration) -> Option<u128> {
    flow.metadata.resource_version.as_ref()?.parse().ok()
}

/// What users can change. The operator's own writes leave it alone, and so wake nobody.
pub fn intent(flow: &FlowExpiration) -> impl PartialEq + '_ {
    let metadata = &flow.metadata;
    let annotations = ANNOTATIONS.map(|name| flow.annotations().get(name));
    (&metadata.uid, metadata.generation, &metadata.deletion_timestamp, annotations)
}

/// Drops the metadata that is never read, which is most of a resource's size.
pub fn slim(mut flow: FlowExpiration) -> FlowExpiration {
    let metadata = &mut flow.metadata;
    (metadata.managed_fields, metadata.labels, metadata.owner_references) = (None, None, None);
    let all = metadata.annotations.take().into_iter().flatten();
    let read: BTreeMap<_, _> =
        all.filter(|(name, _)| ANNOTATIONS.contains(&name.as_str())).collect();
    metadata.annotations = Some(read).filter(|read| !read.is_empty());
    flow
}
