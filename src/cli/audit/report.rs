//! What `flowexp audit` prints.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::{
    audit::{self, Topology},
    cli::{
        output::{Cell, Graph, Page, Report, Tone, count, grouped},
        view::{self, RouteView, SettingsView},
    },
    model::{
        Backlog, Finding, QueueType,
        Source::{OperatorPolicy, Policy},
    },
};

#[derive(Default, Serialize)]
pub struct AuditReport<'a> {
    pub findings: Vec<Finding>,
    pub accepted: Vec<Finding>,
    unchecked: Vec<String>,
    vhosts: BTreeSet<&'a str>,
    queues: Vec<QueueView<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueView<'a> {
    vhost: &'a str,
    name: &'a str,
    #[serde(rename = "type")]
    kind: QueueType,
    policy: Option<&'a str>,
    operator_policy: Option<&'a str>,
    backlog: Option<Backlog>,
    settings: SettingsView,
    routes: Vec<RouteView>,
}

impl<'a> AuditReport<'a> {
    pub fn add(&mut self, topology: &'a Topology) {
        let vhost = topology.snapshot.vhost.as_str();
        let audit::Audit { mut queues, findings } = audit::audit(topology);
        self.vhosts.insert(vhost);
        self.findings.extend(findings);
        for gap in &topology.gaps {
            let gap = match gap {
                audit::Gap::Queues => format!("in the vhost {vhost}, {gap}"),
                _ => gap.to_string(),
            };
            self.unchecked.extend((!self.unchecked.contains(&gap)).then_some(gap));
        }
        queues.sort_unstable_by_key(|(effective, _)| &effective.queue.name);
        self.queues.extend(queues.into_iter().map(|(effective, fates)| QueueView {
            vhost,
            name: &effective.queue.name,
            kind: effective.queue.kind,
            policy: effective.policy().map(|policy| policy.name.as_str()),
            operator_policy: effective.operator_policy.map(|policy| policy.name.as_str()),
            backlog: effective.queue.backlog,
            settings: SettingsView::from(&effective.settings),
            routes: RouteView::all(&fates, &effective.settings),
        }));
    }
}

impl QueueView<'_> {
    fn routes(&self) -> impl Iterator<Item = &RouteView> {
        self.routes.iter().filter(|route| route.is_remarkable())
    }

    /// Each setting in effect, and where it comes from.
    fn in_effect(&self) -> (Vec<String>, Vec<String>) {
        let settings = self.settings.words().into_iter().filter_map(|(name, set)| {
            let (value, source) = set?;
            let origin = match (source, self.policy, self.operator_policy) {
                (Policy, Some(name), _) | (OperatorPolicy, _, Some(name)) => {
                    format!("{source} {name}")
                }
                _ => source.to_string(),
            };
            Some((format!("{name} {value}"), origin))
        });
        settings.unzip()
    }
}

impl Report for AuditReport<'_> {
    fn write(&self, page: &mut Page) {
        page.findings(&self.findings);
        for queues in self.queues.chunk_by(|a, b| a.vhost == b.vhost) {
            page.heading(&format!("Settings in effect in vhost {}", queues[0].vhost));
            settings_table(page, queues);
            let routes = || queues.iter().flat_map(|q| q.routes().map(|route| (route, q.name)));
            if routes().next().is_some() {
                page.heading(&format!("Where dead messages go in vhost {}", queues[0].vhost));
                view::route_table(page, routes());
            }
        }
        view::unchecked(page, &self.unchecked);
        let (queues, vhosts) =
            (count(self.queues.len(), "queue"), count(self.vhosts.len(), "vhost"));
        let accepted = match self.accepted.len() {
            0 => String::new(),
            accepted => format!("; {accepted} more accepted"),
        };
        page.summary(&self.findings, &format!("in {queues} of {vhosts}{accepted}"));
    }

    fn graph(&self) -> Option<Graph> {
        let mut graph = Graph::default();
        for queue in &self.queues {
            queue.routes().for_each(|route| route.draw(&mut graph, queue.vhost, queue.name));
        }
        Some(graph)
    }
}

fn settings_table(page: &mut Page, queues: &[QueueView]) {
    let alike = grouped(queues.iter().map(|queue| ((queue.kind, queue.in_effect()), queue.name)));
    let rows = alike.into_iter().map(|((kind, (settings, origins)), names)| {
        // A setting and its source share a line, so that wrapping cannot part them.
        let lines = settings.iter().zip(origins).map(|(set, origin)| format!("{set} ({origin})"));
        let settings = match settings.is_empty() {
            true => Cell::from("none").toned(Tone::Faint),
            false => Cell { lines: lines.collect(), tone: Tone::Plain },
        };
        vec![view::names(page, &names), kind.to_string().into(), settings]
    });
    let rows = rows.collect();
    page.table(&["Queues", "Type", "Settings"], rows);
}
