//! A handler that runs again neither repeats a timer nor disturbs a later message's.

use std::time::Duration;

use anyhow::Result;
use deadpool_postgres::Transaction;
use oncebox_harness::NewRecord;
use oncebox_inbox::{Failure, Message};
use oncebox_outbox::{Event, Outbox};
use uuid::Uuid;

use crate::{
    script::handle,
    world::{Db, Running, World, record, without_kafka},
};

const HOUR: Duration = Duration::from_secs(3600);

/// The guide's handler, in the ways that users vary it.
async fn repeat(tx: &Transaction<'_>, message: &Message, style: &str) -> Result<(), Failure> {
    handle(tx, message).await?;
    let (outbox, next) = (Outbox::new(), message.json::<u64>()? + 1);
    let event = Event::json(message.topic(), &next)?;
    let timer = match style {
        "derive_id" => event
            .id(message.derive_id("next"))
            .after(HOUR)
            .name("report"),
        "unnamed" => event.after(HOUR),
        "keep first" => event.key("k").after(HOUR).name("report").keep_first(),
        // A fix gives it a type.
        "mended" if message.is_rerun() => event.header("type", "report").after(HOUR),
        "mended" => event.after(HOUR),
        "sql" => {
            let schedule = "select oncebox.schedule($1, null::text, $2::text, now() + '1 h', name => 'report')";
            tx.execute(schedule, &[&message.topic(), &next.to_string()])
                .await?;
            return Ok(());
        }
        _ => event.after(HOUR).name("report"),
    };
    if style == "cancel first" {
        outbox.cancel(tx, "report").await?;
    }
    outbox.schedule(tx, timer).await?;
    Ok(())
}

