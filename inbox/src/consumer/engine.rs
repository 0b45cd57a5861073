//! Takes messages one step towards being durable in Postgres, whether they come from Kafka or from
//! the table of set-aside messages.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use oncebox_driver::{Connection, Param, Row};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::{
    Definition,
    attempt::Tally,
    blocked::LastObstacle,
    builder::Settings,
    crashes::DEATHS_TO_SET_ASIDE,
    retry::{Next, Tries},
    set_aside::AsideRow,
};
use crate::{
    Error, ErrorKind,
    inbox::{Records, Store, millis},
    message::Record,
    telemetry,
    transaction::{Tx, within},
};

/// An outage fails every attempt, and one line in this time says as much as all of them.
const OUTAGE_LOG_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Engine {
    pub(super) definition: Arc<Definition>,
    /// The run of Postgres on which this session's progress rests.
    server: Option<i64>,
    /// Cancelled when Postgres may have lost some of that progress.
    pub(super) history_changed: CancellationToken,
    handlers: Semaphore,
    /// One at a time, so that witnesses cannot take the connections that their attempts need.
    pub(super) witness: Semaphore,
    pub(super) last_obstacle: LastObstacle,
    outage_logged: Mutex<Option<Instant>>,
}

/// What is known about a message between its attempts.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub(super) tries: Tries,
    pub(super) row: Option<AsideRow>,
    /// In a batch of set-aside messages, the rows of all but the first.
    pub(super) behind: Vec<AsideRow>,
    /// Read once, so that a suspect goes on running alone after its mark is cleared.
    pub(super) deaths: Option<i32>,
}

pub(super) enum Step {
    /// The messages are durable: handled, duplicates, or set aside.
    Done,
    /// A set-aside message is no longer this instance's to run.
    Gone,
    Again(Duration),
    Outage(Duration),
    Split,
}

impl Engine {
    pub(super) fn new(definition: Arc<Definition>, server: Option<i64>) -> Self {
        Self {
            handlers: Semaphore::new(definition.settings.concurrency),
            witness: Semaphore::new(1),
            definition,
            server,
            history_changed: CancellationToken::new(),
            last_obstacle: LastObstacle::default(),
            outage_logged: Mutex::default(),
        }
    }

    /// Makes one attempt, and sets a lone message aside if that was its last. A `watched` step
    /// marks its first record.
    pub(super) async fn step(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
        watched: bool,
    ) -> Step {
        let step = if watched {
            self.watched_step(records, progress).await
        } else {
            let _permit = self.handlers.acquire().await;
            self.plain_step(records, progress).await
        };
        step.unwrap_or_else(|error| {
            self.report_outage(&error);
            Step::Outage(progress.tries.outage())
        })
    }

