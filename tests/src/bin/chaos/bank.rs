//! The bank's tables, topics and messages.
//!
//! A transfer is debited in one transaction and credited in a later one. Each of the two locks an
//! account, adds an entry, and stages its events under that account's key.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

/// Transfers to make, keyed by the paying account.
pub(crate) const REQUESTS: &str = "requests";
pub(crate) const DEBITED: &str = "debited";
pub(crate) const CREDITED: &str = "credited";
/// All of an entry's events but the first, to test the order within a transaction.
pub(crate) const NOTICES: &str = "notices";
pub(crate) const EVENTS_PER_ENTRY: u8 = 16;
pub(crate) const PARTITIONS: i32 = 4;

pub(crate) const ACCOUNTS: i32 = 200;
/// Pays only in transactions that stay open for long, so that they block no other.
pub(crate) const SLOW_ACCOUNT: i32 = ACCOUNTS;
pub(crate) const OPENING_BALANCE: i64 = 1_000_000;
pub(crate) const TOTAL: i64 = OPENING_BALANCE * (ACCOUNTS as i64 + 1);

/// Starts the keys of the messages that cannot be handled or published.
pub(crate) const POISON: &str = "poison-";

/// Nothing makes a transfer unique in `entries`, so a second effect shows as a second row.
pub(crate) fn schema() -> String {
    format!(
        "create table accounts (id integer primary key, balance bigint, version bigint);
         insert into accounts select generate_series(0, {SLOW_ACCOUNT}), {OPENING_BALANCE}, 0;
         create table entries (
             position bigserial primary key, id bigint, transfer bigint, is_credit boolean,
             account integer, version bigint
         );"
    )
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Transfer {
    pub(crate) id: i64,
    pub(crate) from: i32,
    pub(crate) to: i32,
    pub(crate) amount: i64,
}

impl Transfer {
    /// A tenth of all transfers leave account 0, and a tenth reach account 1.
    pub(crate) fn random(id: i64, random: &mut fastrand::Rng) -> Self {
        let mut account = |hot| match random.u8(..10) {
            0 => hot,
            _ => random.i32(0..ACCOUNTS),
        };
        Self {
            id,
            from: account(0),
            to: account(1),
            amount: random.i64(1..1000),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leg {
    Debit,
    Credit,
}

/// The payload of every event.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Movement {
    /// New in each attempt, so that the event of one that rolled back matches no entry.
    pub(crate) entry: i64,
    /// Which of the entry's events this is.
    pub(crate) part: u8,
    pub(crate) transfer: Transfer,
}

/// An event to stage.
pub(crate) struct Outgoing {
    pub(crate) topic: &'static str,
    pub(crate) key: String,
    pub(crate) payload: String,
}

/// Books one leg of a transfer, and returns the events that must be staged with it.
pub(crate) async fn book(
    transaction: &Transaction<'_>,
    leg: Leg,
    transfer: Transfer,
) -> Result<Vec<Outgoing>, tokio_postgres::Error> {
    const BOOK: &str = "
        with account as (
            update accounts set balance = balance + $5, version = version + 1 where id = $4
            returning id, version
        )
        insert into entries (id, transfer, is_credit, account, version)
        select $1, $2, $3, id, version from account";
    let (topic, account, change) = match leg {
        Leg::Debit => (DEBITED, transfer.from, -transfer.amount),
        Leg::Credit => (CREDITED, transfer.to, transfer.amount),
    };
    let entry = uuid::Uuid::new_v4().as_u64_pair().1.cast_signed();
    let is_credit = leg == Leg::Credit;
    let values = [
        (&entry as _, Type::INT8),
        (&transfer.id as _, Type::INT8),
        (&is_credit as _, Type::BOOL),
        (&account as _, Type::INT4),
        (&change as _, Type::INT8),
    ];
    transaction.execute_typed(BOOK, &values).await?;

    let event = |part| Outgoing {
        topic: if part == 0 { topic } else { NOTICES },
        key: account.to_string(),
        payload: json(&Movement {
            entry,
            part,
            transfer,
        }),
    };
    Ok((0..EVENTS_PER_ENTRY).map(event).collect())
}

pub(crate) fn json(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("numbers can be written")
}
