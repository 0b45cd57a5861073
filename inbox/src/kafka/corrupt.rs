//! Partitions that are stopped at a corrupt record, and the ways on that an operator can order.

use std::{
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{ReadError, Role, assign, creation_error, ffi::FetchQueue};
use rdkafka::{
    Offset,
    consumer::{BaseConsumer, Consumer},
};
use tracing::info;

use super::{lookup::unavailable, member::Client, partition::Flow};
use crate::{
    error::Error,
    record::PartitionId,
    runtime::AssignmentId,
    store::gaps::{self, StopAction},
};

/// A probe has to connect and log in first.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
/// A broker has answered for this many polls of 50 ms, and has sent neither a record nor the log's end.
const SILENT_POLLS: u32 = 40;
/// Counted in lookups of the log's end.
const LOOKUPS_BEFORE_PROBE: i32 = 2;
const LOOKUPS_BETWEEN_PROBES: i32 = 60;
/// Shows aborted batches too, so that a long run of them is not taken for silence.
const EVERY_BATCH: &str = "read_uncommitted";
const AS_THE_MEMBER: &str = "read_committed";

/// Finds a batch that claims to be longer than its file, for which neither the broker nor librdkafka has
/// an error. It looks at one partition each time, since most that stand still only wait for their turn.
pub(super) fn stop_silent(client: &Client) -> Result<(), Error> {
    let member = client.context();
    let suspect = (member.session.buffer().partitions.iter_mut())
        .max_by_key(|(_, p)| p.source.standstill.1)
        .filter(|(_, p)| p.source.standstill.1 >= LOOKUPS_BEFORE_PROBE)
        .map(|(assignment, p)| {
            p.source.standstill.1 = -LOOKUPS_BETWEEN_PROBES;
            (*assignment, p.id(), p.source.standstill.0)
        });
    let Some((assignment, id, offset)) = suspect else {
        return Ok(());
    };
    let found = probe(client, &id, offset, EVERY_BATCH)?;
    member.topic_ids.check()?;
    if let Some(p) = member.session.buffer().partitions.get_mut(&assignment)
        && (p.source.flow, p.offsets.next()) == (Flow::Reading, offset)
    {
        if matches!(found, Found::Corrupt(_)) {
            // The client is not paused, and so shows when the broker sends records again.
            p.stop();
        } else if p.source.continuity.give_up_on_furthest() || p.source.continuity.just_sought {
            p.seek_again();
        }
    }
    Ok(())
}

struct Stop {
    assignment: AssignmentId,
    id: PartitionId,
    offset: i64,
    log: RangeInclusive<i64>,
    has_woken: bool,
}

/// Does what an operator has asked for each stopped partition. One that fails holds up no other.
pub(super) fn resume_stopped(client: &Client) -> Result<(), Error> {
    let mut stops = Vec::new();
    for (assignment, p) in &client.context().session.buffer().partitions {
        // A stop that is not in Postgres yet would look like one that an operator has removed.
        if p.source.flow == Flow::Stopped && p.source.continuity.gaps.is_empty() {
            stops.push(Stop {
                assignment: *assignment,
                id: p.id(),
                offset: p.offsets.next(),
                log: p.source.continuity.log_start..=p.source.continuity.log_end.offset,
                has_woken: p.source.has_woken,
            });
        }
    }
    let mut outcome = Ok(());
    for stop in stops {
        outcome = outcome.and(resume(client, stop));
    }
    outcome
}

fn resume(client: &Client, stop: Stop) -> Result<(), Error> {
    let (member, id, offset, log) = (client.context(), stop.id, stop.offset, stop.log);
    let partition = id.clone();
    let action = member
        .wait_for(async move |context| gaps::stop_action(&context.store, &partition).await)?;
    let search = |sight| end_of_damage(offset, *log.end(), |at| probe(client, &id, at, sight));
    let end = match action {
        // Kafka no longer has the record.
        _ if offset < *log.start() || offset == *log.end() => offset,
        StopAction::Wait if !stop.has_woken => return Ok(()),
        StopAction::Wait | StopAction::Retry => offset,
        StopAction::Skip => match search(EVERY_BATCH)? {
            // The member is told nothing of aborted batches, so the damage may lie behind some.
            end if end == offset => search(AS_THE_MEMBER)?,
            end => end,
        },
    };
    member.topic_ids.check()?;
    if end == offset {
        let partition = id.clone();
        member.wait_for(async move |context| gaps::end_stop(&context.store, &partition).await)?;
    }
    if let Some(partition) = member.session.buffer().partitions.get_mut(&stop.assignment) {
        partition.go_on_at(end);
    }
    let (consumer, (topic, partition)) = (member.session.context.name(), id);
    info!(%consumer, %topic, partition, offset = end, "a stopped partition is read again");
    Ok(())
}

/// What a fetch meets first.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    /// A record at this offset, or the log's end.
    Readable(i64),
    /// A corrupt batch that begins at this offset, if that is known.
    Corrupt(Option<i64>),
}

