//! Prometheus metrics. Series are per flow, vhost and connection, never per queue.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::{
        MetricType,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::plan::{FlowId, Load};

/// One flow, as of its last reconcile.
pub struct FlowSample {
    pub id: FlowId,
    pub ready: bool,
    pub reason: String,
    pub queues: Option<i64>,
    pub drift_repairs: u64,
    /// `None` while its broker cannot be read.
    pub load: Option<Load>,
}

#[derive(Default)]
struct ConnectionSample {
    name: String,
    up: Option<bool>,
    /// By method and success.
    requests: BTreeMap<(String, bool), u64>,
    /// By vhost.
    flows: BTreeMap<String, Vec<FlowSample>>,
}

/// The series of one connection and its flows. They go when the last clone does.
#[derive(Clone)]
pub struct ConnectionMetrics(Arc<Mutex<ConnectionSample>>);

impl ConnectionMetrics {
    pub fn set_up(&self, up: bool) {
        lock(&self.0).up = Some(up);
    }

    pub fn count_request(&self, method: &str, ok: bool) {
        *lock(&self.0).requests.entry((method.into(), ok)).or_default() += 1;
    }

    pub fn set_flows(&self, vhost: &str, flows: Vec<FlowSample>) {
        let all = &mut lock(&self.0).flows;
        if flows.is_empty() {
            all.remove(vhost)
        } else {
            all.insert(vhost.into(), flows)
        };
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Registry>,
    connections: Connections,
    reconciles: Histogram,
    leader: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        let reconciles = Histogram::new(exponential_buckets(0.005, 2.0, 14));
        let (leader, connections) = (Gauge::default(), Connections::default());
        let mut registry = Registry::default();
        let help = "How long reconciling one vhost took";
        registry.register_with_unit(
            "flowexp_reconcile_duration",
            help,
            Unit::Seconds,
            reconciles.clone(),
        );
        registry.register(
            "flowexp_leader",
            "Whether this replica is the one that writes",
            leader.clone(),
        );
        registry.register_collector(Box::new(connections.clone()));
        Self { registry: registry.into(), connections, reconciles, leader }
    }
}

impl Metrics {
    pub fn connection(&self, name: String) -> ConnectionMetrics {
        let sample = Arc::new(Mutex::new(ConnectionSample { name, ..ConnectionSample::default() }));
        let mut all = lock(&self.connections.0);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&sample));
        ConnectionMetrics(sample)
    }

    pub fn reconciled(&self, took: Duration) {
        self.reconciles.observe(took.as_secs_f64());
    }

    pub fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).map(|()| page)
    }
}

type Reading = fn(&Load) -> Option<f64>;

const LOAD_GAUGES: [(&str, &str, Reading); 9] = [
    ("broken_routes", "Queues whose dead letters have no route", |l| Some(l.broken_routes as f64)),
    ("backlog_messages", "Ready messages in the fullest queue", |l| Some(l.messages as f64)),
    ("backlog_bytes", "Ready bytes in the fullest queue", |l| Some(l.bytes? as f64)),
    ("limit_messages", "The limit of messages in force", |l| Some(l.limit?.messages? as f64)),
    ("limit_bytes", "The limit of bytes in force", |l| Some(l.limit?.bytes? as f64)),
    ("limit_usage_ratio", "The highest share of its limit that a queue has reached", |l| l.usage),
    ("message_ttl_seconds", "The TTL in force", |l| Some(Duration::from(l.ttl?).as_secs_f64())),
    ("dead_letter_queue_messages", "Messages in the dead-letter queues", |l| {
        Some(l.dead_letters? as f64)
    }),
    ("held_dead_letters", "Dead letters that at-least-once still holds", |l| Some(l.held as f64)),
];

#[derive(Clone, Default)]
struct Connections(Arc<Mutex<Vec<Weak<Mutex<ConnectionSample>>>>>);

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connections")
    }
}

