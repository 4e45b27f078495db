//! Whether a backlog that is evicted at once has somewhere to go.

use super::{
    Backlog, Cause, Evidence, Failure, Keys, Prover, Queue, QueueType, Settings,
    exchange::DeadLetter, reach::Truth,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoom {
    #[error("the excess would be discarded")]
    NoExchange,
    #[error("the excess may carry any key and would be lost, as {0}")]
    Unrouted(Failure),
    #[error("the excess would go to {0:?}, which does not keep its messages for good")]
    Fleeting(String),
    #[error("the excess would go to {0:?}, whose own limit may leave no room for it")]
    Full(String),
}

impl Prover<'_> {
    /// Bindings change under waiting messages, so they need a route or the net for any key.
    pub(super) fn room_for_excess(
        &self,
        queue: &Queue,
        settings: &Settings,
    ) -> Result<(), (NoRoom, Evidence)> {
        let Some(exchange) = settings.exchange() else {
            return Err((NoRoom::NoExchange, Evidence::Certain));
        };
        if let Err(failure) = self.prove_for_any_key(queue, settings, Cause::Maxlen, None)
            && !self.is_rescued(queue, settings, Cause::Maxlen, None, || vec![Keys::ANY])
        {
            return Err((NoRoom::Unrouted(failure), Evidence::Certain));
        }
        let keys = settings.routing_key().map_or(Keys::ANY, Keys::Exactly);
        let mut worst: Option<(NoRoom, Evidence)> = None;
        for key in self.router.all_samples(exchange, keys).unwrap_or_default() {
            let letter = DeadLetter {
                key: &key,
                queue: &queue.name,
                cause: Cause::Maxlen,
                nets: Some(self.nets),
            };
            let mut lacks = Vec::new();
            let arrives = self.router.route(exchange, letter).arrives(&mut |end| {
                let lack = self.lack_of_room(queue, settings, end);
                let has_room = lack.is_none();
                lacks.extend(lack);
                has_room.into()
            });
            // One copy is enough, so the most hopeful end speaks for this key.
            let best = lacks.into_iter().max_by_key(|(_, evidence)| *evidence);
            let lack = best.filter(|_| arrives != Truth::Yes);
            worst = worst.into_iter().chain(lack).min_by_key(|(_, evidence)| *evidence);
        }
        worst.map_or(Ok(()), Err)
    }

    fn lack_of_room(
        &self,
        origin: &Queue,
        settings: &Settings,
        end: &Queue,
    ) -> Option<(NoRoom, Evidence)> {
        let possible = (self.settings_of)(end);
        let expires = possible.iter().any(|it| it.message_ttl.or(it.expires).is_some());
        if end.name == origin.name || end.temporary || end.transient || expires {
            return Some((NoRoom::Fleeting(end.name.clone()), Evidence::Certain));
        }
        // A quorum queue under `reject-publish` takes dead letters past its limit.
        let dropping = possible.iter().filter(|it| it.killer(Cause::Maxlen).is_some());
        let evidence = dropping.filter_map(|it| self.overfills(origin, settings, end, it.limits()));
        Some((NoRoom::Full(end.name.clone()), evidence.min()?))
    }

    /// Other queues may be evicting into `end` at the same moment, and its count would not show
    /// that yet. So it must have room for their backlogs as well.
    fn overfills(
        &self,
        origin: &Queue,
        settings: &Settings,
        end: &Queue,
        limits: [Option<u64>; 2],
    ) -> Option<Evidence> {
        let senders = self.senders_to(end).map(|(sender, _)| sender);
        let mut queues: Vec<_> = senders.chain([origin, end]).collect();
        queues.sort_unstable_by_key(|queue| &queue.name);
        queues.dedup_by_key(|queue| &queue.name);

        let mut sum = Backlog { total_bytes: Some(0), ..Backlog::default() };
        for queue in &queues {
            let Some(backlog) = queue.backlog else { return Some(Evidence::Unknown) };
            let staying = match settings.limits() {
                [Some(messages), None] if queue.name == origin.name => messages,
                _ => 0,
            };
            sum.ready += backlog.total().saturating_sub(staying);
            sum.total_bytes = sum.total_bytes.zip(backlog.size()).map(|(sum, size)| sum + size);
        }
        let any_quorum = queues.iter().any(|queue| queue.kind == QueueType::Quorum);
        let kind = if any_quorum { QueueType::Quorum } else { QueueType::Classic };
        let together = Queue { backlog: Some(sum), ..Queue::new("", kind) };
        Evidence::of(&together, |sum| sum.meets(limits, |size, limit| size > limit))
    }
}
