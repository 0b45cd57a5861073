//! Topics, isolation levels, proxies and restarts.

use anyhow::Result;
use oncebox_harness::{Kafka, NewRecord, Record, TIMEOUT, is_kafka_commit};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

fn texts(records: Vec<Record>) -> Vec<String> {
    records.iter().map(Record::text).collect()
}

#[tokio::test]
async fn a_record_comes_back_as_it_was_sent() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic(3).await?;
    assert_eq!(kafka.read_committed(&topic).await?, []);

    let now = std::time::UNIX_EPOCH.elapsed()?.as_millis().try_into()?;
    let sent = NewRecord::default().key("").id(7).null_header("n");
    let sent = sent.partition(2).timestamp(now);
    assert_eq!(kafka.produce(&topic, [sent]).await?, [(2, 0)]);

    let expected = Record {
        partition: 2,
        offset: 0,
        timestamp: now,
        key: Some(vec![]),
        payload: None,
        headers: vec![("id".into(), Some("7".into())), ("n".into(), None)],
    };
    assert_eq!(kafka.wait_for_records(&topic, 1).await?, [expected]);
    Ok(())
}

#[tokio::test]
async fn altering_a_topic_keeps_its_other_settings() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let topic = kafka.topic_with(1, &[("retention.ms", "7000000")]).await?;
    kafka
        .alter_topic(&topic, "max.message.bytes", "900")
        .await?;
    assert_eq!(kafka.topic_config(&topic).await?["retention.ms"], "7000000");
    let large = NewRecord::new(vec![0; 1000]);
    assert!(kafka.produce(&topic, [large]).await.is_err());

    kafka.delete_topic(&topic).await?;
    assert!(!kafka.topic_exists(&topic).await?);
    Ok(())
}

#[tokio::test]
async fn transactions_pass_through_the_proxy_and_survive_a_kill() -> Result<()> {
    let kafka = Kafka::builder().proxied().start().await?;
    let topic = kafka.topic(1).await?;
    let mut config = kafka.client_config();
    config.set("bootstrap.servers", kafka.brokers());
    let producer: FutureProducer = config.set("transactional.id", "t").create()?;
    producer.init_transactions(TIMEOUT)?;
    let send = async |text: &str| {
        producer.begin_transaction()?;
        let record = FutureRecord::<(), _>::to(&topic).payload(text);
        producer.send(record, TIMEOUT).await.map_err(|(e, _)| e)
    };

    let commit = kafka.proxy(0)?.lose_reply_to(is_kafka_commit);
    send("aborted").await?;
    producer.abort_transaction(TIMEOUT)?;
    assert!(!commit.has_fired());
    send("committed").await?;
    producer.commit_transaction(TIMEOUT)?;
    assert!(commit.has_fired());

    kafka.kill(0).await?;
    kafka.restart(0).await?;
    let committed = kafka.wait_for_records(&topic, 1).await?;
    assert_eq!(texts(committed), ["committed"]);
    let all = kafka.read_uncommitted(&topic).await?;
    assert_eq!(texts(all), ["aborted", "committed"]);
    Ok(())
}
