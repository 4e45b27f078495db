//! `-o`: one report, as a table, JSON, Markdown or a graph.

mod findings;
mod graph;
mod page;
mod text;

use std::{
    io::{self, BufWriter, StdoutLock, Write},
    process::ExitCode,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish};
use serde::Serialize;

use super::Error;
use crate::model::{Finding, Severity};
pub use graph::Graph;
pub use page::{Cell, Page, Tone};
pub use text::{count, grouped, safe};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Markdown,
    Mermaid,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// How to print: markdown suits a pull request, and mermaid draws the routes
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "table")]
    pub format: Format,

    /// Name every queue, where a table would say "and 497 more"
    #[arg(short, long)]
    verbose: bool,
}

/// What a command has to say. Its JSON is its `Serialize`.
pub trait Report: Serialize {
    /// For a terminal or for Markdown.
    fn write(&self, page: &mut Page);

    fn graph(&self) -> Option<Graph> {
        None
    }
}

impl OutputArgs {
    pub fn print(&self, report: &impl Report) -> Result<(), Error> {
        print(&match self.format {
            Format::Json => {
                return write_out(|out| {
                    serde_json::to_writer_pretty(text::SafeJson(&mut *out), report)?;
                    writeln!(out)
                });
            }
            Format::Mermaid => {
                report.graph().ok_or("this command has no routes to draw")?.to_string()
            }
            Format::Table | Format::Markdown => {
                let mut page = Page::new(self.format == Format::Markdown, self.verbose);
                report.write(&mut page);
                page.finish()
            }
        })
    }
}

pub fn print(text: &str) -> Result<(), Error> {
    write_out(|out| out.write_all(text.as_bytes()))
}

/// A reader that has seen enough, as `head` does, is no error.
fn write_out(
    write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>,
) -> Result<(), Error> {
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// 1 if a finding is as bad as `fail_on`, and else 0.
pub fn exit_status<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    fail_on: Severity,
) -> ExitCode {
    u8::from(findings.into_iter().any(|finding| finding.severity <= fail_on)).into()
}

/// A spinner on standard error, if that is a terminal, until it is dropped.
pub fn progress(doing: &str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.set_message(safe(doing).into_owned());
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}
