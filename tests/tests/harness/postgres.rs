//! Crashes, replicas and the pooler.

use anyhow::Result;
use oncebox_harness::{Database, PgBouncer, Postgres, Replication, run};

async fn rows(database: &Database) -> Result<String> {
    run(database.psql()?.args(["-c", "select count(*) from t"])).await
}

#[tokio::test]
async fn a_crashed_server_recovers_its_commits_on_the_same_port() -> Result<()> {
    let postgres = Postgres::start().await?;
    let database = postgres.database().await?;
    let client = database.connect().await?;
    client.batch_execute("create table t as select 1").await?;

    postgres.crash().await?;
    assert!(client.batch_execute("select").await.is_err());
    assert!(database.connect().await.is_err());

    postgres.restart().await?;
    assert!(postgres.log()?.contains("automatic recovery in progress"));
    assert_eq!(rows(&database).await?, "1\n");
    Ok(())
}

#[tokio::test]
async fn the_pooler_follows_a_failover_to_a_replica_that_lacks_a_commit() -> Result<()> {
    let primary = Postgres::start().await?;
    let database = primary.database().await?;
    let replica = primary.replica(Replication::Asynchronous).await?;
    let pgbouncer = PgBouncer::start(&database).await?;
    let pooled = database.via(pgbouncer.port());
    let client = pooled.connect().await?;
    client.batch_execute("create table t as select 1").await?;
    replica.catch_up_with(&primary).await?;
    replica.stop().await?;
    client.batch_execute("insert into t values (2)").await?;
    assert_eq!(rows(&pooled).await?, "2\n");

    primary.crash().await?;
    replica.restart().await?;
    replica.promote().await?;
    pgbouncer.retarget(replica.port()).await?;

    assert_eq!(rows(&pooled).await?, "1\n");
    client.batch_execute("insert into t values (3)").await?;
    Ok(())
}

#[tokio::test]
async fn a_commit_waits_for_a_synchronous_replica() -> Result<()> {
    let primary = Postgres::start().await?;
    let replica = primary.replica(Replication::Synchronous).await?;
    replica.stop().await?;

    let (writer, observer) = (primary.connect().await?, primary.connect().await?);
    let commit = tokio::spawn(async move { writer.batch_execute("create table t ()").await });
    oncebox_harness::eventually("the commit waits", || async {
        let waiting = "select from pg_stat_activity where wait_event = 'SyncRep'";
        Ok(!observer.query(waiting, &[]).await?.is_empty())
    })
    .await?;

    replica.restart().await?;
    Ok(commit.await??)
}
