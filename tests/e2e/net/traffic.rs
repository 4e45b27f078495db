//! Numbered messages that die of each cause in each type of queue, and the count of their ends.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use super::*;

const KINDS: [QueueType; 2] = [Classic, Quorum];
const CAUSES: [&str; 3] = ["expired", "maxlen", "rejected"];
const LIMIT: u32 = 2;
const PAUSE: Duration = Duration::from_millis(30);

/// The queues `CAUSE.KIND`, with a flow for each cause.
pub struct Traffic {
    pub flows: Vec<Flow>,
    next: Cell<u32>,
    /// Confirmed, and not counted yet.
    under_way: RefCell<Vec<u32>>,
}

fn queues_for(prefix: &str) -> [String; 2] {
    KINDS.map(|kind| format!("{prefix}.{}", kind.name()))
}

impl Traffic {
    /// Declares the queues with `arguments`, and waits for their flows, which all have `settings`.
    pub async fn start(scene: &Scene, arguments: Value, settings: Value) -> Self {
        let mut flows = Vec::new();
        for cause in CAUSES {
            for (queue, kind) in queues_for(cause).iter().zip(KINDS) {
                scene.queue_with(queue, kind, arguments.clone()).await;
            }
            let killer = match cause {
                "expired" => json!({"messageTTL": "100ms"}),
                "maxlen" => json!({"limit": limit(LIMIT, "drop-head")}),
                _ => json!({"messageTTL": "1h"}),
            };
            let spec = with(killer, json!({"queues": {"names": queues_for(cause)}}));
            flows.push(scene.apply(cause, with(spec, settings.clone())).await);
        }
        await_normal(&flows).await;
        Self { flows, next: Cell::new(0), under_way: RefCell::default() }
    }

    /// Feeds every queue before, during and after `work`.
    pub async fn during(&self, vhost: &Vhost, work: impl Future<Output = ()>) {
        let done = Cell::new(false);
        self.round(vhost).await;
        let feed = async {
            while !done.get() {
                self.round(vhost).await;
                sleep(PAUSE).await;
            }
        };
        tokio::join!(feed, work.map(|()| done.set(true)));
        self.round(vhost).await;
    }

    /// Makes some messages die in every queue.
    async fn round(&self, vhost: &Vhost) {
        let feed = async |queue: String| {
            let first = self.next.replace(self.next.get() + LIMIT + 1);
            let confirmed = vhost.publish(&queue, first..=first + LIMIT).await;
            assert_eq!(confirmed.len(), LIMIT as usize + 1, "{queue} refuses messages");
            if queue.starts_with("rejected") {
                for _ in &confirmed {
                    vhost.reject(&queue).await;
                }
            }
            self.under_way.borrow_mut().extend(confirmed);
        };
        join_all(CAUSES.into_iter().flat_map(queues_for).map(feed)).await;
    }

    /// Every message so far is in one of `ends` or within a limit, and only once. Takes them all.
    pub async fn count(&self, vhost: &Vhost, ends: &[&str]) -> Vec<Message> {
        let mut expected = self.under_way.take();
        expected.sort_unstable();
        let (found, limited) = (RefCell::new(Vec::new()), queues_for("maxlen"));
        eventually(&format!("every message is in {ends:?}"), async || {
            for queue in limited.iter().map(String::as_str).chain(ends.iter().copied()) {
                let more = vhost.drain(queue).await;
                found.borrow_mut().extend(more);
            }
            let seen = numbers(&found.borrow());
            let lost = Vec::from_iter(expected.iter().filter(|it| seen.binary_search(it).is_err()));
            lost.is_empty().then_some(()).ok_or(format!("of {}, lost: {lost:?}", expected.len()))
        })
        .await;
        let mut found = found.into_inner();
        for queue in ends {
            found.extend(vhost.drain(queue).await);
        }
        assert_eq!(numbers(&found), expected, "some came twice");
        found
    }

    /// New dead letters of every queue end in `end`, and keep the cause of their death.
    pub async fn assert_ends_in(&self, vhost: &Vhost, end: &str) {
        self.round(vhost).await;
        let mut origins = BTreeSet::new();
        for message in self.count(vhost, &[end]).await {
            if let Some(queue) = message.death()["queue"].as_str() {
                assert_eq!(message.death()["reason"], queue.split('.').next().unwrap());
                origins.insert(queue.to_owned());
            }
        }
        assert_eq!(origins, CAUSES.into_iter().flat_map(queues_for).collect());
    }
}

/// Messages with a short TTL stamped on them. They wait behind one that has none.
pub struct Backlog {
    pub flow: Flow,
    queues: Vec<String>,
    published: Vec<u32>,
}

impl Backlog {
    /// In a new queue of each type, under a flow with `settings`.
    pub async fn stamp(scene: &Scene, settings: Value) -> Self {
        let queues = queues_for("stamped");
        for (queue, kind) in queues.iter().zip(KINDS) {
            scene.queue(queue, kind).await;
        }
        Self::stamp_in(scene, &queues, with(json!({"queues": {"names": queues}}), settings)).await
    }

    /// In `queues`, which `spec` takes.
    pub async fn stamp_in(scene: &Scene, queues: &[String], spec: Value) -> Self {
        let heads = || queues.iter().zip((1_000_000..).step_by(1000));
        let mut published = Vec::new();
        for (queue, head) in heads() {
            published.extend(scene.publish(queue, [head]).await);
        }
        let flow = scene.ready("stamped", with(spec, json!({"messageTTL": "100ms"}))).await;
        for (queue, head) in heads() {
            published.extend(scene.publish(queue, head + 1..head + 50).await);
        }
        published.sort_unstable();
        Self { flow, queues: queues.into(), published }
    }

    /// Lets them all die. They arrive in `end`, and nothing else does.
    pub async fn assert_saved_in(&self, scene: &Scene, end: &str) {
        for queue in &self.queues {
            assert_eq!(scene.reject(queue).await.number() % 1000, 0);
        }
        assert_arrive(scene, end, &self.published).await;
    }
}
