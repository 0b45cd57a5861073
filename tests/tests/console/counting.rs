//! An action takes no more than was counted, once, whatever becomes of its tab.

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::{
    rig::Rig,
    web::{Web, send},
};

#[tokio::test]
async fn a_discard_leaves_later_failures_runs_once_and_needs_no_tab() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 5000, "card 7 declined").await?;
    rig.set_aside("billing", 3, "unknown currency").await?;
    let console = rig.console("--allow-actions --actor on-call").await?;
    let web = Web::new(&console.url)?;
    let page = web
        .count(
            "do=discard&consumer=billing&error=card+%23+declined",
            "Discard 5,000 messages?",
        )
        .await?;
    rig.set_aside("billing", 10, "card 8 declined").await?;

    // It stops the second step, until every request has been answered.
    let blocker = rig.database.connect().await?;
    blocker
        .batch_execute("begin; select from oncebox.inbox_set_aside where seq = 2500 for update")
        .await?;
    try_join_all((0..4).map(|_| send(web.form(&page, "reason=test+data")))).await?;
    web.shows(&page, "2,000 of 5,000").await?;
    web.shows("history", "Under way").await?;
    let pause = web.count("do=pause", "Pause publishing?").await?;
    web.confirm(&pause, "Paused.").await?;
    blocker.batch_execute("rollback").await?;

    rig.until("(select bool_and(finished) from oncebox.operator_history)")
        .await?;
    web.confirm(&page, "Discarded 5,000 messages.").await?;
    assert_eq!(
        rig.history().await?,
        [
            "on-call: failed discard, 5000, test data",
            "on-call: pause, 1, a test"
        ]
    );
    assert_eq!(rig.rows("oncebox.inbox_set_aside").await?, 13);
    Ok(())
}

#[tokio::test]
async fn discarding_a_held_topic_leaves_the_events_that_came_since() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, _relay) = (rig.kafka.topic_name(), rig.leader("").await?);
    let stage = |payload, events| {
        format!(
            "select oncebox.stage('{topic}', 'k', '{payload}') from generate_series(1, {events})"
        )
    };
    rig.sql(&stage("counted", 4000)).await?;
    rig.until("exists (select from oncebox.outbox_held_topic)")
        .await?;
    let console = rig.console("--allow-actions").await?;
    let web = Web::new(&console.url)?;
    let page = web
        .count(
            &format!("do=discard&topic={topic}"),
            "Discard 4,000 events?",
        )
        .await?;
    rig.sql(&stage("later", 5)).await?;
    // Neither an event that is gone nor the relay's next try ends it early.
    rig.sql("delete from oncebox.outbox where seq = 7; update oncebox.outbox_held_topic set held_at = now()").await?;
    web.confirm(&page, "Discarded 3,999 events. Missed 1 event")
        .await?;

    rig.kafka.create_topic(&topic, 1, &[]).await?;
    let published = rig.kafka.wait_for_records(&topic, 5).await?;
    assert!(published.iter().all(|record| record.text() == "later"));
    assert_eq!(rig.rows("oncebox.outbox_discarded").await?, 3999);
    Ok(())
}

#[tokio::test]
async fn cancelling_leaves_timers_that_were_set_or_replaced_since() -> Result<()> {
    let rig = Rig::new().await?;
    for name in ["a", "b", "c"] {
        rig.schedule("later", name).await?;
    }
    let console = rig.console("--allow-actions").await?;
    let web = Web::new(&console.url)?;
    let by_name = web
        .count("do=cancel-timers&ids=a&ids=b", "Cancel 2 timers?")
        .await?;
    let by_topic = web
        .count("do=cancel-timers&topic=later", "Cancel 3 timers?")
        .await?;
    for name in ["b", "d"] {
        rig.schedule("later", name).await?;
    }
    web.confirm(&by_name, "Cancelled 1 timer. Missed 1 timer")
        .await?;
    web.confirm(&by_topic, "Cancelled 1 timer. Missed 2 timers")
        .await?;
    assert_eq!(
        rig.rows("oncebox.outbox_timer where name in ('b', 'd')")
            .await?,
        2
    );
    assert_eq!(rig.rows("oncebox.outbox_timer").await?, 2);
    Ok(())
}

#[tokio::test]
async fn a_rerun_leaves_the_messages_that_were_handled_since() -> Result<()> {
    let rig = Rig::new().await?;
    let billing = rig.billing().await?;
    rig.send(&billing, &[("a", "1", ""), ("a", "2", "")])
        .await?;
    let console = rig.console("--allow-actions").await?;
    let web = Web::new(&console.url)?;
    let page = web
        .count(
            &format!("do=reprocess&consumer={}&key=a", billing.name),
            "Reprocess 2 messages?",
        )
        .await?;
    let query = format!("do=reprocess&consumer={}&key=a", billing.name);
    let other_tab = web.count(&query, "Reprocess 2 messages?").await?;
    rig.send(&billing, &[("a", "3", "")]).await?;
    rig.until("(select max(next_offset) from oncebox.inbox_offsets) = 3")
        .await?;
    web.confirm(&page, "has been asked").await?;
    rig.until("(select bool_and(done) from oncebox.inbox_rerun_partition) and not exists (select from oncebox.inbox_set_aside)").await?;
    web.confirm(&page, "has been asked").await?;
    web.confirm(&other_tab, "nothing runs twice").await?;
    assert_eq!(rig.effects("a").await?, ["1", "2", "3", "1", "2"]);
    assert_eq!(rig.rows("oncebox.inbox_rerun").await?, 1);
    Ok(())
}

#[tokio::test]
async fn of_two_held_events_with_one_id_only_the_counted_one_is_taken() -> Result<()> {
    let rig = Rig::new().await?;
    let (first, second) = (rig.kafka.topic(1).await?, rig.kafka.topic(1).await?);
    let id = uuid::Uuid::new_v4();
    for topic in [&first, &second, &second] {
        // There is no such partition.
        rig.sql(&format!(
            "select oncebox.stage('{topic}', null, 'x', id => '{id}', partition => 9)"
        ))
        .await?;
    }
    let _relay = rig.leader("").await?;
    rig.until("count(*) = 3 from oncebox.outbox_held_event")
        .await?;
    let console = rig.console("--allow-actions").await?;
    let web = Web::new(&console.url)?;
    web.count(&format!("do=retry&ids={id}"), "Retry 3 events?")
        .await?;
    let page = web
        .count(&format!("do=discard&topic={second}"), "Discard 2 events?")
        .await?;
    web.confirm(&page, "Discarded 2 events.").await?;
    assert_eq!(
        rig.value::<String>("select topic from oncebox.outbox")
            .await?,
        first
    );
    Ok(())
}
