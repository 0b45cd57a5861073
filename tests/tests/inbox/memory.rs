//! A consumer's memory stays within what `limits.md` says, however much waits for it.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use oncebox_harness::{Kafka, NewRecord, Process, TIMEOUT, eventually};
use oncebox_inbox::{Failure, Selection};
use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::{
    script,
    world::{Running, World, record},
};

const MIB: usize = 1 << 20;
const LARGE: usize = 900_000;
/// Messages and bytes.
type Buffer = (usize, usize);
const DEFAULT: Buffer = (20_000, 64 * MIB);
const SMALL: Buffer = (2000, 8 * MIB);

/// Postgres keeps only the number with which a payload begins.
const KEEP_NUMBER: &str = "
    create function keep_number() returns trigger language plpgsql as $$ begin
        new.value := substr(new.value, 1, position(' ' in new.value) - 1);
        return new;
    end $$;
    create trigger keep_number before insert on effects for each row execute function keep_number()";

/// Sends compressed transactions, as the relay does. The keys `k0`, `k1`… each have a partition in turn.
struct Sender<'a> {
    world: &'a World<'a>,
    producer: BaseProducer,
    partitions: Range<usize>,
    keys: usize,
    payload: String,
    header: (&'a str, String),
}

impl<'a> Sender<'a> {
    fn new(world: &'a World<'a>, codec: &str, partitions: usize) -> Result<Self> {
        let producer: BaseProducer = (world.kafka.client_config())
            .set("transactional.id", &world.db.name)
            .set("compression.codec", codec)
            .set("message.max.bytes", "10000000")
            .set("queue.buffering.max.messages", "0")
            .set("queue.buffering.max.kbytes", "2000000")
            .create()?;
        producer.init_transactions(TIMEOUT)?;
        Ok(Self {
            world,
            producer,
            partitions: 0..partitions,
            keys: partitions,
            payload: String::new(),
            header: ("padding", String::new()),
        })
    }

    fn send(&self, values: Range<usize>, commits: bool) -> Result<()> {
        self.producer.begin_transaction()?;
        for (value, number) in values.flat_map(|v| (0..self.keys).map(move |key| (v, key))) {
            let (key, payload) = (format!("k{number}"), format!("{value} {}", self.payload));
            let id = ("id", format!("{key}/{value}/{commits}"));
            let headers = [&id, &self.header].into_iter();
            let headers = headers.fold(OwnedHeaders::new(), |headers, (key, value)| {
                let value = Some(value);
                headers.insert(Header { key, value })
            });
            let record = BaseRecord::to(&self.world.topic)
                .partition((self.partitions.start + number % self.partitions.len()) as i32)
                .key(&key)
                .payload(&payload)
                .headers(headers);
            self.producer.send(record).map_err(|(error, _)| error)?;
            self.producer.poll(Duration::ZERO);
        }
        self.producer.flush(TIMEOUT)?;
        Ok(match commits {
            true => self.producer.commit_transaction(TIMEOUT),
            false => self.producer.abort_transaction(TIMEOUT),
        }?)
    }
}

fn repetitive(bytes: usize) -> String {
    let line = r#"{"sku":"A-1","count":1},"#;
    line.repeat(bytes / line.len())
}

async fn world(partitions: i32) -> Result<World<'static>> {
    let world = World::new(partitions).await?;
    world.db.execute(KEEP_NUMBER).await?;
    Ok(world)
}

fn start(world: &World<'_>, buffer: Buffer, arguments: &[&str]) -> Result<Process> {
    let (messages, bytes) = (buffer.0.to_string(), buffer.1.to_string());
    let service = world.service(&[&["--buffer", &messages, &bytes], arguments].concat())?;
    Ok(service.quiet())
}

/// The rows of the table in `limits.md`, for one broker and four handlers. `job` is the most that
/// one handler is given.
fn bound((messages, bytes): Buffer, largest: usize, job: usize) -> usize {
    let buffer = bytes.max(32 * MIB) + bytes / 2 + messages * 1024 + largest;
    10 * MIB + buffer + (30 * MIB + largest) + 4 * 4 * job
}

/// The most that it has had, without its code.
fn peak(process: &Process) -> Result<usize> {
    Ok((process.peak_rss()? - process.code_rss()?) as usize)
}

fn within(bound: usize, process: &Process, case: &str) -> Result<()> {
    let taken = peak(process)?;
    println!("{case}: {} of {} MiB", taken / MIB, bound / MIB);
    ensure!(taken <= bound, "{case} took {} MiB", taken / MIB);
    Ok(())
}

