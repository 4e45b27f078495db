//! Each way of losing messages is found, and a safe queue raises no error.

use serde_json::json;

use crate::kit::{Broker, shop};

#[track_caller]
fn finds(broker: Broker, expected: &[&str]) {
    let run = broker.audit();
    assert_eq!(run.findings(), expected, "{}", run.json()["findings"]);
    assert_eq!(run.status, i32::from(expected.iter().any(|line| line.starts_with("error"))));
}

fn routed() -> Broker {
    Broker::new().route()
}

#[test]
fn a_route_that_is_set_and_loses_messages_is_an_error() {
    finds(routed().queue("q", "ttl=1 dlx=dlx"), &[]);
    finds(routed().queue("q", "dlx=typo"), &["error DeadLetterExchangeMissing q"]);
    finds(routed().exchange("x", "topic").queue("q", "dlx=x"), &["error DeadLetterUnroutable q"]);
    finds(routed().queue("q", "dlx= key=gone"), &["error DeadLetterUnroutable q"]);
    finds(routed().queue("q", "dlx= key=dead"), &[]);
}

#[test]
fn a_wrong_key_is_an_error_and_a_key_that_publishers_choose_is_a_doubt() {
    let keyed = |bound: &str| {
        (Broker::new().exchange("in", "topic").exchange("x", "direct").queue("dead", ""))
            .bind("x", bound, "dead")
            .queue("q", "dlx=x")
    };
    finds(keyed("failed").bind("in", "orders.new", "q"), &["error DeadLetterUnroutable q"]);
    finds(keyed("failed").bind("in", "orders.*", "q"), &["error DeadLetterUnroutable q"]);
    finds(keyed("#").bind("in", "#", "q"), &["error DeadLetterUnroutable q"]);
    finds(keyed("orders.new").bind("in", "orders.*", "q"), &["warning DeadLetterUnprovable q"]);
    finds(keyed("orders.new").bind("in", "orders.new", "q"), &["warning DeadLetterUnroutable q"]);
}

#[test]
fn an_alternate_exchange_saves_an_unbound_key() {
    let exchange =
        json!({"name": "x", "type": "topic", "arguments": {"alternate-exchange": "dlx"}});
    finds(routed().add("exchanges", exchange).queue("q", "ttl=1 dlx=x key=k"), &[]);
}

#[test]
fn a_loop_is_a_cycle_only_with_no_rejection_in_it() {
    let retry = |work: &str| {
        (Broker::new().exchange("delay", "headers").queue("wait", "ttl=15000 dlx="))
            .bind("delay", "", "wait")
            .queue("work", work)
    };
    finds(retry("dlx=delay key=work"), &[]);
    finds(
        retry("dlx=delay key=work ttl=1"),
        &["error DeadLetterCycle work", "warning DeadLetterUnprovable wait"],
    );
    finds(retry("dlx=delay key=work").version("3.13.1"), &["warning DeadLetterCycle work"]);
    finds(routed().policy("all", "", 0, "dlx=dlx"), &["error DeadLetterCycle dead"]);
}

#[test]
fn a_death_with_no_exchange_is_a_warning() {
    for arguments in ["ttl=1", "max-length=1", "max-length-bytes=1 overflow=reject-publish"] {
        finds(Broker::new().queue("q", arguments), &["warning NoDeadLetterExchange q"]);
    }
    finds(routed().queue("q", "expires=1 dlx=dlx"), &["warning QueueExpiryDiscards q"]);
    finds(Broker::new().queue("q", "type=stream max-length-bytes=1"), &[]);

    let quorum = Broker::new().queue("q", "type=quorum max-length=1 overflow=reject-publish");
    finds(quorum.clone(), &["warning DefaultDeliveryLimit q"]);
    finds(quorum.version("3.13.7"), &[]);
}

