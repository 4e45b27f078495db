//! The changes to a vhost that can lose messages.

use std::fmt;

use super::{DestinationType, Policy, Snapshot};

/// Bindings are only ever deleted with their exchange or queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    PutPolicy(Policy),
    DeletePolicy(String),
    DeleteExchange(String),
    DeleteQueue(String),
}

impl Write {
    /// The name of the policy, exchange or queue.
    pub fn name(&self) -> &str {
        match self {
            Self::PutPolicy(policy) => &policy.name,
            Self::DeletePolicy(name) | Self::DeleteExchange(name) | Self::DeleteQueue(name) => name,
        }
    }

    /// Does to a snapshot what the broker would do, but for [`Snapshot::match_policies`].
    pub fn apply_to(&self, snapshot: &mut Snapshot) {
        let Snapshot { queues, exchanges, bindings, policies, .. } = snapshot;
        match self {
            Self::PutPolicy(policy) => {
                policies.retain(|old| old.name != policy.name);
                policies.push(policy.clone());
            }
            Self::DeletePolicy(name) => policies.retain(|policy| policy.name != *name),
            Self::DeleteExchange(name) => {
                exchanges.retain(|exchange| exchange.name != *name);
                let end = (DestinationType::Exchange, name);
                bindings
                    .retain(|b| b.source != *name && (b.destination_type, &b.destination) != end);
            }
            Self::DeleteQueue(name) => {
                queues.retain(|queue| queue.name != *name);
                let end = (DestinationType::Queue, name);
                bindings.retain(|b| (b.destination_type, &b.destination) != end);
            }
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self {
            Self::PutPolicy(_) => "write the policy",
            Self::DeletePolicy(_) => "delete the policy",
            Self::DeleteExchange(_) => "delete the exchange",
            Self::DeleteQueue(_) => "delete the queue",
        };
        write!(f, "{action} {:?}", self.name())
    }
}
