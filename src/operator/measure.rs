//! Turning a reconcile into metrics, and into Events about counts.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{
    load_events::{LoadEvents, Loads},
    outcome::Pass,
    vhost::Vhost,
};
use crate::{
    api::{ConditionStatus, ConditionType},
    plan::FlowId,
    telemetry::FlowSample,
};

#[derive(Default)]
pub struct Meter {
    drift_repairs: HashMap<FlowId, u64>,
    load_events: LoadEvents,
}

impl Meter {
    pub fn measure(&mut self, vhost: &Vhost, pass: &Pass, took: Duration) {
        vhost.context.metrics.reconciled(took);
        let converged = pass.converged();
        let verdicts = converged.iter().flat_map(|done| &done.plan.verdicts);
        let loads: Loads = verdicts.map(|verdict| (&verdict.id, &verdict.load)).collect();
        let earlier = std::mem::take(&mut self.drift_repairs);

        let flows = vhost.flows.all();
        let mut events = self.load_events.observe(&loads, Instant::now());
        for flow in &flows {
            for (_, event) in events.extract_if(.., |(id, _)| *id == flow.id()) {
                vhost.context.events.tell(flow, event.kind, &event.reason, &event.note);
            }
        }

        let samples = flows.into_iter().filter_map(|flow| {
            let (id, status) = (flow.id(), flow.status.as_ref()?);
            let ready = status.condition(ConditionType::Ready)?;
            let repaired = converged.is_some_and(|done| done.repaired.contains(&id));
            let drift_repairs = earlier.get(&id).unwrap_or(&0) + u64::from(repaired);
            if drift_repairs > 0 {
                self.drift_repairs.insert(id.clone(), drift_repairs);
            }
            Some(FlowSample {
                ready: ready.status == ConditionStatus::True,
                reason: ready.reason.clone(),
                queues: status.matched_queues,
                drift_repairs,
                load: loads.get(&id).copied().cloned(),
                id,
            })
        });
        vhost.connection.metrics.set_flows(&vhost.key.vhost, samples.collect());
    }
}
