//! Messages that share a transaction see nothing of each other's state.

use anyhow::Result;
use oncebox_harness::unique_name;
use oncebox_inbox::{Consumer, Inbox};

use crate::world::{Running, World, numbered, record};

const SEEN: &str = "
    create table seen (n serial, tx xid8 default pg_current_xact_id(), state text);
    grant all on seen, seen_n_seq to public";

/// Runs `consumer` over what the topic holds. Returns what it saw, and the most in one transaction.
async fn run(world: &World<'_>, consumer: Consumer, messages: i64) -> Result<(Vec<String>, i64)> {
    let consumer = Running::start(consumer);
    world.wait_for_commit(messages).await?;
    consumer.stop().await?;
    let client = world.db.database.connect().await?;
    let rows = client
        .query("select state from seen order by n", &[])
        .await?;
    let most = "select max(n) from (select count(*) from seen group by tx) as sizes (n)";
    Ok((
        rows.iter().map(|row| row.get(0)).collect(),
        world.db.number(most).await?,
    ))
}

/// Each payload is SQL.
async fn run_scripts(
    world: &World<'_>,
    inbox: Inbox,
    scripts: Vec<String>,
) -> Result<(Vec<String>, i64)> {
    let count = scripts.len() as i64;
    let records = scripts
        .iter()
        .zip(0..)
        .map(|(sql, n)| record("k", format!("{sql} -- {n}")));
    world.produce(records).await?;
    let builder = world.consumer_on(inbox).share_transactions(1000);
    let consumer = builder.build(async |tx, message| {
        let sql = str::from_utf8(message.payload().unwrap_or_default())?;
        Ok(tx.batch_execute(sql).await?)
    });
    run(world, consumer?, count).await
}

async fn world() -> Result<World<'static>> {
    let world = World::new(1).await?;
    world.db.execute(SEEN).await?;
    Ok(world)
}

const LOOK: &str = "
    insert into public.seen (state) select concat_ws(' ', current_user = session_user,
        nullif(current_setting('app.tenant', true), ''), nullif(current_setting('app.region', true), ''),
        current_setting('search_path'), current_setting('statement_timeout'), current_setting('synchronous_commit'));";

fn meddle(role: &str) -> String {
    format!(
        "set local app.tenant = 'acme'; set local app.region = 'us'; set local search_path = acme;
         set local statement_timeout = 0; set local role {role}"
    )
}

#[tokio::test]
async fn settings_and_roles_end_with_their_message_and_the_sessions_own_stay() -> Result<()> {
    let (world, role) = (world().await?, unique_name("tenant"));
    let view = "create view region as select current_setting('app.region')";
    world
        .db
        .execute(&format!("create role {role}; {view}"))
        .await?;
    let pool = world.db.database.pool(1);
    let session =
        "set app.region = 'eu'; select set_config('search_path', 'shop, public', false); set statement_timeout = '1h';
        set synchronous_commit = off; set quote_all_identifiers = on";
    pool.get().await?.batch_execute(session).await?;

    let scripts = vec![format!("{LOOK} {}", meddle(&role)); 200];
    let inbox = Inbox::new(pool.clone(), &world.db.name);
    let (seen, most) = run_scripts(&world, inbox, scripts).await?;
    assert_eq!(seen, ["t eu shop, public 30s on"; 200]);
    assert!((2..64).contains(&most), "{most} in one transaction");

    let client = pool.get().await?;
    let after = client
        .query_one(&LOOK.replace(';', " returning state"), &[])
        .await?;
    assert_eq!(after.get::<_, &str>(0), "t eu shop, public 1h off");
    Ok(())
}

#[tokio::test]
async fn the_same_holds_on_sqlx() -> Result<()> {
    let (world, role) = (world().await?, unique_name("tenant"));
    world.db.execute(&format!("create role {role}")).await?;
    world.produce(numbered(1, 0..200)).await?;
    let pool = sqlx::PgPool::connect(&world.db.database.url()).await?;
    let path: String = sqlx::query_scalar("show search_path")
        .fetch_one(&pool)
        .await?;
    let builder = world.consumer_on(Inbox::new(pool, &world.db.name));
    let consumer = builder.share_transactions(100).build(async move |tx, _| {
        let script = sqlx::AssertSqlSafe(format!("{LOOK} {}", meddle(&role)));
        sqlx::Executor::execute(&mut **tx, script).await?;
        Ok(())
    });
    let (seen, most) = run(&world, consumer?, 200).await?;
    assert_eq!(seen, vec![format!("t {path} 30s on"); 200]);
    assert!(most > 1);
    Ok(())
}

#[tokio::test]
async fn a_deferred_trigger_runs_under_its_own_messages_tenant_and_blames_that_message()
-> Result<()> {
    let world = world().await?;
    let trigger = "
        create function audit() returns trigger language plpgsql as $$ begin
            insert into seen (state) values (current_setting('app.tenant') || ' ' || 100 / (100 - length(new.key)));
            return null;
        end $$;
        create constraint trigger audit after insert on effects initially deferred for each row execute function audit()";
    world.db.execute(trigger).await?;
    let script = |n| {
        format!(
            "insert into effects (key) values (repeat('x', {n})::bytea); set local app.tenant = '{n}'"
        )
    };
    let (seen, most) =
        run_scripts(&world, world.db.inbox(), (1..=102).map(script).collect()).await?;
    let expected: Vec<_> = (1..100)
        .map(|n| format!("{n} {}", 100 / (100 - n)))
        .collect();
    assert_eq!(seen, expected);
    assert!(most > 1);
    let failed = world.db.failed().await?;
    assert_eq!((failed[0].message.offset(), failed[0].waiting), (99, 2));
    Ok(())
}

#[tokio::test]
async fn a_constraint_that_could_be_deferred_is_still_checked_at_once() -> Result<()> {
    let world = world().await?;
    world
        .db
        .execute("create table once (n int unique deferrable); insert into once values (1)")
        .await?;
    let script = "do $$ begin insert into once values (1);
        exception when unique_violation then insert into seen (state) values ('caught'); end $$";
    let (seen, most) = run_scripts(&world, world.db.inbox(), vec![script.into(); 100]).await?;
    assert_eq!((seen, most > 1), (vec!["caught".to_owned(); 100], true));
    Ok(())
}

#[tokio::test]
async fn a_temporary_table_is_empty_for_each_message() -> Result<()> {
    for ending in ["delete rows", "drop"] {
        let world = world().await?;
        let script = format!(
            "create temp table if not exists scratch (n int) on commit {ending};
             insert into scratch values (1); insert into seen (state) select count(*) from scratch"
        );
        let (seen, _) = run_scripts(&world, world.db.inbox(), vec![script; 50]).await?;
        assert_eq!(seen, ["1"; 50]);
    }
    Ok(())
}