/// The first offset after the corrupt batch at `first`, whose own word on that cannot be trusted.
/// A fetch from inside a batch returns all of it, so a search finds where it ends.
fn end_of_damage(
    first: i64,
    log_end: i64,
    mut probe: impl FnMut(i64) -> Result<Found, Error>,
) -> Result<i64, Error> {
    let damage = probe(first)?;
    if let Found::Readable(_) = damage {
        return Ok(first);
    }
    let (mut inside, mut beyond, mut stride) = (first, log_end.max(first + 1), 1_i64);
    let mut end = beyond;
    while beyond - inside > 1 {
        let offset = inside + stride.min((beyond - inside) / 2);
        match probe(offset)? {
            found if found == damage => (inside, stride) = (offset, stride.saturating_mul(2)),
            // The broker passes over the rest of a batch that claims fewer offsets than it has.
            Found::Readable(next) => (beyond, end) = (offset, next.clamp(offset, end)),
            Found::Corrupt(_) => (beyond, end) = (offset, offset),
        }
    }
    Ok(end)
}

/// With a new client each time, since one that has met a corrupt batch loses its position.
fn probe(
    client: &Client,
    (topic, partition): &PartitionId,
    offset: i64,
    isolation: &str,
) -> Result<Found, Error> {
    let (session, settings) = (&client.context().session, &client.context().settings);
    let mut config = settings.consumer_config(Role::Reader);
    config
        // librdkafka wants a group even to assign. The probe never joins it.
        .set("group.id", settings.get("group.id").unwrap_or_default())
        .set("enable.partition.eof", "true")
        .set("auto.offset.reset", "error")
        .set("isolation.level", isolation)
        // Each empty fetch doubles this, and only from 1 GiB on is it told apart from silence.
        .set("fetch.message.max.bytes", "1000000000")
        .set("fetch.wait.max.ms", "10")
        // Only the leader's silence counts.
        .remove("client.rack");
    let failed = |error| unavailable("look for corrupt records", &error);
    let probe = settings
        .context()
        .into_client::<BaseConsumer<_>>(&config)
        .map_err(|error| unavailable("look for corrupt records", creation_error(error)))?;
    let mut fetched = FetchQueue::new(probe.client());
    fetched.take_over(topic, *partition);
    assign(&probe, topic, *partition, Offset::Offset(offset)).map_err(failed)?;
    let (mut began, mut silent_polls, mut empty_at) = (Instant::now(), 0, None);
    while began.elapsed() < PROBE_TIMEOUT && !session.stopping.is_cancelled() {
        // Serves the client's log.
        let _ = probe.poll(Duration::from_millis(1));
        match fetched.poll(Duration::from_millis(50)) {
            Some(Ok(record)) => return Ok(Found::Readable(record.offset)),
            Some(Err(error)) => match ReadError::of(error.code) {
                ReadError::End => return Ok(Found::Readable(error.offset)),
                // The member finds a deletion or a cut by itself.
                ReadError::OutOfRange => return Ok(Found::Readable(offset)),
                ReadError::EmptyFetch if empty_at.replace(error.offset) != Some(error.offset) => {
                    (began, silent_polls) = (Instant::now(), 0);
                }
                ReadError::EmptyFetch | ReadError::BadLog => return Ok(Found::Corrupt(None)),
                ReadError::BadBatch => return Ok(Found::Corrupt(Some(error.offset))),
                ReadError::Forbidden
                | ReadError::Refused
                | ReadError::Misfit
                | ReadError::Passing => silent_polls = 0,
            },
            // Only a fetch that was answered without an error tells the log's start.
            None if fetched.log_start(topic, *partition) < 0 => silent_polls = 0,
            None if silent_polls == SILENT_POLLS => return Ok(Found::Corrupt(None)),
            None => silent_polls += 1,
        }
    }
    let problem = "cannot look for corrupt records: Kafka does not answer";
    Err(Error::unavailable(problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_finds_the_end_of_one_batch_and_spares_the_records_before_the_next() {
        for length in (1..70).chain([10_000]) {
            for log_end in [100 + length, 101 + length, i64::MAX] {
                let mut probes = 0;
                let end = end_of_damage(100, log_end, |offset| {
                    probes += 1;
                    Ok(match offset - 100 - length {
                        ..0 => Found::Corrupt(Some(100)),
                        0 => Found::Readable(offset),
                        _ => Found::Corrupt(Some(101 + length)),
                    })
                });
                assert_eq!(end.unwrap(), 100 + length);
                assert!(probes <= 30, "{probes}");
            }
        }
    }
}
