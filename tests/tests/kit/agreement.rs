//! One scenario runs through the kit, plain and hostile, and through the relay and Kafka. All must agree.

use std::{collections::BTreeMap, future::pending, time::Duration};

use anyhow::Result;
use deadpool_postgres::{Pool, Transaction};
use oncebox_harness::{eventually, unique_name};
use oncebox_inbox::{Consumer, Failure, IdSource, Inbox, Message, Service, Tombstones};
use oncebox_outbox::{Event, Outbox};
use oncebox_relay::Relay;

use crate::{
    events::{Booked, Deposited, PaidIn, Withdrawn},
    notes::{NOTES, kit, note, notes},
    rig::Rig,
};

const TIMER: Duration = Duration::from_millis(500);

#[derive(Clone)]
struct Scenario {
    accounts: String,
    ledger: String,
    /// Makes the consumers' names, and so their groups, its own.
    suffix: String,
}

/// Each key's notes, each key's published payloads, and what is set aside.
#[derive(Debug, PartialEq)]
struct Outcome {
    notes: BTreeMap<String, Vec<String>>,
    ledger: BTreeMap<Vec<u8>, Vec<Option<Vec<u8>>>>,
    set_aside: Vec<String>,
}

async fn deposit(
    tx: &Transaction<'_>,
    event: Deposited,
    _: &Message,
    scenario: &Scenario,
) -> Result<(), Failure> {
    assert!(event.cents != 13, "an unlucky amount");
    note(tx, &event.account, format!("+{}", event.cents)).await?;
    let booked = Event::of(&Booked::new(&event.account, event.cents)).topic(&scenario.ledger);
    match event.cents {
        // The second is set and cancelled in one go.
        90 | 91 => {
            _ = Outbox::new()
                .schedule(tx, booked.after(TIMER).name(event.cents.to_string()))
                .await?
        }
        _ => _ = Outbox::new().stage(tx, booked).await?,
    }
    Outbox::new().cancel(tx, "91").await?;
    Ok(())
}

impl Scenario {
    fn consumers(&self, pool: Pool, brokers: &str) -> Result<[Consumer; 3]> {
        let builder = |name| {
            let inbox = Inbox::new(pool.clone(), &format!("{name}-{}", self.suffix));
            Consumer::builder(inbox, brokers)
                .attempts(2)
                .backoff(Duration::from_millis(1), Duration::from_millis(1))
        };
        let bank = builder("bank")
            .routes(self.clone())
            .on_topic(&self.accounts, deposit);
        let bank = bank.on_topic(
            &self.accounts,
            async |tx, event: Withdrawn, _, _| match event.cents {
                ..100 => note(tx, &event.account, format!("-{}", event.cents)).await,
                _ => Err(Failure::reject("overdrawn")),
            },
        );
        let bank = bank.on_tombstone(&self.accounts, async |tx, message, scenario| {
            Outbox::new()
                .stage(
                    tx,
                    Event::tombstone(&scenario.ledger, message.key().unwrap_or_default()),
                )
                .await?;
            Ok(())
        });
        let totals = builder("totals")
            .topic(&self.ledger)
            .tombstones(Tombstones::Skip)
            .build_batch(5, async |tx, messages| {
                for message in messages {
                    let event: Booked = message.json()?;
                    note(tx, &format!("total of {}", event.account), event.cents).await?;
                }
                Ok(())
            });
        let alerts = builder("alerts")
            .id(IdSource::json("/account"))
            .window(Duration::from_secs(3600))
            .tombstones(Tombstones::Skip)
            .routes(());
        let alerts = alerts.on_topic(&self.ledger, async |tx, event: Booked, _, ()| {
            note(tx, &format!("alert for {}", event.account), event.cents).await
        });
        Ok([bank.build()?, totals?, alerts.build()?])
    }

