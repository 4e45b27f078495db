//! FlowExpirations that say what a vhost's policies and queue arguments say today.
//!
//! [`policies`] and [`arguments`] draft flows. [`trial`] runs the operator's planner on them, takes
//! out any queue that they would change, and finds which old policies can then go.

mod arguments;
mod draft;
mod policies;
mod trial;

pub use draft::{Draft, Names};

use crate::{
    api::ClusterReference,
    audit::Topology,
    model::{ApplyTo, EffectivePolicy, Policy},
};

/// Where the flows are to be applied.
pub struct Target {
    pub namespace: String,
    pub reference: ClusterReference,
    pub installation: String,
}

pub struct Import<'a> {
    pub drafts: Vec<Draft>,
    /// What to do with each old policy once the flows are Ready, the lowest priority first.
    pub old_policies: Vec<(&'a Policy, Retirement)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retirement {
    Remove,
    /// Flows take neither exchanges nor streams, so it stays for these.
    Narrow(ApplyTo),
    /// With the reason.
    Keep(String),
}

pub fn import<'a>(topology: &'a Topology, target: &Target, names: &mut Names) -> Import<'a> {
    let snapshot = &topology.snapshot;
    let effective_policies = EffectivePolicy::of_all(snapshot);
    let mut import = policies::draft(snapshot, &effective_policies);
    let above = policies::first_priority(snapshot).saturating_add(import.old_policies.len() as i32);
    import.drafts.extend(arguments::draft(&effective_policies, above));
    for draft in &mut import.drafts {
        draft.name = names.unique(&snapshot.vhost, &draft.name);
        draft.spec.vhost.clone_from(&snapshot.vhost);
        draft.spec.rabbitmq_cluster_reference = target.reference.clone();
    }
    trial::run(&mut import, topology, &effective_policies, target);
    import
}
