//! PgBouncer in transaction mode.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::installed::{find, give_to_server, server_command};
use crate::{Database, Process, connect, free_port, run, scratch_folder};

/// The login for PgBouncer's own console.
const ADMIN: &str = "harness";

/// A pooler in transaction mode, without support for prepared statements, in front of every
/// database of one server. Reach one with `database.via(pgbouncer.port())`.
#[derive(Debug)]
pub struct PgBouncer {
    port: u16,
    settings: String,
    process: Process,
    folder: TempDir,
}

/// Describes a pooler to start. See [`PgBouncer::builder`].
#[derive(Debug)]
#[must_use]
pub struct PgBouncerBuilder {
    server_port: u16,
    users: String,
    settings: String,
}

impl PgBouncer {
    /// Starts a pooler in front of the server of `database`, for the user of `database`.
    pub async fn start(database: &Database) -> Result<Self> {
        Self::builder(database).start().await
    }

    /// The same, with more users or other settings.
    pub fn builder(database: &Database) -> PgBouncerBuilder {
        let config = database.config();
        let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
        let builder = PgBouncerBuilder {
            server_port: database.port(),
            users: String::new(),
            settings: String::new(),
        };
        let user = config.get_user().unwrap_or_default();
        builder.user(ADMIN, "").user(user, &password)
    }

    /// Its loopback port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its process, for signals and the log.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Sends later transactions to the server on another port. Clients stay connected.
    pub async fn retarget(&self, server_port: u16) -> Result<()> {
        write_config(&self.folder, server_port, &self.settings)?;
        self.console("RELOAD").await
    }

    /// Runs a console command, such as `RECONNECT` or `PAUSE`.
    pub async fn console(&self, command: &str) -> Result<()> {
        let url = format!("postgres://{ADMIN}@127.0.0.1:{}/pgbouncer", self.port);
        Ok(connect(&url).await?.batch_execute(command).await?)
    }
}

impl PgBouncerBuilder {
    /// Lets another user in. The password is the one that PgBouncer gives to the server.
    pub fn user(mut self, name: &str, password: &str) -> Self {
        let [name, password] = [name, password].map(|text| text.replace('"', "\"\""));
        self.users += &format!("\"{name}\" \"{password}\"\n");
        self
    }

    /// Adds a line to the `[pgbouncer]` section. It wins over the harness's own.
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format!("{name} = {value}\n");
        self
    }

    /// Starts the pooler and waits until it listens.
    pub async fn start(self) -> Result<PgBouncer> {
        let program = find("pgbouncer", &["/usr/sbin".into()]).context(
            "PgBouncer is not installed: run `apt install pgbouncer` or `brew install pgbouncer`",
        )?;
        let folder = scratch_folder("pgbouncer")?;
        give_to_server(folder.path())?;
        let command = || server_command(&program, folder.path());
        let port = free_port()?;

        // Round robin moves a client between server connections, which exposes session state.
        let mut settings = format!(
            "listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users.txt\nadmin_users = {ADMIN}\n\
             pool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 1\n\
             max_client_conn = 500\nignore_startup_parameters = extra_float_digits\n"
        );
        if knows_prepared_statements(&run(command()?.arg("--version")).await?) {
            settings += "max_prepared_statements = 0\n";
        }
        settings += &self.settings;
        write_config(&folder, self.server_port, &settings)?;
        write_file(&folder, "users.txt", &self.users)?;

        let process = Process::spawn("pgbouncer", command()?.arg("pgbouncer.ini"))?.quiet();
        let listens = || async {
            Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port))
                .await
                .is_ok())
        };
        process.wait_until("PgBouncer listens", listens).await?;
        Ok(PgBouncer {
            port,
            settings,
            process,
            folder,
        })
    }
}

/// The setting came with 1.21, and an older PgBouncer refuses to start with it.
fn knows_prepared_statements(version: &str) -> bool {
    let number = version.split_whitespace().nth(1).unwrap_or_default();
    let parts = number.split('.').map_while(|part| part.parse::<u32>().ok());
    parts.ge([1, 21])
}

fn write_config(folder: &TempDir, server_port: u16, settings: &str) -> Result<()> {
    let databases = format!("[databases]\n* = host=127.0.0.1 port={server_port}");
    let config = format!("{databases}\n[pgbouncer]\n{settings}");
    write_file(folder, "pgbouncer.ini", &config)
}

fn write_file(folder: &TempDir, name: &str, contents: &str) -> Result<()> {
    let path = folder.path().join(name);
    fs::write(&path, contents)?;
    give_to_server(&path)
}
