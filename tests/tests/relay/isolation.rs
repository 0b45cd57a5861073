//! The relay and the command beside an application whose transactions are serializable.

use anyhow::Result;
use oncebox_harness::{Mishap, PgBouncer, Postgres, Proxy, contains};

use crate::rig::{Rig, staging};

async fn serializable_rig(postgres: &Postgres) -> Result<Rig<'static>> {
    let rig = Rig::on_postgres(postgres).await?;
    rig.sql(&format!(
        "create table price as select 1 as cents;
         alter database {} set default_transaction_isolation = serializable",
        rig.database.name()
    ))
    .await?;
    Ok(rig)
}

/// A serializable reader of the outbox would complete a chain: it comes before the writer, who
/// comes before the change of price.
#[tokio::test]
async fn publishing_aborts_no_serializable_writer() -> Result<()> {
    for pooled in [false, true] {
        let rig = serializable_rig(Postgres::shared().await?).await?;
        let topic = rig.kafka.topic(1).await?;
        let pooler = PgBouncer::start(&rig.database).await?;
        let port = if pooled {
            pooler.port()
        } else {
            rig.database.port()
        };
        let guest = rig.via(port).await?;
        let _relay = guest.leader("").await?;
        let (writer, pricer) = (rig.database.connect().await?, rig.database.connect().await?);

        writer.batch_execute("begin; table price").await?;
        pricer.batch_execute("update price set cents = 2").await?;
        rig.stage(&topic, 0..1).await?;
        rig.expect_once(&topic, 1).await?;
        writer.batch_execute(&staging(&topic, 1..2)).await?;
        writer.batch_execute("commit").await?;
        rig.expect_once(&topic, 2).await?;
    }
    Ok(())
}

/// Postgres keeps a serializable transaction's read locks while an older one is open.
#[tokio::test]
async fn no_command_reads_at_the_databases_default_level() -> Result<()> {
    // `check` fails on the shared server, which does not sync.
    let postgres = Postgres::builder().setting("fsync", "on").start().await?;
    let rig = serializable_rig(&postgres).await?;
    let (topic, copies) = (rig.kafka.topic(1).await?, rig.kafka.topic(1).await?);
    let older = rig.database.connect().await?;
    older.batch_execute("begin; select").await?;
    rig.sql("insert into oncebox.inbox values (now(), null, 'billing', 'id')")
        .await?;
    rig.stage(&topic, 0..3).await?;

    let relay = rig.leader("--keep-published 1h").await?;
    rig.expect_once(&topic, 3).await?;
    for command in [
        "migrate",
        "status",
        "check",
        &format!("audit --topic {topic}"),
        "pause",
        "resume",
        "prune",
        "failed list",
        "failed list --consumer billing",
    ] {
        rig.oncebox(command).await?;
    }
    relay.terminate().await?;
    let dedup = rig.command(&format!(
        "dedup --from {topic} --to {copies} --id header:id"
    ));
    let dedup = oncebox_harness::Process::spawn("dedup", dedup)?;
    rig.kafka.wait_for_records(&copies, 3).await?;
    dedup.terminate().await?;

    let read = "select array(select distinct relation::regclass::text from pg_locks where mode = 'SIReadLock'
        and database = (select oid from pg_database where datname = current_database()))";
    assert_eq!(rig.value::<Vec<String>>(read).await?, [""; 0]);
    Ok(())
}

/// Otherwise a relay that froze between two writes would keep the lease row locked.
#[tokio::test]
async fn a_statement_goes_out_in_one_write_with_its_begin_and_commit() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let proxy = Proxy::to(rig.database.port())?;
    let torn = proxy.on_request(Mishap::Delay(std::time::Duration::ZERO), |chunk| {
        contains(chunk, ".relay_") && !(contains(chunk, "begin ") && contains(chunk, "commit\0"))
    });
    rig.stage(&topic, 0..100).await?;
    let through_proxy = rig.via(proxy.port()).await?;
    let _relay = through_proxy.relay("--batch-events 2")?;
    rig.expect_once(&topic, 100).await?;
    assert!(!torn.has_fired());
    Ok(())
}

#[tokio::test]
async fn the_relay_lowers_a_longer_statement_timeout_and_keeps_a_shorter_one() -> Result<()> {
    for (of_role, expected) in [("0", "59s"), ("1d", "59s"), ("50s", "50s")] {
        let rig = Rig::new().await?;
        rig.sql(&format!(
            "alter database {} set statement_timeout = '{of_role}';
            create table seen (setting text);
            create function note() returns trigger language plpgsql as
                $$ begin insert into seen values (current_setting('statement_timeout')); return null; end $$;
            create trigger note after update on oncebox.relay_lease execute function note()",
            rig.database.name()
        ))
        .await?;
        let _relay = rig.leader("--timeout 60s").await?;
        let seen = "select array_agg(distinct setting) from seen";
        assert_eq!(rig.value::<Vec<String>>(seen).await?, [expected]);
    }
    Ok(())
}
