//! What an operator asks to have run again, and what the handlers note when that happens.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use anyhow::Result;
use tokio_postgres::Client;
use uuid::Uuid;

/// A rerun moves no money. It only leaves a row here.
pub(crate) const SCHEMA: &str = "
    create table reruns (
        position bigserial primary key, transfer bigint, is_credit boolean, began_at timestamptz default now()
    );
    alter table entries add column began_at timestamptz default now()";

pub(crate) const NOTE: &str = "insert into reruns (transfer, is_credit) select unnest($1), $2";

/// One request. The next for its consumer is made only once it has finished.
#[derive(Clone, Debug)]
pub(crate) struct Asked {
    pub(crate) id: Uuid,
    pub(crate) is_credit: bool,
    /// The paying account.
    pub(crate) key: Option<i32>,
    pub(crate) since_ms: Option<i64>,
    /// The transfers whose leg had been booked before the request.
    pub(crate) booked: HashSet<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rerun {
    pub(crate) transfer: i64,
    pub(crate) is_credit: bool,
    pub(crate) began_at: SystemTime,
}

/// All times are by the database's clock.
#[derive(Debug, Default)]
pub(crate) struct RerunLog {
    /// In the order in which they were inserted.
    pub(crate) reruns: Vec<Rerun>,
    pub(crate) requested_at: HashMap<Uuid, SystemTime>,
    /// When the transaction began that booked each transfer's credit, or its debit.
    pub(crate) booked_at: HashMap<(i64, bool), SystemTime>,
}

impl RerunLog {
    pub(crate) async fn read(client: &Client) -> Result<Self> {
        let rows = async |table: &str| {
            let sql =
                format!("select transfer, is_credit, began_at from {table} order by position");
            let rows = client.query(&sql, &[]).await?.into_iter();
            anyhow::Ok(rows.map(|row| Rerun {
                transfer: row.get(0),
                is_credit: row.get(1),
                began_at: row.get(2),
            }))
        };
        let requests = "select id, requested_at from oncebox.inbox_rerun";
        let requests = client.query(requests, &[]).await?;
        let booked = |leg: Rerun| ((leg.transfer, leg.is_credit), leg.began_at);
        Ok(Self {
            reruns: rows("reruns").await?.collect(),
            requested_at: requests
                .iter()
                .map(|row| (row.get(0), row.get(1)))
                .collect(),
            booked_at: rows("entries").await?.map(booked).collect(),
        })
    }
}
