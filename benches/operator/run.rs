//! flowexp at work on a stage, and what can be measured of it.

use std::time::{Duration, Instant};

use flowexp_lab::*;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    median, report,
    stage::{Stage, name, queue, until_ready},
    time,
};

const INTERVAL: Duration = Duration::from_secs(10);
pub const EDITS: usize = 15;

pub struct Run {
    pub stage: Stage,
    operator: Operator,
    took: Duration,
}

impl Run {
    pub async fn cold_start(label: &str, stage: Stage, connections: usize) -> Self {
        stage.create_flows(connections, &stage.vhost(0).broker().url()).await;
        let api = stage.api("flowexp.io", "FlowExpiration").await;
        let (took, operator) =
            until_ready(&api, stage.flows, async { stage.operator().start() }).await;
        let policies = stage.vhost(0).policies().await.len();
        report(
            &format!("{label}: flowexp, to all Ready"),
            format!("{} ({policies} policies per vhost)", time(took)),
        );
        Self { stage, operator, took }
    }

    /// The median time from an edit until its status says that it is in force.
    pub async fn edits(&self) -> Duration {
        let api = self.stage.api("flowexp.io", "FlowExpiration").await;
        sleep(Duration::from_secs(3)).await;
        let mut samples = Vec::new();
        for n in 0..EDITS {
            let flow = self.stage.namespace.flow(&name(n % self.stage.flows));
            let edit = flow.edit(json!({"messageTTL": format!("{}s", 1000 + n)}));
            samples.push(until_ready(&api, 1, edit).await.0);
            sleep(Duration::from_millis(200)).await;
        }
        median(samples)
    }

    pub async fn at_rest(&self, label: &str) {
        // Events are still on their way when the last flow turns Ready.
        sleep(INTERVAL + Duration::from_millis(self.stage.flows as u64 * 2)).await;
        let before = self.traffic().await;
        let share = share_of_a_core(self.operator.id()).await;
        let traffic = self.traffic().await;
        let reads = (traffic.reads - before.reads) / traffic.reconciles_since(&before);
        report(&format!("{label}: at rest, CPU"), format!("{share:.2}% of a core"));
        report(
            &format!("{label}: at rest, broker reads per vhost and interval"),
            format!("{reads:.1}"),
        );
        report(&format!("{label}: at rest, broker writes"), traffic.writes - before.writes);
        report(&format!("{label}: at rest, flows written"), traffic.flows_written_since(&before));
        let mib = |bytes| bytes as f64 / f64::from(1 << 20);
        let (now, peak) = (mib(self.operator.rss()), mib(self.operator.peak_rss()));
        report(&format!("{label}: resident memory"), format!("{now:.1} MiB (peak {peak:.1})"));
        let started = Instant::now();
        let page = self.operator.get("/metrics").await.expect("scrape").body;
        report(
            &format!("{label}: /metrics"),
            format!("{} ({} KiB)", time(started.elapsed()), page.len() >> 10),
        );
    }

    /// Ends the operator, to see what the broker spends without it.
    pub async fn polling_cost(&self, label: &str) {
        // A broker that has just started does not report it yet.
        let broker = eventually("the broker's process id", async || {
            let nodes = self.stage.vhost(0).broker().get(&["nodes"]).await;
            nodes[0]["os_pid"].as_str()?.parse().ok()
        })
        .await;
        let polled = share_of_a_core(broker).await;
        self.operator.kill().await;
        let alone = share_of_a_core(broker).await;
        let figure = format!("{polled:.1}% of a core, and {alone:.1}% with no operator");
        report(&format!("{label}: at rest, the broker's CPU"), figure);
    }

    pub async fn restart(&mut self, label: &str) {
        let before = self.traffic().await;
        self.operator.restart().await;
        sleep(INTERVAL).await;
        let after = self.traffic().await;
        let flows = after.flows_written_since(&before);
        report(
            &format!("{label}: restart, broker writes and flows written"),
            format!("{} and {flows}", after.writes),
        );
    }

    /// The longest of a few times from deleting a policy until it is back.
    pub async fn drift(&self) -> Duration {
        let (vhost, mut longest) = (self.stage.vhost(0), Duration::ZERO);
        for _ in 0..3 {
            let policy = vhost.policy_on(&queue(0)).await.expect("a policy");
            let policy = policy["name"].as_str().expect("a name");
            vhost.delete_policy(policy).await;
            let started = Instant::now();
            eventually("the policy is back", async || vhost.find("policies", policy).await).await;
            longest = longest.max(started.elapsed());
            sleep(Duration::from_millis(500)).await;
        }
        longest
    }

    async fn traffic(&self) -> Traffic {
        let page = self.operator.get("/metrics").await.expect("scrape").body;
        let sum = |matches: &dyn Fn(&str) -> bool| -> f64 {
            let values =
                page.lines().filter(|line| matches(line)).filter_map(|l| l.rsplit(' ').next());
            values.filter_map(|value| value.parse::<f64>().ok()).fold(0.0, |sum, value| sum + value)
        };
        let requests = |line: &str| line.starts_with("flowexp_broker_requests_total");
        let api = self.stage.api("flowexp.io", "FlowExpiration").await;
        let flows = api.list_metadata(&Default::default()).await.expect("list").items;
        Traffic {
            reads: sum(&|line| requests(line) && line.contains("\"GET\"")),
            writes: sum(&|line| requests(line) && !line.contains("\"GET\"")),
            reconciles: sum(&|line| line.starts_with("flowexp_reconcile_duration_seconds_count")),
            revisions: flows.into_iter().map(|flow| flow.metadata.resource_version).collect(),
        }
    }

    pub async fn end(self) -> Duration {
        self.operator.kill().await;
        self.stage.strike().await;
        self.took
    }
}

struct Traffic {
    reads: f64,
    writes: f64,
    reconciles: f64,
    revisions: Vec<Option<String>>,
}

impl Traffic {
    fn reconciles_since(&self, earlier: &Self) -> f64 {
        self.reconciles - earlier.reconciles
    }

    fn flows_written_since(&self, earlier: &Self) -> usize {
        self.revisions.iter().zip(&earlier.revisions).filter(|(now, then)| now != then).count()
    }
}

/// In percent, over three intervals.
async fn share_of_a_core(process: u32) -> f64 {
    let before = cpu(process);
    sleep(INTERVAL * 3).await;
    (cpu(process) - before).div_duration_f64(INTERVAL * 3) * 100.0
}

/// The time that a process has spent on a processor, all its threads together.
fn cpu(process: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).expect("read its stat");
    let fields = stat.rsplit(") ").next().expect("fields").split(' ').skip(11).take(2);
    Duration::from_millis(fields.map(|ticks| ticks.parse::<u64>().expect("ticks") * 10).sum())
}
