//! The phases of a run: start, faults, healing, check.

use std::fs::{self, File};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use oncebox_harness::PATIENCE;
use tokio::time::{Instant, sleep};

use crate::checker::{self, Evidence};
use crate::faults::Faults;
use crate::report::Report;
use crate::system::System;
use crate::workload::Workload;
use crate::{Options, bank, healing, stalls};

pub(crate) async fn run(options: &Options) -> Result<ExitCode> {
    let name = format!("{}-{}", options.scenario.name(), options.seed);
    let logs = options.logs.join(name);
    let _ = fs::remove_dir_all(&logs);
    fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    eprintln!("seed {}, logs in {}", options.seed, logs.display());

    eprintln!("starting Postgres, its replica and Kafka");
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
    let workload = Workload::new(system);
    let flow = tokio::sync::Notify::new();
    let faults = Faults::new(
        system,
        &workload,
        &flow,
        File::create(logs.join("faults.log"))?,
    );
    let (stop, stopping) = tokio::sync::watch::channel(false);
    let (healed, draining) = tokio::sync::watch::channel(false);

    let customers = workload.run(random.fork(), options.rate, stopping.clone());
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
            Ok(stop.send(true)?)
        };
        tokio::try_join!(faults.run(random.fork(), stopping.clone()), clock)
    };
    let torment_and_heal = async {
        tokio::try_join!(customers, torment)?;
        let drained = healing::drain(system, &workload.testimony()).await?;
        healed.send(true)?;
        anyhow::Ok(drained)
    };
    let stalls = stalls::watch(&system.kafka, bank::CREDITED, &flow, draining);
    let (drained, stalls) = tokio::try_join!(torment_and_heal, stalls)?;

    eprintln!("checking");
    for node in system.nodes() {
        node.terminate().await?;
        node.check_log()?;
    }
    healing::wait_for_the_last_commit(system).await?;
    let testimony = workload.testimony();
    let evidence = Evidence::gather(options.scenario, &system.database(), &system.kafka).await?;
    let findings = checker::check(&testimony, &evidence);
    let mut objections = options.scenario.objections(&findings);
    if drained.is_none() {
        objections.push(format!("did not drain: no progress for {PATIENCE:?}"));
    }
    Ok(Report {
        title: format!("{}, seed {}", options.scenario.name(), options.seed),
        scenario: options.scenario,
        duration: options.duration,
        faults: faults.counts(),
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
        if let Some(error) = system.nodes().find_map(|node| node.check().err()) {
            return error;
        }
        sleep(Duration::from_millis(100)).await;
    }
}
