//! The database's clock, which a test can move ahead.
//!
//! The kit puts its own `now()` and its relatives before Postgres's on the search path. So oncebox's
//! SQL and the service's own run unchanged, and all see the same time.

use std::time::{Duration, SystemTime};

use tokio_postgres::{Client, types::Type};

use crate::error::{Error, Result};

/// A sequence holds the lead in microseconds, since every transaction sees its change at once.
const INSTALL: &str = "
    create schema oncebox_test_clock;
    create sequence oncebox_test_clock.lead minvalue 0 start 0;
    grant usage on schema oncebox_test_clock to public;
    grant select on oncebox_test_clock.lead to public;
    do $$
    declare
        clock text;
        path text := current_setting('search_path') || ', oncebox_test_clock, pg_catalog';
    begin
        foreach clock in array array['now', 'transaction_timestamp', 'statement_timestamp', 'clock_timestamp'] loop
            execute format(
                'create function oncebox_test_clock.%s() returns timestamptz language sql %s as %L',
                clock, case clock when 'clock_timestamp' then 'volatile' else 'stable' end,
                format('select pg_catalog.%s() + last_value * interval ''1 us'' from oncebox_test_clock.lead', clock));
        end loop;
        execute format('alter role current_user in database %I set search_path = %s', current_database(), path);
        perform set_config('search_path', path, false);
    end $$";
/// Far from the end of Postgres's timestamps, and of a timer's.
const LONGEST_LEAD: Duration = Duration::from_secs(1000 * 365 * 86_400);

#[derive(Default)]
pub(crate) struct Clock {
    /// How far it is ahead of the real time.
    pub(crate) lead: Duration,
}

impl Clock {
    pub(crate) async fn install(client: &Client) -> Result<Self> {
        client.batch_execute(INSTALL).await?;
        Ok(Self::default())
    }

    pub(crate) fn now(&self) -> SystemTime {
        SystemTime::now() + self.lead
    }

    /// The lead after `more`.
    pub(crate) fn lead_after(&self, more: Duration) -> Result<Duration> {
        let lead = self
            .lead
            .checked_add(more)
            .filter(|lead| *lead <= LONGEST_LEAD);
        lead.ok_or_else(|| Error::new("the clock can be advanced by 1,000 years at most"))
    }

    pub(crate) async fn set_lead(&mut self, client: &Client, lead: Duration) -> Result<()> {
        let micros = lead.as_nanos().div_ceil(1000) as i64;
        client
            .query_typed(
                "select setval('oncebox_test_clock.lead', $1)",
                &[(&micros, Type::INT8)],
            )
            .await?;
        self.lead = lead;
        Ok(())
    }
}
