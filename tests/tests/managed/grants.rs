//! Every job, under a role that has only the printed grants, in a schema that gives PUBLIC nothing.

use std::{process::Command, time::Duration};

use anyhow::Result;
use oncebox_harness::{
    Database, Kafka, NewRecord, Postgres, Process, run, scratch_folder, unique_name,
};
use oncebox_inbox::{Inbox, Selection};
use oncebox_outbox::{Event, Outbox};

use crate::{
    restricted_postgres::{
        Logins, command, exercise, process_on_every_driver, stage_on_every_driver,
    },
    rig::{Rig, oncebox},
    route::assert_checks_pass,
};

const PASSWORD: &str = "secret";
const NOTHING_FOR_PUBLIC: &str = "
    revoke all on all functions in schema oncebox from public;
    revoke all on all tables in schema oncebox from public;
    revoke all on all sequences in schema oncebox from public";

async fn migrated() -> Result<Database> {
    let database = Postgres::shared().await?.database().await?;
    command(&database, &["migrate"]).await?;
    Ok(database)
}

async fn restored_without_privileges() -> Result<Database> {
    let (folder, database) = (scratch_folder("grants")?, migrated().await?);
    let dump = folder.path().join("dump.sql");
    run(database
        .pg_dump()?
        .arg("--no-privileges")
        .arg("-f")
        .arg(&dump))
    .await?;
    let restored = Postgres::shared().await?.database().await?;
    run(restored.psql()?.arg("-f").arg(&dump)).await?;
    Ok(restored)
}

async fn with_printed_grants(owner: Database) -> Result<Logins> {
    let client = owner.connect().await?;
    client.batch_execute(NOTHING_FOR_PUBLIC).await?;
    let login = async |access: &str| {
        let role = unique_name("role");
        let grants = run(oncebox(&[
            "sql", "--grants", "--access", access, "--role", &role,
        ]))
        .await?;
        client
            .batch_execute(&format!(
                "create role {role} login password '{PASSWORD}'; {grants}"
            ))
            .await?;
        anyhow::Ok(owner.as_user(&role, PASSWORD))
    };
    Ok(Logins {
        outbox: login("outbox").await?,
        inbox: login("inbox").await?,
        service: login("inbox,outbox").await?,
        relay: login("relay").await?,
        operator: login("operator").await?,
        owner,
    })
}

#[tokio::test]
async fn s4_the_printed_grants_are_enough() -> Result<()> {
    exercise(&with_printed_grants(migrated().await?).await?).await
}

#[tokio::test]
async fn s4_they_are_enough_after_a_restore_without_privileges() -> Result<()> {
    exercise(&with_printed_grants(restored_without_privileges().await?).await?).await
}

#[tokio::test]
async fn s4_they_are_enough_for_timers() -> Result<()> {
    let logins = with_printed_grants(migrated().await?).await?;
    let operator = Rig::connect(logins.operator, Kafka::shared().await?).await?;
    let topic = operator.kafka.topic(1).await?;
    let (outbox, mut client) = (Outbox::new(), logins.outbox.connect().await?);
    let tx = client.transaction().await?;
    let timer = Event::new(&topic, "rust").after(Duration::from_secs(3600));
    outbox.schedule(&tx, timer.name("rust")).await?;
    assert!(outbox.scheduled(&tx, "rust").await?.is_some());
    assert!(outbox.cancel(&tx, "rust").await?);
    tx.batch_execute(&format!(
        "select oncebox.schedule('{topic}', 'k', 'due', now()),
            oncebox.schedule('{topic}', 'k', 'a'::bytea, '2999-01-01', name => 'a'),
            oncebox.schedule('{topic}', 'k', 2, '2999-01-01', name => 'b'),
            oncebox.schedule('{topic}', 'k', 'c', '2999-01-01', name => 'c');
         select oncebox.cancel('c')"
    ))
    .await?;
    tx.commit().await?;
    for action in ["list", "show a", "fire a", "cancel b"] {
        operator.oncebox(&format!("timers {action}")).await?;
    }
    let relay = operator.at(logins.relay).await?.relay("")?;
    assert_eq!(operator.published(&topic, 2).await?.len(), 2);
    assert_eq!(operator.count("outbox_timer").await?, 0);
    assert!(!relay.log().contains("permission denied"));
    Ok(())
}

