//! The tenants' applications. Each key counts up, and its last number commits with its events.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout_at};

use crate::system::Tenant;

pub(crate) const TIMER_KEY: &str = "timer";

/// Two writers, so that commits come out of order. A third of the tenants are busy, a third trickle,
/// and a third fall idle between their events.
pub(crate) async fn write(tenant: &Tenant, place: usize, end: Instant) {
    let longest_pause = [300, 4000, 60_000][place % 3];
    let keep_writing = async || {
        while timeout_at(end, write_until_failure(tenant, longest_pause))
            .await
            .is_ok()
        {
            sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::join!(keep_writing(), keep_writing());
}

async fn write_until_failure(tenant: &Tenant, longest_pause: u64) -> Result<()> {
    let (client, topic) = (tenant.database.connect().await?, &tenant.topic);
    loop {
        let (key, events) = (
            fastrand::u8(..8),
            if fastrand::u16(..1500) == 0 {
                12_000
            } else {
                fastrand::u32(1..6)
            },
        );
        let work = match fastrand::u8(..8) {
            0 => format!(
                "with timer as (insert into timers values (gen_random_uuid()) returning name)
                select oncebox.schedule('{topic}', '{TIMER_KEY}', name, now() + random() * interval '20 s') from timer"
            ),
            _ => format!(
                "with counter as (
                    insert into counters values ('{key}', {events})
                    on conflict (key) do update set last = counters.last + {events} returning last)
                select count(oncebox.stage('{topic}', '{key}', n::text)) from counter, generate_series(last - {events} + 1, last) n"
            ),
        };
        client.batch_execute(&format!("begin; {work}")).await?;
        if fastrand::u8(..10) == 0 {
            sleep(Duration::from_millis(fastrand::u64(..2500))).await;
        }
        client
            .batch_execute(if fastrand::u8(..10) == 0 {
                "rollback"
            } else {
                "commit"
            })
            .await?;
        sleep(Duration::from_millis(fastrand::u64(..longest_pause))).await;
    }
}