impl Collector for Connections {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let live: Vec<_> = lock(&self.0).iter().filter_map(Weak::upgrade).collect();
        let connections: Vec<_> = live.iter().map(|c| lock(c)).collect();
        let mut page = Page(encoder);

        let up = connections
            .iter()
            .filter_map(|c| Some((vec![("connection", c.name.as_str())], c.up?.into())));
        page.family(
            "broker_up",
            "Whether the management API answered last time",
            MetricType::Gauge,
            up,
        )?;
        let requests = connections.iter().flat_map(|c| {
            c.requests.iter().map(|((method, ok), count)| {
                let outcome = if *ok { "ok" } else { "error" };
                (
                    vec![("connection", c.name.as_str()), ("method", method), ("outcome", outcome)],
                    *count as f64,
                )
            })
        });
        page.family(
            "broker_requests",
            "Requests to the management API",
            MetricType::Counter,
            requests,
        )?;

        let vhosts = || {
            connections
                .iter()
                .flat_map(|c| c.flows.iter().map(move |(vhost, flows)| (c, vhost, flows)))
        };
        let flows = || vhosts().flat_map(|(.., flows)| flows);
        let info = vhosts().flat_map(|(c, vhost, flows)| {
            flows.iter().map(|f| (labels(f, &[("vhost", vhost), ("connection", &c.name)]), 1.0))
        });
        page.family("flow_info", "Where the flow applies", MetricType::Gauge, info)?;
        let ready = flows().map(|f| (labels(f, &[("reason", &f.reason)]), f.ready.into()));
        page.family("flow_ready", "Whether the flow is Ready, and why", MetricType::Gauge, ready)?;
        let queues = flows().filter_map(|f| Some((labels(f, &[]), f.queues? as f64)));
        page.family("flow_queues", "Queues that the flow takes", MetricType::Gauge, queues)?;
        let repairs = flows().map(|f| (labels(f, &[]), f.drift_repairs as f64));
        page.family(
            "flow_drift_repairs",
            "Times that its policy was restored",
            MetricType::Counter,
            repairs,
        )?;
        let states = flows().filter_map(|f| Some((f, f.load.as_ref()?.state)));
        let states: Vec<_> = states
            .map(|(f, state)| (f, state.map_or("Normal".into(), |it| it.to_string())))
            .collect();
        let states = states.iter().map(|(f, state)| (labels(f, &[("state", state)]), 1.0));
        let help = "How the broker's settings depart from the spec";
        page.family("flow_state", help, MetricType::Gauge, states)?;
        let rescued = vhosts().filter_map(|(c, vhost, flows)| {
            let count = flows.iter().find_map(|f| f.load.as_ref()?.rescued)?;
            Some((vec![("connection", c.name.as_str()), ("vhost", vhost)], count as f64))
        });
        let help = "Dead letters that had no route, in the vhost's rescue queue";
        page.family("rescue_queue_messages", help, MetricType::Gauge, rescued)?;
        for (name, help, read) in LOAD_GAUGES {
            let series = flows().filter_map(|f| Some((labels(f, &[]), read(f.load.as_ref()?)?)));
            page.family(&format!("flow_{name}"), help, MetricType::Gauge, series)?;
        }
        Ok(())
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

/// Not `namespace`, which Prometheus sets to the operator's own.
fn labels<'a>(flow: &'a FlowSample, more: &[(&'static str, &'a str)]) -> Labels<'a> {
    [&[("flow_namespace", flow.id.namespace.as_str()), ("flow", &flow.id.name)], more].concat()
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn family<'a>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl Iterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let name = format!("flowexp_{name}");
        let mut family = self.0.encode_descriptor(&name, help, None, kind)?;
        for (labels, value) in series {
            let mut series = family.encode_family(&labels)?;
            match kind {
                MetricType::Counter => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                _ => series.encode_gauge(&value)?,
            }
        }
        Ok(())
    }
}
