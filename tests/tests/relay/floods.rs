//! However many events are refused, and whatever for, the others go on.
//!
//! These tests count batches and compare moments in the database, so they hold on a slow machine too.

use std::time::Duration;

use anyhow::{Context, Result};
use oncebox_harness::Kafka;

use crate::rig::{Rig, check_once, first_arrivals, noise};

const INVALID_RECORD: i16 = 87;
const GOOD: i32 = 300;

/// A reason to refuse: a topic's setting, and the columns of an event that it refuses.
struct Flaw {
    setting: (&'static str, &'static str),
    key: &'static str,
    payload: String,
    record_time: &'static str,
    partition: &'static str,
    advice: &'static str,
    /// How many a test can wait for the relay to hold.
    flood: i32,
}

impl Flaw {
    fn new(setting: (&'static str, &'static str), advice: &'static str) -> Self {
        Self {
            setting,
            key: "('bad' || n)::bytea",
            payload: "'bad'::bytea".into(),
            record_time: "null::timestamptz",
            partition: "null::integer",
            advice,
            flood: 3000,
        }
    }

    fn old() -> Self {
        let setting = ("message.timestamp.before.max.ms", "3600000");
        Self {
            record_time: "now() - interval '2 days'",
            ..Self::new(setting, "in the past, which is too far")
        }
    }

    fn large() -> Self {
        Self {
            payload: noise(3000),
            // A broker judges these one request at a time.
            flood: 600,
            ..Self::new(("max.message.bytes", "2500"), "the event is too large")
        }
    }

    fn all() -> [Self; 5] {
        let ahead = Self {
            record_time: "now() + interval '3 hours'",
            ..Self::new(
                ("message.timestamp.after.max.ms", "3600000"),
                "timestamp.after.max.ms",
            )
        };
        let keyless = Self {
            key: "null::bytea",
            ..Self::new(("cleanup.policy", "compact"), "invalid: it has no key")
        };
        let misdirected = Self {
            partition: "9",
            ..Self::new(("retention.ms", "-1"), "names partition 9")
        };
        [Self::old(), ahead, Self::large(), keyless, misdirected]
    }

    /// Stages `bad` events with the flaw, and `GOOD` others evenly among them.
    async fn stage(&self, rig: &Rig<'_>, topic: &str, bad: i32) -> Result<()> {
        let Self {
            key,
            payload,
            record_time,
            partition,
            ..
        } = self;
        rig.sql(&format!(
            "insert into oncebox.outbox (id, topic, key, payload, record_time, partition)
            select gen_random_uuid(), '{topic}', key, payload, record_time, partition from (
                select n, {key} as key, {payload} as payload, {record_time} as record_time, {partition} as partition
                from generate_series(1, {bad}) n
                union all
                select n * {bad} / {GOOD}, (n % 20)::text::bytea, n::text::bytea, null, null
                from generate_series(0, {GOOD} - 1) n
            ) events order by n"
        ))
        .await
    }
}

/// Stages one event for a new topic behind all others, starts a relay, and waits for the event.
async fn pass(rig: &Rig<'_>, flags: &str) -> Result<oncebox_harness::Process> {
    let healthy = rig.kafka.topic(1).await?;
    rig.stage(&healthy, 0..1).await?;
    let relay = rig.leader(&format!("--keep-published 1h {flags}")).await?;
    let started = std::time::Instant::now();
    rig.until(&format!(
        "exists (select from oncebox.outbox_published where topic = '{healthy}')"
    ))
    .await?;
    println!("another topic's event passed after {:?}", started.elapsed());
    let records = rig.published(&healthy, 1).await?;
    match flags.contains("at-least-once") {
        true => check_once(&first_arrivals(records), 0..1)?,
        false => check_once(&records, 0..1)?,
    }
    Ok(relay)
}

async fn batches(rig: &Rig<'_>) -> Result<i64> {
    rig.value("select last_value from oncebox.relay_batch_number_seq")
        .await
}

/// Waits until just the `bad` events are left, and checks that the good ones are out.
async fn expect_sorted_out(rig: &Rig<'_>, topic: &str, bad: i64, delivery: &str) -> Result<()> {
    let started = std::time::Instant::now();
    rig.until(&format!(
        "(select count(*) from oncebox.outbox) = {bad} and (select count(*) from oncebox.outbox_held_event) = {bad}"
    ))
    .await?;
    println!(
        "its own good events passed after {:?} more",
        started.elapsed()
    );
    oncebox_harness::eventually("the good events are there, in order", || async {
        let records = rig.kafka.read_committed(topic).await?;
        match delivery {
            "exactly-once" => check_once(&records, 0..GOOD),
            _ => check_once(&first_arrivals(records), 0..GOOD),
        }
        .map(|()| true)
    })
    .await
}

