//! The table `outbox_published`, which has the kept events, and `outbox_replay`.

use oncebox_core::headers::ORIGINAL_TIME;

use super::traced::Traced;
use crate::progress::STEP;

/// The events that parameters 1 to 4 select.
const SELECTED: &str = "from {schema}.outbox_published
    where ($1 is null or topic = $1) and ($2 is null or key = $2)
        and ($3 is null or published_at >= $3) and ($4 is null or published_at < $4)";

/// An audit would otherwise take a replayed copy for the original.
pub(crate) const NOTE_REPLAY: &str = "
    insert into {schema}.outbox_replay (topic, key, since, until, last_number) values ($1, $2, $3, $4, $5)";

pub(crate) const LAST: &str = "select coalesce(max(number), 0) from {schema}.outbox_published";

/// Where the page after number `$1` ends, at `$2` at most. It goes by number alone, so that
/// no statement's cost depends on how rare the topic is.
pub(crate) const PAGE_END: &str = "
    select max(number) from (
        select number from {schema}.outbox_published where number > $1 and number <= $2 order by number limit 5000
    ) as page";

/// The events of the topic `$1` between the numbers `$2` and `$3`.
pub(crate) const PAGE: &str = "
    select number, id, headers, key, partition, payload is null as tombstone, staged_at, record_time, published_at, (
        select count(*) from {schema}.outbox_replay as replay
        where kept.number <= last_number
            and (replay.topic is null or replay.topic = kept.topic) and (replay.key is null or replay.key = kept.key)
            and (since is null or published_at >= since) and (until is null or published_at < until)) as replays
    from {schema}.outbox_published as kept where topic = $1 and number > $2 and number <= $3 order by number";

pub(crate) const TRACED: Traced = Traced {
    step: "'published' as state, published_at as at, null as error, null as detail, staged_at as time",
    from: "(select * from {schema}.outbox_published where published_at >= $7) as kept",
    newest_first: "number desc",
};

/// Counts the selected events of each topic.
pub(crate) fn survey() -> String {
    format!(
        "select topic, count(*), max(number) as last_number {SELECTED} group by topic order by topic"
    )
}

/// Stages the next selected events after number `$5`, up to number `$6`.
///
/// An event's time of staging goes into a header, since in `record_time` it would count as chosen.
/// That header goes first, because a copy of a record has its own already.
pub(crate) fn replay_step() -> String {
    format!(
        "with chunk as (select * {SELECTED} and number > $5 and number <= $6 order by number limit {STEP}),
        staged as (
            insert into {{schema}}.outbox (id, record_time, partition, replayed, topic, key, headers, payload)
            select id, record_time, partition, true, topic, key, case when record_time is null
                then int4send(length(name)) || name || int4send(length(ms)) || ms || coalesce(headers, '')
                else headers end, payload
            from chunk, convert_to('{ORIGINAL_TIME}', 'UTF8') name,
                convert_to(round(date_part('epoch', date_trunc('milliseconds', staged_at)) * 1000)::bigint::text, 'UTF8') ms
            order by number)
        select max(number) as last_number, count(*) from chunk"
    )
}
