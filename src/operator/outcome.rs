//! What a reconcile comes to.

use std::collections::{BTreeSet, HashMap};

use crate::{
    broker::BrokerError,
    model::{Finding, Reason},
    plan::{FlowId, Plan},
};

/// How a reconcile went, for each flow.
#[derive(Default)]
pub struct Pass {
    /// The flows that were not planned, and why.
    pub barred: HashMap<FlowId, Finding>,
    /// What is wrong with specs, whatever the broker has.
    pub invalid: HashMap<FlowId, Vec<Finding>>,
    /// `None` if no flow could be planned.
    pub outcome: Option<Result<Converged, Failure>>,
}

impl Pass {
    pub fn converged(&self) -> Option<&Converged> {
        self.outcome.as_ref()?.as_ref().ok()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.outcome.as_ref()?.as_ref().err()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(
        "flowexp failed to plan for this vhost, and what is in force stays so: \
         please report the operator's log"
    )]
    Panic,
}

impl Failure {
    pub fn reason(&self) -> Reason {
        self.broker().map_or(Reason::InternalError, BrokerError::reason)
    }

    pub fn broker(&self) -> Option<&BrokerError> {
        if let Self::Broker(error) = self { Some(error) } else { None }
    }
}

pub struct Converged {
    /// The last plan, made from the broker as it was read back.
    pub plan: Plan,
    /// What the last plan does not tell, by flow.
    pub more: HashMap<FlowId, Vec<Finding>>,
    /// The flows whose policies someone else had changed.
    pub repaired: BTreeSet<FlowId>,
    pub next: Next,
}

/// When another look could get further.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    AtOnce,
    Soon,
    AsUsual,
}

impl Converged {
    pub fn is_settled(&self) -> bool {
        let mut sound = self.plan.verdicts.iter().filter(|verdict| !verdict.has_errors());
        self.plan.is_settled() && sound.all(|verdict| verdict.settled || !verdict.accepted)
    }
}
