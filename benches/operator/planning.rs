//! The planner alone, on made-up vhosts of two sizes, to show how its time grows.

use std::{collections::HashMap, time::Instant};

use flowexp::{
    api::{FlowExpiration, Observation, describe},
    gate::{Gate, Terms, Waiver},
    model::*,
    plan::{self, Rejections, Request, Timers},
};
use serde_json::{Value, from_value, json};

use crate::{median, report, sized, time};

pub fn run() {
    for queues in [10_000, 100_000] {
        let wide = flow("wide", json!({"pattern": "^orders\\."}), json!({"exchange": "dlx"}));
        measure(&format!("one flow over {queues} queues"), vhost(queues, 1), vec![wide]);
    }
    for bindings in [10, 100] {
        let wide = flow("wide", json!({"pattern": "^orders\\."}), json!({"exchange": "dlx"}));
        measure(
            &format!("one flow over 1000 queues, {} bindings", bindings * 1000),
            vhost(1000, bindings),
            vec![wide],
        );
    }
    for count in [1_000, 10_000] {
        let each = |n| {
            flow(
                &format!("f{n}"),
                json!({"pattern": format!("^orders\\.{n}$")}),
                json!({"exchange": "dlx"}),
            )
        };
        measure(
            &format!("{count} flows by pattern"),
            vhost(count, 1),
            (0..count).map(each).collect(),
        );
    }
    for count in [100, 1_000] {
        let each = |n| {
            let route =
                json!({"exchange": format!("dlx{n}"), "queue": format!("dead{n}"), "create": true});
            let mut flow = flow(&format!("f{n}"), json!({"names": [format!("orders.{n}")]}), route);
            flow.spec.retry = from_value(json!({"delays": ["1s", "1m"]})).expect("delays");
            flow
        };
        measure(
            &format!("{count} flows with ladders"),
            vhost(count, 1),
            (0..count).map(each).collect(),
        );
    }
}

/// The gate alone, on the writes of a cold start, with ten different TTLs and with one for each flow.
pub fn gate() {
    for count in [400, 1_000].map(sized) {
        for ttls in [10, count] {
            let each = |n| {
                let queues = json!({"names": [format!("orders.{n}")]});
                let mut flow = flow(&format!("f{n}"), queues, json!({"exchange": "dlx"}));
                flow.spec.message_ttl =
                    from_value(json!(format!("{}s", 60 + n % ttls))).expect("a TTL");
                flow
            };
            let label = format!("the gate on a cold start of {count} flows, {ttls} TTLs");
            measure_gate(&label, vhost(count, 1), &Vec::from_iter((0..count).map(each)));
        }
    }
}

fn measure_gate(label: &str, mut snapshot: Snapshot, resources: &[FlowExpiration]) {
    let owner = resources[0].connection().owner("default");
    let mut flows: Vec<_> = resources.iter().map(FlowExpiration::to_flow).collect();
    let (timers, rejections) = (&Timers::all_elapsed(), &Rejections::default());
    // The net's objects are declared first, and a step that declares makes no writes.
    let plan = loop {
        let plan = plan::plan(Request {
            owner: &owner,
            flows: &flows,
            snapshot: &snapshot,
            timers,
            rejections,
            rescue_limit: plan::RESCUE_LIMIT,
        });
        if plan.declarations.is_empty() {
            break plan;
        }
        plan.apply_to(&mut flows, &mut snapshot);
    };
    let writes: Vec<_> = plan.writes.iter().map(|planned| planned.write().clone()).collect();
    // These flows accept no loss, so the gate has to prove every route.
    let waiver_of = |queue: &Queue| Waiver {
        terms: Cause::ALL.map(|_| Terms { governed: true, ..Terms::default() }),
        has_flow: true,
        inherited: Settings::of(queue, snapshot.version, None, None),
        is_draining: false,
        counts_are_fresh: true,
        spares_backlog: false,
    };
    let timed = |_| {
        let router = &Router::new(&snapshot);
        let started = Instant::now();
        let checked = Gate { snapshot: &snapshot, router, waiver_of: &waiver_of }.check(&writes);
        assert!(checked.is_ok_and(|passed| !passed.is_empty()));
        started.elapsed()
    };
    report(
        label,
        format!("{} for {} writes", time(median((0..5).map(timed).collect())), writes.len()),
    );
}

fn flow(name: &str, queues: Value, dead_letter: Value) -> FlowExpiration {
    let spec = json!({
        "rabbitmqClusterReference": {"name": "rabbit"}, "queues": queues, "messageTTL": "1h",
        "limit": {"messages": 1000, "overflow": "reject-publish"}, "deadLetter": dead_letter,
    });
    FlowExpiration::new(name, from_value(spec).expect("a spec"))
}

fn vhost(queues: usize, bindings_each: usize) -> Snapshot {
    let exchange = |name| from_value(json!({"name": name, "type": "topic"})).expect("an exchange");
    let bind = |source: &str, destination: &str, key: String| Binding {
        source: source.into(),
        destination: destination.into(),
        destination_type: DestinationType::Queue,
        routing_key: key,
        arguments: Definition::default(),
    };
    let mut snapshot = Snapshot {
        queues: vec![Queue::new("dead", QueueType::Quorum)],
        exchanges: vec![exchange("events"), exchange("dlx")],
        bindings: vec![bind("dlx", "dead", "#".into())],
        ..Snapshot::default()
    };
    for (n, kind) in (0..queues).zip(QueueType::EXPIRING.into_iter().cycle()) {
        let name = format!("orders.{n}");
        snapshot
            .bindings
            .extend((0..bindings_each).map(|k| bind("events", &name, format!("order.{n}.{k}.*"))));
        snapshot.queues.push(Queue { backlog: Some(Backlog::default()), ..Queue::new(name, kind) });
    }
    snapshot
}

/// Times a plan at rest, which is the one that is made again every interval.
fn measure(label: &str, mut snapshot: Snapshot, resources: Vec<FlowExpiration>) {
    let owner = resources[0].connection().owner("default");
    let mut flows: Vec<_> = resources.iter().map(FlowExpiration::to_flow).collect();
    let mut timed = |snapshot: &mut Snapshot| {
        let started = Instant::now();
        let (timers, rejections) = (&Timers::all_elapsed(), &Rejections::default());
        let plan = plan::plan(Request {
            owner: &owner,
            flows: &flows,
            snapshot,
            timers,
            rejections,
            rescue_limit: plan::RESCUE_LIMIT,
        });
        let took = started.elapsed();
        if !plan.is_settled() {
            plan.apply_to(&mut flows, snapshot);
        }
        (took, plan)
    };
    let (first, _) = timed(&mut snapshot);
    let at_rest = median((0..5).map(|_| timed(&mut snapshot).0).collect());

    let (_, plan) = timed(&mut snapshot);
    assert!(plan.is_settled() && plan.verdicts.iter().all(|verdict| verdict.accepted));
    let queues: HashMap<_, _> = plan.queues.iter().map(|q| (q.name.as_str(), q)).collect();
    let seen = Observation::Planned { verdict: &plan.verdicts[0], queues: &queues, more: &[] };
    let status = json!(describe(&resources[0], &seen, jiff::Timestamp::now())).to_string();
    let figures = format!(
        "{} at rest, {} at first; status {} bytes",
        time(at_rest),
        time(first),
        status.len()
    );
    report(&format!("planning {label}"), figures);
}
