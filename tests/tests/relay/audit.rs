//! What `audit` calls lost, what it excuses, and what it admits that it cannot tell.

use std::ops::Range;

use anyhow::{Result, anyhow};
use oncebox_harness::{Kafka, NewRecord, Process, eventually};
use rdkafka::{
    Offset, TopicPartitionList,
    admin::{AdminOptions, NewPartitions},
};
use serde_json::Value;

use crate::rig::Rig;

/// The Java partitioner puts these keys on partitions 0 and 1 of two.
const KEY_OF: [&str; 2] = ["'a'", "'d'"];
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

struct Audited<'a> {
    rig: &'a Rig<'a>,
    topic: String,
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    missing: u64,
    aged_out: u64,
    unknown: u64,
}

fn counts(missing: u64, aged_out: u64, unknown: u64) -> Counts {
    Counts {
        missing,
        aged_out,
        unknown,
    }
}

impl<'a> Audited<'a> {
    async fn new(rig: &'a Rig<'a>, partitions: i32, settings: &[(&str, &str)]) -> Result<Self> {
        let topic = rig.kafka.topic_with(partitions, settings).await?;
        Ok(Self { rig, topic })
    }

    /// `arguments` are those of `stage` after the topic, as SQL in terms of `n`.
    async fn publish(&self, arguments: &str, numbers: Range<i32>) -> Result<()> {
        let (topic, first, last) = (&self.topic, numbers.start, numbers.end - 1);
        let stage = format!(
            "select oncebox.stage('{topic}', {arguments}) from generate_series({first}, {last}) n"
        );
        self.rig.sql(&stage).await?;
        self.drain().await
    }

    /// With a new relay each time, which knows the topic's partitions as they are now. It writes
    /// no transaction markers, so each offset is an event.
    async fn drain(&self) -> Result<()> {
        let flags = "--keep-published 1000h --delivery at-least-once";
        let relay = self.rig.relay(flags)?;
        self.rig.until("count(*) = 0 from oncebox.outbox").await?;
        relay.terminate().await.map(drop)
    }

    /// Keeps events that never reached Kafka. `values` is their key, payload and partition.
    async fn lose(&self, values: &str, events: u32) -> Result<()> {
        let keep = format!(
            "insert into oncebox.outbox_published (staged_at, id, topic, key, payload, partition)
             select now(), gen_random_uuid(), '{}', {values} from generate_series(1, {events}) n",
            self.topic
        );
        self.rig.sql(&keep).await
    }

    /// Does what retention would.
    async fn cut(&self, partition: i32, below: Offset) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, partition, below)?;
        let admin = self.rig.kafka.admin()?;
        let cut = admin.delete_records(&list, &AdminOptions::new()).await?;
        Ok(cut.elements()[0].error()?)
    }

    async fn grow_to(&self, partitions: usize) -> Result<()> {
        let (kafka, more) = (self.rig.kafka, NewPartitions::new(&self.topic, partitions));
        let admin = kafka.admin()?;
        let mut grown = admin
            .create_partitions([&more], &AdminOptions::new())
            .await?;
        grown.remove(0).map_err(|(_, code)| anyhow!(code))?;
        eventually("the new partitions are served", || async {
            let served = kafka.leaders(&self.topic).await?.len() == partitions;
            Ok(served && kafka.read_committed(&self.topic).await.is_ok())
        })
        .await
    }

    /// Also checks that it exits with 3 exactly if something is missing.
    async fn audit(&self) -> Result<Counts> {
        let command = format!("audit --json --topic {}", self.topic);
        let audit = Process::spawn("audit", self.rig.command(&command))?;
        let code = audit.wait().await?.code();
        // A slow audit prints its progress first.
        let log = audit.log();
        let json = log.lines().find(|line| line.starts_with('{'));
        let report: Value = serde_json::from_str(json.unwrap_or(&log))?;
        let number = |value: &Value| value.as_u64().unwrap_or_default();
        let missing = number(&report["missing"]["count"]);
        assert_eq!(code, Some(if missing > 0 { 3 } else { 0 }), "{report}");
        let unknown = number(&report["unknown"]["count"]);
        Ok(counts(missing, number(&report["aged_out"]), unknown))
    }

    async fn text(&self) -> Result<String> {
        let command = format!("audit --topic {}", self.topic);
        self.rig.oncebox(&command).await
    }
}

