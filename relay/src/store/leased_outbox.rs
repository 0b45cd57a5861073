//! The statements that run under the lease's stamp, one at a time.

use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use oncebox_core::{Params, Row};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    connection::Store,
    hint::Hint,
    lease::Lease,
    recorded::State,
    timers::{TimerHint, TimerLook},
};
use crate::{
    fault::Fault,
    refusal::{HeldEvent, HeldTopic},
};

const RENEW: &str = "select {schema}.relay_restamp($1, $2), {schema}.outbox_next_seq()";
const CLAIM: &str = "select * from {schema}.relay_claim_lane($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
/// One statement, so that timers cost an idle relay no more queries.
const CLAIM_AND_LOOK: &str = "select claim.*, to_json(look)::text, cardinality(look.seqs) > 0
    from {schema}.relay_find_due_timers($14::json) look,
        {schema}.relay_claim_lane($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) claim";
const PEEK: &str = "select stamp_matched, has_work, snapshot, timers_checked_to
    from {schema}.relay_peek($1, $2, $3, $4 * interval '1 s', $5)";
const SETTLE: &str = "select {schema}.relay_settle($1, $2, $3, $4, $5)";
const SETTLE_PART: &str = "select * from {schema}.relay_settle_part($1, $2, $3, $4, $5)";
const REPLACE: &str = "select {schema}.relay_replace_batch($1, $2, $3, $4, $5)";
const HOLD: &str = "select {schema}.relay_hold($1, $2, $3, $4, $5, $6, $7)";
const RELEASE_TOPICS: &str = "select {schema}.relay_release_topics($1, $2, $3)";

/// The rows that a poll looks at.
pub(crate) struct Scope<'a> {
    /// Whether to take only `topics`, or all but them.
    pub(crate) only_these: bool,
    pub(crate) topics: &'a [String],
    pub(crate) hint: &'a Hint,
    pub(crate) last_seq: i64,
}

pub(crate) struct ClaimRequest<'a> {
    pub(crate) marker_name: Option<&'a str>,
    pub(crate) scope: Scope<'a>,
    pub(crate) max_examined: u32,
    pub(crate) max_events: u32,
    pub(crate) max_bytes: u64,
    /// Given, the statement also looks for due timers.
    pub(crate) timer_hint: Option<&'a TimerHint>,
}

/// The result of one poll. A batch was recorded under `token` if `events` is not 0.
pub(crate) struct Claim {
    pub(crate) token: Uuid,
    pub(super) marker: Vec<Uuid>,
    pub(super) only_these: bool,
    pub(crate) events: usize,
    /// Rows looked at, held ones included.
    pub(crate) examined: u32,
    /// Whether the limit on events or bytes left rows behind.
    pub(crate) cut_short: bool,
    /// Whether any limit may have left rows behind.
    pub(crate) more: bool,
    pub(crate) first_seq: Option<i64>,
}

/// The right to change the outbox, for as long as the stamp matches.
pub(crate) struct LeasedOutbox<'a> {
    store: &'a Store,
    stamp: Uuid,
    /// The next `seq` when a stamp was written. A replica that has that stamp hands out no lower one, so a
    /// poll that leaves nothing behind can move its hint this far, past the dead rows.
    stamped_seq: i64,
    renewed: Instant,
    /// The batches claimed in this term and not yet settled, oldest first.
    unsettled: Vec<Uuid>,
}

impl<'a> LeasedOutbox<'a> {
    pub(crate) fn new(store: &'a Store, lease: &Lease) -> Self {
        Self {
            store,
            stamp: lease.stamp,
            stamped_seq: lease.next_seq,
            renewed: Instant::now(),
            unsettled: Vec::new(),
        }
    }

    pub(crate) fn stamp(&self) -> Uuid {
        self.stamp
    }

    /// The tokens of the batches claimed and not yet settled, oldest first.
    pub(crate) fn unsettled(&self) -> &[Uuid] {
        &self.unsettled
    }

    /// Early enough to miss two renewals and still hold the lease.
    pub(crate) fn renewal_due(&self) -> Instant {
        self.renewed + self.store.config.lease / 4
    }

