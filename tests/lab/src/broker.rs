//! A running broker: its addresses, its management API, its vhosts and users.

use std::net::Ipv4Addr;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::{BrokerOptions, Reply, Version, Vhost, free_port, http, unique};

/// The way to a broker. [`Broker::shared`] and [`PrivateBroker`](crate::PrivateBroker) start one.
#[derive(Clone, Debug)]
pub struct Broker {
    pub(crate) version: Version,
    path_prefix: &'static str,
    pub(crate) ports: Ports,
}

#[derive(Clone, Debug)]
pub(crate) struct Ports {
    pub amqp: u16,
    pub amqps: u16,
    pub http: u16,
    pub https: u16,
    pub prometheus: u16,
}

#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub password: String,
}

impl User {
    /// The keys of a connection Secret that logs in as this user at `uri`.
    pub fn secret(&self, uri: &str) -> Value {
        json!({"uri": uri, "username": self.name, "password": self.password})
    }
}

/// The patterns of what a user may do in a vhost.
#[derive(Clone, Copy, Debug)]
pub struct Permissions<'a> {
    pub configure: &'a str,
    pub write: &'a str,
    pub read: &'a str,
}

impl Permissions<'_> {
    pub const ALL: Self = Self { configure: ".*", write: ".*", read: ".*" };
    /// An entry that opens the vhost in the management API, and no queue or exchange.
    pub const NONE: Self = Self { configure: "", write: "", read: "" };
}

impl Broker {
    pub(crate) fn on_free_ports(options: &BrokerOptions) -> Self {
        Self {
            version: options.version,
            path_prefix: options.path_prefix,
            ports: Ports {
                amqp: free_port(),
                amqps: free_port(),
                http: free_port(),
                https: free_port(),
                prometheus: free_port(),
            },
        }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// The administrator, who has all rights in every vhost made here.
    pub fn admin(&self) -> User {
        User { name: "lab".into(), password: "lab-admin-password".into() }
    }

    /// The management API, without `/api` and without credentials.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.ports.http, self.path_prefix)
    }

    /// The same over TLS, with a certificate from [`Authority::lab`](crate::Authority::lab).
    pub fn tls_url(&self) -> String {
        format!("https://127.0.0.1:{}{}", self.ports.https, self.path_prefix)
    }

    /// Without credentials or a vhost.
    pub fn amqp_url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.ports.amqp)
    }

    pub fn amqps_url(&self) -> String {
        format!("amqps://127.0.0.1:{}", self.ports.amqps)
    }

    pub fn prometheus_port(&self) -> u16 {
        self.ports.prometheus
    }

    /// A new vhost whose name starts with `label`.
    pub async fn vhost(&self, label: &str) -> Vhost {
        self.vhost_named(&unique(label)).await
    }

    /// The vhost of exactly this name, created if it is missing.
    pub async fn vhost_named(&self, name: &str) -> Vhost {
        self.put(&["vhosts", name], json!({})).await;
        let vhost = Vhost::new(self.clone(), name);
        vhost.permit(&self.admin(), Permissions::ALL).await;
        vhost
    }

    /// A new user with comma-separated `tags`, and no vhost until [`Vhost::permit`].
    pub async fn user(&self, tags: &str) -> User {
        let user =
            User { name: unique("user"), password: format!("password-{:016x}", fastrand::u64(..)) };
        let body = json!({"password": user.password, "tags": tags});
        self.put(&["users", &user.name], body).await;
        user
    }

    /// GETs `/api/` and the segments of `path`, each of which is escaped.
    pub async fn get(&self, path: &[&str]) -> Value {
        self.call(Method::GET, path, Value::Null).await.json()
    }

    pub async fn put(&self, path: &[&str], body: Value) {
        self.call(Method::PUT, path, body).await.json();
    }

    pub async fn delete(&self, path: &[&str]) {
        self.call(Method::DELETE, path, Value::Null).await.json();
    }

    /// Any request as the administrator, whatever its status. `null` stands for no body.
    pub async fn call(&self, method: Method, path: &[&str], body: Value) -> Reply {
        let mut request = self.request(method, path);
        if !body.is_null() {
            request = request.json(&body);
        }
        http::send(request).await.expect("reach the broker")
    }

    /// Enables every stable feature flag, as a newer release demands of the data that it takes over.
    pub(crate) async fn enable_feature_flags(&self) {
        for flag in http::elements(&self.get(&["feature-flags"]).await) {
            if flag["state"] == "disabled" && flag["stability"] == "stable" {
                let name = flag["name"].as_str().expect("a flag's name");
                self.put(&["feature-flags", name, "enable"], json!({})).await;
            }
        }
    }

    pub(crate) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let segments: Vec<_> = path.iter().map(|segment| http::escape(segment)).collect();
        let url = format!("{}/api/{}", self.url(), segments.join("/"));
        let User { name, password } = self.admin();
        let request = http::CLIENT.request(method, url);
        request.basic_auth(name, Some(password))
    }

    pub(crate) fn current_queues(&self, vhost: &str) -> RequestBuilder {
        let request = self.request(Method::GET, &["queues", vhost]);
        request.query(&[("disable_stats", true), ("enable_queue_totals", true)])
    }

    pub(crate) async fn is_up(&self) -> bool {
        for port in [self.ports.amqp, self.ports.amqps] {
            let address = (Ipv4Addr::LOCALHOST, port);
            if TcpStream::connect(address).await.is_err() {
                return false;
            }
        }
        // RabbitMQ 3.13 leaves its queues out of this listing until it has finished booting.
        let probe = ["queues", "/", "lab-probe"];
        let declare = self.request(Method::PUT, &probe).json(&json!({"durable": true}));
        let is_listed = |reply: Reply| reply.body.contains("lab-probe");
        http::succeeds(declare).await
            && http::send(self.current_queues("/")).await.is_ok_and(is_listed)
            && http::succeeds(self.request(Method::DELETE, &probe)).await
    }
}