    async fn watched_step(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> Result<Step, Error> {
        let record = &records[0];
        let deaths = match progress.deaths {
            Some(deaths) => deaths,
            None => *progress.deaths.insert(self.deaths(record).await?),
        };
        if deaths > 0 && records.len() > 1 {
            return Ok(Step::Split);
        }
        let step = if deaths >= DEATHS_TO_SET_ASIDE {
            let error = format!("the process died {deaths} times while handling this message");
            let step = self
                .give_up(record, progress.row.as_ref(), deaths.unsigned_abs(), &error)
                .await?;
            self.own_mark(record, deaths);
            Ok(step)
        } else {
            let permits = if deaths > 0 {
                self.settings().concurrency as u32
            } else {
                1
            };
            let _permits = self.handlers.acquire_many(permits).await;
            self.mark(record, deaths).await?;
            self.plain_step(records, progress).await
        };
        self.clear_mark(record).await;
        step
    }

    async fn plain_step(
        &self,
        records: &[Arc<Record>],
        progress: &mut Progress,
    ) -> Result<Step, Error> {
        let started = Instant::now();
        let error = match self.judged_attempt(records, progress).await {
            Ok(tally) => return Ok(self.count(&tally)),
            Err(error) => self.excuse_if_blocked(error, started).await,
        };
        let (consumer, record) = (&self.records().name, &records[0]);
        telemetry::failure(consumer, error.kind());
        match self
            .settings()
            .retry
            .after(error.kind(), records.len(), &mut progress.tries)
        {
            Next::Outage => Err(error),
            Next::Split => Ok(Step::Split),
            Next::SetAside => {
                self.give_up(
                    record,
                    progress.row.as_ref(),
                    progress.tries.spent,
                    &error.to_string(),
                )
                .await
            }
            Next::Again(wait) => {
                if error.kind() != ErrorKind::Conflict {
                    let Record {
                        topic,
                        partition,
                        offset,
                        ..
                    } = &**record;
                    let attempt = progress.tries.spent;
                    warn!(%consumer, %topic, partition, offset, attempt, %error, "the handler failed; retrying");
                }
                Ok(Step::Again(wait))
            }
        }
    }

    async fn give_up(
        &self,
        record: &Arc<Record>,
        row: Option<&AsideRow>,
        attempts: u32,
        error: &str,
    ) -> Result<Step, Error> {
        let tally = self.set_aside(record, row, attempts, error).await?;
        if tally.failed > 0 {
            self.announce_set_aside(record, error);
        }
        Ok(self.count(&tally))
    }

    fn count(&self, tally: &Tally) -> Step {
        let counts = [
            ("processed", tally.processed),
            ("duplicate", tally.duplicates - tally.below_floor),
            ("below_floor", tally.below_floor),
            ("held", tally.held),
            ("failed", tally.failed),
            ("in_doubt", tally.in_doubt),
        ];
        for (outcome, count) in counts {
            telemetry::messages(&self.records().name, outcome, count);
        }
        if counts.iter().any(|(_, count)| *count > 0) {
            Step::Done
        } else {
            Step::Gone
        }
    }

    pub(super) fn announce_set_aside(&self, record: &Record, error: &str) {
        let Records {
            name: consumer,
            schema,
            ..
        } = self.records();
        let Record {
            topic,
            partition,
            offset,
            ..
        } = record;
        let command = schema.command(&format!("failed list --consumer {consumer}"));
        error!(%consumer, %topic, partition, offset, %error, "a message is set aside; see `{command}`");
    }

    pub(super) fn report_outage(&self, error: &Error) {
        if error.is_server_change() {
            return self.history_changed.cancel();
        }
        let mut logged = self
            .outage_logged
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if logged.is_none_or(|at| at.elapsed() >= OUTAGE_LOG_INTERVAL) {
            *logged = Some(Instant::now());
            warn!(consumer = %self.records().name, %error, "waiting for an outage to end");
        }
    }

    /// For bookkeeping, in which no handler runs.
    pub(super) async fn transaction<T>(
        &self,
        work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let patience = self.settings().patience();
        self.store().pool.transaction(patience, work).await
    }

    pub(super) async fn handler_transaction<T>(
        &self,
        work: impl AsyncFnOnce(&mut Tx<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (isolation, patience) = (self.records().isolation, self.settings().patience());
        self.store()
            .pool
            .handler_transaction(isolation, Some(patience), work)
            .await
    }

    pub(super) async fn query(
        &self,
        tx: &mut Tx<'_>,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, Error> {
        self.query_on(tx.connection(), sql, params).await
    }

    pub(super) async fn query_on(
        &self,
        connection: Connection<'_>,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, Error> {
        within(
            Some(self.settings().patience()),
            self.records().query(connection, sql, params),
        )
        .await
    }

    pub(super) fn store(&self) -> &Store {
        &self.definition.store
    }

    pub(super) fn records(&self) -> &Records {
        &self.definition.store.records
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.definition.settings
    }

    pub(super) fn server(&self) -> Param<'static> {
        Param::BigInt(self.server)
    }

    pub(super) fn timeout_ms(&self) -> Param<'static> {
        Param::Int(millis(self.settings().handler_timeout).try_into().ok())
    }
}
