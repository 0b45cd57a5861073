//! Moves due timers to the outbox.

use std::time::{Duration, SystemTime};

use oncebox_core::Params;

use super::connection::Store;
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
            &request.hint.0,
            &(request.max_events as i32),
            &(request.max_bytes as i64),
            &(SystemTime::now() + CLOCK_TOLERANCE),
        ];
        let row = self.query_whole(FIRE, params).await?;
        Ok(Fired {
            hint: TimerHint(row.get(0)?),
            events: row.get::<i32>(1)? as u32,
            bytes: row.get::<i64>(2)? as u64,
            more: row.get(3)?,
            last_seq: row.get(4)?,
            late_seconds: row.get(5)?,
            clock_is_ahead: row.get(6)?,
        })
    }
}
