//! What goes wrong, and how it is put right again.

use std::time::{Duration, Instant};

use flowexp_lab::{Fault as Http, Signal, eventually};
use serde_json::json;
use tokio::time::sleep;

use super::{
    Campaign,
    estate::{DEAD_LETTERS, FRAGILE, Group, QUEUES},
    ledger::Lapse,
    stage::ELDER,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    ManagementErrors,
    ManagementGarbled,
    ManagementFlaky,
    ManagementSlow,
    ManagementStalled,
    WriteUnanswered,
    PolicyEdited,
    PolicyDeleted,
    RouteStripped,
    RouteUnbound,
    LeaderPaused,
    LeaderStopped,
    /// Killed or, if it is the elder, frozen until the other has taken over.
    LeaderKilled,
    LeaderFrozen,
    NodeStopped,
    NodeKilled,
    ApiServerKilled,
}

use Fault::*;

/// One of each of the faults that are over in a second or two.
pub const QUICK: &[(Fault, usize)] = &[
    (ManagementErrors, 1),
    (ManagementGarbled, 1),
    (ManagementFlaky, 1),
    (PolicyEdited, 1),
    (PolicyDeleted, 1),
    (RouteStripped, 1),
    (RouteUnbound, 1),
    (LeaderPaused, 1),
];

/// Forty faults, dealt in random order and then again.
pub const FULL: &[(Fault, usize)] = &[
    (ManagementErrors, 5),
    (ManagementGarbled, 4),
    (ManagementFlaky, 5),
    (ManagementSlow, 2),
    (ManagementStalled, 1),
    (WriteUnanswered, 1),
    (PolicyEdited, 6),
    (PolicyDeleted, 5),
    (RouteStripped, 1),
    (RouteUnbound, 2),
    (LeaderPaused, 1),
    (LeaderStopped, 1),
    (LeaderKilled, 3),
    (NodeStopped, 1),
    (NodeKilled, 1),
    (ApiServerKilled, 1),
];

/// All that can happen to a broker with no operator.
pub const CONTROL: &[(Fault, usize)] = &[(NodeStopped, 1), (NodeKilled, 1)];

impl Campaign {
    /// Changes flows under `fault`, ends it, and times the recovery.
    pub async fn suffer(&mut self, fault: Fault) {
        match fault {
            ManagementErrors => {
                let status = self.rng.choice([401, 404, 429, 500, 502, 503]).unwrap();
                self.fail_management(fault, 100, Http::Status(status)).await;
            }
            ManagementGarbled => {
                let garbled = self.rng.choice([Http::Html, Http::CutShort]).unwrap();
                self.fail_management(fault, 100, garbled).await;
            }
            ManagementFlaky => self.fail_management(fault, 15, Http::Status(500)).await,
            ManagementSlow => {
                self.fail_management(fault, 100, Http::Delay(Duration::from_millis(300))).await;
            }
            ManagementStalled => self.fail_management(fault, 100, Http::Stall).await,
            WriteUnanswered => self.fail_management(fault, 100, Http::LoseReply).await,
            PolicyEdited | PolicyDeleted | RouteStripped => self.tamper(fault).await,
            RouteUnbound => self.unbind().await,
            LeaderPaused | LeaderStopped | LeaderKilled | LeaderFrozen => self.depose(fault).await,
            NodeStopped | NodeKilled => self.restart_node(fault).await,
            ApiServerKilled => {
                self.churn().await;
                self.stage.api_server.as_mut().expect("a private API server").restart().await;
                self.recover(fault, Instant::now()).await;
            }
        }
    }

    async fn fail_management(&mut self, fault: Fault, percent: u8, http: Http) {
        let mut rng = self.rng.fork();
        self.churn().await;
        self.stage.proxy.intercept(move |request| {
            let is_hit =
                rng.u8(..100) < percent && (fault != WriteUnanswered || request.is_write());
            is_hit.then(|| http.clone())
        });
        self.churn().await;
        self.linger().await;
        self.stage.proxy.heal();
        self.recover(fault, Instant::now()).await;
    }

