//! The route proof: following a queue's dead letters to where they end up.

use std::{collections::HashSet, rc::Rc, sync::Arc};

use super::{
    Cause, Failure, Keys, Nets, OnwardLoss, Proof, Queue, Route, Router, Senders, Settings,
    exchange::DeadLetter,
    is_rescue_exchange,
    onward::{Key, Peril, Trail},
    reach::{Reach, Truth},
};

/// The settings that a queue may have. There are several while policies tie, or during a change.
pub type PossibleSettings = Rc<[Settings]>;

/// Proves routes on a topology whose queues have the settings that `settings_of` gives.
#[derive(Clone, Copy)]
pub struct Prover<'a> {
    pub router: &'a Router<'a>,
    /// It must know every route that `settings_of` gives.
    pub senders: &'a Senders<'a>,
    pub nets: &'a Nets,
    pub settings_of: &'a dyn Fn(&Queue) -> PossibleSettings,
}

impl<'a> Prover<'a> {
    /// Follows the messages that die of `cause` in `queue`, with every key that is known to come.
    ///
    /// `expected` is a queue that they must arrive in. A queue that is not in the snapshot yet may
    /// get any bindings, and so needs a route for any key.
    pub fn prove(
        &self,
        queue: &Queue,
        settings: &Settings,
        cause: Cause,
        expected: Option<&str>,
    ) -> Proof {
        if let Some(route) = self.open_route(queue, settings, cause, expected) {
            return Ok(route);
        }
        if settings.routing_key().is_some() || self.router.queue(&queue.name).is_none() {
            return self.prove_for_any_key(queue, settings, cause, expected);
        }
        let mut route = self.start(settings.exchange())?;
        let follow =
            |route: &mut _, keys| self.follow(route, &queue.name, keys, cause, expected).err();

        let keys = self.router.keys_into(&queue.name);
        // A certain loss outranks a doubt, since a doubt can be approved.
        let failure =
            keys.iter().filter_map(|keys| follow(&mut route, *keys)).min_by_key(Failure::reason);
        let lost_onward = route.lost_onward.clone();
        let own_name_comes = || {
            keys.is_empty()
                || settings.federated
                || self.senders_to(queue).any(|(_, sender)| sender.exchange() == Some(""))
        };
        match (failure, follow(&mut route, Keys::Exactly(&queue.name))) {
            (Some(failure), _) => Err(failure),
            (None, Some(failure)) if own_name_comes() => Err(failure),
            (None, None) if keys.is_empty() => Ok(route.into()),
            (None, direct_publishes) => Ok(Route { direct_publishes, lost_onward, ..route }.into()),
        }
    }

    /// The same, whatever the queue's bindings were or will be.
    pub fn prove_for_any_key(
        &self,
        queue: &Queue,
        settings: &Settings,
        cause: Cause,
        expected: Option<&str>,
    ) -> Proof {
        let mut route = self.start(settings.exchange())?;
        let keys = settings.routing_key().map_or(Keys::ANY, Keys::Exactly);
        self.follow(&mut route, &queue.name, keys, cause, expected)?;
        Ok(route.into())
    }

