//! What a proof comes to: a route, or why there is none.

use std::{collections::BTreeSet, fmt, sync::Arc};

use super::{Cause, Keys, Reason};

/// Shared, as thousands of queues may have the same.
pub type Proof = Result<Arc<Route>, Failure>;

/// A proven route.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub exchange: String,
    /// Every queue that the dead letters may arrive in.
    pub destinations: BTreeSet<String>,
    /// What becomes of messages published straight to the queue, if only those are lost.
    pub direct_publishes: Option<Failure>,
    /// A later queue that may lose the last copy of some of them, once they die there too.
    pub lost_onward: Option<OnwardLoss>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "its dead letters reach {queue:?}, whose own {} messages have no proven route with the key {key:?}",
    .cause.adjective()
)]
pub struct OnwardLoss {
    pub queue: String,
    pub cause: Cause,
    pub key: String,
    /// False where it depends on publishers' headers or a plugin.
    pub is_certain: bool,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exchange = if self.exchange.is_empty() { "(default)" } else { &self.exchange };
        let shown: Vec<_> = self.destinations.iter().take(3).map(String::as_str).collect();
        let more = if self.destinations.len() > shown.len() { ", …" } else { "" };
        write!(f, "{exchange} → {}{more}", shown.join(", "))
    }
}

/// Why dead letters may be lost. It prints as the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("no dead-letter exchange is set")]
    NoExchange,
    #[error("the dead-letter exchange {exchange:?} does not exist: declare it and bind a queue")]
    ExchangeMissing { exchange: String },
    #[error("the dead-letter exchange {exchange:?} leads to no queue: bind one to it")]
    Unbound { exchange: String },
    #[error("{}", unroutable(.exchange, .key, .among.as_deref()))]
    Unroutable {
        exchange: String,
        key: String,
        /// The topic pattern of which `key` is only an example.
        among: Option<String>,
    },
    #[error(
        "the dead-letter exchange {exchange:?} does not lead to the queue {expected:?}{}: \
         declare and bind that queue, or name the one that is bound",
        .key.as_ref().map(|key| format!(" with the key {key:?}")).unwrap_or_default()
    )]
    WrongQueue { exchange: String, key: Option<String>, expected: String },
    #[error(
        "the dead-letter exchange {exchange:?} leads only to an exclusive or auto-delete queue, \
         which goes with its consumer: bind a lasting queue"
    )]
    Temporary { exchange: String },
    #[error(
        "they come back without a rejection ({}), and the broker drops such a cycle: \
         send them to a queue outside it",
        .path.iter().map(|queue| format!("{queue:?}")).collect::<Vec<_>>().join(" → ")
    )]
    Cycle { path: Vec<String> },
    #[error(
        "where {exchange:?} sends them depends on publishers' headers or a plugin: \
         add a binding or alternate exchange that takes every message"
    )]
    Unprovable { exchange: String },
    #[error(
        "the dead-letter exchange is the safety net's, which is only a last resort: repair the \
         flow's own route, or give it one"
    )]
    Diverted,
}

fn unroutable(exchange: &str, key: &str, among: Option<&str>) -> String {
    let keys = among.map_or(Keys::Exactly(key), Keys::Matching);
    let example = among.map(|_| format!(", such as {key:?}")).unwrap_or_default();
    if exchange.is_empty() {
        format!(
            "they can carry {keys}{example}, and the default exchange has no queue of that name: \
             declare it, or set a dead-letter routing key that names a queue"
        )
    } else {
        format!(
            "they can carry {keys}{example}, for which the dead-letter exchange {exchange:?} has \
             no binding: add one, or set a dead-letter routing key that is bound"
        )
    }
}

impl Failure {
    /// Whether a part of the route is missing, as opposed to there being none or a wrong kind.
    pub fn is_break(&self) -> bool {
        !matches!(self, Self::NoExchange | Self::Cycle { .. } | Self::Unprovable { .. })
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::NoExchange => Reason::NoDeadLetterExchange,
            Self::ExchangeMissing { .. } => Reason::DeadLetterExchangeMissing,
            Self::Unbound { .. }
            | Self::Unroutable { .. }
            | Self::WrongQueue { .. }
            | Self::Temporary { .. }
            | Self::Diverted => Reason::DeadLetterUnroutable,
            Self::Cycle { .. } => Reason::DeadLetterCycle,
            Self::Unprovable { .. } => Reason::DeadLetterUnprovable,
        }
    }
}
