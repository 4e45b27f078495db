//! Flows change and messages flow while everything else fails. docs/measurements.md has the method.

mod estate;
mod faults;
mod flows;
mod ledger;
mod report;
mod stage;
mod traffic;

use std::{
    iter::repeat_n,
    time::{Duration, Instant},
};

use fastrand::Rng;
use flowexp_lab::{Version, within};
use tokio::time::sleep;

use crate::experiment::parameter;
use faults::Fault;
use flows::Flows;
use report::{Footprint, Report};
use stage::{ELDER, Stage, open_sockets};
use traffic::Traffic;

/// Outlasts the three minutes after which a quorum queue tries its held dead letters again.
const LONGEST_WAIT: Duration = Duration::from_secs(200);

struct Campaign {
    traffic: Traffic,
    stage: Stage,
    flows: Flows,
    report: Report,
    rng: Rng,
    started: Instant,
    faults: u64,
    /// The flows not yet changed since all was last right. The fate of two changes would be a race.
    unchanged: Vec<usize>,
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_message_is_lost_through_anything_that_flowexp_does() {
    let version = if parameter("RABBITMQ", 4) == 3 { Version::V3 } else { Version::V4 };
    let (nodes, is_control) = (parameter("NODES", 0), parameter("CONTROL", 0) == 1);
    let mut campaign = Campaign::start(Stage::new(version, nodes as usize).await, is_control).await;
    let mix = match nodes {
        0 => faults::QUICK,
        _ if is_control => faults::CONTROL,
        _ => faults::FULL,
    };
    let mut deck = Vec::new();
    while campaign.faults < parameter("FAULTS", 8)
        || campaign.traffic.ledger().confirmed() < parameter("MESSAGES", 1000) as usize
    {
        if deck.is_empty() {
            deck.extend(mix.iter().flat_map(|&(fault, count)| repeat_n(fault, count)));
            campaign.rng.shuffle(&mut deck);
        }
        campaign.suffer(deck.pop().unwrap()).await;
    }
    campaign.finish().await;
}

impl Campaign {
    async fn start(mut stage: Stage, is_control: bool) -> Self {
        let mut rng = Rng::with_seed(parameter("SEED", 0));
        let seconds = parameter("INTERVAL", 1);
        estate::declare(&stage.vhosts).await;
        let mut flows = Flows::new(&stage.namespace, stage.vhost().name());
        if is_control {
            flows.write_policies(stage.vhost(), &mut rng).await;
        } else {
            stage.start_replicas(&format!("{seconds}s")).await;
            for position in flows.shuffled(&mut rng) {
                flows.change(position, &mut rng).await;
            }
        }
        let mut campaign = Self {
            traffic: Traffic::start(&stage.vhosts),
            report: Report { interval: Duration::from_secs(seconds), ..Report::default() },
            started: Instant::now(),
            faults: 0,
            unchanged: Vec::new(),
            stage,
            flows,
            rng,
        };
        campaign.settle().await;
        campaign
    }

    /// Changes a flow or two, and leaves the operator just the time to be in the middle of it.
    async fn churn(&mut self) {
        if self.stage.replicas.is_empty() {
            return sleep(Duration::from_secs(3)).await;
        }
        for _ in 0..self.rng.usize(1..=2) {
            let position = self.unchanged.pop().expect("more flows than changes");
            self.flows.change(position, &mut self.rng).await;
        }
        sleep(Duration::from_millis(self.rng.u64(..150))).await;
    }

    /// Waits until every flow is right.
    async fn settle(&mut self) {
        let check = || self.flows.check(self.stage.vhost());
        within(LONGEST_WAIT, "every flow is right", check).await;
        self.unchanged = self.flows.shuffled(&mut self.rng);
    }

    async fn recover(&mut self, fault: Fault, since: Instant) {
        self.settle().await;
        let (time, at) = (since.elapsed(), self.started.elapsed());
        self.report.note(&format!("{fault:?}"), time);
        self.faults += 1;
        println!("{at:>7.1?}: fault {}, {fault:?}, right after {time:.1?}", self.faults);

        if let Some(elder) = self.stage.replicas.get(ELDER)
            && self.stage.leader().await.0 == ELDER
        {
            let (resident_bytes, sockets) = (elder.rss(), open_sockets(elder));
            self.report.footprints.push(Footprint { at, resident_bytes, sockets });
        }
    }

    async fn finish(mut self) {
        let (length, stopped) = (self.started.elapsed(), Instant::now());
        self.traffic.stop_publishing().await;
        let mut losses = self.traffic.ledger().losses();
        let is_excused = |loss: &ledger::Loss| loss.lapse.is_some();
        // The slowest consumer comes every four seconds.
        while !(losses.iter().all(is_excused) && stopped.elapsed() > Duration::from_secs(5))
            && stopped.elapsed() < LONGEST_WAIT
        {
            sleep(Duration::from_millis(500)).await;
            losses = self.traffic.ledger().losses();
        }
        println!("{} faults and {} changes in {length:.0?}", self.faults, self.flows.changes);
        println!("{}\n{}", self.traffic.ledger().tally(), self.report);

        losses.retain(|loss| !is_excused(loss));
        let mut when: Vec<_> = losses
            .iter()
            .map(|it| (it.queue.name, (it.published - self.started).as_secs()))
            .collect();
        when.dedup();
        assert!(when.is_empty(), "lost from these queues, published in these seconds: {when:?}");
        for replica in &self.stage.replicas {
            assert!(replica.exit_status().is_none(), "a replica ended by itself");
        }
    }
}
