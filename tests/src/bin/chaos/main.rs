//! The chaos run: bank transfers through two stages while everything around them breaks, and then
//! a count of what went wrong. `docs/chaos.md` describes it.
//!
//! This one program is also each process of the system under test: see [`plan::Role`].

mod bank;
mod branch;
mod checker;
mod family;
mod faults;
mod feed;
mod flow;
mod healing;
mod logins;
mod node;
mod options;
mod parcel;
mod plan;
mod pooler;
mod release;
mod report;
mod rerun;
mod run;
mod scenario;
mod service;
mod stop;
mod switches;
mod system;
mod timer;
mod topic;
mod workload;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use options::Options;
use plan::Role;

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
