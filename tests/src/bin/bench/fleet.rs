//! A fleet of two processes: what idle outboxes cost, how soon they move, and one's drain beside the others.
//!
//! Each outbox is a schema of one database, which is quicker to make and costs the fleet the same.

use std::{fs, time::Duration};

use anyhow::Result;
use oncebox_harness::{Process, Signal, eventually, scratch_folder, unique_name};
use oncebox_migrations::{Schema, migrate};
use tempfile::TempDir;
use tokio::time::{Instant, sleep, sleep_until};

use crate::lab::{Bench, Lab, Stream};
use crate::publisher::{ONCEBOX, without_database};
use crate::sample::{Metric, Sample, percentile};
use crate::scale::Scale;
use crate::workload::Workload;

const SESSIONS: &str = "select count(*) from pg_stat_activity where datname = current_database() and application_name = 'oncebox'";
const QUERIES: &str =
    "select xact_commit + xact_rollback from pg_stat_database where datname = current_database()";
const BUSY_OUTBOXES: u64 = 10;
/// Between two events of the busy outboxes, or two first events.
const BUSY_GAP: Duration = Duration::from_millis(20);
const FIRST_GAP: Duration = Duration::from_millis(100);

struct Fleet<'a> {
    lab: &'a Lab,
    bench: Bench,
    outboxes: u64,
    flags: &'static [&'static str],
    folder: TempDir,
    members: Vec<Process>,
}

fn schema(outbox: u64) -> String {
    match outbox {
        0 => Schema::default().to_string(),
        _ => format!("tenant_{outbox}"),
    }
}

impl<'a> Fleet<'a> {
    /// Every outbox has published an event, as in a fleet that has been running.
    async fn start(lab: &'a Lab, outboxes: u64, flags: &'static [&'static str]) -> Result<Self> {
        let (mut bench, name) = (lab.kept_or(lab.bench()).await?, unique_name("fleet"));
        let mut list = format!("fleet = '{name}'\n");
        for outbox in 0..outboxes {
            let (schema, url) = (schema(outbox), bench.database.url());
            migrate(&mut bench.client, &schema.parse()?).await?;
            let name = format!("{}-{outbox}", bench.database.name());
            list += &format!(
                "[[outbox]]\nname = '{name}'\ndatabase_url = '{url}'\nschema = '{schema}'\n"
            );
        }
        let folder = scratch_folder("fleet")?;
        fs::write(folder.path().join("outboxes.toml"), list)?;
        let mut fleet = Self {
            lab,
            bench,
            outboxes,
            flags,
            folder,
            members: Vec::new(),
        };
        fleet.fill_up().await?;
        fleet.one_event_in_each(outboxes, Duration::ZERO).await?;
        Ok(fleet)
    }

    /// Starts processes until there are two, and waits until each leads its share.
    async fn fill_up(&mut self) -> Result<()> {
        while self.members.len() < 2 {
            let mut command = without_database("relay", self.lab.kafka.direct_brokers());
            command
                .arg("--outboxes")
                .arg(self.folder.path().join("outboxes.toml"))
                .args(self.flags);
            self.members
                .push(Process::spawn("member", command)?.quiet());
        }
        let is_shared = || async {
            let is_even = |member: &Process| {
                member
                    .log()
                    .rsplit("partitions=")
                    .next()
                    .is_some_and(|rest| rest.starts_with("32"))
            };
            let leases = (0..self.outboxes).map(|outbox| {
                format!(
                    "select from {}.relay_lease where expires_at > now()",
                    schema(outbox)
                )
            });
            let held = format!(
                "select count(*) from ({}) held",
                leases.collect::<Vec<_>>().join(" union all ")
            );
            Ok(self.members.iter().all(is_even)
                && self.bench.number(&held).await? == self.outboxes as f64)
        };
        eventually("each process leads its share", is_shared).await?;
        self.wait(3).await;
        Ok(())
    }

    async fn wait(&self, seconds: u64) -> Duration {
        let time = Duration::from_secs(if self.lab.scale == Scale::Smoke {
            1
        } else {
            seconds
        });
        sleep(time).await;
        time
    }

    /// The seconds from staging to reading, for one event in each of the first `outboxes`.
    async fn one_event_in_each(&self, outboxes: u64, gap: Duration) -> Result<Vec<f64>> {
        let stream = self
            .lab
            .stream(Workload {
                keys: outboxes,
                ..Workload::new(outboxes)
            })
            .await?;
        self.send(&stream, 0, gap).await
    }

    /// Each key has an outbox of its own, from `first` on.
    async fn send(&self, stream: &Stream, first: u64, gap: Duration) -> Result<Vec<f64>> {
        let (reading, workload, began) = (
            self.lab.reader(stream)?.follow(),
            &stream.workload,
            Instant::now(),
        );
        for number in 0..workload.events {
            sleep_until(began + gap * number as u32).await;
            let stage = format!(
                "insert into {}.outbox (id, topic, key, payload) values (gen_random_uuid(), $1, $2, $3)",
                schema(first + number % workload.keys)
            );
            self.bench
                .client
                .execute(
                    &stage,
                    &[
                        &stream.topics[0],
                        &workload.key(number).as_bytes(),
                        &workload.payload(number),
                    ],
                )
                .await?;
        }
        let logs = || {
            self.members
                .iter()
                .map(Process::log_tail)
                .collect::<String>()
        };
        let reading = reading.await?.map_err(|error| error.context(logs()))?;
        Ok(reading
            .latencies
            .iter()
            .map(Duration::as_secs_f64)
            .collect())
    }

    fn sum(&self, of: impl Fn(&Process) -> Result<f64>) -> Result<f64> {
        self.members.iter().map(of).sum()
    }

    fn peak_memory(&self) -> Result<f64> {
        self.sum(|member| Ok(member.peak_rss()? as f64 / 1e6))
    }

    async fn finish(self, streams: &[Stream]) -> Result<()> {
        for member in &self.members {
            member.terminate().await?;
        }
        self.lab.keep(self.bench, streams).await
    }
}

pub(crate) async fn idle(
    lab: &Lab,
    outboxes: u64,
    flags: &'static [&'static str],
) -> Result<Sample> {
    let mut fleet = Fleet::start(lab, outboxes, flags).await?;
    // New processes, whose peak memory is that of idleness.
    for member in std::mem::take(&mut fleet.members) {
        member.terminate().await?;
    }
    fleet.fill_up().await?;
    // Postgres publishes a session's counters up to ten seconds late.
    fleet.wait(8).await;

    let cpu = || fleet.sum(|member| Ok(member.cpu_time()?.as_secs_f64()));
    let before = (cpu()?, fleet.bench.number(QUERIES).await?);
    let seconds = fleet.wait(15).await.as_secs_f64();
    let mut sample = Sample::from([
        (Metric::CpuShare, 100.0 * (cpu()? - before.0) / seconds),
        (
            Metric::QueriesEach,
            (fleet.bench.number(QUERIES).await? - before.1) / seconds / outboxes as f64,
        ),
        (
            Metric::ConnectionsEach,
            fleet.bench.number(SESSIONS).await? / outboxes as f64,
        ),
        (Metric::IdleMemory, fleet.peak_memory()?),
    ]);

    let first = fleet
        .one_event_in_each(outboxes.min(100), FIRST_GAP)
        .await?;
    sample.insert(Metric::P50, 1e3 * percentile(first.clone(), 0.5));
    sample.insert(Metric::P99, 1e3 * percentile(first, 0.99));
    // Until every producer is gone again.
    fleet.wait(12).await;
    let at_once = fleet.one_event_in_each(outboxes, Duration::ZERO).await?;
    sample.extend([
        (Metric::AllPublished, percentile(at_once, 1.0)),
        (Metric::Memory, fleet.peak_memory()?),
    ]);
    fleet.finish(&[]).await?;
    Ok(sample)
}

