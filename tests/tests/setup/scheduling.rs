//! Setting, cancelling and looking up timers, from Rust and from SQL.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use oncebox_outbox::{ErrorKind, Event, Outbox};
use sqlx::Connection;
use tokio_postgres::error::SqlState;

use crate::migrated;

const HOUR: Duration = Duration::from_secs(3600);

fn event(payload: &str) -> Event {
    Event::new("t", payload).key("k")
}

/// Each driver lends its transaction in its own way, so `$tx` is written out at every call.
macro_rules! exercise {
    ($tx:expr) => {{
        let (outbox, timer) = (Outbox::new(), |payload| {
            event(payload).after(HOUR).name("n")
        });
        let first = outbox.schedule($tx, timer("1").keep_first()).await?;
        assert_eq!(outbox.schedule($tx, timer("2").keep_first()).await?, first);
        let found = outbox.scheduled($tx, "n").await?.context("it is set")?;
        assert_eq!((found.event.id, found.event.json::<i32>()?), (first, 1));
        assert!(found.due_at > SystemTime::now() + HOUR / 2);

        let ids = outbox
            .schedule_all($tx, [timer("3"), timer("4"), timer("5").keep_first()])
            .await?;
        assert!(ids[0] != ids[1] && ids[1] == ids[2]);
        let found = outbox.scheduled($tx, "n").await?.context("it is set")?;
        assert_eq!((found.event.id, found.event.json::<i32>()?), (ids[1], 4));

        assert!(outbox.cancel($tx, "n").await?);
        for name in ["n", "", "a\0b"] {
            assert!(!outbox.cancel($tx, name).await?);
            assert_eq!(outbox.scheduled($tx, name).await?, None);
        }
    }};
}

#[tokio::test]
async fn every_driver_sets_replaces_keeps_finds_and_cancels() -> Result<()> {
    let (database, mut client) = migrated().await?;
    let tx = client.transaction().await?;
    exercise!(&tx);
    tx.commit().await?;

    let mut pooled = database.pool(1).get().await?;
    let tx = pooled.transaction().await?;
    // With a statement in the cache, ours are prepared too.
    tx.prepare_cached("select").await?;
    exercise!(&tx);
    tx.commit().await?;

    let mut connection = sqlx::PgConnection::connect(&database.url()).await?;
    let mut tx = connection.begin().await?;
    exercise!(&mut tx);
    Ok(tx.commit().await?)
}

#[tokio::test]
async fn a_due_time_is_kept_to_the_microsecond_and_never_rounded_down() -> Result<()> {
    let (_, mut client) = migrated().await?;
    let (tx, outbox) = (client.transaction().await?, Outbox::new());
    tx.batch_execute("set local time zone 'Australia/Lord_Howe'")
        .await?;
    let (late, early) = (
        UNIX_EPOCH + Duration::new(253_402_300_000, 999_999_000),
        UNIX_EPOCH - Duration::new(62_000_000_000, 1000),
    );
    let nano = Duration::from_nanos(1);
    for (given, kept) in [
        (late, late),
        (late - nano, late),
        (early, early),
        (early - nano, early),
    ] {
        outbox.schedule(&tx, event("v").at(given).name("n")).await?;
        assert_eq!(
            outbox.scheduled(&tx, "n").await?.map(|found| found.due_at),
            Some(kept)
        );
    }
    let cloud_event = event("v")
        .cloud_event("shop", "timeout")
        .after(HOUR)
        .name("n");
    outbox.schedule(&tx, cloud_event).await?;
    let found = outbox
        .scheduled(&tx, "n")
        .await?
        .context("it is set")?
        .event;
    assert!(found.header("ce_type").is_some() && found.header("ce_time").is_none());
    Ok(())
}

