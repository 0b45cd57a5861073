//! Takes one look, and has it judged.

use std::collections::HashMap;

use oncebox_core::Row;
use oncebox_inbox::store::{Runner, gaps::review::Scope};

use super::{
    figures::{OpenTransaction, PendingTopic, Status},
    judge,
    relay::RelayStatus,
};
use crate::{
    consumers::read::read,
    database::Database,
    error::Result,
    gaps::gap::GapList,
    store::{holds, outbox},
    timers::summary::TimerStatus,
    traffic::Traffic,
};

/// `gaps list` shows more.
const GAPS_SHOWN: u32 = 20;

/// What keeps vacuum from the outbox's dead rows. Other roles' start times need `pg_read_all_stats`.
const OLDEST_TRANSACTION: &str = "select date_part('epoch', now() - began), who from (
        select xact_start as began, greatest(age(backend_xid), age(backend_xmin)) as xids,
            concat_ws(', ', 'pid ' || pid, 'role ' || usename, nullif(application_name, '')) as who
        from pg_stat_activity
        where datname = current_database() and usename is not null and pid <> pg_backend_pid()
            and (xact_start is not null or backend_xid is not null or backend_xmin is not null)
        union all
        select prepared, age(transaction), 'prepared as ' || gid from pg_prepared_xacts where database = current_database()
    ) open order by began nulls last, xids desc limit 1";

impl Status {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let oldest_transaction = match database.rows(OLDEST_TRANSACTION, &[]).await?.first() {
            Some(row) => Some(OpenTransaction {
                seconds: row.get(0)?,
                who: row.get(1)?,
            }),
            None => None,
        };
        let last = database.fronts.lock().clone();
        let fronts: Option<String> = database.value(outbox::FRONTS, &[&last]).await?;
        database.fronts.lock().clone_from(&fronts);
        let mut held_keys = HashMap::<String, i64>::new();
        for row in database.rows(holds::COUNT_KEYS, &[]).await? {
            held_keys.insert(row.get(0)?, row.get(1)?);
        }
        let mut status = Self {
            problems: Vec::new(),
            relay: RelayStatus::read(database).await?,
            pending: pending(database, fronts.as_deref()).await?,
            held_keys: held_keys.values().sum(),
            timers: TimerStatus::read(database, fronts.as_deref()).await?,
            consumers: read(database, None).await?,
            gaps: GapList::read(database, Scope::default(), false, GAPS_SHOWN).await?,
            oldest_transaction,
        };
        for topic in &mut status.pending {
            topic.held_keys = held_keys.get(&topic.topic).copied().unwrap_or(0);
        }
        let has_staged = Traffic::read(database).await?.entered > 0;
        status.problems = judge::all(&status, has_staged, &database.schema);
        Ok(status)
    }
}

pub(crate) async fn pending(
    database: &Database,
    fronts: Option<&str>,
) -> Result<Vec<PendingTopic>> {
    let read = |row: &Row| {
        Ok(PendingTopic {
            topic: row.named("topic")?,
            events: row.named("events")?,
            estimated: row.named("estimated")?,
            oldest_seconds: row.named("oldest_seconds")?,
            held: row.named("error")?,
            held_keys: 0,
        })
    };
    let rows = database.rows(outbox::BY_TOPIC, &[&fronts]).await?;
    rows.iter().map(read).collect()
}
