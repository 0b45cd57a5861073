//! The table `inbox_identity`: how a consumer tells its messages from each other, and from those
//! of other databases.

#![cfg(feature = "kafka")]

use oncebox_core::Params;

use super::{
    handle::{SessionStore, Store},
    runner::Runner,
};
use crate::{error::Error, id_source::Bare, record::Record};

const SETTLE: &str = "
    select salt, bare_topic, bare_source, qualifies from {schema}.inbox_identify($1, $2, $3, $4, $5)";

const COUNT_OTHER_KEYS: &str = "
    update {schema}.inbox_identity
    set other_keys = other_keys + $2, other_key_at = now(), other_key_record = $3 where consumer = $1";

pub(crate) struct Identity {
    /// Goes into the ids of the consumer's events.
    pub(crate) salt: Vec<u8>,
    pub(crate) bare: Bare,
    /// Whether instances that know only bare ids are shut out.
    pub(crate) qualifies: bool,
}

/// Decides what is still open and is needed now: `source` is that of an id which has come. It commits
/// by itself, since a handler's rollback must not change the keys that a provider has seen.
pub(crate) async fn settle(
    store: &SessionStore,
    topics: &[String],
    source: Option<&[u8]>,
    qualifies: bool,
) -> Result<Identity, Error> {
    let params: Params = &[
        &store.consumer(),
        &topics,
        &source,
        &qualifies,
        &store.server(),
    ];
    let row = store.row(SETTLE, params).await?;
    Ok(Identity {
        salt: row.get(0)?,
        bare: Bare {
            topic: row.get(1)?,
            source: row.get(2)?,
        },
        qualifies: row.get(3)?,
    })
}

/// Counts skipped copies whose key was not the first copy's, of which `last` is one.
pub(crate) async fn count_other_keys(
    store: &Store,
    copies: usize,
    last: &Record,
) -> Result<(), Error> {
    let place = format!(
        "offset {} of {}:{}",
        last.offset, last.topic, last.partition
    );
    let params: Params = &[&store.consumer(), &(copies as i64), &place];
    store.rows(COUNT_OTHER_KEYS, params).await.map(drop)
}
