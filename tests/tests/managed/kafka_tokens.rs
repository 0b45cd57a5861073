//! OAuth client credentials, on a broker that judges tokens as `CloudLogin.java` says.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{NewRecord, Process, unique_name};
use oncebox_inbox::{Consumer, Inbox};

use crate::{
    consumer::assert_catches_up,
    files::Files,
    route::Route,
    secure_broker::SecureBroker,
    token_server::{AUDIENCE, CLIENT_SECRET, TOKEN, TokenServer},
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

pub(crate) fn for_librdkafka(broker: &SecureBroker, server: &TokenServer) -> Result<String> {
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

pub(crate) fn assert_discreet(process: &Process) {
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

#[tokio::test]
async fn strimzis_options_an_audience_and_every_form_of_authority_log_in() -> Result<()> {
    let (broker, files) = (SecureBroker::shared().await?, Files::new()?);
    let server = TokenServer::start(3600, Some(&broker.authority))?;
    let (store, pem) = (
        files.write("trust.p12", broker.authority.trust_store("hunter2")?)?,
        broker.authority.certificate_pem()?,
    );
    // As Kubernetes mounts a secret: with other files, and without OpenSSL's links.
    files.write("ca.crt", &pem)?;
    let (folder, plain) = (files.path(""), for_librdkafka(broker, &server)?);
    let strimzi = format!(
        "{}{}sasl.mechanism=OAUTHBEARER\n\
         sasl.login.callback.handler.class=io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler\n\
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\\n  \
         oauth.client.id=\"auth0\" oauth.client.secret=\"{CLIENT_SECRET}\" oauth.token.endpoint.uri=\"{}\" \\\n  \
         oauth.scope=\"kafka/all\" oauth.audience=\"{AUDIENCE}\" oauth.username.claim=\"preferred_username\" \\\n  \
         oauth.ssl.truststore.location=\"{store}\" oauth.ssl.truststore.password=\"hunter2\" oauth.ssl.truststore.type=\"PKCS12\" \\\n  \
         oauth.sasl.extension.logicalCluster=\"lkc-1\" oauth.sasl.extension.identityPoolId=\"pool-1\" ;",
        broker.properties("CLOUD")?,
        broker.trust(),
        server.url,
    );
    let cases = [
        strimzi,
        format!("{plain}https.ca.location={folder}"),
        plain
            .replace("id=relay", "id=auth0")
            .replace("https.ca.location", "#")
            + &format!(
                "sasl.oauthbearer.audience={AUDIENCE}\nhttps.ca.pem={}",
                pem.replace('\n', " ")
            ),
    ];
    let each = cases.map(async |properties| {
        let route = Route::to(&broker.kafka).await?;
        let relay = route.relay(&properties, &[])?;
        tokio::select! {
            carried = route.carry("with a token") => carried?,
            _ = relay.wait_for_log("cannot get a token") => anyhow::bail!("{}", relay.log()),
        }
        assert_discreet(&relay);
        anyhow::Ok(())
    });
    try_join_all(each).await.map(drop)
}

#[tokio::test]
async fn a_token_servers_reason_is_logged_once_and_without_the_secret() -> Result<()> {
    let (broker, server) = (
        SecureBroker::shared().await?,
        TokenServer::start(3600, None)?,
    );
    let route = Route::to(&broker.kafka).await?;
    for (client, reason, blames_the_secret) in [
        (
            "auth0",
            "set `sasl.oauthbearer.audience`. It says \"access_denied: No audience parameter was provided\"",
            false,
        ),
        (
            "keycloak",
            "Client not enabled to retrieve service account",
            false,
        ),
        ("wordy", "invalid_request", false),
        ("echo", "It says \"invalid_client\"", true),
        ("entra", "The keys are expired.", true),
    ] {
        let properties =
            for_librdkafka(broker, &server)?.replace("id=relay", &format!("id={client}"));
        let check = Process::spawn("check", route.command("check", &properties)?)?.quiet();
        check.wait_for_log("cannot get a token").await?;
        // Each of this one's answers has a new trace id.
        if client == "entra" {
            let asked = || server.requests.lock().unwrap().len();
            let before = asked();
            check
                .wait_until("it asks again", || async { Ok(asked() > before + 1) })
                .await?;
        }
        let log = check.log();
        assert!(
            log.contains(reason) && log.len() < 3000 && !log.contains('\u{1b}'),
            "{log}"
        );
        assert_eq!(log.contains("id and secret"), blames_the_secret, "{log}");
        assert_eq!(log.matches("cannot get a token").count(), 1, "{log}");
        assert_discreet(&check);
    }
    Ok(())
}
