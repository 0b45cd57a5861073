-- Gauges and pruning.

-- The owner's, since reading a sequence takes a right that other roles lack.
create function {schema}.outbox_next_seq() returns bigint
language sql security definer set search_path = pg_catalog, pg_temp as $$
    select last_value + is_called::integer from {schema}.outbox_seq_seq
$$;

-- Where the live rows begin: those of the outbox, the timers that are due and, if asked, the kept events.
-- Whoever looks at intervals starts there, and so need not pass over the dead rows each time.
--
-- Its result, as JSON, is the `hint` for the next call. A row that has since come to lie before a front
-- belongs to a transaction that `snapshot` could not see. Kept events are committed in their order.
-- Rows that are copied in bring their own numbers and transaction ids, so a hint lasts for five minutes
-- from the full look that it `began` with. It is stable so that all of it runs on one snapshot.
create function {schema}.outbox_fronts(
    hint json, of_kept boolean, out first_seq bigint, out first_due_at timestamptz, out first_number bigint,
    out snapshot pg_snapshot, out place text, out began timestamptz
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    seen constant pg_snapshot := hint ->> 'snapshot';
begin
    snapshot := pg_current_snapshot();
    -- A failover or a restore can bring rows back, and so can a change of policy. A replica's snapshots
    -- do not list the open transactions.
    select case when not (pg_is_in_recovery() or bool_or(row_security_active(one))) then concat_ws(' ',
        (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint, current_database(), sum(pg_relation_filenode(one)::bigint))
    end into place
    from unnest(array['{schema}.outbox', '{schema}.outbox_timer', case when of_kept then '{schema}.outbox_published' end]::regclass[]) one;

    began := hint ->> 'began';
    if place = hint ->> 'place' and pg_snapshot_xmax(seen) <= pg_snapshot_xmax(snapshot)
        and statement_timestamp() - began between '0' and '5 min'
    then
        first_seq := hint ->> 'first_seq'; first_due_at := hint ->> 'first_due_at'; first_number := hint ->> 'first_number';
        select
            least(first_seq, min((select min(seq) from (
                select seq from {schema}.outbox where xid between first and last and seq < first_seq order by xid, seq) late))),
            least(first_due_at, min((select min(due_at) from (
                select due_at from {schema}.outbox_timer where xid between first and last and xid > '0' and due_at < first_due_at
                order by xid, due_at, seq) late)))
        into first_seq, first_due_at
        from (
            select xid, xid from pg_snapshot_xip(seen) xid
            union all
            select pg_snapshot_xmax(seen), pg_snapshot_xmax(snapshot)
        ) unseen (first, last);
    else
        first_seq := 0; first_due_at := '-infinity'; first_number := 0; began := statement_timestamp();
    end if;

    first_seq := coalesce(
        (select seq from {schema}.outbox where seq >= first_seq order by seq limit 1), {schema}.outbox_next_seq());
    first_due_at := coalesce((
        select due_at from {schema}.outbox_timer where due_at between first_due_at and statement_timestamp()
        order by due_at, seq limit 1), statement_timestamp());
    if of_kept then
        first_number := coalesce(
            (select number from {schema}.outbox_published where number >= first_number order by number limit 1), first_number);
    end if;
end $$;

-- The age in seconds of the oldest pending event, for the relay's gauge.
create function {schema}.relay_oldest_pending(first_seq bigint default 0) returns double precision language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select date_part('epoch', now() - staged_at) from {schema}.outbox where seq >= first_seq order by seq limit 1
$$;

-- Deletes kept events that are older than `period`, and returns the number after which to go on. It
-- looks at the first `most` rows after `after_number` only, so it needs no index on the time.
create function {schema}.relay_prune(period interval, after_number bigint, most integer) returns bigint language sql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    with oldest as materialized (
        select ctid as address, number, published_at from {schema}.outbox_published
        where number > after_number order by number limit most
    ), gone as (
        delete from {schema}.outbox_published where ctid = any (array(
            select address from oldest
            where case when published_at < (select {schema}.clock_witnessed() - period)
                then {schema}.clock_lived_ms(published_at) + date_part('epoch', period) * 1000
                    < (select {schema}.clock_lived_ms({schema}.clock_witnessed())) end))
        returning number)
    -- What was published while the clock was ahead must not keep the rest.
    select greatest((select max(number) from gone), (select max(number) from oldest where published_at > now() + interval '1 min'))
$$;
