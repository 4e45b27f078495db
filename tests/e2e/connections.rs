//! The ways to reach a broker, and who may use them.

use k8s_openapi::ByteString;

use crate::kit::*;

#[tokio::test]
async fn a_policymaker_with_no_permission_on_any_queue_is_enough() {
    on_each("least-rights", &[Quorum], async |scene| {
        let reader = scene.user("monitoring", Permissions::NONE).await;
        scene.namespace.secret(SECRET, reader.secret(&scene.proxy.url())).await;
        let flow = scene.apply("flow", expiring(json!({}))).await;
        assert_mentions(&flow.refused("Unauthorized").await, &["policymaker"]);

        let writer = scene.user("policymaker", Permissions::NONE).await;
        scene.namespace.secret(SECRET, writer.secret(&scene.proxy.url())).await;
        flow.ready().await;
        scene.assert_expires("work").await;
        flow.delete().await;
        flow.gone().await;
        scene.await_no_flows_policies().await;
    })
    .await;
}

#[tokio::test]
async fn a_rotated_password_is_picked_up_and_none_is_ever_shown() {
    let mut scene = Scene::with_work("rotation", Classic).await;
    scene.operator.kill().await;
    let verbose = scene.command.clone().env("RUST_LOG", "trace");
    scene.operator = verbose.args(&["--log-format", "json"]).start();
    let old = scene.user("policymaker", Permissions::NONE).await;
    let new = User { password: "the-rotated-password".into(), ..old.clone() };
    scene.namespace.secret(SECRET, old.secret(&scene.proxy.url())).await;
    let flow = scene.ready("flow", expiring(json!({}))).await;

    let login = json!({"password": new.password, "tags": "policymaker"});
    scene.broker().put(&["users", &new.name], login).await;
    flow.refused("Unauthorized").await;
    let mut said = scene.all_said_of(&flow).await;

    // Some put the password into the address too, and some addresses are broken.
    for host in [format!("127.0.0.1:{}", free_port()), "127.0.0.1:no-port".into()] {
        let uri = format!("http://{}:{}@{host}", new.name, new.password);
        let before = flow.condition("Ready").await;
        scene.namespace.secret(SECRET, new.secret(&uri)).await;
        let changed = async || flow.condition("Ready").await["message"] != before["message"];
        eventually("the status tells of the new address", changed).await;
        said += &flow.status().await.to_string();
    }

    scene.namespace.secret(SECRET, new.secret(&scene.proxy.url())).await;
    flow.ready().await;
    said += &scene.all_said_of(&flow).await;
    said += &scene.operator.get("/metrics").await.unwrap().body;
    let base64 = |text: &str| json!(ByteString(text.into())).as_str().unwrap().to_owned();
    for User { name, password } in [old, new] {
        for form in [base64(&password), base64(&format!("{name}:{password}")), password] {
            let leak = said.lines().find(|line| line.contains(&form));
            assert_eq!(leak, None);
        }
    }
    for line in scene.operator.log().lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok(), "not JSON: {line}");
    }
}

#[tokio::test]
async fn an_address_works_as_people_write_it() {
    let scene = Scene::with_work("address", Classic).await;
    let url = scene.broker().url();
    let spellings = [format!("{url}/"), format!("{url}\n"), url.replace("http://", "")];
    for (index, uri) in spellings.iter().enumerate() {
        let name = format!("spelling-{index}");
        scene.namespace.secret(&name, scene.broker().admin().secret(uri)).await;
        let reference = json!({"rabbitmqClusterReference": via(&name)});
        scene.ready(&name, with(ttl_on(&name, "1h"), reference)).await;
    }
}

#[tokio::test]
async fn tls_with_a_private_ca_a_client_certificate_and_a_path_prefix_is_verified() {
    let broker = PrivateBroker::start(BrokerOptions {
        path_prefix: "/rabbit",
        require_client_certificate: true,
        ..BrokerOptions::default()
    })
    .await;
    let vhost = broker.vhost("tls").await;
    let scene = Scene::of(cluster().await.namespace("tls").await, vhost, |it| it).await;
    scene.declare_work(Classic).await;
    let login = broker.admin().secret(&broker.tls_url());
    let client = Authority::lab().client("flowexp");
    let client = json!({"tls.crt": client.certificate, "tls.key": client.key});
    let trust = json!({"ca.crt": Authority::lab().certificate()});
    let whole = with(with(login.clone(), client.clone()), trust.clone());
    let apply = async |name: &str, keys| {
        scene.namespace.secret(name, keys).await;
        let spec = expiring(json!({"rabbitmqClusterReference": via(name)}));
        scene.apply(name, spec).await
    };

    let foreign = json!({"ca.crt": Authority::generate().certificate()});
    for (name, keys) in [
        ("no-ca", with(login.clone(), client)),
        ("foreign-ca", with(whole.clone(), foreign)),
        ("wrong-name", with(whole.clone(), json!({"serverName": "another.lab.invalid"}))),
        ("no-client-certificate", with(login, trust)),
    ] {
        apply(name, keys).await.refused("BrokerUnreachable").await;
    }
    assert_eq!(scene.policies().await.len(), 0);

    let flow = apply("whole", whole.clone()).await;
    flow.ready().await;
    scene.assert_expires("work").await;

    scene
        .namespace
        .secret("whole", with(whole, json!({"serverName": Authority::SERVER_NAME})))
        .await;
    flow.edit(json!({"messageTTL": "1h"})).await;
    flow.ready().await;
}

