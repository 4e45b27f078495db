//! Every way in which a vhost loses messages today, found with no flows.
//!
//! It asks the operator's own model. Where the operator must refuse what it cannot prove, an audit
//! calls it an error only if messages are lost for certain.

mod arguments;
mod losses;
mod policies;
mod routes;
mod topology;
mod unapplied;

use std::collections::BTreeMap;

pub use topology::{Gap, Topology};

use crate::model::{Cause, EffectivePolicy, Fate, Finding, Prover, Queue, Reason, Severity};
use routes::Tracer;

pub type Fates = BTreeMap<Cause, Fate>;

pub struct Audit<'a> {
    /// In the snapshot's order.
    pub queues: Vec<(EffectivePolicy<'a>, Fates)>,
    /// The worst first.
    pub findings: Vec<Finding>,
}

pub fn audit(topology: &Topology) -> Audit<'_> {
    let snapshot = &topology.snapshot;
    let mut log = Log { vhost: &snapshot.vhost, findings: topology.clashes.clone() };
    let queues = trace(topology, |tracer, effective_policies, fates| {
        losses::check(&mut log, tracer, effective_policies, fates);
        policies::check(&mut log, snapshot, effective_policies);
        effective_policies
            .iter()
            .for_each(|effective| arguments::check(&mut log, snapshot.version, effective));
        unapplied::check(&mut log, topology, tracer.prover, effective_policies);
    });

    let mut findings = log.findings;
    findings.sort_unstable();
    findings.dedup();
    Audit { queues, findings }
}

/// [`Audit::queues`] alone, for a caller that wants no findings.
pub fn fates(topology: &Topology) -> Vec<(EffectivePolicy<'_>, Fates)> {
    trace(topology, |_, _, _| {})
}

/// Follows each queue's dead letters. `check` gets the tracer too, which cannot outlive this call.
fn trace(
    topology: &Topology,
    check: impl FnOnce(&Tracer, &[EffectivePolicy], &[Fates]),
) -> Vec<(EffectivePolicy<'_>, Fates)> {
    let effective_policies = EffectivePolicy::of_all(&topology.snapshot);
    let fates = Prover::as_it_is(&topology.snapshot, &effective_policies, |prover| {
        let tracer = Tracer::new(topology, prover, &effective_policies);
        let fates: Vec<_> =
            effective_policies.iter().map(|s| tracer.fates(s.queue, &s.settings)).collect();
        check(&tracer, &effective_policies, &fates);
        fates
    });
    effective_policies.into_iter().zip(fates).collect()
}

struct Log<'a> {
    vhost: &'a str,
    findings: Vec<Finding>,
}

impl Log<'_> {
    fn tell(&mut self, severity: Severity, reason: Reason, message: String) {
        self.findings.push(Finding::new(severity, reason, self.vhost, message));
    }

    fn on(&mut self, queue: &Queue, severity: Severity, reason: Reason, message: String) {
        // A temporary queue is meant to go with what it holds.
        let meant = queue.temporary && severity == Severity::Warning;
        let severity = if meant { Severity::Note } else { severity };
        self.findings.push(Finding::new(severity, reason, self.vhost, message).on(&queue.name));
    }
}
