//! Publishing copies to one queue or route each, with their own routing keys, and learning which arrived.
//!
//! The default exchange would make the queue's name the routing key, and a keyed dead-letter
//! exchange could then lose the next death. So each queue gets a fanout exchange for a while.
//! So does each route, since its exchange may be internal and take no publishes.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::future::try_join_all;
use lapin::{
    BasicProperties, Channel, Confirmation, ExchangeKind, options::BasicPublishOptions,
    types::FieldTable,
};
use serde::{Serialize, Serializer};

use super::DeadLetterQueue;
use crate::{
    broker::{AmqpError, ready_in},
    model::{DestinationType, RESERVED_PREFIX, Route},
    plan::short_hash,
};

/// Why a message stays. It prints as the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    #[error("no death header names an origin")]
    NoOrigin,
    #[error("the origin does not exist: declare it")]
    Gone,
    #[error("the origin is full: replay again later, or with --rate")]
    Full,
    #[error("the origin refused the copy, being full or down: replay again later")]
    Refused,
    #[error("the route of {queue:?} is still broken: {cause}")]
    NoRoute { queue: String, cause: String },
    #[error("{0:?} still dead-letters to the rescue queue: mend its route, and wait for Ready")]
    Diverted(String),
    #[error("{0:?}, on its route, is full: replay again once that has room")]
    RouteFull(String),
    #[error(
        "its route did not take the copy, being full, down or just changed: replay again later"
    )]
    RouteRefused,
    #[error("its user-id is another user's: give this user the impersonator tag")]
    ForeignUser,
    #[error("{0}")]
    Forbidden(String),
}

impl Serialize for Obstacle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Queue(&'a str),
    /// It starts at an exchange other than the default one.
    Route(&'a Route),
}

/// The queue or exchange that the courier binds to.
type Entrance = (DestinationType, String);

impl<'a> Target<'a> {
    fn entrance(self) -> Entrance {
        match self {
            Self::Queue(queue) => (DestinationType::Queue, queue.into()),
            Self::Route(route) => (DestinationType::Exchange, route.exchange.clone()),
        }
    }

    /// The queues that a copy may arrive in.
    fn queues(self) -> Vec<&'a str> {
        match self {
            Self::Queue(queue) => vec![queue],
            Self::Route(route) => route.destinations.iter().map(String::as_str).collect(),
        }
    }

    /// Words an obstacle for this target: on a route, it is not the origin that is in the way.
    fn blame(self, obstacle: Obstacle, queue: Option<&str>) -> Obstacle {
        match (self, obstacle, queue) {
            (Self::Route(_), Obstacle::Full, Some(queue)) => Obstacle::RouteFull(queue.into()),
            (Self::Route(_), Obstacle::Gone | Obstacle::Refused, _) => Obstacle::RouteRefused,
            (_, obstacle, _) => obstacle,
        }
    }
}

pub struct Parcel<'a> {
    pub target: Target<'a>,
    pub key: &'a str,
    pub properties: BasicProperties,
    pub body: &'a [u8],
}

pub struct Courier<'a> {
    from: &'a DeadLetterQueue,
    /// `None` in a dry run, which declares and publishes nothing.
    channel: Option<Channel>,
    /// The exchange that leads to each entrance.
    doors: HashMap<Entrance, Result<String, Obstacle>>,
    /// By queue.
    rooms: HashMap<String, Result<Room, Obstacle>>,
    /// What the names of its exchanges start with. It depends only on the dead-letter queue, so
    /// that the next replay clears away what a killed one left.
    prefix: String,
    exchanges: BTreeSet<String>,
}

struct Room {
    max_length: Option<u64>,
    /// How many more messages the queue takes. More would push others out, or be refused.
    left: u64,
}

impl<'a> Courier<'a> {
    pub async fn new(from: &'a DeadLetterQueue, dry_run: bool) -> Result<Self, AmqpError> {
        let prefix = format!("{RESERVED_PREFIX}replay.{}.", short_hash(&from.site.queue.name, 12));
        let mut courier = Self {
            from,
            channel: None,
            doors: HashMap::new(),
            rooms: HashMap::new(),
            prefix,
            exchanges: BTreeSet::new(),
        };
        if !dry_run {
            let channel = from.connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            courier.channel = Some(channel);
            let names = from.site.vhost.exchanges.iter().map(|exchange| exchange.name.clone());
            courier.exchanges.extend(names.filter(|name| name.starts_with(&courier.prefix)));
        }
        Ok(courier)
    }

