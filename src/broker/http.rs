//! Requests to an address that is a tenant's text: no redirects, and limits on time and size.

use std::{error::Error, sync::Arc, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Certificate, Identity, Method, StatusCode,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect,
};
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use super::{BrokerError, Endpoint, InvalidEndpoint};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A write makes the broker match every queue against every policy, which can take long. But one
/// whose reply is lost holds up its vhost, which should be right again within two intervals.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
pub const MAX_REPLY_BYTES: usize = 48 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const TO_ENTER: &str = "enter this vhost: give it a permission entry there";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Is told each request's method, and whether it succeeded.
pub type Observer = Box<dyn Fn(&str, bool) + Send + Sync>;

pub(super) struct Http {
    pub endpoint: Endpoint,
    client: reqwest::Client,
    observer: Observer,
    /// The endpoint's URL, under the name that its certificate has.
    root: Url,
}

/// One call to the management API.
pub(super) struct Call<'a> {
    pub method: Method,
    /// The segments after `/api/`, each of them plain text.
    pub path: &'a [&'a str],
    pub query: &'a [(&'a str, &'a str)],
    pub body: Option<Value>,
    /// Completes "the user may not …", with the fix.
    pub needs: &'static str,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
    reason: String,
}

impl Http {
    pub fn new(endpoint: Endpoint, observer: Observer) -> Result<Self, InvalidEndpoint> {
        let mut root = endpoint.url.clone();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("flowexp/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .pool_max_idle_per_host(4)
            // The broker closes an idle connection after five seconds, and no request may meet that.
            .pool_idle_timeout(Duration::from_secs(3));
        let tls = &endpoint.tls;
        if root.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        } else {
            if let Some(pem) = &tls.ca {
                let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok();
                let authorities = authorities.filter(|found| !found.is_empty());
                builder =
                    builder.tls_certs_only(authorities.ok_or(InvalidEndpoint::Pem("ca.crt"))?);
            }
            if let Some((certificate, key)) = &tls.identity {
                let identity = Identity::from_pem(
                    format!("{certificate}\n{}", key.expose_secret()).as_bytes(),
                );
                builder =
                    builder.identity(identity.or(Err(InvalidEndpoint::Pem("tls.crt or tls.key")))?);
            }
            if let Some(name) = &tls.server_name {
                let host = root.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
                root.set_host(Some(name)).or(Err(InvalidEndpoint::ServerName))?;
                root.domain().ok_or(InvalidEndpoint::ServerName)?;
                builder = builder.no_proxy().dns_resolver(Arc::new(AlwaysTo(host)));
            }
        }
        Ok(Self {
            client: builder.build().or(Err(InvalidEndpoint::Tls))?,
            observer,
            root,
            endpoint,
        })
    }

    pub async fn fetch<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, BrokerError> {
        // The decoder's own message would quote the reply.
        serde_json::from_slice(&self.send(call).await?)
            .map_err(|_| self.unreachable("sent a reply that is not RabbitMQ's: check the address"))
    }

    pub async fn send(&self, call: Call<'_>) -> Result<Vec<u8>, BrokerError> {
        let outcome = self.exchange(&call).await;
        (self.observer)(call.method.as_str(), outcome.is_ok());
        outcome
    }

    async fn exchange(&self, call: &Call<'_>) -> Result<Vec<u8>, BrokerError> {
        let timeout = if call.method == Method::GET { REQUEST_TIMEOUT } else { WRITE_TIMEOUT };
        let Endpoint { username, password, .. } = &self.endpoint;
        let mut request = (self.client.request(call.method.clone(), self.url(call.path)?))
            .query(call.query)
            .basic_auth(username, Some(password.expose_secret()))
            .timeout(timeout);
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        let mut reply = request.send().await.map_err(|error| self.transport(&error))?;
        let status = reply.status();
        tracing::trace!(method = %call.method, path = ?call.path, %status, "broker request");

        let limit = if status.is_success() { MAX_REPLY_BYTES } else { MAX_ERROR_BYTES };
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|error| self.transport(&error))? {
            if body.len() + chunk.len() > limit {
                return Err(self.unreachable(format!("sent a reply of more than {limit} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        if status.is_success() { Ok(body) } else { Err(self.refusal(call, status, &body)) }
    }

    fn url(&self, path: &[&str]) -> Result<Url, BrokerError> {
        let mut full = format!("{}/api", self.root.path().trim_end_matches('/'));
        for segment in path {
            if !is_addressable(segment) {
                return Err(BrokerError::Invalid(format!("{segment:?} cannot be part of a URL")));
            }
            full.push('/');
            full.extend(utf8_percent_encode(segment, ESCAPED));
        }
        let mut url = self.root.clone();
        url.set_path(&full);
        Ok(url)
    }

    fn refusal(&self, call: &Call, status: StatusCode, body: &[u8]) -> BrokerError {
        let user = self.endpoint.username.clone();
        let refusal: Option<Refusal> = serde_json::from_slice(body).ok();
        let refusal = refusal.as_ref().map(|said| (said.error.as_str(), said.reason.as_str()));
        match (status.as_u16(), refusal) {
            // RabbitMQ spells it with an s where the user is known, and never answers 403.
            (401, Some(("not_authorised", _))) => {
                BrokerError::Forbidden { user, action: call.needs }
            }
            (401, _) => BrokerError::BadCredentials { user },
            // From 4.2.9 and 4.3.3 a vhost is hidden from a user who has no permission in it.
            (404, Some(("not_found", "Not Found"))) => {
                BrokerError::Forbidden { user, action: TO_ENTER }
            }
            (404, Some(("Object Not Found", _) | ("not_found", "vhost_not_found"))) => {
                BrokerError::NotFound
            }
            (400, Some(("bad_request", reason))) | (404, Some(("not_found", reason)))
                if call.method != Method::GET =>
            {
                let words = reason.split_whitespace().take(60);
                BrokerError::Invalid(words.collect::<Vec<_>>().join(" "))
            }
            (300..400, _) => {
                self.unreachable("redirects, which is not followed: use the final address")
            }
            _ => self.unreachable(format!("answered {status}: check the address and the broker")),
        }
    }

    fn transport(&self, error: &reqwest::Error) -> BrokerError {
        let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
        self.unreachable(match causes.skip(1).last() {
            _ if error.is_timeout() => "did not answer in time".into(),
            Some(cause) if error.is_connect() => format!("cannot be reached: {cause}"),
            _ => {
                "broke off its reply: check the address, and whether it needs a client certificate"
                    .into()
            }
        })
    }

    pub fn unreachable(&self, problem: impl Into<String>) -> BrokerError {
        let address = self.endpoint.url.as_str().trim_end_matches('/').into();
        BrokerError::Unreachable { address, problem: problem.into() }
    }
}

/// However they are encoded, the others would address something else.
pub fn is_addressable(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
}

/// Connects to one host, whichever name the URL has.
struct AlwaysTo(String);

impl Resolve for AlwaysTo {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}
