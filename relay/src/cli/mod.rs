//! The `oncebox` command. Each subcommand has a module, which parses its flags, calls
//! `oncebox-admin` or the relay, and renders the result.

mod action;
mod arguments;
mod audit;
mod check;
mod connection;
mod console;
mod consumers;
mod dedup;
mod failed;
mod fleet;
mod gaps;
mod history;
mod kafka_args;
mod listen;
mod logging;
mod outboxes;
mod output;
mod pause;
mod prune;
mod relay;
mod replay;
mod reprocess;
mod schema;
mod secrets;
mod status;
mod timers;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use oncebox_admin::Action;

use self::connection::DatabaseArgs;
use crate::ErrorKind;

const AFTER_HELP: &str = "\
Getting started:
  export DATABASE_URL=postgres://localhost/shop KAFKA_BROKERS=localhost:9092
  oncebox migrate
  oncebox relay

Exit codes:
  0  success
  1  the command failed
  2  a flag, setting or credential is wrong
  3  check or audit found a problem";

/// A transactional inbox and outbox on Postgres, with a relay to Kafka.
#[derive(Parser)]
#[command(name = "oncebox", bin_name = "oncebox", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    database: DatabaseArgs,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Create or upgrade oncebox's tables
    #[command(after_help = "Example:\n  oncebox migrate --database-url postgres://localhost/shop")]
    Migrate,
    /// Print the migrations or the grants as plain SQL
    Sql(schema::SqlArgs),
    /// Publish the outbox to Kafka
    Relay(relay::Args),
    /// Show the leader, the backlog, what is held, and the consumers
    Status(status::Args),
    /// Serve a web console that shows the pipeline, finds messages and repairs them
    Console(console::Args),
    /// Show how each consumer is doing, and why
    Consumers(consumers::Args),
    /// Show what became of a key's events, or of one event
    Trace(trace::Args),
    /// Try the connections, grants and settings, and name the fix for each failure
    Check(check::Args),
    /// Read a topic, and report duplicated, missing and reordered events
    Audit(audit::Args),
    /// List, show, retry or discard what could not be published or handled
    Failed(failed::Args),
    /// List or acknowledge the offsets that a consumer never read, or get past a corrupt record
    Gaps(gaps::Args),
    /// List, show, cancel or fire the timers that wait
    Timers(timers::Args),
    /// Stop publishing, or a consumer's handlers, until `resume`, also across restarts
    #[command(
        after_help = "Examples:\n  oncebox pause && ./maintain-kafka.sh && oncebox resume\n  oncebox pause --consumer billing --reason 'wrong prices'"
    )]
    Pause(pause::Args),
    /// Go on after `pause`
    #[command(after_help = "Examples:\n  oncebox resume\n  oncebox resume --consumer billing")]
    Resume(pause::Args),
    /// Have a running consumer handle messages once more
    Reprocess(reprocess::Args),
    /// List what operators have done
    History(history::Args),
    /// Publish kept events again, with their ids
    Replay(replay::Args),
    /// Keep a copy of a topic without its duplicates
    Dedup(dedup::Args),
    /// Forget the inbox's expired message ids
    Prune(prune::Args),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  oncebox completions bash > /etc/bash_completion.d/oncebox")]
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    crate::tune_malloc();
    let cli = arguments::parse::<Cli>();
    cli.logging.install();
    // One outbox's drain keeps a thread busy, and must not delay the others.
    let mut runtime = match cli.database.outboxes {
        Some(_) => tokio::runtime::Builder::new_multi_thread(),
        None => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = runtime
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(run(cli.command, cli.database));
            // A name lookup that hangs must not keep the process alive.
            runtime.shutdown_background();
            outcome
        });
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    cli.logging.report(&error);
    ExitCode::from(exit_code(&error))
}

fn exit_code(error: &anyhow::Error) -> u8 {
    let of_relay = error.downcast_ref().map(crate::Error::kind);
    let of_admin = error.downcast_ref().map(oncebox_admin::Error::kind);
    match (of_relay, of_admin) {
        (Some(ErrorKind::Settings), _) | (_, Some(oncebox_admin::ErrorKind::Settings)) => 2,
        _ if error.is::<output::Findings>() => 3,
        _ => 1,
    }
}

async fn run(command: Command, database: DatabaseArgs) -> Result<()> {
    let database = &database.chosen()?;
    let Some(file) = &database.outboxes else {
        return run_on_one(command, database).await;
    };
    match command {
        Command::Migrate => fleet::migrate(file, database).await,
        Command::Relay(args) => fleet::relay(file, args, database).await,
        Command::Status(args) => fleet::status(file, args, database).await,
        Command::Check(args) => fleet::check(file, args, database).await,
        Command::Console(_) | Command::Sql(_) | Command::Completions { .. } => {
            run_on_one(command, database).await
        }
        _ => Err(
            crate::Error::settings("this command works on one outbox: add --outbox NAME").into(),
        ),
    }
}

async fn run_on_one(command: Command, database: &DatabaseArgs) -> Result<()> {
    match command {
        Command::Migrate => output::print(schema::migrate(database).await?),
        Command::Sql(args) => schema::print_sql(&args, &database.schema),
        Command::Relay(args) => relay::run(args, database).await,
        Command::Failed(args) => failed::run(args, database).await,
        Command::Gaps(args) => gaps::run(args, database).await,
        Command::Timers(args) => timers::run(args, database).await,
        Command::Status(args) => status::run(args, database).await,
        Command::Check(args) => check::run(args, database).await,
        Command::Audit(args) => audit::run(args, database).await,
        Command::Console(args) => console::run(args, database).await,
        Command::Consumers(args) => consumers::run(args, database).await,
        Command::Trace(args) => trace::run(args, database).await,
        Command::Reprocess(args) => reprocess::run(args, database).await,
        Command::History(args) => history::run(args, database).await,
        Command::Pause(args) => pause::run(Action::Pause, args, database).await,
        Command::Resume(args) => pause::run(Action::Resume, args, database).await,
        Command::Replay(args) => replay::run(args, database).await,
        Command::Dedup(args) => dedup::run(args, database).await,
        Command::Prune(args) => prune::run(args, database).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "oncebox", &mut script);
            output::print(String::from_utf8_lossy(&script))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
