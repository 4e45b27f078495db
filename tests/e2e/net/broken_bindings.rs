//! The net catches what a route no longer takes, with no help from the operator.

use super::*;

/// What can go missing on the way from `dlx` through `further` to `dead`.
#[derive(Clone, Copy, Debug)]
enum Gap {
    FirstBinding,
    LastBinding,
    MiddleExchange,
    Queue,
}

impl Gap {
    const ALL: [Self; 4] =
        [Self::FirstBinding, Self::LastBinding, Self::MiddleExchange, Self::Queue];

    /// Opens it under traffic, unless the deletion itself would take the messages that are inside.
    async fn open(self, scene: &Scene, traffic: &Traffic) {
        match self {
            Self::FirstBinding => {
                traffic.during(scene, scene.unbind_exchange("dlx", "further")).await;
                traffic.count(scene, &["dead", RESCUE]).await;
            }
            Self::LastBinding => {
                traffic.during(scene, scene.unbind("further", "dead")).await;
                traffic.count(scene, &["dead", RESCUE]).await;
            }
            Self::MiddleExchange => scene.delete_exchange("further").await,
            Self::Queue => scene.delete_queue("dead").await,
        }
    }
}

async fn declare_route(scene: &Scene) {
    scene.exchange("dlx", "fanout").await;
    scene.exchange("further", "topic").await;
    scene.queue("dead", Classic).await;
    scene.bind("further", "dead", "#").await;
    scene.bind_exchange("dlx", "further", "").await;
}

async fn by_policy(scene: &Scene) -> Traffic {
    declare_route(scene).await;
    Traffic::start(scene, json!({}), json!({"deadLetter": {"exchange": "dlx"}})).await
}

async fn by_arguments(scene: &Scene) -> Traffic {
    declare_route(scene).await;
    Traffic::start(scene, json!({"x-dead-letter-exchange": "dlx"}), json!({})).await
}

async fn assert_caught_and_reported(scene: &Scene, traffic: &Traffic) {
    scene.reconciled().await;
    let writes = scene.proxy.writes().len();
    for gap in Gap::ALL {
        println!("{gap:?}");
        gap.open(scene, traffic).await;
        traffic.during(scene, await_all(&traffic.flows, "Rescuing", UNROUTABLE)).await;
        traffic.assert_ends_in(scene, RESCUE).await;

        let mending = declare_route(scene).then(|()| await_normal(&traffic.flows));
        traffic.during(scene, mending).await;
        traffic.count(scene, &["dead", RESCUE]).await;
        traffic.assert_ends_in(scene, "dead").await;
        scene.assert_no_writes_since(writes);
    }
    assert_nothing_rescued(scene).await;
}

async fn assert_caught_unattended(scene: &Scene, traffic: &Traffic) {
    scene.operator.kill().await;
    for gap in Gap::ALL {
        println!("{gap:?}");
        gap.open(scene, traffic).await;
        traffic.assert_ends_in(scene, RESCUE).await;
        declare_route(scene).await;
        traffic.assert_ends_in(scene, "dead").await;
    }
    assert_nothing_rescued(scene).await;
}

#[tokio::test]
async fn a_gap_anywhere_on_the_route_loses_nothing_and_causes_no_write() {
    on_both("gap", async |scene| assert_caught_and_reported(scene, &by_policy(scene).await).await)
        .await;
}

#[tokio::test]
async fn a_gap_in_a_route_from_queue_arguments_loses_nothing_and_causes_no_write() {
    on_both("gap-arguments", async |scene| {
        assert_caught_and_reported(scene, &by_arguments(scene).await).await;
    })
    .await;
}

#[tokio::test]
async fn a_gap_loses_nothing_while_the_operator_is_stopped() {
    on_both("gap-alone", async |scene| {
        assert_caught_unattended(scene, &by_policy(scene).await).await;
    })
    .await;
}

#[tokio::test]
async fn a_gap_in_a_route_from_queue_arguments_loses_nothing_while_the_operator_is_stopped() {
    on_both("gap-arguments-alone", async |scene| {
        assert_caught_unattended(scene, &by_arguments(scene).await).await;
    })
    .await;
}

#[tokio::test]
async fn a_flow_that_is_rescuing_keeps_its_settings_and_says_so() {
    on_both("rescuing", async |scene| {
        scene.declare_work(Classic).await;
        let flow = scene.ready("flow", expiring(json!({"limit": limit(77, "drop-head")}))).await;
        scene.unbind("dlx", "dead").await;
        await_state(&flow, "Rescuing").await;

        flow.event("Rescuing").await;
        assert_eq!(flow.condition("DeadLetterVerified").await["status"], "False");
        for (heading, cell) in [("STATE", "Rescuing"), ("TTL", "100ms"), ("REASON", UNROUTABLE)] {
            assert_eq!(column(scene, heading).await, cell);
        }
        assert_mentions(&column(scene, "LIMIT").await, &["77"]);
        assert_rescues(scene).await;
    })
    .await;
}

#[tokio::test]
async fn the_net_is_no_route_for_a_new_flow_or_an_edit() {
    on_both("last-resort", async |scene| {
        scene.declare_work(Classic).await;
        scene.queue("other", Classic).await;
        let flow = scene.ready("flow", expiring(json!({}))).await;
        scene.unbind("dlx", "dead").await;
        await_state(&flow, "Rescuing").await;

        flow.edit(json!({"messageTTL": "200ms"})).await;
        let newcomer = scene.apply("newcomer", ttl_on("other", "100ms")).await;
        newcomer.refused(UNROUTABLE).await;
        flow.refused(UNROUTABLE).await;
        scene.reconciled().await;
        assert_eq!(scene.ttl_of("work").await, Some(100));
        assert_eq!(scene.policy_on("other").await, None);
        assert_rescues(scene).await;
    })
    .await;
}
