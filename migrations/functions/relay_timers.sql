-- Firing timers.

-- Lists the first 100 due timers. Its result, as JSON, is the `hint` for the next call.
--
-- The hint lets a look skip dead rows. It says: of the timers that `snapshot` could see, none is left
-- up to (`until_due_at`, `until_seq`) but those listed. So any other below that place belongs to a
-- transaction that has finished since. A locked timer stays on the list, and holds nothing back.
--
-- It is stable so that all of it runs on the caller's snapshot. `seqs` is null if it could not look.
create function {schema}.relay_find_due_timers(
    hint json, out due_ats timestamptz[], out seqs bigint[], out until_due_at timestamptz, out until_seq bigint,
    out snapshot pg_snapshot, out server timestamptz
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
set lock_timeout = '50ms'
as $$
declare
    most constant integer := 100;
    -- After this many transactions, one plain scan is cheaper than a probe for each.
    max_probes constant bigint := 200000;
    -- Earlier than the snapshot, so a timer that was committed before its time is always seen.
    due_by constant timestamptz := statement_timestamp();
    seen pg_snapshot := hint ->> 'snapshot';
    seen_xmax bigint := pg_snapshot_xmax(seen)::text::bigint;
    now_xmax bigint;
begin
    snapshot := pg_current_snapshot();
    now_xmax := pg_snapshot_xmax(snapshot)::text::bigint;
    -- After a failover, timers that had fired can be back.
    server := pg_postmaster_start_time();
    if server = (hint ->> 'server')::timestamptz and now_xmax - seen_xmax between 0 and max_probes then
        select * into due_ats, seqs, until_due_at, until_seq
        from json_to_record(hint) as h (due_ats timestamptz[], seqs bigint[], until_due_at timestamptz, until_seq bigint);
    else
        seen := null; seen_xmax := null; until_due_at := '-infinity'; until_seq := 0;
    end if;

    with finished as (
        select xid from (
            select pg_snapshot_xip(seen) union all select generate_series(seen_xmax, now_xmax - 1)::text::xid8
        ) unfinished (xid)
        where pg_visible_in_snapshot(xid, snapshot)
    ), candidate as (
        select t.* from unnest(due_ats, seqs) as listed (due_at, seq), lateral (
            select due_at, seq from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq) limit 1) t
        union all
        select t.* from finished, lateral (
            select due_at, seq from {schema}.outbox_timer where xid between finished.xid and finished.xid and xid > '0'
            order by xid, due_at, seq limit most) t
        union all
        (select due_at, seq from {schema}.outbox_timer where (due_at, seq) > (until_due_at, until_seq) and due_at <= due_by
        order by due_at, seq limit most)
    )
    select coalesce(array_agg(due_at order by due_at, seq), '{}'), coalesce(array_agg(seq order by due_at, seq), '{}')
    into due_ats, seqs
    from (select distinct due_at, seq from candidate where due_at <= due_by order by due_at, seq limit most) first;

    until_due_at := coalesce(due_ats[most], due_by);
    until_seq := coalesce(seqs[most], 9223372036854775807);
exception when lock_not_available then
    -- As during `vacuum full`. The claim that this look rides on must go on.
    seqs := null;
end $$;

-- The hint would hide a timer that somebody has moved by hand, and that kept its `xid`.
create function {schema}.outbox_timer_moved() returns trigger language plpgsql as $$
begin
    new.xid := pg_current_xact_id();
    return new;
end $$;

drop trigger if exists moved on {schema}.outbox_timer;
create trigger moved before update of due_at on {schema}.outbox_timer
for each row when (new.xid = old.xid) execute function {schema}.outbox_timer_moved();

