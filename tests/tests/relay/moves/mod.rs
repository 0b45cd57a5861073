//! A move by logical replication, which brings the rows and leaves the sequences behind.

mod replication;

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{PgBouncer, free_port, unique_name};

use self::replication::{Move, USE_TRANSACTION_IDS, copy, faults, mend, set_aside, stage};
use crate::rig::{BRISK, Rig, check_once, http_get, payloads};

#[tokio::test]
async fn a_relay_waits_for_the_mend_and_then_publishes_in_order() -> Result<()> {
    let moved = Move::with_two_pending().await?;
    let (rig, topic) = (&moved.new, &moved.topic);
    stage(rig, topic, 6..=8).await?;
    assert!(faults(rig).await?[0].contains("oncebox.outbox_seq_seq is at 3"));

    // A role that may not read the sequences itself.
    let role = unique_name("relay");
    let grants = rig
        .oncebox(&format!("sql --grants --access relay --role {role}"))
        .await?;
    rig.sql(&format!("create role {role} login; {grants}"))
        .await?;
    let (url, port) = (rig.database.as_user(&role, "p").url(), free_port()?);
    let relay = rig.relay(&format!("--database-url {url} --listen 127.0.0.1:{port}"))?;
    relay.wait_for_log("mend_sequences()").await?;
    let (code, health) = http_get(port, "/health").await?;
    assert!(code == 503 && health.contains("outbox_seq_seq"), "{health}");
    assert!(rig.oncebox("status").await?.contains("outbox_seq_seq"));

    // Two failures take the sequence past the old rows, which mends nothing.
    for _ in 0..2 {
        assert!(stage(rig, topic, [9]).await.is_err());
    }
    stage(rig, topic, [9]).await?;
    let take =
        "select taken from oncebox.relay_take(gen_random_uuid(), '', '1 s', gen_random_uuid())";
    assert!(!rig.value::<bool>(take).await?);
    assert_eq!(rig.kafka.read_committed(topic).await?.len(), 0);

    mend(rig, "outbox_seq_seq").await?;
    stage(rig, topic, [10]).await?;
    moved.expect(4..=10).await?;
    assert!(rig.json("status").await?["leader"].is_string());
    Ok(())
}

#[tokio::test]
async fn a_move_is_found_after_failed_stagings_have_hidden_it_and_despite_the_clocks() -> Result<()>
{
    let moved = Move::prepare().await?;
    let (old, new, topic) = (&moved.old, &moved.new, &moved.topic);
    // An old server has used more transaction ids than a new one. This one's clock is ahead too.
    old.sql(USE_TRANSACTION_IDS).await?;
    stage(old, topic, [1, 0, 0, 2]).await?;
    old.sql("delete from oncebox.outbox where payload = '0'; update oncebox.outbox set staged_at = staged_at + '1 h'").await?;
    moved.subscribe().await?;
    moved.cut_over().await?;

    for number in 3..=6 {
        let in_savepoint =
            format!("savepoint s; select oncebox.stage('{topic}', 'k', '{number}'); commit");
        while new.sql(&format!("begin; {in_savepoint}")).await.is_err() {
            new.sql("rollback").await?;
        }
    }
    assert!(faults(new).await?[0].contains("ahead of older ones"));
    let relay = new.relay("")?;
    relay.wait_for_log("outbox_seq_seq").await?;
    mend(new, "outbox_seq_seq").await?;
    moved.expect(1..=6).await
}

#[tokio::test]
async fn a_hidden_move_to_a_busier_server_is_found_in_the_outbox_and_the_inbox() -> Result<()> {
    let moved = Move::prepare().await?;
    let (old, new, topic) = (&moved.old, &moved.new, &moved.topic);
    new.sql(USE_TRANSACTION_IDS).await?;
    stage(old, topic, [0, 1]).await?;
    for statement in [
        &set_aside(0),
        &set_aside(1),
        "delete from oncebox.outbox where seq = 1; delete from oncebox.inbox_set_aside where seq = 1",
    ] {
        old.sql(statement).await?;
    }
    moved.subscribe().await?;
    moved.cut_over().await?;

    for (number, fits) in [(2, true), (3, false), (3, true)] {
        assert_eq!(stage(new, topic, [number]).await.is_ok(), fits);
        assert_eq!(new.sql(&set_aside(number)).await.is_ok(), fits);
    }
    assert_eq!(faults(new).await?.len(), 2);
    // A hold has to follow its event to the new number.
    new.sql("insert into oncebox.outbox_held_event (seq, id, topic, key, error) select seq, id, topic, key, '' from oncebox.outbox where seq = 3").await?;
    mend(new, "inbox_set_aside_seq_seq").await?;
    let order = "select array_agg(kafka_offset order by seq) from oncebox.inbox_set_aside";
    assert_eq!(new.value::<Vec<i64>>(order).await?, [1, 2, 3]);
    let _relay = new.relay("")?;
    assert_eq!(
        payloads(&new.kafka.wait_for_records(topic, 2).await?),
        ["1", "2"]
    );
    new.oncebox(&format!("failed retry --topic {topic}"))
        .await?;
    moved.expect(1..=3).await
}

