//! IAM logins, with a stand-in for STS and a broker that judges tokens as `CloudLogin.java` says.

use std::process::Command;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Postgres, Process, Proxy, contains};

use crate::{
    files::Files, kafka_tokens::assert_discreet, rig::Rig, route::Route,
    secure_broker::SecureBroker, token_server::TokenServer,
};

pub(crate) const ROLE: &str = "arn:aws:iam::1:role/relay";

pub(crate) fn for_msk(broker: &SecureBroker, options: &str) -> Result<String> {
    Ok(format!(
        "{}{}sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};",
        broker.properties("CLOUD")?,
        broker.trust(),
    ))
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
        .env("AWS_ENDPOINT_URL_STS", &sts.url)
        .env("AWS_EC2_METADATA_DISABLED", "true"))
}

#[tokio::test]
async fn msks_java_properties_work_unchanged() -> Result<()> {
    let (broker, sts) = (
        SecureBroker::shared().await?,
        TokenServer::start(3600, None)?,
    );
    let iam = |options| {
        format!(
            "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};\n\
             sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler"
        )
    };
    let as_oauth = "sasl.mechanism=OAUTHBEARER\nsasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;\n\
        sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let role = "awsProfileName=\"base\" awsRoleArn=\"arn:aws:iam::1:role/relay\" awsStsRegion=\"eu-west-1\" \
        awsAddDefaultProviders=\"false\"";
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

/// The session's name is part of the principal, which must not change while a connection lasts.
#[tokio::test]
async fn every_token_of_a_role_has_the_same_session_name() -> Result<()> {
    let (broker, shared) = (SecureBroker::shared().await?, Files::new()?);
    let token = shared.write("token", "hunter2")?;
    let profiles = format!(
        "[profile role]\nrole_arn={ROLE}\nsource_profile=base\n\
         [profile named]\nrole_arn={ROLE}\nsource_profile=base\nrole_session_name=mine\n\
         [profile web]\nrole_arn={ROLE}\nweb_identity_token_file={token}\n"
    );
    let profiles = shared.write("profiles", profiles)?;
    let pod = [
        ("AWS_ROLE_ARN", ROLE),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", &token),
    ];
    let cases = [
        ("", pod.to_vec(), "oncebox"),
        (
            "",
            [&pod[..], &[("AWS_ROLE_SESSION_NAME", "mine")]].concat(),
            "mine",
        ),
        ("", vec![("AWS_PROFILE", "web")], "oncebox"),
        // A profile goes before the pod's identity.
        ("", [&pod[..], &[("AWS_PROFILE", "named")]].concat(), "mine"),
        ("awsProfileName=role", vec![], "oncebox"),
    ];
    let each = cases.map(async |(options, variables, expected)| {
        let (route, files) = (Route::to(&broker.kafka).await?, Files::new()?);
        let sts = TokenServer::start(4, None)?;
        let mut command = route.command("relay", &for_msk(broker, options)?)?;
        with_aws(&mut command, &files, &sts)?
            .env("AWS_CONFIG_FILE", &profiles)
            .envs(variables);
        files.write(
            "credentials",
            "[base]\naws_access_key_id=AKIDBASE\naws_secret_access_key=hunter2",
        )?;
        let relay = Process::spawn("relay", command)?;
        let requests = || sts.requests.lock().unwrap().clone();
        relay
            .wait_until("it renews its token", || async { Ok(requests().len() > 1) })
            .await?;
        for request in requests() {
            let name = request
                .split('&')
                .find_map(|field| field.strip_prefix("RoleSessionName="));
            anyhow::ensure!(name == Some(expected), "{name:?}");
        }
        route.carry("signed").await?;
        assert_discreet(&relay);
        Ok(())
    });
    try_join_all(each).await.map(drop)
}

#[tokio::test]
async fn aurora_globals_endpoint_is_signed_for_the_region_that_the_user_names() -> Result<()> {
    let postgres = Postgres::builder()
        .hba("host all app all password")
        .start()
        .await?;
    let (rig, proxy) = (
        Rig::on_postgres(&postgres).await?,
        Proxy::to(postgres.port())?,
    );
    let signed = proxy.lose_reply_to(|request| contains(request, "%2Feu-west-1%2Frds-db%2F"));
    let url = format!(
        "host=shop.global-abc.global.rds.amazonaws.com hostaddr=127.0.0.1 port={} user=app",
        proxy.port()
    );
    let (files, sts) = (Files::new()?, TokenServer::start(0, None)?);
    let mut command = rig.command("status --database-iam");
    with_aws(&mut command, &files, &sts)?.env("DATABASE_URL", url);
    let status = Process::spawn("status", &mut command)?;
    status
        .wait_until("it sends a token", || async { Ok(signed.has_fired()) })
        .await?;

    let status = Process::spawn("status", command.env_remove("AWS_REGION"))?;
    status.wait_for_log("the region of its writer").await
}
