//! flowexp at work on a real API server and a real broker, both on loopback.
//!
//! ```sh
//! cargo run --example demo            # tell the story and clean up
//! cargo run --example demo -- --keep  # then leave the servers up to try things
//! ```

use std::{env, path::PathBuf, process::ExitCode};

use clap::Parser;
use flowexp::model::RESCUE_QUEUE;
use flowexp_lab::{
    Broker, Cluster, Kubeconfig, Operator, OperatorCommand, Package, QueueType, Version, Vhost,
    eventually,
};

const CRD: &str = include_str!("../crds/flowexpirations.flowexp.io.yaml");

const FLOW: &str = r"apiVersion: flowexp.io/v1alpha1
kind: FlowExpiration
metadata:
  name: orders
spec:
  rabbitmqClusterReference:
    connectionSecret:
      name: rabbitmq
  vhost: shop
  queues:
    pattern: '^orders\.'
  messageTTL: 2s
  deadLetter:
    exchange: orders.dlx
    queue: orders.dead
";

/// Shows flowexp at work on a real API server and a real broker.
#[derive(Parser)]
struct Options {
    /// Leave the servers and the operator up until Ctrl-C.
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    // The demo starts itself as flowexp, so that one command builds all that it needs.
    if matches!(env::args().nth(1).as_deref(), Some("run" | "dead-letters")) {
        return flowexp::cli::main();
    }
    demo(Options::parse());
    ExitCode::SUCCESS
}

#[tokio::main]
async fn demo(options: Options) {
    step("Start RabbitMQ, a Kubernetes API server and flowexp");
    let (broker, cluster) = tokio::join!(Broker::shared(Version::V4), Cluster::shared());
    cluster.install_crd(CRD).await;
    let namespace = cluster.namespace_named("shop").await;
    let user = namespace.kubeconfig();
    let login = broker.admin().secret(&broker.url());
    namespace.secret("rabbitmq", login).await;
    let vhost = broker.vhost_named("shop").await;
    vhost.queue("orders.new", QueueType::Quorum).await;
    let operator = OperatorCommand::new(this_program(), user).start();
    operator.ready().await;
    println!("The vhost shop has one queue, orders.new, and no dead-letter exchange.");

    step("Ask for a TTL whose dead letters would have nowhere to go");
    println!("$ kubectl apply -f - <<'EOF'\n{FLOW}EOF");
    print!("{}", user.kubectl_apply(FLOW).await.expect("apply"));
    let flow = namespace.flow("orders");
    let refusal = flow.refused("DeadLetterExchangeMissing").await;
    kubectl(user, "get fe").await;
    println!("\n{refusal}\n");
    show_policy(&vhost).await;

    step("Declare orders.dlx and bind orders.dead to it");
    vhost.route("orders.dlx", "orders.dead").await;
    kubectl(user, "wait --for=condition=Ready fe/orders --timeout=90s").await;
    kubectl(user, "get fe").await;
    println!();
    show_policy(&vhost).await;

    step("Publish a message to orders.new, and let it expire");
    vhost.publish("orders.new", [1]).await;
    for message in vhost.receive("orders.dead", 1).await {
        let death = message.death();
        println!("Message {} arrived in orders.dead with x-death:", message.body);
        println!("{death:#}");
    }

    step("Delete the binding, and let the next message expire");
    vhost.unbind("orders.dlx", "orders.dead").await;
    vhost.publish("orders.new", [2]).await;
    eventually("the message is rescued", async || vhost.count(RESCUE_QUEUE).await == 1).await;
    println!("Message 2 had no route, and the broker put it in {RESCUE_QUEUE}.\n");
    flow.refused("DeadLetterUnroutable").await;
    kubectl(user, "get fe").await;

    step("Bind orders.dead again, and send the rescued message on");
    vhost.bind("orders.dlx", "orders.dead", "").await;
    kubectl(user, "wait --for=condition=Ready fe/orders --timeout=90s").await;
    dead_letters(&vhost, &format!("replay --queue {RESCUE_QUEUE} --onward --yes")).await;
    for message in vhost.receive("orders.dead", 1).await {
        println!("\nMessage {} arrived in orders.dead.", message.body);
    }

    if options.keep {
        keep(user, broker, &operator).await;
    }
}

async fn keep(user: &Kubeconfig, broker: &Broker, operator: &Operator) {
    let tools = Package::KUBECTL.prefix().await.join("bin");
    let admin = broker.admin();
    step("The lab stays up until Ctrl-C. In another terminal:");
    println!("export KUBECONFIG='{}'", user.path().display());
    println!("export PATH='{}':\"$PATH\"", tools.display());
    println!("kubectl describe fe orders\n");
    println!("RabbitMQ: {} ({} / {})", broker.url(), admin.name, admin.password);
    println!("Metrics:  http://{}/metrics", operator.address());
    tokio::signal::ctrl_c().await.expect("wait for Ctrl-C");
}

fn step(title: &str) {
    println!("\n== {title}\n");
}

async fn kubectl(user: &Kubeconfig, command: &str) {
    println!("$ kubectl {command}");
    let args: Vec<_> = command.split(' ').collect();
    print!("{}", user.kubectl(&args).await.expect("run kubectl"));
}

async fn dead_letters(vhost: &Vhost, command: &str) {
    let (broker, admin) = (vhost.broker(), vhost.broker().admin());
    let command =
        format!("dead-letters {command} --broker {} --vhost {}", broker.url(), vhost.name());
    println!("$ flowexp {command}");
    let mut flowexp = tokio::process::Command::new(this_program());
    flowexp.env("FLOWEXP_USERNAME", admin.name).env("FLOWEXP_PASSWORD", admin.password);
    assert!(flowexp.args(command.split(' ')).status().await.expect("run flowexp").success());
}

fn this_program() -> PathBuf {
    env::current_exe().expect("find the demo's own binary")
}

async fn show_policy(vhost: &Vhost) {
    match vhost.policy_on("orders.new").await {
        Some(policy) => println!("The broker's policy on orders.new: {}", policy["definition"]),
        None => println!("The broker has no policy on orders.new, so its messages are kept."),
    }
}
