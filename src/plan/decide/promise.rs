//! The promise, for one queue: what kills without a proven route is found, and taken out.

use std::collections::BTreeMap;

use super::{Claim, Judge, Outcome, layers::Layers};
use crate::{
    model::{Cause, Failure, QueueType, Reason, Settings, Severity, Source, key, listed},
    plan::{Include, Ttl},
};

/// Failures that differ only in their cause are told as one.
type Losses<'p> = Vec<((usize, Severity, &'p Failure), Vec<Cause>)>;

impl<'a> Judge<'a, '_> {
    pub fn uphold_promise(&self, outcome: &mut Outcome<'a>, asked: &Settings) {
        let router = outcome.layers.governor(Cause::Rejected).map(|claim| claim.spec);
        let proofs: BTreeMap<_, _> = (Cause::DEAD_LETTERED.into_iter())
            // Any publisher can set an expiration, and any consumer can reject.
            .filter(|&c| matches!(c, Cause::Expired | Cause::Rejected) || asked.killer(c).is_some())
            .map(|cause| {
                let retried = cause == Cause::Rejected;
                let arrives = router.filter(|spec| !retried || spec.retry_delays().is_empty());
                let expected = arrives.and_then(|spec| spec.dead_letter_queue());
                (cause, self.prove(outcome.subject, asked, cause, expected))
            })
            .collect();

        let mut losses = Losses::new();
        for (&cause, proof) in &proofs {
            let Err(failure) = proof else { continue };
            let Some((claim, severity)) = blame(&outcome.layers, asked, cause, failure) else {
                continue;
            };
            if severity == Severity::Error && !is_held(asked, failure) {
                self.withdraw(outcome, cause);
            }
            let loss = (claim.position, severity, failure);
            match losses.iter_mut().find(|(known, _)| *known == loss) {
                Some((_, causes)) => causes.push(cause),
                None => losses.push((loss, vec![cause])),
            }
        }
        for ((flow, severity, failure), causes) in losses {
            let by_default = causes == [Cause::DeliveryLimit]
                && asked.killer(Cause::DeliveryLimit) == Some(Source::Default);
            let reason = match by_default && severity != Severity::Error {
                true => Reason::DefaultDeliveryLimit,
                false => failure.reason(),
            };
            let message = self.describe_loss(outcome, asked, flow, &causes, failure);
            self.tell(outcome, flow, severity, reason, message);
        }
        outcome.proofs = proofs.into();
    }

    /// A transition may keep an old route or overflow mode, for which nothing has been proven.
    pub fn uphold_for_kept(&self, outcome: &mut Outcome<'a>, asked: &Settings) {
        let kept = self.scene.settings(outcome.subject, &outcome.target);
        if (kept.exchange(), kept.routing_key(), kept.at_least_once)
            == (asked.exchange(), asked.routing_key(), asked.at_least_once)
        {
            return;
        }
        for cause in Cause::DEAD_LETTERED.into_iter().filter(|&c| kept.killer(c).is_some()) {
            if let Err(failure) = self.prove(outcome.subject, &kept, cause, None)
                && let Some((_, Severity::Error)) = blame(&outcome.layers, &kept, cause, &failure)
                && !is_held(&kept, &failure)
            {
                self.withdraw(outcome, cause);
            }
        }
    }

    /// Takes out the setting that kills by `cause`. Overflow and the route stay: losing either kills.
    fn withdraw(&self, outcome: &mut Outcome, cause: Cause) {
        let keys = match cause {
            Cause::Expired => &[key::MESSAGE_TTL][..],
            Cause::Maxlen => key::LENGTHS,
            Cause::DeliveryLimit => &[key::DELIVERY_LIMIT],
            Cause::Rejected | Cause::UnusedQueue => return,
        };
        outcome.target.unset(keys);
        if cause == Cause::DeliveryLimit && outcome.subject.queue.kind == QueueType::Quorum {
            let unlimited = self.scene.snapshot.version.unlimited_deliveries();
            outcome.target.assign(key::DELIVERY_LIMIT, unlimited);
        }
        outcome.withdraws |= !outcome.current.definition().agrees_with(&outcome.target, keys);
    }

    fn describe_loss(
        &self,
        outcome: &Outcome,
        asked: &Settings,
        flow: usize,
        causes: &[Cause],
        failure: &Failure,
    ) -> String {
        let adjectives = listed(causes.iter().map(|cause| cause.adjective()));
        let names: Vec<_> = causes.iter().map(Cause::to_string).collect();
        let mut message = format!("{adjectives} messages have no route, as {failure}");
        let spec = outcome.layers.claims.iter().find(|c| c.position == flow).map(|c| c.spec);

        match (failure, spec) {
            (Failure::NoExchange, _) => {
                message += &format!(": set deadLetter, or discard: [{}]", names.join(", "));
            }
            (Failure::Unprovable { .. }, Some(spec)) if !spec.approval.granted => {
                message += &format!(", or {}", spec.approval.instruction());
            }
            _ => {}
        }
        let route = [
            ("x-dead-letter-exchange", &asked.dead_letter_exchange),
            ("x-dead-letter-routing-key", &asked.dead_letter_routing_key),
        ];
        let arguments = listed(route.into_iter().filter_map(|(argument, setting)| {
            (setting.as_ref()?.source == Source::Argument).then_some(argument)
        }));
        if !arguments.is_empty() {
            message += &format!(". The route comes from the queue's own {arguments}");
        }
        let by_pattern =
            spec.is_some_and(|spec| matches!(spec.queues.include, Include::Pattern(_)));
        if by_pattern && matches!(failure, Failure::Cycle { path } if path.len() == 2) {
            message += ". If it is a dead-letter queue, leave it out with queues.exclude";
        }
        message
    }

    /// `never` is an assertion: whatever can still expire the messages is an error.
    pub fn check_never(&self, outcome: &mut Outcome<'a>, asked: &Settings) {
        let governor = outcome.layers.governor(Cause::Expired);
        let threat = match (asked.message_ttl, asked.expires) {
            (Some(ttl), _) => {
                let by = match (ttl.source, governor) {
                    (Source::Policy, Some(higher)) => format!("the higher flow {}", higher.flow.id),
                    (Source::Argument, _) => "the queue's argument x-message-ttl".into(),
                    (source, _) => format!("the {source}"),
                };
                format!("{by} expires its messages after {}", ttl.value)
            }
            (None, Some(expires)) => format!(
                "expires, from its {}, deletes it with its messages after {} unused",
                expires.source, expires.value
            ),
            (None, None) => return,
        };
        for claim in outcome.layers.claims.clone() {
            if claim.spec.message_ttl == Some(Ttl::Never) {
                let message = format!("messageTTL is never, but {threat}: remove that setting");
                let reason = Reason::NeverExpireViolated;
                self.tell(outcome, claim.position, Severity::Error, reason, message);
            }
        }
    }
}

