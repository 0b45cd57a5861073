//! Each fault of the proxy, as a Postgres client and its server see it.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Database, Mishap, Postgres, Proxy, contains, eventually};
use tokio::time::timeout;

const INSERT: &str = "insert into t default values";

async fn proxied_table() -> Result<(Database, Proxy, Database)> {
    let direct = Postgres::shared().await?.database().await?;
    let client = direct.connect().await?;
    client.batch_execute("create table t ()").await?;
    let proxy = Proxy::to(direct.port())?;
    let proxied = direct.via(proxy.port());
    Ok((direct, proxy, proxied))
}

async fn rows(database: &Database) -> Result<usize> {
    let client = database.connect().await?;
    Ok(client.query("select from t", &[]).await?.len())
}

#[tokio::test]
async fn a_lost_reply_hides_a_commit_and_a_lost_request_prevents_it() -> Result<()> {
    let (direct, proxy, proxied) = proxied_table().await?;
    for (mishap, expected_rows) in [(Mishap::LoseRequest, 0), (Mishap::LoseReply, 1)] {
        let mut client = proxied.connect().await?;
        let trigger = proxy.on_request(mishap, |chunk| contains(chunk, "commit"));
        let transaction = client.transaction().await?;
        transaction.batch_execute(INSERT).await?;
        assert!(!trigger.has_fired());

        assert!(transaction.commit().await.is_err());
        assert!(trigger.has_fired());
        assert_eq!(rows(&direct).await?, expected_rows);
    }
    Ok(())
}

#[tokio::test]
async fn a_delayed_request_arrives_after_its_client_has_gone() -> Result<()> {
    let (direct, proxy, proxied) = proxied_table().await?;
    let delay = Mishap::Delay(Duration::from_millis(300));
    let trigger = proxy.on_request(delay, |chunk| contains(chunk, INSERT));
    let (client, connection) = proxied.config().connect(tokio_postgres::NoTls).await?;
    tokio::select! {
        _ = async { tokio::join!(connection, client.batch_execute(INSERT)) } => unreachable!(),
        fired = trigger.fired() => fired?,
    }
    eventually("the row arrives", || async {
        Ok(rows(&direct).await? == 1)
    })
    .await
}

#[tokio::test]
async fn a_swallowed_connection_stays_silent_until_it_is_cut() -> Result<()> {
    let (direct, proxy, proxied) = proxied_table().await?;
    let client = proxied.connect().await?;

    proxy.swallow();
    let mut insert = std::pin::pin!(client.batch_execute(INSERT));
    assert!(timeout(Duration::from_secs(1), &mut insert).await.is_err());
    assert!(!client.is_closed());

    proxy.cut();
    assert!(insert.await.is_err());
    assert_eq!(rows(&direct).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_refusing_proxy_admits_clients_again_once_restored() -> Result<()> {
    let (_, proxy, proxied) = proxied_table().await?;
    proxy.refuse();
    assert!(proxied.connect().await.is_err());
    proxy.restore();
    assert_eq!(rows(&proxied).await?, 0);
    assert_eq!(proxy.connections_accepted(), 2);
    Ok(())
}
