//! One round of pruning, which goes through SQL functions alone.

use oncebox_core::{Params, Witness};
use serde::Serialize;

use super::runner::Runner;
use crate::telemetry;

/// Small enough that a claim which meets a row being deleted waits only milliseconds.
const BATCH_ROWS: i64 = 2000;

/// Deletes the crash marks that nobody came back for.
const PRUNE_ATTEMPTS: &str = "select from {schema}.inbox_prune_attempts($1)";

const BEGIN: &str = "select from {schema}.inbox_begin_pruning($1, $2)";

/// Ids expire by the clock of the partition that is furthest behind. Whatever the group may still
/// deliver was written after that time, so its earlier copies are still within their retention.
const HORIZON: &str = "
    select (date_part('epoch', least(now(), min(caught_up_at))) * 1000)::bigint as until_ms,
        (array_agg(topic order by caught_up_at) filter (where caught_up_at < now() - interval '1 hour'))[1] as held_back_by
    from {schema}.inbox_offsets_of($1) where not forgotten";

/// Deletes some ids that expired between two times. `next_ms` is where to go on, if there may be more.
const PRUNE_IDS: &str = "select ids, next_ms from {schema}.inbox_prune($1, $2, $3, $4)";

/// Where the next round begins: at the first id that is left, and a minute back for late commits.
const NEXT_START: &str =
    "select greatest(least({schema}.inbox_first_expiry($1, $2), $3 - 60000), 0)";

/// After so many rounds, one begins at the very start. It finds what a restore has brought back.
const ROUNDS_IN_A_PASS: u32 = 120;

/// How far a pruner has come, so that it does not walk the dead rows that an old snapshot keeps.
#[derive(Debug, Default)]
pub struct Place {
    from_ms: i64,
    rounds: u32,
}

/// What pruning did for one consumer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pruned {
    /// How many ids were forgotten.
    pub ids: u64,
    /// A topic that the consumer has not caught up with for over an hour. No further ids expire
    /// until it has, or until `forget_topic` is called for it.
    pub held_back_by: Option<String>,
}

/// Forgets a consumer's expired ids in batches.
pub async fn prune<R: Runner>(
    runner: &R,
    consumer: &str,
    witness: &Witness,
    place: &mut Place,
) -> Result<Pruned, R::Error> {
    let went_back = look_at_clock(runner, witness).await?;
    if went_back || place.rounds == ROUNDS_IN_A_PASS {
        *place = Place::default();
    }
    if place.rounds == 0 {
        runner.rows(PRUNE_ATTEMPTS, &[&consumer]).await?;
    }
    runner.rows(BEGIN, &[&consumer, &went_back]).await?;
    let horizon = runner.row(HORIZON, &[&consumer]).await?;
    let until_ms: Option<i64> = horizon.named("until_ms")?;
    let (mut ids, mut next_ms) = (0, Some(place.from_ms));
    while let Some(from_ms) = next_ms {
        let params: Params = &[&consumer, &from_ms, &until_ms, &BATCH_ROWS];
        let batch = runner.row(PRUNE_IDS, params).await?;
        let count = batch.named::<i64>("ids")?.unsigned_abs();
        (ids, next_ms) = (ids + count, batch.named("next_ms")?);
        telemetry::pruned(consumer, count);
    }
    let params: Params = &[&consumer, &place.from_ms, &until_ms];
    place.from_ms = runner.value(NEXT_START, params).await?;
    place.rounds += 1;
    let held_back_by = horizon.named("held_back_by")?;
    Ok(Pruned { ids, held_back_by })
}

/// Returns whether Postgres's clock has gone back since anyone last looked.
async fn look_at_clock<R: Runner>(runner: &R, witness: &Witness) -> Result<bool, R::Error> {
    let [now, seen, since] = witness.testimony();
    let answer = runner.row(Witness::LOOK, &[&now, &seen, &since]).await?;
    let skipped_ms = answer.get(1)?;
    witness.note(answer.get(0)?, skipped_ms);
    Ok(skipped_ms < 0)
}