    /// The other queues whose dead letters may arrive in `queue`, with the settings that do it.
    pub fn senders_to<'s>(
        &'s self,
        queue: &'s Queue,
    ) -> impl Iterator<Item = (&'a Queue, Settings)> + use<'a, 's> {
        self.senders.to(self.router, &queue.name).filter_map(|(sender, exchange, key)| {
            let possible = (self.settings_of)(sender);
            let sending = possible.iter().filter(|it| it.route() == (Some(exchange), key));
            // Of several, the one that holds nothing back is the worst.
            Some((sender, sending.min_by_key(|it| it.at_least_once)?.clone()))
        })
    }

    /// The proof without a look at the queue's bindings, if all keys go to one queue that passes
    /// nothing on.
    fn open_route(
        &self,
        queue: &Queue,
        settings: &Settings,
        cause: Cause,
        expected: Option<&str>,
    ) -> Option<Arc<Route>> {
        let exchange = settings.exchange().filter(|it| !is_rescue_exchange(it))?;
        let route = self.router.open_route(exchange, settings.routing_key(), cause)?;
        let end = self.router.queue(route.destinations.first()?)?;
        if end.name == queue.name
            || !self.router.is_lasting(end)
            || expected.is_some_and(|expected| expected != end.name)
        {
            return None;
        }
        let possible = (self.settings_of)(end);
        let killing = || possible.iter().filter(|it| it.passes_on());
        if killing().any(|it| it.exchange().is_some()) {
            return None;
        }
        let Some(retention) = killing().next() else { return Some(route) };
        let lost_onward = Some(OnwardLoss {
            queue: end.name.clone(),
            cause: if retention.message_ttl.is_some() { Cause::Expired } else { Cause::Maxlen },
            key: settings.routing_key().unwrap_or(&queue.name).into(),
            is_certain: true,
        });
        Some(Route { lost_onward, ..Route::clone(&route) }.into())
    }

    /// The little that can be proven with no queue to start from: `exchange` leads somewhere.
    pub fn prove_exchange(
        &self,
        exchange: &str,
        key: Option<&str>,
        expected: Option<&str>,
    ) -> Proof {
        let mut route = self.start(Some(exchange))?;
        if let Some(key) = key {
            match self.follow(&mut route, "", Keys::Exactly(key), Cause::Rejected, expected) {
                Ok(()) | Err(Failure::Unprovable { .. }) => return Ok(route.into()),
                Err(failure) => return Err(failure),
            }
        }
        let behind = self.router.queues_behind(exchange);
        let lasting = behind.into_iter().filter(|queue| self.router.is_lasting(queue));
        route.destinations.extend(lasting.map(|queue| queue.name.clone()));
        let exchange = exchange.into();
        match expected {
            _ if route.destinations.is_empty() => Err(Failure::Unbound { exchange }),
            Some(expected) if !route.destinations.contains(expected) => {
                Err(Failure::WrongQueue { exchange, key: None, expected: expected.into() })
            }
            _ => Ok(route.into()),
        }
    }

    fn start(&self, exchange: Option<&str>) -> Result<Route, Failure> {
        match exchange {
            None => Err(Failure::NoExchange),
            Some(exchange) if is_rescue_exchange(exchange) => Err(Failure::Diverted),
            Some(exchange) if self.router.has_exchange(exchange) => {
                Ok(Route { exchange: exchange.into(), ..Route::default() })
            }
            Some(exchange) => Err(Failure::ExchangeMissing { exchange: exchange.into() }),
        }
    }

    /// Follows `keys` from the route's exchange, and adds the queues that they reach to it.
    fn follow(
        &self,
        route: &mut Route,
        origin: &str,
        keys: Keys,
        cause: Cause,
        expected: Option<&str>,
    ) -> Result<(), Failure> {
        let exchange = || route.exchange.clone();
        let unprovable = || Failure::Unprovable { exchange: exchange() };
        let mut outcome = Ok(());
        let mut samples = self.router.samples(&route.exchange, keys).ok_or_else(unprovable)?;
        samples.reverse();
        let mut sampled_onward = HashSet::new();
        while let Some(key) = samples.pop() {
            let letter = DeadLetter { key: &key, queue: origin, cause, nets: None };
            let reach = self.router.route(&route.exchange, letter);
            let escapes = |peril| {
                let mut trail = Trail::new(*self, origin, cause, peril);
                (reach.arrives(&mut |queue| trail.escapes(queue, Key::Own(&key))), trail)
            };
            let (is_kept, trail) = escapes(Peril::AnyLoss);
            let survives = match (is_kept, cause) {
                (Truth::Yes, _) => Truth::Yes,
                (_, Cause::Rejected) => reach.arrives(&mut |it| self.router.is_lasting(it).into()),
                _ => escapes(Peril::CycleThroughOrigin).0,
            };
            let delivered = expected.map_or(Truth::Yes, |expected| {
                reach.arrives(&mut |queue| (queue.name == expected).into())
            });
            match (survives, trail.cycle, expected) {
                (Truth::No, Some(path), _) => return Err(Failure::Cycle { path }),
                (Truth::No, ..) => return Err(self.dead_end(exchange(), &reach, key, keys)),
                (_, _, Some(expected)) if delivered == Truth::No => {
                    let (key, expected) = (Some(key), expected.into());
                    return Err(Failure::WrongQueue { exchange: exchange(), key, expected });
                }
                _ if survives.min(delivered) == Truth::Maybe => outcome = Err(unprovable()),
                _ => {}
            }
            let arrived = reach.queues().into_iter().map(|queue| &queue.name);
            let kept = arrived.filter(|name| cause == Cause::Rejected || *name != origin);
            route.destinations.extend(kept.cloned());

            if is_kept != Truth::Yes && route.lost_onward.as_ref().is_none_or(|it| !it.is_certain) {
                let is_certain = is_kept == Truth::No;
                let loss = trail.loss.map(|loss| OnwardLoss { is_certain, ..loss });
                route.lost_onward = loss.or(route.lost_onward.take());
            }

            // An exchange further on may close a cycle for only some of the keys.
            let (Keys::Matching(pattern), false) = (keys, cause == Cause::Rejected) else {
                continue;
            };
            for onward in trail.keyed_exchanges {
                if sampled_onward.insert(onward.clone()) {
                    let more = self.router.samples_returning(&onward, pattern, origin);
                    samples.extend(more.ok_or_else(unprovable)?);
                }
            }
        }
        outcome
    }

    fn dead_end(&self, exchange: String, reach: &Reach, key: String, keys: Keys) -> Failure {
        match keys {
            _ if !reach.queues().is_empty() => Failure::Temporary { exchange },
            _ if !exchange.is_empty() && !self.router.has_way_out(&exchange) => {
                Failure::Unbound { exchange }
            }
            Keys::Exactly(_) => Failure::Unroutable { exchange, key, among: None },
            Keys::Matching(among) => {
                Failure::Unroutable { exchange, key, among: Some(among.into()) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::with_prover, *};

    fn assert_verdicts(cause: Cause, table: &[(&str, &str)]) {
        for (topology, expected) in table {
            let topology = format!("classic work {topology}; classic dead");
            let proof = with_prover(&topology, |prover, queue, settings| {
                prover.prove(queue, settings, cause, None)
            });
            let verdict = proof.map_or_else(|it| it.reason().to_string(), |it| it.to_string());
            assert_eq!(verdict, *expected, "{topology}");
        }
    }

    #[test]
    fn every_key_that_can_come_needs_a_route() {
        let unroutable = "DeadLetterUnroutable";
        assert_verdicts(
            Cause::Expired,
            &[
                ("", "NoDeadLetterExchange"),
                ("dlx=x", "DeadLetterExchangeMissing"),
                ("dlx=x; fanout x", unroutable),
                ("dlx= key=dead", "(default) → dead"),
                ("dlx=x; direct x; x -> dead work", "x → dead"),
                ("dlx=x; direct x; x -> dead a; amq.direct -> work a", "x → dead"),
                ("dlx=x; direct x; x -> dead a; amq.fanout -> work a", unroutable),
                ("dlx=x key=a; direct x; x -> dead a; amq.fanout -> work", "x → dead"),
                ("dlx=x; topic x; x -> dead a.*; amq.topic -> work a.#", unroutable),
                ("dlx=x; topic x; x -> dead a; x -> dead a.*.#; amq.topic -> work a.#", "x → dead"),
                ("dlx=x; headers x; x -> dead colour=red", "DeadLetterUnprovable"),
                (
                    "dlx=x; direct x alternate-exchange=amq.fanout; amq.fanout -> dead; \
                 fanout end; x -> end a; amq.topic -> work *",
                    unroutable,
                ),
            ],
        );
    }

    const RETRY: &str = "dlx= key=wait; classic wait x-message-ttl=5 dlx= key=work";

    #[test]
    fn a_cycle_fails_unless_a_copy_gets_out_or_it_was_rejected() {
        assert_verdicts(Cause::Rejected, &[(RETRY, "(default) → wait")]);
        assert_verdicts(
            Cause::Expired,
            &[
                (RETRY, "DeadLetterCycle"),
                ("dlx=", "DeadLetterCycle"),
                ("dlx=x; fanout x; x -> work; x -> dead", "x → dead"),
                ("dlx= key=wait; classic wait x-max-length=0 dlx= key=work", "DeadLetterCycle"),
            ],
        );
    }

    #[test]
    fn a_second_cycle_is_no_way_out_of_the_first() {
        let both = "dlx=x; classic wait x-message-ttl=0 dlx=x; fanout x; x -> work; x -> wait";
        assert_verdicts(Cause::Expired, &[(both, "DeadLetterCycle")]);
    }

    #[test]
    fn a_cycle_that_only_some_keys_take_is_found() {
        let to_wait =
            "dlx=x; fanout x; x -> wait; amq.fanout -> work; classic wait x-message-ttl=0";
        assert_verdicts(
            Cause::Expired,
            &[
                (&format!("{to_wait} dlx="), "DeadLetterCycle"),
                (&format!("{to_wait} dlx=amq.topic; amq.topic -> work a.*"), "DeadLetterCycle"),
                (&format!("{to_wait} dlx=amq.topic; amq.topic -> dead a.*"), "x → wait"),
            ],
        );
    }

    #[test]
    fn a_later_queue_that_loses_the_last_copy_is_named() {
        let retry = "classic work dlx=x; amq.direct -> work a; fanout x; x -> wait; \
                     classic wait x-message-ttl=5";
        for (rest, expected) in [
            ("dlx=amq.direct", None),
            ("dlx=amq.topic; amq.topic -> work b", Some("wait")),
            ("dlx=amq.topic; classic dead; x -> dead", None),
            // Only a publisher's header could save a copy.
            ("dlx=amq.headers; classic dead; amq.headers -> dead colour=red", Some("wait")),
            ("dlx=gone; classic dead; headers h; x -> h; h -> dead colour=red", Some("wait")),
            ("dlx= key=last; classic last x-max-length=5", Some("last")),
        ] {
            let proof = with_prover(&format!("{retry} {rest}"), |prover, queue, settings| {
                prover.prove(queue, settings, Cause::Rejected, None)
            });
            let loser = proof.unwrap().lost_onward.clone().map(|loss| loss.queue);
            assert_eq!(loser.as_deref(), expected, "{rest}");
        }
    }

    #[test]
    fn a_tap_is_no_end_of_a_route() {
        let tapped = "dlx=x; fanout x; temporary tap; x -> tap";
        for cause in Cause::DEAD_LETTERED {
            let both = format!("{tapped}; x -> dead");
            assert_verdicts(cause, &[(tapped, "DeadLetterUnroutable"), (&both, "x → dead, tap")]);
        }
    }

    #[test]
    fn a_queue_that_takes_dead_letters_by_its_name_needs_a_route_for_that_key() {
        let keyed = "dlx=x; direct x; x -> dead a; amq.direct -> work a";
        let fed = format!("{keyed}; classic wait dlx= key=work");
        let bound = format!("{fed}; x -> dead work");
        assert_verdicts(Cause::Rejected, &[(&fed, "DeadLetterUnroutable"), (&bound, "x → dead")]);

        let proof =
            with_prover(&format!("classic work {keyed}; classic dead"), |prover, queue, it| {
                prover.prove(
                    queue,
                    &Settings { federated: true, ..it.clone() },
                    Cause::Expired,
                    None,
                )
            });
        assert!(matches!(proof, Err(Failure::Unroutable { key, .. }) if key == "work"));
    }
}
