//! Watches the flows, sorts them by vhost, and keeps one worker running for each vhost.

use std::{
    collections::{BTreeSet, HashMap},
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
};

use futures::{FutureExt, StreamExt, stream};
use kube::{
    Api,
    core::DeserializeGuard,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{
    connection::BrokerConnection,
    context::Context,
    vhost::Vhost,
    vhost_flows::{VhostFlows, VhostKey, slim},
    worker::Worker,
};
use crate::{
    api::{ConnectionRef, FlowExpiration},
    plan::FlowId,
};

/// Small pages keep the start's peak of memory low.
const PAGE_SIZE: u32 = 100;

/// One namespace, or all of them.
type Scope<'a> = Option<&'a str>;

struct Dispatcher<'a> {
    context: &'a Arc<Context>,
    vhosts: HashMap<VhostKey, Arc<VhostFlows>>,
    connections: HashMap<ConnectionRef, Weak<BrokerConnection>>,
    workers: JoinSet<VhostKey>,
    /// Lists under way. A worker must never see half of one.
    listing: HashMap<Scope<'a>, Vec<FlowExpiration>>,
    unlisted: BTreeSet<Scope<'a>>,
}

/// Never returns. Dropping it stops all workers.
pub async fn dispatch(context: &Arc<Context>) {
    let mut scopes: BTreeSet<_> =
        context.options.namespaces.iter().map(|n| Some(n.as_str())).collect();
    if scopes.is_empty() {
        scopes.insert(None);
    }
    let mut events = stream::select_all(scopes.iter().map(|&scope| {
        let client = context.client.clone();
        let api = scope.map_or(Api::all(client.clone()), |name| Api::namespaced(client, name));
        let events = watcher(api, watcher::Config::default().page_size(PAGE_SIZE));
        events.backoff(Retry).map(move |event| (scope, event)).boxed()
    }));
    let (vhosts, connections, workers, listing) = Default::default();
    let mut dispatcher =
        Dispatcher { context, vhosts, connections, workers, listing, unlisted: scopes };
    loop {
        tokio::select! {
            Some((scope, event)) = events.next() => match event {
                Ok(event) => dispatcher.handle(scope, event),
                Err(error) => tracing::warn!(%error, "cannot watch flows; is the CRD installed?"),
            },
            Some(Ok(key)) = dispatcher.workers.join_next() => dispatcher.retire(key),
        }
    }
}

impl<'a> Dispatcher<'a> {
    fn handle(&mut self, scope: Scope<'a>, event: Event<DeserializeGuard<FlowExpiration>>) {
        match event {
            Event::Init => drop(self.listing.insert(scope, Vec::new())),
            Event::InitApply(flow) => {
                self.listing.entry(scope).or_default().extend(readable(flow).map(slim));
            }
            Event::InitDone => self.finish_list(scope),
            Event::Apply(flow) => readable(flow).into_iter().for_each(|flow| self.observe(flow)),
            Event::Delete(flow) => {
                let id = id_of(&flow);
                self.vhosts.values().for_each(|flows| flows.forget(&id));
            }
        }
    }

    fn finish_list(&mut self, scope: Scope<'a>) {
        // Workers share this thread, so none runs between forgetting and observing.
        self.vhosts.values().for_each(|flows| flows.forget_all(scope));
        for flow in self.listing.remove(&scope).unwrap_or_default() {
            self.observe(flow);
        }
        if self.unlisted.remove(&scope) && self.unlisted.is_empty() {
            tracing::info!(vhosts = self.vhosts.len(), "listed all flows");
            self.context.readiness.set();
            self.vhosts.clone().into_iter().for_each(|(key, flows)| self.start(key, flows));
        }
    }

    fn observe(&mut self, flow: FlowExpiration) {
        let key = VhostKey::of(&flow);
        let is_new = !self.vhosts.contains_key(&key);
        let flows = self.vhosts.entry(key.clone()).or_default().clone();
        flows.observe(flow);
        if is_new && self.unlisted.is_empty() {
            self.start(key, flows);
        }
    }

    fn start(&mut self, key: VhostKey, flows: Arc<VhostFlows>) {
        let known = self.connections.entry(key.connection.clone()).or_default();
        let connection = known.upgrade().unwrap_or_else(|| {
            BrokerConnection::new(key.connection.clone(), &self.context.metrics)
        });
        *known = Arc::downgrade(&connection);
        let span = tracing::info_span!("vhost", connection = %key.connection, vhost = ?key.vhost);
        let worker = Worker::new(Vhost::new(self.context.clone(), key.clone(), flows, connection));
        let pause = self.context.options.interval;
        let working = async move {
            // A panic ends this vhost's worker and no other. It is started again, with no memory.
            if AssertUnwindSafe(worker.run()).catch_unwind().await.is_err() {
                tracing::error!("the worker has failed, and starts again");
                tokio::time::sleep(pause).await;
            }
            key
        };
        self.workers.spawn(working.instrument(span));
    }

    fn retire(&mut self, key: VhostKey) {
        match self.vhosts.get(&key).cloned() {
            // A flow came just as the worker was leaving.
            Some(flows) if !flows.is_empty() => self.start(key, flows),
            _ => drop(self.vhosts.remove(&key)),
        }
        self.connections.retain(|_, connection| connection.strong_count() > 0);
    }
}

/// A flow that cannot be read is left alone, and its policies with it.
fn readable(flow: DeserializeGuard<FlowExpiration>) -> Option<FlowExpiration> {
    let id = id_of(&flow);
    flow.0.inspect_err(|error| tracing::error!(flow = %id, %error, "cannot read this flow")).ok()
}

fn id_of(flow: &DeserializeGuard<FlowExpiration>) -> FlowId {
    use kube::ResourceExt;
    FlowId::new(&flow.namespace().unwrap_or_default(), &flow.name_any())
}

/// One to three seconds. kube's default grows to a minute, which edits would then have to wait.
struct Retry;

impl Iterator for Retry {
    type Item = std::time::Duration;

    fn next(&mut self) -> Option<Self::Item> {
        Some(std::time::Duration::from_millis(fastrand::u64(1000..3000)))
    }
}

impl kube::runtime::utils::Backoff for Retry {
    fn reset(&mut self) {}
}
