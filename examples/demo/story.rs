//! What happens in the demo, in order.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use oncebox_harness::{NewRecord, Postgres, Process};
use tokio_postgres::Client;

use crate::cluster::Cluster;
use crate::service::{self, Product};
use crate::tally::Tally;

/// Short, so that a new relay soon takes over from the killed one.
pub(crate) const LEASE: Duration = Duration::from_secs(2);

/// The service is killed in the first and third wave, the relay in the second and fourth.
const WAVES: u32 = 4;

pub(crate) async fn tell(products: u32, real_kafka: bool) -> Result<Tally> {
    eprintln!("Starting Postgres and Kafka (the first run downloads Kafka)");
    let database = Postgres::shared().await?.database().await?;
    let cluster = Cluster::start(real_kafka).await?;
    let kafka = cluster.kafka();
    let input = cluster.topic("product_created").await?;
    let output = cluster.topic("product_listed").await?;
    let mut client = database.connect().await?;
    oncebox_migrations::migrate(&mut client, &Default::default()).await?;
    client.batch_execute(service::CREATE_TABLE).await?;

    let start = |arguments: &[&str]| {
        let mut command = Command::new(std::env::current_exe()?);
        command.env("DATABASE_URL", database.url());
        command.env("KAFKA_BROKERS", kafka.brokers());
        Process::spawn(arguments[0], command.args(arguments)).map(Process::quiet)
    };
    let delivery = if cluster.is_real() {
        "exactly-once"
    } else {
        "at-least-once"
    };
    let start_service = || start(&["service", &input, &output]);
    let start_relay = || start(&["relay", delivery]);
    let (mut service, mut relay) = (start_service()?, start_relay()?);

    eprintln!("Sending {products} products, every tenth of them twice");
    let progress = Progress::new(client, products)?;
    let mut sent = 0;
    for wave in 0..WAVES {
        let ids = products * wave / WAVES..products * (wave + 1) / WAVES;
        let under_way = ids.start + (ids.end - ids.start) / 3;
        sent += kafka.produce(&input, messages(ids)).await?.len();
        let stored = progress.reaches(under_way, &service).await?;
        if wave % 2 == 0 {
            service.kill().await?;
            progress.say(&format!(
                "Killed the service at {stored} rows, and started another"
            ));
            service = start_service()?;
        } else if cluster.is_real() {
            relay.kill().await?;
            progress.say(&format!(
                "Killed the relay at {stored} rows, and started another"
            ));
            relay = start_relay()?;
        }
    }
    progress.reaches(products, &service).await?;
    progress.bar.finish_and_clear();

    eprintln!("Waiting for the last duplicates and events");
    let client = &progress.client;
    let holds = async |query: &str| anyhow::Ok(client.query_one(query, &[]).await?.get(0));
    let all_read =
        format!("select coalesce(sum(next_offset), 0) = {sent} from oncebox.inbox_offsets");
    let all_published = "select not exists (select from oncebox.outbox)";
    service
        .wait_until("all messages are read", || holds(&all_read))
        .await?;
    relay
        .wait_until("the outbox is empty", || holds(all_published))
        .await?;
    Tally::count(products, client, kafka, &input, &output).await
}

/// Each product, then every tenth again under the same message id.
fn messages(ids: std::ops::Range<u32>) -> impl Iterator<Item = NewRecord> {
    ids.clone().chain(ids.filter(|id| id % 10 == 0)).map(|id| {
        let product = Product {
            id: id.into(),
            title: format!("Product {id}"),
        };
        let payload = serde_json::to_vec(&product).expect("a product can be written");
        NewRecord::new(payload)
            .key(id.to_string())
            .id(format!("created-{id}"))
    })
}

struct Progress {
    client: Client,
    bar: ProgressBar,
}

impl Progress {
    fn new(client: Client, products: u32) -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} rows")?;
        let bar = ProgressBar::new(products.into()).with_style(style);
        Ok(Self { client, bar })
    }

    /// Waits until the service has stored this many rows, and returns how many it has.
    async fn reaches(&self, rows: u32, service: &Process) -> Result<u64> {
        let enough = || async {
            let count = self.client.query_one("select count(*) from products", &[]);
            self.bar
                .set_position(count.await?.get::<_, i64>(0).try_into()?);
            Ok(self.bar.position() >= rows.into())
        };
        let waited = service.wait_until("the rows are stored", enough).await;
        waited.with_context(|| format!("stuck at {} of {rows} rows", self.bar.position()))?;
        Ok(self.bar.position())
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| eprintln!("{line}"));
    }
}