#[tokio::test]
async fn thousands_of_refused_events_are_held_with_their_true_cause_and_no_good_one_is()
-> Result<()> {
    for delivery in ["exactly-once", "at-least-once"] {
        for flaw in Flaw::all() {
            println!("{delivery}: {}", flaw.advice);
            let rig = Rig::new().await?;
            let topic = rig.kafka.topic_with(3, &[flaw.setting]).await?;
            flaw.stage(&rig, &topic, flaw.flood).await?;
            let _relay = pass(&rig, &format!("--delivery {delivery}")).await?;
            let sorted = expect_sorted_out(&rig, &topic, flaw.flood.into(), delivery).await;
            sorted.with_context(|| format!("{delivery}: {}", flaw.advice))?;
            let misadvised = format!(
                "select min(error) from oncebox.outbox_held_event where error not like '%{}%'",
                flaw.advice
            );
            assert_eq!(rig.value::<Option<String>>(&misadvised).await?, None);
            assert_eq!(rig.count("outbox_held_topic").await?, 0);
        }
    }
    Ok(())
}

/// Otherwise every record batch is refused for its size, and each event must be sent alone.
#[tokio::test]
async fn refusals_that_a_small_topic_hides_make_record_batches_smaller() -> Result<()> {
    let rig = Rig::new().await?;
    let flaw = Flaw {
        payload: noise(100),
        ..Flaw::old()
    };
    let topic = rig
        .kafka
        .topic_with(1, &[flaw.setting, ("max.message.bytes", "100000")])
        .await?;
    flaw.stage(&rig, &topic, 3000).await?;
    let relay = rig.relay("-X compression.type=none")?;
    expect_sorted_out(&rig, &topic, 3000, "exactly-once").await?;
    let log = relay.log();
    let (before, _) = log
        .split_once("record batches will be smaller")
        .context("they stayed large")?;
    assert!(!before.contains("holding events"), "{log}");
    Ok(())
}

#[tokio::test]
async fn another_topic_does_not_wait_for_a_hundred_thousand_refusals() -> Result<()> {
    for flaw in [Flaw::old(), Flaw::large()] {
        let rig = Rig::new().await?;
        let topic = rig.kafka.topic_with(3, &[flaw.setting]).await?;
        flaw.stage(&rig, &topic, 100_000).await?;
        let _relay = pass(&rig, "").await?;
        let judged_before = "select count(*) from oncebox.outbox_held_event
            where held_at < (select min(published_at) from oncebox.outbox_published)";
        let judged_before: i64 = rig.value(judged_before).await?;
        assert!((1..=60_000).contains(&judged_before), "{judged_before}");
        rig.sql("truncate oncebox.outbox").await?;
    }
    Ok(())
}

/// Each refusal is followed by a recovery, which takes many round trips.
#[tokio::test]
async fn another_topic_does_not_wait_for_a_flood_when_recoveries_are_slow() -> Result<()> {
    let kafka = Kafka::builder().proxied().start().await?;
    let (rig, flaw) = (Rig::on_kafka(&kafka).await?, Flaw::large());
    let topic = kafka.topic_with(1, &[flaw.setting]).await?;
    flaw.stage(&rig, &topic, flaw.flood).await?;
    kafka.proxy(0)?.delay(Duration::from_millis(250));
    let _relay = pass(&rig, "").await?;
    let attempts_before = "select count(distinct held_at) from oncebox.outbox_held_event
        where held_at < (select min(published_at) from oncebox.outbox_published)";
    let attempts_before: i64 = rig.value(attempts_before).await?;
    assert!(attempts_before <= 1, "{attempts_before} attempts");
    Ok(())
}

#[tokio::test]
async fn many_refusing_topics_are_found_together() -> Result<()> {
    let (rig, flaw) = (Rig::new().await?, Flaw::old());
    let prefix = rig.kafka.topic_name();
    let create = async |n| {
        let topic = format!("{prefix}-{n}");
        rig.kafka.create_topic(&topic, 1, &[flaw.setting]).await
    };
    futures_util::future::try_join_all((0..40).map(create)).await?;
    rig.sql(&format!(
        "insert into oncebox.outbox (id, topic, key, record_time)
        select gen_random_uuid(), '{prefix}-' || n % 40, n::text::bytea, now() - interval '2 days'
        from generate_series(1, 4000) n"
    ))
    .await?;
    let _relay = pass(&rig, "").await?;
    rig.until("(select count(*) from oncebox.outbox_held_event) = 4000")
        .await
}

