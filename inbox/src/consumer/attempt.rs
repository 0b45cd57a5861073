//! One transaction's worth of work: claim messages and run the handler, or set a message aside.

use std::{any::Any, panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures_util::FutureExt;
use oncebox_driver::Param;
use tracing::{Instrument, Span};

use super::{
    engine::Engine,
    floor::report_below_floor,
    handler::{Handler, Handling},
    id_source::position_of,
    set_aside::{AsideRow, Change, lane_of},
};
use crate::{
    Error, ErrorKind, Failure, Message, inbox::millis, message::Record, telemetry, transaction::Tx,
};

/// The second column has the places, from 1, of the duplicates that lie below a window's floor.
const ACCEPT: &str = "
    select verdicts, nullif(current_setting('oncebox.below_floor', true), '')::integer[]
    from {schema}.inbox_accept($1, $2, $3, $4, $5, $6, $7, $8) as verdicts";
pub(super) const DUPLICATE: i32 = 0;
const NEW: i32 = 1;
const BELOW_FLOOR: i32 = -1;

/// What a committed transaction did with its messages.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) processed: usize,
    pub(super) duplicates: usize,
    /// Those of the duplicates that were only too old for a window to tell.
    pub(super) below_floor: usize,
    pub(super) held: usize,
    pub(super) failed: usize,
    pub(super) in_doubt: usize,
}

impl Tally {
    /// Counts a verdict if it drops its message, and says whether it does.
    fn drops(&mut self, verdict: i32) -> bool {
        let dropped = matches!(verdict, DUPLICATE | BELOW_FLOOR);
        self.duplicates += usize::from(dropped);
        self.below_floor += usize::from(verdict == BELOW_FLOOR);
        dropped
    }
}

impl Engine {
    /// Tries `records` once. If they are set aside, `row` is the first one's and `behind` has the others'.
    pub(super) async fn attempt(
        &self,
        records: &[Arc<Record>],
        row: &mut Option<AsideRow>,
        behind: &[AsideRow],
    ) -> Result<Tally, Error> {
        let messages = records
            .iter()
            .map(|record| self.identify(record))
            .collect::<Result<Vec<_>, _>>()?;
        let handler = match &self.definition.handler {
            Handler::InTransaction(handler) => handler,
            Handler::AtMostOnce(effect) => {
                return self.attempt_at_most_once(effect, messages, row).await;
            }
        };
        let row = row.as_ref();
        let rows = || row.into_iter().chain(behind);
        if !behind.is_empty()
            && rows()
                .zip(&messages)
                .any(|(row, message)| row.id != *message.id.stored())
        {
            return Err(Error::new(
                ErrorKind::Conflict,
                "a message whose id has changed must be claimed alone",
            ));
        }
        let seqs: Vec<_> = rows().map(|row| Some(row.seq)).collect();
        self.handler_transaction(async move |tx| {
            let (new, mut tally) = self.admit(tx, messages, row).await?;
            if !new.is_empty() {
                if !seqs.is_empty() && self.remove(Some(tx), &seqs).await? < seqs.len() {
                    return Err(Error::new(
                        ErrorKind::Conflict,
                        "another instance has run part of this batch",
                    ));
                }
                self.supervise(&new, || handler(tx, &new))
                    .await
                    .map_err(Error::from_handler)?;
                tally.processed = new.len();
            }
            Ok(tally)
        })
        .await
    }

    /// Commits a message's claim with a row that keeps it whole, unless it was handled meanwhile.
    pub(super) async fn set_aside(
        &self,
        record: &Arc<Record>,
        row: Option<&AsideRow>,
        attempts_made: u32,
        error: &str,
    ) -> Result<Tally, Error> {
        let holds = self.settings().hold_keys;
        let change = Change {
            state: "failed",
            holds,
            attempts_made: attempts_made.min(1 << 20).cast_signed(),
            token: None,
            busy_for: None,
            error,
        };
        self.transaction(async move |tx| {
            let row = match row {
                Some(row) if self.lock_if_runnable(tx, row).await? => {
                    if let Ok(message) = self.identify(record) {
                        self.reidentify(tx, row, &row.id, &message).await?;
                    }
                    row.clone()
                }
                Some(_) => return Ok(Tally::default()),
                None => {
                    let message = [self.identify(record).unwrap_or_else(|_| Message {
                        id: position_of(record),
                        ..Message::of(record.clone())
                    })];
                    let mut tally = Tally::default();
                    if tally.drops(self.claim(tx, &message).await?[0]) {
                        return Ok(tally);
                    }
                    self.insert_waiting(tx, &message[0]).await?
                }
            };
            self.change(tx, &row, change).await?;
            Ok(Tally {
                failed: 1,
                ..Tally::default()
            })
        })
        .await
    }

    fn identify(&self, record: &Arc<Record>) -> Result<Message, Error> {
        let mut message = Message::of(record.clone());
        message.id = self.settings().id.find(&message)?;
        message.consumer = Some(self.records().name.clone());
        message.windowed = self.settings().window.is_some();
        if message.windowed && record.time.is_none() {
            return Err(Error::new(
                ErrorKind::Rejected,
                "the record has no timestamp, which a window needs",
            ));
        }
        Ok(message)
    }

