//! How a vhost's exchanges together route a dead letter.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    Binding, Cause, DestinationType, EffectiveExchange, Keys, Object, Queue, RESERVED_PREFIX,
    Route, Scope, Snapshot,
    exchange::{DeadLetter, Matcher, Node},
    is_rescue_exchange,
    reach::{Reach, Truth},
    topic,
};

/// Exchange-to-exchange hops that are followed before a route counts as undecidable.
const MAX_DEPTH: usize = 64;

/// A snapshot's exchanges and bindings, indexed for routing.
pub struct Router<'a> {
    exchanges: HashMap<&'a str, Node<'a>>,
    queues: HashMap<&'a str, &'a Queue>,
    inbound: HashMap<&'a str, Vec<&'a Binding>>,
    /// A word that occurs in no binding key or queue name.
    fresh_word: String,
    /// More words than any binding key has `*`s.
    longest_run: usize,
    any_alternate: bool,
    /// Whether some headers binding looks at which queue a message died in.
    pub(super) looks_at_origin: bool,
    /// The temporary queues that count as lasting.
    chosen: HashSet<&'a str>,
    consulted: RefCell<Scope>,
    open_routes: RefCell<HashMap<RouteKey, Option<Arc<Route>>>>,
}

/// A cause, a dead-letter exchange and a fixed routing key.
type RouteKey = (Cause, String, Option<String>);

