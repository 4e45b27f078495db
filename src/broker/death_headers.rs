//! Whether the broker writes the `x-last-death-*` headers, on which the safety net matches.
//!
//! RabbitMQ 3.13 does so only with the feature flag `message_containers`, which an upgrade from 3.12
//! leaves off. Where the list of flags is refused, as a proxy or a hosted broker may do, the only
//! way to tell is to let a message die.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{BrokerError, Management, http::Call};
use crate::model::{RESCUE_QUEUE, RESERVED_PREFIX, Snapshot, Version};

const FLAG: &str = "message_containers";
/// How long an answer stands. A flag that is listed as off is read again sooner: that is cheap,
/// and someone may be waiting for the net.
const LIFETIME: Duration = Duration::from_secs(600);
const LISTED_OFF_LIFETIME: Duration = Duration::from_secs(30);
/// The broker itself deletes the queue of a probe that is cut off, and the exchange goes with it.
const PROBE_EXPIRES_MS: u64 = 60_000;
const PROBE_POLLS: usize = 20;
const PROBE_PAUSE: Duration = Duration::from_millis(50);
const TO_PROBE: &str = "test for death headers: give it configure, write and read permission on \
                        the names that start with \"flowexp.\"";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Headers {
    Written,
    Lacking,
    /// The flags cannot be listed, and no probe has been made.
    Unknown,
}

/// The last answer, and when it lapses.
#[derive(Default)]
pub(super) struct Cache(Mutex<Option<(Headers, Instant)>>);

impl Cache {
    fn get(&self) -> Option<Headers> {
        let (headers, lapses) = (*self.0.lock().expect("no holder panics"))?;
        (Instant::now() < lapses).then_some(headers)
    }

    fn set(&self, headers: Headers, lifetime: Duration) -> Headers {
        *self.0.lock().expect("no holder panics") = Some((headers, Instant::now() + lifetime));
        headers
    }
}

impl Management {
    /// Whether they are known to be lacking. It only reads.
    pub(super) async fn lacks_death_headers(&self, snapshot: &Snapshot) -> bool {
        // The rescue queue is declared only where they are written, and no flag can be turned off.
        snapshot.version < Version::V4
            && !snapshot.queues.iter().any(|queue| queue.name == RESCUE_QUEUE)
            && self.known_headers().await == Headers::Lacking
    }

    /// Whether they are written. Where the flags do not tell, it lets a message die in a queue of
    /// its own in `vhost`. Later snapshots have the answer.
    pub async fn probe_death_headers(&self, vhost: &str) -> Result<bool, BrokerError> {
        if self.version().await? >= Version::V4 {
            return Ok(true);
        }
        let headers = match self.known_headers().await {
            Headers::Unknown => self.death_headers.set(self.probe(vhost).await?, LIFETIME),
            known => known,
        };
        Ok(headers == Headers::Written)
    }

    async fn known_headers(&self) -> Headers {
        #[derive(Deserialize)]
        struct Flag {
            name: String,
            state: String,
        }
        if let Some(known) = self.death_headers.get() {
            return known;
        }
        // No snapshot fails over this list, since a probe can still tell.
        let flags: Vec<Flag> = self.get(&["feature-flags"], &[]).await.unwrap_or_default();
        let (headers, lifetime) = match flags.iter().find(|flag| flag.name == FLAG) {
            Some(flag) if flag.state == "enabled" => (Headers::Written, LIFETIME),
            Some(_) => (Headers::Lacking, LISTED_OFF_LIFETIME),
            None => (Headers::Unknown, LIFETIME),
        };
        self.death_headers.set(headers, lifetime)
    }

    async fn probe(&self, vhost: &str) -> Result<Headers, BrokerError> {
        let name = format!("{RESERVED_PREFIX}probe.{:016x}", fastrand::u64(..));
        let dead_letter = self.reject_one_message(vhost, &name).await;
        for collection in ["queues", "exchanges"] {
            // What cannot be deleted now expires.
            let _ = self.delete(&[collection, vhost, &name], TO_PROBE).await;
        }
        let is_written = dead_letter?["properties"]["headers"]["x-last-death-reason"].is_string();
        Ok(if is_written { Headers::Written } else { Headers::Lacking })
    }

    /// Returns the dead letter. The queue `name` dead-letters to itself, through the exchange `name`.
    async fn reject_one_message(&self, vhost: &str, name: &str) -> Result<Value, BrokerError> {
        let arguments = json!({
            "x-queue-type": "classic", "x-expires": PROBE_EXPIRES_MS, "x-dead-letter-exchange": name,
        });
        let queue = json!({"durable": true, "auto_delete": true, "arguments": arguments});
        let exchange = json!({"type": "fanout", "durable": false, "auto_delete": true});
        self.submit(Method::PUT, &["queues", vhost, name], queue, TO_PROBE).await?;
        self.submit(Method::PUT, &["exchanges", vhost, name], exchange, TO_PROBE).await?;
        let binding = ["bindings", vhost, "e", name, "q", name];
        self.submit(Method::POST, &binding, json!({}), TO_PROBE).await?;
        let message = json!({"properties": {}, "routing_key": "", "payload": "", "payload_encoding": "string"});
        self.post::<Value>(&["exchanges", vhost, name, "publish"], message).await?;

        let reject = json!({"count": 1, "ackmode": "reject_requeue_false", "encoding": "auto"});
        for _ in 0..PROBE_POLLS {
            let got: Vec<Value> =
                self.post(&["queues", vhost, name, "get"], reject.clone()).await?;
            let has_died = |message: &Value| message["properties"]["headers"]["x-death"].is_array();
            if let Some(dead_letter) = got.into_iter().find(has_died) {
                return Ok(dead_letter);
            }
            sleep(PROBE_PAUSE).await;
        }
        Err(BrokerError::Invalid(format!(
            "it did not dead-letter a test message: have policies leave out the names that start \
             with {RESERVED_PREFIX:?}"
        )))
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: Value,
    ) -> Result<T, BrokerError> {
        let (method, body) = (Method::POST, Some(body));
        self.http.fetch(Call { method, path, query: &[], body, needs: TO_PROBE }).await
    }
}
