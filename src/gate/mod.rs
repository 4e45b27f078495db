//! The gate that every write passes.
//!
//! ```text
//! flows + snapshot ─▶ planner ─▶ proposed writes ─▶ gate ─▶ checked writes ─▶ broker
//!                        ▲                           │
//!                        ╰─ this queue may not change ╯
//! ```
//!
//! The planner is not trusted. The gate replays its writes on the model, and refuses one that adds
//! a way to lose a message which no [`Waiver`] covers. Only the gate can make a [`CheckedWrite`],
//! and the broker client takes nothing else. So a fault in the planner stalls a flow, and loses
//! nothing.
//!
//! It knows the model, the writes and the waivers, and nothing of flows or of how policies are
//! packed.

mod exchanges;
mod harm;
mod replay;
mod step;
mod waiver;

pub use harm::{Harm, View};
pub use waiver::{Terms, Waiver};

use crate::model::{Queue, Router, Snapshot, Write};
use exchanges::Exchanges;
use replay::Replay;

/// A write that does no harm, provided that those before it in its list have been made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckedWrite {
    vhost: String,
    write: Write,
}

impl CheckedWrite {
    pub fn vhost(&self) -> &str {
        &self.vhost
    }

    pub fn write(&self) -> &Write {
        &self.write
    }
}

#[derive(Clone, Debug)]
pub struct Refusal {
    /// The position of the write.
    pub write: usize,
    /// The queue that it may not change. `None` for an exchange.
    pub queue: Option<String>,
    /// Which queue would lose messages, and how.
    pub cause: String,
}

pub struct Gate<'a> {
    pub snapshot: &'a Snapshot,
    /// The snapshot's. Policies for queues change nothing about routing.
    pub router: &'a Router<'a>,
    pub waiver_of: &'a dyn Fn(&Queue) -> Waiver,
}

impl Gate<'_> {
    /// Passes all of `writes`, or none.
    ///
    /// Each is judged as if those before it had been made, refused or not. That way a queue is not
    /// refused only because it shares a policy with one that is.
    pub fn check(&self, writes: &[Write]) -> Result<Vec<CheckedWrite>, Vec<Refusal>> {
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        let mut replay = Replay::new(self.snapshot, writes);
        let mut exchanges = Exchanges::new(self.snapshot);
        let mut refusals = Vec::new();
        for (position, write) in writes.iter().enumerate() {
            let earlier_nets = exchanges.advance(write);
            let previous = replay.advance();
            let step = step::Step {
                replay: &replay,
                previous,
                nets: &exchanges.nets,
                earlier_nets: earlier_nets.as_ref(),
                router: self.router,
                waiver_of: self.waiver_of,
            };
            let objections = step.objections(write).into_iter();
            let objections =
                objections.chain(exchanges.objections.iter().map(|cause| (None, cause.clone())));
            refusals.extend(objections.map(|(queue, cause)| Refusal {
                write: position,
                queue,
                cause,
            }));
        }
        let pass = |write: &Write| CheckedWrite {
            vhost: self.snapshot.vhost.clone(),
            write: write.clone(),
        };
        if refusals.is_empty() { Ok(writes.iter().map(pass).collect()) } else { Err(refusals) }
    }
}
