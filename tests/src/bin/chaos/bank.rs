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

/// One leg of a transfer, about to be booked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Booking {
    entry: i64,
    leg: Leg,
    transfer: Transfer,
}

const BOOK: &str = "
    with account as (
        update accounts set balance = balance + $5, version = version + 1 where id = $4
        returning id, version
    )
    insert into entries (id, transfer, is_credit, account, version)
    select $1, $2, $3, id, version from account";

impl Booking {
    pub(crate) fn new(leg: Leg, transfer: Transfer) -> Self {
        Self {
            entry: uuid::Uuid::new_v4().as_u64_pair().1.cast_signed(),
            leg,
            transfer,
        }
    }

    pub(crate) fn account(self) -> i32 {
        match self.leg {
            Leg::Debit => self.transfer.from,
            Leg::Credit => self.transfer.to,
        }
    }

    fn change(self) -> i64 {
        match self.leg {
            Leg::Debit => -self.transfer.amount,
            Leg::Credit => self.transfer.amount,
        }
    }

    pub(crate) async fn book(self, tx: &Transaction<'_>) -> Result<(), tokio_postgres::Error> {
        let (is_credit, account, change) = (self.leg == Leg::Credit, self.account(), self.change());
        let values = [
            (&self.entry as _, Type::INT8),
            (&self.transfer.id as _, Type::INT8),
            (&is_credit as _, Type::BOOL),
            (&account as _, Type::INT4),
            (&change as _, Type::INT8),
        ];
        tx.execute_typed(BOOK, &values).await.map(drop)
    }

    pub(crate) async fn book_with_sqlx(self, tx: &mut sqlx::PgConnection) -> sqlx::Result<()> {
        let query = (sqlx::query(BOOK).persistent(false))
            .bind(self.entry)
            .bind(self.transfer.id)
            .bind(self.leg == Leg::Credit)
            .bind(self.account())
            .bind(self.change());
        query.execute(tx).await.map(drop)
    }

    /// The events that must be staged once it is booked.
    pub(crate) fn events(self) -> impl Iterator<Item = Outgoing> {
        (0..EVENTS_PER_ENTRY).map(move |part| Outgoing {
            topic: match (part, self.leg) {
                (0, Leg::Debit) => DEBITED,
                (0, Leg::Credit) => CREDITED,
                _ => NOTICES,
            },
            key: self.account().to_string(),
            payload: json(&Movement {
                entry: self.entry,
                part,
                transfer: self.transfer,
            }),
        })
    }
}

pub(crate) fn json(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("numbers can be written")
}
