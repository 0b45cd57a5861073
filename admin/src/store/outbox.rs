//! The table `outbox`: the pending events.

use super::traced::Traced;

/// Where the live events and due timers begin. `$1` is the last result on this connection, if any.
pub(crate) const FRONTS: &str =
    "select to_json(fronts)::text from {schema}.outbox_fronts($1::json, false) fronts";

/// Each topic's backlog. It counts the oldest 100,000 rows, and judges the rest by about 2,000 pages.
/// `$1` is null or the [`FRONTS`].
pub(crate) const BY_TOPIC: &str = "
    with head as materialized (
        select seq, topic, staged_at from {schema}.outbox
        where seq >= coalesce(($1::json ->> 'first_seq')::bigint, 0) order by seq limit 100000),
    sampling as (
        select least(100, 100.0 * 2000 * current_setting('block_size')::integer
            / greatest(pg_relation_size('{schema}.outbox'), 1))::real as percent
    ), seen as (
        select topic, staged_at, 1::float8 as weight from head
        union all
        select topic, staged_at, 100 / (select percent from sampling)
        from {schema}.outbox tablesample system ((select percent from sampling))
        where (select count(*) from head) = 100000 and seq > (select max(seq) from head)
    ), by_topic as (
        select topic, sum(weight)::bigint as events, max(weight) > 1 as estimated, min(staged_at) as oldest
        from seen group by topic
    )
    select topic, coalesce(events, 0) as events, coalesce(estimated, false) as estimated,
        date_part('epoch', now() - oldest) as oldest_seconds, error
    from by_topic full join {schema}.outbox_held_topic using (topic)
    order by 2 desc, topic";

/// The events of the topic in `$1`.
pub(crate) const OF_TOPIC: &str = "
    select array_agg(seq) as seqs, null::timestamptz[] as times, array_agg(id) as ids
    from (select seq, id from {schema}.outbox where topic = $1 order by seq) as waiting";

pub(crate) const TRAFFIC: &str = "
    select pg_stat_get_tuples_inserted(outbox) as entered, pg_stat_get_tuples_deleted(outbox) as departed
    from cast('{schema}.outbox' as regclass) as outbox";

pub(crate) const TRACED: Traced = Traced {
    step: "case when hold.error is not null then 'held' when topic_error is not null then 'held_topic' else 'pending' end as state,
        staged_at as at, coalesce(hold.error, topic_error) as error,
        case when hold.held_seq < event.seq then 'behind ' || hold.held_id
            when hold.error is null and topic_error is not null then 'with its whole topic' end as detail, staged_at as time",
    from: "{schema}.outbox as event
        left join lateral (
            select seq as held_seq, id as held_id, error from {schema}.outbox_held_event as held
            where held.seq = event.seq or held.topic collate \"C\" = event.topic and held.seq < event.seq
                and substr(held.key, 1, 1024) = substr(event.key, 1, 1024) and held.key = event.key
            order by held.seq = event.seq desc, held.seq limit 1) as hold on true
        left join (select topic, error as topic_error from {schema}.outbox_held_topic) as topics using (topic)",
    newest_first: "seq desc",
};
