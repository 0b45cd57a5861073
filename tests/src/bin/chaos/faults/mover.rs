//! The Java program that moves partitions.

use std::process::Stdio;

use anyhow::{Context, Result};
use oncebox_harness::{Jars, TIMEOUT};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::catalog::Partitions;
use crate::system::{MARKER, System};
use crate::{bank, parcel};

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
    pub(super) async fn ask(&self, system: &System, verb: &str, which: Partitions) -> Result<bool> {
        let mut slot = self.0.lock().await;
        let mover = match &mut *slot {
            Some(mover) => mover,
            empty => empty.insert(Running::start(system).await?),
        };
        let request = format!("{verb} {}\n", which.topics().join(" "));
        mover.requests.write_all(request.as_bytes()).await?;
        let answer = timeout(TIMEOUT, mover.answers.next_line()).await;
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
