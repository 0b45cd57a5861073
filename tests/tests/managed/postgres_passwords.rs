//! Passwords that change while the relay and a service run.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use oncebox_admin::Admin;
use oncebox_connect::{PasswordSource, pool_builder_with};
use oncebox_harness::{Postgres, Process, Proxy, contains, eventually};
use oncebox_inbox::{ErrorKind, Inbox};
use oncebox_relay::Relay;

use crate::{aws::with_aws, files::Files, rig::Rig, token_server::TokenServer};

/// A server on which `app` needs a password, and a string with a stale one.
async fn server() -> Result<(Postgres, Rig<'static>, String)> {
    let postgres = Postgres::builder()
        .hba("host all app all md5")
        .start()
        .await?;
    let rig = Rig::on_postgres(&postgres).await?;
    rig.sql("create role app login superuser password 'hunter0'")
        .await?;
    let url = rig.database.as_user("app", "stale").url();
    Ok((postgres, rig, url))
}

/// Revokes the old password, and ends the connections that were made with it.
async fn rotate(rig: &Rig<'_>, password: &str) -> Result<()> {
    rig.sql(&format!("alter role app password '{password}'"))
        .await?;
    rig.sql("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'app'")
        .await
}

#[tokio::test]
async fn a_relay_follows_a_commands_password_and_waits_while_the_command_fails() -> Result<()> {
    let ((_postgres, rig, url), files) = (server().await?, Files::new()?);
    let (topic, file) = (rig.kafka.topic(2).await?, files.path("password"));
    let mut command = rig.command("relay");
    command.env("DATABASE_URL", url).env("RUST_LOG", "debug");
    command.args(["--database-password-command", &format!("cat '{file}'")]);
    let relay = Process::spawn("relay", command)?.quiet();
    relay.wait_for_log("the password command failed").await?;

    fs::write(&file, "hunter0\r\n")?;
    rig.stage(&topic, 0..500).await?;
    rig.expect_once(&topic, 500).await?;
    for round in 1..4 {
        let password = format!("hunter{round}");
        rig.stage(&topic, round * 500..round * 500 + 500).await?;
        rotate(&rig, &password).await?;
        fs::write(&file, password)?;
    }
    rig.stage(&topic, 2000..2001).await?;
    rig.expect_once(&topic, 2001).await?;
    assert!(!relay.log().contains("hunter"));
    Ok(())
}

#[tokio::test]
async fn a_pool_and_the_libraries_share_a_callback_whose_failure_is_an_outage() -> Result<()> {
    let (_postgres, rig, url) = server().await?;
    let vault = Arc::new(Mutex::new(None::<&str>));
    let source = PasswordSource::callback({
        let vault = vault.clone();
        move || {
            let password = *vault.lock().unwrap();
            async move {
                let expiry = SystemTime::now() + Duration::from_secs(3600);
                Ok((password.ok_or("the vault is sealed")?.to_owned(), expiry))
            }
        }
    });
    let inbox = Inbox::new(pool_builder_with(&url, source.clone())?.build()?, "billing");
    let process = async |id| inbox.process(id, async |_| Ok(())).await;
    assert_eq!(
        process("none").await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );

    // Each is revoked long before it expires.
    for password in ["hunter1", "hunter2"] {
        *vault.lock().unwrap() = Some(password);
        rotate(&rig, password).await?;
        eventually("the pool logs in", || async {
            Ok(process(password).await.map(|_| true)?)
        })
        .await?;
    }
    assert_eq!(rig.count("inbox").await?, 2);

    Admin::builder(&url)
        .database_passwords(source.clone())
        .build()?
        .status()
        .await?;
    let topic = rig.kafka.topic(1).await?;
    rig.stage(&topic, 0..10).await?;
    let relay = Relay::builder(&url, rig.kafka.brokers())
        .database_passwords(source)
        .build()?;
    let mut published = Ok(());
    relay
        .run(async { published = rig.expect_once(&topic, 10).await })
        .await?;
    published
}

/// Only RDS can judge such a token, so this shows what is sent. `connect/src/aws/mod.rs` checks its signature.
#[tokio::test]
async fn the_iam_login_sends_a_token_for_its_host_and_user() -> Result<()> {
    let postgres = Postgres::builder()
        .hba("host all app all password")
        .start()
        .await?;
    let (rig, proxy) = (
        Rig::on_postgres(&postgres).await?,
        Proxy::to(postgres.port())?,
    );
    let token = format!(
        "{}/?Action=connect&DBUser=app&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIDTRUSTED%2F",
        proxy.address()
    );
    let was_sent = Arc::new(Mutex::new(false));
    let _watching = proxy.lose_reply_to({
        let was_sent = was_sent.clone();
        move |request| {
            *was_sent.lock().unwrap() |=
                contains(request, &token) && contains(request, "%2Feu-west-1%2Frds-db%2F");
            false
        }
    });
    let (mut command, files) = (rig.command("status --database-iam"), Files::new()?);
    command.env(
        "DATABASE_URL",
        rig.database.via(proxy.port()).as_user("app", "stale").url(),
    );
    let status = Process::spawn(
        "status",
        with_aws(&mut command, &files, &*TokenServer::start(0, None)?)?,
    )?;
    assert_eq!(status.wait().await?.code(), Some(2));
    assert!(
        status.log().contains("password authentication failed") && !status.log().contains("X-Amz")
    );
    assert!(*was_sent.lock().unwrap());
    Ok(())
}
