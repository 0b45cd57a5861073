//! What happens to a broker's files: changed bytes, a lost end, and compaction.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use oncebox_harness::{Kafka, NewRecord, Process, TIMEOUT, eventually, run};
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::world::{World, numbered, record};

fn segment(world: &World<'_>) -> Result<PathBuf> {
    world.kafka.first_segment(0, &world.topic, 0)
}

/// With many zeros, which librdkafka takes for lengths once a checksum has failed.
pub(crate) fn send(
    producer: &BaseProducer,
    world: &World<'_>,
    partition: i32,
    text: &str,
) -> Result<()> {
    let header = |key, value| Header {
        key,
        value: Some(value),
    };
    let (key, id) = (format!("k{partition}"), format!("{partition}/{text}"));
    let headers = OwnedHeaders::new()
        .insert(header("id", id.as_bytes()))
        .insert(header("zeros", &[0; 500]));
    let record = BaseRecord::to(&world.topic).partition(partition).key(&key);
    let sent = producer.send(record.payload(text).headers(headers));
    Ok(sent.map_err(|(error, _)| error)?)
}

/// Sends one batch to partition 0, and returns where it ends in the file.
fn send_batch(world: &World<'_>, codec: &str, values: std::ops::Range<usize>) -> Result<u64> {
    let mut config = world.kafka.client_config();
    config
        .set("compression.type", codec)
        .set("linger.ms", "100000");
    let producer: BaseProducer = config
        .set("batch.num.messages", values.len().to_string())
        .create()?;
    producer
        .client()
        .fetch_metadata(Some(&world.topic), TIMEOUT)?;
    for value in values.map(|value| value.to_string()) {
        send(&producer, world, 0, &value)?;
    }
    producer.flush(TIMEOUT)?;
    Ok(fs::metadata(segment(world)?)?.len())
}

fn flip_bit(world: &World<'_>, position: u64) -> Result<()> {
    flip_bits(segment(world)?, position, 1)
}

pub(crate) fn flip_bits(segment: PathBuf, position: u64, bits: u8) -> Result<()> {
    let file = File::options().read(true).write(true).open(segment)?;
    let mut byte = [0];
    file.read_exact_at(&mut byte, position)?;
    Ok(file.write_all_at(&[byte[0] ^ bits], position)?)
}

/// Damages the second of three batches, and checks that only its partition stops.
async fn stopped_at_ten<'k>(kafka: &'k Kafka, codec: &str) -> Result<(World<'k>, Process, u64)> {
    let world = World::on_kafka(kafka, 2).await?;
    send_batch(&world, codec, 0..10)?;
    let damaged = send_batch(&world, codec, 10..47)? - 8;
    send_batch(&world, codec, 47..50)?;
    flip_bit(&world, damaged)?;
    let service = world.service(&[])?;
    service.wait_for_log("stopped at a corrupt record").await?;
    world.produce([record("other", 1).partition(1)]).await?;
    world.wait_for_commit(11).await?;
    assert_eq!(world.db.count("effects").await?, 11);
    assert_eq!(world.db.gaps().await?, ["0 corrupt 10.."]);
    Ok((world, service, damaged))
}

async fn a_corrupt_batch_is_skipped_on_request(kafka: &Kafka, codec: &str) -> Result<()> {
    let (world, service, _) = stopped_at_ten(kafka, codec).await?;
    let db = &world.db;
    let status = run(db.cli(&["status"])).await?;
    assert!(
        status.contains("partition is stopped") && status.contains("gaps skip 1"),
        "{status}"
    );
    let brokers = kafka.brokers();
    let audit = run(db.cli(&["audit", "--topic", &world.topic, "--brokers", &brokers])).await;
    let audit = format!("{:#}", audit.unwrap_err());
    assert!(audit.contains("has a corrupt batch"), "{audit}");
    let refused = run(db.cli(&["gaps", "ack", "1", "--reason", "seen"])).await;
    assert!(format!("{:#}", refused.unwrap_err()).contains("stops its partition"));

    assert!(service.terminate().await?.success());
    let service = world.service(&[])?;
    service.wait_for_log("stopped at a corrupt record").await?;
    run(db.cli(&["gaps", "skip", "1", "--reason", "no good copy"])).await?;
    world.wait_for_commit(51).await?;
    let handled: Vec<_> = (0..10).chain(47..50).map(|n| n.to_string()).collect();
    assert_eq!(db.values("k0").await?, handled);
    assert_eq!(db.gaps().await?, [""; 0]);
    let all = run(db.cli(&["gaps", "list", "--all"])).await?;
    assert!(
        all.contains("10 to 46") && all.contains("no good copy"),
        "{all}"
    );
    Ok(())
}