#[tokio::test]
async fn retention_in_one_partition_excuses_no_loss_in_another() -> Result<()> {
    let rig = Rig::new().await?;
    for (lossy, emptied) in [(0, 1), (1, 0)] {
        let topic = Audited::new(&rig, 2, &[]).await?;
        let only = format!("{}, 'only'", KEY_OF[emptied]);
        topic.publish(&only, 0..1).await?;
        let records = rig.kafka.read_committed(&topic.topic).await?;
        assert_eq!(records[0].partition, emptied as i32);
        topic.cut(emptied as i32, Offset::End).await?;
        assert_eq!(topic.audit().await?, counts(0, 1, 0));

        topic
            .lose(&format!("{}, 'v', null", KEY_OF[lossy]), 100)
            .await?;
        assert_eq!(topic.audit().await?, counts(100, 1, 0));
        topic
            .lose(&format!("{}, 'v', {lossy}", KEY_OF[emptied]), 10)
            .await?;
        // Wherever these went, the one offset that is gone cannot have held them.
        topic.lose("null, 'v', null", 5).await?;
        topic
            .lose(&format!("{}, 'v', null", KEY_OF[emptied]), 3)
            .await?;
        topic.lose("null, 'v', 7", 1).await?;
        assert_eq!(topic.audit().await?, counts(119, 1, 0));
    }
    Ok(())
}

#[tokio::test]
async fn retention_goes_by_the_order_of_publishing_and_not_by_timestamps() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = Audited::new(&rig, 1, &[]).await?;
    let foreign = (0..50).map(|_| NewRecord::new("foreign"));
    rig.kafka.produce(&topic.topic, foreign).await?;
    topic.cut(0, Offset::Offset(30)).await?;
    // Behind an older record of another producer.
    topic.lose("'k', 'v', null", 2).await?;
    assert_eq!(topic.audit().await?, counts(2, 0, 0));

    rig.sql(&format!(
        "delete from oncebox.outbox_published;
         insert into oncebox.outbox (id, topic, key, record_time)
         select gen_random_uuid(), '{}', 'k', now() - n * interval '1 hour' from generate_series(1, 20) n",
        topic.topic
    ))
    .await?;
    topic.drain().await?;
    topic.cut(0, Offset::Offset(60)).await?;
    assert_eq!(topic.audit().await?, counts(0, 10, 0));

    topic.lose("'k', 'lost', null", 4).await?;
    rig.sql(
        "update oncebox.outbox_published set record_time = '2020-01-01' where payload = 'lost'",
    )
    .await?;
    assert_eq!(topic.audit().await?, counts(4, 10, 0));
    Ok(())
}

#[tokio::test]
async fn a_restamped_record_is_no_excuse_for_an_event_that_was_staged_after_it() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = Audited::new(&rig, 1, &[]).await?;
    rig.stage(&topic.topic, 0..10).await?;
    rig.sql("update oncebox.outbox set staged_at = now() - interval '9 days'")
        .await?;
    topic.drain().await?;
    topic.cut(0, Offset::Offset(5)).await?;
    rig.sql("delete from oncebox.outbox_published").await?;
    topic.lose("'k', 'v', null", 2).await?;
    rig.sql("update oncebox.outbox_published set staged_at = now() - interval '8 days'")
        .await?;
    assert_eq!(topic.audit().await?, counts(2, 0, 0));
    Ok(())
}

#[tokio::test]
async fn it_says_when_an_events_partition_cannot_be_known() -> Result<()> {
    let rig = Rig::new().await?;
    let keyless = Audited::new(&rig, 2, &[]).await?;
    keyless.lose("null, 'v', null", 3).await?;
    assert_eq!(keyless.audit().await?, counts(3, 0, 0));
    for partition in 0..2 {
        let arguments = format!("null::text, 'v', partition => {partition}");
        keyless.publish(&arguments, 0..10).await?;
    }
    keyless.cut(0, Offset::End).await?;
    let forget = "delete from oncebox.outbox_published where partition = 0";
    rig.sql(forget).await?;
    assert_eq!(keyless.audit().await?, counts(0, 0, 3));
    assert!(keyless.text().await?.contains("no key"));

    let grown = Audited::new(&rig, 1, &[]).await?;
    grown.publish(&format!("{}, 'v'", KEY_OF[1]), 0..20).await?;
    grown.grow_to(2).await?;
    grown.publish(&format!("{}, 'v'", KEY_OF[1]), 0..20).await?;
    // Those that are left show where their neighbours went.
    grown.cut(0, Offset::Offset(15)).await?;
    assert_eq!(grown.audit().await?, counts(0, 15, 0));
    grown.cut(0, Offset::End).await?;
    assert_eq!(grown.audit().await?, counts(0, 0, 20));
    assert!(grown.text().await?.contains("partitions were added"));
    grown.lose(&format!("{}, 'v', null", KEY_OF[1]), 2).await?;
    assert_eq!(grown.audit().await?, counts(2, 0, 20));
    Ok(())
}

