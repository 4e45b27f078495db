//! Trying a flow on a real broker: probes die in a copy of its queues, and are seen to arrive.
//!
//! [`script`] chooses the queues and probes, and [`stage`] the objects that they need; both are
//! pure. [`perform`] builds that in a scratch vhost and plays it, and [`report`] judges the result.

mod perform;
mod report;
mod script;
mod stage;

use std::time::Duration;

pub use report::{Report, Trial};

use crate::{
    broker::{AmqpError, BrokerError, Management, SCRATCH_LIFETIME, Scratch, ScratchName},
    model::{Reason, Snapshot},
    plan::{Flow, FlowId, Owner},
};
use script::Script;

/// It must be over before a sweep may take its vhost.
const TIME_LIMIT: Duration = SCRATCH_LIFETIME.saturating_sub(Duration::from_secs(10));

/// The rehearsal could not be held. That says nothing about the flow, so it is worth another try.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RehearsalError {
    #[error(transparent)]
    Management(#[from] BrokerError),
    #[error(transparent)]
    Amqp(#[from] AmqpError),
    #[error("the staging broker did not get through the rehearsal in {}s", TIME_LIMIT.as_secs())]
    TimedOut,
}

impl RehearsalError {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Management(error) | Self::Amqp(AmqpError::Management(error)) => error.reason(),
            Self::Amqp(AmqpError::Unreachable { .. } | AmqpError::Broken(_)) | Self::TimedOut => {
                Reason::BrokerUnreachable
            }
            Self::Amqp(_) => Reason::InvalidConnection,
        }
    }
}

/// Rehearses the wanted spec of `flow` in `vhost` on `staging`, as it would be applied to `real`.
///
/// `flows` are all of `owner`'s in that vhost, as for [`preview`](crate::plan::preview). It is safe
/// to drop at any point. What a killed process leaves, [`Management::sweep_scratch`] removes.
pub async fn rehearse(
    vhost: ScratchName,
    staging: &Management,
    owner: &Owner,
    flows: &[Flow],
    flow: &FlowId,
    real: &Snapshot,
) -> Result<Report, RehearsalError> {
    let (owner, flows, flow, real) = (owner.clone(), flows.to_vec(), flow.clone(), real.clone());
    let writing = tokio::task::spawn_blocking(move || Script::write(&owner, flows, &flow, real));
    let script = writing.await.expect("planning does not panic");
    staging.sweep_scratch().await?;
    if script.probes.is_empty() {
        return Ok(Report::new(script, &[]));
    }

    let amqp = staging.amqp().await?;
    let scratch = Scratch::create(staging, vhost, amqp.username()).await?;
    let performance = async {
        if let Some(refusal) = perform::build(staging, vhost, &script.stage).await? {
            return Ok(Err(refusal));
        }
        Ok::<_, RehearsalError>(Ok(perform::play(&amqp, &vhost.to_string(), &script).await?))
    };
    let outcome = tokio::time::timeout(TIME_LIMIT, performance).await;
    let deleted = scratch.delete().await;
    let outcome = outcome.or(Err(RehearsalError::TimedOut))??;
    deleted?;
    Ok(match outcome {
        Ok(fates) => Report::new(script, &fates),
        Err(refusal) => Report::failure(&script.vhost, refusal),
    })
}
