//! Who paused the relay or a consumer, and why.

use std::time::SystemTime;

use oncebox_inbox::store::history;

use crate::{database::Database, error::Result};

/// Who, and the reason.
pub(crate) async fn read(
    database: &Database,
    consumer: Option<&str>,
    paused_at: Option<SystemTime>,
) -> Result<(Option<String>, Option<String>)> {
    if let Some(at) = paused_at
        && let Some(row) = history::pause(database, consumer, at).await?
    {
        return Ok((row.named("who")?, row.named("reason")?));
    }
    Ok((None, None))
}

pub(crate) fn describe(by: &Option<String>, reason: &Option<String>) -> Option<String> {
    let by = by.as_ref()?;
    Some(match reason {
        Some(reason) => format!("paused by {by}: {reason}"),
        None => format!("paused by {by}"),
    })
}
