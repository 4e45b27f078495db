//! Building the stage in a scratch vhost, and making the probes die there.

use std::{collections::BTreeSet, time::Duration};

use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream, SelectAll},
};
use lapin::{
    BasicProperties, Channel, ExchangeKind, message::Delivery, options::BasicRejectOptions,
    types::FieldTable,
};

use super::{
    script::{Origin, Probe, Script},
    stage::{SHORT_LIMIT_BYTES, SHORT_TTL_MILLIS, Stage},
};
use crate::{
    broker::{Amqp, AmqpError, BrokerError, Management, ScratchName},
    dead_letters::History,
    model::{Cause, Object, RESERVED_PREFIX},
};

const REQUESTS_AT_ONCE: usize = 8;

/// How long nothing must happen before a probe is given up. A busy broker should not fail a sound
/// flow, so one with a proven route gets far longer.
const PATIENCE_IF_PROVEN: Duration = Duration::from_secs(15);
const PATIENCE_IF_DOUBTED: Duration = Duration::from_secs(2);
/// For copies that are on their way to further queues.
const PATIENCE_FOR_COPIES: Duration = Duration::from_millis(100);

/// What became of a probe.
#[derive(Clone, Debug, Default)]
pub struct Fate {
    /// How often a consumer of its origin got it, and refused it.
    pub refusals: usize,
    pub landed: BTreeSet<String>,
    /// Whether `x-death` named its origin and cause when it landed.
    pub recorded: bool,
}

impl Fate {
    pub fn has_arrived(&self, probe: &Probe) -> bool {
        let mut landed = self.landed.iter();
        landed.any(|queue| probe.expected.is_empty() || probe.expected.contains(queue))
    }
}

/// Returns what the broker found invalid, if anything.
pub async fn build(
    broker: &Management,
    scratch: ScratchName,
    stage: &Stage,
) -> Result<Option<String>, BrokerError> {
    let vhost = &scratch.to_string();
    let declare = |object: Object| {
        async move { broker.declare(vhost, &object).await.map_err(|error| (object.to_string(), error)) }
            .boxed()
    };
    let policies = stage.policies.iter().map(|policy| {
        let name = format!("policy for {}", policy.pattern);
        async move {
                broker.put_scratch_policy(scratch, policy).await.map_err(|error| (name, error))
            }
            .boxed()
    });
    let exchanges = stage.exchanges.iter().cloned().map(Object::Exchange);
    let queues = stage.queues.iter().cloned().map(Object::Queue);
    // Policies come first, as a queue that exists takes a moment to learn of one.
    let steps: [Vec<_>; 3] = [
        policies.collect(),
        queues.chain(exchanges).map(declare).collect(),
        stage.bindings.iter().cloned().map(Object::Binding).map(declare).collect(),
    ];
    for step in steps {
        let requests = stream::iter(step).buffer_unordered(REQUESTS_AT_ONCE);
        match requests.try_collect::<()>().boxed().await {
            Ok(()) => {}
            Err((object, error @ BrokerError::Invalid(_))) => {
                return Ok(Some(format!("the {object} cannot be copied to staging, as {error}")));
            }
            Err((_, error)) => return Err(error),
        }
    }
    Ok(None)
}

/// Returns a fate for each probe.
pub async fn play(amqp: &Amqp, vhost: &str, script: &Script) -> Result<Vec<Fate>, AmqpError> {
    let connection = amqp.connect(vhost, "rehearsal").await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    let fates = vec![Fate::default(); script.probes.len()];
    let mut play = Play { script, channel, deliveries: SelectAll::new(), fates };
    for sink in &script.stage.sinks {
        play.watch(sink).await?;
    }
    for (at, origin) in script.origins.iter().enumerate() {
        play.open_door(at, &origin.queue.name).await?;
        play.watch(&origin.queue.name).await?;
    }

    // First the deaths that take a consumer, then those that a consumer would prevent.
    play.publish(Cause::Rejected).await?;
    play.publish(Cause::DeliveryLimit).await?;
    play.follow(|probe, fate| match probe.doubt {
        Some(_) => fate.refusals < probe.refusals,
        None => probe.refusals > 0,
    })
    .await?;
    for origin in &script.origins {
        play.channel.basic_cancel(origin.queue.name.as_str().into(), Default::default()).await?;
    }
    // An overflow evicts whatever is ahead of it.
    play.publish(Cause::Maxlen).await?;
    play.publish(Cause::Expired).await?;
    play.follow(|_, _| true).await?;
    while play.take_one(PATIENCE_FOR_COPIES).await? {}

    connection.close(200, "done".into()).await?;
    Ok(play.fates)
}

