//! The inbox's consumer on a broker that demands a login and ACLs.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use oncebox_harness::{NewRecord, Postgres, Process, eventually, unique_name};
use oncebox_inbox::{Consumer, ConsumerBuilder, ErrorKind, Inbox};

use crate::files::Files;
use crate::route::Route;
use crate::secure_broker::{PASSWORD, SecureBroker, TRUSTED, token};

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
        });
    assert_catches_up(&route, consumer).await
}

#[tokio::test]
async fn s4_a_consumer_logs_in_with_the_relays_file() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let (files, client) = (&broker.files, broker.authority.issue(TRUSTED, &[])?);
    let token_file = files.write("consumer-token", token(TRUSTED)?)?;
    let oauth = format!(
        "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://{token_file}"
    );
    let stores = format!(
        "ssl.truststore.location={}\nssl.truststore.password=trust\n\
         ssl.keystore.location={}\nssl.keystore.password=open\n",
        files.write("consumer-trust.p12", broker.authority.trust_store("trust")?)?,
        files.write("consumer.p12", client.key_store("open")?)?,
    );
    for properties in [
        broker.login(TRUSTED, PASSWORD)?,
        broker.properties("SASL")? + &broker.trust() + &oauth,
        broker.properties("MUTUAL")? + &stores,
    ] {
        let route = Route::to(&broker.kafka).await?;
        let record = NewRecord::new("").id("a");
        broker.kafka.produce(&route.topic, [record]).await?;
        let inbox = Inbox::new(route.rig.database.pool(2), &unique_name("consumer"));
        let consumer = Consumer::builder(inbox, "")
            .topic(&route.topic)
            .kafka_config(files.write("consumer.properties", properties)?);
        assert_catches_up(&route, consumer).await?;
    }
    Ok(())
}

#[tokio::test]
async fn s4_a_consumers_file_is_refused_with_its_name_and_without_its_secret() -> Result<()> {
    let (database, files) = (Postgres::shared().await?.database().await?, Files::new()?);
    let misspelt = files.write("misspelt.properties", "\nsasl.pasword=hunter2")?;
    for (file, cause) in [
        (
            misspelt,
            "misspelt.properties: line 2: Kafka setting `sasl.pasword`",
        ),
        (
            files.path("absent.properties"),
            "absent.properties: No such file",
        ),
        (
            "sasl.password=hunter2".to_owned(),
            "the name given for a file",
        ),
    ] {
        let inbox = Inbox::new(database.pool(2), "c");
        let builder = Consumer::builder(inbox, "").topic("t").kafka_config(file);
        let error = builder.build(async |_, _| Ok(())).unwrap_err();
        let text = format!("{error} {error:?}");
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(text.contains(cause) && !text.contains("hunter2"), "{text}");
    }
    Ok(())
}

/// Takes all of the consumer's Kafka clients: no record is handled until the second has checked the
/// topic's id, and a rerun has its own.
pub(crate) async fn assert_catches_up(
    route: &Route<'_>,
    consumer: ConsumerBuilder<deadpool_postgres::Pool>,
) -> Result<()> {
    let consumer = consumer.build(async |_, _| Ok(()))?;
    // That time moves only once the group has committed the end of the partition.
    let caught_up = "select from oncebox.inbox_offsets, oncebox.inbox \
        where caught_up_at > expires_at - interval '7 days'";
    let is_caught_up = || async { Ok(route.rig.client.query_opt(caught_up, &[]).await?.is_some()) };
    let watch = async {
        eventually("the message is handled and committed", is_caught_up).await?;
        let name: String = route
            .rig
            .value("select consumer from oncebox.inbox")
            .await?;
        let reprocess = format!("reprocess --consumer {name} --all --wait");
        assert_eq!(route.rig.json(&reprocess).await?["messages"], 1);
        Ok(())
    };
    tokio::select! {
        result = consumer.run(std::future::pending::<()>()) => panic!("it ended with {result:?}"),
        result = watch => result,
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

#[tokio::test]
async fn a_refused_login_and_a_refused_group_show_as_stalls() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let route = Route::to(&broker.kafka).await?;
    let rights = [format!("lacking TOPIC {} READ", route.topic)];
    broker.allow(&rights).await?;
    let files = Files::new()?;
    let stalls = async |user: &str, password: &str, cause: &str| {
        let name = unique_name("consumer");
        let consumer = Consumer::builder(Inbox::new(route.rig.database.pool(2), &name), "")
            .topic(&route.topic)
            .kafka_config(files.write(&name, broker.login(user, password)?)?)
            .build(async |_, _| Ok(()))?;
        let shows = eventually(cause, || async {
            let shown = &route.rig.json(&format!("consumers {name}")).await?[0];
            let reason = shown["reason"].as_str().unwrap_or_default();
            assert!(!reason.contains("hunter2"));
            anyhow::ensure!(
                shown["state"] == "stalled" && reason.contains(cause),
                "{shown}"
            );
            Ok(consumer
                .health()
                .problem()
                .is_some_and(|text| text.contains(cause)))
        });
        tokio::select! {
            result = consumer.run(std::future::pending::<()>()) => panic!("it ended with {result:?}"),
            result = shows => result,
        }
    };
    tokio::try_join!(
        stalls(TRUSTED, "hunter2", "uthentication"),
        stalls("lacking", PASSWORD, "Read on its group")
    )?;
    Ok(())
}
