//! What is still to be declared of the rescue queue and its exchanges.

use std::collections::BTreeSet;

use super::need::Causes;
use crate::{
    model::Object,
    plan::{input::PlanInput, topology},
};

/// The missing objects that rescue each of these sets of causes, or why they cannot be had.
pub fn missing(input: &PlanInput, all_causes: &BTreeSet<Causes>) -> Result<Vec<Object>, String> {
    let request = input.request;
    if request.snapshot.lacks_death_headers {
        return Err(
            "the broker writes no x-last-death headers: enable its feature flag message_containers"
                .into(),
        );
    }
    let mut missing = Vec::new();
    for object in all_causes
        .iter()
        .flat_map(|causes| topology::rescue_objects(request.snapshot.version, causes))
    {
        if let Some((_, finding)) =
            request.rejections.objects.iter().find(|(it, _)| *it == object && !input.router.has(it))
        {
            return Err(finding.message.clone());
        }
        if !input.router.has(&object) && !missing.contains(&object) {
            missing.push(object);
        }
    }
    Ok(missing)
}
