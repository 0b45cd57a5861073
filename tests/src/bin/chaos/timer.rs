//! Timers, and the log of what their writers did.
//!
//! A step is logged by the transaction that takes it, so the log holds the committed steps alone.
//! Each name has one writer, so the log gives the order of a name's steps.

use std::time::SystemTime;

use anyhow::Result;
use tokio_postgres::{Client, Transaction};
use uuid::Uuid;

pub(crate) const TOPIC: &str = "timers";

pub(crate) const SCHEMA: &str = "
    create table timer_log (
        position bigserial primary key, logged_at timestamptz default clock_timestamp(),
        name text, id uuid, key text, due_at timestamptz, cancel_won boolean
    );";

/// Its payload is its id, as text.
#[derive(Clone, Debug)]
pub(crate) struct Timer {
    pub(crate) id: Uuid,
    pub(crate) name: Option<String>,
    pub(crate) key: String,
    pub(crate) due_at: SystemTime,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// It replaces the timer of the same name, if that has not fired.
    Set(Timer),
    /// `won` is what `cancel` returned.
    Cancel { name: String, won: bool },
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) action: Action,
    /// Just after the action, by the database's clock.
    pub(crate) logged_at: SystemTime,
}

pub(crate) async fn log_set(tx: &Transaction<'_>, timers: &[Timer]) -> Result<()> {
    const LOG: &str = "
        insert into timer_log (id, name, key, due_at)
        select * from unnest($1::uuid[], $2::text[], $3::text[], $4::timestamptz[])";
    let ids: Vec<_> = timers.iter().map(|timer| timer.id).collect();
    let names: Vec<_> = timers.iter().map(|timer| &timer.name).collect();
    let keys: Vec<_> = timers.iter().map(|timer| &timer.key).collect();
    let times: Vec<_> = timers.iter().map(|timer| timer.due_at).collect();
    tx.execute(LOG, &[&ids, &names, &keys, &times]).await?;
    Ok(())
}

pub(crate) async fn log_cancel(tx: &Transaction<'_>, name: &str, won: bool) -> Result<()> {
    const LOG: &str = "insert into timer_log (name, cancel_won) values ($1, $2)";
    tx.execute(LOG, &[&name, &won]).await?;
    Ok(())
}

pub(crate) async fn read_log(client: &Client) -> Result<Vec<Step>> {
    let rows = client.query("select * from timer_log order by position", &[]);
    let steps = rows.await?.into_iter().map(|row| Step {
        logged_at: row.get("logged_at"),
        action: match row.get("cancel_won") {
            Some(won) => Action::Cancel {
                name: row.get("name"),
                won,
            },
            None => Action::Set(Timer {
                id: row.get("id"),
                name: row.get("name"),
                key: row.get("key"),
                due_at: row.get("due_at"),
            }),
        },
    });
    Ok(steps.collect())
}
