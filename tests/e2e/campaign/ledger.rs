//! What became of every message, and whose doing each loss was.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use super::estate::{Group, QUEUES, Queue};
use crate::experiment::Tally;

/// A rejection or a dead letter may be on its way for this long after later messages are seen.
const SLACK: Duration = Duration::from_secs(1);

/// A time in which the design promises nothing for at-most-once dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    NodeDown,
    /// From someone else's taking the route out of the exposed queues' policy, until it is back.
    RouteBroken,
}

struct Entry {
    queue: Queue,
    published: Instant,
    confirmed: bool,
    first_seen: Option<Instant>,
}

#[derive(Default)]
pub struct Ledger {
    /// By message number.
    entries: Vec<Entry>,
    lapses: Vec<(Lapse, Range<Instant>)>,
    arrivals: Tally,
}

pub struct Loss {
    pub queue: Queue,
    pub published: Instant,
    /// `None` breaks the promise.
    pub lapse: Option<Lapse>,
}

impl Ledger {
    pub fn number(&mut self, queue: Queue) -> u32 {
        let published = Instant::now();
        self.entries.push(Entry { queue, published, confirmed: false, first_seen: None });
        (self.entries.len() - 1).try_into().unwrap()
    }

    pub fn confirm(&mut self, number: u32) {
        self.entries[number as usize].confirmed = true;
    }

    pub fn arrive(&mut self, number: u32, how: &str) {
        let seen = &mut self.entries[number as usize].first_seen;
        self.arrivals.add(if seen.is_some() { "arrived once more" } else { how }, 1);
        seen.get_or_insert_with(Instant::now);
    }

    /// Notes a lapse that ends now.
    pub fn lapse(&mut self, lapse: Lapse, since: Instant) {
        self.lapses.push((lapse, since..Instant::now()));
    }

    pub fn confirmed(&self) -> usize {
        self.entries.iter().filter(|entry| entry.confirmed).count()
    }

    /// The confirmed messages that have not arrived anywhere.
    ///
    /// Queues keep their order, so one that is lost was gone by the time that a later one was seen.
    /// It is put down to a lapse only if it was there during that lapse.
    pub fn losses(&self) -> Vec<Loss> {
        let mut losses = Vec::new();
        for queue in QUEUES {
            let mut gone_by = Instant::now();
            for entry in self.entries.iter().rev().filter(|entry| entry.queue == queue) {
                match entry.first_seen {
                    Some(seen) => gone_by = gone_by.min(seen + SLACK),
                    None if entry.confirmed => {
                        let lapse = self.lapse_for(queue, entry.published..gone_by);
                        losses.push(Loss { queue, published: entry.published, lapse });
                    }
                    None => {}
                }
            }
        }
        losses
    }

    pub fn tally(&self) -> Tally {
        let mut tally = self.arrivals.clone();
        tally.add("confirmed", self.confirmed());
        for Loss { queue, lapse, .. } in self.losses() {
            let cause = lapse.map_or("NO EXCUSE".into(), |lapse| format!("{lapse:?}"));
            tally.add(&format!("lost, {cause}, from {}", queue.name), 1);
        }
        tally
    }

    fn lapse_for(&self, queue: Queue, life: Range<Instant>) -> Option<Lapse> {
        let during =
            self.lapses.iter().filter(|(_, it)| it.start < life.end && life.start < it.end);
        during.map(|(lapse, _)| *lapse).find(|lapse| match lapse {
            Lapse::NodeDown => queue.group != Group::Held,
            Lapse::RouteBroken => queue.group == Group::Exposed,
        })
    }
}
