//! Postgres restarts, goes silent, turns read-only or loses replies.

use anyhow::Result;
use oncebox_harness::{Postgres, Proxy, contains, eventually};

use crate::rig::{BRISK, Rig, http_get};

#[tokio::test]
async fn r8_a_lost_reply_to_any_write_repeats_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(2).await?;
    let proxy = Proxy::to(rig.database.port())?;
    let through_proxy = rig.via(proxy.port()).await?;
    let _relay = through_proxy
        .leader(&format!("{BRISK} --batch-events 20"))
        .await?;
    let mut staged = 0;
    for statement in ["relay_claim", "relay_fetch", "relay_settle"] {
        // Armed by a fetch, so that it strikes amid a backlog and not on an empty poll.
        let mut busy = false;
        let trigger = proxy.lose_reply_to(move |chunk| {
            busy |= contains(chunk, "relay_fetch");
            busy && contains(chunk, statement)
        });
        let next = proxy.lose_reply_to(|chunk| contains(chunk, "relay_take"));
        rig.stage(&topic, staged..staged + 200).await?;
        staged += 200;
        trigger.fired().await?;
        next.fired().await?;
        rig.expect_once(&topic, staged).await?;
    }
    Ok(())
}

#[tokio::test]
async fn r9_the_relay_outlasts_a_crash_silence_and_a_read_only_server_and_says_so() -> Result<()> {
    let postgres = Postgres::start().await?;
    let mut rig = Rig::on_postgres(&postgres).await?;
    let topic = rig.kafka.topic(2).await?;
    let proxy = Proxy::to(postgres.port())?;
    let port = oncebox_harness::free_port()?;
    let flags = format!("--lease 1s --timeout 2s --batch-events 20 --listen 127.0.0.1:{port}");
    let relay = rig.via(proxy.port()).await?.relay(&flags)?;
    let health_is = async |status, text: &str| {
        let check = || async {
            http_get(port, "/health")
                .await
                .map(|reply| reply.0 == status && reply.1.contains(text))
        };
        eventually(&format!("health is {status} with {text:?}"), check).await
    };

    rig.stage(&topic, 0..1000).await?;
    rig.kafka.wait_for_records(&topic, 1).await?;
    postgres.crash().await?;
    health_is(503, "no progress").await?;
    postgres.restart().await?;
    rig.client = rig.database.connect().await?;
    rig.expect_once(&topic, 1000).await?;
    health_is(200, "leading").await?;

    proxy.swallow();
    rig.stage(&topic, 1000..1100).await?;
    health_is(503, "did not answer").await?;
    proxy.restore();
    rig.expect_once(&topic, 1100).await?;

    rig.sql("set default_transaction_read_only = off").await?;
    postgres.set("default_transaction_read_only", "on").await?;
    health_is(503, "read-only").await?;
    rig.stage(&topic, 1100..1200).await?;
    postgres.set("default_transaction_read_only", "off").await?;
    rig.expect_once(&topic, 1200).await?;
    health_is(200, "leading").await?;
    assert_eq!(relay.exit_status(), None);
    Ok(())
}

#[tokio::test]
async fn the_relay_commits_durably_where_the_default_does_not() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    rig.sql(&format!(
        "alter database {} set synchronous_commit = off;
        create table seen (setting text);
        create function note() returns trigger language plpgsql as
            $$ begin insert into seen values (current_setting('synchronous_commit')); return null; end $$;
        create constraint trigger at_commit after update on oncebox.relay_lease initially deferred
            for each row execute function note()",
        rig.database.name()
    ))
    .await?;
    rig.stage(&topic, 0..1).await?;
    let _relay = rig.relay("")?;
    rig.expect_once(&topic, 1).await?;
    rig.oncebox("pause").await?;
    assert_eq!(
        rig.value::<Vec<String>>("select array_agg(distinct setting) from seen")
            .await?,
        ["on"]
    );
    Ok(())
}

#[tokio::test]
async fn a_publication_of_all_tables_does_not_break_deletes() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let keyless = "select count(*) from pg_class c where relnamespace = 'oncebox'::regnamespace and relkind = 'r'
        and not exists (select from pg_index where indrelid = c.oid and indisprimary)";
    assert_eq!(rig.value::<i64>(keyless).await?, 0);
    rig.sql("create publication everything for all tables")
        .await?;
    rig.stage(&topic, 0..10).await?;
    let _relay = rig.relay("")?;
    rig.expect_once(&topic, 10).await
}
