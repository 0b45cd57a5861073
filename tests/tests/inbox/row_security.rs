//! Row-level security on our tables, which hides rows without an error.

use std::time::Duration;

use anyhow::Result;
use oncebox_harness::{Database, run, unique_name};
use oncebox_inbox::{Inbox, Message, Outcome, Schema, Selection};
use oncebox_migrations::Access;

use crate::{
    script,
    world::{Db, Running, World, record, without_kafka},
};

const CAUSE: &str = "row-level security";

/// A login that may do all that a service and an operator do.
async fn login(db: &Db) -> Result<(String, Database)> {
    let role = unique_name("secured");
    let mut sql = format!(
        "create role {role} login password 'secret'; grant all on effects, mended, tries to {role};"
    );
    for access in [Access::Inbox, Access::Outbox, Access::Operator] {
        sql += &oncebox_migrations::grants(&Schema::default(), access, &role)?;
    }
    db.execute(&sql).await?;
    Ok((role.clone(), db.database.as_user(&role, "secret")))
}

async fn secure(db: &Db, table: &str, policies: &[&str]) -> Result<()> {
    let mut sql = format!("alter table oncebox.{table} enable row level security;");
    for policy in policies {
        sql += &format!(
            "create policy {} on oncebox.{table} {policy};",
            unique_name("p")
        );
    }
    db.execute(&sql).await
}

async fn open(db: &Db, table: &str) -> Result<()> {
    db.execute(&format!(
        "alter table oncebox.{table} disable row level security"
    ))
    .await
}

#[track_caller]
fn names_the_cause<T: std::fmt::Debug>(result: Result<T, impl Into<anyhow::Error>>) {
    let error = format!("{:#}", result.map_err(Into::into).unwrap_err());
    assert!(error.contains(CAUSE), "{error}");
}

#[tokio::test]
async fn a_hidden_row_is_taken_for_neither_a_duplicate_nor_a_free_key() -> Result<()> {
    let db = Db::new().await?;
    let inbox = Inbox::new(login(&db).await?.1.pool(2), &db.name);
    let builder = without_kafka(inbox.clone()).window(Duration::from_millis(1));
    let consumer = builder.build_at_most_once(async |message| match message.header("id") {
        Some(b"bad") => Err(oncebox_inbox::Failure::reject("no")),
        _ => Ok(()),
    })?;
    let message = |key: &str, id: &str| Message::new("t", "").with_key(key).with_header("id", id);
    consumer.deliver(message("held", "bad")).await.unwrap_err();
    consumer.deliver(message("free", "good")).await?;

    let writes_only = [
        "for insert with check (true)",
        "for update using (true)",
        "for delete using (true)",
    ];
    secure(&db, "inbox_set_aside", &writes_only).await?;
    secure(
        &db,
        "inbox_set_aside",
        &["for select using (key <> 'held' or state <> 'failed')"],
    )
    .await?;
    names_the_cause(consumer.deliver(message("held", "later")).await);
    names_the_cause(inbox.retry(&Selection::all()).await);
    names_the_cause(inbox.discard(&Selection::all(), "why").await);
    open(&db, "inbox_set_aside").await?;

    secure(
        &db,
        "inbox",
        &["for select using (true)", "for insert with check (true)"],
    )
    .await?;
    names_the_cause(consumer.deliver(message("free", "good")).await);
    names_the_cause(inbox.process("new", async |_| Ok(())).await);
    names_the_cause(inbox.prune().await);

    // A policy that lets everything through is no obstacle.
    secure(&db, "inbox", &["using (true)"]).await?;
    assert_eq!(
        consumer.deliver(message("free", "good")).await?,
        Outcome::Processed(())
    );
    inbox.prune().await?;
    secure(&db, "clock_skip", &[]).await?;
    names_the_cause(inbox.prune().await);
    Ok(())
}

#[tokio::test]
async fn a_consumer_waits_and_blames_no_message() -> Result<()> {
    let world = World::new(1).await?;
    let inbox = Inbox::new(login(&world.db).await?.1.pool(4), &world.db.name);
    let consumer = Running::start(world.consumer_on(inbox).build(script::handle)?);
    world.produce([record("k", 0)]).await?;
    world.wait_for_commit(1).await?;

    secure(&world.db, "inbox_offsets", &["for select using (true)"]).await?;
    world.produce([record("k", 1)]).await?;
    let reported = format!("oncebox.inbox_instance where reason like '%{CAUSE}%'");
    world.db.wait_for(1, &reported).await?;
    open(&world.db, "inbox_offsets").await?;
    world.wait_for_commit(2).await?;
    assert_eq!(world.db.values("k").await?, ["0", "1"]);
    consumer.stop().await
}

#[tokio::test]
async fn commands_and_timers_fail_and_check_names_the_cause() -> Result<()> {
    let db = Db::new().await?;
    let (role, database) = login(&db).await?;
    let schedule = "select oncebox.schedule('t', 'k', 'v', now() + interval '1 day', name => 'n', keep_first => true)";
    db.execute(schedule).await?;
    let as_role = |arguments: &str| {
        let mut command = db.cli(&arguments.split(' ').collect::<Vec<_>>());
        command.env("DATABASE_URL", database.url());
        run(command)
    };
    // The shared server has `fsync` off, so every check fails for that.
    let verdict = |output: Result<String>| {
        let output = output.unwrap_err().to_string();
        let line = output.lines().find(|line| line.contains("row security"));
        line.unwrap_or(&output).to_lowercase()
    };
    let check = ["check", "--access", "operator", "--role", &role];
    assert!(verdict(as_role("check --access operator").await).starts_with("ok"));

    secure(
        &db,
        "outbox_timer",
        &[
            "for insert with check (true)",
            "for select using (name is null or xid = pg_current_xact_id())",
        ],
    )
    .await?;
    let client = database.connect().await?;
    client
        .batch_execute("set statement_timeout = '20s'")
        .await?;
    names_the_cause(client.batch_execute("select oncebox.cancel('n')").await);
    names_the_cause(client.batch_execute(schedule).await);
    names_the_cause(as_role("timers cancel n").await);
    open(&db, "outbox_timer").await?;

    secure(&db, "relay_lease", &["for select using (true)"]).await?;
    for command in ["pause", "status"] {
        names_the_cause(as_role(command).await);
    }
    for (output, weight) in [
        (as_role("check --access operator").await, "fail"),
        (run(db.cli(&check)).await, "fail"),
        (run(db.cli(&check[..3])).await, "warn"),
    ] {
        let (line, cause) = (
            verdict(output).replace('"', ""),
            format!("oncebox.relay_lease from the role {role}"),
        );
        assert!(
            line.starts_with(weight) && line.contains(cause.as_str()),
            "{line}"
        );
    }
    Ok(())
}
