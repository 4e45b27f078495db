//! The safety net: an alternate exchange that hands unroutable dead letters to one queue.
//!
//! ```text
//! queue ─▶ orders.dlx ─▶ orders.dead
//!              ╰─ no binding matches ─▶ a rescue exchange ─ by x-last-death-reason ─▶ flowexp.rescue
//! ```
//!
//! No proof counts it as a route. It only decides what becomes of the dead letters that have none.

use std::collections::{BTreeSet, HashMap};

use super::{
    Cause, EffectiveExchange, Fate, Keys, Proof, Prover, Queue, RESCUE_QUEUE, Settings,
    exchange::DeadLetter,
    onward::{Key, Peril, Trail},
    reach::Truth,
};

/// The name of the headers exchange that rescues these causes and no others.
pub fn rescue_exchange(causes: &BTreeSet<Cause>) -> String {
    if causes.iter().eq(&Cause::DEAD_LETTERED) {
        return RESCUE_QUEUE.into();
    }
    format!("{RESCUE_QUEUE}.{}", Vec::from_iter(causes.iter().map(<&str>::from)).join("-"))
}

/// The reverse. `None` for any other exchange.
pub fn rescued_causes(exchange: &str) -> Option<BTreeSet<Cause>> {
    let known = |name| Cause::DEAD_LETTERED.into_iter().find(|cause| <&str>::from(cause) == name);
    match exchange.strip_prefix(RESCUE_QUEUE)? {
        "" => Some(Cause::DEAD_LETTERED.into()),
        rest => rest.strip_prefix('.')?.split('-').map(known).collect(),
    }
}

pub fn is_rescue_exchange(exchange: &str) -> bool {
    rescued_causes(exchange).is_some()
}

/// The alternates of the exchanges that have the net: several only where policies tie.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nets(HashMap<String, Vec<Option<String>>>);

impl Nets {
    pub fn of<'a>(exchanges: impl IntoIterator<Item = &'a EffectiveExchange<'a>>) -> Self {
        let netted = exchanges.into_iter().filter_map(|exchange| {
            let alternates = exchange.alternates();
            alternates.iter().flatten().find(|name| is_rescue_exchange(name))?;
            let owned = alternates.into_iter().map(|name| name.map(String::from));
            Some((exchange.name.into(), owned.collect()))
        });
        Self(netted.collect())
    }

    /// Gives `exchange` this rescue exchange, or none.
    pub fn set(&mut self, exchange: &str, rescue: Option<&str>) {
        match rescue {
            Some(rescue) => self.0.insert(exchange.into(), vec![Some(rescue.into())]),
            None => self.0.remove(exchange),
        };
    }

    /// Whether every exchange that has the net in `other` has the same here.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|(exchange, alternates)| self.0.get(exchange) == Some(alternates))
    }

    pub(super) fn on(&self, exchange: &str) -> Option<&[Option<String>]> {
        self.0.get(exchange).map(Vec::as_slice)
    }
}

impl Prover<'_> {
    /// What becomes of the messages that `proof`, made for the same arguments, is about.
    pub fn fate(
        &self,
        proof: Proof,
        queue: &Queue,
        settings: &Settings,
        cause: Cause,
        expected: Option<&str>,
    ) -> Fate {
        let keys = || match self.router.queue(&queue.name) {
            Some(_) => {
                [self.router.keys_into(&queue.name), vec![Keys::Exactly(&queue.name)]].concat()
            }
            None => vec![Keys::ANY],
        };
        match proof {
            Err(failure) if self.is_rescued(queue, settings, cause, expected, keys) => {
                Fate::Rescued(failure)
            }
            proof => Fate::without_net(proof, settings),
        }
    }

    /// Whether, with every present binding, each of `keys` ends where it should or in the rescue
    /// queue. The net catches only what no binding matches, so a tap or a dead end defeats it.
    pub fn is_rescued<'k>(
        &self,
        queue: &Queue,
        settings: &'k Settings,
        cause: Cause,
        expected: Option<&str>,
        keys: impl FnOnce() -> Vec<Keys<'k>>,
    ) -> bool {
        let Some(exchange) = settings.exchange().filter(|name| self.router.has_exchange(name))
        else {
            return false;
        };
        if self.router.queue(RESCUE_QUEUE).is_none() {
            return false;
        }
        let arrives = |key: &String| {
            let letter = DeadLetter { key, queue: &queue.name, cause, nets: Some(self.nets) };
            let mut trail = Trail::new(*self, &queue.name, cause, Peril::CycleThroughOrigin);
            let mut is_kept = |end| trail.escapes(end, Key::Own(key));
            let truth = self.router.route(exchange, letter).arrives(&mut |end| match expected {
                _ if end.name == RESCUE_QUEUE => Truth::Yes,
                Some(expected) if end.name != expected => Truth::No,
                _ if cause == Cause::Rejected => self.router.is_lasting(end).into(),
                _ => is_kept(end),
            });
            truth == Truth::Yes
        };
        let keys = settings.routing_key().map_or_else(keys, |key| vec![Keys::Exactly(key)]);
        let mut samples = keys.into_iter().map(|keys| self.router.all_samples(exchange, keys));
        samples.all(|samples| samples.is_some_and(|samples| samples.iter().all(arrives)))
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{DestinationType, fixture},
        *,
    };

    const NET: &str = "quorum flowexp.rescue; headers flowexp.rescue; \
                       flowexp.rescue -> flowexp.rescue x-match=all-with-x x-last-death-reason=expired";

    #[test]
    fn the_net_catches_only_what_no_binding_matches_and_proves_nothing() {
        let netted = "dlx=x; fanout x; policy ^x$ 0 alternate-exchange=flowexp.rescue";
        for (topology, cause, expected) in [
            (netted.into(), Cause::Expired, "rescued"),
            (netted.into(), Cause::Rejected, "lost"),
            (format!("{netted}; classic dead; x -> dead"), Cause::Expired, "delivered"),
            (format!("{netted}; temporary tap; x -> tap"), Cause::Expired, "lost"),
            (format!("{netted}; fanout end; x -> end"), Cause::Expired, "lost"),
            (format!("{netted}; policy x 0 max-length=1"), Cause::Expired, "lost"),
            ("dlx=gone".into(), Cause::Expired, "lost"),
            ("dlx=flowexp.rescue".into(), Cause::Expired, "rescued"),
        ] {
            // The fixture takes a destination for an exchange if there is one of that name.
            let mut snapshot = fixture::snapshot(&format!("classic work {topology}; {NET}"));
            snapshot.bindings.last_mut().unwrap().destination_type = DestinationType::Queue;
            let fate = fixture::with_prover_on(&snapshot, |prover, queue, settings| {
                prover.fate(
                    prover.prove(queue, settings, cause, None),
                    queue,
                    settings,
                    cause,
                    None,
                )
            });
            assert_eq!(<&str>::from(fate), expected, "{topology}");
        }
    }

    #[test]
    fn an_exchanges_name_tells_its_causes() {
        let some = BTreeSet::from([Cause::Rejected, Cause::DeliveryLimit]);
        assert_eq!(rescue_exchange(&some), "flowexp.rescue.rejected-delivery_limit");
        for causes in [some, Cause::DEAD_LETTERED.into()] {
            assert_eq!(rescued_causes(&rescue_exchange(&causes)), Some(causes));
        }
        assert!(!is_rescue_exchange("flowexp.rescue.1a2b3c4d.back1"));
    }
}
