//! A request, indexed: for each queue its policies, stored members and flows.

mod future;
mod gather;
mod queue;
mod revision;

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
};

pub use queue::{Presence, QueueInput, Share};
pub use revision::{InForce, Revision};

use super::{
    FlowId, Request,
    encode::Stored,
    topology::{self, Gap, WaitQueues},
};
use crate::model::{
    Cause, Definition, EffectiveExchange, Finding, Nets, Queue, RESCUE_QUEUE, Reason, Router,
    Senders, Severity,
};

pub struct PlanInput<'a> {
    pub request: Request<'a>,
    pub stored: &'a Stored<'a>,
    pub router: Router<'a>,
    /// It knows every route that a queue has, or that a revision would give it.
    pub senders: Senders<'a>,
    /// As the exchanges have them now.
    pub nets: Nets,
    pub wait_queues: WaitQueues<'a>,
    pub revisions: Vec<Revision<'a>>,
    /// For each flow, the revision of its applied spec.
    pub applied: InForce,
    /// For each flow, the revision of its wanted spec. An unedited flow has the same for both.
    pub wanted: InForce,
    /// The snapshot's queues in their order, then the awaited ones, then the future ones.
    pub queues: Vec<QueueInput<'a>>,
    /// By flow, the managed topology that is not there.
    gaps: HashMap<usize, Vec<&'a Gap<'a>>>,
    /// The revisions that name each dead-letter queue.
    dead_letter_queues: HashMap<&'a str, Vec<usize>>,
    flow_positions: HashMap<&'a FlowId, usize>,
    queue_positions: HashMap<&'a str, usize>,
    definitions: RefCell<HashSet<Definition>>,
}

impl<'a> PlanInput<'a> {
    pub fn new(
        request: Request<'a>,
        stored: &'a Stored<'a>,
        all_gaps: impl IntoIterator<Item = &'a Gap<'a>>,
    ) -> Self {
        let Request { owner, flows, snapshot, .. } = request;
        let (mut revisions, applied, wanted) = gather::revisions(flows, stored);
        let queues = gather::queues(snapshot, stored, &mut revisions);
        let mut dead_letter_queues: HashMap<_, Vec<_>> = HashMap::new();
        for revision in &revisions {
            if let Some(queue) = revision.spec.dead_letter_queue() {
                dead_letter_queues.entry(queue).or_default().push(revision.id);
            }
        }
        let mut gaps: HashMap<_, Vec<_>> = HashMap::new();
        all_gaps.into_iter().for_each(|gap| gaps.entry(gap.flow).or_default().push(gap));
        let definitions = stored.shards.iter().map(|shard| shard.terms.definition.clone());
        Self {
            request,
            stored,
            router: Router::new(snapshot)
                .with_dead_letter_queues(dead_letter_queues.keys().copied()),
            senders: senders(request, &queues, &revisions),
            nets: Nets::of(&EffectiveExchange::of_all(&snapshot.exchanges, &snapshot.policies)),
            wait_queues: WaitQueues::new(owner, snapshot),
            revisions,
            applied,
            wanted,
            queues,
            gaps,
            dead_letter_queues,
            flow_positions: flows.iter().map(|flow| &flow.id).zip(0..).collect(),
            queue_positions: snapshot.queues.iter().map(|q| q.name.as_str()).zip(0..).collect(),
            definitions: RefCell::new(definitions.collect()),
        }
    }

    /// The position of a queue of the snapshot.
    pub fn position(&self, queue: &Queue) -> usize {
        self.queue_positions[queue.name.as_str()]
    }

    pub fn queue(&self, name: &str) -> Option<&QueueInput<'a>> {
        self.queue_positions.get(name).map(|&position| &self.queues[position])
    }

    pub fn flow_position(&self, id: &FlowId) -> Option<usize> {
        self.flow_positions.get(id).copied()
    }

    /// The positions of the revision's lasting queues.
    pub fn lasting(&self, revision: &Revision) -> impl Iterator<Item = usize> {
        let positions = revision.queues.iter().copied();
        positions.filter(|&at| self.queues[at].presence == Presence::Lasting)
    }

    /// The revisions that select `queue`, by rising priority.
    pub fn selecting(&self, queue: &QueueInput) -> impl DoubleEndedIterator<Item = &Revision<'a>> {
        queue.revisions.iter().map(|&id| &self.revisions[id])
    }

    /// The revisions whose `deadLetter.queue` is `queue`.
    pub fn naming(&self, queue: &Queue) -> impl Iterator<Item = &Revision<'a>> {
        let ids = self.dead_letter_queues.get(queue.name.as_str()).into_iter().flatten();
        ids.map(|&id| &self.revisions[id])
    }

    pub fn each(&self, chosen: &InForce) -> impl Iterator<Item = &Revision<'a>> {
        chosen.0.iter().flatten().map(|&id| &self.revisions[id])
    }

    pub fn gaps_of(&self, revision: &Revision) -> impl Iterator<Item = &'a Gap<'a>> {
        let of_flow = self.gaps.get(&revision.position).into_iter().flatten().copied();
        of_flow.filter(|gap| gap.spec == revision.spec)
    }

    /// Whether the rescue exchange for these causes is there, and works.
    pub fn can_rescue(&self, causes: &BTreeSet<Cause>) -> bool {
        let snapshot = self.request.snapshot;
        let objects = topology::rescue_objects(snapshot.version, causes);
        !snapshot.lacks_death_headers && objects.iter().all(|object| self.router.has(object))
    }

    /// How many messages are in the rescue queue.
    pub fn rescued(&self) -> Option<u64> {
        Some(self.router.queue(RESCUE_QUEUE)?.backlog?.total())
    }

    /// One copy for all the queues that have it, which is also the quickest to compare.
    pub fn shared(&self, definition: Definition) -> Definition {
        let mut known = self.definitions.borrow_mut();
        known.get(&definition).cloned().unwrap_or_else(|| {
            known.insert(definition.clone());
            definition
        })
    }

    pub fn finding(&self, severity: Severity, reason: Reason, message: String) -> Finding {
        Finding::new(severity, reason, &self.request.snapshot.vhost, message)
    }
}

fn senders<'a>(
    request: Request<'a>,
    queues: &[QueueInput<'a>],
    revisions: &[Revision<'a>],
) -> Senders<'a> {
    let mut senders = Senders::default();
    for (queue, input) in request.snapshot.queues.iter().zip(queues) {
        senders.add(queue, None);
        let own = input.stored.iter().map(|(shard, _)| shard.policy);
        for policy in own.chain(input.foreign.iter().copied()) {
            senders.add(queue, Some(&policy.definition));
        }
        for spec in input.revisions.iter().map(|&id| revisions[id].spec) {
            let Some(route) = spec.dead_letter.as_ref().filter(|_| !input.has_own_route()) else {
                continue;
            };
            let ladder =
                topology::ladder_entrance(request.owner, spec, &queue.name).map(Cow::Owned);
            for exchange in ladder.into_iter().chain([Cow::Borrowed(route.exchange.as_str())]) {
                senders.add_route(queue, Some(exchange), route.routing_key.as_deref());
            }
        }
    }
    senders
}