/// Four partitions each have a backlog of `each` events.
async fn drain_large_events(buffer: Buffer, bytes: usize, each: usize) -> Result<()> {
    let world = world(4).await?;
    let mut sender = Sender::new(&world, "lz4", 4)?;
    sender.payload = repetitive(bytes);
    // Fetches are cut short before, between and after the aborted ones.
    sender.send(0..each / 4, true)?;
    sender.send(0..each / 8, false)?;
    sender.send(each / 4..each, true)?;
    let service = start(&world, buffer, &[])?;
    world.db.wait_for(4 * each as i64, "effects").await?;
    world.db.assert_numbered(4, each).await?;
    within(bound(buffer, bytes, bytes), &service, "repetitive JSON")?;

    let last_start = "select max(first) from (select min(n) as first from effects group by key) k";
    let last_start = world.db.number(last_start).await?;
    println!("the last partition began at {last_start}");
    ensure!(last_start < 2 * each as i64, "a partition was starved");
    Ok(())
}

#[tokio::test]
async fn large_events_that_compress_well_arrive_in_turn_within_the_bound() -> Result<()> {
    drain_large_events(DEFAULT, LARGE, 125).await
}

#[tokio::test]
async fn so_do_events_of_ten_times_that_size() -> Result<()> {
    drain_large_events(SMALL, 10 * LARGE, 12).await
}

#[tokio::test]
async fn ten_times_the_backlog_on_three_brokers_is_read_in_turn_within_the_bound() -> Result<()> {
    let kafka = Kafka::builder()
        .brokers(3)
        .property("broker.session.timeout.ms", "60000")
        .start()
        .await?;
    let world = World::on_kafka(&kafka, 6).await?;
    world.db.execute(KEEP_NUMBER).await?;
    let leaders = kafka.leaders(&world.topic).await?;
    assert_eq!(HashSet::<_>::from_iter(leaders).len(), 3);
    let mut sender = Sender::new(&world, "lz4", 6)?;
    sender.payload = repetitive(LARGE);
    for part in 0..40 {
        sender.send(21 * part..21 * (part + 1), true)?;
    }

    // Every fetch meets the whole backlog, so there is no need to drain it.
    let service = start(&world, SMALL, &[])?;
    let under_way = "(select from effects group by key having count(*) >= 25) as keys";
    world.db.wait_for(6, under_way).await?;
    for (key, values) in world.db.effects().await? {
        let in_order = (0..values.len()).map(|value| value.to_string());
        ensure!(values.len() < 840, "{key} kept the others waiting");
        assert_eq!(values, in_order.collect::<Vec<_>>(), "{key}");
    }
    let most = bound(SMALL, LARGE, LARGE) + 2 * (16 * MIB + LARGE);
    within(most, &service, "three brokers")
}

#[tokio::test]
async fn large_headers_count_like_payloads() -> Result<()> {
    let world = world(2).await?;
    let mut sender = Sender::new(&world, "zstd", 2)?;
    sender.header.1 = repetitive(LARGE);
    sender.send(0..150, true)?;
    let service = start(&world, SMALL, &["--batch", "100"])?;
    world.db.wait_for(300, "effects").await?;
    within(bound(SMALL, LARGE, 5 * MIB), &service, "large headers")
}

#[tokio::test]
async fn tiny_records_count_with_what_it_takes_to_hold_them() -> Result<()> {
    let world = world(2).await?;
    Sender::new(&world, "zstd", 2)?.send(0..200_000, true)?;
    let service = start(&world, SMALL, &["--batch", "100"])?;
    world.db.wait_for(3000, "effects").await?;
    within(bound(SMALL, 0, 0), &service, "tiny records")
}

#[tokio::test]
async fn a_paused_consumer_of_many_partitions_stops_reading_and_later_misses_nothing() -> Result<()>
{
    let world = world(300).await?;
    let service = start(&world, SMALL, &[])?;
    let mut sender = Sender::new(&world, "zstd", 300)?;
    sender.send(0..1, true)?;
    world.db.wait_for(300, "effects").await?;
    world.oncebox("pause --consumer NAME").await?;
    // The test is quick since few of these fill the buffer, and each waits for room first.
    (sender.keys, sender.payload) = (40, repetitive(4 * MIB));
    sender.send(1..2, true)?;
    (sender.keys, sender.payload) = (300, repetitive(LARGE));
    sender.send(2..3, true)?;
    let most = bound(SMALL, 4 * MIB, 4 * MIB);
    eventually("it stops growing", || async {
        let before = peak(&service)?;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        Ok(before > most || (before > 32 * MIB && peak(&service)? < before + LARGE))
    })
    .await?;
    within(most, &service, "paused")?;

    world.oncebox("resume --consumer NAME").await?;
    world.db.wait_for(640, "effects").await?;
    for (key, values) in world.db.effects().await? {
        let is_among_first = key[1..].parse::<usize>()? < 40;
        let expected = if is_among_first { "012" } else { "02" };
        assert_eq!(values.concat(), expected, "{key}");
    }
    within(most, &service, "resumed")
}

#[tokio::test]
async fn small_messages_pass_while_stuck_large_ones_fill_the_buffer() -> Result<()> {
    let world = world(8).await?;
    let mut sender = Sender::new(&world, "zstd", 8)?;
    (sender.keys, sender.payload) = (7, repetitive(8 * MIB));
    sender.header = ("do", "unavailable".into());
    sender.send(0..1, true)?;
    let _service = start(&world, SMALL, &[])?;
    world.db.wait_for_tries(20).await?;
    let small = (0..50).map(|value| record("free", format!("{value} ")).partition(7));
    world.produce(small).await?;
    world.db.wait_for(50, "effects").await?;

    world.db.mend().await?;
    world.db.wait_for(57, "effects").await
}

