//! The table `operator_history`, for the actions that a program takes through an `Inbox`.

use oncebox_core::Params;
use serde_json::Value;

use super::handle::Store;
use crate::error::Error;

const BEGIN: &str = "select {schema}.history_begin(null, $2, $1, $3, $4)";
const FINISH: &str = "select from {schema}.history_count($1, $2, true)";

/// Records an action, runs it, and records the count that it returns.
pub(crate) async fn record(
    store: &Store,
    action: &str,
    selection: &Value,
    reason: Option<&str>,
    work: impl Future<Output = Result<u64, Error>>,
) -> Result<u64, Error> {
    let (selection, reason) = (selection.to_string(), reason.map(|r| r.replace('\0', "")));
    let params: Params = &[&store.consumer(), &action, &selection, &reason.as_deref()];
    let entry: uuid::Uuid = store.statement(BEGIN, params).await?.remove(0).get(0)?;
    let count = work.await?;
    let params: Params = &[&entry, &count.cast_signed()];
    // The action has succeeded, and its entry then shows as unfinished.
    let _ = store.statement(FINISH, params).await;
    Ok(count)
}