    fn events(&self) -> Vec<Event> {
        let twice = Event::of(&Deposited::new("resent", 1)).id(uuid::Uuid::from_u128(1));
        let mut events = vec![twice.clone(), twice];
        for cents in 1..=6 {
            events.extend([
                Event::of(&Deposited::new("ada", cents)),
                Event::of(&Withdrawn::new("ada", cents)),
                Event::of(&PaidIn::new("bob", cents)),
            ]);
        }
        events.extend([
            Event::tombstone("", "bob"),
            Event::of(&Deposited::new("panics", 13)),
            Event::of(&Deposited::new("panics", 1)),
            Event::of(&Withdrawn::new("rejected", 500)),
            Event::of(&Booked::new("unknown", 1)),
            Event::new("", "not JSON")
                .key("garbled")
                .header("type", "deposited"),
            Event::of(&Deposited::new("later", 90)),
            Event::of(&Deposited::new("never", 91)),
        ]);
        events
            .into_iter()
            .map(|event| event.topic(&self.accounts))
            .collect()
    }
}

async fn outcome(
    pool: &Pool,
    ledger: impl Iterator<Item = (Option<&[u8]>, Option<&[u8]>)>,
) -> Result<Outcome> {
    let sql = "select concat_ws(' ', convert_from(key, 'UTF8'), state, attempts, error) from oncebox.inbox_set_aside order by key, seq";
    let set_aside = pool
        .get()
        .await?
        .query(sql, &[])
        .await?
        .iter()
        .map(|row| row.get(0))
        .collect();
    let mut outcome = Outcome {
        notes: BTreeMap::new(),
        ledger: BTreeMap::new(),
        set_aside,
    };
    for line in notes(pool).await? {
        let (key, note) = line.split_once(": ").unwrap_or_default();
        outcome
            .notes
            .entry(key.to_owned())
            .or_default()
            .push(note.to_owned());
    }
    for (key, payload) in ledger {
        outcome
            .ledger
            .entry(key.unwrap_or_default().into())
            .or_default()
            .push(payload.map(Vec::from));
    }
    Ok(outcome)
}

#[tokio::test]
async fn the_kit_and_kafka_give_the_same_outcome() -> Result<()> {
    let rig = Rig::new().await?;
    let (pool, brokers) = (rig.database.pool(6), rig.kafka.brokers());
    let scenario = Scenario {
        accounts: rig.kafka.topic(3).await?,
        ledger: rig.kafka.topic(3).await?,
        suffix: unique_name("run"),
    };
    rig.sql(NOTES).await?;
    let relay = Service::new().with(Relay::builder(rig.database.url(), &brokers).build()?);
    let service = scenario
        .consumers(pool.clone(), &brokers)?
        .into_iter()
        .fold(relay, Service::with);
    let running = tokio::spawn(service.run(pending::<()>()));
    let mut client = pool.get().await?;
    let tx = client.transaction().await?;
    Outbox::new().stage_all(&tx, scenario.events()).await?;
    tx.commit().await?;
    // The ids of 27 inputs and of 15 entries in the ledger, and then the alerts.
    rig.until("count(*) = 27 + 15 from oncebox.inbox where consumer not like 'alerts%'")
        .await?;
    eventually("there are four alerts", || async {
        Ok(notes(&pool)
            .await?
            .iter()
            .filter(|note| note.starts_with("alert"))
            .count()
            >= 4)
    })
    .await?;
    let records = rig.published(&scenario.ledger, 15).await?;
    let real = outcome(
        &pool,
        records
            .iter()
            .map(|record| (record.key.as_deref(), record.payload.as_deref())),
    )
    .await?;
    running.abort();
    assert_eq!(
        (
            real.notes["ada"].len(),
            real.notes["alert for later"].len(),
            real.set_aside.len()
        ),
        (12, 1, 5),
        "{real:#?}"
    );

    for seed in [None, Some(1), Some(2), Some(3)] {
        let mut kit = seed
            .into_iter()
            .fold(kit().await?, |kit, seed| kit.hostile(seed));
        for consumer in scenario.consumers(kit.pool(), "unused")? {
            kit.add(&consumer).await?;
        }
        for event in scenario.events() {
            kit.send(event).await?;
        }
        let report = kit.advance(TIMER).await?;
        let ledger = report
            .published
            .iter()
            .filter(|message| message.topic() == scenario.ledger);
        assert_eq!(
            outcome(
                &kit.pool(),
                ledger.map(|message| (message.key(), message.payload()))
            )
            .await?,
            real,
            "{report}"
        );
    }
    Ok(())
}
