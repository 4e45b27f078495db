//! A foreign policy with no route takes a flow's queues while stamped messages wait in them.

use super::*;

#[tokio::test]
async fn a_backlog_keeps_its_route_until_it_is_gone_and_then_the_higher_policy_applies() {
    on_both("outranked", async |scene| {
        scene.route("dlx", "dead").await;
        let backlog = Backlog::stamp(scene, json!({"deadLetter": {"exchange": "dlx"}})).await;
        let (queues, theirs) = (["stamped.classic", "stamped.quorum"], json!({"max-length": 1000}));
        scene.policy("theirs", "^stamped", 999, theirs.clone()).await;

        backlog.flow.refused("Shadowed").await;
        for queue in queues {
            let has_route =
                async || scene.definition_on(queue).await["dead-letter-exchange"] == "dlx";
            eventually(&format!("{queue} has its route back"), has_route).await;
        }
        scene.reconciled().await;
        assert_ne!(backlog.flow.condition("DeadLetterVerified").await["status"], "True");
        for queue in queues {
            let definition = scene.definition_on(queue).await;
            assert!(definition["max-length"] == 1000 && definition["message-ttl"].is_null());
        }
        backlog.assert_saved_in(scene, "dead").await;

        for queue in queues {
            let applies = async || scene.definition_on(queue).await == theirs;
            eventually(&format!("the higher policy applies to {queue}"), applies).await;
        }
        scene.reconciled().await;
        let writes = scene.proxy.writes().len();
        scene.publish("stamped.classic", 0..5).await;
        scene.reconciled().await;
        scene.assert_no_writes_since(writes);
    })
    .await;
}
