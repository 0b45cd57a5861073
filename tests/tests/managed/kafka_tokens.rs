//! OAuth client credentials and Amazon MSK's IAM, on a broker that judges tokens as `CloudLogin.java` says.

use std::{process::Command, sync::atomic::Ordering::Relaxed};

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{NewRecord, Process, unique_name};
use oncebox_inbox::{Consumer, Inbox};

use crate::{
    consumer::assert_catches_up,
    files::Files,
    route::Route,
    secure_broker::SecureBroker,
    token_server::{CLIENT_SECRET, TOKEN, TokenServer},
};

/// As Confluent Cloud hands it out for Java.
fn for_java(broker: &SecureBroker, server: &TokenServer) -> Result<String> {
    Ok(format!(
        "{}{}sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={}\n\
         sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n\
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\\n  \
         clientId='relay' scope='kafka/all' clientSecret='{CLIENT_SECRET}' \\\n  \
         extension_logicalCluster='lkc-1' extension_identityPoolId='pool-1';\n",
        broker.properties("CLOUD")?,
        broker.trust(),
        server.url,
    ))
}

fn for_librdkafka(broker: &SecureBroker, server: &TokenServer) -> Result<String> {
    Ok(format!(
        "{}{}sasl.mechanisms=OAUTHBEARER\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url={}\n\
         sasl.oauthbearer.client.id=relay\nsasl.oauthbearer.client.secret={CLIENT_SECRET}\nsasl.oauthbearer.scope=kafka/all\n\
         sasl.oauthbearer.extensions=logicalCluster=lkc-1,identityPoolId=pool-1\nhttps.ca.location={}\n",
        broker.properties("CLOUD")?,
        broker.trust(),
        server.url,
        broker.files.path("ca.pem"),
    ))
}

fn assert_discreet(process: &Process) {
    let log = process.log();
    assert!(
        !["hunter2", TOKEN, "Basic ", "X-Amz-", "aHR0c"]
            .iter()
            .any(|secret| log.contains(secret)),
        "{log}"
    );
}

#[tokio::test]
async fn tokens_are_renewed_under_load_and_a_token_server_that_is_down_is_an_outage() -> Result<()>
{
    let broker = SecureBroker::shared().await?;
    let server = TokenServer::start(5, None)?;
    let (route, input) = (
        Route::to(&broker.kafka).await?,
        broker.kafka.topic(1).await?,
    );
    let other = broker.kafka.topic(1).await?;
    // It is a relay and a consumer.
    let mut dedup = route.command("dedup", &for_java(broker, &server)?)?;
    dedup.args([
        "--from",
        &input,
        "--to",
        &route.topic,
        "--id",
        "content",
        "--timeout",
        "5s",
    ]);
    let dedup = Process::spawn("dedup", dedup.env("RUST_LOG", "debug"))?;

    let mut sent = 0;
    let mut send_until = async |is_done: &dyn Fn() -> bool| {
        let began = std::time::Instant::now();
        while !is_done() {
            anyhow::ensure!(
                began.elapsed() < oncebox_harness::TIMEOUT,
                "it never happened"
            );
            let records =
                (sent..sent + 20).map(|number| NewRecord::new(number.to_string()).key("k"));
            broker.kafka.produce(&input, records).await?;
            sent += 20;
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        anyhow::Ok(sent)
    };
    send_until(&|| server.issued.load(Relaxed) >= 3).await?;
    server.is_down.store(true, Relaxed);
    let names_the_cause = |who: &str| {
        let cause = "there is no token: the token server at 127.0.0.1: it answered 503";
        dedup
            .log()
            .lines()
            .any(|line| line.contains(who) && line.contains(cause))
    };
    send_until(&|| names_the_cause("waiting for an outage to end")).await?;
    // The relay's token may outlive the consumer's, and an idle relay would not notice its end.
    let staged = std::cell::Cell::new(0);
    oncebox_harness::eventually("the relay names the cause", || async {
        route.stage(&other, "during the outage").await?;
        staged.set(staged.get() + 1);
        Ok(names_the_cause("cannot publish"))
    })
    .await?;
    server.is_down.store(false, Relaxed);
    let sent = send_until(&|| server.issued.load(Relaxed) >= 5).await?;

    crate::rig::check_once(
        &broker
            .kafka
            .wait_for_records(&route.topic, sent as usize)
            .await?,
        0..sent,
    )?;
    assert_eq!(
        route.rig.published(&other, staged.get()).await?.len(),
        staged.get()
    );
    assert_discreet(&dedup);
    Ok(())
}

#[tokio::test]
async fn librdkafkas_settings_log_in_over_https_and_all_clients_share_one_token() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let server = TokenServer::start(3600, Some(&broker.authority))?;
    let (route, name, properties) = (
        Route::to(&broker.kafka).await?,
        unique_name("oidc"),
        for_librdkafka(broker, &server)?,
    );
    route.leave_a_batch(&name).await?;
    let _relay = route.relay(&properties, &["--name", &name])?;
    route.carry("with a token").await?;
    assert_eq!(server.issued.load(Relaxed), 1);

    let inbox = Inbox::new(route.rig.database.pool(2), &name);
    let settings = properties.lines().filter_map(|line| line.split_once('='));
    let consumer = settings.fold(Consumer::builder(inbox, ""), |consumer, (key, value)| {
        consumer.kafka_setting(key, value)
    });
    assert_catches_up(&route, consumer.topic(&route.topic)).await
}

