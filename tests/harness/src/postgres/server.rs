//! A running server: its databases, and the ways to break it.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio_postgres::Client;

use super::Database;
use super::local::LocalServer;
use crate::{eventually, installed, unique_name};

const UNUSUAL_SETTINGS: [&str; 19] = [
    "standard_conforming_strings = off",
    "backslash_quote = off",
    "array_nulls = off",
    "transform_null_equals = on",
    "quote_all_identifiers = on",
    "check_function_bodies = off",
    "search_path = public, pg_catalog",
    "client_encoding = 'LATIN1'",
    "datestyle = 'SQL, DMY'",
    "intervalstyle = sql_standard",
    // Far from UTC, by no whole hour, and with summer time.
    "timezone = 'Pacific/Chatham'",
    "timezone_abbreviations = 'Australia'",
    "extra_float_digits = -15",
    "bytea_output = escape",
    "xmlbinary = hex",
    "xmloption = document",
    "plpgsql.variable_conflict = use_column",
    "plpgsql.extra_errors = 'all'",
    "plpgsql.check_asserts = off",
];

/// A Postgres server. One that was started here has the superuser `postgres`, trusts every
/// loopback connection, and ends when dropped.
#[derive(Debug)]
pub struct Postgres {
    admin: Database,
    local: Option<LocalServer>,
}

impl Postgres {
    pub(super) fn running_at(admin: Database) -> Self {
        Self { admin, local: None }
    }

    pub(super) fn from_local(local: LocalServer) -> Self {
        Self {
            admin: Database::superuser(local.port),
            local: Some(local),
        }
    }

    pub(super) fn local(&self) -> Result<&LocalServer> {
        let local = self.local.as_ref();
        local.context("this needs a server of the test's own: use Postgres::start")
    }

    /// Creates an empty database. With `ONCEBOX_TEST_UNUSUAL_SETTINGS`, it is an unusual one.
    pub async fn database(&self) -> Result<Database> {
        match installed::variable("ONCEBOX_TEST_UNUSUAL_SETTINGS") {
            Some(_) => self.unusual_database().await,
            None => self.database_with(&[]).await,
        }
    }

    /// Creates an empty database whose settings for reading SQL and printing values are not the defaults.
    pub async fn unusual_database(&self) -> Result<Database> {
        self.database_with(&UNUSUAL_SETTINGS).await
    }

    async fn database_with(&self, settings: &[&str]) -> Result<Database> {
        let (name, client) = (unique_name("oncebox_test"), self.connect().await?);
        let create = format!("create database {name} template template0");
        client.batch_execute(&create).await?;
        for setting in settings {
            let alter = format!("alter database {name} set {setting}");
            client.batch_execute(&alter).await?;
        }
        Ok(self.admin.named(&name))
    }

    /// Connects to the maintenance database.
    pub async fn connect(&self) -> Result<Client> {
        self.admin.connect().await
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.admin.port()
    }

    /// `host:port`.
    pub fn address(&self) -> String {
        self.admin.address()
    }

    /// One of the installed client programs, such as `pg_restore`, with no arguments yet.
    pub fn program(name: &str) -> Result<Command> {
        installed::postgres_client(name)
    }

    /// Kills every process of the server with SIGKILL.
    pub async fn crash(&self) -> Result<()> {
        self.local()?.crash().await
    }

    /// Shuts down cleanly, ending the open sessions.
    pub async fn stop(&self) -> Result<()> {
        self.local()?.stop().await
    }

    /// Starts again on the same port and data, after a clean stop if it is still running.
    pub async fn restart(&self) -> Result<()> {
        self.stop().await?;
        self.local()?.launch().await
    }

    /// Signals the postmaster and all its children: SIGSTOP freezes the server, SIGCONT thaws it.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.local()?.signal(signal).map(drop)
    }

    /// Changes a setting with `ALTER SYSTEM`, and waits until new sessions have it.
    pub async fn set(&self, name: &str, value: &str) -> Result<()> {
        const LOADED: &str = "select pg_conf_load_time()::text";
        self.local()?;
        let client = self.connect().await?;
        let before: String = client.query_one(LOADED, &[]).await?.get(0);
        let alter = format!("alter system set {name} = {}", quote(value));
        client.batch_execute(&alter).await?;
        client.batch_execute("select pg_reload_conf()").await?;
        eventually("Postgres reloads its settings", || async {
            Ok(client.query_one(LOADED, &[]).await?.get::<_, String>(0) != before)
        })
        .await
    }

    /// Steps the clock of a server with [its own](super::PostgresBuilder::own_clock) to so many
    /// seconds from the true time, and waits until its sessions see that.
    pub async fn offset_clock(&self, seconds: i64) -> Result<()> {
        self.local()?.offset_clock(seconds)?;
        let client = self.connect().await?;
        eventually("Postgres's clock steps", || async {
            let row = client.query_one("select clock_timestamp()", &[]).await?;
            let since_1970 = |time: SystemTime| time.duration_since(UNIX_EPOCH);
            let off = since_1970(row.get(0))?.as_secs_f64()
                - since_1970(SystemTime::now())?.as_secs_f64();
            Ok((off - seconds as f64).abs() < 2.0)
        })
        .await?;
        // Each backend reads the file again at most this long after it last did.
        tokio::time::sleep(Duration::from_secs(2)).await;
        Ok(())
    }

    /// Gives a program the server's own clock, as if both ran on one machine.
    pub fn share_clock(&self, command: &mut Command) -> Result<()> {
        self.local()?.share_clock(command)
    }

    /// The server's log, over all its restarts.
    pub fn log(&self) -> Result<String> {
        Ok(self.local()?.log())
    }
}

pub(super) fn quote(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}
