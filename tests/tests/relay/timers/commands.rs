//! What an operator sees of timers, and can do to them.

use anyhow::Result;
use oncebox_harness::unique_name;
use serde_json::json;

use super::sql::{scheduling, until_fired};
use crate::rig::{Rig, payloads};

#[tokio::test]
async fn an_operator_lists_shows_cancels_and_fires_timers() -> Result<()> {
    let owner = Rig::new().await?;
    let (topic, bulk) = (owner.kafka.topic(1).await?, owner.kafka.topic(2).await?);
    let role = unique_name("operator");
    let grants = owner
        .oncebox(&format!("sql --grants --access operator --role {role}"))
        .await?;
    owner
        .sql(&format!(
            "create role {role} login password 'p'; {grants};
            select oncebox.schedule('{topic}', 'k', 'second', '2100-01-02 00:00Z', name => e'pay/\\e[2J');
            select oncebox.schedule('{topic}', 'k', 'first', '2100-01-01 00:00Z', '{{\"h\": \"v\"}}', name => 'pay/1');
            select oncebox.schedule('{topic}', 'other', 'unnamed', '2100-01-03 00:00Z');
            {}",
            scheduling(&bulk, 0..4500, "'2200-01-01'")
        ))
        .await?;
    let rig = owner.at(owner.database.as_user(&role, "p")).await?;

    let listed = rig.json("timers list --name pay/").await?;
    assert_eq!(listed.as_array().map(Vec::len), Some(2));
    assert_eq!(
        (&listed[0]["name"], &listed[0]["due_at"]),
        (&json!("pay/1"), &json!("2100-01-01T00:00:00Z"))
    );
    let text = rig.oncebox(&format!("timers list --topic {topic}")).await?;
    assert!(
        text.lines().count() == 4 && !text.contains('\x1b') && !text.contains("first"),
        "{text}"
    );
    let shown = rig.json("timers show pay/1").await?;
    assert_eq!(
        (&shown["payload"], &shown["headers"]),
        (&json!("first"), &json!([["h", "v"]]))
    );
    assert!(rig.oncebox("timers show pay/1").await?.contains("h: v"));
    assert_eq!(rig.json("timers list --overdue").await?, json!([]));

    let unnamed = rig.json("timers list --key other").await?[0]["id"].take();
    let unnamed = unnamed.as_str().unwrap_or_default();
    let partly = rig
        .fails(1, &format!("timers cancel {unnamed} pay/2"))
        .await?;
    assert!(
        partly.contains("Cancelled 1 timer.") && partly.contains("\"pay/2\""),
        "{partly}"
    );
    rig.fails(2, "timers cancel").await?;
    owner.sql("begin; select oncebox.cancel('pay/1')").await?;
    for action in ["cancel", "fire"] {
        assert!(
            rig.fails(1, &format!("timers {action} pay/1"))
                .await?
                .contains("locked")
        );
    }
    owner.sql("rollback").await?;
    let fired = rig.json("timers fire pay/1").await?;
    assert_eq!([&fired["timers"], &fired["missed"]], [1, 0]);
    assert_eq!(
        rig.json(&format!("timers fire --topic {bulk}")).await?["timers"],
        4500
    );
    assert_eq!(
        rig.json(&format!("timers cancel --topic {topic}")).await?["timers"],
        1
    );
    rig.fails(1, &format!("timers cancel --topic {topic}"))
        .await?;

    let _relay = owner.relay("")?;
    owner.expect_once(&bulk, 4500).await?;
    assert_eq!(payloads(&owner.published(&topic, 1).await?), ["first"]);
    Ok(())
}

#[tokio::test]
async fn a_pause_holds_timers_and_status_and_check_show_them_overdue() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    let _relay = rig.leader("").await?;
    rig.oncebox("pause").await?;
    assert!(!rig.oncebox("status").await?.contains("Timers"));
    rig.sql(&scheduling(&topic, 0..3, "now() - interval '1 year'"))
        .await?;
    rig.sql(&scheduling(&topic, 3..4, "now() + '1 h'")).await?;
    rig.until("max(scheduled_at) < now() - interval '5 s' from oncebox.outbox_timer")
        .await?;

    let timers = rig.json("status").await?["timers"].take();
    assert_eq!(
        (&timers["waiting"], &timers["overdue"]),
        (&json!(4), &json!(3))
    );
    // A timer cannot be late by more than its age.
    assert!((5.0..3600.0).contains(&timers["overdue_seconds"].as_f64().unwrap()));
    assert!(
        rig.oncebox("status")
            .await?
            .contains("3 timers should have fired")
    );
    let check =
        oncebox_harness::Process::spawn("check", rig.command("check --access outbox"))?.quiet();
    check.wait_for_log("timers list --overdue").await?;

    assert!(rig.value::<bool>("select oncebox.cancel('2')").await?);
    rig.oncebox("resume").await?;
    until_fired(&rig).await?;
    rig.expect_once(&topic, 2).await
}