#[test]
fn a_dead_letter_queue_that_loses_is_named_and_its_origin_is_not() {
    for arguments in ["ttl=1", "max-length=1", "max-length=1 overflow=reject-publish"] {
        let broker = Broker::new().queue("q", "dlx= key=dlq").queue("dlq", arguments);
        finds(broker, &["warning DeadLetterQueueLoses dlq"]);
    }
    let transient = json!({"name": "dlq", "durable": false});
    let broker = Broker::new().queue("q", "dlx= key=dlq").add("queues", transient);
    finds(broker, &["warning DeadLetterQueueLoses dlq"]);
}

#[test]
fn a_route_that_ends_in_a_temporary_queue_is_told_to_its_origin() {
    let temporary = json!({"name": "dlq", "auto_delete": true});
    let broker = Broker::new().queue("q", "dlx= key=dlq").add("queues", temporary);
    finds(broker, &["warning DeadLetterQueueLoses q"]);
}

#[test]
fn a_wait_queue_that_takes_dead_letters_by_its_name_needs_a_route_for_that() {
    let broker = (Broker::new().queue("q", "dlx= key=wait").queue("wait", "ttl=1 dlx=back"))
        .exchange("back", "direct")
        .bind("amq.direct", "k", "wait")
        .bind("back", "k", "q");
    finds(broker.clone(), &["error DeadLetterUnroutable wait"]);
    finds(broker.bind("back", "wait", "q"), &[]);
}

#[test]
fn held_dead_letters_and_an_overrun_dead_letter_queue_are_told() {
    let once = "type=quorum overflow=reject-publish dead-letter-strategy=at-least-once dlx=gone";
    let held = Broker::new().queue("q", once).audit();
    assert!(held.json()["findings"][0]["message"].as_str().unwrap().contains("pile up"));
    assert_eq!(held.json()["queues"][0]["routes"][0]["outcome"], "held");

    let full = "type=quorum max-length=2 overflow=reject-publish";
    let overrun = Broker::new().queue("q", "dlx= key=dlq").queue("dlq", full).audit();
    assert!(overrun.out.contains("past its limit"));
}

#[test]
fn every_destination_of_a_shared_key_is_listed() {
    let run = routed().queue("other", "").bind("dlx", "", "other").queue("q", "dlx=dlx").audit();
    assert_eq!(run.json()["queues"][2]["routes"][0]["destinations"], json!(["dead", "other"]));
}

#[test]
fn a_policy_that_does_not_apply_as_its_author_thinks_is_found() {
    let low = || routed().queue("q", "").policy("low", "^q", 1, "dlx=dlx");
    finds(low().policy("high", "^q", 2, "queue-mode=lazy"), &["warning Shadowed q"]);
    finds(low().policy("high", "^q", 2, "dlx=dlx ttl=1"), &[]);
    finds(
        low().policy("rival", "^q", 1, "ttl=1"),
        &["warning NoDeadLetterExchange q", "warning PolicyTie q"],
    );
    let mixed = routed().version("3.11.0").queue("q", "type=quorum");
    finds(mixed.policy("mixed", "^q", 1, "ha-mode=all dlx=dlx"), &["warning PolicySkipped q"]);
    finds(low().policy("broken", "(", 1, "ttl=1"), &["warning InvalidSpec -"]);
    finds(
        low().policy("high", "^q", 2, "dlx=dlx ttl=10000000000000"),
        &["error UnsupportedSetting q"],
    );
}

#[test]
fn settings_in_effect_come_with_their_source() {
    let broker = (routed().queue("q", "ttl=2592000000"))
        .policy("p", "^q", 1, "ttl=5184000000 max-length=100 dlx=dlx")
        .operator_policy("^q", "max-length=10");
    let settings = &broker.audit().json()["queues"][1]["settings"];
    assert_eq!(settings["messageTTL"], json!({"value": 2_592_000_000u64, "source": "argument"}));
    assert_eq!(settings["maxLength"], json!({"value": 10, "source": "operator-policy"}));
    assert_eq!(settings["deadLetterExchange"], json!({"value": "dlx", "source": "policy"}));
    finds(broker, &["warning OverriddenByArgument q", "warning OverriddenByOperatorPolicy q"]);
}