impl<'a> Router<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut outbound: HashMap<_, Vec<_>> = HashMap::new();
        let mut inbound: HashMap<_, Vec<_>> = HashMap::new();
        for binding in snapshot.bindings.iter().filter(|binding| !binding.source.is_empty()) {
            outbound.entry(binding.source.as_str()).or_default().push(binding);
            if binding.destination_type == DestinationType::Queue {
                inbound.entry(binding.destination.as_str()).or_default().push(binding);
            }
        }
        let exchanges: HashMap<_, _> =
            EffectiveExchange::of_all(&snapshot.exchanges, &snapshot.policies)
                .into_iter()
                .map(|exchange| {
                    let bindings = outbound.remove(exchange.name).unwrap_or_default();
                    let matcher = Matcher::new(exchange.kind, snapshot.version);
                    let own =
                        |alternate: Option<&'a str>| alternate.filter(|it| !is_rescue_exchange(it));
                    let alternates = exchange.alternates().into_iter().map(own).collect();
                    (exchange.name, Node { matcher, bindings, alternates })
                })
                .collect();

        let keys = || snapshot.bindings.iter().map(|binding| binding.routing_key.as_str());
        let names = || snapshot.queues.iter().map(|queue| queue.name.as_str());
        let mut fresh_word = String::from("anything");
        while keys().chain(names()).any(|text| text.contains(&fresh_word)) {
            fresh_word.push('_');
        }
        Self {
            any_alternate: exchanges.values().any(Node::has_alternate),
            looks_at_origin: snapshot
                .bindings
                .iter()
                .any(|it| it.arguments.contains_key("x-last-death-queue")),
            exchanges,
            queues: names().zip(&snapshot.queues).collect(),
            inbound,
            fresh_word,
            longest_run: keys().map(|key| key.matches('*').count()).max().unwrap_or(0) + 1,
            chosen: HashSet::new(),
            consulted: Scope::NOTHING.into(),
            open_routes: RefCell::default(),
        }
    }

    /// Lets routes end in these queues even if they are temporary, as someone has asked for that.
    pub fn with_dead_letter_queues(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { chosen: names.into_iter().collect(), ..self }
    }

    /// Whether a route may end in `queue`. A debugging tap takes its messages with it.
    pub(super) fn is_lasting(&self, queue: &Queue) -> bool {
        !queue.temporary || self.chosen.contains(queue.name.as_str())
    }

    /// The bindings on which its answers so far depend.
    pub fn consulted(&self) -> Scope {
        self.consulted.borrow().clone()
    }

    /// An exchange with its bindings. Nothing reaches those but through here.
    fn consult(&self, exchange: &str) -> Option<(&'a str, &Node<'a>)> {
        let (name, node) = self.exchanges.get_key_value(exchange)?;
        self.consulted.borrow_mut().add_exchange(name);
        Some((name, node))
    }

    pub fn queue(&self, name: &str) -> Option<&'a Queue> {
        self.queues.get(name).copied()
    }

    pub fn has_exchange(&self, name: &str) -> bool {
        name.is_empty() || self.exchanges.contains_key(name)
    }

    pub fn has(&self, object: &Object) -> bool {
        match object {
            Object::Exchange(exchange) => self.has_exchange(&exchange.name),
            Object::Queue(queue) => self.queue(&queue.name).is_some(),
            Object::Binding(binding) => self.bindings_out_of(&binding.source).contains(&binding),
        }
    }

    pub fn bindings_out_of(&self, exchange: &str) -> &[&'a Binding] {
        self.consult(exchange).map_or(&[], |(_, node)| &node.bindings)
    }

    /// Whether `exchange` may hand a message to another exchange.
    pub fn leads_to_exchanges(&self, exchange: &str) -> bool {
        self.consult(exchange).is_some_and(|(_, node)| {
            let mut bindings = node.bindings.iter();
            node.has_alternate()
                || bindings.any(|it| it.destination_type == DestinationType::Exchange)
        })
    }

    /// The bindings that lead into a queue, but for the default exchange's.
    pub fn bindings_into(&self, queue: &str) -> &[&'a Binding] {
        self.consulted.borrow_mut().add_queue(queue);
        self.inbound.get(queue).map_or(&[], Vec::as_slice)
    }

    /// The keys that messages can carry into a queue through its bindings.
    pub fn keys_into(&self, queue: &str) -> Vec<Keys<'a>> {
        // flowexp's own exchanges only bring back messages that were in the queue before.
        let bindings = self.bindings_into(queue).iter();
        let mut keys: Vec<_> = bindings
            .filter(|binding| !binding.source.starts_with(RESERVED_PREFIX))
            .filter_map(|binding| Some(self.exchanges.get(&*binding.source)?.keys_of(binding)))
            .collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The queues that some message sent to `exchange` could reach, whatever its key.
    pub fn queues_behind(&self, exchange: &str) -> Vec<&'a Queue> {
        if exchange.is_empty() {
            return self.queues.values().copied().collect();
        }
        let bindings = self.behind(exchange).into_iter().flat_map(|node| &node.bindings);
        bindings
            .filter(|binding| binding.destination_type == DestinationType::Queue)
            .filter_map(|binding| self.queue(&binding.destination))
            .collect()
    }

    /// The exchanges that a message sent to one of `entrances` could pass, whatever its key.
    pub fn exchanges_behind<'e>(
        &self,
        entrances: impl IntoIterator<Item = &'e str>,
    ) -> HashSet<&'a str> {
        let known = |name| Some(*self.exchanges.get_key_value(name)?.0);
        let reached = self.walk(entrances.into_iter().filter_map(known).collect());
        reached.into_iter().map(|(name, _)| name).collect()
    }

    /// The route from `exchange` if it is *open*: every key, or the fixed one, leads to one queue
    /// and no other. Thousands of queues can share that answer, whatever their bindings.
    pub(super) fn open_route(
        &self,
        exchange: &str,
        key: Option<&str>,
        cause: Cause,
    ) -> Option<Arc<Route>> {
        let find = || {
            let mut destinations = BTreeSet::new();
            let samples = self.samples(exchange, key.map_or(Keys::ANY, Keys::Exactly))?;
            for key in &samples {
                let reach = self.route(exchange, DeadLetter { key, queue: "", cause, nets: None });
                (reach.arrives(&mut |_| Truth::Yes) == Truth::Yes).then_some(())?;
                destinations.extend(reach.queues().into_iter().map(|queue| queue.name.clone()));
            }
            let route = Route { exchange: exchange.into(), destinations, ..Route::default() };
            (route.destinations.len() == 1).then(|| route.into())
        };
        if self.looks_at_origin {
            return None;
        }
        let question = (cause, exchange.into(), key.map(String::from));
        self.open_routes.borrow_mut().entry(question).or_insert_with(find).clone()
    }

    /// The queues in which the dead letters of `origin` may arrive by this exchange and fixed key.
    pub fn destinations_from(
        &self,
        origin: &Queue,
        exchange: &str,
        key: Option<&str>,
    ) -> Vec<&'a Queue> {
        let open = Cause::DEAD_LETTERED.iter().map(|cause| self.open_route(exchange, key, *cause));
        if let Some(routes) = open.collect::<Option<Vec<_>>>() {
            let names: BTreeSet<_> = routes.iter().flat_map(|route| &route.destinations).collect();
            return names.into_iter().filter_map(|name| self.queue(name)).collect();
        }
        let keys = match key {
            Some(key) => vec![Keys::Exactly(key)],
            None => [self.keys_into(&origin.name), vec![Keys::Exactly(&origin.name)]].concat(),
        };
        keys.into_iter().flat_map(|keys| self.destinations(exchange, keys, &origin.name)).collect()
    }

    /// The queues in which dead letters of `origin` with one of `keys` may arrive.
    pub(super) fn destinations(&self, exchange: &str, keys: Keys, origin: &str) -> Vec<&'a Queue> {
        let samples = match keys {
            Keys::Exactly(key) => Some(vec![key.into()]),
            Keys::Matching(pattern) if exchange.is_empty() => {
                let named = self.queues.keys().filter(|name| topic::matches(pattern, name));
                Some(named.map(ToString::to_string).collect())
            }
            Keys::Matching(_) => self.all_samples(exchange, keys),
        };
        let Some(samples) = samples else { return self.queues_behind(exchange) };
        let letters = samples.iter().flat_map(|key| {
            Cause::DEAD_LETTERED.map(|cause| DeadLetter { key, queue: origin, cause, nets: None })
        });
        letters.flat_map(|letter| self.route(exchange, letter).queues()).collect()
    }

    /// Whether `exchange` has a binding or an alternate.
    pub(super) fn has_way_out(&self, exchange: &str) -> bool {
        let node = self.consult(exchange);
        node.is_some_and(|(_, node)| !node.bindings.is_empty() || node.has_alternate())
    }

    /// Keys such that all of `keys` have a route from `exchange` if these do.
    pub(super) fn samples(&self, exchange: &str, keys: Keys) -> Option<Vec<String>> {
        let pattern = match keys {
            Keys::Exactly(key) => return Some(vec![key.into()]),
            Keys::Matching(pattern) => pattern,
        };
        let mut samples = self.sample(&topic::words(pattern))?;
        // A binding keeps its keys from the alternate exchange, so they may fare worse than others.
        let nodes = if self.any_alternate { self.behind(exchange) } else { Vec::new() };
        let diverting = nodes.into_iter().filter(|node| node.has_alternate());
        samples.extend(self.samples_bound(pattern, diverting)?);
        Some(samples)
    }

    /// Keys that between them take every way from `exchange` that one of `keys` can.
    pub(super) fn all_samples(&self, exchange: &str, keys: Keys) -> Option<Vec<String>> {
        let mut samples = self.samples(exchange, keys)?;
        if let Keys::Matching(pattern) = keys {
            samples.extend(self.samples_bound(pattern, self.behind(exchange).into_iter())?);
        }
        Some(samples)
    }

    /// Keys among `pattern` that `exchange` might send back to `origin`, though it drops others.
    pub(super) fn samples_returning(
        &self,
        exchange: &str,
        pattern: &str,
        origin: &str,
    ) -> Option<Vec<String>> {
        if exchange.is_empty() {
            return Some(
                topic::matches(pattern, origin).then(|| origin.into()).into_iter().collect(),
            );
        }
        self.samples_bound(pattern, self.behind(exchange).into_iter())
    }

    /// Keys that stand for what `pattern` has in common with each binding of `nodes`.
    fn samples_bound<'n>(
        &'n self,
        pattern: &str,
        nodes: impl Iterator<Item = &'n Node<'a>>,
    ) -> Option<Vec<String>> {
        let mut samples = Vec::new();
        for node in nodes {
            for binding in &node.bindings {
                match node.keys_of(binding) {
                    Keys::ANY => {}
                    Keys::Exactly(key) if topic::matches(pattern, key) => samples.push(key.into()),
                    Keys::Exactly(_) => {}
                    Keys::Matching(bound) => {
                        for common in topic::overlap(&topic::words(pattern), &topic::words(bound))?
                        {
                            samples.extend(self.sample(&common)?);
                        }
                    }
                }
            }
        }
        Some(samples)
    }

    fn sample(&self, pattern: &[&str]) -> Option<Vec<String>> {
        topic::samples(pattern, &self.fresh_word, self.longest_run)
    }

    fn behind(&self, exchange: &str) -> Vec<&Node<'a>> {
        let entrance = self.exchanges.get_key_value(exchange).map(|(name, _)| *name);
        self.walk(Vec::from_iter(entrance)).into_iter().map(|(_, node)| node).collect()
    }

    fn walk(&self, mut open: Vec<&'a str>) -> Vec<(&'a str, &Node<'a>)> {
        let (mut reached, mut seen) = (Vec::new(), HashSet::new());
        while let Some(name) = open.pop() {
            if let Some((_, node)) = self.consult(name).filter(|_| seen.insert(name)) {
                let onward = node.bindings.iter();
                let onward = onward.filter(|b| b.destination_type == DestinationType::Exchange);
                open.extend(onward.map(|b| b.destination.as_str()));
                open.extend(node.alternates.iter().flatten());
                reached.push((name, node));
            }
        }
        reached
    }

    pub(super) fn route(&self, exchange: &str, letter: DeadLetter) -> Reach<'a> {
        if exchange.is_empty() {
            return self.queue(letter.key).map_or(Reach::NOWHERE, Reach::Queue);
        }
        self.visit(exchange, letter, &mut Vec::new(), 0)
    }

    fn visit(
        &self,
        exchange: &str,
        letter: DeadLetter,
        seen: &mut Vec<&'a str>,
        depth: usize,
    ) -> Reach<'a> {
        // The broker visits an exchange once. Reached second-hand, the default one routes nothing.
        let Some((name, node)) = self.consult(exchange) else { return Reach::NOWHERE };
        if seen.contains(&name) {
            return Reach::NOWHERE;
        }
        if depth == MAX_DEPTH {
            return Reach::Unknown;
        }
        seen.push(name);

        let (certain, possible) = node.matching(letter);
        let mut follow = |bindings: Vec<&Binding>| -> Vec<_> {
            let ways = bindings.into_iter().map(|binding| match binding.destination_type {
                DestinationType::Exchange => {
                    self.visit(&binding.destination, letter, seen, depth + 1)
                }
                DestinationType::Queue => {
                    self.queue(&binding.destination).map_or(Reach::NOWHERE, Reach::Queue)
                }
            });
            ways.collect()
        };
        let (mut certain, mut possible) = (follow(certain), follow(possible));
        if matches!(node.matcher, Matcher::ModulusHash) && !possible.is_empty() {
            return Reach::OneOf(possible);
        }
        // Any match keeps the message from the alternate, even one that leads nowhere.
        let alternates = match letter.nets.and_then(|nets| nets.on(name)) {
            Some(netted) => netted.iter().map(Option::as_deref).collect(),
            None => node.alternates.clone(),
        };
        possible.extend(alternates.into_iter().map(|alternate| match alternate {
            Some(alternate) if certain.is_empty() => self.visit(alternate, letter, seen, depth + 1),
            _ => Reach::NOWHERE,
        }));
        certain.push(Reach::OneOf(possible));
        Reach::Each(certain)
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Version, fixture, reach::Truth::*},
        *,
    };

    /// Whether a message that expired in `work` with the key `a.b` gets from `x` to `dead`.
    fn arrives(topology: &str) -> Truth {
        let snapshot = fixture::snapshot(&format!("classic dead; fanout y; y -> dead; {topology}"));
        let letter = DeadLetter { key: "a.b", queue: "work", cause: Cause::Expired, nets: None };
        Router::new(&snapshot).route("x", letter).arrives(&mut |_| Yes)
    }

    #[test]
    fn exchanges_route_as_on_the_broker() {
        for (topology, expected) in [
            ("direct x; x -> dead a.b", Yes),
            ("direct x; x -> dead a.*", No),
            ("topic x; x -> dead a.*", Yes),
            ("topic x; x -> dead *", No),
            ("fanout x; x -> dead other", Yes),
            ("topic x; x -> y #", Yes),
            ("fanout x; x -> x", No),
            ("x-random x; x -> dead", Maybe),
            ("headers x; x -> dead", Yes),
            ("headers x; x -> dead x-match=any", No),
            ("headers x; x -> dead colour=red", Maybe),
            ("headers x; x -> dead x-last-death-reason=rejected", Yes),
            ("headers x; x -> dead x-match=all-with-x x-last-death-reason=rejected", No),
            ("headers x; x -> dead x-match=any-with-x x-last-death-queue=work colour=red", Yes),
        ] {
            assert_eq!(arrives(topology), expected, "{topology}");
        }
    }

    #[test]
    fn a_modulus_hash_exchange_picks_one_binding_from_4_3() {
        for (version, bindings, expected) in [
            (Version::V4_3, "x -> dead; x -> y", Yes),
            (Version::V4_3, "x -> dead; fanout end; x -> end", Maybe),
            (Version::V4, "x -> dead", Maybe),
        ] {
            let topology =
                format!("classic dead; fanout y; y -> dead; x-modulus-hash x; {bindings}");
            let snapshot = Snapshot { version, ..fixture::snapshot(&topology) };
            let letter = DeadLetter { key: "a", queue: "work", cause: Cause::Expired, nets: None };
            assert_eq!(Router::new(&snapshot).route("x", letter).arrives(&mut |_| Yes), expected);
        }
    }

    #[test]
    fn an_alternate_takes_what_no_binding_matches() {
        for (topology, expected) in [
            ("direct x alternate-exchange=y", Yes),
            ("direct x alternate-exchange=", No),
            ("fanout x alternate-exchange=y; fanout end; x -> end", No),
            ("headers x alternate-exchange=y; x -> dead colour=red", Yes),
            ("direct x; policy x 0 alternate-exchange=y", Yes),
            ("direct x alternate-exchange=gone; policy x 0 alternate-exchange=y", No),
            ("direct x; policy x 0 alternate-exchange=y; policy . 1 max-length=1", No),
            // Either of two tied policies may win.
            ("direct x; policy x 0 alternate-exchange=y; policy . 0 max-length=1", Maybe),
            (
                "direct x; policy x 0 alternate-exchange=gone; policy . 0 alternate-exchange=y",
                Maybe,
            ),
        ] {
            assert_eq!(arrives(topology), expected, "{topology}");
        }
    }
}
