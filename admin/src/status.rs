//! The state of the relay, the outbox and the consumers. These structs are also the JSON of `status`.

use oncebox_core::Row;
use oncebox_inbox::store::{Runner, gaps::review::Scope};
use serde::Serialize;

use crate::{
    consumers::{read::read, status::ConsumerStatus},
    database::Database,
    error::Result,
    gaps::gap::GapList,
    store::{holds, lease, outbox},
    timers::summary::TimerStatus,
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

/// One look at the relay, the outbox and the consumers.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// Who leads, and how it fares.
    #[serde(flatten)]
    pub relay: RelayStatus,
    /// Each topic that has pending events or is held, with the most events first.
    pub pending: Vec<PendingTopic>,
    /// How many keys wait behind an event that Kafka refused.
    pub held_keys: i64,
    /// The timers that have not fired.
    pub timers: TimerStatus,
    /// Each consumer that reads Kafka or has set messages aside, by name.
    #[serde(rename = "consumer_states")]
    pub consumers: Vec<ConsumerStatus>,
    /// The first 20 gaps that wait for an operator.
    #[serde(flatten)]
    pub gaps: GapList,
    /// The transaction that keeps vacuum from the outbox's dead rows.
    pub oldest_transaction: Option<OpenTransaction>,
}

/// What the relay's lease says.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RelayStatus {
    /// The host and process that hold the lease.
    pub leader: Option<String>,
    /// How long it has been paused.
    pub paused_seconds: Option<f64>,
    /// Why the last leader could not publish, unless one has since.
    pub problem: Option<String>,
    /// The name of a relay that is given none.
    pub default_name: Option<String>,
}

/// One topic's backlog in the outbox.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PendingTopic {
    /// Its name.
    pub topic: String,
    /// How many events wait.
    pub events: i64,
    /// Whether that number comes from a sample.
    pub estimated: bool,
    /// The age of the oldest.
    pub oldest_seconds: Option<f64>,
    /// Why the whole topic is held.
    pub held: Option<String>,
}

/// A transaction that is open or prepared.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct OpenTransaction {
    /// Its age, if this role may see that.
    pub seconds: Option<f64>,
    /// Its process, role and application, or the name that it was prepared as.
    pub who: String,
}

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
        Ok(Self {
            relay: RelayStatus::read(database).await?,
            pending: pending(database, fronts.as_deref()).await?,
            held_keys: database.value(holds::COUNT_KEYS, &[]).await?,
            timers: TimerStatus::read(database, fronts.as_deref()).await?,
            consumers: read(database, None).await?,
            gaps: GapList::read(database, Scope::default(), false, GAPS_SHOWN).await?,
            oldest_transaction,
        })
    }
}

impl RelayStatus {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let Some(row) = database.rows(&lease::read(), &[]).await?.pop() else {
            return Ok(Self::default());
        };
        Ok(Self {
            leader: row.named("leader")?,
            paused_seconds: row.named("paused_seconds")?,
            problem: row.named("problem")?,
            default_name: row.named("default_name")?,
        })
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
        })
    };
    let rows = database.rows(outbox::BY_TOPIC, &[&fronts]).await?;
    rows.iter().map(read).collect()
}