#[tokio::test]
async fn many_keys_and_a_replay_raise_no_false_alarm() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = Audited::new(&rig, 5, &[]).await?;
    // Keys of every length that the hash treats differently, the empty one included.
    let arguments = "repeat('é', n % 3) || left(md5((n % 60)::text), n % 10), 'v'";
    topic.publish(arguments, 0..600).await?;
    let records = rig.kafka.read_committed(&topic.topic).await?;
    let emptied = records.iter().filter(|r| r.partition == 3);
    let (gone, key) = (
        emptied.clone().count() as u64,
        emptied.map(|r| r.key_text()).max(),
    );
    topic.cut(3, Offset::End).await?;
    topic.cut(1, Offset::Offset(7)).await?;
    assert_eq!(topic.audit().await?, counts(0, gone + 7, 0));

    // The copies now lie in a partition that lacks the events which followed their originals.
    let key = key.unwrap();
    let replayed = records.iter().filter(|r| r.key_text() == key).count() as u64;
    rig.oncebox(&format!("replay --key {key}")).await?;
    topic.drain().await?;
    assert_eq!(topic.audit().await?, counts(0, gone + 7 - replayed, 0));
    Ok(())
}

#[tokio::test]
async fn compaction_excuses_only_what_a_later_record_or_an_old_tombstone_explains() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = Audited::new(&rig, 2, &[COMPACT]).await?;
    topic.lose("'replaced', 'v', null", 2).await?;
    topic.lose("'by another', 'v', null", 1).await?;
    topic
        .lose("'deleted', case n when 1 then 'v'::bytea end, null", 2)
        .await?;
    let age = "update oncebox.outbox_published
               set staged_at = now() - interval '2 days', published_at = now() - interval '2 days'";
    rig.sql(age).await?;
    topic.publish("'replaced', 'v'", 0..1).await?;
    topic.publish("'stale', 'v'", 0..1).await?;
    let foreign = NewRecord::new("v").key("by another").id("theirs");
    rig.kafka.produce(&topic.topic, [foreign]).await?;
    assert_eq!(topic.audit().await?, counts(0, 5, 0));

    // An old tombstone cannot have expired while the record before it is still there.
    topic.lose("'stale', null, null", 1).await?;
    topic.lose("'alone', 'v', null", 1).await?;
    rig.sql(age).await?;
    assert_eq!(topic.audit().await?, counts(2, 5, 0));
    topic.lose("'replaced', 'v', null", 1).await?;
    topic.lose("'deleted', 'v', null", 1).await?;
    topic.lose("'just deleted', null, null", 1).await?;
    assert_eq!(topic.audit().await?, counts(5, 5, 0));
    Ok(())
}

#[tokio::test]
async fn a_real_compaction_raises_no_false_alarm() -> Result<()> {
    // The shared broker's cleaner rests for 15 s between rounds.
    let kafka = Kafka::builder().property("log.cleaner.backoff.ms", "100");
    let kafka = kafka.start().await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let eager = [
        COMPACT,
        ("segment.ms", "1"),
        ("delete.retention.ms", "1"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let topic = Audited::new(&rig, 1, &eager).await?;
    topic.publish("n % 10, 'v'", 0..100).await?;
    topic.publish("n, null", 0..4).await?;
    eventually("only the last values are left", || async {
        let filler = NewRecord::new("v").key("filler").id(uuid::Uuid::new_v4());
        kafka.produce(&topic.topic, [filler]).await?;
        let records = kafka.read_committed(&topic.topic).await?;
        Ok(records.iter().filter(|r| r.key_text() != "filler").count() == 6)
    })
    .await?;
    assert_eq!(topic.audit().await?, counts(0, 98, 0));
    topic.lose("'7', 'v', null", 1).await?;
    assert_eq!(topic.audit().await?, counts(1, 98, 0));
    Ok(())
}
