//! What a statement reads follows from its own work, not from what has piled up or from the dead
//! rows that an old snapshot keeps.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use oncebox_harness::eventually;
use oncebox_inbox::Selection;
use tokio_postgres::Client;

use crate::world::{Db, World, record};

const BUFFERS: &str = "
    select sum(pg_stat_get_xact_blocks_fetched(oid))::bigint from pg_class
    where relnamespace = 'oncebox'::regnamespace and relkind in ('r', 'i')";

/// The buffers of our tables and indexes that `statement` reads.
async fn cost(db: &Db, statement: &str) -> Result<i64> {
    let client = db.database.connect().await?;
    client.batch_execute("begin").await?;
    client.batch_execute(&named(db, statement)).await?;
    let buffers = client.query_one(BUFFERS, &[]).await?.get(0);
    client.batch_execute("commit").await?;
    Ok(buffers)
}

/// On a connection of its own, whose counts Postgres publishes when it ends.
async fn run(db: &Db, sql: &str) -> Result<()> {
    let client = db.database.connect().await?;
    Ok(client.batch_execute(&named(db, sql)).await?)
}

fn named(db: &Db, sql: &str) -> String {
    sql.replace("{me}", &format!("'{}'", db.name))
}

/// As `pg_dump` does.
async fn hold_snapshot(db: &Db) -> Result<Client> {
    let client = db.database.connect().await?;
    let begin = "set application_name = 'dump'; begin isolation level repeatable read; select 1";
    client.batch_execute(begin).await?;
    Ok(client)
}

/// One of Postgres's counters, once the backends that add to it have ended.
async fn counted(db: &Db, sql: &str) -> Result<i64> {
    let others = "pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()
        and backend_type = 'client backend' and application_name <> 'dump'";
    eventually("the backends end", || async {
        Ok(db.count(others).await? == 0)
    })
    .await?;
    db.number(sql).await
}

/// Sets a message aside for each of the keys `1`, `2`…
fn set_aside(keys: u32, state: &str) -> String {
    format!(
        "insert into oncebox.inbox_set_aside
            (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, key, headers)
        select {{me}}, '{state}' || key, key, true, '{state}', 0, 't', 0, n, key, ''
        from generate_series(1, {keys}) n, convert_to(n::text, 'UTF8') key;"
    )
}

const SEARCH: &str = "select oncebox.inbox_runnable_lanes({me}, '{t}', '{0}', 256, '', true)";

async fn runnable(db: &Db) -> Result<Vec<String>> {
    let client = db.database.connect().await?;
    let rows = client.query(&named(db, SEARCH), &[]).await?;
    let lanes = rows.iter().map(|row| String::from_utf8(row.get(0)));
    Ok(lanes.collect::<Result<_, _>>()?)
}

#[tokio::test]
async fn claims_and_searches_do_not_read_the_reruns_that_a_snapshot_keeps() -> Result<()> {
    let db = Db::new().await?;
    let _snapshot = hold_snapshot(&db).await?;
    run(&db, &set_aside(30_000, "waiting")).await?;
    assert_eq!(runnable(&db).await?.len(), 256);
    run(&db, "delete from oncebox.inbox_set_aside").await?;
    assert_eq!(runnable(&db).await?, [""; 0]);

    let mut costs = vec![cost(&db, SEARCH).await?];
    for (ids, lanes) in [("{a}", "{7}"), ("{b,c}", "{8,new}")] {
        let claim = format!(
            "select oncebox.inbox_accept({{me}}, '{ids}', '{lanes}', null, null, 1000, null, null, '{{}}')"
        );
        costs.push(cost(&db, &claim).await?);
    }
    assert!(costs.iter().all(|n| (1..40).contains(n)), "{costs:?}");
    Ok(())
}

