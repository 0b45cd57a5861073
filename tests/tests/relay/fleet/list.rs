//! A list that changes, from a file or from the user's code.

use anyhow::Result;
use oncebox_harness::{Proxy, eventually, free_port, unique_name};
use oncebox_relay::Fleet;

use super::{List, Tenant, entry};
use crate::rig::{http_get, metric};

#[tokio::test]
async fn an_edit_touches_only_its_entry_and_a_bad_one_leaves_the_old_list() -> Result<()> {
    let [stays, comes] = &Tenant::several(2).await?[..] else {
        unreachable!()
    };
    let list = List::of([stays.entry()])?;
    let shared = list.folder.path().join("kafka.properties");
    std::fs::write(&shared, "")?;
    let member = list.member(&stays.rig, &format!("--kafka-config {}", shared.display()))?;
    stays.carry(0, 10).await?;
    let holder = stays.holder().await?;

    list.write([stays.entry(), comes.entry()])?;
    comes.carry(0, 10).await?;
    list.write([comes.entry().replace("database_url", "databse_url")])?;
    member
        .wait_for_log("line 4: unknown field `databse_url`")
        .await?;
    list.write([stays.entry() + "database_iam = true\ndatabase_password_command = 'true'\n"])?;
    member.wait_for_log("line 2: give only one of").await?;
    std::fs::remove_file(list.path())?;
    member.wait_for_log("cannot read").await?;
    tokio::try_join!(stays.carry(10, 20), comes.carry(10, 20))?;

    list.write([stays.entry()])?;
    comes
        .rig
        .until("holder is null from oncebox.relay_lease")
        .await?;
    assert_eq!(stays.holder().await?, holder);
    assert!(!member.log().contains(&comes.rig.database.url()));
    Ok(())
}

#[tokio::test]
async fn a_file_that_lists_no_outbox_is_unhealthy_and_stops_none() -> Result<()> {
    const EMPTY: &str = "lists no outbox";
    let (tenant, list, port) = (Tenant::new().await?, List::of([])?, free_port()?);
    let member = list.member(&tenant.rig, &format!("--listen 127.0.0.1:{port}"))?;
    let health = || http_get(port, "/health");
    let is_set = async |gauge| Ok(metric(port, gauge).await? == Some(1.0));
    eventually("it has joined", || is_set("oncebox_fleet_member")).await?;
    let (status, body) = health().await?;
    assert!(status == 503 && body.contains(EMPTY), "{status}: {body}");
    let report = (tenant.rig.fails(3, &format!("check {}", list.flag()))).await?;
    assert!(report.contains(EMPTY), "{report}");

    // As a writer that has stalled, or met a full disk, leaves it.
    for (first, half) in [(0, format!("fleet = '{}'\n", list.fleet)), (10, "".into())] {
        list.write([tenant.entry()])?;
        eventually("it is healthy", || async { Ok(health().await?.0 == 200) }).await?;
        std::fs::write(list.path(), half)?;
        eventually("it is rejected", || is_set("oncebox_fleet_list_rejected")).await?;
        let (status, body) = health().await?;
        assert!(status == 503 && body.contains(EMPTY), "{status}: {body}");
        tenant.carry(first, first + 10).await?;
    }
    assert!(!member.log().contains("no longer this process's"));
    Ok(())
}

#[tokio::test]
async fn the_group_follows_a_change_of_the_kafka_settings() -> Result<()> {
    let tenant = Tenant::new().await?;
    let nowhere = format!("[defaults]\nbrokers = '127.0.0.1:{}'\n", free_port()?);
    let list = List::of([nowhere, tenant.entry()])?;
    let member = list.member(&tenant.rig, "")?;
    member.wait_for_log("read the list").await?;
    list.write([tenant.entry()])?;
    tenant.carry(0, 10).await
}

#[tokio::test]
async fn two_addresses_of_one_outbox_are_refused_and_a_clone_is_an_outbox_of_its_own() -> Result<()>
{
    let Tenant { rig, name, topic } = Tenant::new().await?;
    let (template, kafka) = (rig.database.clone(), rig.kafka);
    drop(rig);
    let (admin, clone) = (
        oncebox_harness::Postgres::shared().await?.connect().await?,
        unique_name("clone"),
    );
    admin
        .batch_execute(&format!(
            "create database {clone} template {}",
            template.name()
        ))
        .await?;
    let clone_url = template.url().replace(template.name(), &clone);
    let original = Tenant {
        rig: crate::rig::Rig::connect(template.clone(), kafka).await?,
        name,
        topic,
    };

    let (proxy, alias) = (Proxy::to(template.port())?, unique_name("alias"));
    // How a session prints numbers must not tell it from another.
    let alias_url = template.via(proxy.port()).url() + "?options=-cextra_float_digits%3D-10";
    let list = List::of([
        original.entry(),
        entry(&clone, &clone_url),
        entry(&alias, &alias_url),
    ])?;
    let refusal = "it leads to the same outbox as the entry";
    let report = original
        .rig
        .fails(3, &format!("check {}", list.flag()))
        .await?;
    assert_eq!(report.matches(refusal).count(), 1, "{report}");
    assert!(
        report.contains(&format!(
            "{alias}:\n  FAIL  entry         {refusal} {:?}",
            original.name
        )),
        "{report}"
    );

    let member = list.member(&original.rig, "--lease 2s")?;
    member.wait_for_log(refusal).await?;
    let other_topic = kafka.topic(1).await?;
    let cloned = oncebox_harness::connect(&clone_url).await?;
    cloned
        .batch_execute(&crate::rig::staging(&other_topic, 0..100))
        .await?;
    original.carry(0, 100).await?;
    crate::rig::check_once(&kafka.wait_for_records(&other_topic, 100).await?, 0..100)
}

#[tokio::test]
async fn the_library_takes_its_list_from_the_users_code() -> Result<()> {
    let tenant = Tenant::new().await?;
    let fleet = Fleet::builder(unique_name("fleet"), tenant.rig.kafka.brokers()).build()?;
    let (outboxes, health, url) = (fleet.outboxes(), fleet.health(), tenant.rig.database.url());
    assert!(health.problem().is_some());
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let running = tokio::spawn(fleet.run(stopped));

    outboxes.insert(outboxes.relay(&tenant.name, &url))?;
    let refused = outboxes.insert(outboxes.relay("twin", &url)).unwrap_err();
    assert!(
        refused.to_string().contains("lead to the same outbox"),
        "{refused}"
    );
    tenant.carry(0, 10).await?;
    assert_eq!(health.problem(), None);
    assert!(health.outboxes().keys().eq([&tenant.name]));

    outboxes.insert(
        outboxes
            .relay(&tenant.name, &url)
            .keep_published(std::time::Duration::from_secs(3600)),
    )?;
    let keeps = || async {
        let next: i32 = tenant
            .rig
            .value("select last_value::integer from oncebox.outbox_seq_seq")
            .await?;
        tenant.carry(next, next + 1).await?;
        Ok(tenant.rig.count("outbox_published").await? > 0)
    };
    eventually("the new settings hold", keeps).await?;

    assert!(outboxes.remove(&tenant.name) && !outboxes.remove("twin"));
    tenant
        .rig
        .until("holder is null from oncebox.relay_lease")
        .await?;
    drop(stop);
    Ok(running.await??)
}
