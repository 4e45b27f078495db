//! `flowexp dead-letters`.

mod replay;
mod show;

use std::process::ExitCode;

use super::{Error, output::progress, source::BrokerArgs};
use crate::{
    broker::{Endpoint, Management},
    dead_letters::{DeadLetterQueue, Filter},
    model::{Cause, Millis},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say why the messages in a queue died. It removes none
    Show(show::Args),
    /// Send messages back to the queue that each first died in, or rescued ones onward
    Replay(replay::Args),
}

pub async fn run(command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Show(args) => show::run(args).await,
        Command::Replay(args) => replay::run(args).await,
    }
}

#[derive(clap::Args)]
struct QueueArgs {
    #[command(flatten)]
    broker: BrokerArgs,

    /// The AMQP address, such as amqps://rabbit:5671 [default: the broker's host, with the port
    /// that it listens on]
    #[arg(long, value_name = "URL")]
    amqp: Option<String>,

    /// The vhost of the queue
    #[arg(long, value_name = "NAME", default_value = "/")]
    vhost: String,

    /// The dead-letter queue
    #[arg(long, value_name = "NAME")]
    queue: String,
}

impl QueueArgs {
    async fn open(&self) -> Result<DeadLetterQueue, Error> {
        let endpoint =
            self.broker.endpoint()?.ok_or("give the management API with --broker URL")?;
        let amqp_uri = self.amqp.clone().map(Into::into);
        let broker = Management::new(Endpoint { amqp_uri, ..endpoint })?;
        let _progress = progress("connecting");
        Ok(DeadLetterQueue::open(&broker, &self.vhost, &self.queue).await?)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
struct FilterArgs {
    /// Only messages that first died in this queue; repeat it for several
    #[arg(long, value_name = "QUEUE")]
    origin: Vec<String>,

    /// Only those that left it for this reason: expired, maxlen, rejected or delivery_limit
    #[arg(long, value_name = "REASON", value_delimiter = ',', value_parser = reason)]
    reason: Vec<Cause>,

    /// Only those that died at least this long ago, such as 30m or 7d
    #[arg(long, value_name = "DURATION")]
    older_than: Option<Millis>,

    /// Only those that died less than this long ago
    #[arg(long, value_name = "DURATION")]
    newer_than: Option<Millis>,
}

fn reason(text: &str) -> Result<Cause, String> {
    let (name, all) = (text.to_lowercase().replace('-', "_"), Cause::DEAD_LETTERED);
    let known = all.into_iter().find(|cause| <&str>::from(cause) == name);
    known.ok_or_else(|| format!("it must be one of {}", all.map(<&str>::from).join(", ")))
}

impl TryFrom<FilterArgs> for Filter {
    type Error = &'static str;

    fn try_from(args: FilterArgs) -> Result<Self, Self::Error> {
        let FilterArgs { origin, reason, older_than, newer_than } = args;
        if older_than.zip(newer_than).is_some_and(|(lower, upper)| lower >= upper) {
            return Err("no message can match: --older-than must be less than --newer-than");
        }
        Ok(Self { origins: origin, reasons: reason, older_than, newer_than })
    }
}

/// For a table's cell.
fn known(name: &Option<String>) -> &str {
    name.as_deref().unwrap_or("(unknown)")
}

fn messages(number: u64) -> String {
    super::output::count(number as usize, "message")
}