#[test]
fn an_argument_that_does_nothing_is_found() {
    for arguments in [
        "max-delivery-count=3",
        "mesage-ttl=1",
        "message_ttl=1",
        "ttl=\"60\"",
        "delivery-limit=3",
        "key=k",
    ] {
        finds(Broker::new().queue("q", arguments), &["warning IneffectiveArgument q"]);
    }
    finds(
        Broker::new().queue("q", "max-priority=3 queue-mode=lazy single-active-consumer=true"),
        &[],
    );
}

#[test]
fn what_a_source_lacks_is_told_and_raises_no_error() {
    let broker = Broker::new().exchange("x", "topic").queue("q", "ttl=1 dlx=x");
    for (lacking, told) in [("bindings", "no bindings"), ("exchanges", "no exchanges")] {
        let run = broker.clone().without(lacking).audit();
        assert_eq!((run.status, run.findings()), (0, vec![]));
        assert!(run.json()["unchecked"].to_string().contains(told));
    }
    let policies = (Broker::new().without("exchanges").without("bindings"))
        .policy("checks", ".*check.*", 1, "ttl=1")
        .policy("work", r"work.(?!other\b).*", 1, "ttl=1 dlx=work.dlx");
    assert!(policies.audit().json()["unchecked"].to_string().contains("applications declare"));
    finds(
        policies,
        &[
            "warning NoDeadLetterExchange -",
            "warning DeadLetterExchangeMissing -",
            "warning PolicyTie -",
        ],
    );
}

#[test]
fn what_the_broker_would_not_load_as_written_is_told() {
    finds(routed().bind("dlx", "", "undeclared"), &["warning InvalidSpec -"]);
    finds(routed().exchange("dlx", "fanout"), &[]);
    let twice =
        routed().queue("a", "").policy("p", "^a", 0, "dlx=gone").policy("p", "^a", 0, "dlx=dlx");
    finds(twice, &["warning Conflict -"]);
}

#[test]
fn a_known_finding_can_be_accepted_in_ci() {
    let status = |arguments: &str| shop().run(&format!("audit{arguments}"), "").status;
    let errors = " --accept DeadLetterUnroutable:ma*@/";
    assert_eq!(status(""), 1);
    assert_eq!(status(" --accept DeadLetterUnroutable:other"), 1);
    assert_eq!(status(errors), 0);
    assert_eq!(status(&format!("{errors} --fail-on warning")), 1);
    let all = " --accept NoDeadLetterExchange:metrics --accept OverriddenByArgument";
    assert_eq!(status(&format!("{errors}{all} --fail-on warning")), 0);
    assert_eq!(status(" --accept Unroutable"), 2);
}

#[test]
fn a_fault_of_500_queues_is_one_entry() {
    let broker = Broker::new().exchange("x", "direct").queue("dead", "").bind("x", "dead", "dead");
    let broker = (0..500).fold(broker, |broker, n| broker.queue(&format!("q{n}"), "dlx=x"));
    assert_eq!(broker.audit().findings().len(), 500);
    let table = broker.run("audit", "").out;
    assert_eq!(table.matches("DeadLetterUnroutable").count(), 1);
    assert!(table.contains("and 494 more") && table.lines().count() < 50, "{table}");
}

#[test]
fn only_the_vhost_asked_for_is_audited() {
    let mut broker = shop();
    broker.0["queues"].as_array_mut().unwrap().push(json!({"vhost": "other", "name": "q"}));
    assert_eq!(broker.audit().json()["vhosts"], json!(["/", "other"]));
    assert_eq!(broker.run("audit --vhost other", "").status, 0);
    broker.run("audit --vhost typo", "").assert_refused("no vhost \"typo\"");
}
