//! Row-level security on oncebox's tables stops the relay aloud, unless it lets every row through.

use anyhow::Result;
use oncebox_harness::{eventually, free_port, unique_name};

use crate::rig::{BRISK, Rig, check_once, http_get};

/// A role with the relay's grants, and the rig as that role.
async fn relays_role<'a>(owner: &Rig<'a>) -> Result<Rig<'a>> {
    let role = unique_name("relay");
    let grants = owner
        .oncebox(&format!("sql --grants --access relay --role {role}"))
        .await?;
    owner
        .sql(&format!("create role {role} login password 'p'; {grants}"))
        .await?;
    owner.at(owner.database.as_user(&role, "p")).await
}

async fn until_unhealthy(port: u16, cause: &str) -> Result<()> {
    eventually(cause, || async {
        let (status, body) = http_get(port, "/health").await?;
        Ok(status == 503 && body.contains(cause))
    })
    .await
}

#[tokio::test]
async fn no_mix_of_policies_hides_events_or_has_them_sent_again() -> Result<()> {
    let mixes: [(&str, &[&str]); 7] = [
        ("outbox", &[]),
        ("outbox", &["for select using (true)"]),
        ("outbox", &["using (seq % 2 = 0)"]),
        (
            "outbox",
            &["using (true)", "as restrictive for delete using (false)"],
        ),
        ("outbox_timer", &["to pg_monitor using (true)"]),
        ("relay_lease", &["for select using (true)"]),
        (
            "relay_batch",
            &["for select using (true)", "for insert with check (true)"],
        ),
    ];
    let attempt = async |(table, policies): (&str, &[&str])| {
        let rig = Rig::new().await?;
        let (role, topic, port) = (
            relays_role(&rig).await?,
            rig.kafka.topic(1).await?,
            free_port()?,
        );
        let flags = format!("{BRISK} --listen 127.0.0.1:{port}");
        let relay = role.relay(&flags)?;
        rig.stage(&topic, 0..10).await?;
        rig.expect_once(&topic, 10).await?;

        for (number, policy) in policies.iter().enumerate() {
            rig.sql(&format!(
                "create policy p{number} on oncebox.{table} {policy}"
            ))
            .await?;
        }
        let switch = |to| format!("alter table oncebox.{table} {to} row level security");
        rig.sql(&switch("enable")).await?;
        rig.stage(&topic, 10..110).await?;
        let name = format!("select 'oncebox.{table}'::regclass::text");
        let name: String = rig.value(&name).await?;
        let cause = format!("row-level security can hide rows of {name} ");
        until_unhealthy(port, &cause).await?;
        relay.kill().await?;
        let _relay = role.relay(&flags)?;
        until_unhealthy(port, &cause).await?;
        assert_eq!(rig.kafka.read_uncommitted(&topic).await?.len(), 10);

        rig.sql(&switch("disable")).await?;
        rig.expect_once(&topic, 110).await
    };
    futures_util::future::try_join_all(mixes.map(attempt)).await?;
    Ok(())
}

#[tokio::test]
async fn a_batch_that_cannot_be_deleted_is_not_sent_again() -> Result<()> {
    let rig = Rig::new().await?;
    let (role, topic, port) = (
        relays_role(&rig).await?,
        rig.kafka.topic(1).await?,
        free_port()?,
    );
    rig.stage(&topic, 0..10).await?;
    let flags = format!("{BRISK} --listen 127.0.0.1:{port}");
    let relay = role.struck_relay("SIGSTOP:decided:1", &flags).await?;
    rig.sql(
        "create policy reads on oncebox.outbox for select using (true);
        alter table oncebox.outbox enable row level security",
    )
    .await?;
    relay.thaw()?;
    until_unhealthy(port, "row-level security").await?;

    // The advised policy lets it through, and so would this trigger if deletes were not counted.
    rig.sql(
        "create function keep() returns trigger language plpgsql as 'begin return null; end';
        create trigger keep before delete on oncebox.outbox for each row execute function keep();
        create policy oncebox on oncebox.outbox using (true)",
    )
    .await?;
    until_unhealthy(port, "only 0 of 10 published events could be deleted").await?;
    rig.sql("drop trigger keep on oncebox.outbox").await?;
    rig.stage(&topic, 10..20).await?;
    check_once(&rig.published(&topic, 20).await?, 0..20)
}
