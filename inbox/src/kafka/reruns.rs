//! Reads this member's partitions again for `oncebox reprocess`, and queues the selected records.
//!
//! The consumer does this and not the command, because only it can apply a custom id source. The
//! queue is the table of set-aside messages, so reruns are ordered, retried and set aside like any
//! message there. Each step is queued together with the offset that it reached.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use oncebox_connect::kafka::{Cluster, Filter, Scanner, Span, ffi::FetchedRecord};
use oncebox_core::Backoff;
use rdkafka::{consumer::Consumer, message::BorrowedMessage};

use super::{
    lookup::LOOKUP_TIMEOUT,
    member::{Client, Member},
    start_offset::differ,
};
use crate::{
    error::Error,
    message::Message,
    record::Record,
    runtime::Context,
    store::{
        identity::Identity,
        reruns::{self, Found, Search},
    },
};

/// A live message waits behind the queued reruns of its key, so no more than this are queued at once.
const QUEUE_MESSAGES: usize = 5000;
/// One statement carries a step.
const STEP_MESSAGES: usize = 2500;
const STEP_BYTES: usize = 8 << 20;
/// After this, other reruns get their turn.
const STEP_TIME: Duration = Duration::from_secs(2);
const IDLE_REST: Duration = Duration::from_millis(250);
const FULL_QUEUE_REST: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
const FAILURE_REST: Duration = Duration::from_secs(2);

pub(super) fn keep_searching(client: &Client) {
    let member = client.context();
    let (session, context) = (&member.session, &member.session.context);
    while !session.closing.is_cancelled() {
        let mut rest = IDLE_REST;
        if context.activity.has_reruns.load(Relaxed)
            && let Err(error) = search_all(member)
            && !session.stopping.is_cancelled()
        {
            context.outages.report(&error);
            rest = FAILURE_REST;
        }
        thread::park_timeout(rest);
    }
}

/// The clients exist only while there is something to search.
fn search_all(member: &Member) -> Result<(), Error> {
    let mut searches = open_searches(member)?;
    if searches.is_empty() {
        return Ok(());
    }
    let cluster = Cluster::connect(&member.settings, LOOKUP_TIMEOUT).map_err(Error::unavailable)?;
    let scanner = Scanner::open(&cluster).map_err(Error::unavailable)?;
    let mut idle_rounds = 0u32;
    while !searches.is_empty() {
        idle_rounds = idle_rounds.saturating_add(1);
        let mut rest = FULL_QUEUE_REST.after(idle_rounds);
        for of_one_rerun in searches.chunk_by(|a, b| a.rerun.id == b.rerun.id) {
            match take_turn(member, &scanner, of_one_rerun)? {
                Turn::Moved => (rest, idle_rounds) = (Duration::ZERO, 0),
                Turn::Failed if !rest.is_zero() => rest = FAILURE_REST,
                Turn::Failed | Turn::QueueIsFull => {}
            }
        }
        if !member.session.closing.is_cancelled() {
            thread::park_timeout(rest);
        }
        searches = open_searches(member)?;
    }
    Ok(())
}

fn open_searches(member: &Member) -> Result<Vec<Search>, Error> {
    let partitions = member.session.buffer().served_partitions();
    if partitions.is_empty() || member.session.stopping.is_cancelled() {
        return Ok(Vec::new());
    }
    in_postgres(member, async move |context| {
        reruns::open_searches(&context.store, &partitions).await
    })
}

enum Turn {
    Moved,
    QueueIsFull,
    Failed,
}