#[tokio::test]
async fn a_hundred_thousand_missing_topics_take_a_few_batches_and_each_is_noticed_once_it_exists()
-> Result<()> {
    let rig = Rig::new().await?;
    let prefix = rig.kafka.topic_name();
    rig.sql(&format!(
        "insert into oncebox.outbox (id, topic, key, payload)
        select gen_random_uuid(), '{prefix}-' || n, 'k', '0' from generate_series(1, 100000) n"
    ))
    .await?;
    let relay = pass(&rig, "").await?;
    assert_eq!(rig.count("outbox_held_topic").await?, 100_000);
    assert!(batches(&rig).await? < 20);
    assert!(relay.log().lines().count() < 100, "{}", relay.log());

    let late = format!("{prefix}-77777");
    rig.kafka.create_topic(&late, 1, &[]).await?;
    rig.expect_once(&late, 1).await
}

#[tokio::test]
async fn large_events_for_missing_topics_are_held_without_being_fetched() -> Result<()> {
    let rig = Rig::new().await?;
    let prefix = rig.kafka.topic_name();
    // Fifty batches, each with topics of its own.
    rig.sql(&format!(
        "insert into oncebox.outbox (id, topic, payload)
        select gen_random_uuid(), '{prefix}-' || n / 5, repeat('x', 10000)::bytea from generate_series(1, 5000) n"
    ))
    .await?;
    let _relay = pass(&rig, "--batch-bytes 1MB").await?;
    assert!(batches(&rig).await? < 10);
    Ok(())
}

#[tokio::test]
async fn a_refusing_topic_does_not_wait_for_anothers_flood() -> Result<()> {
    let (rig, flaw) = (Rig::new().await?, Flaw::large());
    let flooded = rig.kafka.topic_with(1, &[flaw.setting]).await?;
    let other = rig.kafka.topic(1).await?;
    flaw.stage(&rig, &flooded, 20_000).await?;
    rig.sql(&format!(
        "select oncebox.stage('{other}', 'bad', 'v', partition => 9)"
    ))
    .await?;
    rig.stage(&other, 0..100).await?;
    let _relay = rig.relay("")?;
    check_once(&rig.kafka.wait_for_records(&other, 100).await?, 0..100)?;
    assert!(rig.count("outbox_held_event").await? < 20_000);
    Ok(())
}

#[tokio::test]
async fn refusals_that_name_no_record_or_do_not_last_hold_nothing_good() -> Result<()> {
    let kafka = Kafka::builder().proxied().start().await?;
    kafka
        .proxy(0)?
        .refuse_content(INVALID_RECORD, "forbidden words");
    for delivery in ["exactly-once", "at-least-once"] {
        let flags = format!("--delivery {delivery} -X compression.type=none");
        let rig = Rig::on_kafka(&kafka).await?;
        let topic = kafka.topic(2).await?;
        let flaw = Flaw {
            payload: "'forbidden words'::bytea".into(),
            ..Flaw::new(("", ""), "")
        };
        flaw.stage(&rig, &topic, 30).await?;
        let _relay = pass(&rig, &flags).await?;
        expect_sorted_out(&rig, &topic, 30, delivery).await?;

        // Every error of Kafka's for a record, a topic or a partition, each given once by mistake.
        let mut topics = Vec::new();
        for code in [
            -1, 2, 3, 5, 10, 17, 18, 20, 21, 29, 32, 42, 43, 44, 56, 76, 87,
        ] {
            let topic = kafka.topic(1).await?;
            let refusal = kafka.proxy(0)?.refuse_produce(code, Some(&topic));
            rig.stage(&topic, 0..10).await?;
            refusal.fired().await?;
            topics.push(topic);
        }
        for topic in topics {
            let records = rig.published(&topic, 10).await?;
            match delivery {
                "exactly-once" => check_once(&records, 0..10)?,
                _ => check_once(&first_arrivals(records), 0..10)?,
            }
        }
        assert_eq!(rig.count("outbox_held_event").await?, 30);
    }
    Ok(())
}

/// Brokers judge only the first record batches of a transaction that they refuse.
#[tokio::test]
async fn good_events_in_a_flood_do_not_crowd_the_bad_ones_out_of_each_attempt() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic_with(1, &[Flaw::old().setting]).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', n, n::text) from generate_series(0, 1999) n;
         update oncebox.outbox set record_time = now() - interval '1 year' where seq % 5 > 0"
    ))
    .await?;
    let relay = rig.relay("-X batch.size=16384")?;
    assert_eq!(rig.kafka.wait_for_records(&topic, 400).await?.len(), 400);
    let attempts = relay.log().matches("holding events").count();
    assert!(attempts <= 15, "{attempts} attempts");
    Ok(())
}
