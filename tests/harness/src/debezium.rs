//! Kafka Connect with Debezium's Postgres connector.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Database, Jars, Jvm, KAFKA_VERSION, Kafka, Process, free_port};
use crate::{scratch_folder, unique_name};

/// The version of Debezium that the harness starts.
pub const DEBEZIUM_VERSION: &str = "3.7.1.Final";

/// One Kafka Connect worker in distributed mode. It ends when dropped.
#[derive(Debug)]
pub struct Debezium {
    port: u16,
    exactly_once: bool,
    process: Process,
    _folder: TempDir,
}

/// A connector that runs Debezium's outbox router on one table.
#[derive(Clone, Debug)]
#[must_use]
pub struct OutboxRouter {
    /// Also the name of its slot and its publication.
    name: String,
    database: Database,
    settings: BTreeMap<String, String>,
}

impl OutboxRouter {
    /// Debezium's defaults for `table`, such as `public.outbox`, with no snapshot. The server
    /// needs `wal_level=logical`.
    pub fn new(database: &Database, table: &str) -> Self {
        let (name, config) = (unique_name("router"), database.config());
        let settings = [
            (
                "connector.class",
                "io.debezium.connector.postgresql.PostgresConnector",
            ),
            ("database.hostname", "127.0.0.1"),
            ("database.port", &database.port().to_string()),
            ("database.user", config.get_user().unwrap_or_default()),
            ("database.dbname", database.name()),
            ("topic.prefix", &name),
            ("slot.name", &name),
            ("publication.name", &name),
            ("publication.autocreate.mode", "filtered"),
            ("plugin.name", "pgoutput"),
            ("table.include.list", table),
            ("snapshot.mode", "no_data"),
            ("transforms", "outbox"),
            (
                "transforms.outbox.type",
                "io.debezium.transforms.outbox.EventRouter",
            ),
        ];
        let settings = settings.map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        let database = database.clone();
        Self {
            name,
            database,
            settings,
        }
    }

    /// Adds connector settings. Later ones win.
    pub fn with(mut self, settings: &[(&str, &str)]) -> Self {
        let settings = settings.iter().map(|&(k, v)| (k.to_owned(), v.to_owned()));
        self.settings.extend(settings);
        self
    }

    /// Whether its slot is being read. No row committed after that is missed.
    async fn is_streaming(&self) -> Result<bool> {
        const STREAMING: &str = "select from pg_replication_slots s \
            join pg_stat_replication r on r.pid = s.active_pid \
            where slot_name = $1 and r.state in ('catchup', 'streaming')";
        let client = self.database.connect().await?;
        Ok(!client.query(STREAMING, &[&self.name]).await?.is_empty())
    }
}

impl Debezium {
    /// Starts a worker whose keys and values are plain strings. With `exactly_once`, all of its
    /// connectors publish in transactions.
    pub async fn start(kafka: &Kafka, jvm: Jvm, exactly_once: bool) -> Result<Self> {
        Self::start_with(kafka, jvm, exactly_once, &[]).await
    }

    /// The same, with these settings for each of its Kafka clients.
    pub async fn start_with(
        kafka: &Kafka,
        jvm: Jvm,
        exactly_once: bool,
        client_settings: &[(&str, String)],
    ) -> Result<Self> {
        let runtime = format!("org.apache.kafka:connect-runtime:{KAFKA_VERSION}");
        let (runtime, plugin) = (Jars::resolve(&[&runtime]).await?, plugin().await?);
        let folder = scratch_folder("connect")?;
        fs::create_dir(folder.path().join("plugins"))?;
        std::os::unix::fs::symlink(plugin.folder(), folder.path().join("plugins/debezium"))?;

        let (port, group, brokers) = (free_port()?, kafka.topic_name(), kafka.direct_brokers());
        let support = if exactly_once { "enabled" } else { "disabled" };
        let mut properties = format!(
            "bootstrap.servers={brokers}\ngroup.id={group}\nlisteners=http://127.0.0.1:{port}\n\
             plugin.path=plugins\nplugin.discovery=service_load\n\
             key.converter=org.apache.kafka.connect.storage.StringConverter\n\
             value.converter=org.apache.kafka.connect.storage.StringConverter\n\
             exactly.once.source.support={support}\n\
             offset.storage.partitions=1\nstatus.storage.partitions=1\n"
        );
        for store in ["config", "offset", "status"] {
            properties += &format!(
                "{store}.storage.topic={group}-{store}\n{store}.storage.replication.factor=-1\n"
            );
        }
        for client in ["", "producer.", "consumer.", "admin."] {
            for (name, value) in client_settings {
                properties += &format!("{client}{name}={value}\n");
            }
        }
        fs::write(folder.path().join("worker.properties"), properties)?;

        let mut command = runtime.java(jvm)?;
        // As in Kafka Connect's own start script, the heap grows only as far as it needs to.
        command.current_dir(&folder).arg("-Xms256m");
        command.args([
            "org.apache.kafka.connect.cli.ConnectDistributed",
            "worker.properties",
        ]);
        let worker = Self {
            port,
            exactly_once,
            process: Process::spawn("Kafka Connect", command)?.quiet(),
            _folder: folder,
        };
        let healthy = || async { worker.request("GET", "/health", None).await.map(|_| true) };
        worker
            .process
            .wait_until("Kafka Connect is healthy", healthy)
            .await?;
        Ok(worker)
    }

