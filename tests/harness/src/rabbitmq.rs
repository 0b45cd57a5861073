//! A RabbitMQ node of the test's own.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::installed::{find, give_to_server, server_command};
use crate::{Process, free_port, scratch_folder};

/// One node on loopback, with the user `guest`.
#[derive(Debug)]
pub struct RabbitMq {
    port: u16,
    _node: Process,
    /// Erlang's name server. Left to itself, the node would start a shared one that outlives it.
    _names: Process,
    _folder: TempDir,
}

impl RabbitMq {
    /// Starts the installed server, and waits until it listens.
    pub async fn start() -> Result<Self> {
        // Debian's wrapper on the `PATH` would run the system's own node.
        let server = PathBuf::from("/usr/lib/rabbitmq/bin/rabbitmq-server");
        let epmd = find("epmd", &[]).filter(|_| server.exists());
        let epmd = epmd.context("RabbitMQ is not installed: run `apt install rabbitmq-server`")?;
        let (folder, port, names_port) = (
            scratch_folder("rabbitmq")?,
            free_port()?,
            free_port()?.to_string(),
        );
        let path = folder.path();
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\ndistribution.listener.interface = 127.0.0.1\n"
        );
        fs::write(path.join("rabbitmq.conf"), settings)?;
        fs::write(path.join("plugins"), "[].")?;
        give_to_server(path)?;

        let mut names = server_command(&epmd, path)?;
        let names = Process::spawn(
            "epmd",
            names.args(["-address", "127.0.0.1", "-port", &names_port]),
        )?
        .quiet();
        let mut node = server_command(&server, path)?;
        node.env("HOME", path)
            .env("ERL_EPMD_PORT", &names_port)
            .env("ERL_EPMD_ADDRESS", "127.0.0.1");
        node.env("RABBITMQ_NODENAME", "test@localhost")
            .env("RABBITMQ_DIST_PORT", free_port()?.to_string());
        node.env(
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
            "-start_epmd false +sbwt none",
        )
        .env("RABBITMQ_LOGS", "-");
        for (name, file) in [
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_CONF_ENV_FILE", "no-env.conf"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "log"),
        ] {
            node.env(name, path.join(file));
        }
        let node = Process::spawn("rabbitmq", node)?.quiet();
        node.wait_for_log("Server startup complete").await?;
        Ok(Self {
            port,
            _node: node,
            _names: names,
            _folder: folder,
        })
    }

    /// Its AMQP port.
    pub fn port(&self) -> u16 {
        self.port
    }
}