#[tokio::test]
async fn a_consumer_reads_no_failed_key_to_search_or_count() -> Result<()> {
    let world = World::new(1).await?;
    let db = &world.db;
    run(db, &set_aside(20_000, "failed")).await?;
    run(db, &set_aside(20_000, "waiting")).await?;
    runnable(db).await?;
    let rows = "select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = 'inbox_set_aside'";
    let before = counted(db, rows).await?;

    let failing = record("a", 1).header("do", "reject");
    world.produce([failing, record("a", 2)]).await?;
    let consumer = world.start()?;
    world.wait_for_commit(2).await?;
    db.mend().await?;
    let seq = "select last_value - 1 from oncebox.inbox_set_aside_seq_seq";
    let retry = format!(
        "update oncebox.inbox_set_aside set state = 'waiting' where seq = {}",
        db.number(seq).await?
    );
    run(db, &retry).await?;
    db.wait_for(2, "effects").await?;
    consumer.stop().await?;
    let read = counted(db, rows).await? - before;
    assert!((1..1000).contains(&read), "{read} rows");
    Ok(())
}

#[tokio::test]
async fn the_search_and_the_counts_follow_every_change_in_any_order_of_commits() -> Result<()> {
    let db = Db::new().await?;
    let counts = "format('%s %s', count(*) filter (where state = 'waiting'), count(*) filter (where state = 'failed'))";
    let agree = named(
        &db,
        &format!(
            "oncebox.inbox_tally_up({{me}}) as tally
            where format('%s %s', tally.waiting, tally.failed) = (select {counts} from oncebox.inbox_set_aside)"
        ),
    );
    let expect = async |lanes: &[&str]| {
        let found = BTreeSet::from_iter(runnable(&db).await?);
        assert_eq!(Vec::from_iter(found), lanes);
        assert_eq!(db.count(&agree).await?, 1);
        anyhow::Ok(())
    };
    run(&db, &(set_aside(3, "failed") + &set_aside(3, "waiting"))).await?;
    expect(&[]).await?;

    // A retry that commits after a later discard has been seen.
    let slow = db.database.connect().await?;
    let retry = "begin; update oncebox.inbox_set_aside set state = 'waiting' where id = 'failed1'";
    slow.batch_execute(retry).await?;
    db.inbox().discard(&Selection::all().key("2"), "x").await?;
    expect(&["2"]).await?;
    slow.batch_execute("commit").await?;
    expect(&["1", "2"]).await?;

    // A message is stored behind a hold that has ended meanwhile.
    let late = named(&db, &set_aside(3, "waiting"));
    slow.batch_execute(&format!("begin; {late}")).await?;
    run(&db, "delete from oncebox.inbox_set_aside").await?;
    expect(&[]).await?;
    slow.batch_execute("commit").await?;
    expect(&["1", "2", "3"]).await?;

    // Restored into a server whose transactions have lower numbers.
    let moved = "update oncebox.inbox_tally set basis = 0, seen = '4000000000:4000000000:';
        update oncebox.inbox_set_aside set state = 'failed' where lane = '3'";
    run(&db, moved).await?;
    expect(&["1", "2"]).await?;
    for table in ["tally", "lane_change", "lane_ready"] {
        let fail = "update oncebox.inbox_set_aside set state = 'failed' where lane = '2'";
        run(&db, fail).await?;
        expect(&["1"]).await?;
        run(&db, &fail.replace("failed", "waiting")).await?;
        run(&db, &format!("truncate oncebox.inbox_{table}")).await?;
        expect(&["1", "2"]).await?;
    }
    run(&db, "truncate oncebox.inbox_set_aside").await?;
    expect(&[]).await
}

#[tokio::test]
async fn a_search_adds_no_row_that_a_restore_is_about_to_load() -> Result<()> {
    let db = Db::new().await?;
    assert_eq!(runnable(&db).await?, [""; 0]);
    let before_the_data = "create table dumped as table oncebox.inbox_tally;
        truncate oncebox.inbox_tally; alter table oncebox.inbox_tally drop constraint inbox_tally_pkey";
    run(&db, before_the_data).await?;
    let meanwhile = runnable(&db).await;
    let the_rest = "insert into oncebox.inbox_tally table dumped;
        alter table oncebox.inbox_tally add primary key (consumer, number)";
    run(&db, the_rest).await?;
    assert!(meanwhile.is_err());
    run(&db, &set_aside(1, "waiting")).await?;
    assert_eq!(runnable(&db).await?, ["1"]);
    Ok(())
}

