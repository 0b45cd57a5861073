//! The steps of an audit.

use super::{compare::Comparison, judge::judge, kept, report::AuditReport, scan::scan};
use crate::{
    database::Database,
    error::Result,
    kafka::{Kafka, on_own_thread},
    progress::Progress,
};

pub(crate) async fn run(
    database: &Database,
    kafka: Kafka,
    topic: &str,
    progress: impl FnMut(Progress) + Send + 'static,
) -> Result<AuditReport> {
    // Read before the topic's end, so that all these events lie before that end.
    let last_kept = kept::last_number(database).await?;
    let name = topic.to_owned();
    let (scanned, mut report) = on_own_thread(move || scan(&kafka, &name, progress)).await??;
    let mut comparison = Comparison::new(scanned);
    let compare = |event| comparison.add(event, &mut report);
    kept::for_each(database, topic, last_kept, compare).await?;
    judge(&comparison, &mut report);
    Ok(report)
}
