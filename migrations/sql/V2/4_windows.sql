
-- Windows ---------------------------------------------------------------------------------------

-- These are null on a row that was written without a window, or by release 1.
alter table {schema}.inbox
    -- The times of the accepted copies, ascending. `message_time` is the greatest.
    add column accepted_times bigint[],
    -- Before this time, the list is incomplete, so a copy is taken for a duplicate.
    add column window_floor bigint,
    -- How many copies were dropped for that reason alone.
    add column below_floor bigint;

-- The functions from here on pin their plans, because a plan can be made from the statistics of an
-- empty table and then be cached. With the other methods turned off, each query has one index that
-- can serve it. Where two indexes begin alike, `between x and x` with an `order by` rules one out.

-- Claims messages for a Kafka consumer. For each, in order: 0 duplicate, 1 new, 2 new but held.
--
-- Release 1 takes any other verdict for "held". So the places of the duplicates that lie below a
-- window's floor are left in the setting `oncebox.below_floor`, until the transaction ends.
create or replace function {schema}.inbox_accept(
    consumer_name text,
    ids bytea[],
    lanes bytea[],
    times bigint[],
    window_ms bigint,
    retention_ms bigint,
    server bigint,
    timeout_ms integer
) returns integer[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    entered boolean := {schema}.inbox_enter(server, timeout_ms);
    expiry timestamptz := now() + retention_ms * interval '1 ms';
    verdicts integer[];
    held boolean[];
begin
    if window_ms is not null then
        declare
            -- A time is closed once its window has ended by the clock, and open until then.
            max_closed constant integer := 256;
            max_open constant integer := 4096;
            -- Covers a producer in the wrong time zone, yet lets an absurd time expire.
            max_lead_ms constant bigint := 86400000;
            now_ms constant bigint := floor(date_part('epoch', now()) * 1000);
            too_old integer[] := '{}';
            copies record;
            known record;
            accepted bigint[];
            floor_ms bigint;
            changed boolean;
            dropped integer;
            copy_time bigint;
            earlier integer;
            closed integer;
            i integer;
        begin
            verdicts := array_fill(0, array[cardinality(ids)]);
            -- In the order of the ids, so that two batches cannot deadlock.
            for copies in
                select id, array_agg(place::integer order by place) as places,
                    (array_agg(message_time order by place))[1] as first_time
                from unnest(ids, times) with ordinality as given (id, message_time, place)
                group by id order by id
            loop
                -- Retention begins when the copy's window ends. Numeric, since a time may be any bigint.
                insert into {schema}.inbox (consumer, id, expires_at, message_time, accepted_times)
                values (consumer_name, copies.id,
                    expiry + interval '1 ms' * least(
                        greatest(copies.first_time::numeric + window_ms - now_ms, 0), window_ms + max_lead_ms),
                    copies.first_time, array_remove(array[copies.first_time], null))
                -- Locks a row that is there already, and leaves it as it is.
                on conflict (consumer, id) do update set below_floor = null where false;
                if found then
                    verdicts[copies.places[1]] := 1;
                    continue when cardinality(copies.places) = 1;
                end if;

                select ctid, expires_at, message_time, accepted_times, window_floor into known
                from {schema}.inbox
                where consumer = consumer_name and id between copies.id and copies.id order by id limit 1;
                -- An id that was claimed without a time has no window that could end.
                continue when known.message_time is null;
                accepted := known.accepted_times;
                floor_ms := known.window_floor;
                changed := accepted is null;
                dropped := 0;
                if accepted is null then
                    -- Only the last accepted time is known. If that lies ahead, the moment at which
                    -- it was accepted stands in for it.
                    accepted := array[known.message_time];
                    floor_ms := case when known.message_time <= now_ms then known.message_time
                        else least(now_ms, floor(date_part('epoch', known.expires_at) * 1000) - retention_ms) end;
                elsif known.message_time > accepted[cardinality(accepted)] then
                    -- A call of release 1's function was under way during the migration.
                    accepted := accepted || known.message_time;
                end if;

                foreach i in array copies.places loop
                    copy_time := times[i];
                    continue when copy_time is null;
                    earlier := width_bucket(copy_time, accepted);
                    continue when copy_time::numeric - accepted[earlier] < window_ms
                        or accepted[earlier + 1]::numeric - copy_time < window_ms;
                    changed := true;
                    if copy_time < floor_ms then
                        too_old := too_old || i;
                        dropped := dropped + 1;
                        continue;
                    end if;

                    verdicts[i] := 1;
                    accepted := accepted[:earlier] || copy_time || accepted[earlier + 1:];
                    known.expires_at := greatest(known.expires_at, expiry + interval '1 ms' * least(
                        greatest(copy_time::numeric + window_ms - now_ms, 0), window_ms + max_lead_ms));
                    -- Open times have room of their own, so they neither push out closed ones nor
                    -- raise the floor past the present.
                    closed := width_bucket(now_ms - window_ms, accepted);
                    if cardinality(accepted) - closed > max_open then
                        accepted := accepted[:closed + max_open - 1] || accepted[cardinality(accepted)];
                    end if;
                    if closed > max_closed then
                        floor_ms := greatest(floor_ms, accepted[closed - max_closed] + window_ms);
                        accepted := accepted[closed - max_closed + 1:];
                    end if;
                end loop;

                if changed then
                    update {schema}.inbox
                    set accepted_times = accepted, message_time = accepted[cardinality(accepted)],
                        window_floor = floor_ms, below_floor = nullif(coalesce(below_floor, 0) + dropped, 0),
                        expires_at = known.expires_at
                    where ctid = known.ctid;
                end if;
            end loop;
            entered := set_config('oncebox.below_floor', too_old::text, true) is not null;
        end;
    elsif cardinality(ids) = 1 then
        insert into {schema}.inbox (consumer, id, expires_at, message_time)
        values (consumer_name, ids[1], expiry, times[1])
        on conflict do nothing;
        verdicts[1] := found::integer;
    else
        with copies as (
            select *, row_number() over (partition by id order by place) = 1 as is_first
            from unnest(ids, times) with ordinality as given (id, message_time, place)
        ), claimed as (
            insert into {schema}.inbox (consumer, id, expires_at, message_time)
            select consumer_name, id, expiry, message_time from copies where is_first
            on conflict do nothing
            returning id
        )
        select array_agg((is_first and id in (select id from claimed))::integer order by place)
        into verdicts from copies;
    end if;

    -- After the claims, with a new snapshot: a claim may have waited for the very transaction
    -- that set an earlier message of the lane aside.
    if exists (select from {schema}.inbox_set_aside where consumer = consumer_name and holds) then
        -- One snapshot for all: were a hold to end between two looks, a later message of the lane
        -- would pass an earlier one.
        held := array(
            select exists (
                select from {schema}.inbox_set_aside as aside
                where consumer = consumer_name and aside.lane = given.lane and holds offset 0)
            from unnest(lanes) with ordinality as given (lane, place) order by place);
        for i in 1 .. cardinality(ids) loop
            if verdicts[i] = 1 and held[i] then
                verdicts[i] := 2;
            end if;
        end loop;
    end if;
    return verdicts;
end
$$;


-- The inbox's other hot statements, with pinned plans -------------------------------------------

-- The result that is stored for a request, if its id is still there.
create function {schema}.inbox_response(consumer_name text, message_id bytea)
returns table (request_hash bytea, response bytea) language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select request_hash, response from {schema}.inbox
    where consumer = consumer_name and id between message_id and message_id order by id limit 1
$$;

-- Starts an id's retention again. It lasts as long as it did at `since`, and at least `retention_ms`.
create function {schema}.inbox_renew(consumer_name text, message_id bytea, since timestamptz, retention_ms bigint)
returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    locked tid;
begin
    select ctid into locked from {schema}.inbox
    where consumer = consumer_name and id between message_id and message_id order by id limit 1 for update;
    update {schema}.inbox set expires_at = now() + greatest(expires_at - since, retention_ms * interval '1 ms')
    where ctid = locked;
end $$;

-- Deletes some ids that expired between the two times. `next_ms` is where the next call can begin,
-- which skips index entries that vacuum has yet to remove.
create function {schema}.inbox_prune(
    consumer_name text, from_ms bigint, until_ms bigint, max_ids bigint, out ids bigint, out next_ms bigint
) language sql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    with deleted as (
        delete from {schema}.inbox where ctid = any (array(
            select ctid from {schema}.inbox as record
            where consumer = consumer_name
                and expires_at >= to_timestamp(from_ms / 1000.0) and expires_at < to_timestamp(until_ms / 1000.0)
                -- `offset 0` keeps this a probe for each row.
                and not exists (
                    select from {schema}.inbox_set_aside as aside
                    where aside.id = record.id and aside.consumer = consumer_name offset 0)
            order by expires_at limit max_ids
            for update skip locked))
        returning expires_at
    )
    select count(*), floor(date_part('epoch', max(expires_at)) * 1000)::bigint - 1 from deleted
$$;

-- The lanes of these partitions whose oldest message can run. It jumps from lane to lane in the
-- index, so the cost does not grow with the messages that wait.
create function {schema}.inbox_runnable_lanes(
    consumer_name text, topics text[], partitions integer[], max_lanes bigint, after_lane bytea
) returns setof bytea language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    with recursive oldest as (
        (select lane, state, busy_until, topic, partition from {schema}.inbox_set_aside
         where consumer = consumer_name and holds and lane > after_lane order by lane, seq limit 1)
        union all
        select following.* from oldest, lateral (
            select lane, state, busy_until, topic, partition from {schema}.inbox_set_aside
            where consumer = consumer_name and holds and lane > oldest.lane order by lane, seq limit 1
        ) as following
    )
    select lane from oldest
    where state <> 'failed' and busy_until < now()
        -- Without `is true` this could become a join, which would walk all lanes and lose their order.
        and ((topic, partition) in (select * from unnest(topics, partitions))) is true
    limit max_lanes
$$;

-- A lane's oldest message unless it needs an operator, and those that simply wait right behind it.
create function {schema}.inbox_oldest_in_lane(consumer_name text, of_lane bytea, max_messages bigint, max_bytes bigint)
returns setof {schema}.inbox_set_aside language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select aside.* from (
        select seq, state, busy_until, row_number() over so_far as place,
            bool_and(state = 'waiting' and busy_until < now()) over so_far as waiting,
            sum(coalesce(length(key), 0) + coalesce(length(payload), 0) + length(headers)) over so_far as bytes
        from (
            select * from {schema}.inbox_set_aside
            where consumer = consumer_name and lane between of_lane and of_lane and holds
            order by lane, seq limit max_messages
        ) as oldest
        window so_far as (order by lane, seq)
    ) as run, lateral (select * from {schema}.inbox_set_aside where seq = run.seq offset 0) as aside
    where case place when 1 then run.state <> 'failed' and run.busy_until < now() else waiting and bytes <= max_bytes end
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
        busy_until = coalesce(clock_timestamp() + busy_ms * interval '1 ms', '-infinity'),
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
begin
    with removed as (
        delete from {schema}.inbox_set_aside where seq = any (seqs) and (seq = seqs[1] or state = 'waiting') returning id
    )
    select array_agg(id) into ids from removed;
    perform {schema}.inbox_renew(consumer_name, id, now(), retention_ms)
    from (select distinct unnest(ids) order by 1) as each_once (id);
    return coalesce(cardinality(ids), 0);
end $$;

create function {schema}.inbox_offsets_of(consumer_name text) returns setof {schema}.inbox_offsets
language sql stable set enable_seqscan = off set jit = off as $$
    select * from {schema}.inbox_offsets where consumer = consumer_name
$$;

-- Notes the progress of partitions, and returns the place of each that it has noted.
create function {schema}.inbox_advance(
    consumer_name text, topics text[], partitions integer[], topic_ids uuid[], next_offsets bigint[],
    noted_before bigint[], caught_up_ms_ago bigint[], leaving boolean, server bigint
) returns setof integer language plpgsql set enable_seqscan = off set jit = off as $$
declare
    given record;
begin
    perform {schema}.inbox_enter(server, 10000);
    for given in
        select * from unnest(topics, partitions, topic_ids, next_offsets, noted_before, caught_up_ms_ago)
            with ordinality as each_one (topic, partition, topic_id, next_offset, noted, ms_ago, place)
    loop
        update {schema}.inbox_offsets
        set next_offset = case when given.next_offset < given.noted then given.next_offset
                else greatest(next_offset, given.next_offset) end,
            starts = case when leaving then 0 when given.next_offset > next_offset then 1 else starts end,
            caught_up_at = greatest(caught_up_at, now() - given.ms_ago * interval '1 ms')
        where (consumer, topic, partition) = (consumer_name, given.topic, given.partition)
            and coalesce(topic_id, given.topic_id) = given.topic_id and next_offset >= given.noted;
        if found then
            return next given.place;
        end if;
    end loop;
end $$;

create function {schema}.inbox_unfinished(
    consumer_name text, of_topic text, of_partition integer, of_offset bigint, of_topic_id uuid
) returns setof integer language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return query
    select unfinished from {schema}.inbox_attempts
    where (consumer, topic, partition, kafka_offset) = (consumer_name, of_topic, of_partition, of_offset)
        and coalesce(topic_id, of_topic_id) = of_topic_id;
end $$;

create function {schema}.inbox_clear_attempt(
    consumer_name text, of_topic text, of_partition integer, of_offset bigint, of_topic_id uuid, at_most integer
) returns void language plpgsql set enable_seqscan = off set jit = off as $$
begin
    delete from {schema}.inbox_attempts
    where (consumer, topic, partition, kafka_offset) = (consumer_name, of_topic, of_partition, of_offset)
        and coalesce(topic_id, of_topic_id) = of_topic_id and unfinished <= at_most;
end $$;

create function {schema}.inbox_prune_attempts(consumer_name text) returns void
language sql set enable_seqscan = off set jit = off as $$
    delete from {schema}.inbox_attempts where consumer = consumer_name and began_at < now() - interval '7 days'
$$;

select {schema}.grant_like(
    'execute on function {schema}.inbox_response, {schema}.inbox_runnable_lanes, {schema}.inbox_oldest_in_lane,
        {schema}.inbox_lock_runnable, {schema}.inbox_change_set_aside, {schema}.inbox_reidentify,
        {schema}.inbox_remove_set_aside, {schema}.inbox_advance, {schema}.inbox_unfinished, {schema}.inbox_clear_attempt',
    '{schema}.inbox', 'insert');
select {schema}.grant_like(
    'execute on function {schema}.inbox_renew, {schema}.inbox_prune, {schema}.inbox_prune_attempts, {schema}.inbox_offsets_of',
    '{schema}.inbox', 'update');


-- Audits ----------------------------------------------------------------------------------------

-- One row for each `oncebox replay`, with its filter. A replayed record looks like its original, but
-- lies elsewhere in the topic, so an audit must not conclude anything from its place.
create table {schema}.outbox_replay (
    number bigint generated always as identity primary key,
    replayed_at timestamptz not null default now(),
    -- The last `outbox_published.number` that it covered.
    last_number bigint not null,
    topic text,
    key bytea,
    since timestamptz,
    until timestamptz
);
select {schema}.grant_like('select on {schema}.outbox_replay', '{schema}.outbox_published', 'select');
select {schema}.grant_like('insert on {schema}.outbox_replay', '{schema}.outbox_discarded', 'insert');

-- An operator may read every table.
select {schema}.grant_like('select on {schema}.sequence_canary', '{schema}.outbox_discarded', 'select');
