//! What a handler does with its messages, on either driver.

use std::time::Duration;

use anyhow::{Result, ensure};
use oncebox_inbox::{Failure, Message};
use oncebox_outbox::{Event, Outbox};
use tokio_postgres::types::Type;
use uuid::Uuid;

use crate::bank::{Booking, Leg, Movement, Transfer};

/// In one order, so that two batches cannot deadlock.
const LOCK_ACCOUNTS: &str = "select from accounts where id = any ($1) order by id for update";

pub(super) fn parse(leg: Leg, payload: Option<&[u8]>) -> serde_json::Result<Transfer> {
    let payload = payload.unwrap_or_default();
    match leg {
        Leg::Debit => serde_json::from_slice(payload),
        Leg::Credit => serde_json::from_slice(payload).map(|debit: Movement| debit.transfer),
    }
}

/// The bookings and the events of one transaction.
#[derive(Default)]
pub(super) struct Work {
    bookings: Vec<Booking>,
    events: Vec<Event>,
}

impl Work {
    pub(super) fn of(leg: Leg, messages: &[Message]) -> Result<Self, Failure> {
        let mut work = Self::default();
        for message in messages {
            let transfer = parse(leg, message.payload()).map_err(Failure::reject)?;
            work.add(Booking::new(leg, transfer), |part| message.derive_id(part));
        }
        Ok(work)
    }

    pub(super) fn add(&mut self, booking: Booking, event_id: impl Fn(&str) -> Uuid) {
        self.bookings.push(booking);
        self.events
            .extend(booking.events().enumerate().map(|(part, event)| {
                let staged = Event::new(event.topic, event.payload).key(event.key);
                staged.id(event_id(&part.to_string()))
            }));
    }

    /// The accounts to lock beforehand. A lone booking locks its own.
    fn accounts(&self) -> Option<Vec<i32>> {
        let accounts = self.bookings.iter().map(|booking| booking.account());
        (self.bookings.len() > 1).then(|| accounts.collect())
    }

    pub(super) async fn run(self, tx: &deadpool_postgres::Transaction<'_>) -> Result<()> {
        if let Some(accounts) = self.accounts() {
            let accounts = [(&accounts as _, Type::INT4_ARRAY)];
            tx.execute_typed(LOCK_ACCOUNTS, &accounts).await?;
        }
        for booking in self.bookings {
            booking.book(tx).await?;
        }
        Outbox::new().stage_all(tx, self.events).await?;
        misbehave().await
    }

    pub(super) async fn run_with_sqlx(self, tx: &mut sqlx::PgTransaction<'_>) -> Result<()> {
        if let Some(accounts) = self.accounts() {
            let lock = sqlx::query(LOCK_ACCOUNTS).persistent(false);
            lock.bind(accounts).execute(&mut **tx).await?;
        }
        for booking in self.bookings {
            booking.book_with_sqlx(tx).await?;
        }
        Outbox::new().stage_all(tx, self.events).await?;
        misbehave().await
    }
}

/// Once its events are staged, a handler sometimes dawdles and sometimes fails.
async fn misbehave() -> Result<()> {
    if fastrand::u8(..200) == 0 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..500))).await;
    }
    ensure!(fastrand::u8(..100) > 0, "failing on purpose");
    Ok(())
}