/// Each partition has its damage in another place: the length, the format, the checksum, or what that covers.
async fn damage_anywhere_in_a_batch_stops_only_its_partition(kafka: &Kafka) -> Result<()> {
    let bytes = [11, 16, 17, 22, 26, 60, 61, 5000];
    let damages: Vec<_> = (bytes.into_iter())
        .flat_map(|byte| [1, 2, 0x80].map(|bits| (byte, bits)))
        // The last two lengths reach beyond the file.
        .chain([(8, 0x80), (10, 1), (10, 2), (8, 1), (10, 0x80)])
        .collect();
    let sound = damages.len() as i32;
    let world = World::on_kafka(kafka, sound + 1).await?;
    let file = |partition| kafka.first_segment(0, &world.topic, partition);
    let producer: BaseProducer = kafka.client_config().set("linger.ms", "100000").create()?;
    let mut starts = Vec::new();
    for values in [0..1, 1..21, 21..23] {
        for partition in 0..=sound {
            if values.start == 1 {
                starts.push(fs::metadata(file(partition)?)?.len());
            }
            for value in values.clone() {
                send(&producer, &world, partition, &value.to_string())?;
            }
        }
        producer.flush(TIMEOUT)?;
    }
    let (mut gaps, last_start) = (Vec::new(), starts[sound as usize - 1]);
    for (partition, (start, (byte, bits))) in (0..).zip(starts.into_iter().zip(damages)) {
        flip_bits(file(partition)?, start + byte, bits)?;
        gaps.push(format!("{partition} corrupt 1.."));
    }
    let service = world.service(&[])?;
    let stopped = "select string_agg(partition || ' ' || cause || ' ' || first_offset || '..', ',' order by partition)
        from oncebox.inbox_gaps";
    let client = world.db.database.connect().await?;
    let all_stopped = || async {
        let found: Option<String> = client.query_typed_one(stopped, &[]).await?.get(0);
        ensure!(found == Some(gaps.join(",")), "the gaps are {found:?}");
        Ok(true)
    };
    service
        .wait_until("the partitions stop", all_stopped)
        .await?;
    world.wait_for_commit(i64::from(sound) + 23).await?;
    assert_eq!(world.db.count("effects").await?, i64::from(sound) + 23);

    // A broker that is only slow looks like the last, so that stop ends by itself.
    flip_bits(file(sound - 1)?, last_start + 10, 0x80)?;
    world.wait_for_commit(i64::from(sound) + 22 + 23).await?;
    let stops = world.db.count("oncebox.inbox_gaps").await?;
    assert_eq!(stops, i64::from(sound) - 1);
    Ok(())
}

/// Compaction leaves each producer's last batch behind, empty. librdkafka doubles a limit for each
/// fetch that yields nothing, and from 1 GiB on it calls such a fetch too large.
async fn empty_batches_are_not_corrupt(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let set = |name, value| kafka.alter_topic(&world.topic, name, value);
    set("segment.bytes", "1048576").await?;
    for value in 0..5 {
        let large = record("k0", value).header("filler", vec![0; 700_000]);
        world.produce([large]).await?;
    }
    set("cleanup.policy", "compact").await?;
    eventually("the log is compacted", || async {
        Ok(kafka.read_committed(&world.topic).await?.len() == 2)
    })
    .await?;
    let service = world.service(&["-X", "max.partition.fetch.bytes", "1000000000"])?;
    eventually("the consumer is done or stopped", || async {
        Ok(world.committed().await? == 5 || service.log().contains("corrupt"))
    })
    .await?;
    assert_eq!(world.db.gaps().await?, [""; 0]);
    assert_eq!(world.db.values("k0").await?, ["3", "4"]);
    Ok(())
}

