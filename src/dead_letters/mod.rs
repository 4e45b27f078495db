//! What is in a dead-letter queue, and sending it back.
//!
//! [`history`], [`filter`], [`summary`], [`letter`], [`onward`] and [`site`] are pure. [`show`] and
//! [`replay`] read the queue, and [`courier`] publishes.

mod courier;
mod filter;
mod history;
mod letter;
mod onward;
mod replay;
mod show;
mod site;
mod summary;

pub use courier::Obstacle;
pub use filter::Filter;
pub use history::{Death, History};
pub use letter::{Body, Letter};
pub use replay::{Outcome, Replay, Replayed, Tally};
pub use show::{Listing, Look};
pub use site::{Site, Unsafe};
pub use summary::{AGES, Group};

use lapin::Connection;

use crate::broker::{AmqpError, BrokerError, Detail, Management, ready_in};

#[derive(Debug, thiserror::Error)]
pub enum DeadLetterError {
    #[error(transparent)]
    Management(#[from] BrokerError),
    #[error(transparent)]
    Amqp(#[from] AmqpError),
    #[error(transparent)]
    Unsafe(#[from] Unsafe),
}

/// An open connection to a queue that holds dead letters.
pub struct DeadLetterQueue {
    site: Site,
    broker: Management,
    connection: Connection,
    /// The only `user-id` that a copy may have, unless the user is an impersonator.
    only_user: Option<String>,
}

impl DeadLetterQueue {
    pub async fn open(
        broker: &Management,
        vhost: &str,
        queue: &str,
    ) -> Result<Self, DeadLetterError> {
        let site = Site::find(broker.snapshot(vhost, Detail::Counts).await?, queue)?;
        let amqp = broker.amqp().await?;
        let user = amqp.username();
        let only_user = (!broker.may_impersonate(user).await?).then(|| user.into());
        let connection = amqp.connect(vhost, "dead-letters").await?;
        Ok(Self { site, broker: broker.clone(), connection, only_user })
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    /// How many messages are ready. Asking takes none.
    pub async fn count(&self) -> Result<u64, AmqpError> {
        ready_in(&self.connection.create_channel().await?, &self.site.queue.name).await
    }

    pub async fn close(self) {
        // Nothing is left that depends on it.
        let _ = self.connection.close(200, "done".into()).await;
    }
}
