//! The tables `outbox_held_event` and `outbox_held_topic`, and `outbox_discarded`.

use super::traced::Traced;

pub(crate) const HELD: &str = "
    select 'held_topic' as state, null::uuid as id, topic, null::bytea as key, held_at as at, error,
        null as reason, 0 as place
    from {schema}.outbox_held_topic
    union all
    select 'held', id, topic, key, held_at, error, null, seq from {schema}.outbox_held_event";

/// It has the columns of [`HELD`].
pub(crate) const DISCARDED: &str = "
    select 'discarded' as state, id, topic, key, discarded_at as at, error, reason, -number as place
    from {schema}.outbox_discarded";

/// The held or discarded event with the id `$1`.
pub(crate) const SHOW: &str = "
    select 'held' as state, h.id, h.topic, h.key, held_at as at, error, null as reason, staged_at, partition, headers, payload
    from {schema}.outbox_held_event h join {schema}.outbox using (seq) where h.id = $1
    union all
    select 'discarded', id, topic, key, discarded_at, error, reason || ' (' || discarded_by || ')',
        staged_at, partition, headers, payload
    from {schema}.outbox_discarded where id = $1";

/// What waits behind the held event with the id `$1`. The outbox has no index on keys,
/// so this looks at the next 100,000 events only.
pub(crate) const BEHIND: &str = "
    with held as (select seq, topic, key from {schema}.outbox_held_event where id = $1 and key is not null limit 1),
    next as (
        select seq, id, staged_at, topic = (select topic from held) and key = (select key from held) as waits
        from {schema}.outbox where seq > (select seq from held) order by seq limit 100000)
    select count(*) filter (where waits), count(*) < 100000 as complete,
        (array_agg(convert_to(id::text, 'UTF8') order by seq) filter (where waits))[:20] as ids,
        (array_agg(staged_at order by seq) filter (where waits))[:20] as times
    from next";

/// Each topic's held keys. An event without a key holds only itself.
pub(crate) const COUNT_KEYS: &str = "
    select topic, count(distinct (key, case when key is null then seq end)) from {schema}.outbox_held_event group by 1";

pub(crate) const TRACED: Traced = Traced {
    step: "'discarded' as state, discarded_at as at, error, reason || ' (' || discarded_by || ')' as detail, staged_at as time",
    from: "{schema}.outbox_discarded",
    newest_first: "number desc",
};

pub(crate) const END: &str =
    "select * from {schema}.outbox_end_counted_holds($1, $2, $3, $4, $5, $6, $7, $8)";