/// From the signal until an event that was staged just after it has come from every outbox.
pub(crate) async fn failover(lab: &Lab, outboxes: u64) -> Result<Sample> {
    let (mut fleet, mut sample) = (Fleet::start(lab, outboxes, &[]).await?, Sample::new());
    for (signal, metric) in [
        (Signal::SIGTERM, Metric::AfterSigterm),
        (Signal::SIGKILL, Metric::AfterSigkill),
    ] {
        fleet.fill_up().await?;
        let (ended, began) = (fleet.members.remove(0), Instant::now());
        ended.signal(signal)?;
        fleet.one_event_in_each(outboxes, Duration::ZERO).await?;
        sample.insert(metric, began.elapsed().as_secs_f64());
    }
    fleet.finish(&[]).await?;
    Ok(sample)
}

/// The first outbox's rate, and the latency of the busy ones meanwhile.
pub(crate) async fn drain(lab: &Lab, workload: Workload, outboxes: u64) -> Result<Sample> {
    let (fleet, backlog) = (
        Fleet::start(lab, outboxes, &[]).await?,
        lab.stream(workload).await?,
    );
    let pause = async |at: &str| {
        let update =
            format!("update oncebox.relay_lease set paused_at = {at}, stamp = gen_random_uuid()");
        fleet.bench.client.batch_execute(&update).await
    };
    pause("now()").await?;
    ONCEBOX
        .load(&fleet.bench, &backlog, 0..workload.events)
        .await?;
    fleet.bench.checkpoint().await?;
    fleet.wait(12).await;

    // They are busy from three seconds before the drain, for about as long as it takes at 100,000 a second.
    let (lead, keys) = (Duration::from_secs(3), BUSY_OUTBOXES.min(outboxes - 1));
    let time = lead + Duration::from_micros(workload.events * 10);
    let busy = lab
        .stream(Workload {
            keys,
            ..Workload::new(time.div_duration_f64(BUSY_GAP) as u64)
        })
        .await?;
    let draining = async {
        sleep(lead).await;
        pause("null").await?;
        // Checking the backlog would take the others' processor.
        sleep(time - lead).await;
        lab.reader(&backlog)?.read_afterwards().await
    };
    let (latencies, reading) = tokio::try_join!(fleet.send(&busy, 1, BUSY_GAP), draining)?;
    let meanwhile = latencies
        .into_iter()
        .skip(lead.div_duration_f64(BUSY_GAP) as usize - 1);
    let sample = Sample::from([
        (
            Metric::Rate,
            workload.events as f64 / reading.span.as_secs_f64(),
        ),
        (Metric::P99, 1e3 * percentile(meanwhile, 0.99)),
        (Metric::Memory, fleet.peak_memory()?),
    ]);
    fleet.finish(&[backlog, busy]).await?;
    Ok(sample)
}