/// The broker holds what it cannot route, though not what it drops further on.
fn is_held(settings: &Settings, failure: &Failure) -> bool {
    settings.at_least_once && !matches!(failure, Failure::Cycle { .. })
}

/// Which flow hears of a failed proof, and how loudly. A loss that no flow causes is a warning.
fn blame<'a>(
    layers: &Layers<'a>,
    asked: &Settings,
    cause: Cause,
    failure: &Failure,
) -> Option<(&'a Claim<'a>, Severity)> {
    let killer = asked.killer(cause);
    let governor = layers.governor(cause);
    let kills = governor
        .filter(|claim| claim.spec.message_ttl != Some(Ttl::Never) || cause != Cause::Expired);
    // A retry loop is meant for rejections, and would otherwise fail on what nobody asked for.
    let incidental =
        matches!(failure, Failure::Cycle { .. }) && killer.is_none_or(|by| by == Source::Default);
    let culprit = kills.or(layers.governor(Cause::Rejected).filter(|_| !incidental));

    let claim = culprit.or(layers.top())?;
    let trusted = matches!(failure, Failure::Unprovable { .. }) && claim.spec.approval.granted;
    // With no TTL and no exchange, only `never` has a reason to hear of publishers' expirations.
    let idle = cause == Cause::Expired
        && *failure == Failure::NoExchange
        && killer.is_none()
        && governor.is_none();
    if idle || claim.spec.discard.contains(&cause) {
        return None;
    }
    Some((claim, if culprit.is_some() && !trusted { Severity::Error } else { Severity::Warning }))
}
