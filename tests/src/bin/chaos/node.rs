//! One process of the system under test, with its own proxy to Postgres.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use oncebox_harness::{Database, Process, Proxy, Signal};

use crate::plan::{Plan, ROLE_VARIABLE, Role};
use crate::{logins, service};

/// What a relay promises, also of the connections that it has given up on.
const RELAY_CONNECTIONS: usize = 3;
/// Each of a service's two inboxes may open one more connection to ask about the others. That is
/// too brief to be counted, unless a pooler keeps it.
const PROBES: usize = 2;
const COMPLAINTS_SHOWN: usize = 3;

pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) proxy: Proxy,
    /// Whether its proxy leads to PgBouncer.
    pub(crate) is_pooled: bool,
    /// The most connections that Postgres may see from it.
    pub(crate) connections: usize,
    /// The last is the one to start. There are two until it is upgraded.
    commands: Mutex<Vec<Command>>,
    log: PathBuf,
    /// Empty while it is down on purpose.
    process: Mutex<Option<Process>>,
}

impl Node {
    /// `database` is the server's or the pooler's, as the plan has it.
    pub(crate) fn new(
        plan: &Plan,
        database: &Database,
        brokers: &str,
        variables: &[(&str, String)],
        logs: &Path,
    ) -> Result<Self> {
        let proxy = Proxy::to(database.port())?;
        let database = logins::log_in(&database.via(proxy.port()), plan.name);
        let command = |program| {
            let mut command = Command::new(program);
            // Nothing that was meant for a real deployment may reach it, except the log level.
            command.env_clear().args(&plan.arguments);
            command.envs(std::env::var("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
            command.env(ROLE_VARIABLE, format!("{:?}", plan.role));
            command.env("DATABASE_URL", database.url());
            command.env("KAFKA_BROKERS", brokers);
            command.envs(variables.iter().cloned());
            command
        };
        let programs = [&plan.program].into_iter().chain(&plan.release);
        Ok(Self {
            name: plan.name.to_owned(),
            proxy,
            is_pooled: plan.is_pooled,
            connections: match plan.role {
                Role::Relay => RELAY_CONNECTIONS,
                Role::Service if plan.is_pooled => service::CONNECTIONS + PROBES,
                Role::Service | Role::ServiceWithoutInbox => service::CONNECTIONS,
            },
            commands: Mutex::new(programs.map(command).collect()),
            log: logs.join(format!("{}.log", plan.name)),
            process: Mutex::default(),
        })
    }

    /// Starts it, unless it is running.
    pub(crate) fn start(&self) -> Result<()> {
        let mut process = self.process.lock().unwrap();
        if process.is_none() {
            let mut log = File::options().create(true).append(true).open(&self.log)?;
            writeln!(log, "---- started ----")?;
            let mut commands = self.commands.lock().unwrap();
            let command = commands.last_mut().expect("today's always stays");
            *process = Some(Process::spawn_logging_to(&self.name, command, &self.log)?);
        }
        Ok(())
    }

    pub(crate) fn runs_release(&self) -> bool {
        self.commands.lock().unwrap().len() > 1
    }

    /// Replaces the last release by today's program. If it is down on purpose, it stays down.
    pub(crate) fn upgrade(&self) -> Result<()> {
        self.commands.lock().unwrap().truncate(1);
        let was_running = self.process.lock().unwrap().take().is_some();
        if was_running { self.start() } else { Ok(()) }
    }

    /// SIGKILL.
    pub(crate) fn kill(&self) {
        drop(self.process.lock().unwrap().take());
    }

    /// SIGTERM, and the wait for its end.
    pub(crate) async fn terminate(&self) -> Result<()> {
        let process = self.process.lock().unwrap().take();
        if let Some(process) = process {
            process.terminate().await?;
        }
        Ok(())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(process) = &*self.process.lock().unwrap() {
            // It fails only if the process has ended, which `check` reports.
            let _ = process.signal(signal);
        }
    }

    /// Fails if it has ended by itself. No supervisor helps it: it must outlast every fault.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(process) = &*self.process.lock().unwrap()
            && let Some(status) = process.exit_status()
        {
            let tail = process.log_tail();
            anyhow::bail!("{} ended by itself ({status})\n{tail}", self.name);
        }
        Ok(())
    }

    /// Fails if any of its runs panicked, even in a task that it replaced.
    pub(crate) fn check_log(&self) -> Result<()> {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let panic = log.lines().find(|line| line.contains("panicked at"));
        ensure!(panic.is_none(), "{}: {}", self.name, panic.unwrap_or(""));
        Ok(())
    }

    /// For a report that is read where the logs are not.
    pub(crate) fn last_complaints(&self) -> String {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let lines = log.lines().rev();
        let complaints = lines.filter(|line| line.contains(" WARN ") || line.contains(" ERROR "));
        let last = complaints.take(COMPLAINTS_SHOWN);
        last.map(|line| format!("\n  {}: {line:.300}", self.name))
            .collect()
    }
}
