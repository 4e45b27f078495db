//! The rescue queue and its exchanges. All owners in a vhost share them, and none deletes them.

use std::collections::BTreeSet;

use super::objects::{binding, exchange, quorum_queue};
use crate::{
    model::{Cause, Definition, DestinationType, Object, RESCUE_QUEUE, Version, rescue_exchange},
    plan::Owner,
};

/// What it takes to rescue these causes. None comes before what it refers to.
pub fn rescue_objects(version: Version, causes: &BTreeSet<Cause>) -> Vec<Object> {
    let (owner, name) = (&Owner::shared(), rescue_exchange(causes));
    let mut arguments = Definition::default();
    arguments.assign("x-delivery-limit", version.unlimited_deliveries());
    // A binding for each queue would slow down every unroutable publish, as all are tried.
    let bindings = causes.iter().map(|cause| {
        let reason = [("x-match", "all-with-x"), ("x-last-death-reason", cause.into())];
        binding(&name, (DestinationType::Queue, RESCUE_QUEUE), "", Definition::from_iter(reason))
    });
    let declared = [
        quorum_queue(owner, RESCUE_QUEUE, arguments),
        exchange(owner, &name, "headers", Definition::default()),
    ];
    declared.into_iter().chain(bindings).collect()
}
