//! What counts as loss while a queue has given settings. [`Hazard`](super::Hazard) is the same for
//! the moment at which they change.

use super::{
    Cause, Failure, Fate, Overflow, Prover, Queue, QueueType, Reason, Settings, Source, Version,
};

/// A way in which a queue loses messages. It prints as the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    #[error("{} messages have no route, as {failure}", .cause.adjective())]
    Unrouted { cause: Cause, failure: Failure },
    /// A dead letter has no publisher that could be told. A quorum queue takes it past its limit.
    #[error(
        "once it is full it drops the dead letters that come from {sender:?}, as a classic queue \
         does under reject-publish: use a quorum queue, or remove the limit"
    )]
    RefusesDeadLetters { sender: String },
    #[error("expires deletes it with its messages once it is unused: remove that setting")]
    Expires,
}

impl Loss {
    /// The cause that a flow must discard to allow it.
    pub fn cause(&self) -> Cause {
        match self {
            Self::Unrouted { cause, .. } => *cause,
            Self::RefusesDeadLetters { .. } => Cause::Maxlen,
            Self::Expires => Cause::UnusedQueue,
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Unrouted { failure, .. } => failure.reason(),
            Self::RefusesDeadLetters { .. } => Reason::DeadLetterQueueLoses,
            Self::Expires => Reason::QueueExpiryDiscards,
        }
    }

    /// Whether it is only not proven that the messages arrive.
    pub fn is_unproven(&self) -> bool {
        matches!(self, Self::Unrouted { failure: Failure::Unprovable { .. }, .. })
    }

    /// Whether it is a retry loop's drop of a message that died of what nobody set: a publisher's
    /// own expiration, or the default delivery limit. Every such loop has this loss.
    pub fn is_part_of_retry_loop(&self, settings: &Settings) -> bool {
        matches!(self, Self::Unrouted { failure: Failure::Cycle { .. }, .. })
            && settings.killer(self.cause()).is_none_or(|source| source == Source::Default)
    }

    /// Whether, under `settings`, it loses a message that `others` would keep, whose losses are
    /// `known`.
    pub fn adds_to(&self, settings: &Settings, known: &[Self], others: &Settings) -> bool {
        settings.kills_sooner(others, self.cause()) || !self.is_among(settings, known, others)
    }

    /// The same, whenever the messages die.
    pub(super) fn is_among(&self, settings: &Settings, known: &[Self], others: &Settings) -> bool {
        known.iter().any(|old| match (self, old) {
            (Self::Unrouted { cause, .. }, Self::Unrouted { cause: old_cause, failure }) => {
                // Two routes that each lose some keys need not lose the same ones.
                cause == old_cause
                    && (settings.route() == others.route() || loses_all(failure, others))
            }
            (Self::RefusesDeadLetters { .. }, Self::RefusesDeadLetters { .. }) => true,
            (Self::Expires, Self::Expires) => true,
            _ => false,
        })
    }
}

fn loses_all(failure: &Failure, settings: &Settings) -> bool {
    match failure {
        Failure::NoExchange
        | Failure::ExchangeMissing { .. }
        | Failure::Unbound { .. }
        | Failure::Diverted => true,
        Failure::Unroutable { .. } | Failure::Cycle { .. } => settings.routing_key().is_some(),
        Failure::WrongQueue { .. } | Failure::Temporary { .. } | Failure::Unprovable { .. } => {
            false
        }
    }
}

impl Settings {
    /// Whether a message can die of `cause`. Any publisher can set an expiration, and any consumer
    /// can reject.
    pub fn allows(&self, cause: Cause) -> bool {
        match cause {
            Cause::Expired | Cause::Rejected => QueueType::EXPIRING.contains(&self.kind),
            Cause::Maxlen | Cause::DeliveryLimit | Cause::UnusedQueue => {
                self.killer(cause).is_some()
            }
        }
    }
}

