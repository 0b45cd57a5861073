//! The demo on a machine with neither Java nor Docker. CI runs it on real Kafka as well.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{Postgres, free_port, run};

async fn demo_without_kafka(arguments: &[&str]) -> Result<String> {
    let database = Postgres::shared().await?.database().await?;
    let mut demo = Command::new(env!("CARGO_BIN_EXE_example-demo"));
    demo.env_clear().env("PATH", "/nonexistent");
    demo.env("DOCKER_HOST", format!("tcp://127.0.0.1:{}", free_port()?));
    demo.env("ONCEBOX_TEST_POSTGRES_URL", database.url());
    run(demo.args(arguments)).await
}

#[tokio::test]
async fn the_demo_falls_back_to_the_embedded_cluster() -> Result<()> {
    let table = demo_without_kafka(&["--products", "200"]).await?;
    let counts: Vec<u32> = table.split_whitespace().flat_map(str::parse).collect();
    assert_eq!(counts, [220, 20, 200, 200, 0, 0], "{table}");
    Ok(())
}

#[tokio::test]
async fn a_missing_kafka_is_reported_with_what_to_install() {
    let error = demo_without_kafka(&["--real-kafka"]).await.unwrap_err();
    let advice = "apt install default-jdk-headless maven";
    assert!(error.to_string().contains(advice), "{error}");
}