#[tokio::test]
async fn plain_kills_raise_no_warning_about_an_idle_partition() -> Result<()> {
    let world = World::new(1).await?;
    for _ in 0..4 {
        // A static member takes its partition back at once.
        let service = world.service(&["-X", "group.instance.id", "one"])?;
        service.wait_for_log("partition assigned").await?;
        world
            .db
            .execute("delete from oncebox.inbox_instance")
            .await?;
        let reported = "oncebox.inbox_instance where partitions <> '{}'";
        world.db.wait_for(1, reported).await?;
        service.kill().await?;
        assert!(!service.log().contains("corrupt"), "{}", service.log());
    }
    Ok(())
}

async fn a_repaired_batch_is_read_on_request(kafka: &Kafka) -> Result<()> {
    let (world, service, damaged) = stopped_at_ten(kafka, "zstd").await?;
    run(world.db.cli(&["gaps", "retry", "1"])).await?;
    service.wait_for_log("is read again").await?;
    world.db.wait_for_gaps(&["0 corrupt 10.."]).await?;
    flip_bit(&world, damaged)?;
    run(world.db.cli(&["gaps", "retry", "--topic", &world.topic])).await?;
    world.wait_for_commit(51).await?;
    world
        .db
        .execute("delete from effects where key = 'other'")
        .await?;
    world.db.assert_numbered(1, 50).await?;
    assert_eq!(world.db.count("oncebox.inbox_gaps").await?, 0);
    Ok(())
}

async fn a_stop_ends_when_kafka_deletes_the_batch(kafka: &Kafka) -> Result<()> {
    let (world, _service, _) = stopped_at_ten(kafka, "gzip").await?;
    world.delete_records_below(47).await?;
    world.wait_for_commit(51).await?;
    world.db.wait_for_gaps(&["0 deleted 10..47"]).await
}

async fn a_stop_ends_when_the_group_is_moved_past_it(kafka: &Kafka) -> Result<()> {
    let (world, service, _) = stopped_at_ten(kafka, "snappy").await?;
    service.terminate().await?;
    world.reset_group(47).await?;
    let _service = world.service(&[])?;
    world.wait_for_commit(51).await?;
    world.db.wait_for_gaps(&["0 skipped 10..47"]).await
}

async fn compaction_leaves_no_gap(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    world.produce([record("first", 0)]).await?;
    world.consume_until(1).await?;
    for (name, value) in [
        ("cleanup.policy", "compact"),
        ("min.cleanable.dirty.ratio", "0.01"),
        ("segment.ms", "1"),
    ] {
        kafka.alter_topic(&world.topic, name, value).await?;
    }
    world
        .produce([record("first", 1)].into_iter().chain(numbered(1, 0..50)))
        .await?;
    // A later timestamp closes the segment.
    let later = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64 + 60_000;
    world
        .produce([NewRecord::new("").key("last").id("last").timestamp(later)])
        .await?;
    eventually("the log is compacted", || async {
        Ok(kafka.read_committed(&world.topic).await?.len() == 3)
    })
    .await?;
    let consumer = world.start()?;
    world.wait_for_commit(53).await?;
    assert_eq!(world.db.count("effects").await?, 4);
    assert_eq!(world.db.gaps().await?, [""; 0]);
    consumer.stop().await
}

/// Three consumers have read 20 records, of which the broker then loses the last 10.
async fn a_log_that_loses_its_end_is_read_from_there(kafka: &Kafka) -> Result<()> {
    let mut cases = Vec::new();
    for _ in 0..3 {
        let world = World::on_kafka(kafka, 1).await?;
        send_batch(&world, "none", 0..10)?;
        send_batch(&world, "none", 10..20)?;
        let service = world.service(&[])?;
        world.wait_for_commit(20).await?;
        // Reading from the beginning would then handle these again.
        world.db.execute("delete from oncebox.inbox").await?;
        cases.push((world, service));
    }
    let [(stopped, first), (frozen, second), (running, _)] = &cases[..] else {
        unreachable!()
    };
    first.terminate().await?;
    second.freeze()?;
    kafka.stop_for_recovery(0).await?;
    for (world, _) in &cases {
        kafka.cut_log(0, &world.topic, 0, 10)?;
    }
    kafka.restart(0).await?;
    for world in [stopped, frozen] {
        world.produce(numbered(1, 20..50)).await?;
    }
    let _first = stopped.service(&[])?;
    second.thaw()?;
    running.db.wait_for_gaps(&["0 truncated 20.."]).await?;
    running.produce(numbered(1, 20..50)).await?;
    for (world, ..) in &cases {
        world.wait_for_commit(40).await?;
        world.db.assert_numbered(1, 50).await?;
        assert_eq!(world.db.gaps().await?, ["0 truncated 20.."]);
    }
    Ok(())
}