/// Takes one step in the first of a rerun's partitions that allows it.
fn take_turn(member: &Member, scanner: &Scanner<'_>, searches: &[Search]) -> Result<Turn, Error> {
    let rerun = searches[0].rerun.id;
    let queued = in_postgres(member, async move |context| {
        reruns::runnable(&context.store, rerun, QUEUE_MESSAGES).await
    })?;
    if queued + STEP_MESSAGES > QUEUE_MESSAGES {
        return Ok(Turn::QueueIsFull);
    }
    for search in searches {
        let (found, search) = (find(member, scanner, search), search.clone());
        match found {
            Ok(found) => {
                in_postgres(member, async move |context| {
                    reruns::queue(&context.store, &search, &found, context.config.window).await
                })?;
                member.session.queued.notify_one();
                return Ok(Turn::Moved);
            }
            Err(_) if member.session.stopping.is_cancelled() => break,
            Err(error) => in_postgres(member, async move |context| {
                context.outages.report(&error);
                reruns::note_problem(&context.store, &search, &error.to_string()).await
            })?,
        }
    }
    Ok(Turn::Failed)
}

fn find(member: &Member, scanner: &Scanner<'_>, search: &Search) -> Result<Found, Error> {
    if member.session.context.handler.is_at_most_once() && !search.repeats_effects {
        return Err(Error::unavailable(
            "the consumer is at-most-once, and this rerun was not allowed to repeat its effects",
        ));
    }
    let topic = member.topic_ids.track([&search.topic].into_iter())?[&search.topic];
    let (place, filter) = ((&*search.topic, search.partition), filter_of(search));
    let is_lost = differ(search.topic_id, topic.id) || search.partition >= topic.partitions;
    let span = match search.remaining.clone() {
        wanted if is_lost => Ok(Span::lost(place, wanted.unwrap_or(0..search.reached))),
        Some(wanted) => scanner.rest(place, wanted),
        None => scanner.since(place, search.since_ms, search.reached),
    };
    let span = span.map_err(Error::unavailable)?;
    // Afresh, since another instance may have decided whose ids are bare.
    let known = in_postgres(member, async |context| {
        context.settle_identity(None, false).await
    })?;
    let (mut messages, mut bytes, began) = (Vec::new(), 0, Instant::now());
    let visit = |record: &BorrowedMessage<'_>| {
        if filter.selects(record)
            && let Some(message) = with_wanted_id(member, &known, search, record)
        {
            bytes += record.key_len() + record.payload_len() + message.record.headers.len();
            messages.push(message);
        }
        let is_full = messages.len() >= STEP_MESSAGES || bytes >= STEP_BYTES;
        !is_full && began.elapsed() < STEP_TIME && !member.session.stopping.is_cancelled()
    };
    let next = scanner.read(&span, visit).map_err(Error::unavailable)?;
    // The records name their topic only by name.
    member.topic_ids.check()?;
    Ok(Found {
        messages,
        searched: span.offsets.start.min(next)..next,
        end: span.offsets.end,
        gone: span.gone,
    })
}

fn filter_of(search: &Search) -> Filter {
    Filter {
        key: search.key.clone(),
        since_ms: search.since_ms,
        until_ms: search.until_ms,
    }
}

fn with_wanted_id(
    member: &Member,
    known: &Identity,
    search: &Search,
    record: &BorrowedMessage<'_>,
) -> Option<Message> {
    let record = Arc::new(Record {
        rerun: Some(search.rerun),
        ..FetchedRecord::from(record).into()
    });
    let context = &member.session.context;
    let message = context
        .config
        .ids
        .identify(&record, context.name(), &known.bare);
    let message = message.map_or_else(|_| Message::of(record), |(message, _)| message);
    let id = search.message_id.as_deref();
    id.is_none_or(|id| id == message.id.as_bytes())
        .then_some(message)
}

/// Gives up once the session stops, since the member leaves its group only after this thread has ended.
fn in_postgres<T: Send + 'static, F>(
    member: &Member,
    work: impl FnOnce(Arc<Context>) -> F,
) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let stopping = member.session.stopping.clone();
    let result =
        member.wait_for(|context| stopping.run_until_cancelled_owned(work(context)).map(Ok));
    result?.unwrap_or_else(|| Err(Error::unavailable("the consumer is stopping")))
}
