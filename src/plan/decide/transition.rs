//! Getting a live queue from what it has to what it should have, without losing a message.
//!
//! A message's expiry is stamped when it arrives, the dead-letter exchange is looked up when it
//! dies, and limits act at once. So taking a setting away can kill as well as adding one.

use std::time::Duration;

use super::{
    Judge, Outcome, Subject,
    hazard::{Hazard, WORST, bytes},
};
use crate::{
    model::{
        Cause, Definition, Failure, Overflow, Policy, Queue, QueueType, Reason, Setting, Settings,
        Severity, key,
    },
    plan::{
        Approval,
        patience::{COUNT_LAG, Doubt},
    },
};

fn count_lag(queue: &Queue) -> Duration {
    if queue.kind == QueueType::Classic { Duration::ZERO } else { COUNT_LAG }
}

impl<'a> Judge<'a, '_> {
    pub fn ease_transition(&self, outcome: &mut Outcome<'a>, asked: &Settings) {
        let unchanged = |target| outcome.current.0.iter().all(|now| now.definition == target);
        if unchanged(&outcome.target) && !outcome.current.0.is_empty() {
            return;
        }
        let residue = self.with_residue(outcome);
        let in_place = residue == *outcome.current.definition();
        if residue == outcome.target || !(in_place && self.is_drained(outcome.subject)) {
            outcome.target = residue;
            self.avert_hazards(outcome);
            self.uphold_for_kept(outcome, asked);
        }
        outcome.stepping_stone = self.stepping_stone(outcome);
    }

    /// The target, with whatever the messages that are waiting now still need of the old settings.
    fn with_residue(&self, outcome: &Outcome) -> Definition {
        let (subject, current) = (outcome.subject, outcome.current.definition());
        let mut residue = outcome.target.clone();
        let leaving = outcome.layers.claims.is_empty();
        if leaving && outcome.current.tag().is_none_or(|tag| tag.flow().is_none()) {
            return residue;
        }
        let before = self.scene.settings(subject, current);
        let after = self.scene.settings(subject, &residue);
        let routed = |settings| self.is_routed(subject, settings, Cause::Expired);

        // Another owner's flow takes a queue over, where a plain policy merely lies beneath.
        let taken_over = outcome.layers.base.is_some_and(Policy::is_managed);
        let same_route = [key::DEAD_LETTER_EXCHANGE, key::DEAD_LETTER_ROUTING_KEY];
        let rerouted = !current.agrees_with(&residue, &same_route);
        let keeps_route = before.exchange().is_some()
            && match rerouted && !routed(&after) {
                true => true,
                false => leaving && !taken_over && routed(&before),
            };
        if keeps_route {
            residue.copy_from(current, key::ROUTE);
            if outcome.layers.governor(Cause::Maxlen).is_none() && !before.evicts() {
                let overflow = current.get(key::OVERFLOW).or(residue.get(key::OVERFLOW)).cloned();
                residue.assign(key::OVERFLOW, overflow);
            }
        }
        let stricter = after
            .delivery_limit
            .is_some_and(|new| before.delivery_limit.is_none_or(|old| old.value > new.value));
        if leaving && stricter && !routed(&self.scene.settings(subject, &residue)) {
            residue.copy_from(current, &[key::DELIVERY_LIMIT]);
        }
        residue
    }

    /// An undecidable route counts here: it is in force only where it has been approved.
    fn is_routed(&self, subject: &Subject, settings: &Settings, cause: Cause) -> bool {
        let proof = self.prove(subject, settings, cause, None);
        matches!(proof, Ok(_) | Err(Failure::Unprovable { .. }))
    }

    /// Whether the queue and its ladder are empty, by counts newer than the first time of asking.
    pub fn is_drained(&self, subject: &Subject) -> bool {
        let queue = &*subject.queue;
        let is_empty = |queue: &Queue| queue.backlog.is_some_and(|backlog| backlog.total() == 0);
        let waits = self.scene.wait_queues.of(self.scene.owner, &queue.name);
        // A message can pass a short wait between two counts, so all of those must have gone by.
        let unseen = waits.iter().map(|(_, delay)| COUNT_LAG + COUNT_LAG.min((*delay).into()));
        self.patience.outlasted(Doubt::Drained, &queue.name, count_lag(queue))
            && is_empty(queue)
            && waits.iter().all(|(wait, _)| is_empty(wait))
            && self.patience.outlasted(Doubt::LadderIdle, &queue.name, unseen.sum())
    }

    fn avert_hazards(&self, outcome: &mut Outcome<'a>) {
        let (subject, current) = (outcome.subject, outcome.current.definition());
        let leaving = outcome.layers.claims.is_empty();
        let before = self.scene.settings(subject, current);
        let mut after = self.scene.settings(subject, &outcome.target);
        for hazard in Hazard::ALL {
            if !hazard.looms(&before, &after, &WORST) {
                continue;
            }
            let destroys = hazard != Hazard::Evicts
                || after.evicts() && !self.is_routed(subject, &after, Cause::Maxlen);
            let responsible = self.responsible(outcome, hazard);
            // Nobody asked for a limit that was merely uncovered, so it may not even move messages.
            if !(destroys || leaving) || responsible.is_some_and(|(_, leave)| leave.granted) {
                continue;
            }
            let queue = &*subject.queue;
            let fresh = self.patience.outlasted(Doubt::Backlog, &queue.name, count_lag(queue));
            let reason = match &queue.backlog {
                Some(backlog) if hazard.looms(&before, &after, backlog) => Reason::ApprovalRequired,
                Some(_) if fresh => continue,
                None if self.patience.is_preview() => continue,
                _ => Reason::Progressing,
            };

            hazard.keys().iter().for_each(|keys| outcome.target.copy_from(current, keys));
            if leaving && hazard != Hazard::DeletesQueue {
                outcome.target.unset(key::LENGTHS);
            } else if leaving {
                outcome.target.unset(&[key::EXPIRES]);
            }
            after = self.scene.settings(subject, &outcome.target);
            if let Some((flow, approval)) = responsible.filter(|_| destroys) {
                let message = match reason {
                    Reason::Progressing => "waiting for a fresh count of its messages".into(),
                    _ => format!(
                        "it {}: drain it first, or {}",
                        hazard.describe(),
                        approval.instruction()
                    ),
                };
                self.tell(outcome, flow, Severity::Error, reason, message);
            }
        }
    }

    /// The flow that can approve a hazard: the one that asks for it, or else the one being left.
    fn responsible(&self, outcome: &Outcome<'a>, hazard: Hazard) -> Option<(usize, &'a Approval)> {
        if let Some(claim) = outcome.layers.governor(hazard.cause()).or(outcome.layers.top()) {
            return Some((claim.position, &claim.spec.approval));
        }
        let position = self.scene.flow_position(outcome.current.tag()?.flow()?)?;
        Some((position, &self.scene.flows[position].wanted.as_ref().ok()?.approval))
    }

    /// A classic queue applies a new limit under its old overflow mode, and tied policies can take
    /// turns. So near a limit the two never change together: it refuses publishes in between.
    fn stepping_stone(&self, outcome: &Outcome) -> Option<Definition> {
        let subject = outcome.subject;
        let backlog = subject.queue.backlog.or((!self.patience.is_preview()).then_some(WORST));
        let backlog = backlog.filter(|_| subject.queue.kind == QueueType::Classic)?;
        let near_limit = |settings: &Settings| {
            let near =
                |limit: Option<Setting<u64>>, size| limit.is_some_and(|l| size > l.value / 2);
            near(settings.max_length, backlog.ready + backlog.unacknowledged)
                || near(settings.max_bytes, bytes(&backlog))
        };
        let drops = |settings: &Settings| settings.overflow.value == Overflow::DropHead;
        let limits = |s: &Settings| [s.max_length, s.max_bytes].map(|l| l.map(|limit| limit.value));

        let after = self.scene.settings(subject, &outcome.target);
        // A stone that the queue has not taken in does not count as stepped on.
        let current = outcome.current.definition();
        if self.seems_stale(subject)
            && !current.agrees_with(&outcome.target, key::LIMIT)
            && (near_limit(&after) || near_limit(&self.scene.settings(subject, current)))
        {
            let mut stone = outcome.target.clone();
            stone.copy_from(current, key::LIMIT);
            return Some(stone);
        }
        let contenders = outcome.current.0.iter().map(|contender| contender.definition);
        contenders.chain([current]).find_map(|current| {
            let before = self.scene.settings(subject, current);
            let both_change = drops(&before) != drops(&after) && limits(&before) != limits(&after);
            (both_change && (near_limit(&before) || near_limit(&after))).then(|| {
                let (dropping, refusing) =
                    if drops(&before) { (current, &after) } else { (&outcome.target, &before) };
                let mut stone = dropping.clone();
                stone.set(key::OVERFLOW, <&str>::from(refusing.overflow.value));
                // Of tied policies, it may be the other that has the route.
                if outcome.current.0.len() > 1 && after.exchange().is_some() {
                    stone.copy_from(&outcome.target, key::ROUTE);
                }
                stone
            })
        })
    }
}
