-- Claiming message ids, and keeping them for their retention.
--
-- The inbox's functions pin their plans, because a plan can be made from the statistics of an empty
-- table and then be cached. With the other methods turned off, each query has one index that can
-- serve it. Where two indexes begin alike, `between x and x` with an `order by` rules one out.

-- Changes with each restart, failover and restore, after which recent commits may be gone. A restore
-- into a running server gives the table a new file.
create function {schema}.inbox_server() returns bigint language sql stable as $$
    select hashtextextended(pg_relation_filepath('{schema}.inbox_offsets'), (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint)
$$;

-- Prepares the current transaction for inbox work. Either argument may be null. Returns true.
create function {schema}.inbox_enter(server bigint, timeout_ms integer) returns boolean
language plpgsql
as $$
declare
    -- Assigning is several times cheaper than PERFORM.
    ignored text;
begin
    if server <> {schema}.inbox_server() then
        raise exception 'Postgres restarted or failed over' using errcode = 'OB001';
    end if;
    -- A hidden row would be a known id, a held key or a pause that nobody sees.
    ignored := {schema}.require_all_rows(
        '{schema}.inbox', '{schema}.inbox_set_aside', '{schema}.inbox_discarded', '{schema}.inbox_identity',
        '{schema}.inbox_offsets', '{schema}.inbox_attempts', '{schema}.inbox_gaps', '{schema}.inbox_consumer',
        '{schema}.inbox_rerun', '{schema}.inbox_rerun_partition', '{schema}.inbox_rerun_claim');
    if current_setting('synchronous_commit') = 'off' then
        ignored := set_config('synchronous_commit', 'on', true);
    end if;
    if timeout_ms is not null then
        -- Frees the locks of a frozen consumer. A running one gives up first.
        ignored := set_config('idle_in_transaction_session_timeout', (timeout_ms + 5000)::text, true);
        if current_setting('statement_timeout')::interval
            not between interval '1 ms' and timeout_ms * interval '1 ms'
        then
            ignored := set_config('statement_timeout', timeout_ms::text, true);
        end if;
    end if;
    return true;
end
$$;

-- Claims messages for a Kafka consumer. For each, in order: 0 duplicate, 1 new, 2 new but held,
-- 3 duplicate with another key, 4 below its window's floor and so taken for a duplicate.
-- `bare_ids` is for `inbox_known_as`, and null if no id is qualified. Only consumers of schema 2
-- leave out `key_hashes`.
create function {schema}.inbox_accept(
    consumer_name text,
    ids bytea[],
    lanes bytea[],
    times bigint[],
    window_ms bigint,
    retention_ms bigint,
    server bigint,
    timeout_ms integer,
    key_hashes integer[] default null,
    bare_ids bytea[] default null
) returns integer[]
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    entered boolean := {schema}.inbox_enter(server, timeout_ms);
    expiry timestamptz := {schema}.clock_now() + retention_ms * interval '1 ms';
    verdicts integer[];
    known_as bytea[];
begin
    if bare_ids is not null then
        known_as := {schema}.inbox_known_as(consumer_name, ids, bare_ids);
    elsif key_hashes is null then
        -- This caller knows only bare ids, and would handle again what was claimed under a qualified one.
        entered := pg_try_advisory_xact_lock_shared(hashtextextended('oncebox ids {schema} ' || consumer_name, 0));
        if not entered or exists (select from {schema}.inbox_identity where consumer = consumer_name and qualifies) then
            raise exception 'a newer instance keeps this consumer''s ids apart by topic and source: upgrade this instance';
        end if;
    end if;

    if window_ms is not null then
        declare
            -- A time is closed once its window has ended by the clock, and open until then.
            max_closed constant integer := 256;
            max_open constant integer := 4096;
            -- Covers a producer in the wrong time zone, yet lets an absurd time expire.
            max_lead_ms constant bigint := 86400000;
            now_ms constant bigint := floor(date_part('epoch', now()) * 1000);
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
                insert into {schema}.inbox (consumer, id, key_hash, expires_at, message_time, accepted_times)
                values (consumer_name, copies.id, key_hashes[copies.places[1]],
                    expiry + interval '1 ms' * least(
                        greatest(copies.first_time::numeric + window_ms - now_ms, 0), window_ms + max_lead_ms),
                    copies.first_time, array_remove(array[copies.first_time], null))
                -- Locks a row that is there already, and leaves it as it is.
                on conflict (consumer, id) do update set below_floor = null where false;
                if found then
                    verdicts[copies.places[1]] := 1;
                    continue when cardinality(copies.places) = 1;
                end if;

                select ctid, coalesce(postponed_from, expires_at) as expires_at, message_time, accepted_times,
                    window_floor, handled_at
                into known from {schema}.inbox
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
                    -- Rows of schema 1 can have a `message_time` that is missing from the list.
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
                        verdicts[i] := 4;
                        dropped := dropped + 1;
                        continue;
                    end if;

                    verdicts[i] := 1;
                    known.handled_at := now();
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
                        expires_at = known.expires_at, postponed_from = null, handled_at = known.handled_at
                    where ctid = known.ctid;
                end if;
            end loop;
            if key_hashes is null then
                -- Consumers of schema 2 know no verdict 4. They get 0, and read its places from this setting.
                perform set_config('oncebox.below_floor', array_positions(verdicts, 4)::text, true);
                verdicts := array_replace(verdicts, 4, 0);
            end if;
        end;
    elsif cardinality(ids) = 1 and (known_as <> ids) is not true then
        insert into {schema}.inbox (consumer, id, expires_at, message_time, key_hash)
        values (consumer_name, ids[1], expiry, times[1], key_hashes[1])
        on conflict do nothing;
        verdicts[1] := found::integer;
    else
        with copies as (
            select *, row_number() over (partition by id order by place) = 1 and (old_id <> id) is not true as is_first
            from unnest(ids, times, key_hashes, known_as) with ordinality as given (id, message_time, key_hash, old_id, place)
        ), claimed as (
            insert into {schema}.inbox (consumer, id, expires_at, message_time, key_hash)
            select consumer_name, id, expiry, message_time, key_hash from copies where is_first
            on conflict do nothing
            returning id
        )
        select array_agg((is_first and id in (select id from claimed))::integer order by place)
        into verdicts from copies;
    end if;
    if 0 = any (verdicts) and window_ms is null then
        verdicts := array(
            select case when verdict = 0 and given.key_hash <> (
                select key_hash from {schema}.inbox
                where consumer = consumer_name and id between given.id and given.id order by id limit 1
            ) then 3 else verdict end
            from unnest(verdicts, ids, key_hashes) with ordinality as given (verdict, id, key_hash, place) order by place);
    end if;

    -- After the claims, with a new snapshot: a claim may have waited for the very transaction
    -- that set an earlier message of the lane aside.
    -- An old snapshot keeps the dead rows of all that were handled, so only these lanes are read.
    -- A batch can be spared that by one look at all lanes, as long as the table is small.
    if cardinality(ids) = 1 then
        if verdicts[1] = 1 and exists (
            select from {schema}.inbox_set_aside where consumer = consumer_name and lane = lanes[1] and holds)
        then
            verdicts[1] := 2;
        end if;
    elsif pg_relation_size('{schema}.inbox_set_aside') > 65536
        or exists (select from {schema}.inbox_set_aside where consumer = consumer_name and holds)
    then
        -- One snapshot for all: were a hold to end between two looks, a later message of the lane
        -- would pass an earlier one.
        verdicts := array(
            select case when verdict = 1 and exists (
                select from {schema}.inbox_set_aside as aside
                where consumer = consumer_name and aside.lane = given.lane and holds offset 0
            ) then 2 else verdict end
            from unnest(verdicts, lanes) with ordinality as given (verdict, lane, place) order by place);
    end if;
    return verdicts;
end
$$;

-- The result that is stored for a request, if its id is still there.
create function {schema}.inbox_response(consumer_name text, message_id bytea)
returns table (request_hash bytea, response bytea) language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select request_hash, response from {schema}.inbox
    where consumer = consumer_name and id between message_id and message_id order by id limit 1
$$;

-- Starts an id's retention again. It lasts as long as it did at `since`, and at least `retention_ms`.
-- `was_rerun` is null unless a handler has just run.
create function {schema}.inbox_renew(
    consumer_name text, message_id bytea, since timestamptz, retention_ms bigint, was_rerun boolean default null
) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    locked tid;
begin
    select ctid into locked from {schema}.inbox
    where consumer = consumer_name and id between message_id and message_id order by id limit 1 for update;
    -- In milliseconds, since the length of a day depends on the session's time zone.
    update {schema}.inbox set postponed_from = null, expires_at = {schema}.clock_now() + interval '1 ms'
            * greatest(date_part('epoch', coalesce(postponed_from, expires_at) - since) * 1000, retention_ms),
        handled_at = case when not was_rerun then now() else handled_at end,
        was_set_aside = case when not was_rerun then true else was_set_aside end,
        rerun_at = case when was_rerun then now() else rerun_at end
    where ctid = locked;
end $$;
