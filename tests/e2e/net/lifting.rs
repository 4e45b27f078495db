//! An annotation takes the TTL and the limits off for a while.

use jiff::Timestamp;

use super::*;

const QUEUES: [&str; 2] = ["work", "work.quorum"];
const LONG: Duration = Duration::from_secs(3600);
const SHORT: Duration = Duration::from_secs(3);

/// Declares [`QUEUES`] and their route, and returns the spec of a flow on them.
async fn limited(scene: &Scene, overflow: &str) -> Value {
    scene.declare_work(Classic).await;
    scene.queue("work.quorum", Quorum).await;
    expiring(json!({"queues": {"names": QUEUES}, "limit": limit(5, overflow)}))
}

/// Returns when the lift ends.
async fn lift(flow: &Flow, period: Duration) -> Timestamp {
    let end = Timestamp::now() + period;
    flow.annotate("flowexp.io/lift-until", &end.to_string()).await;
    end
}

async fn pile_up(scene: &Scene) -> Vec<u32> {
    let published = [scene.publish(QUEUES[0], 0..30).await, scene.publish(QUEUES[1], 30..60).await];
    sleep(PAST_TTL).await;
    assert_piled_up(scene).await;
    published.concat()
}

async fn assert_piled_up(scene: &Scene) {
    for queue in QUEUES {
        assert_eq!(scene.count(queue).await, 30, "in {queue}");
    }
}

#[tokio::test]
async fn a_lift_survives_an_apply_and_its_end_evicts_nothing_without_a_fresh_approval() {
    on_both("lift", async |scene| {
        let spec = limited(scene, "drop-head").await;
        let flow = scene.ready("flow", spec.clone()).await;
        let mut tokens = Vec::new();
        // The second time, the flow still carries the approval of the first.
        for _ in 0..2 {
            lift(&flow, LONG).await;
            await_state(&flow, "Lifted").await;
            scene.apply("flow", spec.clone()).await;
            scene.reconciled().await;
            assert_eq!(flow.ready().await["state"], "Lifted");
            let published = pile_up(scene).await;

            lift(&flow, SHORT).await;
            flow.refused("ApprovalRequired").await;
            scene.reconciled().await;
            assert_piled_up(scene).await;
            let token = approval_token(&flow).await;
            assert!(!tokens.contains(&token), "{token} was approved before");

            approve(&flow, &token).await;
            tokens.push(token);
            await_normal(std::slice::from_ref(&flow)).await;
            let mut found = scene.receive("dead", 50).await;
            for queue in QUEUES {
                found.extend(scene.drain(queue).await);
            }
            assert_eq!(numbers(&found), published);
        }
    })
    .await;
}

#[tokio::test]
async fn a_lift_keeps_the_route_shows_in_the_status_and_ends_between_reconciles() {
    on_both("lift-ends", async |scene| {
        restart_at(scene, LONG_INTERVAL).await;
        let flow = scene.ready("flow", limited(scene, "reject-publish").await).await;
        let definitions = async || join_all(QUEUES.map(|it| scene.definition_on(it))).await;
        let before = definitions().await;

        lift(&flow, LONG).await;
        await_state(&flow, "Lifted").await;
        flow.event("Lifted").await;
        for (heading, cell) in
            [("READY", "True"), ("STATE", "Lifted"), ("TTL", "none"), ("LIMIT", "none")]
        {
            assert_eq!(column(scene, heading).await, cell);
        }
        for (mut expected, lifted) in before.iter().cloned().zip(definitions().await) {
            expected
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key != "message-ttl" && key != "max-length");
            assert_eq!(lifted, expected);
        }
        let published = pile_up(scene).await;
        scene.assert_holds(QUEUES[0], &published[..30]).await;
        scene.assert_holds(QUEUES[1], &published[30..]).await;

        // Long enough for a quorum queue's count to show that it is empty.
        let end = lift(&flow, Duration::from_secs(10)).await;
        eventually("the TTL is back", async || scene.ttl_of("work").await.is_some()).await;
        assert!(Timestamp::now() >= end, "the lift ended early");
        await_normal(&[flow]).await;
        assert_eq!(definitions().await, before);
        scene.assert_expires("work").await;
    })
    .await;
}
