//! An HTTP proxy in front of a management API, which records requests and injects faults.

use std::{
    future::pending,
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{Html, IntoResponse, Redirect, Response},
};
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinHandle, time::sleep};

use crate::{Broker, eventually, http};

/// What the proxy does to a request.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Never answers, and never forwards.
    Stall,
    /// Forwards after a pause.
    Delay(Duration),
    /// Forwards, and never answers.
    LoseReply,
    /// Forwards, and closes the connection halfway through the reply's body.
    CutShort,
    /// Answers with this status and [`Fault::FOREIGN_TEXT`].
    Status(u16),
    /// Answers with this status and body, as a broker of another version would.
    Json(u16, Value),
    /// Answers 200 with a page that holds [`Fault::FOREIGN_TEXT`].
    Html,
    /// Answers 200 with an empty JSON list.
    EmptyList,
    /// Answers 307, to the request's path under this URL.
    Redirect(String),
    /// Answers 200 with a JSON list that never ends.
    Endless,
}

impl Fault {
    /// In the bodies that are not RabbitMQ's, to search for where they must not be echoed.
    pub const FOREIGN_TEXT: &str = "private-text-of-another-server";
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// The `Host` header, which shows where a client that uses this as `HTTP_PROXY` meant to go.
    pub host: String,
    /// Still escaped, and with its query.
    pub path: String,
    pub body: String,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !self.method.is_safe()
    }
}

const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

struct Shared {
    upstream: String,
    prefix: String,
    requests: Mutex<Vec<Request>>,
    rule: Mutex<Rule>,
    lost_replies: Mutex<usize>,
}

/// It runs on the runtime that started it, so a test that blocks its thread stalls it.
pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    server: JoinHandle<io::Result<()>>,
}

impl Proxy {
    pub async fn start(broker: &Broker) -> Self {
        Self::with_prefix(broker, "").await
    }

    /// Serves the API under `prefix`, such as `/rabbit`, and nowhere else.
    pub async fn with_prefix(broker: &Broker, prefix: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let shared = Arc::new(Shared {
            upstream: broker.url(),
            prefix: prefix.to_owned(),
            requests: Mutex::default(),
            rule: Mutex::new(Box::new(|_| None)),
            lost_replies: Mutex::default(),
        });
        let router = Router::new().fallback(handle).with_state(shared.clone());
        Self {
            url: format!("http://{address}{prefix}"),
            shared,
            server: tokio::spawn(axum::serve(listener, router).into_future()),
        }
    }

    /// What to use in place of [`Broker::url`].
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.requests).clone()
    }

    pub fn writes(&self) -> Vec<Request> {
        let mut requests = self.requests();
        requests.retain(Request::is_write);
        requests
    }

    /// Calls `rule` for each request from now on, before it is forwarded.
    pub fn intercept(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *lock(&self.shared.lost_replies) = 0;
        *lock(&self.shared.rule) = Box::new(rule);
    }

    /// Does this to every request from now on.
    pub fn fail(&self, fault: Fault) {
        self.intercept(move |_| Some(fault.clone()));
    }

    /// Forwards new requests again. Stalled ones stay stalled.
    pub fn heal(&self) {
        self.intercept(|_| None);
    }

    /// Lets `count` more writes reach the broker, loses the last one's reply, and stalls all else
    /// from then on. [`is_holding`](Self::is_holding) tells when that has happened.
    pub fn hold_after_writes(&self, mut count: usize) {
        self.intercept(move |request| {
            if count == 0 {
                return Some(Fault::Stall);
            }
            count -= usize::from(request.is_write());
            (count == 0).then_some(Fault::LoseReply)
        });
    }

    /// Whether, under the current rule, the broker has answered a request whose reply was lost.
    pub fn is_holding(&self) -> bool {
        *lock(&self.shared.lost_replies) > 0
    }

    /// Waits for `count` more requests whose path holds `text`.
    pub async fn await_requests(&self, count: usize, text: &str) {
        let seen = || {
            let requests = lock(&self.shared.requests);
            requests.iter().filter(|it| it.path.contains(text)).count()
        };
        let goal = seen() + count;
        let what = format!("{count} more requests for {text}");
        eventually(&what, async || seen() >= goal).await;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
        // Connections that are kept alive outlast the listener.
        self.fail(Fault::Status(502));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Result<Response, StatusCode> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let path = uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let request = Request { method, host: host.unwrap_or_default().into(), path, body };
    lock(&shared.requests).push(request.clone());
    let fault = lock(&shared.rule)(&request);
    let forwarded = forward(&shared, &request, headers);
    Ok(match fault {
        None => forwarded.await?.map(Body::from),
        Some(Fault::Stall) => pending().await,
        Some(Fault::Delay(pause)) => {
            sleep(pause).await;
            forwarded.await?.map(Body::from)
        }
        Some(Fault::LoseReply) => {
            forwarded.await?;
            *lock(&shared.lost_replies) += 1;
            pending().await
        }
        Some(Fault::CutShort) => forwarded.await?.map(first_half),
        Some(Fault::Status(status)) => {
            let status = StatusCode::from_u16(status).expect("an HTTP status");
            (status, Fault::FOREIGN_TEXT).into_response()
        }
        Some(Fault::Json(status, body)) => {
            let status = StatusCode::from_u16(status).expect("an HTTP status");
            (status, JSON, body.to_string()).into_response()
        }
        Some(Fault::Html) => Html(format!("<html>{}</html>", Fault::FOREIGN_TEXT)).into_response(),
        Some(Fault::EmptyList) => (JSON, "[]").into_response(),
        Some(Fault::Redirect(url)) => Redirect::temporary(&(url + &request.path)).into_response(),
        Some(Fault::Endless) => (JSON, endless()).into_response(),
    })
}

async fn forward(
    shared: &Shared,
    request: &Request,
    mut headers: HeaderMap,
) -> Result<Response<Bytes>, StatusCode> {
    let path = request.path.strip_prefix(&shared.prefix);
    let url = format!("{}{}", shared.upstream, path.ok_or(StatusCode::NOT_FOUND)?);
    headers.remove(header::HOST);
    let upstream = http::CLIENT.request(request.method.clone(), url);
    let exchange = async {
        let upstream = upstream.headers(headers).body(request.body.clone());
        let reply = upstream.send().await?;
        let mut head = Response::new(());
        *head.status_mut() = reply.status();
        *head.headers_mut() = reply.headers().clone();
        head.headers_mut().remove(header::TRANSFER_ENCODING);
        reply.bytes().await.map(|body| head.map(|()| body))
    };
    exchange.await.map_err(|_| StatusCode::BAD_GATEWAY)
}

fn first_half(body: Bytes) -> Body {
    let half = stream::iter([Ok(body.slice(..body.len() / 2))]);
    let cut = stream::once(async {
        // Gives the server the time to send the first half.
        sleep(Duration::from_millis(20)).await;
        Err(io::Error::other("cut short"))
    });
    Body::from_stream(half.chain(cut))
}

fn endless() -> Body {
    let filler = Bytes::from(" ".repeat(64 * 1024));
    let chunks = stream::iter([Bytes::from("[")]).chain(stream::repeat(filler));
    Body::from_stream(chunks.map(Ok::<_, io::Error>))
}
