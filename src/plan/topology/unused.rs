//! Finding the parts of ladders that no message can reach any more. Nothing else is ever deleted.

use std::collections::HashSet;

use super::{
    ladder::{self, WaitQueues},
    objects::is_marked,
};
use crate::{
    model::{Exchange, RESERVED_PREFIX, Router, Write, key},
    plan::{Include, Mode, Request, Timer},
};

#[derive(Default)]
pub struct Unused {
    pub due: Vec<Write>,
    /// One for each unused object, due or not.
    pub timers: Vec<Timer>,
}

pub fn unused(request: Request, waits: &WaitQueues, router: &Router) -> Unused {
    let Request { snapshot, timers, .. } = request;
    let mut unused = Unused::default();
    if waits.0.is_empty() && ladder_exchanges(request).next().is_none() {
        return unused;
    }
    let wanted = wanted_names(request);
    let by_policy = snapshot.policies.iter().map(|p| p.definition.text(key::DEAD_LETTER_EXCHANGE));
    let by_argument = snapshot.queues.iter().map(|q| q.arguments.text("x-dead-letter-exchange"));
    let reachable = router.exchanges_behind(by_policy.chain(by_argument).flatten());

    let mut add = |timer, write: Option<Write>| {
        unused.due.extend(write.filter(|_| timers.has_elapsed(&timer)));
        unused.timers.push(timer);
    };
    for name in ladder_exchanges(request).map(|exchange| &exchange.name) {
        if !reachable.contains(name.as_str()) && !wanted.contains(name) {
            add(Timer::unused_exchange(name), Some(Write::DeleteExchange(name.clone())));
        }
    }
    // Deleting the exchanges unbinds a wait queue. Only a count newer than that shows it drained.
    for queue in &waits.0 {
        if router.bindings_into(&queue.name).is_empty() && !wanted.contains(&queue.name) {
            let is_empty = queue.backlog.is_some_and(|backlog| backlog.total() == 0);
            add(
                Timer::unused_queue(queue),
                is_empty.then(|| Write::DeleteQueue(queue.name.clone())),
            );
        }
    }
    unused
}

/// The exchanges of all the owner's ladders.
pub fn ladder_exchanges(request: Request<'_>) -> impl Iterator<Item = &Exchange> {
    let exchanges = request.snapshot.exchanges.iter();
    exchanges.filter(move |it| {
        it.name.starts_with(RESERVED_PREFIX) && is_marked(request.owner, &it.arguments)
    })
}

/// A refused spec's count too, or its half-built ladder would be removed and declared for ever.
fn wanted_names(request: Request) -> HashSet<String> {
    let flows = request.flows.iter().filter(|flow| flow.mode != Mode::Deleting);
    let mut names = HashSet::new();
    for spec in flows.flat_map(|flow| flow.specs()).filter(|spec| !spec.retry_delays().is_empty()) {
        if let Include::Names(origins) = &spec.queues.include {
            names.extend(
                origins.iter().flat_map(|origin| ladder::names(request.owner, spec, origin)),
            );
        }
    }
    names
}
