//! The command line: a module for each subcommand.

mod audit;
mod dead_letters;
mod flows;
mod import;
mod kube;
mod lift;
mod output;
mod plan;
mod rehearse;
mod run;
mod source;
mod units;
mod validate;
mod view;

use std::{env, path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Why a command could not run.
pub type Error = Box<dyn std::error::Error>;

const EXAMPLES: &str = "Examples:
  flowexp audit --definitions definitions.json    what does this broker lose today?
  flowexp import --definitions definitions.json   its policies as FlowExpirations
  flowexp plan -f orders.yaml                     what would applying this do?

Exit status: 0 no errors, 1 errors found, 2 could not run.";

/// Message TTLs and queue limits for RabbitMQ, in force only while dead letters have a route
#[derive(Parser)]
#[command(name = "flowexp", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Find every way in which a broker loses messages today
    Audit(audit::Args),
    /// Write FlowExpirations for today's policies and queue arguments
    Import(import::Args),
    /// Check FlowExpirations offline, by the API server's and the operator's rules
    Validate(validate::Args),
    /// Show what applying FlowExpirations would do, and change nothing
    Plan(plan::Args),
    /// Let probes die in a copy of each flow's queues, and see where they land
    Rehearse(rehearse::Args),
    #[command(hide = true)]
    RehearsalGuard,
    /// Say why dead letters died, or send them back
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Take a flow's TTL and limits off its queues for a while
    Lift(lift::Args),
    /// Run the operator, in a cluster or on a kubeconfig
    Run(run::Args),
    /// Print the CustomResourceDefinition
    Crd,
    /// Print the completion script for a shell
    #[command(after_help = "Example:\n  source <(flowexp completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// Exits with 0 for no errors, 1 for errors found, and 2 if the command could not run.
pub fn main() -> ExitCode {
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    execute(parse().command).unwrap_or_else(|error| {
        eprintln!("error: {}", output::safe(&error.to_string()));
        ExitCode::from(2)
    })
}

/// Under the name `kubectl-flowexp`, help speaks of `kubectl flowexp`.
fn parse() -> Cli {
    let program = env::args_os().next().unwrap_or_default();
    let mut command = Cli::command();
    if Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-flowexp") {
        command = command.bin_name("kubectl flowexp");
    }
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn execute(command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Rehearse(args) => return block_on(rehearse::run(args))?,
        Command::RehearsalGuard => block_on(rehearse::guard::stand())??,
        Command::DeadLetters(command) => return block_on(dead_letters::run(command))?,
        Command::Audit(args) => return block_on(audit::run(args))?,
        Command::Import(args) => return block_on(import::run(args))?,
        Command::Validate(args) => return validate::run(args),
        Command::Plan(args) => return block_on(plan::run(args))?,
        Command::Lift(args) => return block_on(lift::run(args))?,
        Command::Run(args) => block_on(run::run(args))??,
        Command::Crd => output::print(&crate::api::crd_yaml())?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "flowexp", &mut script);
            output::print(&String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// One thread does all the waiting; planning has threads of its own.
fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(outcome)
}
