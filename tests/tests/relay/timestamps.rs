//! An event gets its topic's retention from when it is published, whatever Postgres's clock says.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use oncebox_harness::{Kafka, NewRecord, Postgres, Process, Record, eventually};

use crate::rig::{Rig, check_once, noise};

const DAY: i64 = 86_400_000;

fn now() -> Result<i64> {
    Ok(UNIX_EPOCH.elapsed()?.as_millis() as i64)
}

fn original_time(record: &Record) -> Option<i64> {
    str::from_utf8(record.header("oncebox_time")?)
        .ok()?
        .parse()
        .ok()
}

/// Stages an event as if that had happened at `time`.
async fn stage_at(rig: &Rig<'_>, topic: &str, number: i32, time: i64) -> Result<()> {
    rig.stage(topic, number..number + 1).await?;
    rig.sql(&format!(
        "update oncebox.outbox set staged_at = 'epoch'::timestamptz + {time} * interval '1 ms'
        where topic = '{topic}' and payload = '{number}'"
    ))
    .await
}

#[tokio::test]
async fn events_that_waited_eight_days_outlast_a_retention_check() -> Result<()> {
    let kafka = Kafka::builder()
        .property("log.retention.check.interval.ms", "200")
        .property("log.initial.task.delay.ms", "0");
    let kafka = kafka.start().await?;
    let rig = Rig::on_kafka(&kafka).await?;
    let (topic, witness) = (kafka.topic(1).await?, kafka.topic(1).await?);
    rig.stage(&topic, 0..100).await?;
    rig.sql("update oncebox.outbox set staged_at = staged_at - interval '8 days'")
        .await?;
    let _relay = rig.relay("")?;
    rig.until("not exists (select from oncebox.outbox)").await?;

    // The second shows that a whole check has run since.
    for _ in 0..2 {
        let old = NewRecord::new("old").timestamp(now()? - 8 * DAY);
        kafka.produce(&witness, [old]).await?;
        let is_gone = || async { Ok(kafka.read_committed(&witness).await?.is_empty()) };
        eventually("Kafka deletes an old record", is_gone).await?;
    }
    check_once(&kafka.read_committed(&topic).await?, 0..100)
}

#[tokio::test]
async fn only_an_event_that_is_late_for_its_topic_is_restamped() -> Result<()> {
    let rig = Rig::new().await?;
    let usual = rig.kafka.topic(1).await?;
    let short = rig
        .kafka
        .topic_with(1, &[("retention.ms", "60000")])
        .await?;
    let _relay = rig.leader("--keep-published 1h").await?;
    rig.oncebox("pause").await?;
    let began = now()?;
    let (recent, old, ahead) = (began - 4000, began - 8 * DAY, began + 8 * DAY);
    for (number, time) in (0..).zip([recent, old, ahead]) {
        stage_at(&rig, &usual, number, time).await?;
    }
    stage_at(&rig, &short, 0, recent).await?;
    let chosen = began - DAY;
    rig.sql(&format!(
        "insert into oncebox.outbox (id, topic, payload, record_time)
        values (gen_random_uuid(), '{usual}', '3', 'epoch'::timestamptz + {chosen} * interval '1 ms')"
    ))
    .await?;
    rig.oncebox("resume").await?;

    // A timestamp that is new is shown as none.
    let times = |records: Vec<Record>, since: i64| -> Result<Vec<_>> {
        let new = since..=now()?;
        let kept = |record: &Record| Some(record.timestamp).filter(|time| !new.contains(time));
        Ok(records
            .iter()
            .map(|record| (kept(record), original_time(record)))
            .collect())
    };
    let first = [
        (Some(recent), None),
        (None, Some(old)),
        (None, Some(ahead)),
        (Some(chosen), None),
    ];
    assert_eq!(times(rig.published(&usual, 4).await?, began)?, first);
    assert_eq!(
        times(rig.published(&short, 1).await?, began)?,
        [(None, Some(recent))]
    );

    let replayed_at = now()?;
    rig.oncebox(&format!("replay --topic {usual}")).await?;
    let mut records = rig.published(&usual, 8).await?;
    assert_eq!(records[5].headers, records[1].headers);
    assert_eq!(times(records.split_off(5), replayed_at)?, first[1..]);
    Ok(())
}

#[tokio::test]
async fn a_retried_event_is_stamped_when_it_goes_out() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.topic_limited_to(2000).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'k', {})",
        noise(4000)
    ))
    .await?;
    let _relay = rig.relay("--delivery at-least-once")?;
    rig.until("exists (select from oncebox.outbox_held_event)")
        .await?;
    rig.sql("update oncebox.outbox set staged_at = staged_at - interval '8 days'")
        .await?;
    rig.kafka
        .alter_topic(&topic, "max.message.bytes", "100000")
        .await?;
    let retried_at = now()?;
    rig.oncebox(&format!("failed retry --topic {topic}"))
        .await?;
    let record = &rig.published(&topic, 1).await?[0];
    assert!(record.timestamp >= retried_at, "{record:?}");
    assert!(original_time(record).is_some_and(|time| time < retried_at - 7 * DAY));
    Ok(())
}

#[tokio::test]
async fn events_go_out_while_postgres_is_days_ahead_or_behind() -> Result<()> {
    events_go_out_through_steps([-8, 8, -8, 0], false).await
}

#[tokio::test]
async fn events_go_out_while_the_machine_of_postgres_and_the_relay_is_days_behind() -> Result<()> {
    events_go_out_through_steps([-8, 0, -30, 0], true).await
}

async fn events_go_out_through_steps(steps: [i64; 4], on_one_machine: bool) -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    // Kafka 4's default. Earlier versions accept any timestamp.
    let limit = [("message.timestamp.after.max.ms", "3600000")];
    let topic = rig.kafka.topic_with(1, &limit).await?;
    let mut command = rig.program(env!("CARGO_BIN_EXE_oncebox-with-fault"), "relay");
    command.env("FAULT", "SIGKILL:never:1");
    if on_one_machine {
        postgres.share_clock(&mut command)?;
    }
    let (began, relay) = (now()?, Process::spawn("relay", command)?);
    relay.wait_for_log("leading").await?;
    for (step, days) in (1..).zip(steps) {
        postgres.offset_clock(days * DAY / 1000).await?;
        rig.stage(&topic, step * 100 - 100..step * 100).await?;
        let is_done = "not exists (select from oncebox.outbox) or exists (select from oncebox.outbox_held_event)";
        rig.until(is_done).await?;
        assert_eq!(rig.count("outbox_held_event").await?, 0);
    }
    let records = rig.published(&topic, 400).await?;
    let meanwhile = began - 1000..=now()? + 1000;
    assert!(
        records
            .iter()
            .all(|record| meanwhile.contains(&record.timestamp))
    );
    check_once(&records, 0..400)
}
