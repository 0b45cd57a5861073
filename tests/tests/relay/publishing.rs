//! The main job: what is committed arrives, once, in order and unchanged.

use std::{
    collections::HashMap,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::Result;
use oncebox_harness::{Jars, Process, run, scratch_folder};
use oncebox_outbox::{Event, Outbox};
use oncebox_relay::Relay;

use crate::rig::{BRISK, Rig, check_once, payloads, staging};

#[tokio::test]
async fn twenty_thousand_events_from_psql_survive_ten_kills() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(8).await?;
    let folder = scratch_folder("psql")?;
    let flags = format!("{BRISK} --batch-events 150");
    for round in 0..10 {
        let numbers = (round * 2000..(round + 1) * 2000).step_by(20);
        let commit_and_roll_back = |n| {
            format!(
                "{};\nbegin; {}; rollback;\n",
                staging(&topic, n..n + 20),
                staging(&topic, -1..0)
            )
        };
        let script = folder.path().join("stage.sql");
        std::fs::write(
            &script,
            numbers.map(commit_and_roll_back).collect::<String>(),
        )?;
        run(rig.database.psql()?.arg("-f").arg(&script)).await?;

        // Each relay dies with events pending, a different while after its first batch.
        let pending = rig.count("outbox").await?;
        let relay = rig.relay(&flags)?.quiet();
        while rig.count("outbox").await? > pending - 200 {
            assert_eq!(relay.exit_status(), None, "{}", relay.log());
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        tokio::time::sleep(Duration::from_millis(round as u64)).await;
        relay.kill().await?;
    }
    let _relay = rig.relay(&flags)?;
    rig.expect_once(&topic, 20_000).await
}

#[tokio::test]
async fn r1_an_open_transaction_delays_only_its_own_events() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let flags = "--lease 1s --timeout 1s";
    let relay = rig.leader(flags).await?;
    let mut slow = [rig.database.connect().await?, rig.database.connect().await?].into_iter();
    let (early, late) = (slow.next().unwrap(), slow.next().unwrap());
    early
        .batch_execute(&format!(
            "begin; select oncebox.stage('{topic}', 'early', 'early')"
        ))
        .await?;
    late.batch_execute(&format!(
        "begin; savepoint s; select oncebox.stage('{topic}', 'late', 'late'); release s"
    ))
    .await?;

    rig.sql(&format!("select oncebox.stage('{topic}', 'b', 'before')"))
        .await?;
    assert_eq!(payloads(&rig.published(&topic, 1).await?), ["before"]);
    // Longer than the lease, the timeout and the Kafka transaction timeout.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    early.batch_execute("commit").await?;
    assert_eq!(
        payloads(&rig.published(&topic, 2).await?),
        ["before", "early"]
    );

    relay.kill().await?;
    let _relay = rig.leader(flags).await?;
    rig.sql(&format!("select oncebox.stage('{topic}', 'b', 'after')"))
        .await?;
    rig.published(&topic, 3).await?;
    late.batch_execute("commit").await?;
    assert_eq!(
        payloads(&rig.published(&topic, 4).await?),
        ["before", "early", "after", "late"]
    );
    Ok(())
}

/// An idle outbox's peek can move the hint beyond the end of a refused batch, at which the next poll stops.
#[tokio::test]
async fn a_poll_that_stops_short_of_its_hint_passes_over_no_late_event() -> Result<()> {
    let rig = Rig::new().await?;
    let client = rig.database.connect().await?;
    let snapshot = "select pg_current_snapshot()::text";
    let before: String = client.query_one(snapshot, &[]).await?.get(0);
    rig.sql("select oncebox.stage('topic', 'late', 'late')")
        .await?;
    let polls = "
        select second.events from oncebox.relay_lease,
            oncebox.relay_claim_lane(stamp, stamp, stamp, null, '{}', 100, $1, 0, 9, 9, 999, '{}', false) first,
            oncebox.relay_claim_lane(stamp, stamp, stamp, null, '{}', first.next_seq, first.snapshot, 200, 9, 9, 999, '{}', false) second";
    rig.sql("select oncebox.relay_take(gen_random_uuid(), 'test', '1 min', gen_random_uuid())")
        .await?;
    let events: i32 = client.query_one(polls, &[&before]).await?.get(0);
    assert_eq!(events, 1);
    Ok(())
}

#[tokio::test]
async fn racing_writers_that_lock_their_key_arrive_in_commit_order() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(4).await?;
    rig.sql("create sequence turn; create table committed (n integer)")
        .await?;
    let _relay = rig.leader("--batch-events 7").await?;
    let write = async |writer: u64| {
        let (mut client, mut random) = (
            rig.database.connect().await?,
            fastrand::Rng::with_seed(writer),
        );
        for _ in 0..100 {
            let (tx, key) = (client.transaction().await?, random.u32(..5));
            // The first event takes the lock, so the number of the second is drawn in commit order.
            Outbox::new()
                .stage(&tx, Event::tombstone(&topic, key).lock_key())
                .await?;
            let turn = "insert into committed values (nextval('turn')) returning n";
            let number: i32 = tx.query_one(turn, &[]).await?.get(0);
            tokio::time::sleep(Duration::from_millis(random.u64(..2))).await;
            Outbox::new()
                .stage(&tx, Event::new(&topic, number.to_string()).key(key))
                .await?;
            if random.u32(..10) > 0 {
                tx.commit().await?;
            }
        }
        anyhow::Ok(())
    };
    futures_util::future::try_join_all((0..8).map(write)).await?;
    let committed: Vec<i32> = rig.value("select array_agg(n) from committed").await?;
    let mut records = rig.published(&topic, committed.len() * 2).await?;
    records.retain(|record| record.payload.is_some());
    check_once(&records, committed)
}

