//! The operator's writes to a FlowExpiration: its finalizer and its status, never its spec.

use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::in_time;
use crate::api::{FINALIZER, FlowExpiration, FlowExpirationStatus};

#[derive(Clone)]
pub struct Flows(pub Client);

impl Flows {
    /// Adds or removes the finalizer. It fails if someone else has changed the list meanwhile.
    pub async fn set_finalizer(
        &self,
        flow: &FlowExpiration,
        present: bool,
    ) -> kube::Result<FlowExpiration> {
        let others = flow.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        let patch = for_this(
            flow,
            [
                json!({ "op": "test", "path": "/metadata/finalizers", "value": flow.metadata.finalizers }),
                json!({ "op": "add", "path": "/metadata/finalizers", "value": finalizers }),
            ],
        )?;
        in_time(self.api(flow).patch(&flow.name_any(), &params(), &patch)).await
    }

    pub async fn set_status(
        &self,
        flow: &FlowExpiration,
        status: &FlowExpirationStatus,
    ) -> kube::Result<FlowExpiration> {
        let patch = for_this(flow, [json!({ "op": "add", "path": "/status", "value": status })])?;
        in_time(self.api(flow).patch_status(&flow.name_any(), &params(), &patch)).await
    }

    fn api(&self, flow: &FlowExpiration) -> Api<FlowExpiration> {
        Api::namespaced(self.0.clone(), &flow.id().namespace)
    }
}

/// A JSON patch, the cheapest kind for the API server, that cannot hit a later flow of that name.
fn for_this(
    flow: &FlowExpiration,
    steps: impl IntoIterator<Item = Value>,
) -> kube::Result<Patch<()>> {
    let same = json!({ "op": "test", "path": "/metadata/uid", "value": flow.metadata.uid });
    let steps = [same].into_iter().chain(steps).collect();
    serde_json::from_value(steps).map(Patch::Json).map_err(kube::Error::SerdeError)
}

fn params() -> PatchParams {
    // The search for unknown fields costs the API server time, and only ever ends in a warning.
    PatchParams { field_manager: Some("flowexp".into()), ..PatchParams::default() }
        .validation_ignore()
}
