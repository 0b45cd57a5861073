//! An outbox that only peeks.

use anyhow::Result;
use oncebox_harness::free_port;

use super::{List, Tenant};
use crate::rig::{Rig, http_get, payloads, staging};

#[tokio::test]
async fn an_idle_outbox_has_no_producer_and_wakes_for_a_timer_a_resume_and_a_new_topic()
-> Result<()> {
    let (tenant, port) = (Tenant::new().await?, free_port()?);
    let (rig, topic) = (&tenant.rig, &tenant.topic);
    let list = List::of([tenant.entry() + "keep_published = '1s'"])?;
    let member = list.member(rig, &format!("--listen 127.0.0.1:{port}"))?;
    let is_peeking =
        || async { Ok(http_get(port, "/health").await?.1 == "outboxes: 1, with 0 problems\n") };
    member.wait_until("it peeks", is_peeking).await?;
    assert!(
        !rig.kafka
            .topic_exists(&format!("oncebox-{}", tenant.name))
            .await?
    );

    rig.sql(&format!(
        "select oncebox.schedule('{topic}', 'k', '0'::text, now() + interval '4 s')"
    ))
    .await?;
    rig.expect_once(topic, 1).await?;
    rig.until("not exists (select from oncebox.outbox_published)")
        .await?;

    rig.oncebox("pause").await?;
    rig.stage(topic, 1..10).await?;
    member.wait_for_log("paused").await?;
    assert_eq!(rig.count("outbox").await?, 9);
    rig.oncebox("resume").await?;
    rig.expect_once(topic, 10).await?;

    let late = rig.kafka.topic_name();
    rig.stage(&late, 0..3).await?;
    rig.until("exists (select from oncebox.outbox_held_topic)")
        .await?;
    let has_no_producer = || async { Ok(member.threads_named("oncebox-kafka")? == 1) };
    member
        .wait_until("only the group's thread is left", has_no_producer)
        .await?;
    rig.kafka.create_topic(&late, 1, &[]).await?;
    assert_eq!(payloads(&rig.published(&late, 3).await?), ["0", "1", "2"]);
    Ok(())
}

/// Peeks as an idle relay does, which has examined every event that was there when it began.
async fn peeks(rig: &Rig<'_>) -> Result<bool> {
    let peek = "update hint set (snapshot, checked, has_work) = (
            select p.snapshot, p.timers_checked_to, p.has_work
            from oncebox.relay_peek((select stamp from oncebox.relay_lease), next, hint.snapshot, '1 min', checked) p)
        returning has_work";
    rig.value(peek).await
}

#[tokio::test]
async fn a_peek_sees_a_late_commit_and_a_near_timer_but_no_event_that_was_passed_over() -> Result<()>
{
    let rig = Rig::new().await?;
    let examine_all = "drop table if exists hint; create table hint as select coalesce(max(seq), 0) + 1 as next,
        pg_current_snapshot()::text as snapshot, null::timestamptz as checked, false as has_work from oncebox.outbox";
    let timer =
        |due| format!("select oncebox.schedule('t', 'k', 'v'::text, now() + interval '{due}')");
    let late = rig.database.connect().await?;
    for work in [staging("t", 0..1), timer("30 s"), timer("-1 h")] {
        late.batch_execute(&format!(
            "begin; savepoint inner_one; {work}; release inner_one"
        ))
        .await?;
        rig.stage("held", 0..3).await?;
        rig.sql(examine_all).await?;
        rig.sql(&timer("1 h")).await?;
        assert!(!peeks(&rig).await? && !peeks(&rig).await?, "{work}");
        late.batch_execute("commit").await?;
        assert!(peeks(&rig).await? && peeks(&rig).await?, "{work}");
        rig.sql("delete from oncebox.outbox_timer").await?;
    }
    // After a failover, the hint may be from the future.
    rig.sql(examine_all).await?;
    rig.sql("update hint set snapshot = '9000000000:9000000000:'")
        .await?;
    assert!(peeks(&rig).await?);
    Ok(())
}
