//! Whatever else goes wrong, the operator keeps watching, settles, and says what is the matter.
//!
//! Most tests have the flow `watched` on `work`, cause trouble beside it, and then break its route.

mod api_server;
mod busy;
mod declarations;
mod newer_status;
mod patterns;
mod permissions;
mod priorities;
mod refused_keys;
mod statistics;

use crate::kit::*;

/// Declares `work` and its route, and applies a flow whose messages expire at once. It has no net.
async fn watched(scene: &Scene) -> Flow {
    scene.declare_work(Classic).await;
    scene.ready("watched", without_net(expiring(json!({})))).await
}

/// Deletes the exchange of [`watched`], and waits until its TTL is gone.
async fn break_route(scene: &Scene) {
    scene.delete_exchange("dlx").await;
    scene.await_ttl("work", None).await;
}

/// Once the exchange of [`watched`] is deleted, its TTL goes and later messages stay.
async fn assert_withdraws(scene: &Scene) {
    break_route(scene).await;
    scene.assert_keeps("work").await;
}

/// Once the exchange is back, so is the TTL.
async fn assert_recovers(scene: &Scene, watched: &Flow) {
    watched.refused("DeadLetterExchangeMissing").await;
    scene.route("dlx", "dead").await;
    watched.ready().await;
    scene.assert_expires("work").await;
}

/// The first thing that `Ready` says of the present spec, other than that work is under way.
struct Verdict {
    reason: String,
    message: String,
}

impl Verdict {
    async fn on(flow: &Flow) -> Self {
        flow.wait("has a verdict", |status| {
            let ready = status["conditions"].as_array()?.iter().find(|it| it["type"] == "Ready")?;
            let [reason, message] = ["reason", "message"].map(|field| ready[field].as_str());
            let verdict = Self { reason: reason?.into(), message: message?.into() };
            (verdict.reason != "Progressing").then_some(verdict)
        })
        .await
    }

    #[track_caller]
    fn assert_is(&self, reasons: &[&str], words: &[&str]) {
        let Self { reason, message } = self;
        assert!(reasons.contains(&reason.as_str()), "not {reasons:?} but {reason}: {message}");
        assert_mentions(message, words);
    }
}

/// Whether it declares or removes a queue, an exchange or a binding.
fn changes_topology(request: &Request) -> bool {
    request.is_write() && !request.path.starts_with("/api/policies/")
}

/// Makes the scene's Secret log in as a new user who is no administrator.
async fn log_in_as_policymaker(scene: &Scene, permissions: Permissions<'_>) -> User {
    let user = scene.user("policymaker", permissions).await;
    scene.namespace.secret(SECRET, user.secret(&scene.proxy.url())).await;
    user
}
