//! The main job, on an `oncebox` and a `service` that `.ci/packaging` built outside the checkout.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};
use oncebox_harness::{Kafka, NewRecord, Postgres, Process, Record, run};

#[tokio::test]
async fn installed_programs_handle_each_product_once() -> Result<()> {
    let folder = PathBuf::from(
        std::env::var_os("ONCEBOX_TEST_INSTALLED").context("run this through .ci/packaging")?,
    );
    // The example's topic names are fixed, so it gets a broker of its own.
    let (postgres, kafka) = tokio::try_join!(Postgres::shared(), Kafka::start())?;
    let database = postgres.database().await?;
    for topic in ["product-created", "product-listed"] {
        kafka.create_topic(topic, 1, &[]).await?;
    }
    let program = |name| {
        let mut command = Command::new(folder.join(name));
        command
            .env_clear()
            .env("DATABASE_URL", database.url())
            .env("KAFKA_BROKERS", kafka.brokers());
        command
    };
    run(program("oncebox").arg("migrate")).await?;
    let _relay = Process::spawn("relay", program("oncebox").arg("relay"))?;
    let _service = Process::spawn("service", program("service"))?;

    let product = |id| format!(r#"{{"id":{id},"title":"lamp"}}"#);
    kafka
        .produce(
            "product-created",
            [1, 2, 1, 2, 3].map(|id| NewRecord::new(product(id)).id(id).key("shop")),
        )
        .await?;
    let listed = kafka.wait_for_records("product-listed", 3).await?;
    assert_eq!(
        listed.iter().map(Record::text).collect::<Vec<_>>(),
        [1, 2, 3].map(product)
    );
    assert_eq!(
        database
            .connect()
            .await?
            .query("select from products", &[])
            .await?
            .len(),
        3
    );
    Ok(())
}
