//! The process and the folder of one broker that was started here.

use std::fs;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::client::metadata;
use crate::{Jars, Jvm, Process, Proxy, free_port, run, scratch_folder};

/// The listener for the other brokers and for the harness's own clients.
pub(super) const DIRECT: &str = "PLAINTEXT";
pub(super) const CONTROLLER: &str = "CONTROLLER";
/// The listener that advertises its proxy's address.
pub(super) const PROXIED: &str = "PROXIED";

#[derive(Debug)]
pub(super) struct Broker {
    pub(super) id: usize,
    pub(super) proxy: Option<Proxy>,
    listeners: Vec<(String, u16)>,
    jars: Jars,
    jvm: Jvm,
    process: Mutex<Option<Arc<Process>>>,
    pub(super) folder: TempDir,
}

impl Broker {
    /// A folder and a port for each listener, with no data yet.
    pub(super) fn new(
        id: usize,
        listeners: &[(String, String)],
        jars: Jars,
        jvm: Jvm,
    ) -> Result<Self> {
        let with_port = |(name, _): &(String, String)| Ok((name.clone(), free_port()?));
        let mut broker = Self {
            id,
            proxy: None,
            listeners: listeners.iter().map(with_port).collect::<Result<_>>()?,
            jars,
            jvm,
            process: Mutex::default(),
            folder: scratch_folder("kafka")?,
        };
        if let Ok(port) = broker.port(PROXIED) {
            let is_plain = listeners.contains(&(PROXIED.into(), "PLAINTEXT".into()));
            broker.proxy = Some(if is_plain {
                Proxy::to_broker(port)
            } else {
                Proxy::to(port)
            }?);
        }
        Ok(broker)
    }

    fn port(&self, listener: &str) -> Result<u16> {
        let found = self.listeners.iter().find(|(name, _)| name == listener);
        Ok(found.with_context(|| format!("no listener {listener}"))?.1)
    }

    pub(super) fn address(&self, listener: &str) -> Result<String> {
        Ok(format!("127.0.0.1:{}", self.port(listener)?))
    }

    /// The properties in which it differs from the other brokers.
    pub(super) fn own_properties(&self) -> String {
        let (mut bound, mut advertised) = (Vec::new(), Vec::new());
        for (name, port) in &self.listeners {
            let proxy = self.proxy.as_ref().filter(|_| name == PROXIED);
            let public_port = proxy.map_or(*port, Proxy::port);
            bound.push(format!("{name}://127.0.0.1:{port}"));
            advertised.push(format!("{name}://127.0.0.1:{public_port}"));
        }
        format!(
            "node.id={}\nlog.dirs=data\nlisteners={}\nadvertised.listeners={}\n",
            self.id,
            bound.join(","),
            advertised.join(",")
        )
    }

    pub(super) fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        Ok(fs::write(self.folder.path().join(name), contents)?)
    }

    pub(super) async fn format(&self, cluster_id: &str, arguments: &[String]) -> Result<()> {
        let mut command = self.jars.java(Jvm::Frugal)?;
        command.current_dir(&self.folder);
        command.args(["kafka.tools.StorageTool", "format"]);
        command.args(["--config", "server.properties", "--cluster-id", cluster_id]);
        run(command.args(arguments)).await.map(drop)
    }

    pub(super) fn process(&self) -> Result<Arc<Process>> {
        let process = self.process.lock().unwrap().clone();
        process.context("the broker has not been started")
    }

    pub(super) async fn launch(&self) -> Result<()> {
        if let Ok(earlier) = self.process()
            && earlier.exit_status().is_none()
        {
            earlier.kill().await?;
        }
        let mut command = self.jars.java(self.jvm)?;
        command.current_dir(&self.folder);
        command.args(["kafka.Kafka", "server.properties"]);
        let (name, log) = (
            format!("broker {}", self.id),
            self.folder.path().join("log"),
        );
        let process = Arc::new(Process::spawn_logging_to(&name, command, &log)?);
        *self.process.lock().unwrap() = Some(process.clone());

        let address = self.address(DIRECT)?;
        let serves = || async {
            // Much cheaper than a Kafka client, for the seconds in which nothing listens.
            TcpStream::connect(&address).await?;
            let cluster = metadata(&address, None).await?;
            Ok(cluster.brokers().iter().any(|b| b.id() as usize == self.id))
        };
        process.wait_until("the broker serves", serves).await
    }
}
