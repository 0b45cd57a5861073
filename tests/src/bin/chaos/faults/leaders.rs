//! Partitions that change their leader or their replicas while every broker is up.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use oncebox_harness::{Jars, PATIENCE, eventually};
use rdkafka::producer::{BaseProducer, Producer};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use tokio::task::block_in_place;
use tokio::time::timeout;

use super::topics::burst;
use super::{Fault, Faults};
use crate::system::{MARKER, System};
use crate::{bank, parcel};

const REQUEST_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(super) enum Partitions {
    Bank,
    Parcels,
    Marker,
    /// Those whose leaders coordinate transactions and groups.
    Coordinators,
}

impl Partitions {
    fn topics(self) -> &'static [&'static str] {
        match self {
            Self::Bank => &[bank::REQUESTS, bank::DEBITED, bank::CREDITED, bank::NOTICES],
            Self::Parcels => &[parcel::TOPIC],
            Self::Marker => &[MARKER],
            Self::Coordinators => &["__transaction_state", "__consumer_offsets"],
        }
    }
}

pub(super) fn moves() -> Vec<Fault> {
    use Partitions::*;
    [Bank, Parcels, Marker, Coordinators]
        .map(Fault::MoveLeaders)
        .into()
}

pub(super) fn reassignments() -> Vec<Fault> {
    use Partitions::*;
    [Bank, Parcels, Marker].map(Fault::Reassign).into()
}

impl Faults<'_> {
    pub(super) async fn move_leaders(&self, which: Partitions, random: &mut Rng) -> Result<bool> {
        let moved = self.mover.ask(self.system, "elect", which).await?;
        // The relay still takes the old leader for this burst's.
        if matches!(which, Partitions::Parcels) {
            self.send(&burst(parcel::TOPIC, random)).await;
        }
        Ok(moved)
    }

    pub(super) async fn reassign(&self, which: Partitions) -> Result<bool> {
        self.mover.ask(self.system, "reassign", which).await
    }
}

/// `Mover.java`, started on first use, since librdkafka cannot reassign a partition. It serves one
/// request at a time, so that two never change the same partition.
#[derive(Default)]
pub(super) struct Mover(Mutex<Option<Running>>);

struct Running {
    requests: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Mover {
    /// Whether any partition moved.
    async fn ask(&self, system: &System, verb: &str, which: Partitions) -> Result<bool> {
        let mut slot = self.0.lock().await;
        let mover = match &mut *slot {
            Some(mover) => mover,
            empty => empty.insert(Running::start(system).await?),
        };
        let request = format!("{verb} {}\n", which.topics().join(" "));
        mover.requests.write_all(request.as_bytes()).await?;
        let answer = timeout(PATIENCE, mover.answers.next_line()).await;
        let answer = answer.context("the partitions did not finish moving")??;
        Ok(answer.context("Mover.java has ended")?.parse::<u32>()? > 0)
    }
}

impl Running {
    async fn start(system: &System) -> Result<Self> {
        const SOURCE: &str = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/src/bin/chaos/faults/Mover.java"
        );
        let mut command = Command::from(Jars::kafka().await?.program(SOURCE).await?);
        command
            .arg(system.kafka.direct_brokers())
            .kill_on_drop(true);
        let mut process = (command.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        Ok(Self {
            requests: process.stdin.take().context("it has no input")?,
            answers: BufReader::new(process.stdout.take().context("it has no output")?).lines(),
            _process: process,
        })
    }
}

/// Until then, the loss of a broker would be a second fault.
pub(super) async fn wait_for_all_replicas(system: &System) -> Result<()> {
    let producer: BaseProducer = system.kafka.client_config().create()?;
    eventually("every replica is in sync", || async {
        let cluster = block_in_place(|| producer.client().fetch_metadata(None, REQUEST_LIMIT))?;
        let mut partitions = cluster.topics().iter().flat_map(|topic| topic.partitions());
        Ok(partitions.all(|partition| partition.isr().len() == partition.replicas().len()))
    })
    .await
}
