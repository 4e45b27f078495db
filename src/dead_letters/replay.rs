//! Sending dead letters back, or rescued ones onward.
//!
//! A message is removed only once the broker has confirmed its copy. While one batch is published
//! and confirmed, the next is read.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use jiff::Timestamp;
use lapin::message::Delivery;
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::{
    DeadLetterError, DeadLetterQueue, Filter, History, Obstacle,
    courier::{Courier, Parcel, Target},
    letter::{headers_without, own_headers},
    onward::{LastDeath, Onward, OnwardRoutes},
};
use crate::broker::{AmqpError, Batch, Detail, Reader};

/// A rate is kept in this many steps a second.
const STEPS_PER_SECOND: u32 = 10;
/// A route can break again during a long replay, so it is proven on a snapshot no older than this.
const ROUTE_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Replay {
    pub filter: Filter,
    /// Stop once this many have been tried.
    pub limit: Option<u64>,
    /// Messages a second.
    pub rate: Option<NonZeroU32>,
    /// Send them down the route of the queue that each last died in, not back to their origins.
    pub onward: bool,
    pub dry_run: bool,
    /// Set it to end early, with no message in both queues.
    pub stop: AtomicBool,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replayed {
    pub vhost: String,
    pub queue: String,
    pub onward: bool,
    pub dry_run: bool,
    #[serde(flatten)]
    pub tally: Tally,
    pub outcomes: Vec<Outcome>,
    pub interrupted: bool,
    /// What ended it early. Up to one batch may then be in both queues.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tally {
    /// Ready at the start.
    pub total: u64,
    pub replayed: u64,
    pub undeliverable: u64,
    /// Read, and not chosen.
    pub skipped: u64,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub origin: Option<String>,
    pub reason: Option<String>,
    pub count: u64,
    /// The route that they were sent onward by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// Why they stay, unless they were replayed.
    pub obstacle: Option<Obstacle>,
}

impl DeadLetterQueue {
    /// Reads no more than `most` messages, and tells `progress` after each step.
    pub async fn replay(
        &self,
        options: &Replay,
        most: u64,
        progress: impl Fn(Tally),
    ) -> Result<Replayed, DeadLetterError> {
        let site = &self.site;
        if options.dry_run {
            site.allow_looking()?
        } else {
            site.allow_replay()?
        }
        let mut courier = Courier::new(self, options.dry_run).await?;
        let mut rotates = site.delivery_limit.is_some();
        // It is better to learn of missing rights before a delivery is spent. Without the right
        // to write to this queue, a plain replay still works.
        if rotates && let Some(obstacle) = courier.prepare(Target::Queue(&site.queue.name)).await? {
            if !options.filter.takes_all() {
                courier.close().await?;
                return Err(AmqpError::Refused(obstacle.to_string()).into());
            }
            rotates = false;
        }
        let mut reader = Reader::open(&self.connection, &site.queue).await?;
        let mut run = Run {
            from: self,
            routes: OnwardRoutes::default(),
            routes_read: None,
            options,
            courier,
            rotates,
            spends_deliveries: site.delivery_limit.is_some(),
            now: Timestamp::now(),
            next_step: Instant::now(),
            tally: Tally { total: reader.total().min(most), ..Tally::default() },
            outcomes: BTreeMap::new(),
        };
        let ran = run.all(&mut reader, &progress).await;
        let closed = reader.put_back().await.and(run.courier.close().await);
        let error = ran.err().or(closed.err().map(Into::into));

        let outcomes = run.outcomes.into_iter();
        Ok(Replayed {
            vhost: site.vhost.vhost.clone(),
            queue: site.queue.name.clone(),
            onward: options.onward,
            dry_run: options.dry_run,
            tally: run.tally,
            outcomes: outcomes
                .map(|((obstacle, [origin, reason, route]), count)| Outcome {
                    origin,
                    reason,
                    count,
                    route,
                    obstacle,
                })
                .collect(),
            interrupted: options.stop.load(Ordering::Relaxed),
            error: error.map(|error| error.to_string()),
        })
    }
}

struct Run<'a> {
    from: &'a DeadLetterQueue,
    routes: OnwardRoutes,
    routes_read: Option<Instant>,
    options: &'a Replay,
    courier: Courier<'a>,
    /// Whether putting a message back brings it nearer to the queue's delivery limit.
    spends_deliveries: bool,
    /// Whether a message that stays is copied to the end of the queue instead.
    rotates: bool,
    now: Timestamp,
    next_step: Instant,
    tally: Tally,
    outcomes: BTreeMap<(Option<Obstacle>, [Option<String>; 3]), u64>,
}

