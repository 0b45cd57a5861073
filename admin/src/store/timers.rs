//! The table `outbox_timer`.

use super::traced::Traced;

/// Counting more would slow `status` down.
pub(crate) const MOST_COUNTED: i64 = 100_000;

/// A relay that keeps up fires a timer long before this.
const IS_OVERDUE: &str =
    "due_at < now() - interval '5 s' and scheduled_at < now() - interval '5 s'";

/// All but the contents.
fn columns() -> String {
    format!(
        "seq, id, name, topic, key, due_at, date_part('epoch', due_at - now()) as due_in_seconds, scheduled_at, {IS_OVERDUE} as overdue"
    )
}

/// Takes due times and `seq`s, and returns how many it deleted. It waits for no lock, so it cannot
/// make a deadlock that aborts the application's transaction.
pub(crate) const CANCEL: &str = "
    with cancelled as (
        delete from {schema}.outbox_timer where ctid = any (array(
            select t.ctid from unnest($1, $2) as listed (due_at, seq), lateral (
                select ctid from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                for update skip locked) t))
        returning 1)
    select count(*) from cancelled";

/// It takes and returns the same as [`CANCEL`].
pub(crate) const FIRE: &str = "select {schema}.outbox_fire_timers_now($1, $2)";

pub(crate) const TRACED: Traced = Traced {
    step: "'scheduled' as state, due_at as at, null as error, 'as ' || name as detail, due_at as time",
    from: "{schema}.outbox_timer",
    newest_first: "due_at desc, seq desc",
};

/// Takes a topic, a key, the start of a name, and whether to list only the overdue.
pub(crate) fn list(page: &str) -> String {
    format!(
        "select {} from {{schema}}.outbox_timer
        where ($1 is null or topic = $1) and ($2 is null or key = $2) and ($3 is null or starts_with(name, $3))
            and (not $4 or {IS_OVERDUE})
        order by due_at, seq {page}", columns()
    )
}

/// The due times and `seq`s of all in that list.
pub(crate) fn marks() -> String {
    format!(
        "select array_agg(seq) as seqs, array_agg(due_at) as times, null::uuid[] as ids from ({}) as listed",
        list("")
    )
}

/// The timers with the due times in `$1` and the `seq`s in `$2`.
pub(crate) fn marked() -> String {
    format!(
        "select {} from {{schema}}.outbox_timer join unnest($1, $2) as listed (due_at, seq) using (due_at, seq)
        order by due_at, seq", columns()
    )
}

/// The timers whose `column` is in `$1`, with their payloads and headers if `$2` is true.
pub(crate) fn find_by(column: &str) -> String {
    format!(
        "select {}, partition, case when $2 then headers end as headers, case when $2 then payload end as payload
        from {{schema}}.outbox_timer where {column} = any ($1)", columns()
    )
}

/// `$1` is null or the [`FRONTS`](super::outbox::FRONTS).
pub(crate) fn summary() -> String {
    let live = "from {schema}.outbox_timer
        where due_at >= coalesce(($1::json ->> 'first_due_at')::timestamptz, '-infinity')";
    format!(
        "select (select count(*) from (select {live} order by due_at, seq limit {MOST_COUNTED}) counted) as counted,
            (select reltuples::bigint from pg_class where oid = '{{schema}}.outbox_timer'::regclass) as estimate,
            count(*) as overdue, date_part('epoch', now() - min(greatest(due_at, scheduled_at))) as overdue_seconds
        from (
            select due_at, scheduled_at {live} and {IS_OVERDUE}
            order by due_at, seq limit {MOST_COUNTED}
        ) overdue"
    )
}
