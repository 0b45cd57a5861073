//! `cargo bench-all`: oncebox beside Debezium, Spring, pgbench and a bare producer, on servers that it
//! starts itself. docs/benchmark.md has the method.

mod chart;
mod console;
mod drain;
mod fleet;
mod inbox;
mod interval;
mod lab;
mod latency;
mod output;
mod production;
mod publisher;
mod reader;
mod report;
mod sample;
mod scale;
mod scenario;
mod scenarios;
mod service;
mod services;
mod timers;
mod trial;
mod workload;
mod writer;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use oncebox_harness::{DEBEZIUM_VERSION, KAFKA_VERSION};

use crate::lab::{Delivery, Lab};
use crate::publisher::{Product, RELAY_NAME};
use crate::report::Report;
use crate::scale::Scale;
use crate::scenario::Scenario;

/// What `--quick` runs unless it is given names.
const HEADLINES: [&str; 4] = ["drain", "latency-exactly-once-500", "stage", "inbox"];

/// Measures oncebox on real servers. A run counts only if every event arrives once and in order.
#[derive(Parser)]
#[command(bin_name = "cargo bench-all")]
struct Arguments {
    /// Scenarios to run. A name that ends in `*` takes all that start with it [default: all]
    scenarios: Vec<String>,
    /// A tenth of the size and, unless you name others, only the headline scenarios
    #[arg(long)]
    quick: bool,
    /// Tiny runs that only check the benchmark itself
    #[arg(long, conflicts_with = "quick")]
    smoke: bool,
    /// Runs of each contender [default: 3]
    #[arg(long)]
    runs: Option<NonZeroUsize>,
    /// The folder for results.json, results.md and results.svg
    #[arg(long, default_value = "target/benchmark")]
    out: PathBuf,
    /// List the scenarios, and run none
    #[arg(long)]
    list: bool,
}

fn main() -> ExitCode {
    let result = match std::env::args_os().next().unwrap_or_default() {
        name if name == RELAY_NAME => return oncebox_relay::cli::main(),
        name if name == service::NAME => service::main(),
        _ => benchmark(Arguments::parse()),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

impl Arguments {
    fn scale(&self) -> Scale {
        match (self.quick, self.smoke) {
            (true, _) => Scale::Quick,
            (_, true) => Scale::Smoke,
            _ => Scale::Full,
        }
    }

    fn chosen(&self) -> Result<Vec<Scenario>> {
        let matches = |wanted: &str, scenario: &Scenario| match wanted.strip_suffix('*') {
            Some(start) => scenario.name.starts_with(start),
            None => scenario.name == wanted,
        };
        let wanted = match &self.scenarios[..] {
            [] if self.quick => HEADLINES.to_vec(),
            [] => vec!["*"],
            names => names.iter().map(String::as_str).collect(),
        };
        let mut scenarios = scenarios::all(self.scale());
        for name in &wanted {
            let exists = scenarios.iter().any(|scenario| matches(name, scenario));
            ensure!(exists, "there is no scenario {name:?}: --list shows them");
        }
        scenarios.retain(|scenario| wanted.iter().any(|name| matches(name, scenario)));
        Ok(scenarios)
    }
}

fn benchmark(arguments: Arguments) -> Result<()> {
    let scenarios = arguments.chosen()?;
    if arguments.list {
        scenarios
            .iter()
            .for_each(|s| println!("{:28}{}", s.name, s.title));
        return Ok(());
    }
    ensure!(
        arguments.smoke || !cfg!(debug_assertions),
        "an unoptimised build would give wrong figures: run `cargo bench-all`, or add --smoke"
    );
    let out = &arguments.out;
    fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(run(&arguments, &scenarios));
    // After a failure, a reader may still be waiting for events.
    runtime.shutdown_background();
    result
}

async fn run(arguments: &Arguments, scenarios: &[Scenario]) -> Result<()> {
    let scale = arguments.scale();
    let rounds = arguments.runs.map_or(scale.rounds(), NonZeroUsize::get);
    let progress = ProgressBar::new(scenarios.iter().map(|s| s.steps(rounds)).sum());
    progress.set_style(ProgressStyle::with_template(
        "{elapsed_precise} {bar:24} {pos}/{len} {msg}",
    )?);
    progress.enable_steady_tick(Duration::from_secs(1));

    progress.set_message("starting and warming the servers");
    let lab = Lab::start(scale, false).await?;
    trial::warm_up(&lab, Product::Oncebox(Delivery::Once)).await?;
    let setting = setting(&lab, rounds).await?;
    progress.suspend(|| println!("{setting}\n"));

    let mut report = Report {
        scale,
        setting,
        scenarios: Vec::new(),
    };
    for scenario in scenarios {
        let outcome = scenario.run(&lab, rounds, &progress).await?;
        progress.suspend(|| println!("{}", outcome.markdown()));
        report.scenarios.push(outcome);
        // Each time, so that a late failure does not cost hours of results.
        report.write(&arguments.out)?;
    }
    progress.finish_and_clear();
    println!("Results are in {}.", arguments.out.display());
    Ok(())
}

/// What a reader needs to know before comparing these figures with others.
async fn setting(lab: &Lab, rounds: usize) -> Result<String> {
    let client = lab.postgres.connect().await?;
    let version: String = client.query_one("show server_version", &[]).await?.get(0);
    let postgres = version.split(' ').next().unwrap_or_default();
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
    let (cores, model) = (
        std::thread::available_parallelism()?,
        model.unwrap_or(std::env::consts::ARCH),
    );
    let size = match lab.scale {
        Scale::Full => "Full size",
        Scale::Quick => "A tenth of the full size",
        Scale::Smoke => "A smoke test, whose figures mean nothing",
    };
    Ok(format!(
        "{size}. Runs of each contender: {rounds}; figures are medians.\n\
         Postgres {postgres}, Kafka {KAFKA_VERSION} and Debezium {DEBEZIUM_VERSION}, all on {cores} cores of {model}."
    ))
}