/// For each message of a batch, its history if it is to be replayed.
type Choices = Vec<Option<History>>;

impl Run<'_> {
    async fn all(
        &mut self,
        reader: &mut Reader<'_>,
        progress: &impl Fn(Tally),
    ) -> Result<(), DeadLetterError> {
        let (mut unread, mut wanted) = (self.tally.total, self.options.limit.unwrap_or(u64::MAX));
        let mut next = reader.take(self.appetite(unread, wanted)).await?;
        while let Some(batch) = next {
            unread -= batch.messages.len() as u64;
            let choices = self.choose(&batch, &mut wanted);
            let reading = reader.take(self.appetite(unread, wanted));
            let (read, delivered) = tokio::join!(reading, self.deliver(batch, choices, progress));
            delivered?;
            next = read?;
        }
        if !self.spends_deliveries {
            reader.take_the_redelivered().await?;
        }
        Ok(())
    }

    /// How many messages to read next.
    fn appetite(&self, unread: u64, wanted: u64) -> u64 {
        let Replay { filter, rate, stop, .. } = self.options;
        if wanted == 0 || stop.load(Ordering::Relaxed) {
            0
        } else if self.spends_deliveries || filter.takes_all() {
            unread.min(wanted).min(rate.map_or(u64::MAX, |rate| rate.get().into()))
        } else {
            // Matches may be far apart, and reading too far does no harm here.
            unread
        }
    }

    fn choose(&self, batch: &Batch, wanted: &mut u64) -> Choices {
        let choices = batch.messages.iter().map(|message| {
            let history = History::read(message.properties.headers().as_ref());
            let chosen = *wanted > 0 && self.options.filter.matches(&history, self.now);
            *wanted -= u64::from(chosen);
            chosen.then_some(history)
        });
        choices.collect()
    }

    async fn deliver(
        &mut self,
        batch: Batch,
        choices: Choices,
        progress: &impl Fn(Tally),
    ) -> Result<(), DeadLetterError> {
        let rate = self.options.rate.filter(|_| !self.options.dry_run).map(NonZeroU32::get);
        let per_step = rate.map_or(usize::MAX, |rate| rate.div_ceil(STEPS_PER_SECOND) as usize);
        let messages: Vec<_> = batch.messages.iter().zip(choices).collect();
        let mut chosen = 0;
        let steps = messages.split_inclusive(|(_, history)| {
            chosen += usize::from(history.is_some());
            history.is_some() && chosen % per_step == 0
        });
        let mut removed = 0;
        for step in steps {
            if self.options.stop.load(Ordering::Relaxed) && !self.spends_deliveries {
                break;
            }
            if let Some(rate) = rate {
                sleep_until(self.next_step).await;
                let copies = step.iter().filter(|(_, history)| history.is_some()).count();
                self.next_step = Instant::now() + Duration::from_secs(copies as u64) / rate;
            }
            let copied = self.copy(step).await?;
            if !self.options.dry_run {
                batch.remove(&copied).await?;
                removed += copied.len();
            }
            progress(self.tally);
        }
        if removed == batch.messages.len() {
            batch.close().await?;
        }
        Ok(())
    }

    /// Returns the messages of which the broker has confirmed a copy.
    async fn copy<'m>(
        &mut self,
        step: &[(&'m Delivery, Option<History>)],
    ) -> Result<Vec<&'m Delivery>, DeadLetterError> {
        let chosen = step.iter().filter_map(|(it, history)| Some((*it, history.as_ref()?)));
        let chosen: Vec<_> = chosen.collect();
        let routes =
            if self.options.onward { self.find_routes(&chosen).await? } else { Vec::new() };
        let (mut parcels, mut addressed) = (Vec::new(), Vec::new());
        for (at, (message, history)) in chosen.iter().enumerate() {
            let parcel = match routes.get(at) {
                None => homeward(message, history),
                Some(route) => {
                    route.as_ref().map(|it| onward(message, it)).map_err(Obstacle::clone)
                }
            };
            addressed.push(parcel.map(|parcel| parcels.push(parcel)));
        }
        let mut confirmations = self.courier.send(parcels).await?.into_iter();
        let mut outcomes = addressed.into_iter().enumerate().map(|(at, addressed)| {
            let sent = addressed.and_then(|()| confirmations.next().expect("one for each parcel"));
            (routes.get(at).and_then(|route| route.as_ref().ok()), sent.err())
        });
        let (mut copied, mut staying) = (Vec::new(), Vec::new());
        for (message, history) in step {
            let outcome = history.as_ref().and_then(|history| {
                let (route, obstacle) = outcomes.next()?;
                Some(self.count(history, route, obstacle))
            });
            self.tally.skipped += u64::from(outcome.is_none());
            if outcome == Some(true) { &mut copied } else { &mut staying }.push(*message);
        }
        if self.rotates {
            let parcels =
                staying.iter().map(|message| unchanged(message, &self.from.site.queue.name));
            let moved = staying.iter().zip(self.courier.send(parcels.collect()).await?);
            copied.extend(moved.filter(|(_, sent)| sent.is_ok()).map(|(message, _)| message));
        }
        Ok(copied)
    }

    async fn find_routes(
        &mut self,
        chosen: &[(&Delivery, &History)],
    ) -> Result<Vec<Result<Onward, Obstacle>>, DeadLetterError> {
        let DeadLetterQueue { broker, site, .. } = self.from;
        if self.routes_read.is_none_or(|read| read.elapsed() > ROUTE_LIFETIME) {
            self.routes.update(broker.snapshot(&site.vhost.vhost, Detail::Counts).await?);
            self.routes_read = Some(Instant::now());
        }
        let deaths =
            chosen.iter().map(|(it, history)| LastDeath::of(history, it.routing_key.as_str()));
        Ok(self.routes.find(&deaths.collect::<Vec<_>>()))
    }

    /// Returns whether it was replayed.
    fn count(
        &mut self,
        history: &History,
        route: Option<&Onward>,
        obstacle: Option<Obstacle>,
    ) -> bool {
        let replayed = obstacle.is_none();
        *if replayed { &mut self.tally.replayed } else { &mut self.tally.undeliverable } += 1;
        let [origin, reason] = [history.origin(), history.reason()].map(|it| it.map(String::from));
        let group = [origin, reason, route.map(|onward| onward.route.to_string())];
        *self.outcomes.entry((obstacle, group)).or_default() += 1;
        replayed
    }
}