#[tokio::test]
async fn a_message_that_came_while_the_triggers_were_off_is_found() -> Result<()> {
    let db = Db::new().await?;
    assert_eq!(runnable(&db).await?, [""; 0]);
    // As `pg_restore --disable-triggers` does. A full restore makes the triggers last.
    let triggers = |how| format!("alter table oncebox.inbox_set_aside {how} trigger user;");
    run(&db, &triggers("disable")).await?;
    assert_eq!(runnable(&db).await?, [""; 0]);
    run(&db, &(set_aside(1, "waiting") + &triggers("enable"))).await?;
    assert_eq!(runnable(&db).await?, ["1"]);
    Ok(())
}

#[tokio::test]
async fn counting_goes_in_steps_that_fit_the_timeout_and_stays_exact() -> Result<()> {
    let db = Db::new().await?;
    let client = db.database.connect().await?;
    client.batch_execute("set statement_timeout = '5s'").await?;
    let tally = "select waiting, failed from oncebox.inbox_tally_up({me})";
    let step = async || {
        let row = client.query_one(&named(&db, tally), &[]).await?;
        anyhow::Ok((row.get::<_, i64>(0), row.get::<_, i64>(1)))
    };
    // As after an upgrade.
    let unknown = set_aside(25_000, "failed") + "truncate oncebox.inbox_lane_change";
    run(&db, &unknown).await?;
    assert_eq!(step().await?, (0, 20_000));

    // One of each pair is counted already, and the other is not.
    let changes = "delete from oncebox.inbox_set_aside where lane in ('1', '24999');
        update oncebox.inbox_set_aside set state = 'waiting' where lane in ('2', '25000')";
    run(&db, changes).await?;
    assert_eq!(step().await?, (2, 24_996));
    assert_eq!(runnable(&db).await?, ["2", "25000"]);

    run(&db, "delete from oncebox.inbox_set_aside").await?;
    assert_ne!(step().await?, (0, 0));
    assert_eq!(step().await?, (0, 0));
    Ok(())
}

