-- Claiming, fetching and settling batches.
--
-- A queue's statistics are nearly always wrong. With those of an empty table, the planner will read
-- all of an index whose second column is `seq` to find a range of `seq`. So each statement here asks
-- for the order that only the right index gives, with sorting turned off, and writes "=" as a range
-- so that the order still counts. Rows are then deleted by their address.

-- Records the next events of a track as a batch. The function's name stays, since relays of schema 2 call it.
-- The events are those of `lane_topics` or, unless `only_these`, of all others.
-- The stamp is replaced exactly when `examined` > 0.
--
-- The hint says: every row below `hint_next` that `hint_snapshot` could see has been examined. So
-- an unexamined row below it belongs to a transaction that has finished since.
create function {schema}.relay_claim_lane(
    old_stamp uuid, new_stamp uuid, new_token uuid, new_marker_name text, unsettled uuid[],
    hint_next bigint, hint_snapshot text, last_seq bigint,
    max_examined integer, max_events integer, max_bytes bigint, lane_topics text[], only_these boolean,
    out stamp_matched boolean, out examined integer, out events integer, out cut_short boolean,
    out next_seq bigint, out snapshot text, out first_seq bigint
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    -- After this many transactions, one plain scan is cheaper than a probe for each.
    max_probes constant bigint := 200000;
    -- A list up to this long is searched faster than the table.
    few_topics constant integer := 32;
    -- Each row is looked up in a table of holds that is larger than this. Finding out whether it holds
    -- anything would pass over its dead rows at each poll.
    small_table constant bigint := 65536;
    seen pg_snapshot := hint_snapshot::pg_snapshot;
    seen_xmax bigint := pg_snapshot_xmax(seen)::text::bigint;
    paused boolean;
    held_topics text[];
    many_held_topics boolean := pg_relation_size('{schema}.outbox_held_topic') > small_table;
    any_held_events boolean := pg_relation_size('{schema}.outbox_held_event') > small_table;
    has_lanes boolean := cardinality(lane_topics) > 0;
    in_flight bigint[];
    in_flight_end bigint := 0;
    new_bounds bigint[];
begin
    examined := 0; events := 0; cut_short := false; next_seq := hint_next; snapshot := hint_snapshot;
    select l.paused_at is not null,
        array(select topic from {schema}.outbox_held_topic where not many_held_topics order by topic limit few_topics + 1),
        any_held_events or (select seq from {schema}.outbox_held_event order by seq limit 1) is not null
    into paused, held_topics, any_held_events
    from {schema}.relay_lease l where l.stamp = old_stamp;
    stamp_matched := found;
    if not stamp_matched or paused then
        return;
    end if;
    if pg_snapshot_xmax(pg_current_snapshot())::text::bigint - seen_xmax not between 0 and max_probes then
        hint_next := 0; seen := null; seen_xmax := null;
    end if;
    many_held_topics := many_held_topics or cardinality(held_topics) > few_topics;
    if many_held_topics or cardinality(held_topics) = 0 then
        held_topics := null;
    end if;
    if cardinality(unsettled) > 0 then
        in_flight := array(
            select unnest(bounds) from {schema}.relay_batch where token = any (unsettled) order by 1);
        in_flight_end := in_flight[cardinality(in_flight)];
    end if;

    with finished as (
        select xid from (
            select pg_snapshot_xip(seen)
            union all
            select generate_series(seen_xmax, pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1)::text::xid8
        ) unfinished (xid)
        where pg_visible_in_snapshot(xid, pg_current_snapshot())
    ), candidate as (
        -- `size` is null for a row that is passed over. Looking into an array variable copies it for
        -- each row, which the slice in a subquery prevents.
        select o.seq, case
            when has_lanes and (o.topic in (select unnest(lane_topics))) <> only_these then null
            when o.seq < in_flight_end and width_bucket(o.seq, (select in_flight[:])) % 2 = 1 then null
            when o.topic = any (held_topics) then null
            when many_held_topics and (select true from {schema}.outbox_held_topic t where t.topic = o.topic) then null
            when any_held_events and (select case
                when o.key is null then (
                    select true from {schema}.outbox_held_event h where h.seq between o.seq and o.seq order by h.seq)
                else (
                    select true from (
                        -- Apart from the test of `seq`, which could tempt the planner to the primary key.
                        select * from {schema}.outbox_held_event
                        where topic collate "C" = o.topic and substr(key, 1, 1024) = substr(o.key, 1, 1024) offset 0
                    ) h where h.key = o.key and h.seq <= o.seq limit 1)
            end) then null
            else coalesce(length(o.key), 0) + coalesce(length(o.headers), 0) + coalesce(length(o.payload), 0)
        end as size
        from {schema}.outbox o
        where o.seq <= last_seq and o.seq >= (
            select least(hint_next, min(lowest.seq))
            from finished f, lateral (
                select seq from {schema}.outbox where xid between f.xid and f.xid order by xid, seq limit 1
            ) lowest)
        order by o.seq
        limit max_examined
    ), counted as (
        select seq, size, count(size) over so_far as n, sum(size) over so_far as bytes
        from candidate
        window so_far as (order by seq rows unbounded preceding)
    ), run as (
        -- Consecutive picked rows share `seq - n`. Rows beyond the limits form the null group.
        select case when n <= 1 or (n <= max_events and bytes <= max_bytes) then seq - n end as id,
            count(*) as rows, count(size) as picked, min(seq) filter (where size is not null) as first, max(seq) as last
        from counted
        group by 1
    )
    select
        coalesce(sum(rows) filter (where id is not null), 0),
        coalesce(sum(picked) filter (where id is not null), 0),
        coalesce(bool_or(id is null), false),
        -- The new snapshot may see rows between `last_seq` and the hint, which were not examined.
        coalesce(max(last) filter (where id is not null), least(hint_next - 1, last_seq)) + 1,
        pg_current_snapshot()::text,
        array(
            select unnest(array[first, last + 1]) from run where id is not null and picked > 0 order by 1)
    into examined, events, cut_short, next_seq, snapshot, new_bounds
    from run;

    -- Also when all rows were passed over: the hint moves, and a failover could take those rows back.
    if examined > 0 then
        stamp_matched := {schema}.relay_restamp(old_stamp, new_stamp);
    end if;
    if stamp_matched and events > 0 then
        insert into {schema}.relay_batch (token, marker_name, bounds) values (new_token, new_marker_name, new_bounds);
        first_seq := new_bounds[1];
    end if;
end $$;

-- A recorded batch's events, in order. Only the first has `waited`, the seconds since it was staged, and
-- `clock`. `is_chosen` says whether the user chose `record_time`.
create function {schema}.relay_fetch(batch_token uuid)
returns table (
    seq bigint, id uuid, record_time timestamptz, "partition" integer, topic text, key bytea, headers bytea,
    payload bytea, waited double precision, is_chosen boolean, clock timestamptz
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
set work_mem = '32MB'
set enable_sort = off as $$
declare
    runs bigint[] := (select bounds from {schema}.relay_batch where token = batch_token);
begin
    return query
    select o.seq, o.id, coalesce(o.record_time, o.staged_at), o.partition, o.topic, o.key, o.headers, o.payload,
        case when o.seq = runs[1] then date_part('epoch', clock_timestamp() - o.staged_at) end,
        o.record_time is not null, case when o.seq = runs[1] then clock_timestamp() end
    from generate_series(1, cardinality(runs), 2) i, lateral (
        select * from {schema}.outbox r where r.seq >= runs[i] and r.seq < runs[i + 1] order by r.seq
    ) o;
end $$;

-- Deletes the events of the `published` batches, and the records of those and the `abandoned` ones.
create function {schema}.relay_settle(
    old_stamp uuid, new_stamp uuid, published uuid[], abandoned uuid[], keep boolean
) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    batch_token uuid;
    runs bigint[];
begin
    if not {schema}.relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    foreach batch_token in array published loop
        delete from {schema}.relay_batch where token = batch_token returning bounds into runs;
        perform {schema}.relay_delete_runs(runs, keep);
    end loop;
    if cardinality(abandoned) > 0 then
        delete from {schema}.relay_batch where token = any (abandoned);
    end if;
    return true;
end $$;

-- Deletes the first `max_events` of a published batch, and takes them off its record. With the last
-- of them it deletes the record.
create function {schema}.relay_settle_part(
    old_stamp uuid, new_stamp uuid, batch_token uuid, max_events integer, keep boolean,
    out stamp_matched boolean, out finished boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
declare
    runs bigint[];
    room bigint := max_events;
    i integer := 1;
begin
    stamp_matched := {schema}.relay_restamp(old_stamp, new_stamp);
    if not stamp_matched then
        return;
    end if;
    select bounds into runs from {schema}.relay_batch where token = batch_token;
    -- On to the first run that does not fit.
    while runs[i + 1] - runs[i] <= room loop
        room := room - (runs[i + 1] - runs[i]);
        i := i + 2;
    end loop;
    finished := runs[i] is null;
    if finished then
        delete from {schema}.relay_batch where token = batch_token;
    else
        update {schema}.relay_batch set bounds = (runs[i] + room) || runs[i + 1:] where token = batch_token;
        runs := runs[:i] || (runs[i] + room);
    end if;
    perform {schema}.relay_delete_runs(runs, keep);
end $$;

-- Deletes the events in these runs of `seq`, each given as its first and one past its last.
create function {schema}.relay_delete_runs(runs bigint[], keep boolean) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    addresses tid[];
    deleted bigint;
begin
    if keep then
        insert into {schema}.outbox_published (staged_at, record_time, id, partition, topic, key, headers, payload)
        select staged_at, record_time, id, partition, topic, key, headers, payload
        from generate_series(1, cardinality(runs), 2) i, lateral (
            select * from {schema}.outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o
        where replayed is not true;
    end if;
    addresses := array(
        select o.ctid from generate_series(1, cardinality(runs), 2) i, lateral (
            select ctid from {schema}.outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o);
    delete from {schema}.outbox where ctid = any (addresses);
    -- Without their batch's record, the rows that stayed would be sent again.
    get diagnostics deleted = row_count;
    if deleted < cardinality(addresses) then
        perform {schema}.require_all_rows('{schema}.outbox');
        raise object_not_in_prerequisite_state using message = format(
            'only %s of %s published events could be deleted: remove the trigger or rule on %s that keeps them',
            deleted, cardinality(addresses), '{schema}.outbox'::regclass);
    end if;
end $$;
