//! The inbox's consumer on a broker that demands a login and ACLs.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use oncebox_harness::{NewRecord, Process, eventually, unique_name};
use oncebox_inbox::{Consumer, Inbox};

use crate::route::Route;
use crate::secure_broker::{PASSWORD, SecureBroker, token};

#[tokio::test]
async fn s4_a_consumer_needs_only_a_token_and_read_on_its_topic_and_group() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let (route, name) = (Route::to(&broker.kafka).await?, unique_name("consumer"));
    let rights = [
        format!("documented TOPIC {} READ", route.topic),
        format!("documented GROUP {name} READ"),
    ];
    broker.allow(&rights).await?;
    let record = NewRecord::new("").id("a");
    broker.kafka.produce(&route.topic, [record]).await?;

    let inbox = Inbox::new(route.rig.database.pool(2), &name);
    let consumer = Consumer::builder(inbox, broker.kafka.listener("SASL")?)
        .topic(&route.topic)
        .kafka_setting("security.protocol", "SASL_SSL")
        .kafka_setting("ssl.ca.location", broker.files.path("ca.pem"))
        .kafka_setting("sasl.mechanism", "OAUTHBEARER")
        .oauth_tokens(|| {
            let expiry = SystemTime::now() + Duration::from_secs(3600);
            Ok((token("documented")?, expiry))
        })
        .build(async |_, _| Ok(()))?;
    // That time moves only once the group has committed the end of the partition.
    let caught_up = "select from oncebox.inbox_offsets, oncebox.inbox \
        where caught_up_at > expires_at - interval '7 days'";
    let is_caught_up = || async { Ok(route.rig.client.query_opt(caught_up, &[]).await?.is_some()) };
    tokio::select! {
        result = consumer.run(std::future::pending::<()>()) => panic!("it ended with {result:?}"),
        result = eventually("the message is handled and committed", is_caught_up) => result,
    }
}

#[tokio::test]
async fn s4_a_consumer_names_the_right_that_it_lacks() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let route = Route::to(&broker.kafka).await?;
    let login = broker.login("lacking", PASSWORD)?;
    let mut dedup = route.command("dedup", &login)?;
    dedup.args(["--id", "key", "--to", "out", "--from", &route.topic]);
    let dedup = Process::spawn("dedup", dedup)?;
    dedup.wait_for_log("Read on its group").await
}