#[tokio::test]
async fn a_record_that_waits_for_room_survives_a_rebalance_or_is_shown_as_deleted() -> Result<()> {
    let world = world(5).await?;
    let mut sender = Sender::new(&world, "zstd", 4)?;
    (sender.partitions, sender.payload) = (1..5, repetitive(8 * MIB));
    sender.header = ("do", "unavailable".into());
    sender.send(0..1, true)?;
    let begun = Arc::new(Mutex::new(HashSet::new()));
    let start = || {
        let (begun, consumer) = (begun.clone(), world.consumer().buffer(SMALL.0, SMALL.1));
        let consumer = consumer.build(async move |tx, message| {
            begun.lock().unwrap().insert(message.partition());
            script::handle(tx, message).await
        });
        consumer.map(Running::start)
    };
    let first = start()?;
    let is_full = || async { Ok(begun.lock().unwrap().len() == 4) };
    eventually("stuck messages fill the buffer", is_full).await?;

    // The odd ones are larger than the partition's share.
    let padded = |value: usize| {
        let padding = vec![0; value % 2 * LARGE];
        let record = record("free", format!("{value} ")).partition(0);
        record.header("padding", padding)
    };
    world.produce((0..5).map(padded)).await?;
    world.wait_for_commit(1).await?;
    world.delete_records_below(2).await?;
    let second = start()?;
    world.db.wait_for(4, "effects").await?;
    assert_eq!(world.db.values("free").await?, ["0", "2", "3", "4"]);

    world.db.mend().await?;
    world.wait_for_commit(5 + 4 * 2).await?;
    assert_eq!(world.db.count("effects").await?, 8);
    assert_eq!(world.db.gaps().await?, ["0 deleted 1..2"]);
    first.stop().await.and(second.stop().await)
}

#[tokio::test]
async fn many_large_messages_are_retried_and_searched_within_the_bound() -> Result<()> {
    let world = world(1).await?;
    let mut sender = Sender::new(&world, "lz4", 1)?;
    (sender.keys, sender.payload) = (300, repetitive(LARGE));
    sender.header = ("do", "reject".into());
    sender.send(0..1, true)?;
    let service = start(&world, SMALL, &[])?;
    world.wait_for_commit(301).await?;
    service.terminate().await?;

    // So that they also wait between their attempts.
    let conflicts = "create sequence conflicts;
        create function conflict() returns trigger language plpgsql as $$ begin
            if nextval('conflicts') <= 300 then raise serialization_failure; end if;
            return new;
        end $$;
        create trigger conflict before insert on effects for each row execute function conflict()";
    world.db.execute(conflicts).await?;
    world.db.mend().await?;
    world.db.inbox().retry(&Selection::all()).await?;
    let service = start(&world, SMALL, &[])?;
    world.db.wait_for(300, "effects").await?;
    world.db.assert_numbered(300, 1).await?;
    let most = bound(SMALL, LARGE, LARGE) + SMALL.1;
    let retries = within(most, &service, "retries");

    world.reprocess("--key k299").await?;
    assert_eq!(world.db.values("k299").await?, ["0", "0"]);
    within(most + 60 * MIB, &service, "a search").and(retries)
}

#[tokio::test]
async fn a_large_message_that_is_retried_comes_whole_and_spends_its_attempts() -> Result<()> {
    let world = World::new(1).await?;
    let record = NewRecord::new(vec![7; LARGE]).key("k").id("large");
    world.produce([record]).await?;
    let consumer = Running::start(world.consumer().build(async |tx, message| {
        if message.payload() == Some(&vec![7; LARGE]) && message.key() == Some(b"k") {
            tx.batch_execute("select nextval('tries')").await?;
        }
        Err(Failure::from("it always fails"))
    })?);
    world.wait_for_commit(1).await?;
    world.db.inbox().retry(&Selection::all()).await?;
    let failed = "oncebox.inbox_set_aside where state = 'failed'";
    world.db.wait_for(1, failed).await?;
    assert_eq!(world.db.tries().await?, 6);
    consumer.stop().await
}

#[tokio::test]
async fn dedup_takes_no_more_than_a_consumer_and_a_relay() -> Result<()> {
    let world = World::new(2).await?;
    let copy = world.kafka.topic(1).await?;
    let mut sender = Sender::new(&world, "lz4", 2)?;
    (sender.keys, sender.payload) = (200, repetitive(LARGE));
    sender.send(0..1, true)?;
    let words = format!("dedup --from TOPIC --to {copy} --id header:id --consumer NAME");
    let dedup = Process::spawn("dedup", world.command(&words))?.quiet();
    world.wait_for_commit(202).await?;
    within(250 * MIB, &dedup, "dedup")
}
