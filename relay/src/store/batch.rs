//! Fetches a claimed batch into compact memory.

use std::{
    collections::HashMap,
    ops::Range,
    time::{Duration, Instant, SystemTime},
};

use oncebox_core::{DatabaseError, Params, Row, headers, time::millis_of};
use uuid::Uuid;

use super::{connection::Store, leased_outbox::Claim};
use crate::Error;

const FETCH: &str = "select * from {schema}.relay_fetch($1)";

/// Events in publishing order. One buffer holds their bytes, so that the driver's can be reused.
pub(crate) struct Batch {
    /// What the marker will name: the batches not yet settled, with this one last.
    pub(crate) marker: Vec<Uuid>,
    /// Whether it was claimed apart from the other topics' events.
    pub(crate) is_side_track: bool,
    pub(crate) topics: Vec<String>,
    rows: Vec<Stored>,
    bytes: Vec<u8>,
    /// How long the first event had waited when it was fetched, and when that was.
    waited: (Duration, Instant),
    /// What Postgres's clock showed then, in milliseconds since 1970.
    fetched_at: i64,
}

struct Stored {
    seq: i64,
    id: Uuid,
    time: i64,
    has_chosen_time: bool,
    /// The record's timestamp, where it is not `time`.
    restamped: Option<i64>,
    partition: Option<i32>,
    topic: u32,
    key: Option<Range<u32>>,
    headers: Option<Range<u32>>,
    payload: Option<Range<u32>>,
}

/// One event of a [`Batch`].
#[derive(Clone, Copy)]
pub(crate) struct Event<'a> {
    pub(crate) seq: i64,
    pub(crate) id: Uuid,
    /// Milliseconds since 1970.
    pub(crate) timestamp: i64,
    /// The event's own time, where `timestamp` is another.
    pub(crate) original_time: Option<i64>,
    pub(crate) has_chosen_time: bool,
    pub(crate) partition: Option<i32>,
    pub(crate) topic: &'a str,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) headers: &'a [u8],
    pub(crate) payload: Option<&'a [u8]>,
}

impl Event<'_> {
    pub(crate) fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.headers.len() + self.payload.map_or(0, <[u8]>::len)
    }
}

impl Store {
    /// Reads a batch through its record, so that a database which has lost the record gives nothing.
    ///
    /// It takes over the memory of a `spent` batch, since fresh pages are slow to touch.
    pub(crate) async fn fetch(&self, claim: Claim, spent: Option<Batch>) -> Result<Batch, Error> {
        let (mut rows, mut bytes) = spent
            .map(|batch| (batch.rows, batch.bytes))
            .unwrap_or_default();
        rows.clear();
        rows.reserve(claim.events);
        bytes.clear();
        let mut batch = Batch {
            marker: claim.marker,
            is_side_track: claim.only_these,
            topics: Vec::new(),
            rows,
            bytes,
            waited: (Duration::ZERO, Instant::now()),
            fetched_at: millis_of(SystemTime::now()),
        };
        self.run(async |session| {
            let mut topics = HashMap::new();
            let push = |row| batch.push(&row, &mut topics);
            let (schema, params): (_, Params) = (&self.config.schema, &[&claim.token]);
            session
                .connection()
                .for_each(schema, FETCH, params, push)
                .await
        })
        .await?;
        // Every row lies in the recorded runs, so the right number of rows means the right rows.
        if batch.len() != claim.events {
            return Err(self.error("a claimed batch is gone: another relay took over, or this address also leads to a replica"));
        }
        // A smaller batch gives back the memory of a backlog's.
        batch.rows.shrink_to(2 * batch.len());
        batch.bytes.shrink_to(2 * batch.size());
        Ok(batch)
    }
}

impl Batch {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn last_seq(&self) -> i64 {
        self.rows.last().map_or(0, |row| row.seq)
    }

    /// The time since the first event was staged.
    pub(crate) fn age(&self) -> Duration {
        self.waited.0 + self.waited.1.elapsed()
    }

    /// The present by Postgres's clock, in milliseconds since 1970.
    pub(crate) fn postgres_time(&self) -> i64 {
        self.fetched_at + self.waited.1.elapsed().as_millis() as i64
    }

    /// The topic's place in `topics` and the time of each event whose timestamp the user left to us.
    pub(crate) fn unchosen_times(&self) -> impl Iterator<Item = (usize, i64)> {
        let unchosen = self.rows.iter().filter(|row| !row.has_chosen_time);
        unchosen.map(|row| (row.topic as usize, row.time))
    }

    /// Stamps those of them with `now` that are at least their topic's leeway away from it.
    pub(crate) fn restamp(&mut self, now: i64, leeways: &[i64]) {
        for row in self.rows.iter_mut().filter(|row| !row.has_chosen_time) {
            row.restamped = ((now - row.time).abs() >= leeways[row.topic as usize]).then_some(now);
        }
    }

    /// The place of an event's topic in `topics`, and its `seq`.
    pub(crate) fn topic_and_seq(&self, index: usize) -> (usize, i64) {
        (self.rows[index].topic as usize, self.rows[index].seq)
    }

    pub(crate) fn events(&self) -> impl Iterator<Item = Event<'_>> {
        (0..self.len()).map(|index| self.event(index))
    }

    pub(crate) fn event(&self, index: usize) -> Event<'_> {
        let row = &self.rows[index];
        let bytes = |range: &Option<Range<u32>>| {
            range
                .as_ref()
                .map(|r| &self.bytes[r.start as usize..r.end as usize])
        };
        Event {
            seq: row.seq,
            id: row.id,
            // librdkafka reads 0 as "now".
            timestamp: row.restamped.unwrap_or(row.time).max(1),
            original_time: row.restamped.map(|_| row.time),
            has_chosen_time: row.has_chosen_time,
            partition: row.partition,
            topic: &self.topics[row.topic as usize],
            key: bytes(&row.key),
            headers: bytes(&row.headers).unwrap_or_default(),
            payload: bytes(&row.payload),
        }
    }

    fn push(&mut self, row: &Row, topics: &mut HashMap<String, u32>) -> Result<(), DatabaseError> {
        let topic: &str = row.get(4)?;
        let topic = topics.get(topic).copied().unwrap_or_else(|| {
            let index = self.topics.len() as u32;
            self.topics.push(topic.to_owned());
            topics.insert(topic.to_owned(), index);
            index
        });
        // Offsets fit: a batch is at most 1 GiB, or one row of three values under 1 GiB each.
        let mut copy = |index| {
            row.get::<Option<&[u8]>>(index).map(|value| {
                let start = self.bytes.len() as u32;
                self.bytes.extend_from_slice(value?);
                Some(start..self.bytes.len() as u32)
            })
        };
        let has_chosen_time: bool = row.get(9)?;
        // A replayed event, or a copy of a record, brings the time of its original.
        let stored_headers = row.get::<Option<&[u8]>>(6)?;
        let brought = stored_headers
            .filter(|_| !has_chosen_time)
            .and_then(headers::original_time);
        let stored = Stored {
            seq: row.get(0)?,
            id: row.get(1)?,
            time: brought.unwrap_or(millis_of(row.get(2)?)),
            has_chosen_time,
            restamped: None,
            partition: row.get(3)?,
            topic,
            key: copy(5)?,
            headers: copy(6)?,
            payload: copy(7)?,
        };
        self.rows.push(stored);
        if let Some(seconds) = row.get(8)? {
            self.fetched_at = millis_of(row.get(10)?);
            self.waited = (
                Duration::try_from_secs_f64(seconds).unwrap_or_default(),
                Instant::now(),
            );
        }
        Ok(())
    }
}
