//! What the parts of one vhost's worker share.

use std::{collections::HashMap, sync::Arc};

use super::{
    connection::{Access, BrokerConnection},
    context::Context,
    conversions::Conversions,
    quick_check::Alarm,
    vhost_flows::{VhostFlows, VhostKey},
};
use crate::{
    api::FlowExpiration,
    model::{Finding, Reason, Severity},
    plan::{FlowId, Mode, Owner, Watched},
};

pub struct Vhost {
    pub context: Arc<Context>,
    pub key: VhostKey,
    pub owner: Owner,
    pub flows: Arc<VhostFlows>,
    pub connection: Arc<BrokerConnection>,
    pub conversions: Conversions,
    pub alarm: Alarm,
}

impl Vhost {
    pub fn new(
        context: Arc<Context>,
        key: VhostKey,
        flows: Arc<VhostFlows>,
        connection: Arc<BrokerConnection>,
    ) -> Self {
        let owner = key.connection.owner(&context.options.installation);
        Self {
            context,
            key,
            owner,
            flows,
            connection,
            conversions: Conversions::default(),
            alarm: Alarm::default(),
        }
    }

    pub fn error(&self, reason: Reason, message: impl ToString) -> Finding {
        Finding::new(Severity::Error, reason, &self.key.vhost, message.to_string())
    }

    /// Has the quick check raise the alarm once one of these is gone.
    pub fn watch(&self, watched: Watched) {
        self.connection.quick_check.watch(&self.key.vhost, watched, &self.alarm);
    }

    /// The resources to plan for, and why the others may not reach the broker.
    pub fn admit(
        &self,
        resources: &[Arc<FlowExpiration>],
        access: &Access,
    ) -> (Vec<Arc<FlowExpiration>>, HashMap<FlowId, Finding>) {
        let (mut admitted, mut barred) = (Vec::new(), HashMap::new());
        for resource in resources.iter().filter(|resource| !resource.is_retained()) {
            // A deletion only takes the flow's own members away, so it needs no more than a way in.
            let is_leaving = resource.mode() == Mode::Deleting && resource.has_finalizer();
            match self.bar(resource, access).filter(|_| !(is_leaving && access.broker.is_some())) {
                Some(finding) => drop(barred.insert(resource.id(), finding)),
                None => admitted.push(resource.clone()),
            }
        }
        (admitted, barred)
    }

    /// A stranger learns nothing else about the connection.
    fn bar(&self, resource: &FlowExpiration, access: &Access) -> Option<Finding> {
        let namespace = resource.id().namespace;
        let admission = access.tenancy.as_ref().map(|it| it.admit(&namespace, &self.key.vhost));
        match (admission, &access.fault) {
            (Some(Err(message)), _) => Some(self.error(Reason::NotAllowed, message)),
            (_, fault) => fault.as_ref().map(|fault| self.error(fault.reason(), fault)),
        }
    }
}