-- Moves due timers to the outbox, in order, and passes over those that are locked. `more` says that a
-- limit was reached, `last_seq` is the outbox's, and `late` is how many seconds the first one waited.
--
-- The caller's own clock says that it is no later than `latest`. If ours is ahead of that, a timer
-- waits for the caller's, unless it was set while ours was ahead already.
create function {schema}.relay_fire_timers(
    hint json, max_events integer, max_bytes bigint, latest timestamptz default 'infinity',
    out next_hint json, out fired integer, out bytes bigint, out more boolean, out last_seq bigint,
    out late double precision
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
-- The relay's fetches wait behind this call.
set work_mem = '32MB' set lock_timeout = '200ms'
as $$
begin
    -- Two of these at once would reorder a key.
    if not pg_try_advisory_xact_lock(hashtextextended('oncebox timers', '{schema}.outbox_timer'::regclass::oid::bigint)) then
        next_hint := hint; fired := 0; bytes := 0; more := false;
        return;
    end if;
    perform {schema}.relay_commit_durably();
    -- One statement, so that it fires nothing from a transaction that the look did not see. A timer
    -- that is replaced meanwhile gets locked here, but its new row is not visible to the delete.
    with look as materialized (
        select * from {schema}.relay_find_due_timers(hint)
    ), locked as materialized (
        select due.*, sum(size) over (rows between unbounded preceding and 1 preceding) as bytes_before
        from (
            select t.* from look, unnest(look.due_ats, look.seqs) as listed (due_at, seq), lateral (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                    and (due_at <= latest or scheduled_at > latest)
                for update skip locked) t
            union all
            select * from (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from {schema}.outbox_timer
                where (due_at, seq) > ((select until_due_at from look), (select until_seq from look))
                    and due_at <= statement_timestamp() and (due_at <= latest or scheduled_at > latest)
                order by due_at, seq limit max_events for update skip locked) t
            limit max_events
        ) due (address, last_locker, due_at, seq, size)
    ), passed_lockers as (
        -- A transaction that ends during the scan frees its later timers, after its earlier ones were
        -- passed over. They all wait for the next call, and so keep their order. What we locked has our `xmax`.
        select t.xmax from look, (
            select due_at, seq from locked where last_locker <> '0' order by due_at desc, seq desc limit 1
        ) last, lateral (
            select t.* from unnest(look.due_ats, look.seqs) as listed (due_at, seq), lateral (
                select xmax from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq) limit 1) t
            where (listed.due_at, listed.seq) < (last.due_at, last.seq)
            union all
            select xmax from {schema}.outbox_timer
            where (due_at, seq) > (look.until_due_at, look.until_seq) and (due_at, seq) < (last.due_at, last.seq)
        ) t
    ), taken as (
        delete from {schema}.outbox_timer where ctid = any (array(
            select address from locked
            where coalesce(bytes_before, 0) < max_bytes
                and (last_locker = '0' or last_locker not in (select xmax from passed_lockers))))
        returning *
    ), staged as (
        insert into {schema}.outbox (id, partition, topic, key, headers, payload)
        select id, partition, topic, key, headers, payload from taken order by due_at, seq
        returning seq
    )
    select (select to_json(look) from look), count(*),
        coalesce(sum(coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)), 0),
        (select count(*) = max_events or coalesce(max(bytes_before), 0) >= max_bytes from locked),
        (select max(seq) from staged), date_part('epoch', statement_timestamp() - min(greatest(due_at, scheduled_at)))
    into next_hint, fired, bytes, more, last_seq, late
    from taken;
end $$;

-- For how many seconds the first due timers have waited to be fired. One that was just scheduled in
-- the past comes first, and must not hide the others.
create function {schema}.outbox_timer_overdue(first_due_at timestamptz default '-infinity') returns double precision
language sql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
    select date_part('epoch', statement_timestamp() - min(greatest(due_at, scheduled_at))) from (
        select * from {schema}.outbox_timer where due_at between first_due_at and statement_timestamp()
        order by due_at, seq limit 1000) first
$$;

-- Fires these timers now, for an operator. It passes over those that are locked, as the relay does.
create function {schema}.outbox_fire_timers_now(due_ats timestamptz[], seqs bigint[]) returns bigint
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    fired bigint;
begin
    perform {schema}.relay_commit_durably();
    perform pg_advisory_xact_lock(hashtextextended('oncebox timers', '{schema}.outbox_timer'::regclass::oid::bigint));
    with taken as (
        delete from {schema}.outbox_timer where ctid = any (array(
            select t.ctid from unnest(due_ats, seqs) as listed (due_at, seq), lateral (
                select ctid from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                for update skip locked) t))
        returning *
    )
    insert into {schema}.outbox (id, partition, topic, key, headers, payload)
    select id, partition, topic, key, headers, payload from taken order by due_at, seq;
    get diagnostics fired = row_count;
    return fired;
end $$;
