//! The definition that each queue should have next.
//!
//! For one queue: [`layers`] stacks its flows on the foreign policy, [`promise`] proves the routes
//! and withdraws what has none, [`transition`] makes the way there safe, and [`advice`] adds
//! warnings. [`admit`] runs that on trial to accept or refuse each new spec, and [`members`] turns
//! the outcomes into policy members.

mod admit;
mod advice;
mod current;
mod hazard;
mod judge;
mod layers;
mod members;
mod promise;
mod routes;
mod scene;
mod stale;
mod transition;

pub use judge::{Judge, Outcome};
pub use scene::{Claim, InForce, Presence, Scene, Subject};

use super::{Flow, Patience, Spec};
use crate::model::Finding;
use admit::Admission;

pub struct Decision<'a> {
    pub scene: &'a Scene<'a>,
    pub in_force: InForce,
    /// For each flow, why its wanted spec is not in force.
    pub refusals: Vec<Vec<Finding>>,
    /// For each subject, unless flowexp has nothing to do with it.
    pub outcomes: Vec<Option<Outcome<'a>>>,
    patience: &'a Patience,
}

impl<'a> Decision<'a> {
    pub fn new(scene: &'a Scene<'a>, patience: &'a Patience) -> Self {
        let Admission { in_force, refusals, outcomes } = admit::admit(scene, patience);
        let judge = Judge::new(scene, &in_force, patience);
        let mut known = outcomes.into_iter().peekable();
        let outcome = |(at, subject)| match known.next_if(|(position, _)| *position == at) {
            Some((_, outcome)) => Some(outcome),
            None => judge.outcome(subject),
        };
        let outcomes = scene.subjects.iter().enumerate().map(outcome).collect();
        Self { scene, in_force, refusals, outcomes, patience }
    }

    pub fn judge(&self) -> Judge<'a, '_> {
        Judge::new(self.scene, &self.in_force, self.patience)
    }

    /// The specs in force.
    pub fn specs(&self) -> impl Iterator<Item = (&'a Flow, &'a Spec)> {
        self.in_force.claims(self.scene).map(|claim| (claim.flow, claim.spec))
    }

    /// The flows whose refused spec would have declared objects, and why each was refused.
    pub fn refused_builders(&self) -> impl Iterator<Item = (usize, &[Finding])> {
        let flows = self.scene.flows.iter().zip(&self.refusals).enumerate();
        flows.filter_map(|(position, (flow, refusal))| {
            let builds = flow.wanted.as_ref().is_ok_and(|spec| spec.creates());
            (builds && !refusal.is_empty()).then_some((position, refusal.as_slice()))
        })
    }
}
