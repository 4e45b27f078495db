//! What a queue's counts can show.

use super::{Backlog, Queue, QueueType};

/// Why something must be reckoned with. Of two things that must both hold, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Certain,
    /// A count or size is missing. That is neither empty nor too big.
    Unknown,
    /// The counts rule it out, but a quorum queue's may be five seconds old.
    StaleCount,
}

impl Evidence {
    /// The evidence that `test` holds of the queue's backlog. `None` if it surely does not.
    pub fn of(queue: &Queue, test: impl Fn(&Backlog) -> Option<bool>) -> Option<Self> {
        match queue.backlog.as_ref().and_then(test) {
            Some(true) => Some(Self::Certain),
            None => Some(Self::Unknown),
            Some(false) => (queue.kind == QueueType::Quorum).then_some(Self::StaleCount),
        }
    }

    pub fn of_any_message(queue: &Queue) -> Option<Self> {
        Self::of(queue, |backlog| Some(backlog.total() > 0))
    }
}

impl Backlog {
    /// Whether `test` holds of its count or size and the limit on that. `None` if that depends on
    /// a size which is unknown.
    pub(super) fn meets(
        &self,
        limits: [Option<u64>; 2],
        test: fn(u64, u64) -> bool,
    ) -> Option<bool> {
        match limits {
            [Some(messages), _] if test(self.total(), messages) => Some(true),
            [_, Some(bytes)] => Some(test(self.size()?, bytes)),
            _ => Some(false),
        }
    }
}