impl Prover<'_> {
    /// Every way in which `queue` loses messages under `settings`.
    pub fn losses(&self, queue: &Queue, settings: &Settings) -> Vec<Loss> {
        let mut losses = Vec::new();
        for cause in Cause::ALL.into_iter().filter(|cause| settings.allows(*cause)) {
            match cause {
                Cause::Expired | Cause::Rejected | Cause::DeliveryLimit => {
                    losses.extend(self.unrouted(queue, settings, cause));
                }
                Cause::Maxlen => {
                    losses.extend(self.unrouted(queue, settings, cause));
                    losses.extend(self.refused_dead_letters(queue, settings));
                }
                Cause::UnusedQueue => losses.push(Loss::Expires),
            }
        }
        losses
    }

    fn unrouted(&self, queue: &Queue, settings: &Settings, cause: Cause) -> Option<Loss> {
        match self.fate(self.prove(queue, settings, cause, None), queue, settings, cause, None) {
            Fate::Lost(failure) | Fate::Unproven(failure) => {
                Some(Loss::Unrouted { cause, failure })
            }
            Fate::Delivered(_) | Fate::Rescued(_) | Fate::Held(_) | Fate::Unchecked => None,
        }
    }

    pub fn refused_dead_letters(&self, queue: &Queue, settings: &Settings) -> Option<Loss> {
        let drops = settings.kind == QueueType::Classic
            && settings.is_bounded()
            && settings.overflow.value == Overflow::RejectPublish;
        let mut senders = drops.then(|| self.senders_to(queue))?;
        // Under `at-least-once` the sender holds a refused dead letter, and tries again.
        let (sender, _) = senders.find(|(_, sender)| !sender.at_least_once)?;
        Some(Loss::RefusesDeadLetters { sender: sender.name.clone() })
    }

    /// How a queue that receives dead letters loses them in turn, if it does.
    pub fn loss_in(&self, destination: &Queue, version: Version) -> Option<(Cause, String)> {
        let possible = (self.settings_of)(destination);
        let by_setting = possible.iter().flat_map(|settings| {
            let losses = self.losses(destination, settings).into_iter();
            losses.filter_map(|loss| Some((loss.cause(), effect(&loss, settings, version)?)))
        });
        let (cause, how) = if destination.temporary {
            (Cause::UnusedQueue, "is exclusive or auto-delete, and goes with its consumer")
        } else if destination.transient {
            (Cause::UnusedQueue, "is not durable, and goes when its node restarts")
        } else {
            by_setting.min_by_key(|(cause, _)| (*cause != Cause::UnusedQueue, *cause))?
        };
        Some((cause, format!("the dead-letter queue {:?} {how}", destination.name)))
    }
}

/// What a dead-letter queue's own loss does to the dead letters in it.
fn effect(loss: &Loss, settings: &Settings, version: Version) -> Option<&'static str> {
    let (cause, failure) = match loss {
        Loss::Expires => return Some("is deleted with its messages when it is unused"),
        Loss::RefusesDeadLetters { .. } => return Some("refuses dead letters once it is full"),
        Loss::Unrouted { cause, failure } => (*cause, failure),
    };
    // The keys of its bindings are not those of the dead letters, whose own proof follows those.
    let is_certain = match failure {
        Failure::Unroutable { .. } => settings.routing_key().is_some(),
        _ => !loss.is_unproven(),
    };
    match cause {
        _ if !is_certain || settings.killer(cause).is_none() => None,
        Cause::Expired => Some("has a TTL and no route of its own"),
        Cause::Maxlen => Some("has a length limit and no route of its own"),
        Cause::DeliveryLimit if version >= Version::V4_3 => Some(
            "has a delivery limit and no route of its own, and a dead letter brings its delivery \
             count along, so one look can drop it",
        ),
        Cause::DeliveryLimit | Cause::Rejected | Cause::UnusedQueue => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Snapshot, fixture},
        *,
    };

    fn loss_in(version: Version, topology: &str) -> Option<Cause> {
        let topology = format!("{topology}; classic work dlx= key=dead");
        let snapshot = Snapshot { version, ..fixture::snapshot(&topology) };
        fixture::with_prover_on(&snapshot, |prover, queue, _| {
            Some(prover.loss_in(queue, version)?.0)
        })
    }

    #[test]
    fn a_destination_that_loses_dead_letters_is_named() {
        for (destination, expected) in [
            ("classic dead", None),
            ("transient dead", Some(Cause::UnusedQueue)),
            ("classic dead x-expires=5", Some(Cause::UnusedQueue)),
            ("classic dead x-message-ttl=5", Some(Cause::Expired)),
            ("classic dead x-message-ttl=5 dlx= key=old; classic old", None),
            ("classic dead x-message-ttl=5 dlx=x; fanout x; x -> dead", Some(Cause::Expired)),
            ("classic dead x-max-length=5", Some(Cause::Maxlen)),
            (
                "classic dead x-max-length=5 x-overflow=reject-publish dlx= key=old; classic old",
                Some(Cause::Maxlen),
            ),
            ("quorum dead x-max-length=5 x-overflow=reject-publish", None),
        ] {
            assert_eq!(loss_in(Version::V4, destination), expected, "{destination}");
        }
    }

    #[test]
    fn from_4_3_a_delivery_limit_endangers_the_dead_letters_in_a_queue() {
        assert_eq!(loss_in(Version::V4, "quorum dead"), None);
        assert_eq!(loss_in(Version::V4_3, "quorum dead"), Some(Cause::DeliveryLimit));
        assert_eq!(loss_in(Version::V4_3, "quorum dead x-delivery-limit=-1"), None);
    }
}