    /// For each parcel, whether the broker has confirmed it.
    pub async fn send(
        &mut self,
        parcels: Vec<Parcel<'_>>,
    ) -> Result<Vec<Result<(), Obstacle>>, AmqpError> {
        let targets: Vec<_> = parcels.iter().map(|parcel| parcel.target).collect();
        for target in &targets {
            self.prepare(*target).await?;
        }
        for queue in targets.iter().flat_map(|target| target.queues()).collect::<BTreeSet<_>>() {
            self.measure(queue).await?;
        }
        let admitted: Vec<_> = parcels.iter().map(|parcel| self.admit(parcel)).collect();
        let Some(channel) = &self.channel else {
            return Ok(admitted.into_iter().map(|exchange| exchange.map(drop)).collect());
        };
        let copies = parcels.into_iter().zip(&admitted).map(async |(parcel, exchange)| {
            let Ok(exchange) = exchange else { return Ok(Confirmation::NotRequested) };
            let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
            let (exchange, key) = (exchange.as_str().into(), parcel.key.into());
            channel
                .basic_publish(exchange, key, mandatory, parcel.body, parcel.properties)
                .await?
                .await
        });
        let confirmations = try_join_all(copies).await?;

        // A returned message comes with some confirmation, though not always with its own. So no
        // copy to a queue that has just been deleted counts as delivered.
        let acks: Vec<_> = confirmations.iter().map(Confirmation::is_ack).collect();
        let returned = confirmations.into_iter().filter_map(Confirmation::take_message);
        let dead_ends: HashSet<_> = returned.map(|message| message.exchange.to_string()).collect();
        let outcomes = admitted.into_iter().zip(acks).map(|(exchange, acked)| match exchange? {
            exchange if dead_ends.contains(&exchange) => Err(Obstacle::Gone),
            _ if acked => Ok(()),
            _ => Err(Obstacle::Refused),
        });
        let outcomes = outcomes.zip(targets);
        Ok(outcomes.map(|(sent, target)| sent.map_err(|it| target.blame(it, None))).collect())
    }

    /// The exchange to publish it to, if it may go.
    fn admit(&mut self, parcel: &Parcel) -> Result<String, Obstacle> {
        let target = parcel.target;
        let exchange = self.doors[&target.entrance()].clone()?;
        let users = parcel.properties.user_id().as_ref().zip(self.from.only_user.as_ref());
        if users.is_some_and(|(claimed, own)| claimed.as_str() != own) {
            return Err(Obstacle::ForeignUser);
        }
        let queues = target.queues();
        for queue in &queues {
            if self.rooms[*queue].as_ref().map_err(Obstacle::clone)?.left == 0 {
                return Err(target.blame(Obstacle::Full, Some(queue)));
            }
        }
        for queue in queues {
            if let Some(Ok(room)) = self.rooms.get_mut(queue) {
                room.left -= 1;
            }
        }
        Ok(exchange)
    }

    /// Opens the way to `target`. Returns what is in the way.
    pub async fn prepare(&mut self, target: Target<'_>) -> Result<Option<Obstacle>, AmqpError> {
        let entrance = target.entrance();
        if !self.doors.contains_key(&entrance) {
            let door = self.open(&entrance).await?;
            self.doors.insert(entrance.clone(), door);
        }
        Ok(self.doors[&entrance].as_ref().err().cloned())
    }

    async fn open(&mut self, (kind, to): &Entrance) -> Result<Result<String, Obstacle>, AmqpError> {
        let is_queue = *kind == DestinationType::Queue;
        if is_queue && self.from.site.settings_of(to).is_none() {
            return Ok(Err(Obstacle::Gone));
        }
        let exchange = format!("{}{}", self.prefix, short_hash(&(kind, to), 16));
        if self.channel.is_some() {
            // A refusal closes the channel.
            let channel = self.from.connection.create_channel().await?;
            let (name, none) = (|| exchange.as_str().into(), FieldTable::default);
            channel
                .exchange_declare(name(), ExchangeKind::Fanout, Default::default(), none())
                .await?;
            self.exchanges.insert(exchange.clone());
            let (to, key) = (to.as_str().into(), "".into());
            let bound = if is_queue {
                channel.queue_bind(to, name(), key, Default::default(), none()).await
            } else {
                channel.exchange_bind(to, name(), key, Default::default(), none()).await
            };
            if let Err(error) = bound {
                return obstacle(error.into()).map(Err);
            }
        }
        Ok(Ok(exchange))
    }

    /// Notes how many more messages `queue` takes.
    async fn measure(&mut self, queue: &str) -> Result<(), AmqpError> {
        let max_length = match self.rooms.get(queue) {
            None => self.from.site.settings_of(queue).and_then(|it| Some(it.max_length?.value)),
            Some(Ok(room)) if self.channel.is_some() => room.max_length,
            // Nothing has changed, but for the room that a dry run has used up.
            Some(_) => return Ok(()),
        };
        let left = match max_length {
            None => Ok(u64::MAX),
            Some(limit) => {
                match ready_in(&self.from.connection.create_channel().await?, queue).await {
                    Ok(ready) => Ok(limit.saturating_sub(ready)),
                    Err(error) => Err(obstacle(error)?),
                }
            }
        };
        self.rooms.insert(queue.into(), left.map(|left| Room { max_length, left }));
        Ok(())
    }

    /// Deletes its exchanges.
    pub async fn close(self) -> Result<(), AmqpError> {
        let channel = self.from.connection.create_channel().await?;
        for exchange in self.exchanges {
            channel.exchange_delete(exchange.into(), Default::default()).await?;
        }
        Ok(())
    }
}

/// A refusal concerns one queue. Any other error ends the replay.
fn obstacle(error: AmqpError) -> Result<Obstacle, AmqpError> {
    match &error {
        AmqpError::Refused(words) if words.starts_with("NOT_FOUND") => Ok(Obstacle::Gone),
        AmqpError::Refused(_) => Ok(Obstacle::Forbidden(error.to_string())),
        _ => Err(error),
    }
}
