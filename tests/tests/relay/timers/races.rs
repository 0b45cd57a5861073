//! Cancelling and replacing timers just as they fire.

use std::{
    cell::Cell,
    collections::HashMap,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::eventually;
use oncebox_outbox::{Event, Outbox};
use uuid::Uuid;

use super::sql::{scheduling, until_fired};
use crate::rig::{BRISK, Rig};

const WRITERS: usize = 4;
const TIMERS_AT_ONCE: usize = 25;

/// What the writer knows of a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Fate {
    Cancelled,
    CancelLost,
    CancelRolledBack,
    Replaced,
    FiredBeforeReplacing,
    Untouched,
}

/// Sets some timers, and goes for them one by one from just before their time.
async fn race(client: &mut tokio_postgres::Client, topic: &str) -> Result<Vec<(Uuid, Fate)>> {
    let (outbox, mut fates) = (Outbox::new(), Vec::new());
    let names: Vec<_> = (0..TIMERS_AT_ONCE)
        .map(|_| Uuid::new_v4().to_string())
        .collect();
    let due = SystemTime::now() + Duration::from_millis(fastrand::u64(..60));
    let timer = |name: &String| Event::new(topic, "v").key(name).at(due).name(name);
    let tx = client.transaction().await?;
    let ids = outbox.schedule_all(&tx, names.iter().map(timer)).await?;
    tx.commit().await?;

    for (name, id) in names.iter().zip(ids) {
        let tx = client.transaction().await?;
        let action = fastrand::u8(..4);
        let (fate, current) = match action {
            0 | 1 => {
                // The lock tells whether the replacement will be in time.
                let lock = "select from oncebox.outbox_timer where name = $1 for update";
                let stands = tx.query_opt(lock, &[name]).await?.is_some();
                let fate = if stands {
                    Fate::Replaced
                } else {
                    Fate::FiredBeforeReplacing
                };
                (Some(fate), outbox.schedule(&tx, timer(name)).await?)
            }
            _ => (None, id),
        };
        fates.extend(fate.map(|fate| (id, fate)));
        tx.commit().await?;
        if action == 0 {
            fates.push((current, Fate::Untouched));
            continue;
        }
        let tx = client.transaction().await?;
        let fate = match outbox.cancel(&tx, name).await? {
            true if action == 2 => tx.rollback().await.map(|()| Fate::CancelRolledBack)?,
            true => tx.commit().await.map(|()| Fate::Cancelled)?,
            false => tx.commit().await.map(|()| Fate::CancelLost)?,
        };
        fates.push((current, fate));
    }
    Ok(fates)
}

#[tokio::test]
async fn every_outcome_agrees_with_what_cancel_returned_while_relays_are_killed() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(4).await?;
    let (raced, done) = (Cell::new(0), Cell::new(false));
    let write = async |_| {
        let (mut client, mut fates) = (rig.database.connect().await?, Vec::new());
        while !done.get() {
            fates.extend(race(&mut client, &topic).await?);
            raced.update(|raced| raced + TIMERS_AT_ONCE);
        }
        anyhow::Ok(fates)
    };
    let kill = async {
        for _ in 0..6 {
            let relay = rig.leader(BRISK).await?;
            until_publishing(&rig).await?;
            let goal = raced.get() + 500;
            eventually("timers are raced for", || async { Ok(raced.get() >= goal) }).await?;
            relay.kill().await?;
        }
        done.set(true);
        anyhow::Ok(())
    };
    let (fates, ()) = tokio::try_join!(try_join_all((0..WRITERS).map(write)), kill)?;
    let _relay = rig.relay(BRISK)?;
    until_fired(&rig).await?;

    let mut published = HashMap::<Uuid, u32>::new();
    for record in rig.kafka.wait_for_records(&topic, 1).await? {
        *published
            .entry(record.id().unwrap_or_default().parse()?)
            .or_default() += 1;
    }
    let mut counts = HashMap::<Fate, u32>::new();
    for (id, fate) in fates.concat() {
        let expected = u32::from(!matches!(fate, Fate::Cancelled | Fate::Replaced));
        assert_eq!(
            published.remove(&id).unwrap_or(0),
            expected,
            "{id}: {fate:?}"
        );
        *counts.entry(fate).or_default() += 1;
    }
    assert!(published.is_empty(), "nobody scheduled {published:?}");
    println!("{counts:?}");
    assert!(
        counts.len() == 6,
        "a race was never won or never lost: {counts:?}"
    );
    Ok(())
}

/// Waits until the leader has recovered, and has claimed a batch of its own.
async fn until_publishing(rig: &Rig<'_>) -> Result<()> {
    let batches = "last_value from oncebox.relay_batch_number_seq";
    let before: i64 = rig.value(&format!("select {batches}")).await?;
    rig.until(&format!("{before} < {batches}")).await
}

#[tokio::test]
async fn a_cancel_that_waits_for_a_replacement_cancels_the_new_timer() -> Result<()> {
    let rig = Rig::new().await?;
    let set = "select oncebox.schedule('t', 'k', 'v', now() + '1 h', name => 'n')";
    let (replacer, canceller) = (rig.database.connect().await?, rig.database.connect().await?);
    for replacement in [set, &format!("select oncebox.cancel('n'); {set}")] {
        rig.sql(set).await?;
        replacer
            .batch_execute(&format!("begin; {replacement}"))
            .await?;
        let cancel = async {
            anyhow::Ok(
                canceller
                    .query_one("select oncebox.cancel('n')", &[])
                    .await?,
            )
        };
        let commit = async {
            rig.until("exists (select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock')").await?;
            Ok(replacer.batch_execute("commit").await?)
        };
        let (cancelled, ()) = tokio::try_join!(cancel, commit)?;
        assert!(cancelled.get::<_, bool>(0));
        assert_eq!(rig.count("outbox_timer").await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn timers_that_a_rollback_frees_amid_a_firing_keep_their_order() -> Result<()> {
    let rig = Rig::new().await?;
    let canceller = rig.database.connect().await?;
    let fire = "select fired from oncebox.relay_fire_timers(null, 10000, 1000000)";
    for _ in 0..20 {
        rig.sql(&format!(
            "truncate oncebox.outbox; {}",
            scheduling("t", 0..2000, "now()")
        ))
        .await?;
        canceller
            .batch_execute("begin; select oncebox.cancel(name) from oncebox.outbox_timer")
            .await?;
        let fire_all = async {
            let mut fired = 0;
            while fired < 2000 {
                fired += rig.value::<i32>(fire).await?;
            }
            anyhow::Ok(())
        };
        let roll_back = async {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(5..20))).await;
            Ok(canceller.batch_execute("rollback").await?)
        };
        tokio::try_join!(fire_all, roll_back)?;
        let order = "select array_agg(convert_from(payload, 'UTF8')::integer order by seq) from oncebox.outbox";
        assert!(rig.value::<Vec<i32>>(order).await?.is_sorted());
    }
    Ok(())
}
