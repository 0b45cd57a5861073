//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use crate::family::Family;
use crate::logins::Isolation;
use crate::scenario::{Profile, Scenario};

/// Moves money through Kafka, the inbox, the outbox and the relay under a seeded schedule of
/// faults, lets the system heal, and checks every event.
///
/// Exits with 0 if the scenario shows what it should, 1 if it does not, and 2 if it could not run.
#[derive(Debug, Parser)]
#[command(name = "cargo chaos", bin_name = "cargo chaos")]
pub(crate) struct Options {
    /// Fixes the transfers and the order of the faults, though not how they interleave
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    pub(crate) seed: u64,
    /// How long faults are injected
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    pub(crate) duration: Duration,
    #[arg(long, value_enum, default_value_t)]
    pub(crate) scenario: Scenario,
    #[arg(long, value_enum, default_value_t)]
    pub(crate) profile: Profile,
    /// A calm run has recovered once no transfer takes longer than this. Raise it on a busy machine
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    pub(crate) late: Duration,
    /// Only these kinds of fault, separated by commas
    #[arg(long, value_enum, value_delimiter = ',', value_name = "KINDS")]
    pub(crate) faults: Vec<Family>,
    /// The `default_transaction_isolation` of the relays, the services and the senders of parcels
    #[arg(long, value_enum, default_value_t)]
    pub(crate) isolation: Isolation,
    /// Another build of `oncebox` to run as the relays
    #[arg(long, value_name = "PROGRAM")]
    pub(crate) relay: Option<PathBuf>,
    /// Start on the last release, whose `chaos` program this is, and upgrade in mid-run
    #[arg(long, value_name = "PROGRAM", conflicts_with_all = ["scenario", "profile"])]
    pub(crate) upgrade_from: Option<PathBuf>,
    /// Transfers a second. Each makes 32 events
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub(crate) rate: u32,
    /// Kafka brokers. With fewer than three, none is killed or frozen, and no leader moves
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=5))]
    pub(crate) brokers: u8,
    /// Where each run leaves a folder with the list of its faults and the logs of its processes
    #[arg(long, default_value = "target/chaos")]
    pub(crate) logs: PathBuf,
}
