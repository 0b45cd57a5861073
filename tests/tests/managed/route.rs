//! A rig with a topic, whose commands know of Kafka only from a properties file.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{Kafka, Process, eventually};

use crate::{files::Files, rig::Rig};

/// Runs an `oncebox check`, which may object only to the shared server's not syncing its commits.
pub(crate) async fn assert_checks_pass(check: &mut Command) -> Result<()> {
    let check = Process::spawn("check", check)?.quiet();
    check.wait().await?;
    let report = check.log();
    let objects = |line: &str| line.starts_with("FAIL") && !line.contains("fsync");
    assert!(
        report.contains("grants") && !report.lines().any(objects),
        "{report}"
    );
    Ok(())
}

pub(crate) struct Route<'a> {
    pub(crate) rig: Rig<'a>,
    pub(crate) topic: String,
    files: Files,
}

impl<'a> Route<'a> {
    pub(crate) async fn to(kafka: &'a Kafka) -> Result<Self> {
        Ok(Self {
            rig: Rig::on_kafka(kafka).await?,
            topic: kafka.topic(1).await?,
            files: Files::new()?,
        })
    }

    pub(crate) fn relay(&self, properties: &str, arguments: &[&str]) -> Result<Process> {
        Process::spawn("relay", self.command("relay", properties)?.args(arguments))
    }

    pub(crate) fn command(&self, name: &str, properties: &str) -> Result<Command> {
        let file = self
            .files
            .write(&format!("{name}.properties"), properties)?;
        let mut command = self.rig.command(name);
        command
            .env_remove("KAFKA_BROKERS")
            .args(["--kafka-config", &file]);
        Ok(command)
    }

    pub(crate) async fn stage(&self, topic: &str, payload: &str) -> Result<()> {
        let stage = "select oncebox.stage($1, 'key', $2::text)";
        Ok(self
            .rig
            .client
            .execute(stage, &[&topic, &payload])
            .await
            .map(drop)?)
    }

    /// Stages an event, and waits until it is the last on the topic.
    pub(crate) async fn carry(&self, payload: &str) -> Result<()> {
        self.stage(&self.topic, payload).await?;
        self.wait_for(payload).await
    }

    pub(crate) async fn wait_for(&self, payload: &str) -> Result<()> {
        let arrived = || async {
            let pending = "select from oncebox.outbox where topic = $1";
            if !self
                .rig
                .client
                .query(pending, &[&self.topic])
                .await?
                .is_empty()
            {
                return Ok(false);
            }
            let records = self.rig.kafka.read_committed(&self.topic).await?;
            Ok(records.last().is_some_and(|last| last.text() == payload))
        };
        eventually(&format!("{payload:.40} is published"), arrived).await
    }

    /// Leaves a batch on record, as a crash does, so that the next relay has to read its marker.
    pub(crate) async fn leave_a_batch(&self, name: &str) -> Result<()> {
        let record = "insert into oncebox.relay_batch (token, marker_name, bounds) \
            values (gen_random_uuid(), $1, '{}')";
        Ok(self.rig.client.execute(record, &[&name]).await.map(drop)?)
    }
}
