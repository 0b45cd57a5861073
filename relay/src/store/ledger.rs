//! The statements that run under the lease's stamp, one at a time, and the hint that they keep.

use std::pin::pin;

use tokio::time::Instant;
use tokio_postgres::{Row, types::Type};
use uuid::Uuid;

use super::{Lease, Params, Store, column};
use crate::fault::{Fault, Holds};

const RENEW: &str = "select {schema}.relay_restamp($1, $2)";
const CLAIM: &str =
    "select * from {schema}.relay_claim($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)";
const SETTLE: &str = "select {schema}.relay_settle($1, $2, $3, $4, $5)";
const HOLD: &str = "select {schema}.relay_hold($1, $2, $3, $4, $5, $6, $7)";
const RELEASE_TOPICS: &str = "select {schema}.relay_release_topics($1, $2, $3)";

/// Where the next poll may start. The default starts at the lowest row.
#[derive(Default)]
struct Hint {
    next_seq: i64,
    snapshot: Option<String>,
}

/// A hint that still holds in the next term if nobody has replaced this stamp. It saves walking
/// past held and dead rows again.
pub(crate) struct Bookmark {
    stamp: Uuid,
    hint: Hint,
}

pub(crate) struct ClaimRequest<'a> {
    pub(crate) marker_name: Option<&'a str>,

    pub(crate) last_seq: i64,
    pub(crate) max_examined: u32,
    pub(crate) max_events: u32,
    pub(crate) max_bytes: u64,
}

/// The result of one poll. A batch was recorded under `token` if `events` is not 0.
pub(crate) struct Claim {
    pub(crate) token: Uuid,
    pub(super) marker: Vec<Uuid>,
    pub(crate) events: usize,
    /// Rows looked at, held ones included.
    pub(crate) examined: u32,
    /// Whether the limit on events or bytes left rows behind.
    pub(crate) cut_short: bool,
}

/// The right to change the outbox, for as long as the stamp matches.
pub(crate) struct Ledger<'a> {
    store: &'a Store,
    stamp: Uuid,
    renewed: Instant,
    hint: Hint,
    /// The token and first `seq` of each batch claimed in this term and not yet settled, oldest first.
    unsettled: Vec<(Uuid, i64)>,
}

impl<'a> Ledger<'a> {
    pub(crate) fn new(store: &'a Store, lease: &Lease, bookmark: Option<Bookmark>) -> Self {
        let bookmark = bookmark.filter(|bookmark| Some(bookmark.stamp) == lease.old_stamp);
        Self {
            store,
            stamp: lease.stamp,
            renewed: Instant::now(),
            hint: bookmark.map(|bookmark| bookmark.hint).unwrap_or_default(),
            unsettled: Vec::new(),
        }
    }

    pub(crate) fn into_bookmark(mut self) -> Bookmark {
        // Recovery may abandon these batches, and then their rows must be examined again.
        let firsts = self.unsettled.iter().map(|(_, first_seq)| *first_seq);
        self.hint.next_seq = firsts.fold(self.hint.next_seq, i64::min);
        Bookmark {
            stamp: self.stamp,
            hint: self.hint,
        }
    }

    /// The tokens of the batches claimed and not yet settled, oldest first.
    pub(crate) fn unsettled(&self) -> impl ExactSizeIterator<Item = Uuid> {
        self.unsettled.iter().map(|(token, _)| *token)
    }

    /// Early enough to miss two renewals and still hold the lease.
    pub(crate) fn renewal_due(&self) -> Instant {
        self.renewed + self.store.config.lease / 4
    }

    pub(crate) async fn renew(&mut self) -> Result<(), Fault> {
        self.write(RENEW, &[]).await
    }

    /// Keeps the lease while waiting for `work`.
    pub(crate) async fn renewing<T>(
        &mut self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let mut work = pin!(work);
        loop {
            match tokio::time::timeout_at(self.renewal_due(), &mut work).await {
                Ok(result) => return result,
                Err(_) => self.renew().await?,
            }
        }
    }

