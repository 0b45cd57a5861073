//! `Outbox::stage` and `stage_all`.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use oncebox_harness::{Mishap, Proxy};
use oncebox_outbox::{ErrorKind, Event, Outbox};
use uuid::Uuid;

use crate::{empty, migrated, until_blocked};

#[tokio::test]
async fn a_refused_event_leaves_the_transaction_usable() -> Result<()> {
    let (_, mut client) = migrated().await?;
    let (tx, outbox) = (client.transaction().await?, Outbox::new());
    let cases = [
        (Event::new("", "v"), "not a Kafka topic name"),
        (Event::new("a\0b", "v"), "not a Kafka topic name"),
        (Event::new("t".repeat(250), "v"), "not a Kafka topic name"),
        (Event::new("t", vec![0; 999_999]).key("ab"), "1000001 bytes"),
        (Event::new("t", "v").header("id", "x"), "Event::id"),
        (Event::new("t", "v").partition(-1), "0 or more"),
        (
            Event::new("t", "v").timestamp(UNIX_EPOCH - Duration::from_secs(1)),
            "1970",
        ),
        (Event::new("t", "v").lock_key(), "no key to lock"),
        (
            Event::new("t", "v").cloud_event("", "type"),
            "source and a type",
        ),
    ];
    for (event, advice) in cases {
        let alone = outbox.stage(&tx, event.clone()).await.unwrap_err();
        let among_others = outbox
            .stage_all(&tx, [Event::new("t", "innocent"), event])
            .await
            .unwrap_err();
        for error in [alone, among_others] {
            assert_eq!(error.kind(), ErrorKind::InvalidEvent);
            assert!(error.to_string().contains(advice), "{error}");
        }
    }
    assert_eq!(
        Event::json("t", &HashMap::from([((1, 2), 3)]))
            .unwrap_err()
            .kind(),
        ErrorKind::InvalidEvent
    );
    let roomy = outbox.max_event_bytes(usize::MAX);
    assert!(
        roomy
            .stage(&tx, Event::new("t", vec![0; (8 << 20) + 1]))
            .await
            .is_err()
    );
    roomy.stage(&tx, Event::new("t", vec![0; 8 << 20])).await?;
    tx.commit().await?;
    assert_eq!(
        client.query("select from oncebox.outbox", &[]).await?.len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn staging_one_or_many_is_one_round_trip_and_keeps_their_order() -> Result<()> {
    let (database, _) = migrated().await?;
    let proxy = Proxy::to(database.port())?;
    let mut client = database.via(proxy.port()).connect().await?;
    let tx = client.transaction().await?;
    // Each round trip ends with a Sync message.
    let syncs = Arc::new(AtomicUsize::new(0));
    let counter = syncs.clone();
    proxy.on_request(Mishap::LoseRequest, move |chunk| {
        counter.fetch_add(
            chunk
                .windows(5)
                .filter(|message| message == b"S\0\0\0\x04")
                .count(),
            Ordering::SeqCst,
        );
        false
    });

    let outbox = Outbox::new();
    let mut ids = vec![outbox.stage(&tx, Event::new("t", "v")).await?];
    assert_eq!(syncs.load(Ordering::SeqCst), 1);
    let fixed_id = |n: u128| {
        Event::new("t", "v")
            .id(Uuid::from_u128(n << 8 | 1))
            .key(1000 + n)
            .lock_key()
    };
    ids.extend(outbox.stage_all(&tx, (0..20).rev().map(fixed_id)).await?);
    assert!(outbox.stage_all(&tx, []).await?.is_empty());
    assert_eq!(syncs.load(Ordering::SeqCst), 2);
    assert_eq!(
        tx.query_one("select array_agg(id order by seq) from oncebox.outbox", &[])
            .await?
            .get::<_, Vec<Uuid>>(0),
        ids
    );
    Ok(())
}

#[tokio::test]
async fn rust_and_sql_share_a_keys_lock_and_take_it_before_their_place_in_line() -> Result<()> {
    let (database, watcher) = migrated().await?;
    let (holder, mut waiter) = (database.connect().await?, database.connect().await?);
    holder
        .batch_execute("begin; select oncebox.stage('t', 7, 'first', lock_key => true)")
        .await?;
    watcher
        .batch_execute("select oncebox.stage('t', 8, 'other key', lock_key => true)")
        .await?;
    let wait = async {
        let tx = waiter.transaction().await?;
        Outbox::new()
            .stage(&tx, Event::new("t", "last").key(7).lock_key())
            .await?;
        anyhow::Ok(tx.commit().await?)
    };
    let hold = async {
        until_blocked(&watcher, 1).await?;
        Ok(holder
            .batch_execute("select oncebox.stage('t', 7, 'second'); commit")
            .await?)
    };
    tokio::try_join!(wait, hold)?;
    let order =
        "select string_agg(convert_from(payload, 'UTF8'), ', ' order by seq) from oncebox.outbox";
    assert_eq!(
        watcher.query_one(order, &[]).await?.get::<_, &str>(0),
        "first, other key, second, last"
    );
    Ok(())
}

#[tokio::test]
async fn a_missing_schema_names_the_command_to_run() -> Result<()> {
    let (_, mut client) = empty().await?;
    let error = Outbox::new()
        .stage(&client.transaction().await?, Event::new("t", "v"))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Schema);
    assert!(
        error.to_string().contains("run `oncebox migrate`"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn statements_are_prepared_only_where_the_application_prepares_its_own() -> Result<()> {
    let (database, _) = migrated().await?;
    let mut client = database.pool(1).get().await?;
    let (tx, outbox) = (client.transaction().await?, Outbox::new());
    let prepared = async || {
        let count = "select count(*) from pg_prepared_statements where statement like 'insert%'";
        anyhow::Ok(tx.query_typed_one(count, &[]).await?.get::<_, i64>(0))
    };
    outbox.stage(&tx, Event::new("t", "0")).await?;
    assert_eq!(prepared().await?, 0);

    tx.prepare_cached("select 1").await?;
    // More often than it takes Postgres to settle on a generic plan.
    for _ in 0..7 {
        outbox.stage(&tx, Event::new("t", "1")).await?;
        let pair = [
            Event::new("t", "2").key("k").lock_key(),
            Event::new("t", "3"),
        ];
        outbox.stage_all(&tx, pair).await?;
    }
    assert_eq!(prepared().await?, 2);
    let payloads = "select string_agg(payload, '' order by seq) from oncebox.outbox";
    let payloads: Vec<u8> = tx.query_one(payloads, &[]).await?.get(0);
    assert_eq!(payloads, format!("0{}", "123".repeat(7)).as_bytes());
    Ok(())
}

#[tokio::test]
async fn a_cloud_events_source_is_refused_or_kept_but_never_rewritten() -> Result<()> {
    let (_, mut client) = migrated().await?;
    let (tx, outbox) = (client.transaction().await?, Outbox::new());
    let of = |source: &str, name: &str| Event::new("t", "v").cloud_event(source, name);
    for (event, advice) in [
        (of("order service", "paid"), "source must be a URI"),
        (of("/café", "paid"), "source must be a URI"),
        (of("100%", "paid"), "source must be a URI"),
        (of("10.0.0.1:80", "paid"), "source must be a URI"),
        (of("/shop", "paid\n"), "control character"),
    ] {
        let timer = event.clone().after(Duration::ZERO);
        for refusal in [
            outbox.stage(&tx, event).await,
            outbox.schedule(&tx, timer).await,
        ] {
            let error = refusal.expect_err(advice).to_string();
            assert!(error.contains(advice), "{error}");
        }
    }
    let lawful = ["shop", "/a%20b", "urn:shop:1", "https://[::1]/a?b#c"];
    let events = lawful.map(|source| of(source, "order paid €"));
    outbox.stage_all(&tx, events).await?;
    // Whoever has published such a source can keep it, so that a resend is still a duplicate.
    let kept = of("/shop", "paid").header("ce_source", "order service");
    outbox.stage(&tx, kept).await?;
    let staged = outbox.staged(&tx).await?;
    let sources = staged.iter().filter_map(|event| event.header("ce_source"));
    let expected = lawful.into_iter().chain(["order service"]);
    assert!(sources.eq(expected.map(str::as_bytes)));
    Ok(())
}