#[tokio::test]
async fn a_refused_timer_leaves_the_transaction_usable() -> Result<()> {
    let (_, mut client) = migrated().await?;
    let (tx, outbox) = (client.transaction().await?, Outbox::new());
    let soon = || event("v").after(HOUR);
    for (timer, advice) in [
        (Event::new("a b", "v").after(HOUR), "not a Kafka topic name"),
        (
            Event::new("t", vec![0; 1_000_001]).after(HOUR),
            "1000001 bytes",
        ),
        (event("v").after(Duration::MAX), "1,000 years"),
        (
            event("v").at(UNIX_EPOCH + Duration::from_secs(1 << 40)),
            "9999",
        ),
        (
            event("v").at(UNIX_EPOCH - Duration::from_secs(1 << 40)),
            "9999",
        ),
        (
            event("v").timestamp(SystemTime::now()).after(HOUR),
            "moment of firing",
        ),
        (soon().name(""), "1 to 512 bytes"),
        (soon().name("é".repeat(257)), "1 to 512 bytes"),
        (soon().name("a\0b"), "NUL"),
        (soon().keep_first(), "needs a name"),
    ] {
        let error = outbox.schedule_all(&tx, [soon(), timer]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidEvent);
        assert!(error.to_string().contains(advice), "{error}");
    }
    outbox.schedule(&tx, soon().name("é".repeat(256))).await?;
    assert_eq!(
        tx.query("select from oncebox.outbox_timer", &[])
            .await?
            .len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn sql_refuses_what_stage_refuses_and_bad_times_and_names() -> Result<()> {
    let (_, client) = migrated().await?;
    let refusal = async |call: String| {
        let error = client
            .batch_execute(&format!("select oncebox.{call}"))
            .await
            .unwrap_err();
        let error = error.as_db_error().unwrap();
        (
            error.code().clone(),
            error.message().replace("schedule a", "stage a"),
        )
    };
    for (first, rest) in [
        ("null, 'k', 'v'", "id => null"),
        ("'a b', 'k', 'v'", "id => null"),
        ("'..', 'k', 'v'", "id => null"),
        ("repeat('t', 250), 'k', 'v'", "id => null"),
        ("'t', 'k', repeat('v', 8388608)", "id => null"),
        ("'t', 'k', 'v'", "partition => -1"),
        ("'t', 'k', 'v'", "headers => '{\"id\": \"x\"}'"),
    ] {
        assert_eq!(
            refusal(format!("schedule({first}, now(), {rest})")).await,
            refusal(format!("stage({first}, {rest})")).await
        );
    }
    for (rest, advice) in [
        ("null", "the due time is null"),
        ("'infinity'", "the due time is infinity"),
        ("'-infinity'", "the due time is -infinity"),
        ("'10000-06-01'", "9999"),
        ("now(), name => ''", "is 0 bytes"),
        ("now(), name => repeat('n', 513)", "is 513 bytes"),
        ("now(), keep_first => true", "needs a name"),
    ] {
        let (code, message) = refusal(format!("schedule('t', 'k', 'v', {rest})")).await;
        assert!(
            code == SqlState::INVALID_PARAMETER_VALUE && message.contains(advice),
            "{message}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn sql_replaces_or_keeps_a_named_timer_in_the_callers_transaction() -> Result<()> {
    let (_, client) = migrated().await?;
    let text = async |sql: &str| {
        let row = client
            .query_one(&format!("select ({sql})::text"), &[])
            .await?;
        anyhow::Ok(row.get::<_, String>(0))
    };
    let set = |rest| {
        format!(
            "oncebox.schedule('t', 42, '{{}}', now() + interval '15 minutes', name => 'n'{rest})"
        )
    };
    let first = text(&set("")).await?;
    assert_eq!(text(&set(", keep_first => true")).await?, first);
    client.batch_execute("begin").await?;
    assert_ne!(text(&set("")).await?, first);
    assert_eq!(text("oncebox.cancel('n')").await?, "true");
    client.batch_execute("rollback").await?;
    assert_eq!(text("select id from oncebox.outbox_timer").await?, first);
    let cancels = "array[oncebox.cancel('N'), oncebox.cancel(null), oncebox.cancel('n'), oncebox.cancel('n')]";
    assert_eq!(text(cancels).await?, "{f,f,t,f}");
    Ok(())
}

#[tokio::test]
async fn above_read_committed_a_cancel_that_lost_fails_rather_than_lies() -> Result<()> {
    let (database, client) = migrated().await?;
    client
        .batch_execute("select oncebox.schedule('t', 'k', 'v', now(), name => 'n')")
        .await?;
    let mut strict = database.connect().await?;
    let level = tokio_postgres::IsolationLevel::RepeatableRead;
    let strict = strict
        .build_transaction()
        .isolation_level(level)
        .start()
        .await?;
    strict.batch_execute("select").await?;
    client
        .batch_execute("select oncebox.relay_fire_timers(null, 10, 1000)")
        .await?;
    // The name is free again, although the snapshot still shows the first timer.
    let outbox = Outbox::new();
    let id = outbox
        .schedule(&strict, event("v").after(HOUR).name("n"))
        .await?;
    assert_eq!(
        outbox
            .scheduled(&strict, "n")
            .await?
            .map(|found| found.event.id),
        Some(id)
    );
    let error = strict
        .batch_execute("select oncebox.cancel('n')")
        .await
        .unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE));
    Ok(())
}