    pub(crate) async fn renew(&mut self) -> Result<(), Fault> {
        let (row, new_stamp) = self.stamped(RENEW, &[]).await?;
        self.adopt(new_stamp);
        self.stamped_seq = row.get(1)?;
        Ok(())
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

    /// Whether there are events that `hint` does not cover, or timers that are due within `ahead`. If
    /// not, it brings `hint` and `timers_checked_to` up to date.
    pub(crate) async fn peek(
        &self,
        hint: &mut Hint,
        ahead: Duration,
        timers_checked_to: &mut Option<SystemTime>,
    ) -> Result<bool, Fault> {
        let params: Params = &[
            &self.stamp,
            &hint.next_seq,
            &hint.snapshot,
            &ahead.as_secs_f64(),
            &*timers_checked_to,
        ];
        let row = self.store.query_whole(PEEK, params).await?;
        if !row.get::<bool>(0)? {
            return Err(Fault::Outdated);
        }
        let has_work: bool = row.get(1)?;
        if !has_work {
            hint.advance(row.get(2)?, self.stamped_seq);
            *timers_checked_to = row.get(3)?;
        }
        Ok(has_work)
    }

    /// Also returns the hint for the next poll of the same topics, and what a look for timers found.
    pub(crate) async fn claim(
        &mut self,
        request: ClaimRequest<'_>,
    ) -> Result<(Claim, Hint, Option<TimerLook>), Fault> {
        let (token, scope) = (Uuid::new_v4(), request.scope);
        let params: Params = &[
            &token,
            &request.marker_name,
            &self.unsettled,
            &scope.hint.next_seq,
            &scope.hint.snapshot,
            &scope.last_seq,
            &(request.max_examined as i32),
            &(request.max_events as i32),
            &(request.max_bytes as i64),
            &scope.topics,
            &scope.only_these,
        ];
        let (row, new_stamp) = match request.timer_hint {
            Some(hint) => {
                let params = [params, &[&hint.0]].concat();
                self.stamped(CLAIM_AND_LOOK, &params).await?
            }
            None => self.stamped(CLAIM, params).await?,
        };
        let examined = row.get::<i32>(1)? as u32;
        if examined > 0 {
            self.adopt(new_stamp);
        }
        let (cut_short, first_seq): (_, Option<_>) = (row.get(3)?, row.get(6)?);
        self.unsettled.extend(first_seq.map(|_| token));
        let more = cut_short || examined == request.max_examined;
        let mut hint = scope.hint.clone();
        hint.next_seq = row.get(4)?;
        let cleared_to = self.stamped_seq.min(scope.last_seq);
        hint.advance(row.get(5)?, if more { 0 } else { cleared_to });
        let claim = Claim {
            token,
            marker: self.unsettled.clone(),
            only_these: scope.only_these,
            events: row.get::<i32>(2)? as usize,
            examined,
            cut_short,
            more,
            first_seq,
        };
        let look = match request.timer_hint {
            Some(_) => Some(match (row.get(8)?, TimerHint(row.get(7)?)) {
                (Some(false), hint) => TimerLook::NoneDue(hint),
                (Some(true), hint) => TimerLook::SomeDue(hint),
                (None, _) => TimerLook::TableLocked,
            }),
            None => None,
        };
        Ok((claim, hint, look))
    }

    /// Deletes the events of `published` batches. Those of `abandoned` ones stay, to be sent again.
    pub(crate) async fn settle(
        &mut self,
        published: &[Uuid],
        abandoned: &[Uuid],
    ) -> Result<(), Fault> {
        let keep = self.store.config.keep_published.is_some();
        let params: Params = &[&published, &abandoned, &keep];
        self.write(SETTLE, params).await?;
        self.unsettled.retain(|token| !published.contains(token));
        Ok(())
    }

    /// Deletes the first events of a published batch, and says whether they were its last.
    pub(crate) async fn settle_part(
        &mut self,
        token: Uuid,
        max_events: u32,
    ) -> Result<bool, Fault> {
        let params: Params = &[
            &token,
            &(max_events as i32),
            &self.store.config.keep_published.is_some(),
        ];
        let (row, new_stamp) = self.stamped(SETTLE_PART, params).await?;
        self.adopt(new_stamp);
        let finished: bool = row.get(1)?;
        self.unsettled.retain(|other| !finished || *other != token);
        Ok(finished)
    }

    /// Puts these records in place of a batch's. Each has the `seq` of its events, ascending.
    pub(crate) async fn replace(
        &mut self,
        token: Uuid,
        records: &[(State, Vec<i64>)],
    ) -> Result<(), Fault> {
        let bounds = |seqs: &[i64]| {
            let runs = seqs.chunk_by(|a, b| a + 1 == *b);
            let runs = runs.map(|run| format!("{},{}", run[0], run[run.len() - 1] + 1));
            format!("{{{}}}", Vec::from_iter(runs).join(","))
        };
        let (states, bounds): (Vec<_>, Vec<_>) = (records.iter())
            .map(|(state, seqs)| (state.stored(), bounds(seqs)))
            .unzip();
        let params: Params = &[&token, &states, &bounds];
        self.write(REPLACE, params).await
    }

    pub(crate) async fn hold(
        &mut self,
        events: &[HeldEvent],
        topics: &[HeldTopic],
    ) -> Result<(), Fault> {
        let (seqs, ids, event_errors): (Vec<_>, Vec<_>, Vec<_>) = (events.iter())
            .map(|event| (event.seq, event.id, &event.error))
            .collect();
        let (topics, topic_errors): (Vec<_>, Vec<_>) = (topics.iter())
            .map(|held| (&held.topic, &held.error))
            .unzip();
        let params: Params = &[&seqs, &ids, &event_errors, &topics, &topic_errors];
        self.write(HOLD, params).await
    }

    /// Ends holds. Every hint so far may have passed over their rows.
    pub(crate) async fn release_topics(&mut self, topics: &[String]) -> Result<(), Fault> {
        self.write(RELEASE_TOPICS, &[&topics]).await
    }

    async fn write(&mut self, sql: &str, params: Params<'_>) -> Result<(), Fault> {
        let (_, new_stamp) = self.stamped(sql, params).await?;
        self.adopt(new_stamp);
        Ok(())
    }

    /// Runs a statement that takes the old and a new stamp first, and returns first whether the old matched.
    async fn stamped(&self, sql: &str, params: Params<'_>) -> Result<(Row, Uuid), Fault> {
        let new_stamp = Uuid::new_v4();
        let stamps: Params = &[&self.stamp, &new_stamp];
        let row = self
            .store
            .query_whole(sql, &[stamps, params].concat())
            .await?;
        match row.get(0)? {
            true => Ok((row, new_stamp)),
            false => Err(Fault::Outdated),
        }
    }

    fn adopt(&mut self, stamp: Uuid) {
        self.stamp = stamp;
        self.renewed = Instant::now();
    }
}