#[tokio::test]
async fn s4_they_are_enough_for_every_repair_of_an_inbox() -> Result<()> {
    let logins = with_printed_grants(migrated().await?).await?;
    let owner = Rig::connect(logins.owner, Kafka::shared().await?).await?;
    let (operator, kafka) = (owner.at(logins.operator).await?, owner.kafka);
    // It also names the consumer.
    let topic = kafka.topic(1).await?;
    owner
        .sql(&format!(
            "create table effects (key bytea, value bytea); create table mended (); create sequence tries;
             grant all on effects, mended, tries to public;
             insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset)
             select '{topic}', 'other', n, gen_random_uuid(), cause, 0
             from unnest('{{deleted,corrupt,corrupt}}'::text[]) with ordinality as given (cause, n);
             insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset) values ('{topic}', 'other', 0, 0)"
        ))
        .await?;
    let claim = "select oncebox.claim('sql', 'id')";
    logins.inbox.connect().await?.batch_execute(claim).await?;
    let rejected = |key| NewRecord::new(key).key(key).id(key).header("do", "reject");
    let keys = ["a", "b", "c", "d", "e", "f"];
    kafka.produce(&topic, keys.map(rejected)).await?;
    let mut consumer = Command::new(env!("CARGO_BIN_EXE_inbox-service"));
    consumer.args([&logins.inbox.url(), &kafka.brokers(), &topic, &topic]);
    let consumer = Process::spawn("consumer", consumer)?;
    let set_aside = |count| format!("count(*) = {count} from oncebox.inbox_set_aside");
    owner.until(&set_aside(6)).await?;
    owner.sql("insert into mended default values").await?;

    let inbox = Inbox::new(logins.inbox.pool(1), &topic);
    let key = |key| Selection::all().key(key);
    assert_eq!(inbox.failed(&Selection::all(), 10).await?.len(), 6);
    assert_eq!(inbox.retry(&key("a")).await?, 1);
    assert_eq!(inbox.discard(&key("b"), "unwanted").await?, 1);
    assert_eq!(inbox.retry(&key("c")).await?, 1);
    let first = "select seq from oncebox.inbox_set_aside where key = 'd'";
    let seq: i64 = owner.value(first).await?;
    for action in [
        "list --by-cause".into(),
        format!("show {seq}"),
        format!("discard {seq} --reason unwanted"),
        format!("retry --topic {topic}"),
        "list --discarded".into(),
    ] {
        let action = format!("failed {action} --consumer {topic}");
        operator.oncebox(&action).await?;
    }
    owner.until(&set_aside(0)).await?;
    assert!(consumer.terminate().await?.success());
    assert!(!consumer.log().contains("permission denied"));

    let reprocess = format!("reprocess --consumer {topic}");
    for action in [
        "gaps list",
        "gaps ack 1 --reason known",
        "gaps retry 2",
        "gaps skip 3 --reason lost",
        "consumers",
        "prune",
        &format!("prune --consumer {topic} --forget-topic other"),
        &format!("{reprocess} --all --dry-run"),
        &format!("{reprocess} --all"),
    ] {
        operator.oncebox(action).await?;
    }
    let rerun = "select id::text from oncebox.inbox_rerun";
    let rerun: String = owner.value(rerun).await?;
    let cancel = format!("{reprocess} --cancel {rerun}");
    operator.oncebox(&cancel).await?;
    assert_checks_pass(&mut operator.command("check --access operator")).await
}

/// This covers the branches that no test takes.
#[tokio::test]
async fn s4_a_job_may_call_whatever_its_functions_call() -> Result<()> {
    let logins = with_printed_grants(migrated().await?).await?;
    let forbidden = r#"
        select array(
            select format('%s calls %s', caller.proname, callee.proname)
            from pg_proc caller join pg_proc callee using (pronamespace)
            where pronamespace = 'oncebox'::regnamespace and strpos(caller.prosrc, '".' || callee.proname || '(') > 0
                and not caller.prosecdef and has_function_privilege(caller.oid, 'execute')
                and not has_function_privilege(callee.oid, 'execute'))"#;
    for login in [logins.outbox, logins.inbox, logins.relay, logins.operator] {
        let row = login.connect().await?.query_one(forbidden, &[]).await?;
        assert_eq!(row.get::<_, Vec<&str>>(0), [""; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn s4_check_names_each_kind_of_right_that_is_missing() -> Result<()> {
    let logins = with_printed_grants(migrated().await?).await?;
    let owner = Rig::connect(logins.owner, Kafka::shared().await?).await?;
    let inbox = owner.at(logins.inbox).await?;
    let role: String = inbox.value("select current_user::text").await?;
    owner
        .sql(&format!(
            "revoke usage on schema oncebox from {role};
             revoke delete on oncebox.inbox_offsets from {role};
             revoke update on oncebox.clock_seen from {role};
             revoke execute on function oncebox.history_begin from {role}"
        ))
        .await?;
    let check = format!("check --access inbox --role {role}");
    let check = Process::spawn("check", owner.command(&check))?.quiet();
    assert!(!check.wait().await?.success());
    let lacks = "lacks usage on schema oncebox, delete on inbox_offsets, update on clock_seen, \
                 execute on history_begin():";
    assert!(check.log().contains(lacks), "{}", check.log());
    Ok(())
}

#[tokio::test]
async fn s4_a_missing_grant_is_named() -> Result<()> {
    let logins = with_printed_grants(migrated().await?).await?;
    let assert_names = |error: String, table: &str| {
        let named = error.contains("permission denied") && error.contains(table);
        assert!(named && error.contains("sql --grants"), "{error}");
    };
    let staged = stage_on_every_driver(&logins.inbox, "topic").await;
    assert_names(staged.unwrap_err().to_string(), "outbox");
    let processed = process_on_every_driver(&logins.outbox).await;
    assert_names(processed.unwrap_err().to_string(), "inbox");
    let paused = command(&logins.service, &["pause"]).await;
    assert_names(paused.unwrap_err().to_string(), "relay_");

    let mut relay = oncebox(&["relay", "--brokers", &Kafka::shared().await?.brokers()]);
    let relay = Process::spawn("relay", relay.env("DATABASE_URL", logins.outbox.url()))?;
    relay.wait_for_log("sql --grants").await?;
    assert_names(relay.log(), "relay_");
    Ok(())
}