    async fn tamper(&mut self, fault: Fault) {
        let mut victims = Vec::from(QUEUES);
        victims.retain(|queue| match (fault, queue.group) {
            _ if !self.flows.governs(*queue) => false,
            (PolicyEdited, _) | (PolicyDeleted, Group::Based) | (_, Group::Exposed) => true,
            _ => false,
        });
        let Some(victim) = self.rng.choice(victims) else { return self.churn_alone().await };
        let (vhost, since) = (self.stage.vhost(), Instant::now());
        let mut policy = vhost.policy_on(victim.name).await.expect("a flow's policy");
        let name = policy["name"].as_str().unwrap().to_owned();
        let definition = policy["definition"].as_object_mut().unwrap();
        match fault {
            RouteStripped => {
                definition.remove("dead-letter-exchange");
                definition.insert("message-ttl".into(), json!(100));
            }
            _ => drop(definition.insert("message-ttl".into(), json!(3_600_000))),
        }
        match fault {
            PolicyDeleted => vhost.delete_policy(&name).await,
            _ => vhost.put("policies", &name, policy).await,
        }
        // A change would set off a reconcile at once, and hide how long drift goes unnoticed.
        if self.rng.bool() {
            self.churn().await;
        }
        self.recover(fault, since).await;
        if fault != PolicyEdited && victim.group == Group::Exposed {
            self.traffic.ledger().lapse(Lapse::RouteBroken, since);
        }
    }

    /// No lapse is noted: the net must catch whatever dies meanwhile.
    async fn unbind(&mut self) {
        self.stage.vhost().unbind(FRAGILE, DEAD_LETTERS).await;
        self.linger().await;
        self.churn().await;
        self.linger().await;
        self.stage.vhost().bind(FRAGILE, DEAD_LETTERS, "").await;
        self.recover(RouteUnbound, Instant::now()).await;
    }

    async fn depose(&mut self, fault: Fault) {
        let (leader, identity) = self.stage.leader().await;
        let (fault, signal) = match fault {
            LeaderStopped if leader != ELDER => (fault, Signal::Term),
            LeaderKilled if leader != ELDER => (fault, Signal::Kill),
            LeaderKilled => (LeaderFrozen, Signal::Stop),
            _ => (LeaderPaused, Signal::Stop),
        };
        self.churn().await;
        let mut since = Instant::now();
        self.stage.replicas[leader].signal(signal);
        self.churn().await;
        if fault == LeaderPaused {
            self.linger().await;
            self.stage.replicas[leader].signal(Signal::Cont);
            since = Instant::now();
        } else {
            if fault != LeaderFrozen {
                self.stage.replicas[leader].ended().await;
                self.stage.replicas[leader].restart().await;
            }
            eventually("another leads", async || self.stage.leader().await.1 != identity).await;
        }
        self.recover(fault, since).await;
        if fault == LeaderFrozen {
            // It wakes in the middle of a plan that is out of date.
            self.stage.replicas[leader].signal(Signal::Cont);
            self.linger().await;
            self.settle().await;
        }
    }

    async fn restart_node(&mut self, fault: Fault) {
        self.churn().await;
        let (node, since) = (self.rng.usize(..self.stage.nodes.len()), Instant::now());
        match fault {
            NodeKilled => self.stage.nodes[node].kill().await,
            _ => self.stage.nodes[node].stop().await,
        }
        self.churn().await;
        self.stage.nodes[node].restart().await;
        self.traffic.ledger().lapse(Lapse::NodeDown, since);
        self.recover(fault, Instant::now()).await;
    }

    async fn churn_alone(&mut self) {
        self.churn().await;
        self.settle().await;
    }

    async fn linger(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(500..2000))).await;
    }
}
