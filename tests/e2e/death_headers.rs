//! RabbitMQ 3.13 without the feature flag `message_containers`, on which the net would catch nothing.

use crate::{cli_kit, kit::*};

/// The flags that a broker has after an upgrade from 3.12.
const FLAGS_OF_3_12: &str = "-rabbit forced_feature_flags_on_init [quorum_queue,stream_queue,\
    implicit_default_bindings,virtual_host_metadata,maintenance_mode_status,user_limits,\
    feature_flags_v2,stream_single_active_consumer,direct_exchange_routing_v2,\
    listener_records_in_ets,tracking_records_in_ets,classic_queue_type_delivery_support,\
    classic_mirrored_queue_version,restart_streams,stream_sac_coordinator_unblock_group,\
    drop_unroutable_metric,empty_basic_get_metric]";

/// What the net needs of an operator's user.
const LEAST: Permissions =
    Permissions { configure: r"^flowexp\.", write: r"^flowexp\.", read: r"^flowexp\." };

async fn scene_on(broker: &Broker, lists_flags: bool) -> Scene {
    let (namespace, vhost) =
        (cluster().await.namespace("flags").await, broker.vhost("flags").await);
    let scene = Scene::of(namespace, vhost, |command| command).await;
    let user = scene.user("policymaker", LEAST).await;
    scene.namespace.secret(SECRET, user.secret(&scene.proxy.url())).await;
    if !lists_flags {
        scene.proxy.intercept(|it| it.path.contains("feature-flags").then_some(Fault::Status(403)));
    }
    scene.declare_work(Classic).await;
    scene
}

fn probes(scene: &Scene) -> usize {
    scene.proxy.writes().iter().filter(|request| request.path.ends_with("/publish")).count()
}

async fn own_objects(scene: &Scene) -> Vec<String> {
    let all = [scene.list("queues").await, scene.list("exchanges").await].concat();
    let names = all.iter().map(|object| object["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("flowexp.")).collect()
}

async fn assert_rescues(scene: &Scene) {
    eventually("the net is on the exchange", async || {
        let policies = scene.own_policies().await;
        policies.iter().any(|policy| policy["definition"]["alternate-exchange"].is_string())
    })
    .await;
    scene.unbind("dlx", "dead").await;
    let published = scene.publish("work", 0..5).await;
    assert_eq!(numbers(&scene.receive("flowexp.rescue", 5).await), published);
}

#[tokio::test]
async fn without_the_flag_there_is_no_net_until_it_is_enabled() {
    let options =
        BrokerOptions { version: Version::V3, erlang_flags: FLAGS_OF_3_12, ..Default::default() };
    let broker = PrivateBroker::start(options).await;
    let mut scenes = Vec::new();
    for lists_flags in [true, false] {
        let scene = scene_on(&broker, lists_flags).await;
        let flow = scene.ready("orders", expiring(json!({}))).await;
        assert_mentions(&flow.finding("NoSafetyNet").await.to_string(), &["message_containers"]);
        scene.assert_expires("work").await;
        scene.reconciled().await;
        assert_eq!(probes(&scene), usize::from(!lists_flags));
        assert_eq!(own_objects(&scene).await, [""; 0]);
        let requests = scene.proxy.requests();
        assert!(requests.iter().filter(|it| it.path.contains("feature-flags")).count() <= 3);
        scenes.push(scene);
    }

    broker.put(&["feature-flags", "message_containers", "enable"], json!({})).await;
    // The answer of a probe stands for minutes, or until a restart.
    scenes[1].operator.restart().await;
    for scene in &scenes {
        assert_rescues(scene).await;
    }
}

#[tokio::test]
async fn only_the_operator_probes_only_on_3_13_and_it_leaves_nothing() {
    for version in Version::ALL {
        let scene = scene_on(Broker::shared(version).await, false).await;
        let (user, url) = (scene.user("policymaker", LEAST).await, scene.proxy.url());
        let input = cli_kit::manifest("orders", scene.spec(expiring(json!({})))).to_string();
        for command in [&["audit", "--vhost", scene.name()][..], &["plan", "-f", "FILE"]] {
            let arguments = [command, &["--broker", &url]].concat();
            let printed = cli_kit::flowexp(&arguments, Some(&user), &input).await;
            assert_eq!(printed.status, 0, "{}", printed.text);
        }
        scene.assert_no_writes_since(0);

        scene.ready("orders", expiring(json!({}))).await;
        assert_rescues(&scene).await;
        assert_eq!(probes(&scene), usize::from(version == Version::V3));
        assert!(own_objects(&scene).await.iter().all(|name| name.starts_with("flowexp.rescue")));
        let asked = scene.proxy.requests().iter().any(|it| it.path.contains("feature-flags"));
        assert_eq!(asked, version == Version::V3);
    }
}