#[tokio::test]
async fn pruning_looks_once_at_the_expired_ids_of_set_aside_messages() -> Result<()> {
    let db = Db::new().await?;
    let expired = "
        update oncebox.inbox_set_aside set set_aside_at = now() - interval '30 days';
        insert into oncebox.inbox (consumer, id, expires_at)
        select consumer, id, set_aside_at + interval '20 days' + seq * interval '1 ms' from oncebox.inbox_set_aside;
        insert into oncebox.inbox (consumer, id, expires_at) values ({me}, 'handled', now() - interval '1 day')";
    run(&db, &(set_aside(20_000, "failed") + expired)).await?;
    assert_eq!(db.inbox().prune().await?.ids, 1);
    let round = "select from oncebox.inbox_prune({me}, 0, 1e14::bigint, 2000)";
    let probes =
        "select idx_scan from pg_stat_user_indexes where indexrelname = 'inbox_set_aside_id'";
    let before = counted(&db, probes).await?;
    run(&db, round).await?;
    assert_eq!(counted(&db, probes).await? - before, 0);

    // They are all still known, and a discard still starts their own retention again.
    assert_eq!(db.count("oncebox.inbox").await?, 20_000);
    db.inbox().discard(&Selection::all().key("1"), "x").await?;
    let renewed =
        "oncebox.inbox where id = 'failed1' and expires_at - now() between '19 days' and '21 days'";
    assert_eq!(db.count(renewed).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_pruner_does_not_read_again_what_it_deleted_behind_a_snapshot() -> Result<()> {
    const IDS: i64 = 20_000;
    let db = Db::new().await?;
    let expired = format!(
        "insert into oncebox.inbox (consumer, id, expires_at)
        select {{me}}, int8send(n), now() - interval '1 day' + n * interval '1 s' from generate_series(1, {IDS}) n"
    );
    run(&db, &expired).await?;
    let _snapshot = hold_snapshot(&db).await?;
    let locker = db.database.connect().await?;
    let lock = format!("begin; select from oncebox.inbox where id = int8send({IDS}) for update");
    locker.batch_execute(&lock).await?;

    let inbox = db.inbox().retention(Duration::from_secs(2));
    let rounds = async {
        for _ in 0..5 {
            let seen = db.number("select coalesce(max(seen_ms), 0) from oncebox.clock_look");
            let later = format!("oncebox.clock_look where seen_ms > {}", seen.await?);
            db.wait_for(1, &later).await?;
        }
        // It comes back for the one that it had to pass over.
        drop(locker);
        let left = format!("oncebox.inbox where id = int8send({IDS})");
        eventually("it is pruned", || async { Ok(db.count(&left).await? == 0) }).await
    };
    tokio::select! {
        ended = inbox.pruner().run(std::future::pending::<()>()) => ended?,
        done = rounds => done?,
    }
    drop(inbox);
    let entries =
        "select idx_tup_read from pg_stat_user_indexes where indexrelname = 'inbox_expiry'";
    let read = counted(&db, entries).await?;
    assert!((IDS..3 * IDS).contains(&read), "{read} entries");
    Ok(())
}

#[tokio::test]
async fn a_long_rerun_does_not_read_again_what_it_has_finished() -> Result<()> {
    let db = Db::new().await?;
    let _snapshot = hold_snapshot(&db).await?;
    let id = "'00000000-0000-0000-0000-000000000001'";
    let finished = format!(
        "insert into oncebox.inbox_rerun (id, consumer, new_ids, repeats_effects, first_seq, last_seq)
        values ({id}, {{me}}, false, false, 1, 30000);
        insert into oncebox.inbox_rerun_partition (rerun, topic, partition, first_offset, reached) values ({id}, 't', 0, 0, 9);
        insert into oncebox.inbox_rerun_claim select {id}, sha256(int8send(n)), 0 from generate_series(1, 50000) n;
        delete from oncebox.inbox_set_aside;
        select oncebox.inbox_queue_reruns({id}, 't', 0, null, 0, 9, 9, 0, null, 1000, null,
            '{{a}}', '{{a}}', null, '{{k}}', '{{8}}', null, null, null, array[''::bytea])"
    );
    run(&db, &(set_aside(30_000, "waiting") + &finished)).await?;
    let queued = format!("oncebox.inbox_reruns_runnable({id}, 5000)");
    assert_eq!(db.number(&format!("select {queued}")).await?, 1);
    let look = cost(&db, &format!("select {queued}")).await?;

    let mut step = 0;
    while db.count("oncebox.inbox_rerun where claims_pruned").await? == 0 {
        step = cost(&db, "select oncebox.inbox_prune_reruns({me})").await?;
    }
    assert_eq!(db.count("oncebox.inbox_rerun_claim").await?, 0);
    assert!(look < 40 && step < 40, "{look} and {step} buffers");
    Ok(())
}

#[tokio::test]
async fn a_retention_that_starts_again_loses_no_hour_to_summer_time() -> Result<()> {
    let db = Db::new().await?;
    // In this zone, summer time begins in a few days.
    let renew = "
        select set_config('timezone', format('AAA0BBB,J%s,J%s', (day + 3) % 365 + 1, (day + 100) % 365 + 1), true)
        from cast(date_part('doy', now()) as integer) as day;
        insert into oncebox.inbox (consumer, id, expires_at) values ({me}, 'a', now() + interval '480 hours');
        select oncebox.inbox_renew({me}, 'a', now(), 1)";
    run(&db, renew).await?;
    let minutes =
        "select round(date_part('epoch', expires_at - handled_at) / 60)::bigint from oncebox.inbox";
    assert_eq!(db.number(minutes).await?, 480 * 60);
    Ok(())
}
