//! Publishers and consumers that carry on through every fault. Consumers lag, so that many messages die.

use std::{
    error::Error,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use flowexp_lab::{Message, Vhost};
use futures::{StreamExt, future::try_join_all};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection,
    options::{BasicPublishOptions, BasicRejectOptions},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    estate::{DEAD_LETTERS, Group, QUEUES, Queue},
    ledger::Ledger,
};
use crate::kit::RESCUE;

const BATCH: usize = 6;
const BATCH_PAUSE: Duration = Duration::from_millis(300);
/// Publishers rest in turn, for long enough that a queue can be seen empty.
const WORK: Duration = Duration::from_secs(30);
const REST: Duration = Duration::from_secs(12);
/// A client that gets no answer for this long tries the next node.
const SILENCE: Duration = Duration::from_secs(20);

type Fallible = Result<(), Box<dyn Error + Send + Sync>>;

/// It stops when dropped.
pub struct Traffic {
    ledger: Arc<Mutex<Ledger>>,
    publishers: JoinSet<()>,
    _consumers: JoinSet<()>,
}

#[derive(Clone, Copy)]
enum Role {
    Publisher(Queue),
    Consumer(Queue),
    Undertaker(&'static str),
}

struct Client {
    role: Role,
    ledger: Arc<Mutex<Ledger>>,
    next_rest: Instant,
}

impl Traffic {
    pub fn start(vhosts: &[Vhost]) -> Self {
        let ledger = Arc::<Mutex<Ledger>>::default();
        let client = |role| {
            let next_rest = Instant::now() + WORK.mul_f64(fastrand::f64());
            let mut urls: Vec<_> = vhosts.iter().map(Vhost::amqp_url).collect();
            fastrand::shuffle(&mut urls);
            Client { role, ledger: ledger.clone(), next_rest }.run(urls)
        };
        let publishers = QUEUES.map(Role::Publisher).into_iter().map(client).collect();
        let consumers = QUEUES
            .map(Role::Consumer)
            .into_iter()
            .chain([DEAD_LETTERS, RESCUE].map(Role::Undertaker));
        Self { publishers, _consumers: consumers.map(client).collect(), ledger }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    pub async fn stop_publishing(&mut self) {
        self.publishers.shutdown().await;
    }
}

impl Client {
    async fn run(mut self, urls: Vec<String>) {
        for url in urls.iter().cycle() {
            // Nodes go away on purpose, and the ledger shows what came of it.
            let _ = self.session(url).await;
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn session(&mut self, url: &str) -> Fallible {
        let connection = timeout(SILENCE, Connection::connect(url, Default::default())).await??;
        loop {
            let channel = timeout(SILENCE, connection.create_channel()).await??;
            match self.role {
                Role::Publisher(queue) => self.publish(&channel, queue).await?,
                Role::Consumer(queue) => {
                    sleep(Duration::from_millis(fastrand::u64(1500..4000))).await;
                    let rejects = queue.group == Group::Based;
                    let shift = Duration::from_millis(200);
                    timeout(SILENCE, self.consume(&channel, queue.name, shift, rejects)).await??;
                }
                Role::Undertaker(queue) => {
                    let shift = SILENCE / 2;
                    timeout(SILENCE, self.consume(&channel, queue, shift, false)).await??;
                }
            }
            timeout(SILENCE, channel.close(200, "done".into())).await??;
        }
    }

    async fn publish(&mut self, channel: &Channel, queue: Queue) -> Fallible {
        timeout(SILENCE, channel.confirm_select(Default::default())).await??;
        while Instant::now() < self.next_rest {
            timeout(SILENCE, self.publish_batch(channel, queue)).await??;
            sleep(BATCH_PAUSE).await;
        }
        sleep(REST).await;
        self.next_rest = Instant::now() + WORK;
        Ok(())
    }

    async fn publish_batch(&self, channel: &Channel, queue: Queue) -> Fallible {
        let (mut numbers, mut confirms) = (Vec::new(), Vec::new());
        for _ in 0..BATCH {
            let number = self.ledger.lock().unwrap().number(queue);
            let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
            let persistent = BasicProperties::default().with_delivery_mode(2);
            let (key, body) = (queue.name.into(), number.to_string());
            let sent =
                channel.basic_publish("".into(), key, mandatory, body.as_bytes(), persistent);
            confirms.push(sent.await?);
            numbers.push(number);
        }
        let confirms = try_join_all(confirms).await?;
        // A return does not say which message it is for.
        if confirms.iter().any(|it| matches!(it, Confirmation::Ack(Some(_)))) {
            return Ok(());
        }
        let confirmed = numbers.into_iter().zip(confirms).filter(|(_, it)| it.is_ack());
        confirmed.for_each(|(number, _)| self.ledger.lock().unwrap().confirm(number));
        Ok(())
    }

    async fn consume(
        &self,
        channel: &Channel,
        queue: &str,
        shift: Duration,
        rejects: bool,
    ) -> Fallible {
        let (options, arguments) = Default::default();
        let mut consumer =
            channel.basic_consume(queue.into(), "".into(), options, arguments).await?;
        let end = Instant::now() + shift;
        while let Ok(Some(delivery)) = timeout_at(end, consumer.next()).await {
            let delivery = delivery?;
            let message = Message::from(&delivery);
            if rejects && message.number() % 5 == 0 {
                delivery.reject(BasicRejectOptions { requeue: false }).await?;
                continue;
            }
            let reason = message.death()["reason"].as_str();
            let way = if queue == RESCUE { "rescued" } else { "dead-lettered" };
            let how = reason.map_or("consumed".into(), |it| format!("{way} as {it}"));
            self.ledger.lock().unwrap().arrive(message.number(), &how);
            delivery.ack(Default::default()).await?;
        }
        Ok(())
    }
}
