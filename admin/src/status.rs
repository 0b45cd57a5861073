//! The state of the relay, the outbox and the consumers. These structs are also the JSON of `status`.

use serde::{Serialize, Serializer};

use crate::{
    consumers::{read::read, status::ConsumerStatus},
    database::Database,
    error::Result,
    gaps::{gap::GapList, store::Scope},
    timers::summary::TimerStatus,
};

/// `gaps list` shows more.
const GAPS_SHOWN: u32 = 20;

/// A lease that lasts longer than it was taken for has not been renewed since the clock went back.
const RELAY: &str = "select
    case when expires_at > now() and (expires_at - clock_timestamp() > duration) is not true then holder_label end,
    date_part('epoch', now() - paused_at), problem, default_name
    from {schema}.relay_lease";

/// Counts the oldest 100,000 rows, and judges the rest by about 2,000 pages.
const PENDING: &str = "
    with head as materialized (select seq, topic, staged_at from {schema}.outbox order by seq limit 100000),
    sampling as (
        select least(100, 100.0 * 2000 * current_setting('block_size')::integer
            / greatest(pg_relation_size('{schema}.outbox'), 1))::real as percent
    ), seen as (
        select topic, staged_at, 1::float8 as weight from head
        union all
        select topic, staged_at, 100 / (select percent from sampling)
        from {schema}.outbox tablesample system ((select percent from sampling))
        where (select count(*) from head) = 100000 and seq > (select max(seq) from head)
    ), by_topic as (
        select topic, sum(weight)::bigint as events, max(weight) > 1 as estimated, min(staged_at) as oldest
        from seen group by topic
    )
    select topic, coalesce(events, 0), coalesce(estimated, false), date_part('epoch', now() - oldest), error
    from by_topic full join {schema}.outbox_held_topic using (topic)
    order by 2 desc, topic";

/// An event without a key holds only itself.
const HELD_KEYS: &str = "select count(distinct (topic, key, case when key is null then seq end)) from {schema}.outbox_held_event";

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
    /// Each consumer that reads Kafka or has set messages aside, by name. JSON has them whole in
    /// `consumer_states`, and in `consumers` with the three fields that were released.
    #[serde(flatten, serialize_with = "as_both_lists")]
    #[cfg_attr(feature = "console", schema(value_type = ConsumerLists))]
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

/// The consumers, in the released form and whole.
#[derive(Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
struct ConsumerLists {
    consumers: Vec<ConsumerCounts>,
    consumer_states: Vec<ConsumerStatus>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
struct ConsumerCounts {
    name: String,
    set_aside: i64,
    waiting: i64,
}

fn as_both_lists<S: Serializer>(consumers: &[ConsumerStatus], to: S) -> Result<S::Ok, S::Error> {
    let counts = |one: &ConsumerStatus| ConsumerCounts {
        name: one.name.clone(),
        set_aside: one.set_aside,
        waiting: one.waiting,
    };
    let lists = ConsumerLists {
        consumers: consumers.iter().map(counts).collect(),
        consumer_states: consumers.to_vec(),
    };
    lists.serialize(to)
}

impl Status {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let oldest_transaction = match database.query(OLDEST_TRANSACTION, &[]).await?.first() {
            Some(row) => Some(OpenTransaction {
                seconds: row.get(0)?,
                who: row.get(1)?,
            }),
            None => None,
        };
        Ok(Self {
            relay: RelayStatus::read(database).await?,
            pending: pending(database).await?,
            held_keys: database.query_one(HELD_KEYS, &[]).await?.get(0)?,
            timers: TimerStatus::read(database).await?,
            consumers: read(database, None).await?,
            gaps: Scope::default().list(database, false, GAPS_SHOWN).await?,
            oldest_transaction,
        })
    }
}

impl RelayStatus {
    pub(crate) async fn read(database: &Database) -> Result<Self> {
        let Some(row) = database.query(RELAY, &[]).await?.pop() else {
            return Ok(Self::default());
        };
        Ok(Self {
            leader: row.get(0)?,
            paused_seconds: row.get(1)?,
            problem: row.get(2)?,
            default_name: row.get(3)?,
        })
    }
}

pub(crate) async fn pending(database: &Database) -> Result<Vec<PendingTopic>> {
    let read = |row: &oncebox_core::Row| {
        Ok(PendingTopic {
            topic: row.get(0)?,
            events: row.get(1)?,
            estimated: row.get(2)?,
            oldest_seconds: row.get(3)?,
            held: row.get(4)?,
        })
    };
    database
        .query(PENDING, &[])
        .await?
        .iter()
        .map(read)
        .collect()
}