    /// The worker's process, for its log, memory and CPU time.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Creates the connector, and waits until it is streaming.
    pub async fn create(&self, router: &OutboxRouter) -> Result<()> {
        let mut settings = json!(router.settings);
        if self.exactly_once {
            settings["exactly.once.support"] = json!("required");
            settings["transaction.boundary"] = json!("poll");
        }
        self.command(router, "PUT", "/config", Some(&settings))
            .await?;
        self.wait_for_streaming(router, true).await
    }

    /// Stops the connector. Its slot stays, and collects a backlog.
    pub async fn stop(&self, router: &OutboxRouter) -> Result<()> {
        self.command(router, "PUT", "/stop", None).await?;
        self.wait_for_streaming(router, false).await?;
        let path = format!("/connectors/{}/status", router.name);
        let stopped = || async {
            let status: Value = serde_json::from_str(&self.request("GET", &path, None).await?)?;
            Ok(status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([]))
        };
        self.process
            .wait_until("the connector stops", stopped)
            .await
    }

    /// Asks for a stopped connector to go on. It does not wait for that.
    pub async fn resume(&self, router: &OutboxRouter) -> Result<()> {
        self.command(router, "PUT", "/resume", None).await
    }

    /// Stops and deletes the connector, and drops its slot and its publication.
    pub async fn delete(&self, router: &OutboxRouter) -> Result<()> {
        self.stop(router).await?;
        self.command(router, "DELETE", "", None).await?;
        let name = &router.name;
        let drop = format!("select pg_drop_replication_slot('{name}'); drop publication {name}");
        let client = router.database.connect().await?;
        let dropped = || async { Ok(client.batch_execute(&drop).await.map(|()| true)?) };
        self.process
            .wait_until("the slot is dropped", dropped)
            .await
    }

    async fn wait_for_streaming(&self, router: &OutboxRouter, wanted: bool) -> Result<()> {
        let reached = || async { Ok(router.is_streaming().await? == wanted) };
        let what = format!("the connector's streaming is {wanted}");
        self.process.wait_until(&what, reached).await
    }

    /// Connect answers 409 or 500 while it rebalances, which it does after every change.
    async fn command(
        &self,
        router: &OutboxRouter,
        method: &str,
        action: &str,
        body: Option<&Value>,
    ) -> Result<()> {
        let path = format!("/connectors/{}{action}", router.name);
        let accepted = || async { self.request(method, &path, body).await.map(|_| true) };
        self.process
            .wait_until(&format!("{method} {path}"), accepted)
            .await
    }

    /// HTTP/1.0, whose answer is never chunked and ends with the connection.
    async fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<String> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = format!(
            "{method} {path} HTTP/1.0\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).await?;
        socket.write_all(request.as_bytes()).await?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await?;
        let (head, body) = answer
            .split_once("\r\n\r\n")
            .context("the answer was cut short")?;
        let status = head.split(' ').nth(1).unwrap_or_default();
        ensure!(status.starts_with('2'), "{method} {path}: {status} {body}");
        Ok(body.to_owned())
    }
}

/// The connector's jars, without those that Kafka Connect brings.
async fn plugin() -> Result<Jars> {
    let exclude = |group| {
        format!("<exclusion><groupId>{group}</groupId><artifactId>*</artifactId></exclusion>")
    };
    let exclusions = ["org.apache.kafka", "org.slf4j"].map(exclude).concat();
    Jars::from_pom(&format!(
        "<project><modelVersion>4.0.0</modelVersion>\n\
         <groupId>oncebox</groupId><artifactId>debezium</artifactId><version>1</version>\n\
         <dependencies><dependency><groupId>io.debezium</groupId>\n\
         <artifactId>debezium-connector-postgres</artifactId><version>{DEBEZIUM_VERSION}</version>\n\
         <exclusions>{exclusions}</exclusions></dependency></dependencies></project>\n"
    ))
    .await
}
