//! `cargo fleet-chaos`: a fleet under random faults, and then a check of every outbox. docs/chaos.md describes it.

mod checker;
mod faults;
mod system;
mod writers;

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;
use clap::Parser;
use futures_util::future::{join_all, try_join_all};
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};

use crate::system::{COMMAND_NAME, System};

/// Writes to many outboxes while the fleet's processes, lists and servers misbehave.
#[derive(Parser)]
#[command(bin_name = "cargo fleet-chaos")]
struct Arguments {
    /// Decides the faults [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// How long faults go on
    #[arg(long, default_value = "15m")]
    duration: humantime::Duration,
    /// How many outboxes
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u16).range(1..=40))]
    outboxes: u16,
    /// The folder for the processes' logs
    #[arg(long, default_value = "target/fleet-chaos")]
    logs: PathBuf,
}

fn main() -> Result<ExitCode> {
    if std::env::args_os()
        .next()
        .is_some_and(|name| name == COMMAND_NAME)
    {
        return Ok(oncebox_relay::cli::main());
    }
    tokio::runtime::Runtime::new()?.block_on(run(Arguments::parse()))
}

async fn run(arguments: Arguments) -> Result<ExitCode> {
    let seed = arguments
        .seed
        .unwrap_or_else(|| fastrand::u64(..10_000_000));
    let (logs, mut random) = (
        arguments.logs.join(seed.to_string()),
        fastrand::Rng::with_seed(seed),
    );
    println!("Seed {seed}. Logs are in {}.", logs.display());
    let (mut system, tenants) = System::start(arguments.outboxes, logs).await?;

    let (end, bar) = (
        Instant::now() + *arguments.duration,
        ProgressBar::new(arguments.duration.as_secs()),
    );
    let writing = join_all(
        tenants
            .iter()
            .enumerate()
            .map(|(place, tenant)| writers::write(tenant, place, end)),
    );
    let mut counts = BTreeMap::new();
    let striking = async {
        while Instant::now() < end {
            *counts
                .entry(faults::strike(&mut system, &tenants, &mut random).await?)
                .or_insert(0) += 1;
            sleep(Duration::from_millis(random.u64(..3000))).await;
            bar.set_position(bar.elapsed().as_secs());
        }
        faults::heal(&mut system).await
    };
    let (struck, _) = tokio::join!(striking, writing);
    bar.finish_and_clear();
    struck?;

    let began = Instant::now();
    try_join_all(tenants.iter().map(checker::until_empty)).await?;
    let healed = began.elapsed().as_secs();
    system.check_members()?;
    let mut findings = checker::Findings::default();
    for tenant in &tenants {
        findings.add(tenant, &system.kafka).await?;
    }

    counts
        .iter()
        .for_each(|(fault, count)| println!("  {fault:<40}{count:>6}"));
    println!(
        "{:<42}{:>6}\n{:<42}{healed:>6}\n{findings}",
        "faults",
        counts.values().sum::<u32>(),
        "seconds to empty every outbox"
    );
    Ok(if findings.is_clean() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
