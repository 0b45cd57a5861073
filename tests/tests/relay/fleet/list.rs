//! A list that changes, from a file or from the user's code.

use anyhow::Result;
use oncebox_harness::{Proxy, eventually, unique_name};
use oncebox_relay::Fleet;

use super::{List, Tenant, entry};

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
async fn the_group_follows_a_change_of_the_kafka_settings() -> Result<()> {
    let tenant = Tenant::new().await?;
    let nowhere = format!(
        "[defaults]\nbrokers = '127.0.0.1:{}'\n",
        oncebox_harness::free_port()?
    );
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
    let list = List::of([
        original.entry(),
        entry(&clone, &clone_url),
        entry(&alias, &template.via(proxy.port()).url()),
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