/// The message as it first came to its origin. RabbitMQ 3.13 would go on counting in old death
/// headers, and drop the message as a cycle.
fn homeward<'m>(message: &'m Delivery, history: &'m History) -> Result<Parcel<'m>, Obstacle> {
    Ok(Parcel {
        target: Target::Queue(history.origin().ok_or(Obstacle::NoOrigin)?),
        key: history.original_key().unwrap_or(message.routing_key.as_str()),
        properties: message.properties.clone().with_headers(own_headers(message)),
        body: &message.data,
    })
}

/// The message as the broker would have dead-lettered it. A retry ladder reads its death headers.
fn onward<'m>(message: &'m Delivery, way: &'m Onward) -> Parcel<'m> {
    let Onward { route, key, is_key_fixed } = way;
    let headers = headers_without(message, |name| *is_key_fixed && name == "CC");
    Parcel {
        target: if route.exchange.is_empty() { Target::Queue(key) } else { Target::Route(route) },
        key,
        properties: message.properties.clone().with_headers(headers),
        body: &message.data,
    }
}

fn unchanged<'m>(message: &'m Delivery, queue: &'m str) -> Parcel<'m> {
    let (key, properties) = (message.routing_key.as_str(), message.properties.clone());
    Parcel { target: Target::Queue(queue), key, properties, body: &message.data }
}
