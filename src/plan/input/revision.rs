//! The specs that may be in force, and which of them are.

use crate::{
    model::{PatternError, Priority},
    plan::{Flow, Spec},
};

/// One spec of one flow, and the queues that it selects. An edited flow has two.
pub struct Revision<'a> {
    pub id: usize,
    /// The flow's position, which is also its rank by age.
    pub position: usize,
    pub flow: &'a Flow,
    pub spec: &'a Spec,
    /// Positions among the input's queues.
    pub queues: Vec<usize>,
    /// Its selector as one pattern, unless it selects by name.
    pub pattern: Option<String>,
    pub runaway: Option<PatternError>,
}

impl Revision<'_> {
    pub fn priority(&self) -> Priority {
        self.spec.priority.into()
    }
}

/// For each flow, the id of the revision that counts.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct InForce(pub Vec<Option<usize>>);

impl InForce {
    pub fn has(&self, revision: &Revision) -> bool {
        self.0[revision.position] == Some(revision.id)
    }
}
