//! The servers, the tenants and the fleet's processes.

use std::{fs, os::unix::process::CommandExt, path::PathBuf, process::Command};

use anyhow::{Result, bail};
use oncebox_harness::{Database, Kafka, Postgres, Process};
use oncebox_migrations::{Schema, migrate};

/// The name under which this program acts as the `oncebox` command.
pub(crate) const COMMAND_NAME: &str = "oncebox";
/// Fewer seats of each kind than outboxes that want one.
const BOUNDS: [&str; 3] = [
    "--producers=5",
    "--connections-per-server=6",
    "--backlogs=1",
];
const TABLES: &str = "create table counters (key text primary key, last integer not null);
    create table timers (name text primary key)";

#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) name: String,
    pub(crate) database: Database,
    pub(crate) topic: String,
}

/// Each has a file of its own, so that lists can differ.
pub(crate) struct Member {
    pub(crate) process: Process,
    pub(crate) list: PathBuf,
}

pub(crate) struct System {
    pub(crate) servers: [Postgres; 2],
    pub(crate) kafka: Kafka,
    pub(crate) members: Vec<Member>,
    /// Relays of one outbox, beside the fleet.
    pub(crate) plain: Vec<Process>,
    tenants: Vec<Tenant>,
    logs: PathBuf,
    started: u32,
}

impl System {
    pub(crate) async fn start(outboxes: u16, logs: PathBuf) -> Result<(Self, Vec<Tenant>)> {
        let _ = fs::remove_dir_all(&logs);
        fs::create_dir_all(&logs)?;
        // A frozen broker must not be taken for a dead one: see KAFKA-20734 in docs/guarantees.md.
        let kafka = Kafka::builder()
            .proxied()
            .property("broker.session.timeout.ms", "120000");
        let (first, second, kafka) =
            tokio::try_join!(Postgres::start(), Postgres::start(), kafka.start())?;
        let (servers, mut tenants) = ([first, second], Vec::new());
        for number in 0..usize::from(outboxes) {
            let database = servers[number % 2].database().await?;
            let mut client = database.connect().await?;
            migrate(&mut client, &Schema::default()).await?;
            client.batch_execute(TABLES).await?;
            tenants.push(Tenant {
                name: format!("tenant-{number}"),
                database,
                topic: kafka.topic(2).await?,
            });
        }
        let mut system = Self {
            servers,
            kafka,
            members: Vec::new(),
            plain: Vec::new(),
            tenants: tenants.clone(),
            logs,
            started: 0,
        };
        system.add_member()?;
        system.add_member()?;
        Ok((system, tenants))
    }

    /// The text of a list with the tenants that `keeps` takes. Another `batch_events` restarts the first few.
    pub(crate) fn list(&self, mut keeps: impl FnMut() -> bool, batch_events: u32) -> String {
        let entries = self
            .tenants
            .iter()
            .enumerate()
            .filter(|_| keeps())
            .map(|(place, tenant)| {
                let events = if place < 4 { batch_events } else { 5000 };
                format!(
                    "[[outbox]]\nname = '{}'\ndatabase_url = '{}'\nbatch_events = {events}\n",
                    tenant.name,
                    tenant.database.url()
                )
            });
        format!("fleet = 'chaos'\n{}", entries.collect::<String>())
    }

    pub(crate) fn add_member(&mut self) -> Result<()> {
        let list = self.logs.join(format!("{}.toml", self.started + 1));
        fs::write(&list, self.list(|| true, 5000))?;
        let process =
            self.relay(&[&["--outboxes", &list.to_string_lossy()], &BOUNDS[..]].concat())?;
        self.members.push(Member { process, list });
        Ok(())
    }

    pub(crate) fn relay(&mut self, flags: &[&str]) -> Result<Process> {
        self.started += 1;
        let mut command = Command::new("/proc/self/exe");
        command.arg0(COMMAND_NAME).env_clear().args([
            "relay",
            "--lease=3s",
            "--timeout=6s",
            "--brokers",
            &self.kafka.brokers(),
        ]);
        let name = format!("relay-{}", self.started);
        Process::spawn_logging_to(
            &name,
            command.args(flags),
            &self.logs.join(format!("{name}.log")),
        )
    }

    pub(crate) fn check_members(&self) -> Result<()> {
        match self
            .members
            .iter()
            .find(|member| member.process.exit_status().is_some())
        {
            Some(member) => bail!("a process ended by itself\n{}", member.process.log_tail()),
            None => Ok(()),
        }
    }
}
