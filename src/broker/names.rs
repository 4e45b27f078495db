//! Listing only which exchanges or queues exist, which costs the broker least.

use serde::Deserialize;

use super::{BrokerError, Management};

#[derive(Clone, Copy)]
pub enum Kind {
    Exchange,
    Queue,
}

#[derive(Deserialize)]
pub struct Name {
    pub vhost: String,
    pub name: String,
}

impl Management {
    /// In one vhost, or else in all that the user may enter.
    pub async fn names(&self, kind: Kind, vhost: Option<&str>) -> Result<Vec<Name>, BrokerError> {
        let collection = match kind {
            Kind::Exchange => "exchanges",
            Kind::Queue => "queues",
        };
        let path: Vec<_> = [collection].into_iter().chain(vhost).collect();
        self.get(&path, &[("columns", "vhost,name"), ("disable_stats", "true")]).await
    }
}
