//! A console's process, and things for it to show.

#![allow(dead_code, reason = "each suite uses a part")]

use std::future::pending;

use anyhow::{Context, Result};
use oncebox_harness::{NewRecord, Process, eventually, unique_name};
use oncebox_inbox::{Consumer, Inbox};
use tokio::task::JoinHandle;

use crate::{rig::Rig, script};

/// A process that serves the console, and the address that it has printed.
pub(crate) struct Served {
    pub(crate) process: Process,
    pub(crate) url: String,
}

impl Served {
    pub(crate) async fn by(command: std::process::Command) -> Result<Self> {
        let process = Process::spawn("console", command)?;
        process.wait_for_log("The console is at ").await?;
        let log = process.log();
        let url = log
            .split_whitespace()
            .find(|word| word.starts_with("http://"));
        Ok(Self {
            url: url.context("no address")?.to_owned(),
            process,
        })
    }
}

/// A running consumer with the scripted handler, which records its work in the table `effects`.
pub(crate) struct Billing {
    pub(crate) name: String,
    pub(crate) topic: String,
    task: JoinHandle<Result<(), oncebox_inbox::Error>>,
}

impl Drop for Billing {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Rig<'_> {
    pub(crate) async fn console(&self, flags: &str) -> Result<Served> {
        Served::by(self.command(&format!("console --listen 127.0.0.1:0 {flags}"))).await
    }

    pub(crate) async fn billing(&self) -> Result<Billing> {
        let tables =
            "create table effects (n bigint generated always as identity, key bytea, value bytea);
            create table mended (); create sequence tries";
        self.client.batch_execute(tables).await?;
        let (name, topic) = (unique_name("billing"), self.kafka.topic(1).await?);
        let consumer = Consumer::builder(
            Inbox::new(self.database.pool(3), &name),
            self.kafka.brokers(),
        );
        let consumer = consumer.topic(&topic).build(script::handle)?;
        let task = tokio::spawn(async move { consumer.run(pending::<()>()).await });
        self.until(&format!("exists (select from oncebox.inbox_instance where cardinality(partitions) = 1 and consumer = '{name}')")).await?;
        Ok(Billing { name, topic, task })
    }

    /// Sends each key a payload. One with an error is rejected until the handler is mended.
    pub(crate) async fn send(
        &self,
        billing: &Billing,
        messages: &[(&str, &str, &str)],
    ) -> Result<()> {
        let record = |(key, payload, error): &(&str, &str, &str)| {
            let record = NewRecord::new(*payload)
                .key(*key)
                .id(format!("{key}/{payload}"));
            if error.is_empty() {
                record
            } else {
                record.header("do", *error)
            }
        };
        self.kafka
            .produce(&billing.topic, messages.iter().map(record))
            .await?;
        for (key, payload, _) in messages {
            let claimed = "select from oncebox.inbox where id = $1";
            let id = oncebox_inbox::MessageId::from(format!("{key}/{payload}"))
                .stored()
                .into_owned();
            eventually("the message is claimed", || async {
                Ok(!self.client.query(claimed, &[&id]).await?.is_empty())
            })
            .await?;
        }
        Ok(())
    }

    pub(crate) async fn mend(&self) -> Result<()> {
        self.sql("insert into mended default values").await
    }

    /// What the handler has committed for a key, in order.
    pub(crate) async fn effects(&self, key: &str) -> Result<Vec<String>> {
        let sql = "select convert_from(value, 'UTF8') from effects where key = $1 order by n";
        Ok(self
            .client
            .query(sql, &[&key.as_bytes()])
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }

    /// Sets messages aside for a consumer that is not running, as its handler would have.
    pub(crate) async fn set_aside(&self, consumer: &str, messages: u32, error: &str) -> Result<()> {
        let sql = "with claimed as (
                insert into oncebox.inbox (consumer, id, expires_at)
                select $1, convert_to(gen_random_uuid()::text, 'UTF8'), now() + interval '1 day' from generate_series(1, $2::integer)
                returning id)
            insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, error, topic, partition, kafka_offset, key, payload, headers)
            select $1, id, id, true, 'failed', 1, $3, 'payments', 0, 0, id, 'the payload', '' from claimed";
        self.client
            .execute(sql, &[&consumer, &messages.cast_signed(), &error])
            .await?;
        Ok(())
    }

    /// Records gap 1, of deleted records, and gaps 2 and 3, which stop their partitions.
    pub(crate) async fn add_gaps(&self, consumer: &str) -> Result<()> {
        self.sql(&format!(
            "insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset) select '{consumer}', 'payments', generate_series(0, 2), 5;
            insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset, end_offset)
            select '{consumer}', 'payments', number, gen_random_uuid(), cause, 5, last
            from (values (0, 'deleted', 9), (1, 'corrupt', null), (2, 'corrupt', null)) gap (number, cause, last)"
        ))
        .await
    }

    /// Stages an event that the topic refuses, and one more of its key.
    pub(crate) async fn stage_too_large(&self, topic: &str, key: &str) -> Result<()> {
        self.sql(&format!(
            "select oncebox.stage('{topic}', '{key}', string_agg(gen_random_uuid()::text, '')) from generate_series(1, 1000);
            select oncebox.stage('{topic}', '{key}', 'after {key}')"
        ))
        .await?;
        self.until(&format!(
            "exists (select from oncebox.outbox_held_event where key = '{key}')"
        ))
        .await
    }

    pub(crate) async fn schedule(&self, topic: &str, name: &str) -> Result<()> {
        let sql =
            "select oncebox.schedule($1, 'k', $2::text, now() + interval '1 day', name => $2)";
        Ok(self.client.execute(sql, &[&topic, &name]).await.map(drop)?)
    }

    pub(crate) async fn rows(&self, from: &str) -> Result<i64> {
        self.value(&format!("select count(*) from {from}")).await
    }

    /// Each entry as `actor: action, count, reason`, oldest first.
    pub(crate) async fn history(&self) -> Result<Vec<String>> {
        let sql = "select concat_ws(', ', actor || ': ' || action, count, reason) from oncebox.operator_history order by began_at";
        Ok(self
            .client
            .query(sql, &[])
            .await?
            .iter()
            .map(|row| row.get(0))
            .collect())
    }
}
