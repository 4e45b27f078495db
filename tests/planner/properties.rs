//! Random histories, checked by the oracle after every write and at rest.

use flowexp::{
    gate::{Gate, Terms, Waiver},
    model::*,
    plan::{Mode, Plan},
};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::{Value, from_value, json};

use crate::{
    history::*,
    oracle::effects,
    seed::seeded,
    simulation::{Checked, Simulation},
};

fn check_at_rest(simulation: &Simulation, plan: &Plan) -> Checked {
    let snapshot = &simulation.world.snapshot;
    let breach = simulation.ask(|oracle| oracle.breach_at_rest());
    prop_assert!(breach.is_none(), "{}\nunder {:?}", breach.unwrap(), snapshot.policies);
    prop_assert!(snapshot.policies.iter().all(|policy| policy.priority.0.fract() == 0.0));

    let suspends = simulation.world.flows.iter().any(|flow| flow.mode == Mode::Suspended);
    let all = effects(snapshot, &snapshot.policies);
    let ties = all.iter().any(|possible| possible.len() > 1);
    for (queue, possible) in snapshot.queues.iter().zip(all) {
        let planned = plan.queues.iter().find(|planned| planned.name == queue.name);
        let is_caught = possible.iter().any(|effect| effect.is_managed);
        prop_assert!(
            planned.is_some() || !is_caught || suspends,
            "a pattern catches {}",
            queue.name
        );
        let Some(planned) = planned else { continue };
        // Under a tie or a suspended flow, there is no one state for the oracle to change.
        if let Some((wanted, cause)) = planned.held.as_ref().filter(|_| !ties && !suspends) {
            prop_assert!(
                simulation.would_lose(queue, wanted),
                "{} is stalled: {cause}\nunder {:?}",
                queue.name,
                snapshot.policies
            );
        }
        let after = &planned.after;
        let expected = (
            after.message_ttl.map(|it| it.value.0 as i64),
            after.limits()[0].map(|it| it as i64),
            after.exchange(),
        );
        let has_it =
            possible.iter().any(|it| (it.ttl, it.length, it.exchange.as_deref()) == expected);
        prop_assert!(
            has_it || suspends,
            "{} should have {expected:?}\nunder {:?}",
            queue.name,
            snapshot.policies
        );
    }
    let findings = plan.verdicts.iter().flat_map(|verdict| &verdict.findings);
    prop_assert_eq!(findings.into_iter().find(|it| it.reason == Reason::Progressing), None);
    Ok(())
}

/// With no message anywhere, nothing is left to wait for.
fn check_when_empty(simulation: &Simulation, plan: &Plan) -> Checked {
    let flows = &simulation.world.flows;
    prop_assert!(flows.iter().all(|flow| flow.mode != Mode::Deleting), "a deletion never ends");
    if flows.iter().all(|flow| flow.mode == Mode::Active)
        && !plan.verdicts.iter().any(|it| it.has_errors())
    {
        let unsettled = plan
            .verdicts
            .iter()
            .find(|it| flows.iter().any(|flow| flow.id == it.id) && !(it.accepted && it.settled));
        prop_assert!(
            unsettled.is_none(),
            "{unsettled:?}\nunder {:?}",
            simulation.world.snapshot.policies
        );
    }
    Ok(())
}

/// What a planner with no idea of safety might write.
fn careless_write() -> impl Strategy<Value = Write> {
    let routes = select(vec![
        json!({}),
        json!({"dead-letter-exchange": "dlx"}),
        json!({"dead-letter-exchange": "keyed"}),
        json!({"dead-letter-exchange": "other"}),
        json!({"dead-letter-exchange": "", "dead-letter-routing-key": "a.1"}),
        json!({"dead-letter-exchange": "", "dead-letter-routing-key": "a.2"}),
        json!({"dead-letter-exchange": "dlx", "dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}),
    ]);
    let patterns = select(vec![r"^a\.1$", r"^a\.2$", "^a", "^dead$", "^small$", "2"]);
    let contents = option::weighted(0.8, (patterns, 0..3, definition(), routes));
    (0..4, contents).prop_map(|(number, contents)| {
        let name = format!("flowexp-test-{number}");
        let Some((pattern, priority, mut keys, Value::Object(route))) = contents else { return Write::DeletePolicy(name) };
        keys.as_object_mut().unwrap().extend(route);
        let pattern = format!("(?#shop/f){pattern}");
        Write::PutPolicy(from_value(json!({"name": name, "pattern": pattern, "priority": priority, "apply-to": "queues", "definition": keys})).unwrap())
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_write_loses_a_message_and_no_queue_stays_stalled(version in version(), history in history()) {
        let mut simulation = Simulation::new(start(version));
        for (event, killed_after) in history {
            simulation.take(event);
            if let Some(plan) = simulation.run(killed_after)? {
                check_at_rest(&simulation, &plan)?;
            }
        }
        simulation.empty_all_queues();
        let plan = simulation.run(None)?.unwrap();
        check_at_rest(&simulation, &plan)?;
        check_when_empty(&simulation, &plan)?;
    }

    #[test]
    fn whatever_is_proposed_the_gate_passes_no_write_that_loses_a_message(
        version in version(),
        steps in vec((careless_write(), select(&QUEUES[..]), contents()), 1..16),
    ) {
        let mut simulation = Simulation::new(start(version));
        for (write, queue, contents) in steps {
            simulation.take(Event::Fill(queue, contents));
            simulation.report_counts(true);
            let snapshot = &simulation.world.snapshot;
            let waiver_of = &|queue: &Queue| Waiver {
                terms: [Terms::default(); 5],
                has_flow: true,
                inherited: Settings::of(queue, version, None, None),
                is_draining: true,
                counts_are_fresh: true,
                spares_backlog: false,
            };
            let gate = Gate { snapshot, router: &Router::new(snapshot), waiver_of };
            if gate.check(std::slice::from_ref(&write)).is_ok() {
                simulation.write(&write)?;
            }
        }
    }

    #[test]
    fn the_order_in_which_the_broker_lists_things_does_not_matter(
        events in vec(event(), 1..8), seed in any::<u64>(),
    ) {
        let mut simulation = Simulation::new(start(Version::default()));
        for event in events {
            simulation.take(event);
            let (world, mut random) = (&simulation.world, fastrand::Rng::with_seed(seed));
            let mut shuffled = world.clone();
            random.shuffle(&mut shuffled.snapshot.queues);
            random.shuffle(&mut shuffled.snapshot.policies);
            random.shuffle(&mut shuffled.snapshot.bindings);
            let findings = |plan: Plan| plan.verdicts.into_iter().map(|v| v.findings).collect::<Vec<_>>();
            prop_assert_eq!(world.plan().writes, shuffled.plan().writes);
            prop_assert_eq!(findings(world.plan()), findings(shuffled.plan()));
            simulation.run(None)?;
        }
    }
}
