//! Relay, Kafka Streams and inbox in a row, each killed in turn.

use std::process::Command;

use anyhow::Result;
use oncebox_harness::{Jars, KAFKA_VERSION, Process, eventually, scratch_folder};

use crate::rig::Rig;

const KEYS: i64 = 10;
/// Events in each of four waves.
const WAVE: i64 = 1000;

#[tokio::test]
async fn counts_are_exact_through_kafka_streams_whichever_part_is_killed() -> Result<()> {
    let rig = Rig::new().await?;
    let (kafka, client) = (rig.kafka, &rig.client);
    let (input, output) = (kafka.topic(2).await?, kafka.topic(2).await?);
    let jars = Jars::resolve(&[&format!("org.apache.kafka:kafka-streams:{KAFKA_VERSION}")]).await?;
    let state = scratch_folder("streams")?;
    client
        .batch_execute("create table handled (place bigserial, key text, payload text)")
        .await?;

    let streams = async |mode: &str| {
        let source = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/interop/RunningCount.java"
        );
        let mut command = jars.program(source).await?;
        // RocksDB unpacks its library there, and a killed JVM would leave it behind.
        command.env("ROCKSDB_SHAREDLIB_DIR", state.path());
        command
            .args([&kafka.brokers(), &input, &output])
            .arg(state.path())
            .arg(mode);
        Process::spawn("streams", command)
    };
    let relay = || rig.relay("--lease 2s");
    let consumer = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_recording-consumer"));
        command.args([&rig.database.url(), &kafka.brokers(), &output]);
        Process::spawn("consumer", command)
    };
    let stage_wave = async || {
        let stage = "select oncebox.stage($1, n % $2::bigint, 'event') from generate_series(1, $3::bigint) n";
        client.execute(stage, &[&input, &KEYS, &WAVE]).await
    };
    let handled = async |at_least: i64| {
        rig.until(&format!("count(*) >= {at_least} from handled"))
            .await
    };

    // Streams dies with a whole wave of wrong counts written but not committed.
    let (first_relay, first_consumer) = (relay()?, consumer()?);
    stage_wave().await?;
    let doomed = streams("doomed").await?;
    let written = || async { Ok(kafka.read_uncommitted(&output).await?.len() as i64 == WAVE) };
    doomed
        .wait_until("the doomed counts are written", written)
        .await?;
    doomed.kill().await?;
    let running = streams("commit").await?;
    handled(1).await?;

    // Each of the three dies in the middle of the flow.
    stage_wave().await?;
    handled(WAVE + 1).await?;
    first_consumer.kill().await?;
    let _consumer = consumer()?;
    stage_wave().await?;
    let taken = || async { Ok(kafka.read_uncommitted(&input).await?.len() as i64 > 2 * WAVE) };
    stage_wave().await?;
    eventually("the relay has begun on the third wave", taken).await?;
    tokio::try_join!(first_relay.kill(), running.kill())?;
    let _survivors = (relay()?, streams("commit").await?);
    handled(4 * WAVE).await?;

    let by_key = "select key, array_agg(payload::bigint order by place) from handled group by key";
    let by_key = client.query(by_key, &[]).await?;
    assert_eq!(by_key.len() as i64, KEYS);
    for row in by_key {
        let expected: Vec<_> = (1..=4 * WAVE / KEYS).collect();
        assert_eq!(
            row.get::<_, Vec<i64>>(1),
            expected,
            "key {}",
            row.get::<_, &str>(0)
        );
    }
    // The inbox would hide a duplicate, so look at the topics too.
    for topic in [&input, &output] {
        assert_eq!(kafka.read_committed(topic).await?.len() as i64, 4 * WAVE);
    }
    assert!(
        kafka
            .read_uncommitted(&output)
            .await?
            .iter()
            .any(|r| r.text().starts_with('-'))
    );
    Ok(())
}
