//! The parts of routes whose deletion no safety net survives.

use std::collections::BTreeSet;

use super::{decision::Decision, input::Presence};
use crate::model::Cause;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watched {
    /// Dead-letter exchanges.
    pub exchanges: BTreeSet<String>,
    /// The queues behind the default exchange.
    pub queues: BTreeSet<String>,
}

impl Watched {
    /// Those that exist, on the routes of queues that would lose their dead letters.
    pub(super) fn of(decision: &Decision) -> Self {
        let (mut watched, router) = (Self::default(), &decision.input.router);
        for queue in decision.existing().filter(|it| it.queue.presence == Presence::Lasting) {
            let is_watched = match queue.layers.answerable(Cause::Rejected) {
                Some(_) => queue.layers.rescued_causes().is_some() && !queue.is_left_alone(),
                None => queue.current.tag().is_some_and(|tag| tag.is_draining()),
            };
            let settings = queue.queue.settings(queue.next());
            match settings.route() {
                _ if !is_watched || settings.at_least_once => {}
                (Some(""), key) => {
                    let ends = router.destinations_from(&queue.queue.queue, "", key);
                    watched.queues.extend(
                        ends.into_iter().filter(|it| !it.temporary).map(|it| it.name.clone()),
                    );
                }
                (Some(name), _)
                    if router.has_exchange(name) && !watched.exchanges.contains(name) =>
                {
                    watched.exchanges.insert(name.into());
                }
                _ => {}
            }
        }
        watched
    }
}
