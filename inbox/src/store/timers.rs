//! Which kinds of timer each message has set, so that a rerun sets none of them again.

use oncebox_driver::Param;

use super::handle::SessionStore;
use crate::{error::Error, message::Message, transaction::Tx};

const BEGIN_RERUN: &str = "select timers from {schema}.inbox_begin_rerun($1, $2) order by place";

const NOTE: &str = "select from {schema}.inbox_note_timers($1, $2, $3)";

/// Puts the timers of later messages out of the transaction's reach. Returns what each message has
/// set, where that is known.
pub(crate) async fn begin_rerun(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    messages: &[Message],
) -> Result<Vec<Option<Vec<i32>>>, Error> {
    let ids: Vec<_> = messages.iter().map(Message::stored_id).collect();
    let ids: Vec<_> = ids.iter().map(|id| Some(&**id)).collect();
    let params = [store.consumer(), Param::ByteStrings(&ids)];
    let rows = store.query(tx, BEGIN_RERUN, &params).await?;
    rows.iter().map(|row| Ok(row.get(0)?)).collect()
}

/// `timers` has places in `messages`, each with a kind.
pub(crate) async fn note(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    messages: &[Message],
    timers: &[(usize, i32)],
) -> Result<(), Error> {
    if timers.is_empty() {
        return Ok(());
    }
    let of_timer = |&(place, kind): &(usize, i32)| (messages[place].stored_id(), Some(kind));
    let (ids, kinds): (Vec<_>, Vec<_>) = timers.iter().map(of_timer).unzip();
    let ids: Vec<_> = ids.iter().map(|id| Some(&**id)).collect();
    let params = [
        store.consumer(),
        Param::ByteStrings(&ids),
        Param::Ints(&kinds),
    ];
    store.query(tx, NOTE, &params).await.map(drop)
}