#[tokio::test]
async fn a_leader_whose_pooler_is_switched_stops_and_the_mend_is_safe_beside_writers() -> Result<()>
{
    let moved = Move::prepare().await?;
    let (old, new, topic) = (&moved.old, &moved.new, &moved.topic);
    let missing = old.kafka.topic_name();
    let pooler = PgBouncer::start(&old.database).await?;
    let url = old.database.via(pooler.port()).url();
    let relay = old.relay(&format!("--database-url {url} --lease 1h"))?;
    old.sql("select setval('oncebox.outbox_seq_seq', 1000000)")
        .await?;
    old.sql(&format!("select oncebox.stage('{topic}', 'k', '0')"))
        .await?;
    old.published(topic, 1).await?;
    stage(old, &missing, [1, 2]).await?;
    old.until("exists (select from oncebox.outbox_held_topic)")
        .await?;
    moved.subscribe().await?;
    pooler.console("PAUSE").await?;
    moved.cut_over().await?;
    pooler.retarget(new.database.port()).await?;
    pooler.console("RESUME").await?;

    // Its stamp came with the move. It has no reason to take the lease again for a quarter of an hour.
    stage(new, &missing, [3]).await?;
    let (next, stop) = (AtomicI32::new(1), AtomicBool::new(false));
    let writers = (0..4).map(async |_| {
        let client = new.database.connect().await?;
        client
            .batch_execute("set default_transaction_isolation = 'repeatable read'")
            .await?;
        while !stop.load(SeqCst) {
            client
                .batch_execute("begin; select pg_advisory_xact_lock(1)")
                .await?;
            let number = next.fetch_add(1, SeqCst);
            let stage = format!("select oncebox.stage('{topic}', 'k', '{number}'); commit");
            client.batch_execute(&stage).await?;
        }
        anyhow::Ok(())
    });
    let operator = async {
        new.until("(select count(*) > 50 from oncebox.outbox)")
            .await?;
        relay.wait_for_log("outbox_seq_seq").await?;
        assert_eq!(new.kafka.read_committed(topic).await?.len(), 1);
        new.sql("set default_transaction_isolation = serializable")
            .await?;
        mend(new, "outbox_seq_seq").await?;
        stop.store(true, SeqCst);
        anyhow::Ok(())
    };
    tokio::try_join!(try_join_all(writers), operator)?;

    let count = next.load(SeqCst);
    check_once(&new.published(topic, count as usize).await?, 0..count)?;
    new.kafka.create_topic(&missing, 1, &[]).await?;
    assert_eq!(
        payloads(&new.published(&missing, 3).await?),
        ["1", "2", "3"]
    );
    assert!(relay.exit_status().is_none());
    Ok(())
}

#[tokio::test]
async fn every_sequence_is_named_and_what_refers_to_its_numbers_stays_right() -> Result<()> {
    let moved = Move::prepare().await?;
    let (old, new, topic) = (&moved.old, &moved.new, &moved.topic);
    let discard = "with gone as (delete from oncebox.inbox_set_aside where kafka_offset <> 3 returning *)
        insert into oncebox.inbox_discarded (seq, consumer, id, windowed, in_doubt, attempts, reason, topic, partition, kafka_offset, headers)
        select seq, consumer, id, windowed, false, 1, '', topic, partition, kafka_offset, headers from gone";
    for offset in 1..=4 {
        old.sql(&set_aside(offset)).await?;
    }
    old.sql(discard).await?;
    // Event 1 is kept, 2 is in Kafka with its batch on record, and 3 is held.
    let flags = format!("{BRISK} --keep-published 1h --batch-events 1");
    let relay = old.relay(&flags)?;
    stage(old, topic, [1]).await?;
    old.published(topic, 1).await?;
    relay.terminate().await?;
    stage(old, topic, [2]).await?;
    old.struck_relay("SIGKILL:committed:1", &flags).await?;
    stage(old, topic, [3]).await?;
    old.sql(
        "insert into oncebox.outbox_held_event (seq, id, topic, key, error) select seq, id, topic, key, '' from oncebox.outbox where seq = 3;
        insert into oncebox.outbox_discarded (staged_at, id, topic, error, reason) values (now(), gen_random_uuid(), 't', '', '')",
    )
    .await?;
    moved.subscribe().await?;
    moved.cut_over().await?;
    stage(new, topic, [4]).await?;
    new.sql(&set_aside(5)).await?;

    // These two number no rows.
    let sequences = "select array_agg(sequencename::text) from pg_sequences
        where sequencename not in ('sequence_canary_seq', 'clock_seen')";
    let sequences: Vec<String> = new.value(sequences).await?;
    let watched: i64 = new
        .value("select count(*) from oncebox.sequence_positions()")
        .await?;
    assert_eq!(watched, sequences.len() as i64, "a sequence is not watched");
    let found = faults(new).await?.concat();
    for table in [
        "outbox_seq",
        "outbox_published",
        "outbox_discarded",
        "relay_batch",
        "inbox_set_aside",
    ] {
        assert!(found.contains(&format!("oncebox.{table}_")), "{found}");
    }
    mend(new, "inbox_set_aside_seq_seq").await?;

    new.sql(&set_aside(6)).await?;
    let order = "select array_agg(kafka_offset order by seq) from oncebox.inbox_set_aside";
    assert_eq!(new.value::<Vec<i64>>(order).await?, [3, 5, 6]);
    new.sql(discard).await?;
    let _relay = new.relay(&flags)?;
    new.until("not exists (select from oncebox.relay_batch)")
        .await?;
    assert_eq!(new.count("outbox").await?, 2);
    new.oncebox(&format!("failed retry --topic {topic}"))
        .await?;
    moved.expect(1..=4).await?;
    new.oncebox(&format!("audit --topic {topic}"))
        .await
        .map(drop)
}