struct Play<'a> {
    script: &'a Script,
    channel: Channel,
    /// Each with the queue that it comes from.
    deliveries: SelectAll<BoxStream<'a, lapin::Result<(&'a str, Delivery)>>>,
    fates: Vec<Fate>,
}

impl<'a> Play<'a> {
    async fn watch(&mut self, queue: &'a str) -> lapin::Result<()> {
        let (options, none) = (Default::default(), FieldTable::default());
        let consumer =
            self.channel.basic_consume(queue.into(), queue.into(), options, none).await?;
        self.deliveries.push(consumer.map_ok(move |delivery| (queue, delivery)).boxed());
        Ok(())
    }

    /// An exchange through which a probe reaches this queue alone, with any routing key.
    async fn open_door(&mut self, at: usize, queue: &str) -> lapin::Result<()> {
        let (door, none, channel) = (door(at), FieldTable::default, &self.channel);
        let fanout = ExchangeKind::Fanout;
        channel.exchange_declare(door.as_str().into(), fanout, Default::default(), none()).await?;
        channel.queue_bind(queue.into(), door.into(), "".into(), Default::default(), none()).await
    }

    async fn publish(&mut self, cause: Cause) -> lapin::Result<()> {
        let mut confirms = Vec::new();
        for (at, Origin { queue, plan, .. }) in self.script.origins.iter().enumerate() {
            for (number, probe) in self.script.probes.iter().enumerate() {
                if probe.cause != cause || probe.origin != queue.name {
                    continue;
                }
                let mut properties =
                    BasicProperties::default().with_message_id(number.to_string().into());
                if cause == Cause::Expired && plan.after.message_ttl.is_none() {
                    properties = properties.with_expiration(SHORT_TTL_MILLIS.to_string().into());
                }
                let body = vec![0; if cause == Cause::Maxlen { 2 * SHORT_LIMIT_BYTES } else { 0 }];
                let (door, key) = (door(at).into(), probe.key.as_str().into());
                let sent =
                    self.channel.basic_publish(door, key, Default::default(), &body, properties);
                confirms.push(sent.await?);
            }
        }
        // A refusal is as good as a confirmation: `reject-publish-dlx` dead-letters that way.
        try_join_all(confirms).await.map(drop)
    }

    /// Handles deliveries until every `awaited` probe has arrived, or is given up.
    async fn follow(&mut self, awaited: fn(&Probe, &Fate) -> bool) -> lapin::Result<()> {
        loop {
            let probes = self.script.probes.iter().zip(&self.fates);
            let missing = probes.filter(|(p, fate)| awaited(p, fate) && !fate.has_arrived(p));
            let patience = missing.map(|(probe, fate)| match probe.doubt {
                Some(_) if fate.refusals == probe.refusals => PATIENCE_IF_DOUBTED,
                _ => PATIENCE_IF_PROVEN,
            });
            let Some(patience) = patience.max() else { return Ok(()) };
            if !self.take_one(patience).await? {
                return Ok(());
            }
        }
    }

    /// Returns whether a delivery came in time.
    async fn take_one(&mut self, patience: Duration) -> lapin::Result<bool> {
        let Ok(Some(next)) = tokio::time::timeout(patience, self.deliveries.next()).await else {
            return Ok(false);
        };
        let (queue, delivery) = next?;
        let id = delivery.properties.message_id().as_ref();
        let number = id.and_then(|id| id.as_str().parse::<usize>().ok());
        let known = number.and_then(|at| self.script.probes.get(at).zip(self.fates.get_mut(at)));
        let Some((probe, fate)) = known else { return Ok(true) };

        if queue == probe.origin && fate.refusals < probe.refusals {
            fate.refusals += 1;
            let requeue = probe.cause == Cause::DeliveryLimit;
            delivery.reject(BasicRejectOptions { requeue }).await?;
            return Ok(true);
        }
        fate.landed.insert(queue.into());
        for death in History::read(delivery.properties.headers().as_ref()).deaths {
            if death.queue == probe.origin {
                fate.recorded |= death.reason == <&str>::from(probe.cause);
            } else if self.script.origins.iter().any(|other| other.queue.name == death.queue) {
                // It landed in another rehearsed queue, whose short TTL sent it on.
                fate.landed.insert(death.queue);
            }
        }
        delivery.ack(Default::default()).await?;
        Ok(true)
    }
}

fn door(origin: usize) -> String {
    format!("{RESERVED_PREFIX}probes.{origin}")
}
