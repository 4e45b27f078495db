//! Deciding about one subject, step by step.

use std::{collections::BTreeMap, sync::Arc};

use super::{InForce, Presence, Scene, Subject, current::Current, layers::Layers};
use crate::{
    model::{Cause, Definition, Finding, OpenRoutes, Proof, Reason, Severity},
    plan::Patience,
};

/// Decides about subjects, given which specs are in force.
pub struct Judge<'a, 'f> {
    pub scene: &'a Scene<'a>,
    pub in_force: &'f InForce,
    pub patience: &'a Patience,
    pub open_routes: OpenRoutes,
}

pub struct Outcome<'a> {
    pub subject: &'a Subject<'a>,
    pub layers: Layers<'a>,
    pub current: Current<'a>,
    /// What the queue should have once the change is over.
    pub target: Definition,
    /// What it must have first, if it cannot get there in one write.
    pub stepping_stone: Option<Definition>,
    /// Whether a killing setting that is in force now is being withdrawn.
    pub withdraws: bool,
    pub proofs: Arc<BTreeMap<Cause, Proof>>,
    /// Each with the position of the flow that it is told to.
    pub findings: Vec<(usize, Finding)>,
}

impl Outcome<'_> {
    /// The definition to write now.
    pub fn next(&self) -> &Definition {
        self.stepping_stone.as_ref().unwrap_or(&self.target)
    }

    pub fn errors(&self) -> impl Iterator<Item = &(usize, Finding)> {
        self.findings.iter().filter(|(_, finding)| finding.is_error())
    }
}

impl<'a, 'f> Judge<'a, 'f> {
    pub fn new(scene: &'a Scene<'a>, in_force: &'f InForce, patience: &'a Patience) -> Self {
        Self { scene, in_force, patience, open_routes: OpenRoutes::default() }
    }

    /// `None` for a subject that no flow takes and no member matches.
    pub fn outcome(&self, subject: &'a Subject<'a>) -> Option<Outcome<'a>> {
        let unclaimed =
            !subject.claims.iter().any(|&id| self.in_force.holds(&self.scene.claims[id]));
        if let Presence::Future(id) = subject.presence
            && !self.in_force.holds(&self.scene.claims[id])
        {
            return None;
        }
        let mut layers = self.layers(subject);
        if unclaimed && !layers.kept && subject.stored.is_empty() {
            return None;
        }
        layers.definition = self.scene.shared(layers.definition);
        let obstacles = std::mem::take(&mut layers.obstacles);
        let mut outcome = Outcome {
            subject,
            current: Current::of(subject, &layers),
            target: layers.definition.clone(),
            layers,
            stepping_stone: None,
            withdraws: false,
            proofs: Arc::default(),
            findings: Vec::new(),
        };
        for (claim, reason, message) in obstacles {
            self.tell(&mut outcome, claim.position, Severity::Error, reason, message);
        }
        let asked = self.scene.settings(subject, &outcome.target);
        self.uphold_promise(&mut outcome, &asked);
        self.check_never(&mut outcome, &asked);
        if subject.presence == Presence::Lasting {
            self.ease_transition(&mut outcome, &asked);
        }
        Some(outcome)
    }

    pub fn tell(
        &self,
        outcome: &mut Outcome,
        flow: usize,
        severity: Severity,
        reason: Reason,
        message: String,
    ) {
        let finding = self.scene.finding(severity, reason, message);
        outcome.findings.push((flow, finding.on(&outcome.subject.queue.name)));
    }
}