    pub(crate) async fn claim(&mut self, request: ClaimRequest<'_>) -> Result<Claim, Fault> {
        let (token, unsettled) = (Uuid::new_v4(), self.unsettled().collect::<Vec<_>>());
        let params: Params = &[
            (&token, Type::UUID),
            (&request.marker_name, Type::TEXT),
            (&unsettled, Type::UUID_ARRAY),
            (&self.hint.next_seq, Type::INT8),
            (&self.hint.snapshot, Type::TEXT),
            (&request.last_seq, Type::INT8),
            (&(request.max_examined as i32), Type::INT4),
            (&(request.max_events as i32), Type::INT4),
            (&(request.max_bytes as i64), Type::INT8),
        ];
        let (row, new_stamp) = self.stamped(CLAIM, params).await?;
        let examined = column::<i32>(&row, 1)? as u32;
        if examined > 0 {
            self.adopt(new_stamp);
        }
        self.unsettled
            .extend(column::<Option<i64>>(&row, 6)?.map(|first_seq| (token, first_seq)));
        self.hint = Hint {
            next_seq: column(&row, 4)?,
            snapshot: column(&row, 5)?,
        };
        Ok(Claim {
            token,
            marker: self.unsettled().collect(),
            events: column::<i32>(&row, 2)? as usize,
            examined,
            cut_short: column(&row, 3)?,
        })
    }

    /// Deletes the events of `published` batches. Those of `abandoned` ones stay, to be sent again.
    pub(crate) async fn settle(
        &mut self,
        published: &[Uuid],
        abandoned: &[Uuid],
    ) -> Result<(), Fault> {
        let keep = self.store.config.keep_published.is_some();
        let params: Params = &[
            (&published, Type::UUID_ARRAY),
            (&abandoned, Type::UUID_ARRAY),
            (&keep, Type::BOOL),
        ];
        self.write(SETTLE, params).await?;
        self.unsettled
            .retain(|(token, _)| !published.contains(token));
        Ok(())
    }

    pub(crate) async fn hold(&mut self, holds: &Holds) -> Result<(), Fault> {
        let (seqs, ids, event_errors): (Vec<_>, Vec<_>, Vec<_>) = holds
            .events
            .iter()
            .map(|event| (event.seq, event.id, &event.error))
            .collect();
        let (topics, topic_errors): (Vec<_>, Vec<_>) = holds
            .topics
            .iter()
            .map(|held| (&held.topic, &held.error))
            .unzip();
        let params: Params = &[
            (&seqs, Type::INT8_ARRAY),
            (&ids, Type::UUID_ARRAY),
            (&event_errors, Type::TEXT_ARRAY),
            (&topics, Type::TEXT_ARRAY),
            (&topic_errors, Type::TEXT_ARRAY),
        ];
        self.write(HOLD, params).await
    }

    /// Ends holds, and so drops the hint: it has passed over their rows.
    pub(crate) async fn release_topics(&mut self, topics: &[String]) -> Result<(), Fault> {
        self.hint = Hint::default();
        self.write(RELEASE_TOPICS, &[(&topics, Type::TEXT_ARRAY)])
            .await
    }

    async fn write(&mut self, sql: &str, params: Params<'_>) -> Result<(), Fault> {
        let (_, new_stamp) = self.stamped(sql, params).await?;
        self.adopt(new_stamp);
        Ok(())
    }

    /// Runs a statement that takes the old and a new stamp first, and returns first whether the old matched.
    async fn stamped(&self, sql: &str, params: Params<'_>) -> Result<(Row, Uuid), Fault> {
        let new_stamp = Uuid::new_v4();
        let stamps: Params = &[(&self.stamp, Type::UUID), (&new_stamp, Type::UUID)];
        let row = self
            .store
            .query_one(sql, &[stamps, params].concat())
            .await?;
        match column(&row, 0)? {
            true => Ok((row, new_stamp)),
            false => Err(Fault::Outdated),
        }
    }

    fn adopt(&mut self, stamp: Uuid) {
        self.stamp = stamp;
        self.renewed = Instant::now();
    }
}
