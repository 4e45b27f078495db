//! Where the net cannot catch, the queues' policies point at it until the route is back.

use lapin::options::QueueDeclareOptions;

use super::*;

/// A quorum queue would otherwise hold its dead letters, and need no diversion.
fn at_most_once(route: Value) -> Value {
    json!({"deadLetter": with(route, json!({"strategy": "at-most-once"}))})
}

/// Each policy's name and definition. The order of the members in its pattern means nothing.
async fn definitions(scene: &Scene) -> Vec<Value> {
    scene.policies().await.iter().map(|it| json!([it["name"], it["definition"]])).collect()
}

struct Estate {
    traffic: Traffic,
    backlog: Backlog,
    flows: Vec<Flow>,
}

impl Estate {
    async fn on(scene: &Scene, route: Value) -> Self {
        let backlog = Backlog::stamp(scene, at_most_once(route.clone())).await;
        let traffic = Traffic::start(scene, json!({}), at_most_once(route)).await;
        traffic.assert_ends_in(scene, "dead").await;
        let flows = traffic.flows.iter().chain([&backlog.flow]).cloned().collect();
        Self { traffic, backlog, flows }
    }

    /// The stamped backlog is saved, and so is all that dies after the diversion.
    async fn assert_diverts(&self, scene: &Scene, reason: &str) {
        await_all(&self.flows, "Diverted", reason).await;
        self.backlog.assert_saved_in(scene, RESCUE).await;
        self.traffic.assert_ends_in(scene, RESCUE).await;
        self.backlog.flow.event("Diverted").await;
        assert_eq!(self.backlog.flow.status().await["messageTTL"], "100ms");
    }

    /// Under traffic, `mending` brings the dead letters back to their own queue.
    async fn assert_returns(&self, scene: &Scene, mending: impl Future<Output = ()>) {
        self.traffic.during(scene, mending.then(|()| await_normal(&self.flows))).await;
        self.traffic.count(scene, &["dead", RESCUE]).await;
        self.traffic.assert_ends_in(scene, "dead").await;
        assert_nothing_rescued(scene).await;
    }
}

#[tokio::test]
async fn a_deleted_exchange_is_noticed_between_reconciles_and_the_stamped_backlog_is_saved() {
    on_both("no-exchange", async |scene| {
        restart_at(scene, LONG_INTERVAL).await;
        scene.route("dlx", "dead").await;
        let estate = Estate::on(scene, json!({"exchange": "dlx"})).await;
        await_quick_checks(scene, "/api/exchanges").await;
        let before = definitions(scene).await;

        scene.delete_exchange("dlx").await;
        estate.assert_diverts(scene, EXCHANGE_MISSING).await;

        let writes = scene.proxy.writes().len();
        restart_at(scene, "1s").await;
        scene.reconciled().await;
        scene.assert_no_writes_since(writes);
        estate.assert_returns(scene, scene.route("dlx", "dead")).await;
        eventually("the policies are as before", async || definitions(scene).await == before).await;
    })
    .await;
}

#[tokio::test]
async fn a_deleted_queue_behind_the_default_exchange_is_noticed_between_reconciles() {
    on_both("no-queue", async |scene| {
        restart_at(scene, LONG_INTERVAL).await;
        scene.queue("dead", Classic).await;
        let estate = Estate::on(scene, json!({"exchange": "", "routingKey": "dead"})).await;
        await_quick_checks(scene, "/api/queues").await;

        scene.delete_queue("dead").await;
        estate.assert_diverts(scene, UNROUTABLE).await;
        restart_at(scene, "1s").await;
        estate.assert_returns(scene, scene.queue("dead", Classic)).await;
    })
    .await;
}

#[tokio::test]
async fn a_broken_route_on_which_a_tap_still_matches_is_diverted() {
    on_both("tapped", async |scene| {
        scene.route("dlx", "dead").await;
        let channel = scene.channel().await;
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        channel.queue_declare("tap".into(), exclusive, Default::default()).await.unwrap();
        let (options, arguments) = Default::default();
        channel
            .queue_bind("tap".into(), "dlx".into(), "".into(), options, arguments)
            .await
            .unwrap();
        let estate = Estate::on(scene, json!({"exchange": "dlx"})).await;

        scene.unbind("dlx", "dead").await;
        estate.assert_diverts(scene, UNROUTABLE).await;
        estate.assert_returns(scene, scene.bind("dlx", "dead", "")).await;
    })
    .await;
}

#[tokio::test]
async fn a_broken_route_on_which_a_side_exchange_still_matches_is_diverted() {
    on_both("side", async |scene| {
        scene.route("dlx", "dead").await;
        scene.exchange("side", "direct").await;
        scene.bind_exchange("dlx", "side", "").await;
        let estate = Estate::on(scene, json!({"exchange": "dlx"})).await;

        scene.delete_queue("dead").await;
        estate.assert_diverts(scene, UNROUTABLE).await;
        estate.assert_returns(scene, scene.route("dlx", "dead")).await;
    })
    .await;
}

#[tokio::test]
async fn a_queue_that_holds_its_dead_letters_is_not_diverted() {
    on_both("holding", async |scene| {
        scene.declare_work(Quorum).await;
        let flow = scene.ready("flow", expiring(json!({}))).await;
        let before = scene.definition_on("work").await;
        scene.delete_exchange("dlx").await;
        let published = scene.publish("work", 0..10).await;
        flow.refused(EXCHANGE_MISSING).await;
        scene.reconciled().await;
        assert_eq!(flow.status().await["state"], Value::Null);
        assert_eq!(scene.definition_on("work").await, before);

        // Another exchange makes the broker try at once, instead of in three minutes.
        scene.route("mended", "dead").await;
        flow.edit(json!({"deadLetter": {"exchange": "mended"}})).await;
        scene.assert_dead(&published, "expired").await;
        assert_nothing_rescued(scene).await;
    })
    .await;
}
