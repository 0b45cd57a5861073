//! Settings and files of a new server.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use super::local::LocalServer;
use super::server::{Postgres, quote};
use crate::installed::give_to_server;
use crate::run;

const BASE_SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 200
max_prepared_transactions = 20
# In the data folder, so that a killed server leaves nothing in /dev/shm.
dynamic_shared_memory_type = mmap
";

impl Postgres {
    /// A server for the caller alone.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// A server for the caller alone, with other settings or files.
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }
}

/// Describes a server to start. See [`Postgres::builder`].
#[derive(Debug, Default)]
#[must_use]
pub struct PostgresBuilder {
    settings: String,
    access_rules: String,
    files: Vec<(String, Vec<u8>)>,
    own_clock: bool,
}

impl PostgresBuilder {
    /// Adds a line to `postgresql.conf`. A later one wins.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name} = {}\n", quote(value));
        self
    }

    /// Adds a line to `pg_hba.conf`, ahead of those that trust everyone. The harness itself
    /// connects as `postgres`, without TLS or a password.
    pub fn hba(mut self, line: &str) -> Self {
        self.access_rules += &format!("{line}\n");
        self
    }

    /// Puts a file into the data folder, readable by the server alone. A setting such as
    /// `ssl_key_file` can name it without a path.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), contents.into()));
        self
    }

    /// Gives the server a clock that [`Postgres::offset_clock`] can step.
    pub fn own_clock(mut self) -> Self {
        self.own_clock = true;
        self
    }

    /// Starts the server and waits until it accepts connections.
    pub async fn start(self) -> Result<Postgres> {
        let server = LocalServer::new()?;
        let mut initdb = server.command("initdb")?;
        initdb.args(["--pgdata=data", "--username=postgres", "--auth=trust"]);
        run(initdb.args(["--encoding=UTF8", "--locale=C", "--no-sync"])).await?;

        let data = server.data();
        server.append("postgresql.conf", BASE_SETTINGS)?;
        server.append("postgresql.conf", &self.settings)?;
        let hba = data.join("pg_hba.conf");
        fs::write(&hba, self.access_rules + &fs::read_to_string(&hba)?)?;
        for (name, contents) in self.files {
            let path = data.join(name);
            fs::write(&path, contents)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            give_to_server(&path)?;
        }

        if self.own_clock {
            server.offset_clock(0)?;
        }
        server.launch().await?;
        Ok(Postgres::from_local(server))
    }
}
