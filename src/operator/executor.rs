//! The operator's side towards the broker: it looks, declares and writes for one vhost.
//!
//! Writes that make a queue safer go first. They wait for no declaration, for no other vhost, and
//! not for the API server.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::Notify,
    time::{sleep, sleep_until},
};

use super::{
    observer::{Look, Observer},
    outcome::Failure,
    rejected::Rejected,
    vhost::Vhost,
};
use crate::{
    broker::{BrokerError, Management},
    gate::CheckedWrite,
    model::{Object, RESCUE_QUEUE, Reason, Write},
    plan::{Declaration, MAX_STEPS, Urgent},
};

/// A broken route is believed only if a second snapshot, this much later, shows it too.
const SECOND_LOOK: Duration = Duration::from_secs(1);

pub struct Executor {
    pub vhost: Arc<Vhost>,
    pub observer: Observer,
    pub rejected: Rejected,
    /// When a look first showed the broken route that the last one shows.
    broken_since: Option<Instant>,
}

/// What became of a plan's urgent writes.
pub enum Protection {
    NotNeeded,
    /// Look again at this time.
    Unconfirmed(Instant),
    /// Look again.
    Written,
    /// The broker refuses them, and not for a key that could be left out.
    Refused,
}

impl Executor {
    pub fn new(vhost: Arc<Vhost>) -> Self {
        let observer = Observer::new(vhost.clone());
        Self { vhost, observer, rejected: Rejected::default(), broken_since: None }
    }

    /// Awaits `work`, and goes on checking the routes every interval for as long as that takes.
    pub async fn watching<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (done, interval) = (Notify::new(), self.vhost.context.options.interval);
        let alarm = self.vhost.alarm.clone();
        let working = async {
            let outcome = work.await;
            done.notify_one();
            outcome
        };
        // The reconcile has its own look, so this one is only for when that is overdue. It is
        // never dropped halfway, or its write could overlap the next one.
        let watching = async {
            let mut due = (self.observer.last_look + interval).max(Instant::now() + interval / 4);
            loop {
                tokio::select! { biased; () = done.notified() => break, () = sleep_until(due.into()) => {}, () = alarm.raised() => {} }
                due = Instant::now() + interval;
                self.protect().await;
            }
        };
        tokio::join!(working, watching).0
    }

    /// Makes the urgent writes, with the connection as it was last read.
    pub async fn protect(&mut self) {
        let vhost = self.vhost.clone();
        vhost.alarm.lower();
        let Some(access) = vhost.connection.last_access() else { return };
        let (mut resources, _) = vhost.admit(&vhost.flows.all(), &access);
        resources.retain(|resource| resource.has_finalizer());
        let Some(broker) = access.broker.filter(|_| !resources.is_empty()) else { return };
        let flows = vhost.conversions.flows(&resources).await;
        let mut protect = async || {
            for _ in 0..MAX_STEPS {
                let turn = vhost.connection.urgent_turn().await?;
                let look = self
                    .observer
                    .look_for_dangers(&broker, &flows, &self.rejected.for_planner())
                    .await?;
                drop(turn);
                match self.make_safer(&broker, &look.plan, &look).await? {
                    Protection::NotNeeded | Protection::Refused => break,
                    Protection::Unconfirmed(at) => sleep_until(at.into()).await,
                    Protection::Written => {}
                }
            }
            Ok::<_, Failure>(())
        };
        if let Err(error) = protect().await {
            tracing::debug!(%error, "cannot check the routes");
        }
    }

    pub async fn make_safer<T>(
        &mut self,
        broker: &Management,
        urgent: &Urgent,
        look: &Look<T>,
    ) -> Result<Protection, BrokerError> {
        self.broken_since = urgent.withdraws.then(|| self.broken_since.unwrap_or(look.started));
        match self.broken_since.map(|since| since + SECOND_LOOK) {
            _ if urgent.writes.is_empty() => return Ok(Protection::NotNeeded),
            Some(confirmed) if look.started < confirmed => {
                return Ok(Protection::Unconfirmed(confirmed));
            }
            _ => {}
        }
        for planned in &urgent.writes {
            match (self.write(broker, &planned.checked).await, planned.write()) {
                (Err(error @ BrokerError::Invalid(_)), Write::PutPolicy(policy)) => {
                    tracing::warn!(%error, policy = policy.name, "cannot write a policy");
                    let may_retry = self.rejected.blame_keys(policy, &error.to_string(), true);
                    return Ok(if may_retry { Protection::Written } else { Protection::Refused });
                }
                (Err(error), _) => return Err(error),
                (Ok(()), _) if Instant::now() > look.trusted_until => break,
                (Ok(()), _) => {}
            }
        }
        Ok(Protection::Written)
    }

    /// One at a time, or the broker would lose track of queues.
    pub async fn write(
        &self,
        broker: &Management,
        checked: &CheckedWrite,
    ) -> Result<(), BrokerError> {
        self.vhost.context.leader.run(broker.write(checked)).await?;
        match checked.write() {
            Write::PutPolicy(policy) => {
                tracing::info!(policy = policy.name, deleted = false, "wrote a policy")
            }
            Write::DeletePolicy(policy) => tracing::info!(policy, deleted = true, "wrote a policy"),
            Write::DeleteExchange(exchange) => {
                tracing::info!(exchange, "removed an unused exchange")
            }
            Write::DeleteQueue(queue) => tracing::info!(queue, "removed an unused queue"),
        }
        Ok(())
    }

    /// Returns whether it got to the end before `deadline`. A flow's objects depend on each other,
    /// so after a failure the rest of that flow's wait for the next look.
    pub async fn declare_all(
        &mut self,
        broker: &Management,
        declarations: &[Declaration],
        deadline: Instant,
    ) -> Result<bool, BrokerError> {
        let mut failed = HashSet::new();
        for (done, Declaration { flow, object }) in declarations.iter().enumerate() {
            if done > 0 && (Instant::now() > deadline || self.vhost.alarm.is_raised()) {
                return Ok(false);
            }
            if !failed.contains(flow) && !self.declare(broker, object).await? {
                failed.insert(flow);
            }
        }
        Ok(true)
    }

    /// Returns whether the broker took it.
    pub async fn declare(
        &mut self,
        broker: &Management,
        object: &Object,
    ) -> Result<bool, BrokerError> {
        let vhost = &self.vhost;
        let declare = async {
            // Without death headers the net would catch nothing. The next snapshot says so.
            let is_net = matches!(object, Object::Queue(queue) if queue.name == RESCUE_QUEUE);
            let is_wanted = !is_net || broker.probe_death_headers(&vhost.key.vhost).await?;
            if is_wanted {
                broker.declare(&vhost.key.vhost, object).await?;
                tracing::info!("declared the {object}");
            }
            Ok::<_, BrokerError>(is_wanted)
        };
        let error = match vhost.context.leader.run(declare).await {
            Ok(is_declared) => {
                self.rejected.declared(object);
                return Ok(is_declared);
            }
            Err(error) => error,
        };
        let reason = match error.reason() {
            Reason::Unauthorized => Reason::Unauthorized,
            _ => Reason::DeclarationFailed,
        };
        let finding = vhost.error(reason, format!("the {object} is missing, and {error}"));
        self.rejected.declaration_failed(object, finding);
        // If the broker is away the next look says so. If it is not, this object is at fault.
        if matches!(error, BrokerError::Unreachable { .. }) {
            sleep(SECOND_LOOK / 4).await;
        }
        Ok(false)
    }
}
