//! A part of a vhost's bindings: those that a snapshot holds, or that a plan has looked at.

use std::collections::BTreeSet;

/// The broker scans all its bindings to list those of one exchange or queue. Past this many such
/// listings, one of the whole vhost is about as cheap.
const MAX_PARTS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    Only {
        out_of_exchanges: BTreeSet<String>,
        into_queues: BTreeSet<String>,
    },
}

impl Scope {
    pub const NOTHING: Self =
        Self::Only { out_of_exchanges: BTreeSet::new(), into_queues: BTreeSet::new() };

    pub fn add_exchange(&mut self, name: &str) {
        if let Self::Only { out_of_exchanges, .. } = self
            && !out_of_exchanges.contains(name)
        {
            out_of_exchanges.insert(name.into());
            self.cap();
        }
    }

    pub fn add_queue(&mut self, name: &str) {
        if let Self::Only { into_queues, .. } = self
            && into_queues.insert(name.into())
        {
            self.cap();
        }
    }

    /// Takes in `other`, and returns whether that was more than it had.
    pub fn widen(&mut self, other: &Self) -> bool {
        let before = self.clone();
        match other {
            Self::All => *self = Self::All,
            Self::Only { out_of_exchanges, into_queues } => {
                out_of_exchanges.iter().for_each(|name| self.add_exchange(name));
                into_queues.iter().for_each(|name| self.add_queue(name));
            }
        }
        *self != before
    }

    fn cap(&mut self) {
        if let Self::Only { out_of_exchanges, into_queues } = self
            && out_of_exchanges.len() + into_queues.len() > MAX_PARTS
        {
            *self = Self::All;
        }
    }
}
