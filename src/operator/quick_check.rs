//! Noticing within a second that a dead-letter exchange is gone, which no safety net outlives.
//!
//! One listing of names serves all the vhosts of a connection. It only raises a vhost's alarm; the
//! look that follows decides.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use tokio::{sync::watch, time::sleep};

use crate::{
    broker::{BrokerError, Kind, Management},
    plan::Watched,
};

/// With the look and the write that follow, a diversion then takes under two seconds.
const PAUSE: Duration = Duration::from_millis(800);
/// The pause is at least this many times as long as a check takes.
const SHARE_OF_TIME: u32 = 50;
/// The quickest of so many checks counts, so that one slow reply does not leave a long gap.
const SAMPLES: usize = 5;

/// Raised when something on a vhost's routes has gone, until the next look.
#[derive(Clone, Default)]
pub struct Alarm(watch::Sender<bool>);

impl Alarm {
    pub fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn raised(&self) {
        let _ = self.0.subscribe().wait_for(|is_raised| *is_raised).await;
    }

    pub fn lower(&self) {
        self.0.send_replace(false);
    }
}

#[derive(Default)]
pub struct QuickCheck {
    vhosts: Mutex<HashMap<String, (Watched, Alarm)>>,
}

impl QuickCheck {
    pub fn watch(&self, vhost: &str, watched: Watched, alarm: &Alarm) {
        match watched.exchanges.is_empty() && watched.queues.is_empty() {
            true => self.lock().remove(vhost),
            false => self.lock().insert(vhost.into(), (watched, alarm.clone())),
        };
    }

    /// Never returns. `broker` gives the client, unless the broker is to be left alone.
    pub async fn run(&self, broker: impl Fn() -> Option<Management>) {
        let mut durations = VecDeque::new();
        loop {
            let usual = durations.iter().min().filter(|_| durations.len() == SAMPLES);
            let usual = usual.copied().unwrap_or_default();
            sleep(PAUSE.max(usual * SHARE_OF_TIME)).await;
            let Some(broker) = broker() else { continue };
            let started = Instant::now();
            match self.check(&broker).await {
                Ok(()) => durations.push_front(started.elapsed()),
                Err(error) => {
                    tracing::debug!(%error, "the quick check failed");
                    // Each vhost's next look watches it again, if the broker then answers.
                    self.lock().clear();
                }
            }
            durations.truncate(SAMPLES);
        }
    }

    async fn check(&self, broker: &Management) -> Result<(), BrokerError> {
        for kind in [Kind::Exchange, Kind::Queue] {
            let names = |watched: &'_ Watched| match kind {
                Kind::Exchange => watched.exchanges.clone(),
                Kind::Queue => watched.queues.clone(),
            };
            let mut wanted: Vec<_> =
                self.lock().iter().map(|(vhost, (it, _))| (vhost.clone(), names(it))).collect();
            wanted.retain(|(_, names)| !names.is_empty());
            let only = match &wanted[..] {
                [] => continue,
                [(vhost, _)] => Some(vhost.as_str()),
                _ => None,
            };
            let listed = broker.names(kind, only).await?;
            let present: HashSet<_> = listed.iter().map(|it| (&it.vhost, &it.name)).collect();
            for (vhost, names) in &wanted {
                if let Some(gone) = names.iter().find(|name| !present.contains(&(vhost, name)))
                    && let Some((_, alarm)) = self.lock().remove(vhost)
                {
                    tracing::info!(vhost, gone, "a part of a dead-letter route is gone");
                    alarm.0.send_replace(true);
                }
            }
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, (Watched, Alarm)>> {
        self.vhosts.lock().expect("no holder panics")
    }
}
