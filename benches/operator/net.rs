//! What the safety net saves in policies and time, and what it costs the broker.

use std::time::{Duration, Instant};

use flowexp::model::{self, EffectivePolicy, Queue, Snapshot, is_rescue_exchange};
use flowexp_lab::*;
use futures::StreamExt;
use lapin::options::BasicNackOptions;
use serde_json::{Value, from_value, json};

use crate::{
    median, report,
    run::Run,
    sized,
    stage::{Stage, queue, until_ready},
    time,
};

const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// A direct dead-letter exchange with a binding for each queue's key. Then the exchange is deleted.
pub async fn keyed_route() {
    let wide = Wide::new("a binding for each key").await;
    let vhost = wide.vhost();
    vhost.exchange("keyed", "direct").await;
    let bindings = (0..wide.queues).map(|n| binding("keyed", "dead", &queue(n)));
    import(vhost, json!({"bindings": Value::from_iter(bindings)})).await;
    let operator = wide.cold_start(json!({"exchange": "keyed"})).await;

    let started = Instant::now();
    vhost.delete_exchange("keyed").await;
    within(LONGEST_WAIT, "every queue is diverted", async || wide.is_diverted().await).await;
    let what = format!("{}: exchange deleted, to all diverted (interval 10s)", wide.label);
    report(&what, time(started.elapsed()));
    wide.end(operator).await;
}

pub async fn fixed_key() {
    let wide = Wide::new("a fixed routing key").await;
    wide.vhost().exchange("keyed", "direct").await;
    wide.vhost().bind("keyed", "dead", "dead").await;
    let operator = wide.cold_start(json!({"exchange": "keyed", "routingKey": "dead"})).await;
    wide.end(operator).await;
}

pub async fn above_a_foreign_policy() {
    let wide = Wide::new("above a foreign policy").await;
    let definition = json!({"queue-leader-locator": "balanced"});
    let policy = json!({"pattern": r"^(?!amq\.).*", "apply-to": "all", "definition": definition});
    wide.vhost().put("policies", "everything", policy).await;
    let operator = wide.cold_start(json!({"exchange": "dlx"})).await;
    wide.end(operator).await;
}

/// Many classic queues, each bound by its name, for one pattern flow.
struct Wide {
    label: String,
    stage: Stage,
    queues: usize,
}

impl Wide {
    async fn new(variant: &str) -> Self {
        let (stage, queues) = (Stage::new(0, 1, 1).await, sized(2_000));
        let declared =
            |n| json!({"name": queue(n), "durable": true, "auto_delete": false, "arguments": {}});
        let bound = |n| binding("amq.direct", &queue(n), &queue(n));
        let definitions = json!({
            "queues": Value::from_iter((0..queues).map(declared)),
            "bindings": Value::from_iter((0..queues).map(bound)),
        });
        import(stage.vhost(0), definitions).await;
        Self { label: format!("{queues} queues, {variant}"), stage, queues }
    }

    fn vhost(&self) -> &Vhost {
        self.stage.vhost(0)
    }

    async fn cold_start(&self, dead_letter: Value) -> Operator {
        let Self { stage, label, .. } = self;
        stage.create_flows(1, &self.vhost().broker().url()).await;
        let spec = json!({
            "rabbitmqClusterReference": {"connectionSecret": {"name": "rabbit-0"}},
            "vhost": self.vhost().name(), "queues": {"pattern": r"^orders\."},
            "messageTTL": "1h", "deadLetter": dead_letter,
        });
        stage.namespace.flow("wide").apply(spec).await;
        let api = stage.api("flowexp.io", "FlowExpiration").await;
        let (took, operator) = until_ready(&api, 1, async { stage.operator().start() }).await;
        let policies = self.vhost().policies().await.len();
        report(&format!("{label}: to Ready"), format!("{} ({policies} policies)", time(took)));
        operator
    }

    /// Listing the queues would slow the broker, so that waits until the policies say yes.
    async fn is_diverted(&self) -> bool {
        let snapshot = Snapshot {
            queues: (0..self.queues)
                .map(|n| Queue::new(queue(n), model::QueueType::Classic))
                .collect(),
            policies: from_value(self.vhost().policies().await.into()).expect("policies"),
            ..Snapshot::default()
        };
        let rescues = |exchange: Option<&str>| exchange.is_some_and(is_rescue_exchange);
        EffectivePolicy::of_all(&snapshot).iter().all(|it| rescues(it.settings.exchange())) && {
            let last = self.vhost().definition_on(&queue(self.queues - 1)).await;
            rescues(last["dead-letter-exchange"].as_str())
        }
    }

    async fn end(self, operator: Operator) {
        operator.kill().await;
        self.stage.strike().await;
    }
}

fn binding(source: &str, queue: &str, key: &str) -> Value {
    json!({
        "source": source, "destination": queue, "destination_type": "queue",
        "routing_key": key, "arguments": {},
    })
}

async fn import(vhost: &Vhost, definitions: Value) {
    vhost.broker().call(Method::POST, &["definitions", vhost.name()], definitions).await.json();
}

/// An idle rescue queue costs something too, which the figures with no operator tell apart.
pub async fn quick_check() {
    let vhosts = sized(100);
    for rescue in [false, true] {
        let label = format!("{vhosts} vhosts, rescue: {rescue}");
        let stage = Stage::new(vhosts, 1, vhosts).await.with_rescue(rescue);
        let run = Run::cold_start(&label, stage, 1).await;
        run.polling_cost(&label).await;
        run.end().await;
    }
}

/// The two take turns, so that neither has the quieter minutes.
pub async fn dead_letter_rate() {
    let (messages, mut runs) = (sized(50_000) as u32, Vec::new());
    for rescue in [false, true] {
        let stage = Stage::new(1, 1, 1).await.with_rescue(rescue);
        runs.push(Run::cold_start(&format!("1 flow, rescue: {rescue}"), stage, 1).await);
    }
    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..7 {
        for (run, samples) in runs.iter().zip(&mut samples) {
            samples.push(reject_all(run.stage.vhost(0), messages).await);
        }
    }
    let [without, with] = samples.map(|it| f64::from(messages) / median(it).as_secs_f64());
    let figure = format!("{with:.0} with the net, {without:.0} without ({:.2}x)", with / without);
    report("dead letters a second on an intact route", figure);
    for run in runs {
        run.end().await;
    }
}

/// The time from rejecting that many messages at once until all are in the dead-letter queue.
async fn reject_all(vhost: &Vhost, messages: u32) -> Duration {
    let (channel, work) = (vhost.channel().await, queue(0));
    let name = || work.as_str().into();
    for number in 0..messages {
        let body = number.to_be_bytes();
        let sent =
            channel.basic_publish("".into(), name(), Default::default(), &body, Default::default());
        sent.await.expect("publish");
    }
    let consumer = channel.basic_consume(name(), "".into(), Default::default(), Default::default());
    let last = consumer.await.expect("consume").skip(messages as usize - 1).next().await;
    let last = last.expect("every message").expect("a delivery");

    let (started, watcher) = (Instant::now(), vhost.channel().await);
    last.nack(BasicNackOptions { multiple: true, requeue: false }).await.expect("reject");
    while flowexp::broker::ready_in(&watcher, "dead").await.expect("count") < messages.into() {
        assert!(started.elapsed() < LONGEST_WAIT, "dead letters were lost");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let took = started.elapsed();
    watcher.queue_purge("dead".into(), Default::default()).await.expect("purge");
    for channel in [channel, watcher] {
        // The consumer may have closed it already.
        let _ = channel.close(200, "done".into()).await;
    }
    took
}
