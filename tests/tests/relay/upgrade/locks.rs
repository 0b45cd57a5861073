//! How the migration gets its table locks.

use std::{cell::Cell, time::Duration};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::Released;

#[tokio::test]
async fn all_locks_that_stop_a_writer_are_taken_first_and_no_table_is_rewritten() -> Result<()> {
    let rig = Released::load(1).await?.rig;
    let script = rig.oncebox("sql --from 1").await?;
    let (first_step, rest) = script.split_at(script.find("end $$;").unwrap() + "end $$;".len());
    let locked = "select array(
        select distinct relname::text from pg_locks join before on before.oid = relation
        where pid = pg_backend_pid()
          and mode not in ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock') order by 1)";
    rig.sql(&format!(
        "create table before as
         select oid, relname, relfilenode from pg_class where relnamespace = 'oncebox'::regnamespace;
         begin; set local lock_timeout = '77s'; {first_step}"
    ))
    .await?;
    let first: Vec<String> = rig.value(locked).await?;
    assert_eq!(rig.value::<String>("show lock_timeout").await?, "77s");
    rig.sql(rest).await?;
    assert_eq!(rig.value::<Vec<String>>(locked).await?, first);
    assert!(first.contains(&"inbox".into()) && !first.contains(&"outbox".into()));
    let rewritten = "select count(*) from before join pg_class as after using (oid)
                     where after.relfilenode <> before.relfilenode";
    assert_eq!(rig.value::<i64>(rewritten).await?, 0);
    Ok(())
}

#[tokio::test]
async fn it_gets_past_slow_handlers_that_always_overlap() -> Result<()> {
    let old = Released::load(1).await?;
    let done = Cell::new(false);
    let handle = async |worker: u64| {
        let client = old.login("service").connect().await?;
        tokio::time::sleep(Duration::from_millis(worker * 100)).await;
        while !done.get() {
            let slow = "select from oncebox.inbox; select pg_sleep(0.4)";
            client.batch_execute(slow).await?;
        }
        anyhow::Ok(())
    };
    let migrate = async {
        let busy = "count(*) = 4 from pg_stat_activity
                    where datname = current_database() and wait_event = 'PgSleep'";
        old.rig.until(busy).await?;
        let output = old.rig.oncebox("migrate").await;
        done.set(true);
        output
    };
    let (_, output) = tokio::try_join!(try_join_all((0..4).map(handle)), migrate)?;
    assert!(output.contains("to version 3"), "{output}");
    Ok(())
}

#[tokio::test]
async fn in_the_end_it_names_the_transaction_that_is_in_its_way() -> Result<()> {
    let old = Released::load(1).await?;
    let holder = old.rig_of("service").await?;
    holder
        .sql("begin; select from oncebox.inbox_offsets")
        .await?;
    let pid: i32 = holder.value("select pg_backend_pid()").await?;
    let script = old.rig.oncebox("sql --from 1").await?;
    let impatient = script.replace("interval := '60 s'", "interval := '1 s'");
    let error = format!("{:#}", old.rig.sql(&impatient).await.unwrap_err());
    let named = error.contains("inbox_offsets") && error.contains(&format!("backend {pid}"));
    assert!(named, "{error}");
    Ok(())
}

#[tokio::test]
async fn it_waits_for_no_table_that_it_does_not_change() -> Result<()> {
    let rig = Released::load(2).await?.rig;
    // As `vacuum full` does.
    let holder = rig.database.connect().await?;
    let lock = "begin; lock table oncebox.outbox, oncebox.outbox_held_event";
    holder.batch_execute(lock).await?;
    assert!(rig.oncebox("migrate").await?.contains("to version 3"));
    Ok(())
}
