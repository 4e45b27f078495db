//! The vocabulary that conditions, Events, metrics and the command line share.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoStaticStr};

use super::key;

/// Why a message dies, under the name that `x-death` and `discard` use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, Display, IntoStaticStr, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(description = "")]
pub enum Cause {
    Expired,
    Maxlen,
    Rejected,
    DeliveryLimit,
    UnusedQueue,
}

impl Cause {
    pub const ALL: [Self; 5] =
        [Self::Expired, Self::Maxlen, Self::Rejected, Self::DeliveryLimit, Self::UnusedQueue];

    /// The causes that dead-letter. An unused queue is deleted with its messages instead.
    pub const DEAD_LETTERED: [Self; 4] =
        [Self::Expired, Self::Maxlen, Self::Rejected, Self::DeliveryLimit];

    /// The policy keys that kill by it.
    pub fn policy_keys(self) -> &'static [&'static str] {
        match self {
            Self::Expired => &[key::MESSAGE_TTL],
            Self::Maxlen => key::LENGTHS,
            Self::Rejected => &[],
            Self::DeliveryLimit => &[key::DELIVERY_LIMIT],
            Self::UnusedQueue => &[key::EXPIRES],
        }
    }

    /// What messages that died this way are called in a sentence.
    pub fn adjective(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Maxlen => "overflowing",
            Self::Rejected => "rejected",
            Self::DeliveryLimit => "over-delivered",
            Self::UnusedQueue => "abandoned",
        }
    }
}

/// Ordered worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, Display, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

/// Each has an entry in `docs/reasons.md`. Of two errors, `Ready` shows the one listed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, Display, EnumIter, IntoStaticStr)]
pub enum Reason {
    InvalidSpec,
    UnsupportedSetting,
    NeverExpireViolated,

    SecretNotFound,
    ClusterNotFound,
    InvalidConnection,
    NotAllowed,
    BrokerUnreachable,
    Unauthorized,
    VhostNotFound,
    InternalError,

    DeclarationFailed,
    DeadLetterExchangeShared,
    NoDeadLetterExchange,
    DeadLetterExchangeMissing,
    DeadLetterUnroutable,
    DeadLetterCycle,
    DeadLetterUnprovable,
    DeadLetterQueueLoses,
    QueueExpiryDiscards,

    RehearsalFailed,
    Rehearsing,

    Shadowed,
    Conflict,
    ApprovalRequired,
    BacklogUnknown,
    UnsafeWrite,
    Suspended,
    Progressing,

    NoSafetyNet,
    DefaultDeliveryLimit,
    PolicyTie,
    PolicySkipped,
    IneffectiveArgument,
    OverriddenByArgument,
    OverriddenByOperatorPolicy,
    TrimmedAtRestart,
    RetryTimingChanged,
    HeadOfQueueExpiry,
    Unbounded,
    DeadLetterQueueSpared,
    Draining,
    NoQueuesYet,
}

impl Reason {
    /// Whether it says that a spec makes no sense, alone or for its queues.
    pub fn concerns_spec(self) -> bool {
        matches!(self, Self::InvalidSpec | Self::UnsupportedSetting | Self::NeverExpireViolated)
    }

    /// Whether it says that the broker cannot be used.
    pub fn concerns_connection(self) -> bool {
        matches!(
            self,
            Self::SecretNotFound
                | Self::ClusterNotFound
                | Self::InvalidConnection
                | Self::NotAllowed
                | Self::BrokerUnreachable
                | Self::Unauthorized
                | Self::VhostNotFound
                | Self::InternalError
        )
    }

    /// Whether it says that dead letters have no proven route.
    pub fn concerns_route(self) -> bool {
        matches!(
            self,
            Self::DeclarationFailed
                | Self::DeadLetterExchangeShared
                | Self::NoDeadLetterExchange
                | Self::DeadLetterExchangeMissing
                | Self::DeadLetterUnroutable
                | Self::DeadLetterCycle
                | Self::DeadLetterUnprovable
                | Self::DeadLetterQueueLoses
                | Self::QueueExpiryDiscards
        )
    }

    /// Whether an approval lifts it.
    pub fn is_approvable(self) -> bool {
        matches!(self, Self::ApprovalRequired | Self::BacklogUnknown | Self::DeadLetterUnprovable)
    }

    /// Whether it speaks of a change, and so cannot be found again once that is made.
    pub fn concerns_transition(self) -> bool {
        matches!(self, Self::TrimmedAtRestart | Self::RetryTimingChanged | Self::HeadOfQueueExpiry)
    }
}

/// Something worth telling: its message names the objects and the fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub reason: Reason,
    pub vhost: String,
    pub queue: Option<String>,
    pub message: String,
}

impl Finding {
    pub fn new(severity: Severity, reason: Reason, vhost: &str, message: String) -> Self {
        Self { severity, reason, vhost: vhost.into(), queue: None, message }
    }

    pub fn on(self, queue: &str) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}
