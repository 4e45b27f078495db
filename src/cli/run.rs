//! `flowexp run`.

use std::{net::SocketAddr, time::Duration};

use crate::{
    model::Millis,
    operator::{self, Options, RunError},
    telemetry::logs::{self, LogFormat},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  flowexp run\n  flowexp run --namespace shop --leader-elect")]
pub struct Args {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,

    /// How often each vhost is checked
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = interval)]
    interval: Duration,

    /// Watch only this namespace; repeat it for several [default: all]
    #[arg(long = "namespace", short, value_name = "NAMESPACE", value_delimiter = ',')]
    namespaces: Vec<String>,

    /// Write only while holding a Lease, so that several replicas can run
    #[arg(long)]
    leader_elect: bool,

    /// The namespace of that Lease [default: the operator's own]
    #[arg(long, value_name = "NAMESPACE")]
    leader_elect_namespace: Option<String>,

    /// Tells this operator's policies from another's on the same broker. Never change it later
    #[arg(long, value_name = "NAME", default_value = "default")]
    installation: String,

    /// How long a deleted flow waits for its queues to drain, or for its broker
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    deletion_timeout: Millis,

    /// With more messages than this in a rescue queue, the TTLs that feed it are withdrawn
    #[arg(long, value_name = "MESSAGES", default_value_t = crate::plan::RESCUE_LIMIT)]
    rescue_limit: u64,

    /// How to write logs; RUST_LOG sets their level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

fn interval(text: &str) -> Result<Duration, String> {
    match text.parse::<Millis>().map_err(|error| error.to_string())? {
        Millis(..100) => Err("it must be at least 100ms".into()),
        interval => Ok(interval.into()),
    }
}

pub async fn run(args: Args) -> Result<(), RunError> {
    logs::init(args.log_format);
    operator::run(Options {
        listen: args.listen,
        interval: args.interval,
        deletion_timeout: args.deletion_timeout.into(),
        rescue_limit: args.rescue_limit,
        namespaces: args.namespaces,
        installation: args.installation,
        leader_elect: args.leader_elect,
        leader_elect_namespace: args.leader_elect_namespace,
    })
    .await
}