/// The log is cut at 10 and grows to 40 with no new leader epoch, as when a cluster of one node crashes on
/// Kafka 3.9, or comes back from a snapshot of its disk.
async fn a_log_that_is_rewritten_in_the_same_epoch_is_read_again(kafka: &Kafka) -> Result<()> {
    let rewritten = World::on_kafka(kafka, 1).await?;
    let (stopped, running, behind) = (
        World::on_kafka(kafka, 1).await?,
        World::on_kafka(kafka, 1).await?,
        World::on_kafka(kafka, 1).await?,
    );
    let ten_days_ago = std::time::UNIX_EPOCH.elapsed()?.as_millis() as i64 - 864_000_000;
    for world in [&rewritten, &stopped, &running, &behind] {
        for name in ["retention.ms", "segment.ms"] {
            kafka.alter_topic(&world.topic, name, "8640000000").await?;
        }
        let old = numbered(1, 0..5).map(|record| record.timestamp(ten_days_ago));
        world.produce(old).await?;
    }
    send_batch(&rewritten, "none", 5..10)?;
    send_batch(&rewritten, "none", 20..50)?;
    for world in [&stopped, &running] {
        // The ids of the old records have expired, and they must not be handled again.
        world.consume_until(5).await?;
        world.db.execute("delete from oncebox.inbox").await?;
        send_batch(world, "none", 5..20)?;
    }
    let _running = running.service(&["-X", "session.timeout.ms", "200000"])?;
    stopped.consume_until(20).await?;
    running.wait_for_commit(20).await?;
    // This one has read five records more than it has handled, and must not go on behind the cut.
    send_batch(&behind, "none", 5..20)?;
    let stuck = (0..5).map(|n| record("k0", format!("lost {n}")).header("do", "wait"));
    behind.produce(stuck).await?;
    let reading = behind.service(&[])?;
    let is_ahead =
        "oncebox.inbox_offsets where next_offset = 20 and landmarks #>> '{record,offset}' = '24'";
    behind.db.wait_for(1, is_ahead).await?;
    reading.kill().await?;

    kafka.stop_for_recovery(0).await?;
    for world in [&stopped, &running, &behind] {
        fs::copy(segment(&rewritten)?, segment(world)?)?;
    }
    kafka.restart(0).await?;
    let _restarted = [stopped.service(&[])?, behind.service(&[])?];
    for world in [&stopped, &running, &behind] {
        world.db.wait_for(1, "effects where value = '49'").await?;
        world.db.assert_numbered(1, 50).await?;
        world.db.wait_for_gaps(&["0 truncated 20.."]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_log_that_is_cut_on_a_lone_broker_costs_only_what_kafka_has_lost() -> Result<()> {
    let kafka = Kafka::builder().start().await?;
    a_log_that_loses_its_end_is_read_from_there(&kafka)
        .await
        .context("truncation")?;
    a_log_that_is_rewritten_in_the_same_epoch_is_read_again(&kafka)
        .await
        .context("one epoch")
}

#[tokio::test]
async fn damage_to_a_brokers_files_is_shown_and_reaches_no_handler() -> Result<()> {
    let kafka = Kafka::builder()
        .property("log.cleaner.backoff.ms", "200")
        .start()
        .await?;
    tokio::try_join!(
        a_corrupt_batch_is_skipped_on_request(&kafka, "none"),
        a_corrupt_batch_is_skipped_on_request(&kafka, "lz4"),
        a_repaired_batch_is_read_on_request(&kafka),
        a_stop_ends_when_kafka_deletes_the_batch(&kafka),
        a_stop_ends_when_the_group_is_moved_past_it(&kafka),
        compaction_leaves_no_gap(&kafka),
        empty_batches_are_not_corrupt(&kafka),
        damage_anywhere_in_a_batch_stops_only_its_partition(&kafka),
    )
    .map(drop)
}
