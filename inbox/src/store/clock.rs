//! The look at Postgres's clock that comes before pruning.

use oncebox_core::Witness;

use super::handle::Store;
use crate::error::Error;

/// Returns whether the clock has gone back since anyone last looked.
pub(crate) async fn look(store: &Store) -> Result<bool, Error> {
    let [now, seen, since] = store.witness.testimony();
    let answer = store
        .statement(Witness::LOOK, &[&now, &seen, &since])
        .await?
        .remove(0);
    let skipped_ms = answer.get(1)?;
    store.witness.note(answer.get(0)?, skipped_ms);
    Ok(skipped_ms < 0)
}
