//! A short chaos run, and the scenarios that show that its checker can fail.

use std::process::Command;

use anyhow::{Context, Result};
use oncebox_harness::run;
use tokio::sync::Mutex;

/// The report of a run that passed.
struct Report(String);

impl Report {
    async fn of(arguments: &str) -> Result<Self> {
        // Each run fills a small machine by itself.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        let _turn = ONE_AT_A_TIME.lock().await;
        let mut chaos = Command::new(env!("CARGO_BIN_EXE_chaos"));
        chaos.args(["--logs", concat!(env!("CARGO_TARGET_TMPDIR"), "/chaos")]);
        let report = run(chaos.args(arguments.split(' '))).await?;
        println!("{report}");
        Ok(Self(report))
    }

    fn count(&self, row: &str) -> Result<u64> {
        let line = self.0.lines().find(|line| line.starts_with(row));
        let count = line.and_then(|line| line.split_whitespace().last());
        Ok(count.with_context(|| format!("no row {row:?}"))?.parse()?)
    }
}

#[tokio::test]
async fn nothing_is_lost_duplicated_or_reordered_under_faults() -> Result<()> {
    let report = Report::of("--seed 1 --duration 40s").await?;
    assert!(report.count("faults")? >= 5);
    assert!(report.count("events in Kafka")? >= 5000);
    assert!(report.count("parcels in Kafka")? >= 10);
    assert!(report.count("timers in Kafka")? >= 50);
    assert!(report.count("cancels that returned true")? >= 5);
    assert!(report.count("messages run again")? > 0);
    assert!(report.count("readings in the ledger")? >= 100);
    assert!(report.count("  operator")? > 0);
    for row in [
        "lost",
        "reruns that nobody asked for",
        "duplicated",
        "reordered",
        "phantom",
        "timers fired early",
        "timers left overdue",
        "wrong answers from cancel",
        "double effects",
        "bad events not held",
        "good events or messages held",
        "application transactions aborted",
        "destroyed records outside any gap",
        "false gaps",
        "redone work under new ids",
        "copies handled within a window",
        "events that arrived too old",
        "leases that nobody took over",
        "discards that nobody asked for",
    ] {
        assert_eq!(report.count(row)?, 0, "{row}");
    }
    Ok(())
}

#[tokio::test]
async fn a_calm_run_reports_the_recovery_from_the_chosen_kind() -> Result<()> {
    let report = Report::of(
        "--profile calm --faults produce-refused --late 1m --seed 1 --duration 1s --brokers 1",
    )
    .await?;
    let refusals = report.count("  produce-refused")?;
    assert!(refusals > 0);
    assert_eq!(report.count("faults")?, refusals);
    let recovery = report
        .0
        .lines()
        .find(|line| line.starts_with("produce-refused"));
    assert!(recovery.is_some_and(|line| line.ends_with(" s")));
    assert_eq!(report.count("lost")?, 0);
    Ok(())
}

#[tokio::test]
async fn at_least_once_delivery_shows_duplicates_that_the_inbox_absorbs() -> Result<()> {
    let report = Report::of("--scenario at-least-once --seed 1 --duration 1s --brokers 1").await?;
    assert!(report.count("duplicated")? > 0);
    assert_eq!(report.count("double effects")?, 0);
    Ok(())
}

#[tokio::test]
async fn a_consumer_without_the_inbox_shows_double_effects() -> Result<()> {
    let report =
        Report::of("--scenario no-inbox --rate 40 --seed 1 --duration 2s --brokers 1").await?;
    assert!(report.count("double effects")? > 0);
    Ok(())
}

#[tokio::test]
async fn an_asynchronous_failover_loses_no_row_that_survived() -> Result<()> {
    let report = Report::of("--scenario async-failover --seed 1 --duration 3s --brokers 1").await?;
    assert!(report.count("commits that Postgres forgot")? > 0);
    assert_eq!(report.count("lost")?, 0);
    Ok(())
}
