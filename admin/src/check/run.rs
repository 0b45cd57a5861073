//! The order of the checks.

use oncebox_migrations::Access;

use super::{
    grants, kafka,
    options::CheckOptions,
    postgres,
    report::{CheckReport, Verdict},
    row_security,
};
use crate::{
    error::Result,
    kafka::{Kafka, on_own_thread},
    pool::Pool,
    status::{self, RelayStatus},
};

pub(crate) async fn run(
    pool: &Pool,
    kafka: Result<Kafka>,
    mut options: CheckOptions,
) -> Result<CheckReport> {
    let mut report = CheckReport::default();
    let mut relay = None;
    if let Some(database) = report.require("connection", pool.connect_unchecked().await) {
        let reached = format!("Postgres at {}", pool.target());
        report.add(Verdict::Ok, "connection", reached);
        postgres::check_server(&database, &mut report).await;
        if postgres::check_schema(&database, &mut report).await {
            for &job in &options.access {
                grants::check(&database, job, options.role.as_deref(), &mut report).await;
            }
            row_security::check(&database, options.role.as_deref(), &mut report).await;
            postgres::check_sequences(&database, &mut report).await;
            // What this role may not read, the grants check has named.
            relay = RelayStatus::read(&database).await.ok();
            postgres::check_timers(&database, &mut report).await;
            let pending = status::pending(&database, None).await.into_iter().flatten();
            options.topics.extend(pending.map(|pending| pending.topic));
        }
    }
    if (options.kafka || options.access.contains(&Access::Relay))
        && let Some(kafka) = report.require("kafka", kafka)
    {
        if let Some(relay) = relay {
            // It is also run before the first relay starts.
            let is_amiss = relay.problem.is_some() || relay.paused_seconds.is_some();
            if let Some(why) = relay.hindrance().filter(|_| is_amiss) {
                let status = pool.schema().command("status");
                report.add(
                    Verdict::Warn,
                    "relay",
                    format_args!("{why}: see `{status}`"),
                );
            }
            options.relay_name = options.relay_name.or(relay.default_name);
        }
        options.topics.sort();
        options.topics.dedup();
        let found = on_own_thread(move || kafka::check(&kafka, &options)).await?;
        report.checks.extend(found.checks);
    }
    Ok(report)
}
