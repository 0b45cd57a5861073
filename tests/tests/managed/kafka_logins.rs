//! Every way to log in to a broker, and every codec.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Identity, Kafka, NewRecord, Process, unique_name};
use oncebox_relay::{OAuthToken, Relay};

use crate::route::Route;
use crate::secure_broker::{PASSWORD, SecureBroker, TRUSTED, token};

/// Each of the relay's clients must log in: to create the marker topic, to publish, and after a
/// crash to read the marker.
async fn assert_works(broker: &SecureBroker, properties: String) -> Result<()> {
    let (route, name) = (Route::to(&broker.kafka).await?, unique_name("login"));
    for payload in ["first", "after recovery"] {
        let relay = route.relay(&properties, &["--name", &name])?;
        route.carry(payload).await?;
        relay.terminate().await?;
        route.leave_a_batch(&name).await?;
    }
    Ok(())
}

async fn assert_each_works<const N: usize>(
    broker: &SecureBroker,
    files: [String; N],
) -> Result<()> {
    let each = files.map(|file| assert_works(broker, file));
    try_join_all(each).await.map(drop)
}

#[tokio::test]
async fn s4_every_sasl_mechanism_logs_in() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let base = broker.properties("SASL")? + &broker.trust();
    let token_file = broker.files.write("token", token(TRUSTED)? + "\n")?;
    let files = [
        broker.login(TRUSTED, PASSWORD)?,
        format!(
            "{base}sasl.mechanisms=SCRAM-SHA-256\nsasl.username={TRUSTED}\nsasl.password=scrambled"
        ),
        format!(
            "{base}sasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config=org.apache.kafka.common.security.\
             scram.ScramLoginModule required username=\"{TRUSTED}\" password=\"scrambled\";"
        ),
        format!(
            "{base}sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://{token_file}"
        ),
    ];
    assert_each_works(broker, files).await
}

#[tokio::test]
async fn s4_certificates_load_from_every_kind_of_store() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let (files, client) = (&broker.files, broker.authority.issue(TRUSTED, &[])?);
    let (certificate, key) = (client.certificate_pem()?, client.key_pem()?);
    let inline = |pem: &str| pem.trim().replace('\n', " \\\n  ");
    let mutual = broker.properties("MUTUAL")?;
    let files = [
        broker.properties("TLS")? + &broker.trust(),
        format!(
            "{mutual}{}ssl.certificate.location={}\nssl.key.location={}\nssl.key.password=open",
            broker.trust(),
            files.write("client.crt", &certificate)?,
            files.write("client.key", client.encrypted_key_pem("open")?)?,
        ),
        format!(
            "{mutual}ssl.truststore.type=PEM\nssl.truststore.location={}\n\
             ssl.keystore.type=PEM\nssl.keystore.location={}",
            files.path("ca.pem"),
            files.write("client.pem", key.clone() + &certificate)?,
        ),
        format!(
            "{mutual}ssl.truststore.location={}\nssl.truststore.password=trust\n\
             ssl.keystore.password=open\nssl.keystore.location={}\nssl.key.password=open",
            files.write("trust.p12", broker.authority.trust_store("trust")?)?,
            files.write("client.p12", client.key_store("open")?)?,
        ),
        format!(
            "{mutual}ssl.truststore.certificates={}\nssl.keystore.key={}\nssl.keystore.certificate.chain={}",
            inline(&broker.authority.certificate_pem()?),
            inline(&key),
            inline(&certificate),
        ),
    ];
    assert_each_works(broker, files).await
}

/// It hands the settings on to the inbox's consumer, secrets and token source included.
#[tokio::test]
async fn s4_dedup_logs_in_with_the_same_file() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let token_file = broker.files.write("dedup-token", token(TRUSTED)?)?;
    let oauth = format!(
        "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://{token_file}"
    );
    for properties in [
        broker.login(TRUSTED, PASSWORD)?,
        broker.properties("SASL")? + &broker.trust() + &oauth,
    ] {
        let (route, input) = (
            Route::to(&broker.kafka).await?,
            broker.kafka.topic(1).await?,
        );
        broker
            .kafka
            .produce(&input, [NewRecord::new("copied")])
            .await?;
        let mut dedup = route.command("dedup", &properties)?;
        dedup.args(["--from", &input, "--to", &route.topic, "--id", "content"]);
        let dedup = Process::spawn("dedup", dedup)?;
        tokio::select! {
            copied = route.wait_for("copied") => copied?,
            Ok(()) = dedup.wait_for_log("Authentication failed") => panic!("it was refused"),
        }
    }
    Ok(())
}

#[tokio::test]
async fn s4_the_library_takes_tokens_from_a_callback() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let route = Route::to(&broker.kafka).await?;
    let relay = Relay::builder(route.rig.database.url(), broker.kafka.listener("SASL")?)
        .kafka_setting("security.protocol", "SASL_SSL")
        .kafka_setting("ssl.ca.location", &broker.files.path("ca.pem"))
        .kafka_setting("sasl.mechanism", "OAUTHBEARER")
        .oauth_tokens(|| {
            Ok(OAuthToken::new(
                token(TRUSTED)?,
                SystemTime::now() + Duration::from_secs(3600),
            ))
        })
        .build()?;
    let mut carried = Ok(());
    relay
        .run(async { carried = route.carry("with a token").await })
        .await?;
    carried
}

#[tokio::test]
async fn s4_a_refused_login_is_explained_without_the_secret() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let stranger = Identity::authority("stranger")?.certificate_pem()?;
    let stranger = broker.files.write("stranger.pem", stranger)?;
    let oauth = "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file:///no/token";
    let other_name = broker.properties("TLS")?.replace("127.0.0.1", "localhost");
    let cases = [
        (
            broker.login(TRUSTED, "hunter2")?,
            "Invalid username or password",
        ),
        (
            broker.properties("TLS")? + "ssl.ca.location=" + &stranger,
            "certificate verify failed",
        ),
        (
            other_name + &broker.trust() + "broker.address.family=v4",
            "certificate verify failed",
        ),
        (
            broker.properties("MUTUAL")? + &broker.trust(),
            "certificate",
        ),
        (
            broker.properties("SASL")? + &broker.trust() + oauth,
            "/no/token",
        ),
        (
            format!("bootstrap.servers={}", broker.kafka.listener("TLS")?),
            "security.protocol",
        ),
    ];
    let refused = cases.map(async |(properties, cause)| {
        let route = Route::to(&broker.kafka).await?;
        route.stage(&route.topic, "stays").await?;
        let relay = route.relay(&properties, &[])?;
        relay.wait_for_log(cause).await?;
        assert!(!relay.log().contains("hunter2"));
        assert_eq!(broker.kafka.read_uncommitted(&route.topic).await?, []);
        anyhow::Ok(())
    });
    try_join_all(refused).await.map(drop)
}

#[tokio::test]
async fn every_codec_compresses() -> Result<()> {
    let kafka = Kafka::shared().await?;
    let payload = "a".repeat(50_000);
    for codec in ["gzip", "snappy", "lz4", "zstd", "none"] {
        let route = Route::to(kafka).await?;
        // The limit applies to the compressed size.
        kafka
            .alter_topic(&route.topic, "max.message.bytes", "10000")
            .await?;
        let properties = format!("bootstrap.servers={}", kafka.brokers());
        let relay = route.relay(&properties, &["-X", &format!("compression.type={codec}")])?;
        if codec == "none" {
            route.stage(&route.topic, &payload).await?;
            relay.wait_for_log("too large").await?;
        } else {
            route.carry(&payload).await?;
        }
    }
    Ok(())
}
