-- Running set-aside messages, each key in order.

-- The lanes of these partitions whose oldest message can run. A caller that asks `with_busy` does
-- not trust the clock, and times an at-most-once attempt itself.
create function {schema}.inbox_runnable_lanes(
    consumer_name text, topics text[], partitions integer[], max_lanes bigint, after_lane bytea,
    with_busy boolean default false
) returns setof bytea language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    tally constant {schema}.inbox_tally := {schema}.inbox_tally_up(consumer_name);
begin
    return query
    select lane from {schema}.inbox_lane_ready as ready
    where consumer = consumer_name and generation = tally.generation and lane > after_lane and (
        select state <> 'failed' and (with_busy or busy_until < now())
            and (topic, partition) in (select * from unnest(topics, partitions))
        from {schema}.inbox_set_aside as aside
        where consumer = consumer_name and aside.lane between ready.lane and ready.lane and holds
        order by aside.lane, seq limit 1)
    order by lane limit max_lanes;
end $$;

-- A lane's oldest message unless its handler has failed, and those that simply wait right behind it.
create function {schema}.inbox_oldest_in_lane(
    consumer_name text, of_lane bytea, max_messages bigint, max_bytes bigint, with_busy boolean default false
) returns setof {schema}.inbox_set_aside language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select aside.* from (
        select seq, state, busy_until, row_number() over so_far as place,
            bool_and(state = 'waiting' and busy_until = '-infinity') over so_far as waiting,
            sum(coalesce(length(key), 0) + coalesce(length(payload), 0) + length(headers)) over so_far as bytes
        from (
            select * from {schema}.inbox_set_aside
            where consumer = consumer_name and lane between of_lane and of_lane and holds
            order by lane, seq limit max_messages
        ) as oldest
        window so_far as (order by lane, seq)
    ) as run, lateral (select * from {schema}.inbox_set_aside where seq = run.seq offset 0) as aside
    where case place when 1 then run.state <> 'failed' and (with_busy or run.busy_until < now())
        else waiting and bytes <= max_bytes end
$$;

-- Locks a message if it waits, is its lane's oldest, and nobody else is running it. Skipping a
-- locked row is safe only because the rows behind it fail the test for being oldest.
create function {schema}.inbox_lock_runnable(consumer_name text, of_seq bigint) returns boolean
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
begin
    perform from {schema}.inbox_set_aside as aside
    where consumer = consumer_name and seq = of_seq and state = 'waiting'
        and seq = (
            select seq from {schema}.inbox_set_aside
            where consumer = consumer_name and lane >= aside.lane and holds order by lane, seq limit 1)
    for update skip locked;
    return found;
end $$;

-- Unless the row is this transaction's own, it must still be in doubt under the same token.
create function {schema}.inbox_change_set_aside(
    of_seq bigint, new_state text, holds_lane boolean, attempts_made integer, busy_ms bigint, new_error bytea,
    token bigint, own_row boolean
) returns void language sql set enable_seqscan = off set jit = off as $$
    update {schema}.inbox_set_aside
    set state = new_state, holds = holds_lane, attempts = attempts + attempts_made, attempt_token = token,
        busy_until = coalesce(clock_timestamp() + busy_ms * interval '1 ms', '-infinity'), busy_for_ms = busy_ms,
        failed_at = case new_state when 'waiting' then failed_at else clock_timestamp() end,
        -- Text that the database's encoding lacks must not make setting aside fail.
        error = case getdatabaseencoding() when 'UTF8' then convert_from(new_error, 'UTF8') else encode(new_error, 'escape') end
    where seq = of_seq and (own_row or (state = 'in_doubt' and attempt_token is not distinct from token))
$$;

create function {schema}.inbox_reidentify(of_seq bigint, claimed_as bytea, seen_as bytea, in_window boolean, new_key uuid)
returns void language sql set enable_seqscan = off set jit = off as $$
    update {schema}.inbox_set_aside
    set id = claimed_as, handler_id = nullif(seen_as, claimed_as), windowed = in_window, idempotency_key = new_key
    where seq = of_seq
$$;

-- Deletes the rows of handled messages, and returns how many there were. Retention runs from when
-- a message is handled, however long it was set aside.
create function {schema}.inbox_remove_set_aside(consumer_name text, seqs bigint[], retention_ms bigint) returns bigint
language plpgsql set enable_seqscan = off set jit = off as $$
declare
    ids bytea[];
    reruns boolean[];
begin
    with removed as (
        delete from {schema}.inbox_set_aside where seq = any (seqs) and (seq = seqs[1] or state = 'waiting')
        returning id, rerun
    )
    select array_agg(id), array_agg(rerun is not null) into ids, reruns from removed;
    perform {schema}.inbox_renew(consumer_name, id, now(), retention_ms, was_rerun)
    from (select distinct * from unnest(ids, reruns) order by 1) as each_once (id, was_rerun);
    return coalesce(cardinality(ids), 0);
end $$;
