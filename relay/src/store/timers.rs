//! Moves due timers to the outbox.

use std::time::{Duration, SystemTime};

use tokio_postgres::types::Type;

use super::connection::{Params, Store, column};
use crate::error::Error;

const FIRE: &str =
    "select next_hint::text, fired, bytes, more, last_seq, late, statement_timestamp() > $4
    from {schema}.relay_fire_timers($1::json, $2, $3, $4)";
/// How far Postgres's clock may be ahead of ours before timers wait. A firing cannot be taken back.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

/// Where the next look for due timers may start. Only the SQL functions read it.
#[derive(Clone, Default)]
pub(crate) struct TimerHint(pub(super) Option<String>);

/// What a look for due timers found.
pub(crate) enum TimerLook {
    NoneDue(TimerHint),
    SomeDue(TimerHint),
    TableLocked,
}

pub(crate) struct FireRequest {
    pub(crate) hint: TimerHint,
    pub(crate) max_events: u32,
    pub(crate) max_bytes: u64,
}

pub(crate) struct Fired {
    pub(crate) hint: TimerHint,
    pub(crate) events: u32,
    pub(crate) bytes: u64,
    /// Whether a limit may have left due timers behind.
    pub(crate) more: bool,
    /// The last event's place in the outbox.
    pub(crate) last_seq: Option<i64>,
    /// How long the first timer had been due.
    pub(crate) late_seconds: Option<f64>,
    /// Whether timers wait for our clock.
    pub(crate) clock_is_ahead: bool,
}

impl Store {
    /// It needs no stamp: it is atomic, and to the outbox it is one more writer.
    pub(crate) async fn fire_timers(&self, request: FireRequest) -> Result<Fired, Error> {
        let params: Params = &[
            (&request.hint.0, Type::TEXT),
            (&(request.max_events as i32), Type::INT4),
            (&(request.max_bytes as i64), Type::INT8),
            (&(SystemTime::now() + CLOCK_TOLERANCE), Type::TIMESTAMPTZ),
        ];
        let row = self.query_whole(FIRE, params).await?;
        Ok(Fired {
            hint: TimerHint(column(&row, 0)?),
            events: column::<i32>(&row, 1)? as u32,
            bytes: column::<i64>(&row, 2)? as u64,
            more: column(&row, 3)?,
            last_seq: column(&row, 4)?,
            late_seconds: column(&row, 5)?,
            clock_is_ahead: column(&row, 6)?,
        })
    }
}
