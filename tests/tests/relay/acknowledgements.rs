//! librdkafka reports records as delivered that a broker refused, if a later request succeeds.
//!
//! A broker lets that happen only for a producer that it does not know on the partition, so each case
//! has a new topic. The cases share one broker behind a proxy.

use anyhow::{Context, Result};
use oncebox_harness::{Kafka, Record};

use crate::rig::{Rig, check_once, first_arrivals, noise};

const NOT_LEADER: i16 = 6;
const NOT_ENOUGH_REPLICAS: i16 = 19;

/// Stages one event for each size, numbered from `first`, with that many bytes in a header.
async fn stage(rig: &Rig<'_>, topic: &str, first: i32, keys: i32, sizes: &[usize]) -> Result<()> {
    let stage = |(number, &size): (i32, &usize)| {
        // Base64 adds a third.
        let ballast = format!(
            "replace(encode({}, 'base64'), E'\\n', '')",
            noise(size / 4 * 3)
        );
        format!(
            "select oncebox.stage('{topic}', {number} % {keys}, '{number}', jsonb_build_object('ballast', {ballast}));"
        )
    };
    let statements: String = (first..).zip(sizes).map(stage).collect();
    rig.sql(&statements).await
}

async fn arrivals(rig: &Rig<'_>, topic: &str, delivery: &str) -> Result<Vec<Record>> {
    // The last transaction may still be closing when its rows are gone.
    rig.published(topic, 0).await?;
    let end = format!("select oncebox.stage('{topic}', 'end', 'end')");
    rig.sql(&end).await?;
    oncebox_harness::eventually("the last event arrives", || async {
        let records = rig.kafka.read_committed(topic).await?;
        Ok(records.iter().any(|record| record.text() == "end"))
    })
    .await?;
    let mut records = rig.kafka.read_committed(topic).await?;
    records.retain(|record| record.text() != "end");
    Ok(match delivery {
        "at-least-once" => first_arrivals(records),
        _ => records,
    })
}

#[tokio::test]
async fn a_refused_request_loses_and_reorders_nothing() -> Result<()> {
    let kafka = Kafka::builder().proxied().start().await?;
    let large = [300_000; 12];
    let cases: [(&str, i16, i32, &[usize]); 8] = [
        ("", NOT_LEADER, 12, &large),
        ("", NOT_LEADER, 1, &large),
        ("", NOT_ENOUGH_REPLICAS, 5, &large),
        ("-X batch.size=16384", NOT_LEADER, 7, &[5000; 30]),
        ("", NOT_LEADER, 2, &[2000, 999_000, 2000]),
        ("-X batch.num.messages=1", NOT_LEADER, 3, &[100; 12]),
        ("-X max.in.flight=5", NOT_LEADER, 12, &large),
        ("-X max.in.flight=1000000", NOT_LEADER, 5, &large),
    ];
    // So that the next request is on its way before the refusal is back.
    kafka.proxy(0)?.delay(std::time::Duration::from_millis(5));
    for delivery in ["exactly-once", "at-least-once"] {
        let runs = cases.map(async |(flags, code, keys, sizes)| {
            let rig = Rig::on_kafka(&kafka).await?;
            let topic = kafka.topic(1).await?;
            stage(&rig, &topic, 0, keys, sizes).await?;
            let refusal = kafka.proxy(0)?.refuse_produce(code, Some(&topic));
            let _relay = rig.relay(&format!("--delivery {delivery} {flags}"))?;
            refusal.fired().await?;
            let records = arrivals(&rig, &topic, delivery).await?;
            check_once(&records, 0..sizes.len() as i32)
                .with_context(|| format!("{delivery} {flags}, {keys} keys, {sizes:?}"))
        });
        futures_util::future::try_join_all(runs).await?;

        // A topic that is made anew does not know a producer that has written to its name.
        let rig = Rig::on_kafka(&kafka).await?;
        let topic = kafka.topic(1).await?;
        let _relay = rig.relay(&format!("--delivery {delivery}"))?;
        rig.stage(&topic, 0..10).await?;
        rig.expect_once(&topic, 10).await?;
        kafka.delete_topic(&topic).await?;
        kafka.create_topic(&topic, 1, &[]).await?;
        let refusal = kafka.proxy(0)?.refuse_produce(NOT_LEADER, Some(&topic));
        stage(&rig, &topic, 10, 6, &large).await?;
        refusal.fired().await?;
        check_once(&arrivals(&rig, &topic, delivery).await?, 10..22)?;
    }
    Ok(())
}
