//! What becomes of the messages that die of one cause.

use std::sync::Arc;

use super::{Failure, Proof, Route, Settings};

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    Delivered(Arc<Route>),
    Lost(Failure),
    /// They have no route, and end in the rescue queue.
    Rescued(Failure),
    /// `at-least-once` keeps them in the queue until there is a route.
    Held(Failure),
    /// It depends on what publishers send.
    Unproven(Failure),
    /// The source leaves out what would decide it.
    Unchecked,
}

impl Fate {
    /// For messages that the safety net does not catch.
    pub fn without_net(proof: Proof, settings: &Settings) -> Self {
        let failure = match proof {
            Ok(route) => return Self::Delivered(route),
            Err(failure) => failure,
        };
        match failure {
            Failure::Unprovable { .. } => Self::Unproven(failure),
            // The broker holds only what it cannot route. These are routed, and lost afterwards.
            Failure::Cycle { .. } | Failure::Temporary { .. } => Self::Lost(failure),
            _ if settings.at_least_once => Self::Held(failure),
            _ => Self::Lost(failure),
        }
    }

    pub fn route(&self) -> Option<&Route> {
        if let Self::Delivered(route) = self { Some(route) } else { None }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Lost(failure)
            | Self::Rescued(failure)
            | Self::Held(failure)
            | Self::Unproven(failure) => Some(failure),
            Self::Delivered(_) | Self::Unchecked => None,
        }
    }
}