/// Takes every timer, as a relay would when its time has come.
async fn fire(db: &Db) -> Result<Vec<(Uuid, Vec<u8>)>> {
    let fire = "delete from oncebox.outbox_timer returning id, payload";
    let rows = db.database.connect().await?.query(fire, &[]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}

async fn chain_survives_reruns(style: &'static str) -> Result<()> {
    let world = World::new(1).await?;
    let builder = world.consumer().concurrency(1);
    let consumer =
        Running::start(builder.build(async move |tx, message| repeat(tx, message, style).await)?);
    let run_period = async |timers: Vec<(Uuid, Vec<u8>)>, period: i64| {
        let [(id, payload)] = &timers[..] else {
            panic!("{style}: {} timers for period {period}", timers.len())
        };
        assert_eq!(payload, period.to_string().as_bytes(), "{style}");
        world
            .produce([NewRecord::new(payload.clone()).id(id)])
            .await?;
        world.wait_for_commit(period).await
    };
    let first = Uuid::now_v7();
    run_period(vec![(first, "1".into())], 1).await?;
    for period in 2..=3 {
        run_period(fire(&world.db).await?, period).await?;
    }
    // Period 4 waits as a timer meanwhile. The clock was wrong for the first.
    let step = format!("update oncebox.inbox set handled_at = now() where id = '{first}'");
    world.db.execute(&step).await?;
    let due = "select (date_part('epoch', min(due_at)) * 10)::bigint from oncebox.outbox_timer";
    let due_before = world.db.number(due).await?;
    for selection in [
        &format!("--id {first}"),
        "--all --new-event-ids",
        "--all --new-ids",
    ] {
        world.reprocess(selection).await?;
    }
    let postponed = world.db.number(due).await? - due_before;
    assert!(postponed < 10, "{style}: by {postponed} tenths of a second");
    run_period(fire(&world.db).await?, 4).await?;
    // Period 5 is on its way meanwhile, and no timer waits.
    let on_its_way = fire(&world.db).await?;
    world.reprocess("--all").await?;
    run_period(on_its_way, 5).await?;
    run_period(fire(&world.db).await?, 6).await?;
    consumer.stop().await?;

    let mut runs = [0; 6];
    for period in world.db.values("").await? {
        runs[period.parse::<usize>()? - 1] += 1;
    }
    assert_eq!(runs, [5, 4, 4, 2, 1, 1], "{style}");
    Ok(())
}

#[tokio::test]
async fn after_any_rerun_each_period_has_run_once_and_the_chain_goes_on() -> Result<()> {
    let styles = [
        "guide",
        "derive_id",
        "unnamed",
        "sql",
        "cancel first",
        "keep first",
        "mended",
    ];
    futures_util::future::try_join_all(styles.map(chain_survives_reruns)).await?;
    Ok(())
}

#[tokio::test]
async fn a_mended_handler_sets_what_it_missed_and_corrects_what_still_waits() -> Result<()> {
    let world = World::new(1).await?;
    let builder = world.consumer().concurrency(1).share_transactions(10);
    let consumer = Running::start(builder.build(async |tx, message| {
        let mended = !tx.query("select from mended", &[]).await?.is_empty();
        let name = String::from_utf8_lossy(message.key().unwrap_or_default());
        let timer = |text: &str| Event::new("timeouts", text).after(HOUR).name(name.clone());
        let outbox = Outbox::new();
        match (message.payload().unwrap_or_default(), mended) {
            (b"set", _) => drop(
                outbox
                    .schedule(tx, timer(if mended { "right" } else { "wrong" }))
                    .await?,
            ),
            (b"set if mended", true) => drop(outbox.schedule(tx, timer("new")).await?),
            (b"cancel", _) | (b"cancel if mended", true) => drop(outbox.cancel(tx, &name).await?),
            _ => {}
        }
        Ok(())
    })?);
    let earlier = [
        record("missed", "set if mended"),
        record("corrected", "set"),
        record("paid", "set"),
        record("overtaken", "set if mended"),
        record("set again", "cancel"),
        record("cancel missed", "set"),
        record("both missed", "set if mended"),
    ];
    let later = [
        record("paid", "cancel"),
        record("overtaken", "set"),
        record("set again", "set"),
        record("cancel missed", "cancel if mended"),
        record("both missed", "cancel if mended"),
    ];
    world.produce(earlier).await?;
    world.wait_for_commit(7).await?;
    let between = humantime::format_rfc3339_millis(std::time::SystemTime::now());
    world.produce(later).await?;
    world.wait_for_commit(12).await?;
    world.db.mend().await?;
    let waiting = async || -> Result<String> {
        let list = "select string_agg(name || ': ' || encode(payload, 'escape'), ', ' order by name) from oncebox.outbox_timer";
        Ok(world
            .db
            .database
            .connect()
            .await?
            .query_one(list, &[])
            .await?
            .get(0))
    };
    world.reprocess(&format!("--until {between}")).await?;
    assert_eq!(
        waiting().await?,
        "both missed: new, cancel missed: right, corrected: right, missed: new, overtaken: wrong, set again: wrong"
    );
    world.reprocess("--all").await?;
    assert_eq!(
        waiting().await?,
        "corrected: right, missed: new, overtaken: right, set again: right"
    );
    consumer.stop().await
}

#[tokio::test]
async fn a_chain_goes_on_however_a_restore_redoes_its_periods() -> Result<()> {
    // Without a key, they can run in any order.
    for (style, order) in [
        ("guide", [3, 5, 4]),
        ("cancel first", [5, 3, 4]),
        ("keep first", [3, 4, 5]),
    ] {
        let db = Db::new().await?;
        let consumer = without_kafka(db.inbox())
            .build(async move |tx, message| repeat(tx, message, style).await)?;
        let mut log = vec![Uuid::now_v7()];
        let deliver = async |period: u32, id: Uuid| {
            let message = Message::new("t", period.to_string()).with_header("id", id.to_string());
            consumer
                .deliver(message.with_timestamp(std::time::UNIX_EPOCH + HOUR * period))
                .await
        };
        for period in 3..=5 {
            deliver(period, log[period as usize - 3]).await?;
            log.push(fire(&db).await?[0].0);
        }
        db.execute("delete from oncebox.inbox").await?;
        for period in order {
            deliver(period, log[period as usize - 3]).await?;
        }
        assert_eq!(fire(&db).await?, [(log[3], b"6".to_vec())], "{style}");
    }
    Ok(())
}

#[tokio::test]
async fn a_keys_next_message_replaces_a_timer_whatever_its_timestamp_and_its_role_afterwards()
-> Result<()> {
    let (db, role) = (Db::new().await?, oncebox_harness::unique_name("tenant"));
    db.execute(&format!("create role {role}")).await?;
    let consumer = without_kafka(db.inbox()).build(async move |tx, message| {
        repeat(tx, message, "guide").await?;
        Ok(tx.batch_execute(&format!("set local role {role}")).await?)
    })?;
    for n in [2u32, 1] {
        let message = Message::new("t", n.to_string())
            .with_key("k")
            .with_header("id", n.to_string());
        consumer
            .deliver(message.with_timestamp(std::time::UNIX_EPOCH + HOUR * n))
            .await?;
    }
    assert_eq!(fire(&db).await?[0].1, b"2");
    Ok(())
}
