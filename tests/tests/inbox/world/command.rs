//! The `oncebox` command, aimed at a world.

use std::process::Command;

use anyhow::{Result, ensure};
use oncebox_harness::{Process, eventually, run};
use serde_json::Value;

use super::World;

impl World<'_> {
    /// Among the words, `NAME` and `TOPIC` stand for the world's, and `+` for a space.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = self.db.cli(&[]);
        command.env("KAFKA_BROKERS", self.kafka.brokers());
        command.args(words.split_whitespace().map(|word| match word {
            "NAME" => self.db.name.clone(),
            "TOPIC" => self.topic.clone(),
            word => word.replace('+', " "),
        }));
        command
    }

    pub(crate) async fn oncebox(&self, words: &str) -> Result<String> {
        run(self.command(words)).await
    }

    pub(crate) async fn json(&self, words: &str) -> Result<Value> {
        let output = self.oncebox(&format!("{words} --json")).await?;
        Ok(serde_json::from_str(&output)?)
    }

    /// Runs a command that must end with this exit code, and returns both of its streams.
    pub(crate) async fn exits(&self, code: i32, words: &str) -> Result<String> {
        let process = Process::spawn("oncebox", self.command(words))?.quiet();
        let status = process.wait().await?;
        ensure!(status.code() == Some(code), "{status}: {}", process.log());
        Ok(process.log())
    }

    /// Waits until the consumer shows in this state, for a reason that contains `why`.
    pub(crate) async fn shows(&self, state: &str, why: &str) -> Result<Value> {
        let seen = std::sync::Mutex::new(Value::Null);
        eventually(&format!("it shows as {state}: {why}"), || async {
            let shown = self.json("consumers NAME").await?[0].clone();
            let reason = shown["reason"].as_str().unwrap_or_default();
            ensure!(shown["state"] == state && reason.contains(why), "{shown}");
            *seen.lock().unwrap() = shown;
            Ok(true)
        })
        .await?;
        Ok(seen.into_inner()?)
    }

    /// Runs `reprocess` for the consumer to its end.
    pub(crate) async fn reprocess(&self, words: &str) -> Result<Value> {
        self.json(&format!("reprocess --consumer NAME --wait {words}"))
            .await
    }

    /// The same, for a rerun in which a message fails.
    pub(crate) async fn reprocess_in_part(&self, words: &str) -> Result<Value> {
        let words = format!("reprocess --consumer NAME --wait --json {words}");
        let log = self.exits(1, &words).await?;
        let json = log.lines().find(|line| line.starts_with('{'));
        Ok(serde_json::from_str(json.unwrap_or(&log))?)
    }

    /// What `trace` says of each event, as the states of its steps outside Kafka.
    pub(crate) async fn fates(&self, words: &str) -> Result<Vec<String>> {
        let trace = self.json(&format!("trace {words}")).await?;
        let states = |event: &Value| {
            let steps = event["steps"].as_array().into_iter().flatten();
            let steps = steps.filter(|step| step["place"] != "kafka");
            let states: Vec<_> = steps.filter_map(|step| step["state"].as_str()).collect();
            states.join(" ")
        };
        Ok(trace["events"]
            .as_array()
            .into_iter()
            .flatten()
            .map(states)
            .collect())
    }
}