const RABBITMQ_CLUSTER_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: rabbitmqclusters.rabbitmq.com}
spec:
  group: rabbitmq.com
  scope: Namespaced
  names: {kind: RabbitmqCluster, plural: rabbitmqclusters}
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
";

/// A RabbitmqCluster `rabbit` and its user's Secret, as the cluster operator leaves them.
async fn apply_rabbitmq_cluster(scene: &Scene, annotations: Value, spec: Value) {
    let namespace = &scene.namespace;
    let admin = scene.broker().admin();
    let login = json!({"username": admin.name, "password": admin.password});
    namespace.secret("rabbit-default-user", login).await;
    let object = json!({
        "apiVersion": "rabbitmq.com/v1beta1",
        "kind": "RabbitmqCluster",
        "metadata": {"name": "rabbit", "annotations": annotations},
        "spec": spec,
        "status": {
            "binding": {"name": "rabbit-default-user"},
            "defaultUser": {"serviceReference": {"name": "rabbit", "namespace": namespace.name()}},
        },
    });
    namespace.cluster().install_crd(RABBITMQ_CLUSTER_CRD).await;
    let path = namespace.path("rabbitmq.com/v1beta1", "rabbitmqclusters/rabbit");
    namespace.cluster().apply(&path, &object).await.json();
}

#[tokio::test]
async fn a_rabbitmq_cluster_is_reached_at_its_annotated_uri_and_shared_by_annotation() {
    let mut scene = Scene::with_work("by-name", Classic).await;
    let tenant = cluster().await.namespace("tenant").await;
    scene.restart_with(&["--namespace", tenant.name()]).await;
    let spec = expiring(json!({"rabbitmqClusterReference": {"name": "rabbit"}}));
    let flow = scene.apply("flow", spec).await;
    assert_mentions(&flow.refused("ClusterNotFound").await, &["rabbit"]);

    let annotations = json!({"rabbitmq.com/operator-connection-uri": scene.proxy.url()});
    apply_rabbitmq_cluster(&scene, annotations.clone(), json!({})).await;
    flow.ready().await;
    scene.assert_expires("work").await;

    let reference = json!({"name": "rabbit", "namespace": scene.namespace.name()});
    let spec = with(ttl_on("other", "1h"), json!({"rabbitmqClusterReference": reference}));
    let guest = scene.apply_from(&tenant, spec).await;
    assert_mentions(&guest.refused("NotAllowed").await, &[ALLOWED_NAMESPACES]);
    let shared = with(annotations, json!({ALLOWED_NAMESPACES: tenant.name()}));
    apply_rabbitmq_cluster(&scene, shared, json!({})).await;
    guest.ready().await;
}

#[tokio::test]
async fn a_rabbitmq_cluster_is_reached_at_its_services_management_port_and_path_prefix() {
    let mut scene = Scene::with_work("by-service", Classic).await;
    // The lab has no cluster DNS, so requests for the Service's name go to a proxy on loopback.
    let gateway = Proxy::with_prefix(scene.broker(), "/mq").await;
    scene.operator = scene.command.clone().env("HTTP_PROXY", &gateway.url()).start();
    let ports = json!([{"name": "amqp", "port": 5672}, {"name": "management", "port": 8080}]);
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "rabbit"}, "spec": {"ports": ports}});
    let path = scene.namespace.path("v1", "services/rabbit");
    scene.namespace.cluster().apply(&path, &service).await.json();
    let spec = json!({"rabbitmq": {"additionalConfig": "management.path_prefix = /mq\n"}});
    apply_rabbitmq_cluster(&scene, json!({}), spec).await;

    scene.ready("flow", expiring(json!({"rabbitmqClusterReference": {"name": "rabbit"}}))).await;
    scene.assert_expires("work").await;
    assert_eq!(gateway.writes()[0].host, format!("rabbit.{}.svc:8080", scene.namespace.name()));
}
