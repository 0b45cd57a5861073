//! The phases of a run: start, faults, healing, check.

use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use indicatif::{ProgressBar, ProgressStyle};
use oncebox_harness::TIMEOUT;
use tokio::time::{Instant, sleep};

use crate::checker::{self, Evidence};
use crate::faults::Faults;
use crate::options::Options;
use crate::report::Report;
use crate::scenario::{Profile, Scenario, name};
use crate::system::System;
use crate::workload::Workload;
use crate::{bank, healing};

pub(crate) async fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        (options.profile, options.scenario) != (Profile::Calm, Scenario::AsyncFailover),
        "the calm profile waits for every transfer, and async-failover forgets some: choose one of them"
    );
    if let Some(relay) = &options.relay {
        let path = relay.display();
        ensure!(
            relay.is_file(),
            "there is no file {path}: give --relay the path of an `oncebox` program"
        );
    }
    let (scenario, profile) = (name(options.scenario), name(options.profile));
    let logs = (options.logs).join(format!("{scenario}-{profile}-{}", options.seed));
    let _ = fs::remove_dir_all(&logs);
    fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    eprintln!("seed {}, logs in {}", options.seed, logs.display());

    eprintln!("starting Postgres, its replica, PgBouncer and Kafka");
    let system = System::start(options, &logs).await?;
    let report = tokio::select! {
        report = torment_and_check(&system, options, &logs) => report,
        error = first_death(&system) => Err(error),
    };
    system.save_server_logs(&logs).await?;
    let report = report?;
    println!("{report}");
    Ok(ExitCode::from(u8::from(!report.objections.is_empty())))
}

async fn torment_and_check(system: &System, options: &Options, logs: &Path) -> Result<Report> {
    let mut random = fastrand::Rng::with_seed(options.seed);
    let workload = Workload::new(system, options.late);
    let journal = File::create(logs.join("faults.log"))?;
    let faults = Faults::new(system, &workload, &options.faults, journal)?;
    let (stop, stopping) = tokio::sync::watch::channel(false);
    let (close, closing) = tokio::sync::watch::channel(false);
    let (healed, draining) = tokio::sync::watch::channel(false);

    let customers = workload.run(random.fork(), options.rate, closing);
    let repairs = workload.repairs(random.fork(), draining.clone());
    let torment = async {
        let flowing = system.kafka.wait_for_records(bank::CREDITED, 1).await;
        flowing.context("the pipeline did not start")?;
        eprintln!(
            "injecting faults for {}",
            humantime::format_duration(options.duration)
        );
        faults.open(&mut random, &stopping).await?;
        let clock = async {
            count_down(options.duration, &faults).await;
            eprintln!("healing");
            // The last recovery of a calm run is measured under load, like the others.
            close.send_replace(options.profile == Profile::Storm);
            Ok(stop.send(true)?)
        };
        let upgrade = faults.upgrade(options.duration, random.fork());
        tokio::try_join!(faults.run(random.fork(), stopping.clone()), upgrade, clock)?;
        close.send_replace(true);
        anyhow::Ok(())
    };
    let torment_and_heal = async {
        tokio::try_join!(customers, torment)?;
        let drained = healing::drain(system, &workload.testimony()).await?;
        healed.send(true)?;
        anyhow::Ok(drained)
    };
    let stalls = workload.flow.watch(&system.kafka, draining);
    let (drained, stalls, ()) = tokio::try_join!(torment_and_heal, stalls, repairs.map(Ok))?;

    eprintln!("checking");
    for node in system.all_nodes() {
        node.terminate().await?;
        node.check_log()?;
    }
    let (testimony, database) = (workload.testimony(), system.database());
    let last_commit = healing::wait_for_the_last_commit(system, &testimony).await;
    let branch = system.branch.as_ref().map(|branch| branch.database());
    let databases = (&database, branch.as_ref());
    let evidence = Evidence::gather(options.scenario, &testimony, databases, &system.kafka).await?;
    let findings = checker::check(&testimony, &evidence);
    fs::write(logs.join("findings.log"), findings.in_full())?;
    let mut objections = options.scenario.objections(&findings);
    objections.extend(last_commit.err().map(|error| format!("{error:#}")));
    if drained.is_none() {
        let complaints: String = system
            .all_nodes()
            .map(|node| node.last_complaints())
            .collect();
        objections.push(format!(
            "did not drain: no progress for {TIMEOUT:?}{complaints}"
        ));
    }
    let recoveries = faults.recoveries();
    if let Some(stuck) = recoveries.iter().find(|recovery| recovery.took.is_none()) {
        let family = name(stuck.family);
        objections.push(format!("did not recover from {family} within {TIMEOUT:?}"));
    }
    let (scenario, profile) = (name(options.scenario), name(options.profile));
    Ok(Report {
        title: format!("{scenario}, {profile}, seed {}", options.seed),
        scenario: options.scenario,
        duration: options.duration,
        faults: faults.counts(),
        recoveries,
        testimony,
        evidence,
        findings,
        stalls,
        drained,
        objections,
    })
}

async fn count_down(duration: Duration, faults: &Faults<'_>) {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} s, {msg}");
    let bar = ProgressBar::new(duration.as_secs()).with_style(style.expect("it is valid"));
    let start = Instant::now();
    while let Some(left) = duration.checked_sub(start.elapsed()) {
        bar.set_position(start.elapsed().as_secs());
        bar.set_message(format!(
            "{} faults",
            faults.counts().values().sum::<usize>()
        ));
        sleep(left.min(Duration::from_secs(1))).await;
    }
    bar.finish_and_clear();
}

async fn first_death(system: &System) -> anyhow::Error {
    loop {
        if let Some(error) = system.all_nodes().find_map(|node| node.check().err()) {
            return error;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
