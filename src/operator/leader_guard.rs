//! The right to write, checked before each write: a leader that was frozen must not carry on.

use std::sync::Mutex;

use tokio::{
    sync::{RwLock, RwLockReadGuard},
    time::Instant,
};

#[derive(Default)]
pub struct LeaderGuard {
    /// `None` without leader election.
    until: Mutex<Option<Instant>>,
    /// Read-locked by each write under way.
    revoked: RwLock<bool>,
}

impl LeaderGuard {
    pub fn extend(&self, until: Instant) {
        *self.until.lock().expect("no holder panics") = Some(until);
    }

    /// Waits for the writes under way, and lets no more begin.
    pub async fn revoke(&self) {
        *self.revoked.write().await = true;
    }

    /// Runs `write` while this replica leads. Otherwise it never returns: the worker is being stopped.
    pub async fn run<T>(&self, write: impl Future<Output = T>) -> T {
        let Some(_guard) = self.check().await else { return std::future::pending().await };
        write.await
    }

    async fn check(&self) -> Option<RwLockReadGuard<'_, bool>> {
        let revoked = self.revoked.read().await;
        let until = *self.until.lock().expect("no holder panics");
        (!*revoked && until.is_none_or(|until| Instant::now() < until)).then_some(revoked)
    }
}