#[tokio::test]
async fn an_embedded_relay_publishes_every_part_of_an_event_unchanged() -> Result<()> {
    let mut rig = Rig::new().await?;
    let topic = rig.kafka.topic(3).await?;
    let given_id = uuid::Uuid::new_v4();
    let time = UNIX_EPOCH
        + Duration::from_secs(
            std::time::SystemTime::now()
                .duration_since(UNIX_EPOCH)?
                .as_secs()
                - 60,
        )
        + Duration::from_millis(7);
    let events = [
        Event::new(&topic, [0, 255])
            .key([255, 0])
            .header("a", "1")
            .null_header("é")
            .header("a", ""),
        Event::new(&topic, "").key("").id(given_id).timestamp(time),
        Event::tombstone(&topic, given_id),
        Event::json(&topic, &[1, 2])?,
        Event::new(&topic, "copy")
            .key(-7)
            .verbatim_headers([("id", Some(&b"theirs"[..]))]),
    ];
    let tx = rig.client.transaction().await?;
    let ids = Outbox::new()
        .stage_all(&tx, events.map(|event| event.partition(2)))
        .await?;
    tx.commit().await?;

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let relay = Relay::builder(rig.database.url(), rig.kafka.brokers()).build()?;
    let health = relay.health();
    assert!(health.problem().is_some());
    let running = tokio::spawn(relay.run(stopped));
    let records = rig.published(&topic, 5).await?;
    assert_eq!((health.is_leader(), health.problem()), (true, None));
    drop(stop);
    running.await??;
    assert!(
        rig.value::<bool>("select holder is null from oncebox.relay_lease")
            .await?
    );

    let bytes = |bytes: &[u8]| Some(bytes.to_vec());
    let contents: Vec<_> = records
        .iter()
        .map(|r| (r.partition, r.key.clone(), r.payload.clone()))
        .collect();
    let expected = [
        (2, bytes(&[255, 0]), bytes(&[0, 255])),
        (2, bytes(b""), bytes(b"")),
        (2, bytes(given_id.to_string().as_bytes()), None),
        (2, None, bytes(b"[1,2]")),
        (2, bytes(b"-7"), bytes(b"copy")),
    ];
    assert_eq!(contents, expected);
    let header = |name: &str, value| (name.to_owned(), value);
    let id = |index: usize| header("id", bytes(ids[index].to_string().as_bytes()));
    assert_eq!(
        records[0].headers,
        [
            id(0),
            header("a", bytes(b"1")),
            header("é", None),
            header("a", bytes(b""))
        ]
    );
    assert_eq!((ids[0].get_version_num(), ids[1]), (7, given_id));
    assert_eq!(records[1].headers, [id(1)]);
    assert_eq!(
        records[1].timestamp as u128,
        time.duration_since(UNIX_EPOCH)?.as_millis()
    );
    assert_eq!(records[4].headers, [header("id", bytes(b"theirs"))]);
    Ok(())
}

#[tokio::test]
async fn r12_keys_land_where_a_java_producer_puts_them() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(7).await?;
    let mut random = fastrand::Rng::with_seed(12);
    let hex = |length| {
        (0..length)
            .map(|_| format!("{:02x}", random.u8(..)))
            .collect::<String>()
    };
    let keys: Vec<_> = (0..100).map(hex).collect();

    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/relay/KeyProducer.java");
    let mut java = Jars::kafka().await?.program(source).await?;
    run(java.arg(rig.kafka.brokers()).arg(&topic).args(&keys)).await?;
    let stage = "select oncebox.stage($1, decode(key, 'hex'), 'relay') from unnest($2::text[]) key";
    rig.client.execute(stage, &[&topic, &keys]).await?;
    let _relay = rig.relay("")?;

    let records = rig.published(&topic, 200).await?;
    let placed_by = |sender| -> HashMap<_, _> {
        records
            .iter()
            .filter(|r| r.text() == sender)
            .map(|r| (&r.key, r.partition))
            .collect()
    };
    assert_eq!(placed_by("java").len(), 100);
    assert_eq!(placed_by("relay"), placed_by("java"));
    Ok(())
}

#[tokio::test]
async fn another_schema_works_throughout_and_logs_hold_no_payloads() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let missing = rig.fails(1, "relay --schema Other-1").await?;
    assert!(
        missing.contains("run `oncebox migrate --schema Other-1`"),
        "{missing}"
    );

    rig.oncebox("migrate --schema Other-1").await?;
    rig.sql(&format!(
        "select \"Other-1\".stage('{topic}', 'secret key', 'secret payload')"
    ))
    .await?;
    let mut command = rig.command("relay --schema Other-1 --log-format json");
    let relay = Process::spawn("relay", command.env("RUST_LOG", "trace"))?.quiet();
    assert_eq!(
        payloads(&rig.kafka.wait_for_records(&topic, 1).await?),
        ["secret payload"]
    );
    assert!(relay.terminate().await?.success());
    for line in relay.log().lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line)?["level"].is_string());
        assert!(!line.contains("secret"), "{line}");
    }
    Ok(())
}
