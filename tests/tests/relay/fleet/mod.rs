//! `oncebox relay --outboxes`, and the commands that go with it.

mod bounds;
mod commands;
mod idle;
mod list;
mod members;
mod neighbours;

use std::{fs, path::PathBuf};

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Process, scratch_folder, unique_name};
use tempfile::TempDir;

use crate::rig::Rig;

/// A migrated database, its name in the fleet, and its topic.
struct Tenant {
    rig: Rig<'static>,
    name: String,
    topic: String,
}

/// A fleet's file.
struct List {
    fleet: String,
    folder: TempDir,
}

impl Tenant {
    async fn new() -> Result<Self> {
        Self::with(Rig::new().await?).await
    }

    async fn with(rig: Rig<'static>) -> Result<Self> {
        let topic = rig.kafka.topic(2).await?;
        Ok(Self {
            rig,
            name: unique_name("tenant"),
            topic,
        })
    }

    /// Their names fall into partitions spread evenly over the fleet's, so that each of two members gets some.
    async fn several(count: usize) -> Result<Vec<Self>> {
        let mut tenants = try_join_all((0..count).map(|_| Self::new())).await?;
        for (place, tenant) in tenants.iter_mut().enumerate() {
            let wanted = (place * 64 / count + place % 2) as i32;
            while oncebox_connect::kafka::FleetTopic::partition_of(&tenant.name) != wanted {
                tenant.name = unique_name("tenant");
            }
        }
        Ok(tenants)
    }

    fn entry(&self) -> String {
        entry(&self.name, &self.rig.database.url())
    }

    /// Stages the events from `first` on, and checks that all up to `end` have arrived once and in order.
    async fn carry(&self, first: i32, end: i32) -> Result<()> {
        self.rig.stage(&self.topic, first..end).await?;
        self.rig.expect_once(&self.topic, end).await
    }

    async fn is_led_by(&self, process: &Process) -> Result<bool> {
        let pid = process.pid();
        let query = format!(
            "select coalesce(holder_label like '%(pid {pid})%' and expires_at > now(), false) from oncebox.relay_lease"
        );
        self.rig.value(&query).await
    }

    async fn until_led_by(&self, process: &Process) -> Result<()> {
        process
            .wait_until("it leads the outbox", || self.is_led_by(process))
            .await
    }

    /// Changes whenever a relay takes the lease anew.
    async fn holder(&self) -> Result<Option<uuid::Uuid>> {
        self.rig
            .value("select holder from oncebox.relay_lease")
            .await
    }
}

impl List {
    fn of(entries: impl IntoIterator<Item = String>) -> Result<Self> {
        Self::in_fleet(&unique_name("fleet"), entries)
    }

    fn in_fleet(fleet: &str, entries: impl IntoIterator<Item = String>) -> Result<Self> {
        let list = Self {
            fleet: fleet.to_owned(),
            folder: scratch_folder("fleet")?,
        };
        list.write(entries)?;
        Ok(list)
    }

    fn write(&self, entries: impl IntoIterator<Item = String>) -> Result<()> {
        let entries: String = entries.into_iter().collect();
        Ok(fs::write(
            self.path(),
            format!("fleet = '{}'\n{entries}", self.fleet),
        )?)
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("outboxes.toml")
    }

    fn flag(&self) -> String {
        format!("--outboxes {}", self.path().display())
    }

    /// Only the brokers are taken from `rig`.
    fn member(&self, rig: &Rig<'_>, flags: &str) -> Result<Process> {
        rig.relay(&format!("{} {flags}", self.flag()))
    }
}

fn entry(name: &str, url: &str) -> String {
    format!("[[outbox]]\nname = '{name}'\ndatabase_url = '{url}'\n")
}
