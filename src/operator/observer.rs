//! Looking at a vhost: a snapshot, and a plan made from it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::timeout;

use super::{outcome::Failure, vhost::Vhost};
use crate::{
    broker::{Detail, Management},
    model::{Reason, Scope, Snapshot},
    plan::{self, Flow, Plan, Rejections, Request, Timers, Urgent},
};

/// How long writes may go on before their proofs need a fresh snapshot, unless looking is so slow
/// that it would take more than a part in `LOOKS_APART` of the time.
const TRUST: Duration = Duration::from_secs(2);
const LOOKS_APART: u32 = 10;
/// Listing this many every ten seconds takes a fortieth of a core from the broker.
const MANY_BINDINGS: usize = 10_000;
/// After this a plan goes ahead beside the slow ones of other vhosts.
const LONGEST_WAIT_TO_PLAN: Duration = Duration::from_millis(500);

pub struct Look<T> {
    pub plan: T,
    pub snapshot: Arc<Snapshot>,
    pub started: Instant,
    /// When the snapshot is too old to write by.
    pub trusted_until: Instant,
}

pub struct Observer {
    vhost: Arc<Vhost>,
    timers: Timers,
    /// The bindings to read next.
    scope: Scope,
    wants_statistics: bool,
    /// When the last look began, whether or not it succeeded.
    pub last_look: Instant,
}

impl Observer {
    pub fn new(vhost: Arc<Vhost>) -> Self {
        let now = Instant::now();
        Self {
            vhost,
            timers: Timers::new(now),
            scope: Scope::All,
            wants_statistics: false,
            last_look: now,
        }
    }

    /// Where bindings are many it reads only those that the last plan looked at, unless `whole`.
    pub async fn look(
        &mut self,
        broker: &Management,
        flows: &[Flow],
        rejections: &Rejections,
        whole: bool,
    ) -> Result<Look<Plan>, Failure> {
        if whole {
            self.scope = Scope::All;
        }
        loop {
            let had_statistics = self.wants_statistics;
            let look = self.read(broker, flows, rejections, |request| {
                let plan = plan::plan(request);
                let consulted = plan.consulted.clone();
                (plan, consulted)
            });
            let look = look.await?;
            self.timers = self.timers.at(look.started);
            self.timers.keep(&look.plan.timers);
            self.wants_statistics = look.plan.wants_statistics;
            self.vhost.watch(look.plan.watched.clone());
            let few = self.scope == Scope::All && look.snapshot.bindings.len() < MANY_BINDINGS;
            self.scope = if few { Scope::All } else { look.plan.consulted.clone() };

            let mut findings = look.plan.verdicts.iter().flat_map(|verdict| &verdict.findings);
            let may_learn = self.wants_statistics && !had_statistics;
            if !(may_learn && findings.any(|finding| finding.reason == Reason::BacklogUnknown)) {
                return Ok(look);
            }
        }
    }

    pub async fn look_for_dangers(
        &mut self,
        broker: &Management,
        flows: &[Flow],
        rejections: &Rejections,
    ) -> Result<Look<Urgent>, Failure> {
        self.read(broker, flows, rejections, plan::urgent).await
    }

    /// Whether the plan could go further a little later.
    pub fn is_waiting(&self, plan: &Plan) -> bool {
        plan.timers.iter().any(|timer| !self.timers.has_elapsed(timer))
    }

    async fn read<T: Send + 'static>(
        &mut self,
        broker: &Management,
        flows: &[Flow],
        rejections: &Rejections,
        plan: fn(Request) -> (T, Scope),
    ) -> Result<Look<T>, Failure> {
        let detail = match flows.iter().any(Flow::needs_statistics) {
            true => Detail::Full,
            false if self.wants_statistics => Detail::WhereLimited,
            false => Detail::Counts,
        };
        self.last_look = Instant::now();
        loop {
            let started = Instant::now();
            self.vhost.alarm.lower();
            let snapshot =
                Arc::new(broker.snapshot_of(&self.vhost.key.vhost, detail, &self.scope).await?);
            let input = (
                self.vhost.clone(),
                flows.to_vec(),
                snapshot.clone(),
                self.timers.at(started),
                rejections.clone(),
            );
            let _turn = timeout(LONGEST_WAIT_TO_PLAN, self.vhost.context.planners.acquire()).await;
            let planning = tokio::task::spawn_blocking(move || {
                let (vhost, flows, snapshot, timers, rejections) = &input;
                plan(Request {
                    owner: &vhost.owner,
                    flows,
                    snapshot,
                    timers,
                    rejections,
                    rescue_limit: vhost.context.options.rescue_limit,
                })
            });
            let (plan, consulted) = planning.await.map_err(|_| Failure::Panic)?;
            // If planning needs bindings that were not fetched, fetch them and plan again.
            if !self.scope.widen(&consulted) {
                let trusted_until =
                    Instant::now() + TRUST.max(self.last_look.elapsed() * LOOKS_APART);
                return Ok(Look { plan, snapshot, started, trusted_until });
            }
        }
    }
}
