//! Postgres servers.

mod backends;
mod builder;
mod database;
mod local;
mod replication;

use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;
use tokio::sync::OnceCell;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config};

pub use builder::PostgresBuilder;
pub use database::{Database, connect};
pub use replication::Replication;

use crate::installed::{self, variable};
use crate::network::require_loopback;
use crate::{containers, eventually, unique_name};
use database::Login;
use local::LocalServer;

const URL_VARIABLE: &str = "ONCEBOX_TEST_POSTGRES_URL";

/// Room for every test of a binary at once. Nothing crashes this server, so it need not sync.
const SHARED_SETTINGS: [(&str, &str); 3] = [
    ("max_connections", "500"),
    ("max_prepared_transactions", "50"),
    ("fsync", "off"),
];

/// A Postgres server. One that was started here has the superuser `postgres`, trusts every
/// loopback connection, and ends when dropped.
#[derive(Debug)]
pub struct Postgres {
    admin: Database,
    local: Option<LocalServer>,
}

impl Postgres {
    /// The server that all tests of this program share. Do not break it.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::first_available).await
    }

    /// A server for the caller alone.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// A server for the caller alone, with other settings or files.
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    async fn first_available() -> Result<Self> {
        if let Some(url) = variable(URL_VARIABLE) {
            let admin = parse_loopback_url(&url)?;
            let reached = admin.connect().await;
            reached.with_context(|| format!("cannot reach the server in {URL_VARIABLE}"))?;
            return Ok(Self { admin, local: None });
        }
        if let Err(missing) = containers::not_demanded().and(installed::postgres_binaries()) {
            let port = containers::postgres(&SHARED_SETTINGS).await;
            let admin = Database::superuser(port.map_err(|e| anyhow!("{missing} ({e:#})"))?);
            let connects = || async { admin.connect().await.map(|_| true) };
            eventually("the Postgres container answers", connects).await?;
            return Ok(Self { admin, local: None });
        }
        let mut builder = Self::builder();
        for (name, value) in SHARED_SETTINGS {
            builder = builder.setting(name, value);
        }
        builder.start().await
    }

    fn from_local(local: LocalServer) -> Self {
        Self {
            admin: Database::superuser(local.port),
            local: Some(local),
        }
    }

    fn local(&self) -> Result<&LocalServer> {
        let local = self.local.as_ref();
        local.context("this needs a server of the test's own: use Postgres::start")
    }

    /// Creates an empty database.
    pub async fn database(&self) -> Result<Database> {
        let name = unique_name("oncebox_test");
        let create = format!("create database {name} template template0");
        self.connect().await?.batch_execute(&create).await?;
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
        let mut command = Command::new(installed::postgres_binaries()?.join(name));
        installed::ignore_libpq_variables(&mut command);
        Ok(command)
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
        let alter = format!("alter system set {name} = {}", builder::quote(value));
        client.batch_execute(&alter).await?;
        client.batch_execute("select pg_reload_conf()").await?;
        eventually("Postgres reloads its settings", || async {
            Ok(client.query_one(LOADED, &[]).await?.get::<_, String>(0) != before)
        })
        .await
    }

    /// The server's log, over all its restarts.
    pub fn log(&self) -> Result<String> {
        Ok(self.local()?.log())
    }
}

fn parse_loopback_url(url: &str) -> Result<Database> {
    let usage = || format!("{URL_VARIABLE} must look like postgres://user@127.0.0.1:5432/postgres");
    let config: Config = url.parse().with_context(usage)?;
    let [Host::Tcp(host)] = config.get_hosts() else {
        return Err(anyhow!(usage()));
    };
    ensure!(config.get_hostaddrs().is_empty(), usage());
    require_loopback(URL_VARIABLE, host)?;
    let login = Login {
        user: config.get_user().unwrap_or("postgres").to_owned(),
        password: config.get_password().map(<[u8]>::to_vec),
    };
    let port = config.get_ports().first().copied().unwrap_or(5432);
    let name = config.get_dbname().unwrap_or("postgres");
    Ok(Database::new(host, port, login, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_server_keeps_its_login() {
        let url = "postgres://me:p%40ss@[::1]:6000/main";
        assert_eq!(parse_loopback_url(url).unwrap().url(), url);
    }

    #[test]
    fn a_url_that_could_lead_to_another_machine_is_refused() {
        for url in [
            "postgres://db.invalid/postgres",
            "postgres://127.0.0.1,db.invalid/postgres",
            "postgres://127.0.0.1/postgres?hostaddr=192.0.2.1",
        ] {
            let error = parse_loopback_url(url).unwrap_err().to_string();
            assert!(error.contains(URL_VARIABLE), "{error}");
        }
    }
}
