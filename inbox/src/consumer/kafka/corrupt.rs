//! Partitions that are stopped at a corrupt record, and the ways on that an operator can order.

use std::time::{Duration, Instant};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaResult, RDKafkaErrorCode as Code},
};
use tracing::info;

use super::{
    Client,
    fetched::{Fetched, Item},
    login::Login,
    settings::without_membership,
    unavailable,
};
use crate::{
    Error, ErrorKind,
    consumer::{gaps::Order, notes::PartitionId, partition::Flow},
};

/// A probe has to connect and log in first.
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// Whether fetching again would only fail again, or skip what could not be read.
pub(super) fn is_unreadable(code: Code) -> bool {
    matches!(code, Code::BadMessage | Code::BadCompression | Code::NotImplemented)
        // The broker cannot find its way through the file, or a batch claims a length that it has not.
        || matches!(code, Code::InvalidMessage | Code::MessageSizeTooLarge)
}

pub(super) fn follow_orders(client: &Client) -> Result<(), Error> {
    let member = client.context();
    let mut stopped = Vec::new();
    for (slot, p) in &member.shared.board().partitions {
        // A stop that is not in Postgres yet would look like one that an operator has removed.
        if p.flow == Flow::Stopped && p.continuity.gaps.is_empty() {
            let id = (p.topic.to_string(), p.number);
            let log = p.continuity.log_start..=p.continuity.log_end;
            stopped.push((*slot, id, p.offsets.next(), log));
        }
    }
    for (slot, id, offset, log) in stopped {
        let (topic, number) = id.clone();
        let order = member
            .wait_for(async move |shared| shared.engine.order_for_stop(&topic, number).await)?;
        let end = match order {
            // Kafka no longer has the record.
            _ if offset < *log.start() || offset == *log.end() => offset,
            Order::Wait => continue,
            Order::Retry => offset,
            Order::Skip => end_of_damage(offset, *log.end(), |at| probe(client, &id, at))?,
        };
        member.lookout.check_topics()?;
        if end == offset {
            let (topic, number) = id.clone();
            member.wait_for(async move |shared| shared.engine.end_stop(&topic, number).await)?;
        }
        if let Some(partition) = member.shared.board().partitions.get_mut(&slot) {
            partition.go_on_at(end);
        }
        let (consumer, (topic, partition)) = (&member.shared.engine.records().name, id);
        info!(%consumer, %topic, partition, offset = end, "a stopped partition is read again");
    }
    Ok(())
}

/// What a fetch meets first.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    Readable,
    /// A corrupt batch that begins at this offset, unless the broker itself is lost.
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
    if damage == Found::Readable {
        return Ok(first);
    }
    let (mut inside, mut beyond, mut stride) = (first, log_end.max(first + 1), 1_i64);
    while beyond - inside > 1 {
        let offset = inside + stride.min((beyond - inside) / 2);
        if probe(offset)? == damage {
            (inside, stride) = (offset, stride.saturating_mul(2));
        } else {
            beyond = offset;
        }
    }
    Ok(beyond)
}

/// With a new client each time, since one that has met a corrupt batch loses its position.
fn probe(client: &Client, (topic, partition): &PartitionId, offset: i64) -> Result<Found, Error> {
    let shared = &client.context().shared;
    let engine = &shared.engine;
    let mut config = without_membership(engine.settings().kafka.config(&engine.records().name)?);
    config
        .set("enable.partition.eof", "true")
        .set("auto.offset.reset", "error")
        // An aborted batch must show itself, or the damage behind it would pass for its own.
        .set("isolation.level", "read_uncommitted")
        .set("fetch.wait.max.ms", "10");
    let failed = |error| unavailable("look for the end of the corrupt records", &error);
    let probe: BaseConsumer<_> = config
        .create_with_context(Login(shared.clone()))
        .map_err(failed)?;
    let mut fetched = Fetched::new(probe.client());
    fetched.take_over(topic, *partition);
    let assign = || -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, *partition, Offset::Offset(offset))?;
        probe.assign(&list)
    };
    assign().map_err(failed)?;
    let began = Instant::now();
    while began.elapsed() < PROBE_TIMEOUT && !shared.stopping.is_cancelled() {
        // Serves the request for an OAuth token.
        let _ = probe.poll(Duration::from_millis(1));
        match fetched.next(Duration::from_millis(50)) {
            Some(Item::Record(..)) => return Ok(Found::Readable),
            Some(Item::Trouble(trouble)) => match trouble.code {
                Code::PartitionEOF => return Ok(Found::Readable),
                Code::InvalidMessage | Code::MessageSizeTooLarge => {
                    return Ok(Found::Corrupt(None));
                }
                code if is_unreadable(code) => return Ok(Found::Corrupt(Some(trouble.offset))),
                _ => {}
            },
            None => {}
        }
    }
    let problem = "cannot look for the end of the corrupt records: Kafka does not answer";
    Err(Error::new(ErrorKind::Unavailable, problem))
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
                        0 => Found::Readable,
                        _ => Found::Corrupt(Some(101 + length)),
                    })
                });
                assert_eq!(end.unwrap(), 100 + length);
                assert!(probes <= 30, "{probes}");
            }
        }
    }
}
