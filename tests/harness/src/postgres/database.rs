//! One database, and the ways to reach it.

use std::process::Command;

use anyhow::Result;
use deadpool_postgres::{Manager, Pool};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio_postgres::{Client, Config, NoTls};

use crate::installed::postgres_client;

#[derive(Clone, Debug)]
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: Option<Vec<u8>>,
}

/// The address of a database and a login for it. Dropping it leaves the database in place.
#[derive(Clone, Debug)]
pub struct Database {
    host: String,
    port: u16,
    login: Login,
    name: String,
}

impl Database {
    pub(super) fn new(host: &str, port: u16, login: Login, name: &str) -> Self {
        Self {
            host: host.to_owned(),
            port,
            login,
            name: name.to_owned(),
        }
    }

    pub(super) fn superuser(port: u16) -> Self {
        let login = Login {
            user: "postgres".to_owned(),
            password: None,
        };
        Self::new("127.0.0.1", port, login, "postgres")
    }

    pub(super) fn named(&self, name: &str) -> Self {
        Self::new(&self.host, self.port, self.login.clone(), name)
    }

    /// The same database on another loopback port: that of a proxy, a pooler or a replica.
    pub fn via(&self, port: u16) -> Self {
        Self::new("127.0.0.1", port, self.login.clone(), &self.name)
    }

    /// The same database under another login.
    pub fn as_user(&self, user: &str, password: &str) -> Self {
        let login = Login {
            user: user.to_owned(),
            password: Some(password.into()),
        };
        Self::new(&self.host, self.port, login, &self.name)
    }

    /// Its name, which needs no quoting.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `host:port`.
    pub fn address(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }

    /// `postgres://user@host:port/name`, with no query string.
    pub fn url(&self) -> String {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_');
        let mut login = percent_encode(self.login.user.as_bytes(), RESERVED).to_string();
        if let Some(password) = &self.login.password {
            login += &format!(":{}", percent_encode(password, RESERVED));
        }
        let name = percent_encode(self.name.as_bytes(), RESERVED);
        format!("postgres://{login}@{}/{name}", self.address())
    }

    /// The same as [`url`](Self::url), parsed.
    pub fn config(&self) -> Config {
        self.url()
            .parse()
            .expect("every part of the URL is escaped")
    }

    /// Opens a connection, driven by the current runtime.
    pub async fn connect(&self) -> Result<Client> {
        connect(&self.url()).await
    }

    /// A pool of at most `size` connections, with deadpool's defaults.
    pub fn pool(&self, size: usize) -> Pool {
        let pool = Pool::builder(Manager::new(self.config(), NoTls)).max_size(size);
        let pool = pool.runtime(deadpool_postgres::Runtime::Tokio1).build();
        pool.expect("the pool has a runtime")
    }

    /// `psql` on this database, stopping at the first error and printing bare values.
    pub fn psql(&self) -> Result<Command> {
        let mut command = postgres_client("psql")?;
        command.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]);
        command.args(["--set", "ON_ERROR_STOP=1", "--dbname", &self.url()]);
        Ok(command)
    }

    /// `pg_dump` of this database.
    pub fn pg_dump(&self) -> Result<Command> {
        let mut command = postgres_client("pg_dump")?;
        command.args(["--dbname", &self.url()]);
        Ok(command)
    }

    /// `pgbench` on this database, without its vacuum of the standard tables.
    pub fn pgbench(&self) -> Result<Command> {
        let mut command = postgres_client("pgbench")?;
        // Its only argument for a database must come last, where it would be in the caller's way.
        command.env("PGHOST", &self.host);
        command.env("PGPORT", self.port.to_string());
        command.env("PGUSER", &self.login.user);
        command.env("PGDATABASE", &self.name).arg("--no-vacuum");
        if let Some(password) = &self.login.password {
            command.env("PGPASSWORD", &*String::from_utf8_lossy(password));
        }
        Ok(command)
    }
}

/// Opens a connection without TLS, driven by the current runtime.
pub async fn connect(url: &str) -> Result<Client> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}
