//! Each example, run as a user would run it.

use std::{process::Command, time::UNIX_EPOCH};

use anyhow::{Context, Result};
use oncebox_harness::{Kafka, NewRecord, Postgres, Process, Signal, eventually, free_port};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::world::Db;

fn start(program: &str, database_url: &str, brokers: &str, port: u16) -> Result<Process> {
    let mut command = Command::new(program);
    command
        .env("DATABASE_URL", database_url)
        .env("KAFKA_BROKERS", brokers)
        .env("LISTEN", format!("127.0.0.1:{port}"));
    Process::spawn("example", command)
}

async fn interrupt(example: Process) -> Result<()> {
    example.signal(Signal::SIGINT)?;
    assert!(example.wait().await?.success());
    Ok(())
}

/// Returns the status and the body.
async fn post(port: u16, path: &str, key: &str, body: &str) -> Result<(u16, String)> {
    let connect = || TcpStream::connect(("127.0.0.1", port));
    eventually("the example listens", || async {
        Ok(connect().await.is_ok())
    })
    .await?;
    let mut stream = connect().await?;
    let request = format!(
        "POST {path} HTTP/1.0\r\nIdempotency-Key: {key}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(request.as_bytes()).await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let (head, body) = response
        .split_once("\r\n\r\n")
        .context("an HTTP response")?;
    Ok((
        head.split(' ').nth(1).context("a status")?.parse()?,
        body.to_owned(),
    ))
}

#[tokio::test]
async fn payments_replays_a_receipt_and_refuses_a_reused_key() -> Result<()> {
    let (db, port) = (Db::new().await?, free_port()?);
    let _example = start(
        env!("CARGO_BIN_EXE_example-payments"),
        &db.database.url(),
        "",
        port,
    )?;
    let pay = async |key, account, cents| {
        post(
            port,
            "/payments",
            key,
            &format!(r#"{{"account": "{account}", "cents": {cents}}}"#),
        )
        .await
    };
    for _ in 0..2 {
        assert_eq!(
            pay("1", "ada", 500).await?,
            (200, r#"{"number":1}"#.to_owned())
        );
    }
    assert_eq!(pay("1", "ada", 900).await?.0, 422);
    assert_eq!(pay("", "ada", 900).await?.0, 400);
    assert_eq!(
        pay("1", "bob", 500).await?,
        (200, r#"{"number":2}"#.to_owned())
    );
    assert_eq!(
        [
            db.count("payments").await?,
            db.count("oncebox.outbox").await?
        ],
        [2, 2]
    );
    Ok(())
}

/// These name their topics and groups, so they share a broker that nothing else uses.
#[tokio::test]
async fn products_notifications_and_orders_do_what_they_say() -> Result<()> {
    let kafka = Kafka::start().await?;
    for topic in [
        "product-created",
        "product-listed",
        "alerts",
        "order-placed",
    ] {
        kafka.create_topic(topic, 1, &[]).await?;
    }
    tokio::try_join!(products(&kafka), notifications(&kafka), orders(&kafka))?;
    Ok(())
}

async fn products(kafka: &Kafka) -> Result<()> {
    let db = Db::new().await?;
    let product = |id| {
        NewRecord::new(format!(r#"{{"id":{id},"title":"teapot"}}"#))
            .key("shop")
            .id(id)
    };
    kafka
        .produce("product-created", [1, 1, 2].map(product))
        .await?;
    let example = start(
        env!("CARGO_BIN_EXE_example-products"),
        &db.database.url(),
        &kafka.brokers(),
        0,
    )?;
    let _relay = Process::spawn("relay", db.cli(&["relay", "--brokers", &kafka.brokers()]))?;
    let listed = kafka.wait_for_records("product-listed", 2).await?;
    assert_eq!(
        listed
            .iter()
            .map(|record| record.key_text())
            .collect::<Vec<_>>(),
        ["1", "2"]
    );
    assert_eq!(db.count("products").await?, 2);
    interrupt(example).await
}

async fn notifications(kafka: &Kafka) -> Result<()> {
    let db = Db::new().await?;
    let first = UNIX_EPOCH.elapsed()?.as_millis() as i64 - 3_600_000;
    let alert = |minute: i64| {
        NewRecord::new(r#"{"user":"ada","kind":"disk"}"#)
            .key("ada")
            .timestamp(first + minute * 60_000)
    };
    kafka.produce("alerts", [0, 5, 29, 31].map(alert)).await?;
    let example = start(
        env!("CARGO_BIN_EXE_example-notifications"),
        &db.database.url(),
        &kafka.brokers(),
        0,
    )?;
    db.wait_for(1, "oncebox.inbox_offsets where next_offset = 4")
        .await?;
    let log = example.log();
    let sent: Vec<_> = log
        .lines()
        .filter(|line| line.starts_with(r#"sent "disk" to "ada""#))
        .collect();
    assert!(sent.len() == 2 && sent[0] != sent[1], "{log}");
    interrupt(example).await
}

async fn orders(kafka: &Kafka) -> Result<()> {
    let (database, port) = (Postgres::shared().await?.database().await?, free_port()?);
    let example = start(
        env!("CARGO_BIN_EXE_example-orders"),
        &database.url(),
        &kafka.brokers(),
        port,
    )?;
    for (id, status) in [(1, 201), (1, 200), (2, 201)] {
        assert_eq!(
            post(
                port,
                "/orders",
                "",
                &format!(r#"{{"id": {id}, "item": "teapot"}}"#)
            )
            .await?
            .0,
            status
        );
    }
    let placed = kafka.wait_for_records("order-placed", 2).await?;
    assert_eq!(
        placed
            .iter()
            .map(|record| record.key_text())
            .collect::<Vec<_>>(),
        ["1", "2"]
    );
    interrupt(example).await
}
