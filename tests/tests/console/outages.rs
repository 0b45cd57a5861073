//! The console as a guest: with a server missing, with a table locked, and with many tabs.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Proxy, eventually, free_port};
use serde_json::{Value, json};

use crate::{rig::Rig, scene::Served, web::Web};

const BACKENDS: &str =
    "pg_stat_activity where datname = current_database() and application_name like 'oncebox%'";

#[tokio::test]
async fn without_kafka_the_rest_works() -> Result<()> {
    let rig = Rig::new().await?;
    let mut unconfigured = rig.command("console --listen 127.0.0.1:0 --allow-actions");
    unconfigured.env_remove("KAFKA_BROKERS");
    let mut down = rig.command("console --listen 127.0.0.1:0 --allow-actions");
    down.env("KAFKA_BROKERS", format!("127.0.0.1:{}", free_port()?));
    rig.sql("select oncebox.stage('orders', 'order-1', 'x')")
        .await?;
    for (command, finding) in [(unconfigured, "It has no Kafka"), (down, "start Kafka")] {
        rig.set_aside("billing", 1, "no").await?;
        let console = Served::by(command).await?;
        let web = Web::new(&console.url)?;
        for page in [
            "",
            "outbox",
            "consumers",
            "failures",
            "timers",
            "checks",
            "history",
        ] {
            web.get(page).await?.is(200, "<h1>");
        }
        let trace = web.get("trace?q=order-1").await?;
        trace.is(200, "only what Postgres knows");
        trace.is(200, "pending");
        web.shows("checks", finding).await?;
        let retried = web
            .post(
                "api/failed/retry",
                json!({ "consumer": "billing", "all": true }),
            )
            .await?;
        assert_eq!(retried.json()?["messages"], 1);
    }
    Ok(())
}

#[tokio::test]
async fn it_starts_without_postgres_says_so_and_finds_it_later() -> Result<()> {
    let rig = Rig::unmigrated().await?;
    let proxy = Proxy::to(rig.database.port())?;
    let far = rig.via(proxy.port()).await?;
    proxy.refuse();
    let console = far.console("").await?;
    let web = Web::new(&console.url)?;
    for page in ["overview", "timers", "history"] {
        web.get(page).await?.is(503, "Postgres is not answering");
    }
    web.get("api/status").await?.is(503, r#""kind":"postgres""#);
    proxy.restore();
    web.shows("overview", "oncebox migrate").await?;
    rig.oncebox("migrate").await?;
    web.shows("overview", "All is well.").await
}

#[tokio::test]
async fn a_locked_table_makes_figures_stale_and_collects_no_backends() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 1, "no").await?;
    let console = rig.console("").await?;
    let web = Web::new(&console.url)?;
    web.shows("outbox", "The outbox is empty.").await?;
    let blocker = rig.database.connect().await?;
    blocker
        .batch_execute("begin; lock oncebox.outbox_timer")
        .await?;
    for answer in try_join_all((0..30).map(|_| web.get("timers"))).await? {
        answer.is(503, "keeps trying");
    }
    assert!((1..=7).contains(&rig.rows(BACKENDS).await?));
    web.shows("outbox", "Stale: these figures are from").await?;
    blocker.batch_execute("rollback").await?;
    eventually("the figures are fresh", || async {
        Ok(!web
            .get("outbox")
            .await?
            .text
            .contains("these figures are from"))
    })
    .await?;
    web.get("timers").await?.is(200, "No timer waits.");
    Ok(())
}

#[tokio::test]
async fn many_tabs_share_one_sampler() -> Result<()> {
    let rig = Rig::new().await?;
    let (began, console) = (Instant::now(), rig.console("").await?);
    let web = Web::new(&console.url)?;
    let mut samples = Vec::new();
    while samples.len() < 3 {
        try_join_all(
            (0..40).map(|tab| web.get(["overview", "outbox", "consumers", "api/status"][tab % 4])),
        )
        .await?;
        samples = serde_json::from_value::<Vec<Value>>(web.get("api/samples").await?.json()?)?;
    }
    assert!(
        samples.len() as u64 <= began.elapsed().as_secs() / 2 + 1,
        "{samples:?}"
    );
    assert_eq!(rig.rows(BACKENDS).await?, 1);
    Ok(())
}
