//! A client of the management API, and its writes.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    BrokerError, Endpoint, InvalidEndpoint, death_headers,
    http::{Call, Http, Observer},
};
use crate::{
    gate::CheckedWrite,
    model::{Binding, DestinationType, Object, Policy, Version, Write},
};

const VERSION_LIFETIME: Duration = Duration::from_secs(60);

const TO_READ: &str =
    "read this vhost: give it the policymaker or monitoring tag and a permission entry there";
const TO_WRITE: &str = "write policies: give it the policymaker tag";
const TO_DECLARE: &str = "declare it: give it configure, write and read permission on those names";

/// A client for one broker and user. Clones share their connections.
#[derive(Clone)]
pub struct Management {
    pub(super) http: Arc<Http>,
    version: Arc<Mutex<Option<(Version, Instant)>>>,
    pub(super) death_headers: Arc<death_headers::Cache>,
}

impl Management {
    pub fn new(endpoint: Endpoint) -> Result<Self, InvalidEndpoint> {
        Self::observed(endpoint, Box::new(|_, _| {}))
    }

    pub fn observed(endpoint: Endpoint, observer: Observer) -> Result<Self, InvalidEndpoint> {
        Ok(Self {
            http: Http::new(endpoint, observer)?.into(),
            version: Arc::default(),
            death_headers: Arc::default(),
        })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.http.endpoint
    }

    pub async fn version(&self) -> Result<Version, BrokerError> {
        #[derive(Deserialize)]
        struct Overview {
            rabbitmq_version: String,
        }
        let known = *self.version.lock().expect("no holder panics");
        if let Some((version, _)) = known.filter(|(_, read)| read.elapsed() < VERSION_LIFETIME) {
            return Ok(version);
        }
        let query = [("columns", "rabbitmq_version"), ("disable_stats", "true")];
        let overview = match self.get::<Overview>(&["overview"], &query).await {
            Err(BrokerError::NotFound) => None,
            other => Some(other?),
        };
        let version = overview.and_then(|overview| overview.rabbitmq_version.parse().ok());
        let version =
            version.ok_or_else(|| self.http.unreachable("is not there: check the path"))?;
        *self.version.lock().expect("no holder panics") = Some((version, Instant::now()));
        Ok(version)
    }

    /// The vhosts that the user can see.
    pub async fn vhosts(&self) -> Result<Vec<String>, BrokerError> {
        #[derive(Deserialize)]
        struct Vhost {
            name: String,
        }
        let query = [("columns", "name"), ("disable_stats", "true")];
        let vhosts: Vec<Vhost> = self.get(&["vhosts"], &query).await?;
        Ok(vhosts.into_iter().map(|vhost| vhost.name).collect())
    }

    /// The only way to change a policy or to delete an object, but for scratch vhosts and probes.
    pub async fn write(&self, checked: &CheckedWrite) -> Result<(), BrokerError> {
        let vhost = checked.vhost();
        match checked.write() {
            Write::PutPolicy(policy) => self.put_policy(vhost, policy).await,
            Write::DeletePolicy(name) => self.delete(&["policies", vhost, name], TO_WRITE).await,
            Write::DeleteExchange(name) => {
                self.delete(&["exchanges", vhost, name], TO_DECLARE).await
            }
            Write::DeleteQueue(name) => self.delete(&["queues", vhost, name], TO_DECLARE).await,
        }
    }

    pub(super) async fn put_policy(&self, vhost: &str, policy: &Policy) -> Result<(), BrokerError> {
        self.submit(Method::PUT, &["policies", vhost, &policy.name], json!(policy), TO_WRITE).await
    }

    /// The broker refuses to redeclare an object in another shape, so this replaces nothing.
    pub async fn declare(&self, vhost: &str, object: &Object) -> Result<(), BrokerError> {
        let (method, path, body) = match object {
            Object::Exchange(exchange) => (
                Method::PUT,
                vec!["exchanges", vhost, &exchange.name],
                json!({ "type": exchange.kind, "durable": true, "arguments": exchange.arguments }),
            ),
            Object::Queue(queue) => (
                Method::PUT,
                vec!["queues", vhost, &queue.name],
                json!({ "durable": true, "arguments": queue.arguments }),
            ),
            Object::Binding(binding) => (
                Method::POST,
                binding_path(vhost, binding),
                json!({ "routing_key": binding.routing_key, "arguments": binding.arguments }),
            ),
        };
        self.submit(method, &path, body, TO_DECLARE).await
    }

    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T, BrokerError> {
        self.http.fetch(Call { method: Method::GET, path, query, body: None, needs: TO_READ }).await
    }

    pub(super) async fn submit(
        &self,
        method: Method,
        path: &[&str],
        body: Value,
        needs: &'static str,
    ) -> Result<(), BrokerError> {
        let reply =
            self.http.send(Call { method, path, query: &[], body: Some(body), needs }).await?;
        // RabbitMQ answers a write with no body. A page in its place means that nothing was written.
        if reply.is_empty() {
            Ok(())
        } else {
            Err(self.http.unreachable("did not confirm a write"))
        }
    }

    pub(super) async fn delete(
        &self,
        path: &[&str],
        needs: &'static str,
    ) -> Result<(), BrokerError> {
        let call = Call { method: Method::DELETE, path, query: &[], body: None, needs };
        match self.http.send(call).await {
            Ok(_) | Err(BrokerError::NotFound) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn binding_path<'a>(vhost: &'a str, binding: &'a Binding) -> Vec<&'a str> {
    let kind = match binding.destination_type {
        DestinationType::Queue => "q",
        DestinationType::Exchange => "e",
    };
    vec!["bindings", vhost, "e", &binding.source, kind, &binding.destination]
}
