//! Has the release that is upgraded from make the fixtures:
//!
//! ```sh
//! FLOWEXP_BINARY=path/to/flowexp-0.1.0 cargo test --test e2e upgrade::record -- --ignored
//! ```

use super::{CAPPED, DRAINING, ESTATE, is_at_rest};
use crate::kit::*;

#[tokio::test]
#[ignore = "rewrites the fixtures, and needs the old release in FLOWEXP_BINARY"]
async fn the_old_release_writes_the_fixtures() {
    assert!(std::env::var_os("FLOWEXP_BINARY").is_some(), "set FLOWEXP_BINARY to the old release");
    // On the shared servers, the tests that load the fixtures have these names.
    let (cluster, broker) =
        tokio::join!(PrivateCluster::start(), PrivateBroker::start(BrokerOptions::default()));
    install_crd(&cluster).await;

    let (estate, capped) =
        tokio::join!(ESTATE.scene(&cluster, &broker), CAPPED.scene(&cluster, &broker));
    tokio::join!(build_estate(&estate), build_capped(&capped));
    for (fixture, scene) in [(ESTATE, estate), (CAPPED, capped)] {
        eventually("the operator is at rest", || is_at_rest(&scene)).await;
        fixture.save(&scene).await;
    }
}

/// A queue that falls to either foreign policy loses messages: neither has a route.
async fn build_estate(scene: &Scene) {
    scene.route("dlx", "dead").await;
    for family in ["orders", "retained", "suspended", "old", "jobs"] {
        for kind in [Classic, Quorum] {
            scene.queue(&format!("{family}.{}", kind.name()), kind).await;
        }
    }
    for (queue, kind) in [("orders.team", Classic), ("orders.rush", Classic), ("billing", Quorum)] {
        scene.queue(queue, kind).await;
    }
    scene.queue("mail", Classic).await;
    let families = r"^(orders|retained|suspended|old)\.";
    scene.policy("platform", families, 5, json!({"max-length": 100_000})).await;
    scene.policy("tidy", r"\.dead$", 3, json!({"message-ttl": 100})).await;

    let family = |name: &str, more: Value| {
        with(expiring(json!({"queues": {"pattern": format!(r"^{name}\.")}})), more)
    };
    let created = |name: &str| json!({"exchange": format!("{name}.dlx"), "queue": format!("{name}.dead"), "create": true});
    let roomy = limit(50_000, "reject-publish");
    let flows = [
        // Its queues inherit from `platform`, so each is an exception by name.
        ("orders", family("orders", json!({}))),
        ("team", json!({"queues": {"names": ["orders.team"]}, "limit": roomy})),
        // It has the whole priority next above those exceptions.
        ("rush", with(ttl_on("orders.rush", "50ms"), json!({"priority": 101}))),
        ("billing", with(ttl_on("billing", "100ms"), json!({"limit": roomy}))),
        ("mail", with(ttl_on("mail", "100ms"), json!({"deadLetter": created("mail")}))),
        (
            "jobs",
            json!({
                "queues": {"names": ["jobs.classic", "jobs.quorum"]},
                "deadLetter": created("jobs"),
                "retry": {"delays": ["100ms", "200ms"]},
            }),
        ),
        ("retained", family("retained", json!({"deletionPolicy": "retain"}))),
        ("suspended", family("suspended", json!({}))),
        ("old", routed(json!({"queues": {"names": DRAINING}, "messageTTL": "1h"}))),
    ];
    for (name, spec) in flows {
        scene.ready(name, spec).await;
    }

    let [retained, suspended, old] =
        ["retained", "suspended", "old"].map(|name| scene.namespace.flow(name));
    retained.delete().await;
    retained.gone().await;
    suspended.edit(json!({"suspend": true})).await;
    suspended.ready().await;
    for queue in DRAINING {
        scene.publish(queue, 0..5).await;
    }
    old.delete().await;
    old.refused("Draining").await;
}

async fn build_capped(scene: &Scene) {
    scene.declare_work(Classic).await;
    scene.route("spill", "spilt").await;
    let orders = scene.ready("orders", expiring(json!({}))).await;
    let cap = json!({
        "queues": {"names": ["dead"]},
        "limit": limit(20, "reject-publish"),
        "deadLetter": {"exchange": "spill"},
    });
    scene.ready("cap", cap).await;
    orders.ready().await;
}
