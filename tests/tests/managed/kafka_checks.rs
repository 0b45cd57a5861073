//! `check` under ACLs that name the transactional id exactly, and a scheme that asks for TLS.

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Process, unique_name};

use crate::route::Route;
use crate::secure_broker::{PASSWORD, SecureBroker};

#[tokio::test]
async fn check_names_a_missing_right_on_the_transactional_id_and_fences_nobody() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let (live, copy) = tokio::try_join!(Route::to(&broker.kafka), Route::to(&broker.kafka))?;
    let [allowed, describing, without, stand_in] = [(); 4].map(|()| unique_name("id"));
    let rights = [
        format!("TRANSACTIONAL_ID oncebox-{allowed} WRITE"),
        format!("TOPIC oncebox-{allowed} ALL"),
        format!("TOPIC {} WRITE", live.topic),
        format!("TRANSACTIONAL_ID oncebox-{describing} DESCRIBE"),
        format!("TOPIC oncebox-{describing} ALL"),
        format!("TRANSACTIONAL_ID oncebox-{stand_in}:check WRITE"),
    ];
    broker
        .allow(&rights.map(|right| format!("lacking {right}")))
        .await?;
    let login = broker.login("lacking", PASSWORD)?;
    let mut relay = live.command("relay", &login)?;
    relay
        .args(["--name", &allowed])
        .env("RUST_LOG", "oncebox_relay=debug");
    let relay = Process::spawn("relay", relay)?;
    live.carry("before").await?;

    let mut checks = Vec::new();
    for name in [&allowed, &describing, &without, &stand_in] {
        let mut check = copy.command("check", &login)?;
        check.args(["--name", name]);
        checks.push((name, check));
    }
    let checks = checks.into_iter().map(async |(name, check)| {
        let check = Process::spawn("check", check)?.quiet();
        check.wait().await?;
        let expected = match *name == allowed {
            true => "ok    transactions".to_owned(),
            false => format!("Write on the transactional id oncebox-{name};"),
        };
        assert!(check.log().contains(&expected), "{}", check.log());
        anyhow::Ok(())
    });
    try_join_all(checks).await?;
    live.carry("after").await?;
    assert!(!relay.log().contains("fenced"), "{}", relay.log());
    Ok(())
}

#[tokio::test]
async fn a_scheme_alone_turns_on_tls() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let route = Route::to(&broker.kafka).await?;
    let brokers = format!("kafka+ssl://{}", broker.kafka.listener("TLS")?);
    let _relay = route.relay(&broker.trust(), &["--brokers", &brokers])?;
    route.carry("over TLS").await
}
