//! Following a dead letter through its further deaths. The broker drops one that comes back to a
//! queue that it has died in, unless it was rejected on the way.

use super::{Cause, OnwardLoss, Prover, Queue, Settings, exchange::DeadLetter, reach::Truth};

/// Onward deaths that are followed for one key.
const MAX_HOPS: usize = 256;

#[derive(Clone, Copy)]
pub enum Key<'k> {
    /// The one that it left the origin with.
    Own(&'k str),
    /// A later queue's dead-letter routing key.
    Replaced(&'k str),
}

/// What a copy must escape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Peril {
    /// The origin's proof fails by this alone.
    CycleThroughOrigin,
    AnyLoss,
}

/// One dead letter's way from its origin.
pub struct Trail<'a> {
    prover: Prover<'a>,
    peril: Peril,
    /// The origin, and the queues that the copy being followed has died in since.
    died_in: Vec<&'a str>,
    was_rejected: bool,
    hops_left: usize,
    returns: usize,
    /// The first way back to the origin.
    pub cycle: Option<Vec<String>>,
    /// The first loss in which the origin has no part.
    pub loss: Option<OnwardLoss>,
    /// The later dead-letter exchanges that saw its own key.
    pub keyed_exchanges: Vec<String>,
}

impl<'a> Trail<'a> {
    pub fn new(prover: Prover<'a>, origin: &'a str, cause: Cause, peril: Peril) -> Self {
        Self {
            prover,
            peril,
            died_in: vec![origin],
            was_rejected: cause == Cause::Rejected,
            hops_left: MAX_HOPS,
            returns: 0,
            cycle: None,
            loss: None,
            keyed_exchanges: Vec::new(),
        }
    }

    /// Whether a copy that arrives in `queue` escapes the peril.
    pub fn escapes(&mut self, queue: &'a Queue, key: Key) -> Truth {
        if queue.name == self.died_in[0] {
            if self.was_rejected {
                return Truth::Yes;
            }
            self.returns += 1;
            let path = self.died_in.iter().copied().chain([queue.name.as_str()]);
            self.cycle.get_or_insert_with(|| path.map(String::from).collect());
        }
        if self.died_in.contains(&queue.name.as_str()) {
            return Truth::No;
        }
        if !self.prover.router.is_lasting(queue) {
            return Truth::No;
        }
        let possible = (self.prover.settings_of)(queue);
        let each = possible.iter().map(|settings| self.escapes_under(queue, settings, key));
        each.min().unwrap_or(Truth::Yes)
    }

    fn escapes_under(&mut self, queue: &'a Queue, settings: &Settings, key: Key) -> Truth {
        let cause = match settings.message_ttl {
            Some(_) => Cause::Expired,
            None if settings.evicts() => Cause::Maxlen,
            None => return Truth::Yes,
        };
        let key = settings.routing_key().map_or(key, Key::Replaced);
        let returns_before = self.returns;
        let escapes = settings.exchange().map_or(Truth::No, |to| self.pass(queue, cause, to, key));
        if escapes == Truth::Yes || self.returns > returns_before {
            return escapes;
        }
        let (Key::Own(key) | Key::Replaced(key)) = key;
        self.loss.get_or_insert_with(|| OnwardLoss {
            queue: queue.name.clone(),
            cause,
            key: key.into(),
            is_certain: false,
        });
        if escapes == Truth::No {
            (self.peril == Peril::CycleThroughOrigin).into()
        } else {
            escapes
        }
    }

    /// The same for a copy that dies in `queue` and goes to `exchange`.
    fn pass(&mut self, queue: &'a Queue, cause: Cause, exchange: &str, key: Key) -> Truth {
        let Some(hops_left) = self.hops_left.checked_sub(1) else { return Truth::Maybe };
        self.hops_left = hops_left;
        if let Key::Own(_) = key {
            self.keyed_exchanges.push(exchange.into());
        }
        let (Key::Own(text) | Key::Replaced(text)) = key;
        let letter = DeadLetter { key: text, queue: &queue.name, cause, nets: None };
        let onward = self.prover.router.route(exchange, letter);
        self.died_in.push(&queue.name);
        let escapes = onward.arrives(&mut |next| self.escapes(next, key));
        self.died_in.pop();
        escapes
    }
}
