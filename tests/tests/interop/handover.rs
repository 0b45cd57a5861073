//! The guide's move from Debezium to oncebox and back, while writers commit without a pause.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Database, Debezium, OutboxRouter, eventually, unique_name};
use oncebox_outbox::{Event, Outbox};

use crate::{
    debezium::{JSON_CONVERTER, guide_sql, with_debezium},
    rig::Rig,
};

const WRITERS: usize = 4;
const KEYS: usize = 8;

/// A service whose instances number each key's events 1, 2, 3, under the key's row lock.
struct Application {
    database: Database,
    aggregate: String,
    /// How many instances have been changed to stage through oncebox.
    upgraded: AtomicUsize,
    commits: AtomicUsize,
    stopping: AtomicBool,
}

impl Application {
    async fn instance(&self, index: usize) -> Result<()> {
        let mut client = self.database.connect().await?;
        while !self.stopping.load(Relaxed) {
            let tx = client.transaction().await?;
            let key = fastrand::usize(..KEYS).to_string();
            let next = "insert into counter values ($1, 1) \
                on conflict (key) do update set n = counter.n + 1 returning n::text";
            let number: String = tx.query_one(next, &[&key]).await?.get(0);
            if index < self.upgraded.load(Relaxed) {
                let event = Event::new(self.topic(), number).key(format!("\"{key}\""));
                Outbox::new().stage(&tx, event).await?;
            } else {
                let insert = "insert into public.outbox \
                    values (gen_random_uuid(), $1, $2, 'counted', $3::text::jsonb)";
                let rows = tx
                    .execute(insert, &[&self.aggregate, &key, &number])
                    .await?;
                assert_eq!(rows, 1, "an ORM would fail here");
            }
            // Keeps transactions open across each step of the move.
            tokio::time::sleep(Duration::from_millis(20)).await;
            tx.commit().await?;
            self.commits.fetch_add(1, Relaxed);
        }
        Ok(())
    }

    fn topic(&self) -> String {
        format!("outbox.event.{}", self.aggregate)
    }

    async fn commits_some_more(&self) -> Result<()> {
        let enough = self.commits.load(Relaxed) + 100;
        eventually("the writers go on", || async {
            Ok(self.commits.load(Relaxed) >= enough)
        })
        .await
    }
}

async fn move_there_and_back(
    rig: &Rig<'_>,
    debezium: &Debezium,
    application: &Application,
    first: &OutboxRouter,
) -> Result<()> {
    let (kafka, database) = (rig.kafka, &rig.database);
    application.commits_some_more().await?;

    rig.sql(guide_sql("To oncebox")?).await?;
    kafka.wait_for_records("outbox.event.handover", 1).await?;
    debezium.delete(first).await?;
    application.commits_some_more().await?;
    let relay = rig.relay("--lease 2s")?;
    application.upgraded.store(WRITERS / 2, Relaxed);
    application.commits_some_more().await?;

    let second = router(database);
    debezium.create(&second).await?;
    debezium.stop(&second).await?;
    rig.sql(guide_sql("Back to Debezium")?).await?;
    rig.until("not exists (select from oncebox.outbox)").await?;
    relay.terminate().await?;
    debezium.resume(&second).await?;
    application.commits_some_more().await
}

fn router(database: &Database) -> OutboxRouter {
    let quoted_keys = [
        ("key.converter", JSON_CONVERTER),
        ("key.converter.schemas.enable", "false"),
    ];
    OutboxRouter::new(database, "public.outbox").with(&quoted_keys)
}

#[tokio::test]
async fn moving_from_debezium_and_back_loses_repeats_and_reorders_nothing() -> Result<()> {
    let (rig, debezium) = with_debezium().await?;
    let application = Application {
        database: rig.database.clone(),
        aggregate: unique_name("counter"),
        upgraded: AtomicUsize::new(0),
        commits: AtomicUsize::new(0),
        stopping: AtomicBool::new(false),
    };
    let (kafka, topic) = (rig.kafka, application.topic());
    kafka.create_topic(&topic, 5, &[]).await?;
    // The guide fixes this name, so an earlier run on a long-lived broker may have left it.
    if kafka.topic_exists("outbox.event.handover").await? {
        kafka.delete_topic("outbox.event.handover").await?;
    }
    kafka.create_topic("outbox.event.handover", 1, &[]).await?;
    rig.sql("create table counter (key text primary key, n integer)")
        .await?;
    let first = router(&application.database);
    debezium.create(&first).await?;

    let moving = async {
        move_there_and_back(&rig, debezium, &application, &first).await?;
        application.stopping.store(true, Relaxed);
        Ok(())
    };
    tokio::try_join!(
        try_join_all((0..WRITERS).map(|i| application.instance(i))),
        moving
    )?;

    let records = kafka
        .wait_for_records(&topic, application.commits.load(Relaxed))
        .await?;
    let mut lanes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for record in &records {
        lanes
            .entry((record.key_text(), record.partition))
            .or_default()
            .push(record);
    }
    assert_eq!(
        lanes.len(),
        KEYS,
        "a key changed its bytes or its partition"
    );
    assert_eq!(records.len(), application.commits.load(Relaxed));
    for (lane, records) in lanes {
        let numbers = records.iter().map(|record| record.text());
        assert!(
            numbers.eq((1..=records.len()).map(|n| n.to_string())),
            "{lane:?}: {records:?}"
        );
        let by_debezium = |record: &&oncebox_harness::Record| record.headers.len() > 1;
        let turns = records
            .chunk_by(|a, b| by_debezium(a) == by_debezium(b))
            .count();
        assert_eq!(
            turns, 3,
            "{lane:?} did not go by Debezium, then oncebox, then Debezium"
        );
    }
    Ok(())
}