#[tokio::test]
async fn timers_that_share_a_due_time_keep_their_order() -> Result<()> {
    // With more timers set after the move than before, the sequence no longer looks behind.
    for last in [3, 6] {
        let moved = Move::prepare().await?;
        let (old, new, topic) = (&moved.old, &moved.new, &moved.topic);
        let set =
            |n| format!("select oncebox.schedule('{topic}', 'k', '{n}', 'epoch', name => '{n}')");
        old.sql(&format!(
            "{}; select oncebox.cancel('0'); {}; {}",
            set(0),
            set(1),
            set(2)
        ))
        .await?;
        moved.subscribe().await?;
        moved.cut_over().await?;
        for number in 3..=last {
            while new.sql(&set(number)).await.is_err() {}
        }
        let relay = new.relay("")?;
        relay.wait_for_log("outbox_timer_seq_seq").await?;
        mend(new, "outbox_timer_seq_seq").await?;
        moved.expect(1..=last).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_move_that_sets_the_sequences_before_it_stages_needs_no_mend() -> Result<()> {
    let moved = Move::with_two_pending().await?;
    moved
        .new
        .sql("select setval('oncebox.outbox_seq_seq', 5)")
        .await?;
    stage(&moved.new, &moved.topic, 6..=8).await?;
    assert_eq!(faults(&moved.new).await?, [""; 0]);
    let _relay = moved.new.relay("")?;
    moved.expect(4..=8).await
}

#[tokio::test]
async fn a_dump_raises_no_alarm_however_the_clock_behaves() -> Result<()> {
    let (old, new) = (Rig::new().await?, Rig::unmigrated().await?);
    let topic = old.kafka.topic(1).await?;
    stage(&old, &topic, 1..=2).await?;
    copy(&old.database, &new.database, "--no-comments").await?;
    stage(&new, &topic, 3..=4).await?;
    // The last row now looks as if it had come from elsewhere, long before the others.
    new.sql("update oncebox.outbox set staged_at = staged_at - '1 h'::interval, xid = '9999999999' where seq = 4;
        create table oncebox.customers (id bigint generated always as identity);
        insert into oncebox.customers overriding system value values (9)")
        .await?;
    assert_eq!(faults(&new).await?, [""; 0]);
    let _relay = new.relay("")?;
    assert_eq!(
        payloads(&new.published(&topic, 4).await?),
        ["1", "2", "3", "4"]
    );
    Ok(())
}

#[tokio::test]
async fn a_sequence_that_was_reset_by_hand_stays_a_fault_until_it_is_mended() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    stage(&rig, &topic, [0, 1]).await?;
    rig.sql(
        "delete from oncebox.outbox where seq = 1; alter sequence oncebox.outbox_seq_seq restart",
    )
    .await?;
    stage(&rig, &topic, [2]).await?;
    let relay = rig.relay("")?;
    relay.wait_for_log("outbox_seq_seq").await?;
    rig.sql("select setval('oncebox.outbox_seq_seq', 100)")
        .await?;
    stage(&rig, &topic, [3]).await?;

    // A mend that is rolled back leaves the fault as it was.
    rig.sql("begin; select oncebox.mend_sequences(); rollback")
        .await?;
    mend(&rig, "outbox_seq_seq").await?;
    assert_eq!(payloads(&rig.published(&topic, 3).await?), ["1", "2", "3"]);
    Ok(())
}
