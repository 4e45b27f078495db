//! A plan for people: the flows, the matrix, the policies, the routes, the metrics, the findings.

use super::outcome::{InVhost, PlanReport, QueueView};
use crate::{
    cli::{
        output::{Cell, Graph, Page, Report, Tone, count, grouped, safe},
        view,
    },
    model::{Policy, Source},
    plan::APPROVE_ANNOTATION,
};

impl Report for PlanReport {
    fn write(&self, page: &mut Page) {
        self.write_flows(page);
        for queues in self.queues.chunk_by(|a, b| a.vhost == b.vhost) {
            write_matrix(page, queues);
            write_routes(page, queues);
        }
        self.write_policies(page);
        if !self.metrics.is_empty() {
            page.heading("Metrics to watch");
            let queries = self.metrics.iter().map(|m| format!("# {}\n{}\n", m.title, m.query));
            page.code("promql", &queries.collect::<String>());
        }
        view::unchecked(page, &self.unchecked);
        page.findings(&self.findings);
        for flow in self.flows.iter().filter(|flow| flow.outcome == "held") {
            let (name, namespace, token) = (&flow.name, &flow.namespace, &flow.approval_token);
            page.paragraph(
                &format!("To let {namespace}/{name} go ahead all the same:"),
                Tone::Plain,
            );
            let annotation = format!("{APPROVE_ANNOTATION}={token}");
            page.code(
                "sh",
                &format!("kubectl annotate -n {namespace} fe/{name} --overwrite {annotation}"),
            );
        }
        let changes = count(self.policies.len() + self.removed_policies.len(), "policy");
        page.summary(
            &self.findings,
            &format!("in {}; {changes} would change", count(self.flows.len(), "flow")),
        );
    }

    fn graph(&self) -> Option<Graph> {
        let mut graph = Graph::default();
        for queue in &self.queues {
            queue.routes.iter().for_each(|route| route.draw(&mut graph, &queue.vhost, &queue.name));
        }
        Some(graph)
    }
}

impl PlanReport {
    fn write_flows(&self, page: &mut Page) {
        if self.flows.is_empty() {
            return;
        }
        page.heading("Flows");
        let rows = self.flows.iter().map(|flow| {
            let tone = match flow.outcome {
                "applied" => Tone::Good,
                "unchanged" => Tone::Plain,
                "refused" => Tone::Bad,
                _ => Tone::Doubtful,
            };
            vec![
                format!("{}/{}", flow.namespace, flow.name).into(),
                Cell::from(flow.outcome).toned(tone),
                flow.queues.to_string().into(),
                flow.route.clone().unwrap_or_default().into(),
                flow.approval_token.as_str().into(),
            ]
        });
        page.table(&["Flow", "Would be", "Queues", "Route", "Approval token"], rows.collect());
    }

    fn write_policies(&self, page: &mut Page) {
        if !self.declarations.is_empty() {
            page.heading("Declared first");
            self.declarations.iter().for_each(|declared| page.item(&declared.object.name));
        }
        if self.policies.len() + self.removed_policies.len() > 0 {
            page.heading("Policies");
            let removed = self.removed_policies.iter();
            let removed = removed.map(|p| format!("- {} in vhost {:?}\n", p.object.name, p.vhost));
            page.code("diff", &self.policies.iter().map(policy).chain(removed).collect::<String>());
        }
        let declared = self.queues.iter().filter(|queue| !queue.arguments.is_empty());
        let alike = grouped(declared.map(|queue| (&queue.arguments, queue.name.as_str())));
        if !alike.is_empty() {
            page.heading("The same as queue arguments");
            let rows = alike.into_iter().map(|(arguments, names)| {
                let lines = arguments.iter().map(|(name, value)| format!("{name}: {value}"));
                vec![view::names(page, &names), Cell { lines: lines.collect(), tone: Tone::Plain }]
            });
            let rows = rows.collect();
            page.table(&["Queues", "Arguments"], rows);
        }
    }
}

fn policy(InVhost { vhost, object: policy }: &InVhost<Policy>) -> String {
    let Policy { name, pattern, apply_to, priority, definition } = policy;
    let keys = definition.iter().map(|(key, value)| format!("    {key}: {value}\n"));
    let (name, pattern) = (safe(name), safe(pattern));
    format!("+ {name} in vhost {vhost:?}\n    {apply_to}, priority {priority}, pattern {pattern}\n")
        + &keys.collect::<String>()
}

fn write_matrix(page: &mut Page, queues: &[QueueView]) {
    page.heading(&format!("Settings in vhost {}, before → after", queues[0].vhost));
    let alike = queues.iter().map(|q| ((&q.flows, q.kind, changes(q)), q.name.as_str()));
    let rows = grouped(alike).into_iter().map(|((flows, kind, lines), names)| {
        let flows = if flows.is_empty() { vec!["(leaves)".into()] } else { flows.clone() };
        let [flows, settings] = [flows, lines].map(|lines| Cell { lines, tone: Tone::Plain });
        vec![flows, view::names(page, &names), kind.to_string().into(), settings]
    });
    let rows = rows.collect();
    page.table(&["Flows", "Queues", "Type", "Settings"], rows);

    let levels =
        grouped(queues.iter().filter_map(|q| Some((q.ttl_levels.as_ref()?, q.name.as_str()))));
    if !levels.is_empty() {
        page.heading("Which TTL wins");
    }
    for (explanation, names) in levels {
        page.item(&format!("{}: {explanation}", page.names(&names).join(", ")));
    }
}

fn changes(queue: &QueueView) -> Vec<String> {
    let shown = |set: Option<(String, Source)>| match set {
        None => "none".into(),
        Some((value, Source::Policy)) => value,
        Some((value, source)) => format!("{value} ({source})"),
    };
    let pairs = queue.before.words().into_iter().zip(queue.after.words());
    let lines = pairs.filter_map(|((name, before), (_, after))| match (before, after) {
        (None, None) => None,
        (before, after) if before == after => Some(format!("{name} {}", shown(after))),
        (before, after) => Some(format!("{name} {} → {}", shown(before), shown(after))),
    });
    lines.collect()
}

fn write_routes(page: &mut Page, queues: &[QueueView]) {
    let changed = queues.iter().filter(|queue| queue.routes_before != queue.routes);
    let before = changed.flat_map(|q| q.routes_before.iter().map(|route| (route, q.name.as_str())));
    let before: Vec<_> = before.collect();
    if !before.is_empty() {
        page.heading("Where dead messages go before");
        view::route_table(page, before.into_iter());
    }
    page.heading("Where dead messages go after");
    let after = queues.iter().flat_map(|q| q.routes.iter().map(|route| (route, q.name.as_str())));
    view::route_table(page, after);
}
