//! Routing in reverse: whose dead letters can arrive in a queue.

use std::{borrow::Cow, cell::OnceCell, collections::HashMap};

use super::{Cause, Definition, Keys, Queue, QueueType, Router, key};

/// A dead-letter exchange, and the routing key if that is fixed.
type RouteName<'a> = (Cow<'a, str>, Option<&'a str>);

/// The routes that queues have or may get. Where each leads is worked out on first use.
#[derive(Default)]
pub struct Senders<'a> {
    routes: Vec<Shared<'a>>,
    positions: HashMap<RouteName<'a>, usize>,
    /// For each queue, the routes whose exchange has some way to it.
    candidates: OnceCell<HashMap<String, Vec<usize>>>,
}

/// One route, and the queues that use it.
struct Shared<'a> {
    name: RouteName<'a>,
    queues: Vec<&'a Queue>,
    /// For each destination, which of `queues` reach it. `None` if all reach the same.
    reaching: OnceCell<Option<HashMap<String, Vec<usize>>>>,
}

impl<'a> Senders<'a> {
    /// Adds the route that `queue` has under a policy with this definition.
    pub fn add(&mut self, queue: &'a Queue, policy: Option<&'a Definition>) {
        let given = |key| policy?.text(key);
        let exchange = given(key::DEAD_LETTER_EXCHANGE).map(Cow::Borrowed);
        self.add_route(queue, exchange, given(key::DEAD_LETTER_ROUTING_KEY));
    }

    /// The same for a policy with this exchange and key. The queue's arguments beat each of them.
    pub fn add_route(
        &mut self,
        queue: &'a Queue,
        exchange: Option<Cow<'a, str>>,
        key: Option<&'a str>,
    ) {
        let own = queue.arguments.text("x-dead-letter-exchange").map(Cow::Borrowed);
        let Some(exchange) = own.or(exchange) else { return };
        if !QueueType::EXPIRING.contains(&queue.kind) {
            return;
        }
        let name = (exchange, queue.arguments.text("x-dead-letter-routing-key").or(key));
        let position = *self.positions.entry(name).or_insert_with_key(|name| {
            let (queues, reaching) = Default::default();
            self.routes.push(Shared { name: name.clone(), queues, reaching });
            self.routes.len() - 1
        });
        let queues = &mut self.routes[position].queues;
        if queues.last().is_none_or(|last| last.name != queue.name) {
            queues.push(queue);
        }
    }

    /// Each exchange and key, with the queues that have or may get them.
    pub fn routes(&self) -> impl Iterator<Item = (&str, Option<&'a str>, &[&'a Queue])> {
        self.routes.iter().map(|route| (&*route.name.0, route.name.1, &route.queues[..]))
    }

    /// The other queues that have a route to `destination`, each with that exchange and key.
    pub fn to<'s>(
        &'s self,
        router: &'s Router,
        destination: &'s str,
    ) -> impl Iterator<Item = (&'a Queue, &'s str, Option<&'s str>)> {
        let candidates = self.candidates.get_or_init(|| {
            let mut candidates: HashMap<_, Vec<_>> = HashMap::new();
            for (position, route) in self.routes.iter().enumerate() {
                index(&mut candidates, route.possible_destinations(router), position);
            }
            candidates
        });
        let routes = candidates.get(destination).into_iter().flatten().map(|&at| &self.routes[at]);
        routes.flat_map(move |route| {
            let senders = route.senders_to(router, destination);
            let others = senders.filter(move |sender| sender.name != destination);
            others.map(|sender| (sender, &*route.name.0, route.name.1))
        })
    }
}

impl<'a> Shared<'a> {
    fn possible_destinations<'r>(&self, router: &Router<'r>) -> Vec<&'r Queue> {
        match &self.name {
            (exchange, Some(key)) if !router.looks_at_origin || exchange.is_empty() => {
                router.destinations(exchange, Keys::Exactly(key), "")
            }
            (exchange, _) => router.queues_behind(exchange),
        }
    }

    fn senders_to(&self, router: &Router, destination: &str) -> impl Iterator<Item = &'a Queue> {
        let reaching = self.reaching.get_or_init(|| self.work_out(router)).as_ref();
        let some = reaching.and_then(|all| all.get(destination)).into_iter().flatten();
        let all = 0..if reaching.is_none() { self.queues.len() } else { 0 };
        some.copied().chain(all).map(|at| self.queues[at])
    }

    fn work_out(&self, router: &Router) -> Option<HashMap<String, Vec<usize>>> {
        let (exchange, key) = &self.name;
        let is_open = || {
            self.possible_destinations(router).len() == 1
                && router.open_route(exchange, None, Cause::Rejected).is_some()
        };
        if key.is_some() && !router.looks_at_origin || key.is_none() && is_open() {
            return None;
        }
        let mut reaching = HashMap::new();
        for (position, queue) in self.queues.iter().enumerate() {
            index(&mut reaching, router.destinations_from(queue, exchange, *key), position);
        }
        Some(reaching)
    }
}

/// Lists `position` once under each of `queues`.
fn index(lists: &mut HashMap<String, Vec<usize>>, queues: Vec<&Queue>, position: usize) {
    for queue in queues {
        let list = lists.entry(queue.name.clone()).or_default();
        if list.last() != Some(&position) {
            list.push(position);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::with_prover;

    #[test]
    fn only_queues_whose_keys_lead_there_are_senders() {
        for (topology, expected) in [
            ("fanout x; x -> dead; classic a dlx=x; classic b dlx=other", "a"),
            ("direct x; x -> dead a; classic a dlx=x; classic b dlx=x", "a"),
            ("classic a dlx= key=dead; classic b dlx= key=a; classic c dlx=", "a"),
            ("classic a dlx=; amq.topic -> a *; classic b dlx=; amq.topic -> b b.*", "a"),
            (
                "topic x; x -> dead a.1; classic a dlx=x; amq.topic -> a a.*; \
                 classic b dlx=x; amq.topic -> b b.*",
                "a",
            ),
            ("fanout y; y -> dead; direct x alternate-exchange=y; classic a dlx=x", "a"),
        ] {
            let senders = with_prover(&format!("classic dead; {topology}"), |prover, dead, _| {
                prover.senders_to(dead).map(|(queue, _)| queue.name.clone()).collect::<String>()
            });
            assert_eq!(senders, expected, "{topology}");
        }
    }
}