    /// Claims `messages`, stores those whose key is held, and returns the ones to handle now.
    pub(super) async fn admit(
        &self,
        tx: &mut Tx<'_>,
        messages: Vec<Message>,
        row: Option<&AsideRow>,
    ) -> Result<(Vec<Message>, Tally), Error> {
        if let Some(row) = row {
            return self.readmit(tx, messages, row).await;
        }
        let verdicts = self.claim(tx, &messages).await?;
        let (mut new, mut tally) = (Vec::with_capacity(messages.len()), Tally::default());
        for (message, verdict) in messages.into_iter().zip(verdicts) {
            match verdict {
                _ if tally.drops(verdict) => {}
                NEW => new.push(message),
                _ => {
                    self.insert_waiting(tx, &message).await?;
                    tally.held += 1;
                }
            }
        }
        Ok((new, tally))
    }

    /// A set-aside message is claimed already, unless it had no id or the id source has changed.
    async fn readmit(
        &self,
        tx: &mut Tx<'_>,
        message: Vec<Message>,
        row: &AsideRow,
    ) -> Result<(Vec<Message>, Tally), Error> {
        if !self.lock_if_runnable(tx, row).await? {
            return Ok(Default::default());
        }
        let id = message[0].id.stored().into_owned();
        if id != row.id {
            let mut tally = Tally::default();
            if tally.drops(self.claim(tx, &message).await?[0]) {
                self.remove(Some(tx), &[Some(row.seq)]).await?;
                return Ok((Vec::new(), tally));
            }
            self.reidentify(tx, row, &id, &message[0]).await?;
        }
        Ok((message, Tally::default()))
    }

    pub(super) async fn accept(
        &self,
        tx: &mut Tx<'_>,
        messages: &[Message],
    ) -> Result<Vec<i32>, Error> {
        let ids: Vec<_> = messages.iter().map(|message| message.id.stored()).collect();
        let ids: Vec<_> = ids.iter().map(|id| Some(&**id)).collect();
        let lanes: Vec<_> = messages
            .iter()
            .map(|m| m.key().map(|_| lane_of(&m.record)))
            .collect();
        let lanes: Vec<_> = lanes.iter().map(Option::as_deref).collect();
        let times: Vec<_> = messages.iter().map(|message| message.record.time).collect();
        let params = [
            self.records().consumer(),
            Param::ByteStrings(&ids),
            Param::ByteStrings(&lanes),
            Param::BigInts(&times),
            Param::BigInt(self.settings().window.map(millis)),
            self.records().retention_ms(),
            self.server(),
            self.timeout_ms(),
        ];
        let connection = tx.claiming_connection();
        let row = self.query_on(connection, ACCEPT, &params).await?.remove(0);
        let mut verdicts: Vec<i32> = row.get(0)?;
        for place in row.get::<Option<Vec<i32>>>(1)?.unwrap_or_default() {
            let index = place as usize - 1;
            verdicts[index] = BELOW_FLOOR;
            report_below_floor(&self.records().name, &messages[index]);
        }
        Ok(verdicts)
    }

    /// Runs the user's code in its span, under the timeout, and turns a panic into a failure.
    pub(super) async fn supervise<'a>(
        &self,
        messages: &[Message],
        start: impl FnOnce() -> Handling<'a>,
    ) -> Result<(), Failure> {
        let (timeout, started) = (self.settings().handler_timeout, Instant::now());
        let handling = AssertUnwindSafe(async { start().await }).catch_unwind();
        let result = tokio::time::timeout(timeout, handling)
            .instrument(self.span(messages))
            .await;
        telemetry::handler_time(&self.records().name, started.elapsed());
        match result {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => Err(Failure::retry(format!(
                "the handler panicked: {}",
                panic_text(&*panic)
            ))),
            Err(_) => Err(Failure::retry(format!(
                "the handler took longer than its timeout of {timeout:?}"
            ))),
        }
    }

    fn span(&self, messages: &[Message]) -> Span {
        let consumer = &*self.records().name;
        let [message] = messages else {
            return self.batch_span(messages);
        };
        let span = tracing::info_span!(
            "oncebox.handle",
            otel.kind = "consumer",
            consumer,
            topic = message.topic(),
            partition = message.partition(),
            offset = message.offset(),
        );
        #[cfg(feature = "opentelemetry")]
        oncebox_driver::trace_context::adopt(&span, &message.record.headers);
        span
    }

    fn batch_span(&self, messages: &[Message]) -> Span {
        let consumer = &*self.records().name;
        let span = tracing::info_span!("oncebox.handle_batch", consumer, messages = messages.len());
        // A batch belongs to many traces, so it is linked to a span in each.
        if cfg!(feature = "opentelemetry") && !span.is_disabled() {
            for message in messages
                .iter()
                .filter(|m| m.header("traceparent").is_some())
            {
                let in_trace = self.span(std::slice::from_ref(message));
                span.follows_from(in_trace.id());
            }
        }
        span
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied())
        .unwrap_or("no message")
}
