//! What a handler does with its messages, on either driver.

use std::slice;
use std::time::Duration;

use anyhow::{Result, ensure};
use oncebox_inbox::{Failure, Message};
use oncebox_outbox::{Event, Outbox};
use tokio_postgres::types::Type;

use crate::bank::{Booking, Leg, Movement, Transfer};
use crate::rerun;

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
    /// The transfers that run again, and whether for their credit.
    reruns: (Vec<i64>, bool),
}

impl Work {
    /// Its events are plain, as in the README: they have no id, and name no message.
    pub(super) fn of_one(leg: Leg, message: &Message) -> Result<Self, Failure> {
        Self::of(leg, slice::from_ref(message), false)
    }

    pub(super) fn of_batch(leg: Leg, messages: &[Message]) -> Result<Self, Failure> {
        Self::of(leg, messages, true)
    }

    fn of(leg: Leg, messages: &[Message], names_causes: bool) -> Result<Self, Failure> {
        let mut work = Self {
            reruns: (Vec::new(), leg == Leg::Credit),
            ..Self::default()
        };
        for message in messages {
            let transfer = parse(leg, message.payload()).map_err(Failure::reject)?;
            match message.is_rerun() {
                true => work.reruns.0.push(transfer.id),
                false => work.add(Booking::new(leg, transfer), names_causes.then_some(message)),
            }
        }
        Ok(work)
    }

    pub(super) fn add(&mut self, booking: Booking, cause: Option<&Message>) {
        self.bookings.push(booking);
        self.events.extend(booking.events().map(|event| {
            let staged = Event::new(event.topic, event.payload).key(event.key);
            cause.into_iter().fold(staged, Event::caused_by)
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
        if let (transfers @ [_, ..], is_credit) = (&self.reruns.0[..], self.reruns.1) {
            let values = [
                (&transfers as _, Type::INT8_ARRAY),
                (&is_credit as _, Type::BOOL),
            ];
            tx.execute_typed(rerun::NOTE, &values).await?;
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
        if let (transfers @ [_, ..], is_credit) = (&self.reruns.0[..], self.reruns.1) {
            let note = sqlx::query(rerun::NOTE).persistent(false).bind(transfers);
            note.bind(is_credit).execute(&mut **tx).await?;
        }
        Outbox::new().stage_all(tx, self.events).await?;
        misbehave().await
    }
}

/// Once its events are staged, a handler sometimes dawdles and sometimes fails.
pub(super) async fn misbehave() -> Result<()> {
    if fastrand::u8(..200) == 0 {
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..500))).await;
    }
    ensure!(fastrand::u8(..100) > 0, "failing on purpose");
    Ok(())
}
