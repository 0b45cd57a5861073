//! The chaos run: bank transfers through two stages while everything around them breaks, and then
//! a count of what went wrong. `docs/chaos.md` describes it.
//!
//! This one program is also each process of the system under test: see [`node::Role`].

mod bank;
mod checker;
mod faults;
mod flow;
mod healing;
mod logins;
mod node;
mod parcel;
mod pooler;
mod report;
mod run;
mod scenario;
mod service;
mod system;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use faults::Family;
use logins::Isolation;
use node::Role;
use scenario::{Profile, Scenario};

/// Moves money through Kafka, the inbox, the outbox and the relay under a seeded schedule of
/// faults, lets the system heal, and checks every event.
///
/// Exits with 0 if the scenario shows what it should, 1 if it does not, and 2 if it could not run.
#[derive(Debug, Parser)]
#[command(name = "cargo chaos", bin_name = "cargo chaos")]
struct Options {
    /// Fixes the transfers and the order of the faults, though not how they interleave
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    /// How long faults are injected
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    duration: Duration,
    #[arg(long, value_enum, default_value_t)]
    scenario: Scenario,
    #[arg(long, value_enum, default_value_t)]
    profile: Profile,
    /// A calm run has recovered once no transfer takes longer than this. Raise it on a busy machine
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    late: Duration,
    /// Only these kinds of fault, separated by commas
    #[arg(long, value_enum, value_delimiter = ',', value_name = "KINDS")]
    faults: Vec<Family>,
    /// The `default_transaction_isolation` of the relays, the services and the senders of parcels
    #[arg(long, value_enum, default_value_t)]
    isolation: Isolation,
    /// Another build of `oncebox` to run as the relays
    #[arg(long, value_name = "PROGRAM")]
    relay: Option<PathBuf>,
    /// Transfers a second. Each makes 32 events
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate: u32,
    /// Kafka brokers. With fewer than three, none is killed or frozen, and no leader moves
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=5))]
    brokers: u8,
    /// Where each run leaves a folder with the list of its faults and the logs of its processes
    #[arg(long, default_value = "target/chaos")]
    logs: PathBuf,
}

fn main() -> ExitCode {
    let outcome = match Role::of_this_process() {
        Some(Role::Relay) => return oncebox_relay::cli::main(),
        Some(Role::Service) => block_on(service::with_inbox(service::Setup::parse())),
        Some(Role::ServiceWithoutInbox) => block_on(service::without_inbox()),
        None => block_on(run::run(&Options::parse())),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
