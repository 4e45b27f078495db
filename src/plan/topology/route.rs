//! A managed route: a topic exchange, a quorum queue, and a binding that must carry only the flow's
//! own dead letters.

use std::collections::{HashMap, HashSet};

use super::objects::{self, is_marked, role};
use crate::{
    model::{
        Binding, Definition, DestinationType, Exchange, Finding, Object, Reason, Severity, key,
    },
    plan::{DeadLetter, Flow, Mode, Request, Spec},
};

/// Who else uses the exchanges that flows create or bind to.
pub struct Exchanges<'a> {
    request: Request<'a>,
    /// Each with the position of its flow.
    specs: HashMap<&'a str, Vec<(usize, &'a Spec)>>,
    declared: HashMap<&'a str, &'a Exchange>,
    /// Those of taps are left out.
    bindings: HashMap<&'a str, Vec<&'a Binding>>,
}

impl<'a> Exchanges<'a> {
    pub fn new(request: Request<'a>) -> Self {
        let Request { flows, snapshot, .. } = request;
        let mut specs: HashMap<_, Vec<_>> = HashMap::new();
        for (position, flow) in flows.iter().enumerate().filter(|(_, it)| it.mode != Mode::Deleting)
        {
            for (spec, route) in flow.specs().filter_map(|it| Some((it, it.dead_letter.as_ref()?)))
            {
                specs.entry(route.exchange.as_str()).or_default().push((position, spec));
            }
        }
        let taps = snapshot.queues.iter().filter(|queue| queue.temporary);
        let taps: HashSet<_> = taps.map(|queue| &queue.name).collect();
        let mut bindings: HashMap<_, Vec<_>> = HashMap::new();
        for binding in snapshot.bindings.iter().filter(|it| specs.contains_key(it.source.as_str()))
        {
            if !taps.contains(&binding.destination) {
                bindings.entry(binding.source.as_str()).or_default().push(binding);
            }
        }
        let declared = snapshot.exchanges.iter().map(|it| (it.name.as_str(), it)).collect();
        Self { request, specs, declared, bindings }
    }

    /// The objects of the spec's route, or why its binding may not be made.
    pub fn route(&self, flow: usize, spec: &Spec) -> Result<Vec<Object>, Finding> {
        let (Some(route), Some(queue)) = (&spec.dead_letter, spec.dead_letter_queue()) else {
            return Ok(Vec::new());
        };
        let (owner, none) = (self.request.owner, Definition::default);
        let mut objects = vec![objects::quorum_queue(owner, queue, none())];
        if route.exchange.is_empty() {
            return Ok(objects);
        }
        if !route.exchange.starts_with("amq.") {
            objects.push(objects::exchange(owner, &route.exchange, "topic", none()));
        }
        let is_bound = self.bindings_of(route).any(|binding| binding.destination == queue);
        match self.other_traffic(flow, spec) {
            None => objects.push(objects::binding(
                &route.exchange,
                (DestinationType::Queue, queue),
                key_of(route),
                none(),
            )),
            // Someone has bound it as they see fit, and the proof decides whether that will do.
            Some(_) if is_bound => {}
            Some(traffic) => return Err(self.finding(Severity::Error, "would", spec, &traffic)),
        }
        Ok(objects)
    }

    /// A warning for a binding that flowexp has made, and that it would not make now.
    pub fn warning(&self, flow: usize, spec: &Spec) -> Option<Finding> {
        let (route, queue) = (spec.dead_letter.as_ref()?, spec.dead_letter_queue()?);
        let traffic = self.other_traffic(flow, spec)?;
        self.bindings_of(route)
            .find(|it| it.destination == queue && it.routing_key == key_of(route))?;
        let queue = self.request.snapshot.queues.iter().find(|it| it.name == queue)?;
        role(self.request.owner, queue)?;
        Some(self.finding(Severity::Warning, "may", spec, &traffic))
    }

    fn bindings_of(&self, route: &DeadLetter) -> impl Iterator<Item = &'a Binding> {
        self.bindings.get(route.exchange.as_str()).into_iter().flatten().copied()
    }

    /// What else a binding to the spec's queue would copy.
    fn other_traffic(&self, flow: usize, spec: &Spec) -> Option<String> {
        let route = spec.dead_letter.as_ref().filter(|route| !route.exchange.is_empty())?;
        let declared = self.declared.get(route.exchange.as_str());
        let kind =
            declared.map_or(route.exchange.strip_prefix("amq.").unwrap_or("topic"), |it| &it.kind);
        // The key that the binding is limited to. In a direct exchange `#` is a key like any other.
        let only = match kind {
            "direct" => Some(key_of(route)),
            "topic" => route.routing_key.as_deref(),
            _ => None,
        };

        let flows = self.request.flows;
        let is_applied = |flow: &Flow, spec| flow.applied.as_deref() == Some(spec);
        let mut others = self.specs.get(route.exchange.as_str()).into_iter().flatten();
        let rival = others.find(|&&(position, other)| {
            let their_key = other.dead_letter.as_ref().and_then(|it| it.routing_key.as_deref());
            let came_first = || {
                is_applied(&flows[position], other)
                    || position < flow && !is_applied(&flows[flow], spec)
            };
            only.zip(their_key).map_or(kind != "direct", |(own, theirs)| own == theirs)
                && position != flow
                && other.dead_letter_queue().is_some_and(|it| Some(it) != spec.dead_letter_queue())
                && came_first()
        });
        if let Some((position, _)) = rival {
            return Some(format!(
                "mix its dead letters with those of the flow {}",
                flows[*position].id
            ));
        }
        if declared.is_some_and(|it| is_marked(self.request.owner, &it.arguments)) {
            return None;
        }
        let other = self.bindings_of(route).find(|binding| {
            Some(binding.destination.as_str()) != spec.dead_letter_queue()
                && only.is_none_or(|key| key == binding.routing_key)
        });
        let alternate = declared.and_then(|it| it.arguments.text(key::ALTERNATE_EXCHANGE));
        match other
            .map(|binding| binding.destination.as_str())
            .or(alternate.filter(|_| only.is_none()))
        {
            Some(other) => Some(format!("also get what is meant for {other:?}")),
            None if only.is_none() && declared.is_some() && route.exchange.starts_with("amq.") => {
                Some("also get whatever applications publish there".into())
            }
            None => None,
        }
    }

    fn finding(&self, severity: Severity, verb: &str, spec: &Spec, traffic: &str) -> Finding {
        let exchange = spec.dead_letter.as_ref().map_or("", |route| &route.exchange);
        let message = format!(
            "bound to the exchange {exchange:?}, the queue {:?} {verb} {traffic}: give the flow an \
             exchange of its own, or a deadLetter.routingKey that nothing else there matches",
            spec.dead_letter_queue().unwrap_or_default()
        );
        Finding::new(
            severity,
            Reason::DeadLetterExchangeShared,
            &self.request.snapshot.vhost,
            message,
        )
    }
}

fn key_of(route: &DeadLetter) -> &str {
    route.routing_key.as_deref().unwrap_or("#")
}
