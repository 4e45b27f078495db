//! `flowexp dead-letters replay`.

use std::{
    io::{self, IsTerminal},
    num::{NonZeroU32, NonZeroU64},
    process::ExitCode,
    sync::{Arc, atomic::Ordering},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

use super::{FilterArgs, QueueArgs, known, messages};
use crate::{
    cli::{
        Error,
        output::{Cell, Format, OutputArgs, Page, Report, Tone, safe},
    },
    dead_letters::{Replay, Replayed, Site, Tally},
    model::RESCUE_QUEUE,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    flowexp dead-letters replay --broker https://rabbit:15671 --vhost shop --queue orders.dead\n  \
    flowexp dead-letters replay … --origin orders --reason rejected --rate 50 --yes\n  \
    flowexp dead-letters replay … --queue flowexp.rescue --onward")]
pub struct Args {
    /// Send rescued messages down their mended dead-letter route, with their death headers
    #[arg(long)]
    onward: bool,

    /// Stop after this many matching messages
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroU64>,

    /// Send no more than this many a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    /// Say what would go where, and move nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    queue: QueueArgs,

    #[command(flatten)]
    filter: FilterArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let Args { rate, onward, dry_run, .. } = args;
    let (filter, limit) = (args.filter.try_into()?, args.limit.map(NonZeroU64::get));
    let options = Arc::new(Replay { filter, limit, rate, onward, dry_run, stop: false.into() });
    if args.output.format == Format::Mermaid {
        return Err("this command has no routes to draw".into());
    }
    if onward && args.queue.queue != RESCUE_QUEUE {
        return Err(format!(
            "--onward is for --queue {RESCUE_QUEUE}: messages in another queue have come down \
             their route already. Leave it out to send them back to where they died"
        )
        .into());
    }
    let queue = args.queue.open().await?;
    queue.site().allow_replay()?;
    let total = queue.count().await?;
    if !(args.yes
        || dry_run
        || total == 0
        || agrees(question(queue.site(), &options, total)).await?)
    {
        queue.close().await;
        return Err("nothing was replayed: answer y, or give --yes".into());
    }

    stop_on_signal(options.clone())?;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {msg}, {eta} left")?;
    let length = limit.filter(|_| options.filter.takes_all()).map_or(total, |most| most.min(total));
    let bar = ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear);
    let advance = move |Tally { replayed, undeliverable, skipped, .. }| {
        bar.set_message(format!("{replayed} {}", if dry_run { "would go" } else { "replayed" }));
        bar.set_position(replayed + undeliverable + skipped);
    };
    // What arrived while the question was open was not agreed to.
    let replayed = queue.replay(&options, total, advance).await;
    queue.close().await;
    let replayed = replayed?;
    args.output.print(&replayed)?;
    match replayed.error {
        Some(error) => Err(format!("{error}. Nothing is lost, and a new replay goes on").into()),
        None => Ok(u8::from(replayed.interrupted || replayed.tally.undeliverable > 0).into()),
    }
}

fn question(site: &Site, options: &Replay, total: u64) -> String {
    let which = match (options.limit.filter(|limit| *limit < total), options.filter.takes_all()) {
        (None, true) => "the".into(),
        (None, false) => "those that match of the".into(),
        (Some(limit), true) => format!("the first {limit} of the"),
        (Some(limit), false) => format!("up to {limit} that match of the"),
    };
    let (queue, vhost) = (safe(&site.queue.name), safe(&site.vhost.vhost));
    let whither =
        if options.onward { "down their dead-letter routes" } else { "back to where they died" };
    format!("Send {which} {} in {queue} (vhost {vhost}) {whither}?", messages(total))
}

async fn agrees(question: String) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    // On another thread, so that the connection's heartbeats go on.
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    if answer.is_none() || !io::stdin().is_terminal() {
        eprintln!();
    }
    Ok(answer.is_some_and(|answer| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}

/// The first signal lets the messages in flight arrive. The second ends the process.
fn stop_on_signal(options: Arc<Replay>) -> io::Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if options.stop.swap(true, Ordering::Relaxed) {
                std::process::exit(130);
            }
        }
    });
    Ok(())
}

impl Report for Replayed {
    fn write(&self, page: &mut Page) {
        let Tally { total, replayed, undeliverable, .. } = self.tally;
        let verb = if self.onward { "sent onward" } else { "replayed" };
        let verb = if self.dry_run { format!("would be {verb}") } else { verb.into() };
        let rows = self.outcomes.iter().map(|outcome| {
            let fate = match (&outcome.obstacle, &outcome.route) {
                (None, None) => Cell::from(verb.clone()).toned(Tone::Good),
                (None, Some(route)) => Cell::from(format!("{verb}: {route}")).toned(Tone::Good),
                (Some(obstacle), _) => Cell::from(format!("left, as {obstacle}")).toned(Tone::Bad),
            };
            let (origin, reason) = (known(&outcome.origin), known(&outcome.reason));
            vec![origin.into(), reason.into(), outcome.count.to_string().into(), fate]
        });
        if !self.outcomes.is_empty() {
            page.table(&["Origin", "Reason", "Messages", "Outcome"], rows.collect());
        }
        let mut summary = format!("{replayed} of {} {verb} from {}", messages(total), self.queue);
        if undeliverable > 0 {
            summary += &format!(", {undeliverable} cannot be delivered");
        }
        let early = self.interrupted || self.error.is_some();
        if early {
            summary += ", then it stopped early";
        }
        page.paragraph(&summary, if early || undeliverable > 0 { Tone::Bad } else { Tone::Good });
    }
}