#[tokio::test]
async fn a_refused_client_is_explained_without_its_secret() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let server = TokenServer::start(3600, Some(&broker.authority))?;
    let good = for_librdkafka(broker, &server)?;
    let cases = [
        (
            good.replace("id=relay", "id=other"),
            "401 Unauthorized: check the client's id and secret",
        ),
        (
            good.replace("https.ca.location", "#"),
            "certificate verify failed",
        ),
        (
            good.replace("sasl.oauthbearer.extensions", "#"),
            "extensions are invalid",
        ),
    ];
    let refused = cases.map(async |(properties, cause)| {
        let route = Route::to(&broker.kafka).await?;
        let relay = route.relay(&properties, &[])?;
        relay.wait_for_log(cause).await?;
        assert_discreet(&relay);
        anyhow::Ok(())
    });
    try_join_all(refused).await.map(drop)
}

/// A named profile must win over these.
const STRANGERS_KEYS: [(&str, &str); 2] = [
    ("AWS_ACCESS_KEY_ID", "AKIDSTRANGER"),
    ("AWS_SECRET_ACCESS_KEY", "hunter2"),
];

/// The SDK gets its keys and region from here, and asks no address but `sts`.
pub(crate) fn with_aws<'a>(
    command: &'a mut Command,
    files: &Files,
    sts: &TokenServer,
) -> Result<&'a mut Command> {
    let keys = |profile, id| {
        format!("[{profile}]\naws_access_key_id={id}\naws_secret_access_key=hunter2\n")
    };
    let credentials = files.write(
        "credentials",
        keys("default", "AKIDTRUSTED") + &keys("base", "AKIDBASE"),
    )?;
    Ok(command
        .env("AWS_SHARED_CREDENTIALS_FILE", credentials)
        .env("AWS_CONFIG_FILE", files.write("config", "")?)
        .env("AWS_REGION", "eu-west-1")
        .env("AWS_ENDPOINT_URL", &sts.url)
        .env("AWS_EC2_METADATA_DISABLED", "true"))
}

#[tokio::test]
async fn msks_java_properties_work_unchanged() -> Result<()> {
    let (broker, sts) = (SecureBroker::shared().await?, TokenServer::start(0, None)?);
    let iam = |options| {
        format!(
            "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};\n\
             sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler"
        )
    };
    let as_oauth = "sasl.mechanism=OAUTHBEARER\nsasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;\n\
        sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let role = "awsProfileName=\"base\" awsRoleArn=\"arn:aws:iam::1:role/relay\" awsStsRegion=\"eu-west-1\"";
    let cases = [
        (iam(""), None),
        (as_oauth.to_owned(), None),
        (iam(role), None),
        (iam("awsProfileName=\"base\""), Some("invalid_token")),
        (
            iam("awsProfileName=\"nobody\""),
            Some("there are no AWS credentials"),
        ),
    ];
    let each = cases
        .into_iter()
        .enumerate()
        .map(async |(place, (login, refusal))| {
            let (route, files) = (Route::to(&broker.kafka).await?, Files::new()?);
            let properties = broker.properties("CLOUD")? + &broker.trust() + &login;
            let spawn = |name| {
                Process::spawn(
                    name,
                    with_aws(&mut route.command(name, &properties)?, &files, &sts)?
                        .envs(
                            login
                                .contains("awsProfileName")
                                .then_some(STRANGERS_KEYS)
                                .into_iter()
                                .flatten(),
                        )
                        .env("RUST_LOG", "trace"),
                )
            };
            let relay = spawn("relay")?;
            match refusal {
                Some(cause) => relay.wait_for_log(cause).await?,
                None => route.carry("signed").await?,
            }
            assert_discreet(&relay);
            if place == 0 {
                spawn("check")?
                    .wait_for_log("transactions under IAM need Kafka 3.8")
                    .await?;
            }
            anyhow::Ok(())
        });
    try_join_all(each).await.map(drop)
}
