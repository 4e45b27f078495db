//! The operator's speed and footprint on the lab: `cargo bench --bench operator [-- NAME…]`.
//!
//! `--tiny` shrinks the safety net's scenarios and the gate's, to try them out.

mod baseline;
mod net;
mod planning;
mod run;
mod scenarios;
mod stage;

use std::time::Duration;

#[tokio::main]
async fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let runs = |name: &str| chosen.is_empty() || chosen.iter().any(|wanted| wanted == name);
    if runs("planning") {
        planning::run();
    }
    if runs("planning") || runs("gate") {
        planning::gate();
    }
    if runs("edit") {
        scenarios::edit_among_ten().await;
    }
    if runs("100") {
        scenarios::alone(100, 1, 1).await;
    }
    if runs("400") {
        scenarios::four_hundred().await;
    }
    if runs("distinct") {
        scenarios::all_different().await;
    }
    if runs("1000") {
        scenarios::one_thousand(!std::env::args().any(|arg| arg == "--no-baseline")).await;
    }
    if runs("vhosts") {
        scenarios::alone(10_000, 100, 1).await;
    }
    if runs("connections") {
        scenarios::alone(1_000, 100, 100).await;
    }
    if runs("passing") {
        scenarios::passing_queues().await;
    }
    if runs("bindings") {
        scenarios::many_bindings().await;
    }
    if runs("keyed") {
        net::keyed_route().await;
    }
    if runs("fixed-key") {
        net::fixed_key().await;
    }
    if runs("foreign") {
        net::above_a_foreign_policy().await;
    }
    if runs("quick-check") {
        net::quick_check().await;
    }
    if runs("dead-lettering") {
        net::dead_letter_rate().await;
    }
}

fn sized(full: usize) -> usize {
    if std::env::args().any(|arg| arg == "--tiny") { full / 50 } else { full }
}

fn report(what: &str, figure: impl std::fmt::Display) {
    println!("{what:<64} {figure}");
}

fn time(duration: Duration) -> String {
    format!("{duration:.2?}")
}

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort_unstable();
    samples[samples.len() / 2]
}
