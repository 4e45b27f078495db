//! A queue's settings and routes, as `audit` and `plan` both show them.

use std::{collections::BTreeSet, fmt::Display};

use serde::Serialize;

use super::output::{Cell, Graph, Page, Tone, grouped};
use crate::{
    audit::Fates,
    model::{Cause, Fate, Millis, Overflow, Setting, Settings, Source},
};

#[derive(Clone, Serialize)]
pub struct Sourced<T> {
    value: T,
    source: Source,
}

impl<T> From<Setting<T>> for Sourced<T> {
    fn from(Setting { value, source }: Setting<T>) -> Self {
        Self { value, source }
    }
}

/// Times are in milliseconds.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingsView {
    #[serde(rename = "messageTTL")]
    message_ttl: Option<Sourced<u64>>,
    #[serde(rename = "unusedQueueTTL")]
    unused_queue_ttl: Option<Sourced<u64>>,
    max_length: Option<Sourced<u64>>,
    max_length_bytes: Option<Sourced<u64>>,
    overflow: Sourced<Overflow>,
    delivery_limit: Option<Sourced<u64>>,
    dead_letter_exchange: Option<Sourced<String>>,
    dead_letter_routing_key: Option<Sourced<String>>,
    at_least_once: bool,
}

impl From<&Settings> for SettingsView {
    fn from(settings: &Settings) -> Self {
        let millis = |set: Setting<Millis>| Sourced { value: set.value.0, source: set.source };
        Self {
            message_ttl: settings.message_ttl.map(millis),
            unused_queue_ttl: settings.expires.map(millis),
            max_length: settings.max_length.map(Into::into),
            max_length_bytes: settings.max_bytes.map(Into::into),
            overflow: settings.overflow.into(),
            delivery_limit: settings.delivery_limit.map(Into::into),
            dead_letter_exchange: settings.dead_letter_exchange.clone().map(Into::into),
            dead_letter_routing_key: settings.dead_letter_routing_key.clone().map(Into::into),
            at_least_once: settings.at_least_once,
        }
    }
}

impl SettingsView {
    /// Each setting in effect, in words, with its source. `None` where there is none.
    pub fn words(&self) -> [(&'static str, Option<(String, Source)>); 9] {
        fn said<T, S: Display>(
            set: &Option<Sourced<T>>,
            say: impl Fn(&T) -> S,
        ) -> Option<(String, Source)> {
            set.as_ref().map(|set| (say(&set.value).to_string(), set.source))
        }
        let bounded = self.max_length.is_some() || self.max_length_bytes.is_some();
        let overflow = Some(self.overflow.clone()).filter(|_| bounded);
        let strategy = said(&self.dead_letter_exchange, |_| "at-least-once");
        [
            ("message TTL", said(&self.message_ttl, |ttl| Millis(*ttl))),
            ("unused-queue TTL", said(&self.unused_queue_ttl, |ttl| Millis(*ttl))),
            ("max messages", said(&self.max_length, |limit| *limit)),
            ("max bytes", said(&self.max_length_bytes, |limit| size(*limit))),
            ("overflow", said(&overflow, |overflow| *overflow)),
            ("delivery limit", said(&self.delivery_limit, |limit| *limit)),
            ("dead-letter exchange", said(&self.dead_letter_exchange, |name| format!("{name:?}"))),
            ("dead-letter key", said(&self.dead_letter_routing_key, |key| format!("{key:?}"))),
            ("strategy", strategy.filter(|_| self.at_least_once)),
        ]
    }
}

/// As a flow's `limit.bytes` would be written.
fn size(bytes: u64) -> String {
    let units = [("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
    let whole = units.into_iter().find(|(_, unit)| bytes >= *unit && bytes.is_multiple_of(*unit));
    whole.map_or(bytes.to_string(), |(suffix, unit)| format!("{}{suffix}", bytes / unit))
}

/// The causes of death that share one fate.
#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct RouteView {
    causes: Vec<Cause>,
    /// `delivered`, `lost`, `rescued`, `held`, `unproven` or `unchecked`.
    outcome: &'static str,
    exchange: Option<String>,
    destinations: BTreeSet<String>,
}

impl RouteView {
    pub fn all(fates: &Fates, settings: &Settings) -> Vec<Self> {
        let mut routes: Vec<Self> = Vec::new();
        let mut add = |cause, outcome, exchange: Option<&str>, to: &BTreeSet<String>| {
            let same = |route: &&mut Self| {
                (route.outcome, route.exchange.as_deref(), &route.destinations)
                    == (outcome, exchange, to)
            };
            match routes.iter_mut().find(same) {
                Some(route) => route.causes.push(cause),
                None => {
                    let (exchange, destinations) = (exchange.map(String::from), to.clone());
                    routes.push(Self { causes: vec![cause], outcome, exchange, destinations });
                }
            }
        };
        let nowhere = BTreeSet::new();
        for (&cause, fate) in fates {
            let to = fate.route().map_or(&nowhere, |route| &route.destinations);
            add(cause, <&Fate as Into<&str>>::into(fate), settings.exchange(), to);
        }
        if settings.expires.is_some() {
            add(Cause::UnusedQueue, "lost", None, &nowhere);
        }
        routes
    }

    /// Any queue with no dead-letter exchange drops what its consumers reject.
    pub fn is_remarkable(&self) -> bool {
        self.exchange.is_some() || self.causes != [Cause::Rejected]
    }

    fn causes(&self) -> String {
        self.causes.iter().map(Cause::to_string).collect::<Vec<_>>().join(", ")
    }

    fn exchange(&self) -> &str {
        match self.exchange.as_deref() {
            None => "(none)",
            Some("") => "(default)",
            Some(name) => name,
        }
    }

    pub fn draw(&self, graph: &mut Graph, vhost: &str, queue: &str) {
        let via = self.exchange.as_ref().map(|_| format!(" via {}", self.exchange()));
        let label = self.causes() + &via.unwrap_or_default();
        self.destinations.iter().for_each(|to| graph.route(vhost, queue, &label, to));
        if self.destinations.is_empty() {
            graph.dead_end(vhost, queue, &label, self.outcome);
        }
    }
}

/// One row for all the queues whose messages of the same causes go the same way.
pub fn route_table<'a>(page: &mut Page, routes: impl Iterator<Item = (&'a RouteView, &'a str)>) {
    let rows = grouped(routes).into_iter().map(|(route, queues)| {
        let destinations: Vec<_> = route.destinations.iter().map(String::as_str).collect();
        let end = match route.outcome {
            "delivered" => Cell { lines: page.names(&destinations), tone: Tone::Good },
            "lost" => Cell::from("LOST").toned(Tone::Bad),
            other => Cell::from(other.to_uppercase()).toned(Tone::Doubtful),
        };
        vec![names(page, &queues), route.causes().into(), route.exchange().into(), end]
    });
    let rows = rows.collect();
    page.table(&["Queues", "Cause", "Exchange", "Ends in"], rows);
}

pub fn names(page: &Page, names: &[&str]) -> Cell {
    Cell { lines: page.names(names), tone: Tone::Plain }
}

/// What the source does not let a command check.
pub fn unchecked(page: &mut Page, gaps: &[String]) {
    if !gaps.is_empty() {
        page.heading("Not checked");
        gaps.iter().for_each(|gap| page.item(gap));
    }
}
