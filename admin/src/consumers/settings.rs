//! What a consumer has said about how it reads, which lets us find ids as it does.

use oncebox_inbox::IdSource;
use tokio_postgres::{Row, types::Type};

use crate::{database::Database, error::Result};

const READ: &str = "
    select consumer, coalesce(topics, array(
            select distinct topic from {schema}.inbox_offsets as read where read.consumer = known.consumer)),
        id_source, window_ms, retention_ms, at_most_once
    from (select consumer from {schema}.inbox_offsets union select consumer from {schema}.inbox_consumer) as known
    left join {schema}.inbox_consumer using (consumer)
    where $1 is null or consumer = $1 order by 1";

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) topics: Vec<String>,
    pub(crate) has_reported: bool,
    /// `None` for a custom one too.
    pub(crate) id_source: Option<IdSource>,
    pub(crate) window_ms: Option<i64>,
    pub(crate) retention_ms: Option<i64>,
    pub(crate) at_most_once: bool,
}

impl Settings {
    /// Those of every Kafka consumer, or of one.
    pub(crate) async fn read(database: &Database, name: Option<&str>) -> Result<Vec<Self>> {
        let rows = database.query(READ, &[(&name, Type::TEXT)]).await?;
        rows.iter().map(Self::from_row).collect()
    }

    pub(crate) fn reads(&self, topic: &str) -> bool {
        self.topics.iter().any(|own| own == topic)
    }

    fn from_row(row: &Row) -> Result<Self> {
        let id_source: Option<&str> = row.try_get(2)?;
        Ok(Self {
            name: row.try_get(0)?,
            topics: row.try_get(1)?,
            has_reported: id_source.is_some(),
            id_source: id_source.and_then(IdSource::reported),
            window_ms: row.try_get(3)?,
            retention_ms: row.try_get(4)?,
            at_most_once: row.try_get::<_, Option<bool>>(5)? == Some(true),
        })
    }
}
