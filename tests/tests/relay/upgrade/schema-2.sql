--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: oncebox; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA oncebox;


--
-- Name: cancel(text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.cancel(name text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    loop
        delete from "oncebox".outbox_timer t where t.name = cancel.name collate "C";
        if found then
            return true;
        end if;
        -- Another transaction can have cancelled the timer and set a new one, while the delete waited.
        if not exists (select from "oncebox".outbox_find_timer(name)) then
            return false;
        end if;
    end loop;
end $$;


--
-- Name: claim(text, anycompatible, interval); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.claim(consumer text, id anycompatible, retention interval DEFAULT '7 days'::interval) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    id_bytes bytea := case
        when pg_typeof(id) = 'bytea'::regtype then id::text::bytea
        else convert_to(id::text, 'UTF8')
    end;
    problem text := case
        when (octet_length(consumer) between 1 and 200 and consumer !~ '[\x01-\x1f\x7f]') is not true
        then 'a consumer''s name must be 1 to 200 bytes, without control characters'
        when coalesce(length(id_bytes), 0) = 0
        then 'the message id is null or empty, which would make all such messages duplicates of the first'
        when (retention >= interval '1 ms') is not true
        then 'the retention must be at least 1 ms: leave it out for 7 days'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = problem;
    elsif length(id_bytes) > 64 then
        id_bytes := substr(id_bytes, 1, 33) || sha256(id_bytes);
    end if;
    perform "oncebox".inbox_enter(null, null);
    insert into "oncebox".inbox (consumer, id, expires_at)
    values (claim.consumer, id_bytes, now() + least(retention, interval '1000 years'))
    on conflict do nothing;
    return found;
end $$;


--
-- Name: encode_headers(jsonb); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.encode_headers(headers jsonb) RETURNS bytea
    LANGUAGE plpgsql STABLE STRICT
    AS $$
declare
    encoded bytea := '';
    pair jsonb;
    field bytea;
begin
    if jsonb_typeof(headers) = 'object' then
        headers := (select coalesce(jsonb_agg(jsonb_build_array(key, value)), '[]') from jsonb_each(headers));
    elsif jsonb_typeof(headers) = 'null' then
        return null;
    elsif jsonb_typeof(headers) <> 'array' then
        headers := '[null]';
    end if;
    for pair in select jsonb_array_elements(headers) loop
        if jsonb_typeof(pair -> 0) is distinct from 'string' or pair -> 1 is null or pair -> 2 is not null then
            raise invalid_parameter_value using message =
                'headers must be a JSON object, or an array of [name, value] pairs';
        elsif pair ->> 0 = 'id' then
            raise invalid_parameter_value using message =
                'the header "id" carries the event''s id: set it with the argument id';
        end if;
        foreach field in array array[convert_to(pair ->> 0, 'UTF8'), convert_to(pair ->> 1, 'UTF8')] loop
            encoded := encoded || int4send(coalesce(length(field), -1)) || coalesce(field, '');
        end loop;
    end loop;
    return nullif(encoded, '');
end $$;


--
-- Name: history_begin(text, text, text, text, text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.history_begin(by_actor text, what text, of_consumer text, selected text, why text) RETURNS uuid
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    insert into "oncebox".operator_history (actor, action, consumer, selection, reason)
    values (by_actor, what, of_consumer, selected::json, why) returning id
$$;


--
-- Name: history_count(uuid, bigint, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.history_count(entry uuid, so_far bigint, is_last boolean) RETURNS void
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
    update "oncebox".operator_history set count = greatest(count, so_far), finished = is_last
    where id = entry and role = session_user and not finished
$$;


--
-- Name: inbox_accept(text, bytea[], bytea[], bigint[], bigint, bigint, bigint, integer); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_accept(consumer_name text, ids bytea[], lanes bytea[], times bigint[], window_ms bigint, retention_ms bigint, server bigint, timeout_ms integer) RETURNS integer[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    entered boolean := "oncebox".inbox_enter(server, timeout_ms);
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
                insert into "oncebox".inbox (consumer, id, expires_at, message_time, accepted_times)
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

                select ctid, expires_at, message_time, accepted_times, window_floor, handled_at into known
                from "oncebox".inbox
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
                    update "oncebox".inbox
                    set accepted_times = accepted, message_time = accepted[cardinality(accepted)],
                        window_floor = floor_ms, below_floor = nullif(coalesce(below_floor, 0) + dropped, 0),
                        expires_at = known.expires_at, handled_at = known.handled_at
                    where ctid = known.ctid;
                end if;
            end loop;
            entered := set_config('oncebox.below_floor', too_old::text, true) is not null;
        end;
    elsif cardinality(ids) = 1 then
        insert into "oncebox".inbox (consumer, id, expires_at, message_time)
        values (consumer_name, ids[1], expiry, times[1])
        on conflict do nothing;
        verdicts[1] := found::integer;
    else
        with copies as (
            select *, row_number() over (partition by id order by place) = 1 as is_first
            from unnest(ids, times) with ordinality as given (id, message_time, place)
        ), claimed as (
            insert into "oncebox".inbox (consumer, id, expires_at, message_time)
            select consumer_name, id, expiry, message_time from copies where is_first
            on conflict do nothing
            returning id
        )
        select array_agg((is_first and id in (select id from claimed))::integer order by place)
        into verdicts from copies;
    end if;

    -- After the claims, with a new snapshot: a claim may have waited for the very transaction
    -- that set an earlier message of the lane aside.
    if exists (select from "oncebox".inbox_set_aside where consumer = consumer_name and holds) then
        -- One snapshot for all: were a hold to end between two looks, a later message of the lane
        -- would pass an earlier one.
        held := array(
            select exists (
                select from "oncebox".inbox_set_aside as aside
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


--
-- Name: inbox_advance(text, text[], integer[], uuid[], bigint[], bigint[], bigint[], boolean, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_advance(consumer_name text, topics text[], partitions integer[], topic_ids uuid[], next_offsets bigint[], noted_before bigint[], caught_up_ms_ago bigint[], leaving boolean, server bigint) RETURNS SETOF integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    given record;
begin
    perform "oncebox".inbox_enter(server, 10000);
    for given in
        select * from unnest(topics, partitions, topic_ids, next_offsets, noted_before, caught_up_ms_ago)
            with ordinality as each_one (topic, partition, topic_id, next_offset, noted, ms_ago, place)
    loop
        update "oncebox".inbox_offsets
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


--
-- Name: inbox_change_set_aside(bigint, text, boolean, integer, bigint, bytea, bigint, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_change_set_aside(of_seq bigint, new_state text, holds_lane boolean, attempts_made integer, busy_ms bigint, new_error bytea, token bigint, own_row boolean) RETURNS void
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    update "oncebox".inbox_set_aside
    set state = new_state, holds = holds_lane, attempts = attempts + attempts_made, attempt_token = token,
        busy_until = coalesce(clock_timestamp() + busy_ms * interval '1 ms', '-infinity'),
        -- Text that the database's encoding lacks must not make setting aside fail.
        error = case getdatabaseencoding() when 'UTF8' then convert_from(new_error, 'UTF8') else encode(new_error, 'escape') end
    where seq = of_seq and (own_row or (state = 'in_doubt' and attempt_token is not distinct from token))
$$;


--
-- Name: inbox_clear_attempt(text, text, integer, bigint, uuid, integer); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_clear_attempt(consumer_name text, of_topic text, of_partition integer, of_offset bigint, of_topic_id uuid, at_most integer) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    delete from "oncebox".inbox_attempts
    where (consumer, topic, partition, kafka_offset) = (consumer_name, of_topic, of_partition, of_offset)
        and coalesce(topic_id, of_topic_id) = of_topic_id and unfinished <= at_most;
end $$;


--
-- Name: inbox_enter(bigint, integer); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_enter(server bigint, timeout_ms integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    -- Assigning is several times cheaper than PERFORM.
    ignored text;
begin
    if server <> "oncebox".inbox_server() then
        raise exception 'Postgres restarted or failed over' using errcode = 'OB001';
    end if;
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


--
-- Name: inbox_fates(text, bytea[], bigint[], bigint, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_fates(consumer_name text, ids bytea[], times bigint[], window_ms bigint, retention_ms bigint) RETURNS TABLE(place bigint, fate text, handled_at timestamp with time zone, rerun_at timestamp with time zone, occurrences integer)
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    select given.place, case
        when exists (
            select from "oncebox".inbox_set_aside as aside
            where aside.id = given.id and aside.consumer = consumer_name and aside.rerun is null
                and aside.message_time is not distinct from given.message_time offset 0) then 'set_aside'
        when exists (
            select from "oncebox".inbox_discarded as copy
            where copy.id = given.id and copy.consumer = consumer_name and copy.rerun is null
                and copy.message_time is not distinct from given.message_time offset 0) then 'discarded'
        -- The record of a discard outlives its id.
        when known.id is null then case when exists (
            select from "oncebox".inbox_discarded as copy
            where copy.id = given.id and copy.consumer = consumer_name and copy.rerun is null
                and given.message_time::numeric - copy.message_time
                    between 1 - coalesce(window_ms, retention_ms) and coalesce(window_ms, retention_ms) - 1
            offset 0) then 'duplicate' else 'absent' end
        when given.message_time is not distinct from known.message_time
            or given.message_time = any (known.accepted_times) then 'handled'
        when known.message_time is null then 'duplicate'
        -- So old a copy may have been handled too, before the id expired and came again.
        when window_ms is null then
            case when given.message_time < known.message_time::numeric - retention_ms then 'unknown' else 'duplicate' end
        when exists (
            select from unnest(coalesce(known.accepted_times, array[known.message_time])) as accepted
            where abs(accepted::numeric - given.message_time) < window_ms) then 'duplicate'
        when given.message_time < case when known.accepted_times is null then known.message_time else known.window_floor end
            then 'unknown'
        else 'absent' end,
        known.handled_at, known.rerun_at, coalesce(cardinality(known.accepted_times), 1)
    from unnest(ids, times) with ordinality as given (id, message_time, place)
    left join lateral (
        select id, message_time, accepted_times, window_floor, handled_at, rerun_at from "oncebox".inbox
        where consumer = consumer_name and id between given.id and given.id order by id limit 1
    ) as known on true
$$;


--
-- Name: inbox_lock_runnable(text, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_lock_runnable(consumer_name text, of_seq bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    perform from "oncebox".inbox_set_aside as aside
    where consumer = consumer_name and seq = of_seq and state = 'waiting'
        and seq = (
            select seq from "oncebox".inbox_set_aside
            where consumer = consumer_name and lane >= aside.lane and holds order by lane, seq limit 1)
    for update skip locked;
    return found;
end $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: inbox_offsets; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_offsets (
    consumer text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL,
    partition integer NOT NULL,
    next_offset bigint NOT NULL,
    topic_id uuid,
    starts integer DEFAULT 1 NOT NULL,
    caught_up_at timestamp with time zone DEFAULT now() NOT NULL,
    forgotten boolean DEFAULT false NOT NULL,
    first_partitions integer,
    first_offset bigint
);


--
-- Name: inbox_offsets_of(text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_offsets_of(consumer_name text) RETURNS SETOF oncebox.inbox_offsets
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    select * from "oncebox".inbox_offsets where consumer = consumer_name
$$;


--
-- Name: inbox_set_aside; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_set_aside (
    seq bigint NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    id bytea NOT NULL,
    handler_id bytea,
    windowed boolean DEFAULT false NOT NULL,
    idempotency_key uuid,
    lane bytea NOT NULL,
    holds boolean NOT NULL,
    state text NOT NULL,
    busy_until timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    attempt_token bigint,
    attempts integer NOT NULL,
    error text,
    set_aside_at timestamp with time zone DEFAULT now() NOT NULL,
    topic text NOT NULL,
    partition integer NOT NULL,
    kafka_offset bigint NOT NULL,
    message_time bigint,
    key bytea,
    payload bytea,
    headers bytea NOT NULL,
    rerun uuid,
    new_ids boolean,
    CONSTRAINT inbox_set_aside_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'failed'::text, 'in_doubt'::text])))
);


--
-- Name: inbox_oldest_in_lane(text, bytea, bigint, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_oldest_in_lane(consumer_name text, of_lane bytea, max_messages bigint, max_bytes bigint) RETURNS SETOF oncebox.inbox_set_aside
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    select aside.* from (
        select seq, state, busy_until, row_number() over so_far as place,
            bool_and(state = 'waiting' and busy_until < now()) over so_far as waiting,
            sum(coalesce(length(key), 0) + coalesce(length(payload), 0) + length(headers)) over so_far as bytes
        from (
            select * from "oncebox".inbox_set_aside
            where consumer = consumer_name and lane between of_lane and of_lane and holds
            order by lane, seq limit max_messages
        ) as oldest
        window so_far as (order by lane, seq)
    ) as run, lateral (select * from "oncebox".inbox_set_aside where seq = run.seq offset 0) as aside
    where case place when 1 then run.state <> 'failed' and run.busy_until < now() else waiting and bytes <= max_bytes end
$$;


--
-- Name: inbox_out_of_order(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_out_of_order() RETURNS bigint[]
    LANGUAGE sql
    SET jit TO 'off'
    AS $$
    select array(
        select seq from "oncebox".inbox_set_aside
        where (consumer, lane) in (
            select consumer, lane from (
                select consumer, lane, seq, lag(set_aside_at) over in_lane > set_aside_at
                    and not (lag(partition) over in_lane = partition and lag(kafka_offset) over in_lane < kafka_offset)
                    as was_passed
                from "oncebox".inbox_set_aside
                window in_lane as (partition by consumer, lane order by seq)
            ) aside
            where was_passed or exists (select from "oncebox".inbox_discarded d where d.seq = aside.seq))
        order by set_aside_at, seq)
$$;


--
-- Name: inbox_prune(text, bigint, bigint, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_prune(consumer_name text, from_ms bigint, until_ms bigint, max_ids bigint, OUT ids bigint, OUT next_ms bigint) RETURNS record
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    with deleted as (
        delete from "oncebox".inbox where ctid = any (array(
            select ctid from "oncebox".inbox as record
            where consumer = consumer_name
                and expires_at >= to_timestamp(from_ms / 1000.0) and expires_at < to_timestamp(until_ms / 1000.0)
                -- `offset 0` keeps this a probe for each row.
                and not exists (
                    select from "oncebox".inbox_set_aside as aside
                    where aside.id = record.id and aside.consumer = consumer_name offset 0)
            order by expires_at limit max_ids
            for update skip locked))
        returning expires_at
    )
    select count(*), floor(date_part('epoch', max(expires_at)) * 1000)::bigint - 1 from deleted
$$;


--
-- Name: inbox_prune_attempts(text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_prune_attempts(consumer_name text) RETURNS void
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    delete from "oncebox".inbox_attempts where consumer = consumer_name and began_at < now() - interval '7 days'
$$;


--
-- Name: inbox_prune_reruns(text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_prune_reruns(consumer_name text) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    ended uuid;
begin
    select id into ended from "oncebox".inbox_rerun
    where consumer = consumer_name and not claims_pruned
        and not exists (select from "oncebox".inbox_rerun_partition where rerun = id and not done)
    limit 1 for update skip locked;
    if not found then
        return false;
    end if;
    delete from "oncebox".inbox_rerun_claim where ctid = any (array(
        select ctid from "oncebox".inbox_rerun_claim where rerun = ended order by id limit 20000));
    if not found then
        update "oncebox".inbox_rerun set claims_pruned = true where id = ended;
    end if;
    return true;
end $$;


--
-- Name: inbox_queue_reruns(uuid, text, integer, bigint, bigint, bigint, bigint, bigint, bigint, bigint, bigint, bytea[], bytea[], uuid[], bytea[], bigint[], bigint[], bytea[], bytea[], bytea[]); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_queue_reruns(rerun_id uuid, of_topic text, of_partition integer, searched_from bigint, search_start bigint, searched_to bigint, search_end bigint, offsets_gone bigint, window_ms bigint, retention_ms bigint, server bigint, ids bytea[], handler_ids bytea[], idempotency_keys uuid[], lanes bytea[], offsets bigint[], times bigint[], keys bytea[], payloads bytea[], header_lists bytea[]) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    request "oncebox".inbox_rerun;
    search "oncebox".inbox_rerun_partition;
    given record;
    counted text[] := '{}';
    queued integer := 0;
    claimed_time bigint;
begin
    perform "oncebox".inbox_enter(server, 30000);
    -- One step at a time, since copies can lie in several partitions.
    select * into request from "oncebox".inbox_rerun where id = rerun_id for update;
    select * into search from "oncebox".inbox_rerun_partition
    where (rerun, topic, partition) = (rerun_id, of_topic, of_partition)
        and not done and next_offset is not distinct from searched_from;
    if not found then
        return null;
    end if;
    for given in
        select * from unnest(
            "oncebox".inbox_rerun_verdicts(request.consumer, of_topic, of_partition, search.topic_id, search.first_offset,
                search.reached, request.requested_at, ids, offsets, times, window_ms, retention_ms),
            ids, handler_ids, idempotency_keys, lanes, offsets, times, keys, payloads, header_lists
        ) as each_one (verdict, id, handler_id, idempotency_key, lane, kafka_offset, message_time, key, payload, headers)
    loop
        if given.verdict in ('handled', 'forgotten') then
            claimed_time := case when window_ms is null then 0 else given.message_time end;
            -- For ids that the inbox has forgotten, the window is applied afresh.
            insert into "oncebox".inbox_rerun_claim (rerun, id, message_time)
            select rerun_id, given.id, claimed_time
            where given.verdict = 'handled' or window_ms is null or not exists (
                select from "oncebox".inbox_rerun_claim as claim
                where (claim.rerun, claim.id) = (rerun_id, given.id)
                    and claim.message_time > greatest(claimed_time, 0) - window_ms
                    and claim.message_time < least(claimed_time::numeric + window_ms, 9e18)::bigint)
            on conflict do nothing;
            if found then
                insert into "oncebox".inbox_set_aside
                    (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, message_time,
                     key, payload, headers, handler_id, windowed, idempotency_key, rerun, new_ids)
                values (request.consumer, given.id, given.lane, true, 'waiting', 0, of_topic, of_partition,
                    given.kafka_offset, given.message_time, given.key, given.payload, given.headers,
                    nullif(given.handler_id, given.id), window_ms is not null, given.idempotency_key,
                    rerun_id, request.new_ids)
                returning seq into request.last_seq;
                request.first_seq := coalesce(request.first_seq, request.last_seq);
                queued := queued + 1;
            else
                given.verdict := 'duplicate';
            end if;
        end if;
        counted := counted || given.verdict;
    end loop;
    update "oncebox".inbox_rerun set first_seq = request.first_seq, last_seq = request.last_seq where id = rerun_id;
    update "oncebox".inbox_rerun_partition
    set start_offset = coalesce(start_offset, search_start), next_offset = searched_to, end_offset = search_end,
        done = searched_to >= search_end, gone = gone + offsets_gone, problem = null,
        verdicts = verdicts || coalesce((
            select jsonb_object_agg(verdict, records + coalesce((search.verdicts ->> verdict)::bigint, 0))
            from (select verdict, count(*) as records from unnest(counted) as verdict group by 1) as sums), '{}')
    where (rerun, topic, partition) = (rerun_id, of_topic, of_partition);
    return queued;
end $$;


--
-- Name: inbox_reidentify(bigint, bytea, bytea, boolean, uuid); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_reidentify(of_seq bigint, claimed_as bytea, seen_as bytea, in_window boolean, new_key uuid) RETURNS void
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    update "oncebox".inbox_set_aside
    set id = claimed_as, handler_id = nullif(seen_as, claimed_as), windowed = in_window, idempotency_key = new_key
    where seq = of_seq
$$;


--
-- Name: inbox_remove_set_aside(text, bigint[], bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_remove_set_aside(consumer_name text, seqs bigint[], retention_ms bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    ids bytea[];
    reruns boolean[];
begin
    with removed as (
        delete from "oncebox".inbox_set_aside where seq = any (seqs) and (seq = seqs[1] or state = 'waiting')
        returning id, rerun
    )
    select array_agg(id), array_agg(rerun is not null) into ids, reruns from removed;
    perform "oncebox".inbox_renew(consumer_name, id, now(), retention_ms, was_rerun)
    from (select distinct * from unnest(ids, reruns) order by 1) as each_once (id, was_rerun);
    return coalesce(cardinality(ids), 0);
end $$;


--
-- Name: inbox_renew(text, bytea, timestamp with time zone, bigint, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_renew(consumer_name text, message_id bytea, since timestamp with time zone, retention_ms bigint, was_rerun boolean DEFAULT NULL::boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
declare
    locked tid;
begin
    select ctid into locked from "oncebox".inbox
    where consumer = consumer_name and id between message_id and message_id order by id limit 1 for update;
    update "oncebox".inbox set expires_at = now() + greatest(expires_at - since, retention_ms * interval '1 ms'),
        handled_at = case when not was_rerun then now() else handled_at end,
        rerun_at = case when was_rerun then now() else rerun_at end
    where ctid = locked;
end $$;


--
-- Name: inbox_report(text, uuid, text, text, text[], text, bigint, bigint, boolean, text[], bigint, bigint, text, bigint, bytea); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_report(consumer_name text, instance_id uuid, on_host text, of_release text, its_topics text[], its_id_source text, its_window_ms bigint, its_retention_ms bigint, is_at_most_once boolean, its_partitions text[], its_lag bigint, its_oldest_ms bigint, its_state text, lasted_ms bigint, its_reason bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    -- Enough to show a crash loop.
    most_ended constant integer := 10;
    reason_text constant text := case getdatabaseencoding()
        when 'UTF8' then convert_from(its_reason, 'UTF8') else encode(its_reason, 'escape') end;
begin
    -- A report is soon replaced, and must get through while commits wait for a standby.
    perform set_config('synchronous_commit', 'off', true);
    update "oncebox".inbox_instance
    set reported_at = now(), partitions = its_partitions, lag = its_lag, oldest_ms = its_oldest_ms,
        state = its_state, since = now() - lasted_ms * interval '1 ms', reason = reason_text
    where (consumer, instance) = (consumer_name, instance_id);
    if found then
        return;
    end if;
    insert into "oncebox".inbox_consumer (consumer, topics, id_source, window_ms, retention_ms, at_most_once)
    values (consumer_name, its_topics, its_id_source, its_window_ms, its_retention_ms, is_at_most_once)
    on conflict (consumer) do update
    set topics = its_topics, id_source = its_id_source, window_ms = its_window_ms,
        retention_ms = its_retention_ms, at_most_once = is_at_most_once;
    delete from "oncebox".inbox_instance where consumer = consumer_name and instance in (
        select instance from "oncebox".inbox_instance
        where consumer = consumer_name and (state = 'gone' or reported_at < now() - interval '1 min')
        order by reported_at desc offset most_ended);
    insert into "oncebox".inbox_instance
        (consumer, instance, host, release, topics, id_source, partitions, lag, oldest_ms, state, since, reason)
    values (consumer_name, instance_id, on_host, of_release, its_topics, its_id_source, its_partitions, its_lag,
        its_oldest_ms, its_state, now() - lasted_ms * interval '1 ms', reason_text);
end $$;


--
-- Name: inbox_request_rerun(text, text, bytea, bytea, bigint, bigint, boolean, boolean, text, text, text, timestamp with time zone, jsonb); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_request_rerun(consumer_name text, of_topic text, of_key bytea, of_id bytea, from_ms bigint, to_ms bigint, with_new_ids boolean, may_repeat_effects boolean, actor text, selection text, reason text, counted_at timestamp with time zone, counted_offsets jsonb, OUT rerun_id uuid, OUT outcome text) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    topics_read text[];
begin
    perform "oncebox".inbox_enter(null, null);
    select topics into topics_read from "oncebox".inbox_consumer where consumer = consumer_name for update;
    select id, case when (since_ms, until_ms) is not distinct from (from_ms, to_ms) then 'same' else 'similar' end
    into rerun_id, outcome from "oncebox".inbox_rerun
    where consumer = consumer_name and not cancelled
        and (topic, key, message_id, new_ids, since_ms is null, until_ms is null)
            is not distinct from (of_topic, of_key, of_id, with_new_ids, from_ms is null, to_ms is null)
        and (not acknowledged or exists (select from "oncebox".inbox_rerun_partition where rerun = id and not done)
            -- Someone else has begun it since the count.
            or counted_at < (select began_at from "oncebox".operator_history as entry where entry.id = inbox_rerun.id))
    order by 2, requested_at limit 1;
    if found then
        update "oncebox".inbox_rerun set acknowledged = false, repeats_effects = repeats_effects or may_repeat_effects
        where id = rerun_id and outcome = 'same';
        return;
    end if;
    rerun_id := "oncebox".history_begin(actor, 'reprocess', consumer_name, selection, reason);
    outcome := 'new';
    -- The offsets first: whatever lies below them was then handled before `requested_at`.
    insert into "oncebox".inbox_rerun_partition (rerun, topic, partition, topic_id, first_offset, reached)
    select rerun_id, topic, partition, topic_id, coalesce(first_offset, next_offset),
        least(next_offset, (counted_offsets ->> (topic || ':' || partition))::bigint)
    from "oncebox".inbox_offsets
    where consumer = consumer_name and topic = any (topics_read) and topic = coalesce(of_topic, topic)
        and (counted_offsets ? (topic || ':' || partition)) is not false;
    insert into "oncebox".inbox_rerun
        (id, consumer, requested_at, topic, key, message_id, since_ms, until_ms, new_ids, repeats_effects)
    values (rerun_id, consumer_name, coalesce(counted_at, clock_timestamp()), of_topic, of_key, of_id, from_ms, to_ms,
        with_new_ids, may_repeat_effects);
end $$;


--
-- Name: inbox_rerun_verdicts(text, text, integer, uuid, bigint, bigint, timestamp with time zone, bytea[], bigint[], bigint[], bigint, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_rerun_verdicts(consumer_name text, of_topic text, of_partition integer, of_topic_id uuid, first_read bigint, reached bigint, asked_at timestamp with time zone, ids bytea[], offsets bigint[], times bigint[], window_ms bigint, retention_ms bigint) RETURNS text[]
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    select coalesce(array_agg(case
        when ids[place] is null then 'no_id'
        when fate = 'handled' and handled_at >= asked_at and not (occurrences > 1 and offsets[place] < reached)
            or fate = 'absent' and offsets[place] >= reached then 'not_reached'
        when fate <> 'absent' then fate
        when offsets[place] < first_read or exists (
            select from "oncebox".inbox_gaps
            where (consumer, topic, partition, topic_id) = (consumer_name, of_topic, of_partition, of_topic_id)
                and offsets[place] >= first_offset and offsets[place] < end_offset) then 'never_read'
        else 'forgotten' end order by place), '{}')
    from "oncebox".inbox_fates(consumer_name, ids, times, window_ms, retention_ms)
$$;


--
-- Name: inbox_reruns_runnable(uuid, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_reruns_runnable(rerun_id uuid, most bigint) RETURNS bigint
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    select coalesce(sum(messages), 0)::bigint from (
        select consumer, lane, count(*) as messages from (
            select consumer, lane, state from "oncebox".inbox_set_aside
            where rerun = rerun_id and seq between (select first_seq from "oncebox".inbox_rerun where id = rerun_id)
                and (select last_seq from "oncebox".inbox_rerun where id = rerun_id)
            order by seq desc limit most
        ) as newest where state = 'waiting' group by 1, 2
    ) as lanes
    where 'failed' <> (
        select state from "oncebox".inbox_set_aside
        where consumer = lanes.consumer and lane between lanes.lane and lanes.lane and holds order by lane, seq limit 1)
$$;


--
-- Name: inbox_response(text, bytea); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_response(consumer_name text, message_id bytea) RETURNS TABLE(request_hash bytea, response bytea)
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    select request_hash, response from "oncebox".inbox
    where consumer = consumer_name and id between message_id and message_id order by id limit 1
$$;


--
-- Name: inbox_runnable_lanes(text, text[], integer[], bigint, bytea); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_runnable_lanes(consumer_name text, topics text[], partitions integer[], max_lanes bigint, after_lane bytea) RETURNS SETOF bytea
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    with recursive oldest as (
        (select lane, state, busy_until, topic, partition from "oncebox".inbox_set_aside
         where consumer = consumer_name and holds and lane > after_lane order by lane, seq limit 1)
        union all
        select following.* from oldest, lateral (
            select lane, state, busy_until, topic, partition from "oncebox".inbox_set_aside
            where consumer = consumer_name and holds and lane > oldest.lane order by lane, seq limit 1
        ) as following
    )
    select lane from oldest
    where state <> 'failed' and busy_until < now()
        -- Without `is true` this could become a join, which would walk all lanes and lose their order.
        and ((topic, partition) in (select * from unnest(topics, partitions))) is true
    limit max_lanes
$$;


--
-- Name: inbox_server(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_server() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ select (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint $$;


--
-- Name: inbox_unfinished(text, text, integer, bigint, uuid); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_unfinished(consumer_name text, of_topic text, of_partition integer, of_offset bigint, of_topic_id uuid) RETURNS SETOF integer
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    return query
    select unfinished from "oncebox".inbox_attempts
    where (consumer, topic, partition, kafka_offset) = (consumer_name, of_topic, of_partition, of_offset)
        and coalesce(topic_id, of_topic_id) = of_topic_id;
end $$;


--
-- Name: lock_keys(text[], bytea[]); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.lock_keys(topics text[], keys bytea[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    perform pg_advisory_xact_lock(locks.id)
    from (
        select distinct hashtextextended('oncebox ' || k.topic || ' ' || encode(k.key, 'hex'), 0) as id
        from unnest(topics, keys) as k (topic, key)
        where k.key is not null
        order by 1
    ) locks;
    return true;
end $$;


--
-- Name: mend_sequences(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.mend_sequences() RETURNS SETOF text
    LANGUAGE plpgsql
    SET lock_timeout TO '500ms'
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    tables regclass[];
    faulty record;
    late bigint[];
    late_timers tid[];
    address tid;
    held bigint[];
    old_seq bigint;
    new_seq bigint;
begin
    if current_setting('transaction_isolation') <> 'read committed' then
        raise 'mend_sequences must see the rows of the writers that it waits for: '
            'call it after "begin isolation level read committed"';
    end if;
    tables := array(select of_table from "oncebox".sequence_faults());
    if cardinality(tables) = 0 then
        return next 'no sequence needs mending';
        return;
    end if;

    -- It never waits while it holds a lock, so it cannot make a deadlock that aborts a writer.
    for attempt in 1 .. 60 loop
        begin
            for i in 1 .. cardinality(tables) loop
                execute format('lock table %s in exclusive mode %s', tables[i], case when i > 1 then 'nowait' end);
            end loop;
            perform from "oncebox".relay_lease for update nowait;
            exit;
        exception when lock_not_available then
            if attempt = 60 then
                raise lock_not_available using message = format(
                    'other transactions keep using %s: end the long ones, and run this again', array_to_string(tables, ', '));
            end if;
        end;
        perform pg_sleep(0.5);
    end loop;

    for faulty in select * from "oncebox".sequence_positions() where of_table = any (tables) loop
        late := '{}'; late_timers := '{}';
        if faulty.of_table = '"oncebox".outbox'::regclass then
            late := "oncebox".outbox_staged_after("oncebox".outbox_last_moved(faulty.behind), faulty.handed_out);
            held := array(select seq from "oncebox".outbox_held_event intersect select unnest(late));
            faulty.behind := greatest(faulty.behind,
                (select max(seq) from "oncebox".outbox_held_event),
                (select max(bounds[cardinality(bounds)]) - 1 from "oncebox".relay_batch));
        elsif faulty.of_table = '"oncebox".inbox_set_aside'::regclass then
            late := "oncebox".inbox_out_of_order();
        elsif faulty.of_table = '"oncebox".outbox_timer'::regclass then
            late_timers := "oncebox".outbox_timers_out_of_order();
        end if;
        -- Unlike setval, this is undone if the transaction fails.
        execute format('alter sequence %s restart with %s', faulty.numbers, greatest(faulty.behind, faulty.handed_out) + 1);
        if cardinality(late) + cardinality(late_timers) > 100 then
            -- With the statistics of an empty table, each update could read all of it.
            execute format('analyze %s (seq)', faulty.of_table);
        end if;
        foreach old_seq in array late loop
            if faulty.of_table = '"oncebox".outbox'::regclass then
                update "oncebox".outbox set seq = default where seq = old_seq returning seq into new_seq;
                if old_seq = any (held) then
                    update "oncebox".outbox_held_event set seq = new_seq where seq = old_seq;
                end if;
            else
                update "oncebox".inbox_set_aside set seq = default where seq = old_seq;
            end if;
        end loop;
        foreach address in array late_timers loop
            update "oncebox".outbox_timer set seq = default where ctid = address;
        end loop;
        return next format('mended %s; rows renumbered: %s', faulty.numbers, cardinality(late) + cardinality(late_timers));
    end loop;
    perform "oncebox".sequence_canary_reset();
    update "oncebox".relay_lease set stamp = gen_random_uuid(), problem = null;
end $$;


--
-- Name: outbox_end_counted_holds(uuid[], bigint[], text, text, bigint, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_end_counted_holds(event_ids uuid[], event_seqs bigint[], of_topic text, discard_reason text, last_seq bigint, most bigint, OUT events bigint, OUT topics bigint, OUT unfinished boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    chunk constant integer := 2000;
    topic_error text;
    seqs bigint[];
begin
    perform "oncebox".relay_commit_durably();
    perform from "oncebox".relay_lease for update;
    select error into topic_error from "oncebox".outbox_held_topic where topic = of_topic;
    topics := found::integer;
    seqs := case when topics > 0 and discard_reason is not null
        then array(
            select seq from "oncebox".outbox where topic = of_topic and seq <= last_seq order by seq limit least(chunk, most))
        else array(
            select seq from "oncebox".outbox_held_event
            where id in (select unnest(event_ids)) and (event_seqs is null or seq in (select unnest(event_seqs)))
                or topic = of_topic and seq <= last_seq
            order by seq limit case when discard_reason is not null then least(chunk, most) end)
    end;
    events := cardinality(seqs);
    unfinished := discard_reason is not null and events = chunk and events is distinct from most;

    if discard_reason is not null then
        insert into "oncebox".outbox_discarded
            (staged_at, record_time, id, partition, topic, key, headers, payload, error, reason)
        select staged_at, record_time, id, partition, topic, key, headers, payload, coalesce(
            (select error from "oncebox".outbox_held_event h where h.seq between s and s order by h.seq),
            topic_error), discard_reason
        from unnest(seqs) s, lateral (select * from "oncebox".outbox where seq between s and s order by seq) o;
        delete from "oncebox".outbox where ctid = any (array(
            select (select ctid from "oncebox".outbox where seq between s and s order by seq) from unnest(seqs) s));
    end if;
    delete from "oncebox".outbox_held_event where ctid = any (array(
        select (select ctid from "oncebox".outbox_held_event where seq between s and s order by seq) from unnest(seqs) s));
    -- While the topic stays held, there is nothing new for the leader to see.
    if events + topics > 0 and not (unfinished and topics > 0) then
        delete from "oncebox".outbox_held_topic where topic = of_topic;
        update "oncebox".relay_lease set stamp = gen_random_uuid();
    end if;
end $$;


--
-- Name: outbox_end_holds(uuid[], text, text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_end_holds(event_ids uuid[], of_topic text, discard_reason text, OUT events bigint, OUT topics bigint, OUT unfinished boolean) RETURNS record
    LANGUAGE sql
    AS $$
    select * from "oncebox".outbox_end_counted_holds(event_ids, null, of_topic, discard_reason, 9223372036854775807, null)
$$;


--
-- Name: outbox_timer; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.outbox_timer (
    due_at timestamp with time zone NOT NULL,
    seq bigint NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    scheduled_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    id uuid NOT NULL,
    partition integer,
    name text COLLATE pg_catalog."C",
    topic text NOT NULL,
    key bytea,
    headers bytea,
    payload bytea
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='5000');
ALTER TABLE ONLY oncebox.outbox_timer ALTER COLUMN key SET STATISTICS 0;
ALTER TABLE ONLY oncebox.outbox_timer ALTER COLUMN headers SET STATISTICS 0;
ALTER TABLE ONLY oncebox.outbox_timer ALTER COLUMN payload SET STATISTICS 0;


--
-- Name: outbox_find_timer(text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_find_timer(wanted text) RETURNS SETOF oncebox.outbox_timer
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
    -- An old snapshot can show one that has fired, beside the transaction's own replacement.
    select * from "oncebox".outbox_timer where name = wanted collate "C" order by seq desc limit 1
$$;


--
-- Name: outbox_fire_timers_now(timestamp with time zone[], bigint[]); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_fire_timers_now(due_ats timestamp with time zone[], seqs bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    fired bigint;
begin
    perform "oncebox".relay_commit_durably();
    perform pg_advisory_xact_lock(hashtextextended('oncebox timers', '"oncebox".outbox_timer'::regclass::oid::bigint));
    with taken as (
        delete from "oncebox".outbox_timer where ctid = any (array(
            select t.ctid from unnest(due_ats, seqs) as listed (due_at, seq), lateral (
                select ctid from "oncebox".outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                for update skip locked) t))
        returning *
    )
    insert into "oncebox".outbox (id, partition, topic, key, headers, payload)
    select id, partition, topic, key, headers, payload from taken order by due_at, seq;
    get diagnostics fired = row_count;
    return fired;
end $$;


--
-- Name: outbox_last_moved(bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_last_moved(behind bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET jit TO 'off'
    AS $$
begin
    if behind is not null or "oncebox".sequence_canary_intact() then
        return behind;
    end if;
    -- Ages count transactions backwards. A row staged here was written by its `xid` or a savepoint in it,
    -- so it is never older than that. Look for a row that arrived before one below it began, and that
    -- either is older than its `xid` or was staged too long before for a race between two writers.
    return coalesce((select max(last_moved) from "oncebox".sequence_canary), (
        select max(seq) from (
            select seq, staged_at, began, written,
                min(began) filter (where began >= written) over below as last_began,
                max(staged_at) filter (where began >= written) over below as last_staged
            from (select seq, staged_at, age(o.xid::xid) as began, age(xmin) as written from "oncebox".outbox o) aged
            window below as (order by seq rows between unbounded preceding and 1 preceding)
        ) compared
        where began <> written and last_began < written
            and (began < written or last_staged > staged_at + interval '10 ms')));
end $$;


--
-- Name: outbox_put_timer(timestamp with time zone, uuid, integer, text, text, bytea, bytea, bytea, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_put_timer(new_due_at timestamp with time zone, new_id uuid, new_partition integer, new_name text, new_topic text, new_key bytea, new_headers bytea, new_payload bytea, keep_first boolean) RETURNS uuid
    LANGUAGE plpgsql
    AS $$
declare
    first_id uuid;
begin
    if keep_first is not true then
        -- In place: after a delete and an insert, a cancel that waits for this row would miss the new one.
        insert into "oncebox".outbox_timer (due_at, id, partition, name, topic, key, headers, payload)
        values (new_due_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload)
        on conflict (name) where name is not null do update
        set due_at = new_due_at, seq = default, xid = default, scheduled_at = default, id = new_id,
            partition = new_partition, topic = new_topic, key = new_key, headers = new_headers, payload = new_payload;
        return new_id;
    end if;
    -- The first timer can fire between these two statements.
    while first_id is null loop
        insert into "oncebox".outbox_timer (due_at, id, partition, name, topic, key, headers, payload)
        values (new_due_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload)
        on conflict (name) where name is not null do nothing;
        first_id := case when found then new_id else (select id from "oncebox".outbox_find_timer(new_name)) end;
    end loop;
    return first_id;
end $$;


--
-- Name: outbox_staged_after(bigint, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_staged_after(last_moved bigint, handed_out bigint) RETURNS bigint[]
    LANGUAGE sql
    SET jit TO 'off'
    AS $$
    select array(
        select o.seq
        from "oncebox".outbox o, (
            select staged_at, age(m.xid::xid) as began, age(xmin) as written
            from "oncebox".outbox m where seq <= last_moved order by seq desc limit 1
        ) moved
        where last_moved is not null and o.seq <= handed_out
            and (o.staged_at > moved.staged_at
                or moved.began <> moved.written and age(o.xid::xid) between age(o.xmin) and moved.written::bigint - 1)
            and not exists (select from "oncebox".relay_batch where width_bucket(o.seq, bounds) % 2 = 1)
        order by o.staged_at, o.seq)
$$;


--
-- Name: outbox_timer_moved(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_timer_moved() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    new.xid := pg_current_xact_id();
    return new;
end $$;


--
-- Name: outbox_timer_overdue(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_timer_overdue() RETURNS double precision
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    select date_part('epoch', statement_timestamp() - min(greatest(due_at, scheduled_at))) from (
        select * from "oncebox".outbox_timer where due_at <= statement_timestamp() order by due_at, seq limit 1000) first
$$;


--
-- Name: outbox_timers_out_of_order(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_timers_out_of_order() RETURNS tid[]
    LANGUAGE sql
    SET jit TO 'off'
    AS $$
    select array(
        select ctid from "oncebox".outbox_timer
        where due_at in (
            select due_at from (
                select due_at, lag(scheduled_at) over (partition by due_at order by seq) - scheduled_at as passed_by
                from "oncebox".outbox_timer
            ) compared
            -- Less is a race between two writers.
            where passed_by > interval '10 ms')
        order by scheduled_at, seq)
$$;


--
-- Name: relay_claim(uuid, uuid, uuid, text, uuid[], bigint, text, bigint, integer, integer, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_claim(old_stamp uuid, new_stamp uuid, new_token uuid, new_marker_name text, unsettled uuid[], hint_next bigint, hint_snapshot text, last_seq bigint, max_examined integer, max_events integer, max_bytes bigint, OUT stamp_matched boolean, OUT examined integer, OUT events integer, OUT cut_short boolean, OUT next_seq bigint, OUT snapshot text, OUT first_seq bigint) RETURNS record
    LANGUAGE sql
    AS $_$
    select * from "oncebox".relay_claim_lane($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, '{}', false)
$_$;


--
-- Name: relay_claim_lane(uuid, uuid, uuid, text, uuid[], bigint, text, bigint, integer, integer, bigint, text[], boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_claim_lane(old_stamp uuid, new_stamp uuid, new_token uuid, new_marker_name text, unsettled uuid[], hint_next bigint, hint_snapshot text, last_seq bigint, max_examined integer, max_events integer, max_bytes bigint, lane_topics text[], only_these boolean, OUT stamp_matched boolean, OUT examined integer, OUT events integer, OUT cut_short boolean, OUT next_seq bigint, OUT snapshot text, OUT first_seq bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    -- After this many transactions, one plain scan is cheaper than a probe for each.
    max_probes constant bigint := 200000;
    -- A list up to this long is searched faster than the table.
    few_topics constant integer := 32;
    seen pg_snapshot := hint_snapshot::pg_snapshot;
    seen_xmax bigint := pg_snapshot_xmax(seen)::text::bigint;
    paused boolean;
    held_topics text[];
    many_held_topics boolean;
    any_held_events boolean;
    has_lanes boolean := cardinality(lane_topics) > 0;
    in_flight bigint[];
    in_flight_end bigint := 0;
    new_bounds bigint[];
begin
    examined := 0; events := 0; cut_short := false; next_seq := hint_next; snapshot := hint_snapshot;
    select l.paused_at is not null, array(select topic from "oncebox".outbox_held_topic order by topic limit few_topics + 1),
        (select seq from "oncebox".outbox_held_event order by seq limit 1) is not null
    into paused, held_topics, any_held_events
    from "oncebox".relay_lease l where l.stamp = old_stamp;
    stamp_matched := found;
    if not stamp_matched or paused then
        return;
    end if;
    if pg_snapshot_xmax(pg_current_snapshot())::text::bigint - seen_xmax not between 0 and max_probes then
        hint_next := 0; seen := null; seen_xmax := null;
    end if;
    many_held_topics := cardinality(held_topics) > few_topics;
    if many_held_topics or cardinality(held_topics) = 0 then
        held_topics := null;
    end if;
    if cardinality(unsettled) > 0 then
        in_flight := array(
            select unnest(bounds) from "oncebox".relay_batch where token = any (unsettled) order by 1);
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
            when many_held_topics and (select true from "oncebox".outbox_held_topic t where t.topic = o.topic) then null
            when any_held_events and (select case
                when o.key is null then (
                    select true from "oncebox".outbox_held_event h where h.seq between o.seq and o.seq order by h.seq)
                else (
                    select true from (
                        -- Apart from the test of `seq`, which could tempt the planner to the primary key.
                        select * from "oncebox".outbox_held_event
                        where topic collate "C" = o.topic and substr(key, 1, 1024) = substr(o.key, 1, 1024) offset 0
                    ) h where h.key = o.key and h.seq <= o.seq limit 1)
            end) then null
            else coalesce(length(o.key), 0) + coalesce(length(o.headers), 0) + coalesce(length(o.payload), 0)
        end as size
        from "oncebox".outbox o
        where o.seq <= last_seq and o.seq >= (
            select least(hint_next, min(lowest.seq))
            from finished f, lateral (
                select seq from "oncebox".outbox where xid between f.xid and f.xid order by xid, seq limit 1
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
        coalesce(max(last) filter (where id is not null) + 1, hint_next),
        pg_current_snapshot()::text,
        array(
            select unnest(array[first, last + 1]) from run where id is not null and picked > 0 order by 1)
    into examined, events, cut_short, next_seq, snapshot, new_bounds
    from run;

    -- Also when all rows were passed over: the hint moves, and a failover could take those rows back.
    if examined > 0 then
        stamp_matched := "oncebox".relay_restamp(old_stamp, new_stamp);
    end if;
    if stamp_matched and events > 0 then
        insert into "oncebox".relay_batch (token, marker_name, bounds) values (new_token, new_marker_name, new_bounds);
        first_seq := new_bounds[1];
    end if;
end $$;


--
-- Name: relay_commit_durably(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_commit_durably() RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
end $$;


--
-- Name: relay_delete_runs(bigint[], boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_delete_runs(runs bigint[], keep boolean) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    if keep then
        insert into "oncebox".outbox_published (staged_at, record_time, id, partition, topic, key, headers, payload)
        select staged_at, record_time, id, partition, topic, key, headers, payload
        from generate_series(1, cardinality(runs), 2) i, lateral (
            select * from "oncebox".outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o
        where replayed is not true;
    end if;
    delete from "oncebox".outbox where ctid = any (array(
        select o.ctid from generate_series(1, cardinality(runs), 2) i, lateral (
            select ctid from "oncebox".outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o));
end $$;


--
-- Name: relay_fetch(uuid); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_fetch(batch_token uuid) RETURNS TABLE(seq bigint, id uuid, record_time timestamp with time zone, partition integer, topic text, key bytea, headers bytea, payload bytea, waited double precision)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    SET enable_sort TO 'off'
    AS $$
declare
    runs bigint[] := (select bounds from "oncebox".relay_batch where token = batch_token);
begin
    return query
    select o.seq, o.id, coalesce(o.record_time, o.staged_at), o.partition, o.topic, o.key, o.headers, o.payload,
        case when o.seq = runs[1] then date_part('epoch', clock_timestamp() - o.staged_at) end
    from generate_series(1, cardinality(runs), 2) i, lateral (
        select * from "oncebox".outbox r where r.seq >= runs[i] and r.seq < runs[i + 1] order by r.seq
    ) o;
end $$;


--
-- Name: relay_find_due_timers(json); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_find_due_timers(hint json, OUT due_ats timestamp with time zone[], OUT seqs bigint[], OUT until_due_at timestamp with time zone, OUT until_seq bigint, OUT snapshot pg_snapshot, OUT server timestamp with time zone) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '50ms'
    AS $$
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
            select due_at, seq from "oncebox".outbox_timer where (due_at, seq) = (listed.due_at, listed.seq) limit 1) t
        union all
        select t.* from finished, lateral (
            select due_at, seq from "oncebox".outbox_timer where xid between finished.xid and finished.xid and xid > '0'
            order by xid, due_at, seq limit most) t
        union all
        (select due_at, seq from "oncebox".outbox_timer where (due_at, seq) > (until_due_at, until_seq) and due_at <= due_by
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


--
-- Name: relay_fire_timers(json, integer, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_fire_timers(hint json, max_events integer, max_bytes bigint, OUT next_hint json, OUT fired integer, OUT bytes bigint, OUT more boolean, OUT last_seq bigint, OUT late double precision) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
    SET lock_timeout TO '200ms'
    AS $$
begin
    -- Two of these at once would reorder a key.
    if not pg_try_advisory_xact_lock(hashtextextended('oncebox timers', '"oncebox".outbox_timer'::regclass::oid::bigint)) then
        next_hint := hint; fired := 0; bytes := 0; more := false;
        return;
    end if;
    perform "oncebox".relay_commit_durably();
    -- One statement, so that it fires nothing from a transaction that the look did not see. A timer
    -- that is replaced meanwhile gets locked here, but its new row is not visible to the delete.
    with look as materialized (
        select * from "oncebox".relay_find_due_timers(hint)
    ), locked as materialized (
        select due.*, sum(size) over (rows between unbounded preceding and 1 preceding) as bytes_before
        from (
            select t.* from look, unnest(look.due_ats, look.seqs) as listed (due_at, seq), lateral (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from "oncebox".outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                for update skip locked) t
            union all
            select * from (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from "oncebox".outbox_timer
                where (due_at, seq) > ((select until_due_at from look), (select until_seq from look))
                    and due_at <= statement_timestamp()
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
                select xmax from "oncebox".outbox_timer where (due_at, seq) = (listed.due_at, listed.seq) limit 1) t
            where (listed.due_at, listed.seq) < (last.due_at, last.seq)
            union all
            select xmax from "oncebox".outbox_timer
            where (due_at, seq) > (look.until_due_at, look.until_seq) and (due_at, seq) < (last.due_at, last.seq)
        ) t
    ), taken as (
        delete from "oncebox".outbox_timer where ctid = any (array(
            select address from locked
            where coalesce(bytes_before, 0) < max_bytes
                and (last_locker = '0' or last_locker not in (select xmax from passed_lockers))))
        returning *
    ), staged as (
        insert into "oncebox".outbox (id, partition, topic, key, headers, payload)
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


--
-- Name: relay_held_topics(text, integer); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_held_topics(after_topic text, most integer) RETURNS SETOF text
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
    select topic from "oncebox".outbox_held_topic
    where topic >= coalesce(after_topic, '') and topic is distinct from after_topic order by topic limit most
$$;


--
-- Name: relay_hold(uuid, uuid, bigint[], uuid[], text[], text[], text[]); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_hold(old_stamp uuid, new_stamp uuid, seqs bigint[], ids uuid[], event_errors text[], topics text[], topic_errors text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
begin
    if not "oncebox".relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    insert into "oncebox".outbox_held_event (seq, id, topic, key, error)
    select o.seq, o.id, o.topic, o.key, e.error
    from unnest(seqs, ids, event_errors) e (seq, id, error), lateral (
        select * from "oncebox".outbox where seq between e.seq and e.seq and id = e.id order by seq
    ) o
    on conflict do nothing;
    insert into "oncebox".outbox_held_topic (topic, error)
    select * from unnest(topics, topic_errors)
    on conflict do nothing;
    return true;
end $$;


--
-- Name: relay_oldest_pending(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_oldest_pending() RETURNS double precision
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
    select date_part('epoch', now() - staged_at) from "oncebox".outbox order by seq limit 1
$$;


--
-- Name: relay_peek(uuid, bigint, text, interval, timestamp with time zone); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_peek(old_stamp uuid, hint_next bigint, hint_snapshot text, ahead interval, INOUT timers_checked_to timestamp with time zone, OUT stamp_matched boolean, OUT has_work boolean, OUT snapshot text) RETURNS record
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '50ms'
    AS $$
declare
    seen pg_snapshot := hint_snapshot::pg_snapshot;
    now_xmax constant xid8 := pg_snapshot_xmax(pg_current_snapshot());
    due_by constant timestamptz := statement_timestamp() + ahead;
    paused boolean;
begin
    select paused_at is not null into paused from "oncebox".relay_lease where stamp = old_stamp;
    stamp_matched := found; has_work := false; snapshot := hint_snapshot;
    if not stamp_matched or paused then
        return;
    end if;
    if seen is null or pg_snapshot_xmax(seen) > now_xmax then
        hint_next := 0; seen := null; timers_checked_to := null;
    end if;
    has_work := (select seq from "oncebox".outbox where seq >= hint_next order by seq limit 1) is not null
        or (
            select due_at from "oncebox".outbox_timer
            where due_at > coalesce(timers_checked_to, '-infinity') and due_at <= due_by order by due_at, seq limit 1
        ) is not null
        or exists (
            select from (
                select xid, xid from pg_snapshot_xip(seen) xid
                union all
                select pg_snapshot_xmax(seen), now_xmax where seen is not null
            ) unseen (first, last)
            where (select seq from "oncebox".outbox where xid between first and last order by xid, seq limit 1) is not null
                or (
                    select due_at from "oncebox".outbox_timer where xid between first and last and xid > '0' and due_at <= due_by
                    order by xid, due_at, seq limit 1
                ) is not null);
    if not has_work then
        snapshot := pg_current_snapshot(); timers_checked_to := due_by;
    end if;
exception when lock_not_available then
    -- A claim waits for a lock, and tells of it.
    stamp_matched := true; has_work := true;
end $$;


--
-- Name: relay_pending_topics(bigint, integer); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_pending_topics(after_seq bigint, most integer) RETURNS SETOF text
    LANGUAGE sql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
    select distinct topic from (select topic from "oncebox".outbox where seq > after_seq order by seq limit most) pending
$$;


--
-- Name: relay_prune(interval, bigint, integer); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_prune(period interval, after_number bigint, most integer) RETURNS bigint
    LANGUAGE sql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
    with gone as (
        delete from "oncebox".outbox_published where ctid = any (array(
            select ctid from (
                select ctid, published_at from "oncebox".outbox_published
                where number > after_number order by number limit most
            ) oldest
            where published_at < now() - period))
        returning number)
    select max(number) from gone
$$;


--
-- Name: relay_release_topics(uuid, uuid, text[]); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_release_topics(old_stamp uuid, new_stamp uuid, topics text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if not "oncebox".relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    delete from "oncebox".outbox_held_topic where topic = any (topics);
    return true;
end $$;


--
-- Name: relay_restamp(uuid, uuid); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_restamp(old_stamp uuid, new_stamp uuid) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if not "oncebox".relay_trusts_sequences() then
        return false;
    end if;
    perform "oncebox".relay_commit_durably();
    update "oncebox".relay_lease
    set stamp = new_stamp, expires_at = clock_timestamp() + duration
    where stamp = old_stamp;
    return found;
end $$;


--
-- Name: relay_review_sequences(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_review_sequences() RETURNS text
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    problem text;
    moved bigint;
begin
    perform from "oncebox".relay_lease for update;
    select string_agg(fault, '; ') || '. ' || min(advice) into problem from "oncebox".sequence_faults();
    if problem is null then
        if not "oncebox".sequence_canary_intact() then
            perform "oncebox".sequence_canary_reset();
        end if;
    elsif not exists (select from "oncebox".sequence_canary where token = 0) then
        select "oncebox".outbox_last_moved(behind) into moved
        from "oncebox".sequence_positions() where of_table = '"oncebox".outbox'::regclass;
        insert into "oncebox".sequence_canary (token, last_moved) values (0, moved);
    end if;
    return problem;
end $$;


--
-- Name: relay_settle(uuid, uuid, uuid[], uuid[], boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_settle(old_stamp uuid, new_stamp uuid, published uuid[], abandoned uuid[], keep boolean) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    batch_token uuid;
    runs bigint[];
begin
    if not "oncebox".relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    foreach batch_token in array published loop
        delete from "oncebox".relay_batch where token = batch_token returning bounds into runs;
        perform "oncebox".relay_delete_runs(runs, keep);
    end loop;
    if cardinality(abandoned) > 0 then
        delete from "oncebox".relay_batch where token = any (abandoned);
    end if;
    return true;
end $$;


--
-- Name: relay_settle_part(uuid, uuid, uuid, integer, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_settle_part(old_stamp uuid, new_stamp uuid, batch_token uuid, max_events integer, keep boolean, OUT stamp_matched boolean, OUT finished boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
declare
    runs bigint[];
    room bigint := max_events;
    i integer := 1;
begin
    stamp_matched := "oncebox".relay_restamp(old_stamp, new_stamp);
    if not stamp_matched then
        return;
    end if;
    select bounds into runs from "oncebox".relay_batch where token = batch_token;
    -- On to the first run that does not fit.
    while runs[i + 1] - runs[i] <= room loop
        room := room - (runs[i + 1] - runs[i]);
        i := i + 2;
    end loop;
    finished := runs[i] is null;
    if finished then
        delete from "oncebox".relay_batch where token = batch_token;
    else
        update "oncebox".relay_batch set bounds = (runs[i] + room) || runs[i + 1:] where token = batch_token;
        runs := runs[:i] || (runs[i] + room);
    end if;
    perform "oncebox".relay_delete_runs(runs, keep);
end $$;


--
-- Name: relay_take(uuid, text, interval, uuid); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_take(me uuid, label text, lease interval, new_stamp uuid, OUT taken boolean, OUT old_stamp uuid, OUT name text, OUT paused boolean, OUT trouble text) RETURNS record
    LANGUAGE plpgsql
    AS $$
declare
    trusted boolean;
begin
    perform "oncebox".relay_commit_durably();
    -- Copying only the schema leaves no row, and copying the data into a migrated schema leaves two.
    if (select count(*) from "oncebox".relay_lease) <> 1 then
        perform pg_advisory_xact_lock(hashtextextended('oncebox lease', 0));
        insert into "oncebox".relay_lease select where not exists (select from "oncebox".relay_lease);
        delete from "oncebox".relay_lease where stamp in (
            select stamp from "oncebox".relay_lease
            order by paused_at is null, expires_at desc nulls last, duration is null offset 1);
    end if;
    select stamp into old_stamp from "oncebox".relay_lease
    where holder is null or holder = me or expires_at < clock_timestamp() for update;
    taken := found;
    if taken then
        trusted := "oncebox".relay_trusts_sequences();
        trouble := "oncebox".relay_review_sequences();
        taken := trouble is null;
    end if;
    if taken then
        update "oncebox".relay_lease
        set stamp = new_stamp, holder = me, holder_label = label, duration = lease, expires_at = clock_timestamp() + lease;
        -- The caller's hint may be about the database that this one was copied from.
        old_stamp := case when trusted then old_stamp end;
    elsif trouble is not null then
        update "oncebox".relay_lease
        set stamp = new_stamp, holder = null, holder_label = null, expires_at = null, problem = trouble
        where holder is not null or problem is distinct from trouble;
    end if;
    select default_name, paused_at is not null, problem into name, paused, trouble from "oncebox".relay_lease;
end $$;


--
-- Name: relay_trusts_sequences(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_trusts_sequences() RETURNS boolean
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
begin
    -- One statement, so that its snapshot is older than its look at the sequence.
    return "oncebox".sequence_canary_intact() and (
        select seq from "oncebox".outbox
        where seq > (select last_value - (not is_called)::integer from "oncebox".outbox_seq_seq)
        order by seq limit 1) is null;
end $$;


--
-- Name: schedule(text, anycompatible, anyelement, timestamp with time zone, jsonb, uuid, integer, boolean, text, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.schedule(topic text, key anycompatible, payload anyelement, due_at timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, id uuid DEFAULT NULL::uuid, partition integer DEFAULT NULL::integer, lock_key boolean DEFAULT false, name text DEFAULT NULL::text, keep_first boolean DEFAULT false) RETURNS uuid
    LANGUAGE sql
    AS $_$
    select "oncebox".schedule($1, $2, convert_to($3::text, 'UTF8'), $4, $5, $6, $7, $8, $9, $10)
$_$;


--
-- Name: schedule(text, anycompatible, bytea, timestamp with time zone, jsonb, uuid, integer, boolean, text, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.schedule(topic text, key anycompatible, payload bytea, due_at timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, id uuid DEFAULT NULL::uuid, partition integer DEFAULT NULL::integer, lock_key boolean DEFAULT false, name text DEFAULT NULL::text, keep_first boolean DEFAULT false) RETURNS uuid
    LANGUAGE plpgsql
    AS $_$
declare
    key_bytes bytea := case
        when pg_typeof(key) = 'bytea'::regtype then key::text::bytea
        else convert_to(key::text, 'UTF8')
    end;
    header_bytes bytea := "oncebox".encode_headers(headers);
    size bigint := coalesce(length(key_bytes), 0)::bigint + coalesce(length(header_bytes), 0)
        + coalesce(length(payload), 0);
    problem text := case
        when topic is null or topic collate "C" !~ '^[A-Za-z0-9._-]+$' or length(topic) > 249 or topic in ('.', '..')
        then format('%s is not a Kafka topic name: use 1 to 249 ASCII letters, digits, ".", "_" or "-"',
            coalesce(to_json(left(topic, 80))::text, 'null'))
        when schedule.partition < 0 then 'partition must be 0 or more, or null to go by the key'
        when (due_at between '0001-01-01 00:00Z' and '9999-12-31 23:59:59Z') is not true
        then format('the due time is %s: give a time between the years 1 and 9999, or now() to fire at once',
            coalesce(due_at::text, 'null'))
        when octet_length(name) not between 1 and 512
        then format('the timer''s name is %s bytes: use 1 to 512, or null for no name', octet_length(name))
        when keep_first and name is null then 'keep_first needs a name, by which it finds the first timer'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = problem;
    elsif size > 8388608 then
        raise program_limit_exceeded using message = format(
            'the event is %s bytes, and the limit is 8388608: store the data elsewhere and schedule a reference to it',
            size);
    elsif lock_key then
        perform "oncebox".lock_keys(array[topic], array[key_bytes]);
    end if;
    -- A UUIDv7, as from `stage`.
    id := coalesce(id, overlay(overlay(
        replace(gen_random_uuid()::text, '-', '') placing '7' from 13)
        placing lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0') from 1)::uuid);
    return "oncebox".outbox_put_timer(
        due_at, id, schedule.partition, name, topic, key_bytes, header_bytes, payload, keep_first);
end $_$;


--
-- Name: schedule(text, anycompatible, text, timestamp with time zone, jsonb, uuid, integer, boolean, text, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.schedule(topic text, key anycompatible, payload text, due_at timestamp with time zone, headers jsonb DEFAULT NULL::jsonb, id uuid DEFAULT NULL::uuid, partition integer DEFAULT NULL::integer, lock_key boolean DEFAULT false, name text DEFAULT NULL::text, keep_first boolean DEFAULT false) RETURNS uuid
    LANGUAGE sql
    AS $_$
    select "oncebox".schedule($1, $2, convert_to($3, 'UTF8'), $4, $5, $6, $7, $8, $9, $10)
$_$;


--
-- Name: sequence_canary_intact(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.sequence_canary_intact() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
    return array(select token from "oncebox".sequence_canary)
        = array(select last_value from "oncebox".sequence_canary_seq);
end $$;


--
-- Name: sequence_canary_reset(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.sequence_canary_reset() RETURNS void
    LANGUAGE sql
    AS $$
    delete from "oncebox".sequence_canary;
    insert into "oncebox".sequence_canary (token)
    values (setval('"oncebox".sequence_canary_seq', 2 + (random() * 1e15)::bigint));
$$;


--
-- Name: sequence_faults(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.sequence_faults() RETURNS TABLE(numbers regclass, of_table regclass, fault text, advice text)
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
declare
    handed_out bigint;
    behind bigint;
    last_moved bigint;
begin
    advice := 'A move by logical replication leaves sequences behind, and setval alone would reorder events. '
        'As the schema''s owner, run: begin isolation level read committed; select "oncebox".mend_sequences(); commit;';
    for numbers, of_table, handed_out, behind in select * from "oncebox".sequence_positions() loop
        fault := null;
        if behind is not null then
            fault := format('the sequence %s is at %s, and numbers up to %s are in use', numbers, handed_out, behind);
        elsif "oncebox".sequence_canary_intact() then
            continue;
        elsif of_table = '"oncebox".outbox'::regclass then
            last_moved := "oncebox".outbox_last_moved(behind);
            if last_moved > any ("oncebox".outbox_staged_after(last_moved, handed_out)) then
                fault := format('the sequence %s has numbered new events ahead of older ones', numbers);
            end if;
        elsif of_table = '"oncebox".inbox_set_aside'::regclass then
            if cardinality("oncebox".inbox_out_of_order()) > 0 then
                fault := format('the sequence %s has given old numbers to messages that were set aside', numbers);
            end if;
        elsif of_table = '"oncebox".outbox_timer'::regclass then
            if cardinality("oncebox".outbox_timers_out_of_order()) > 0 then
                fault := format('the sequence %s has numbered new timers ahead of older ones', numbers);
            end if;
        end if;
        if fault is not null then
            return next;
        end if;
    end loop;
end $$;


--
-- Name: sequence_positions(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.sequence_positions() RETURNS TABLE(numbers regclass, of_table regclass, handed_out bigint, behind bigint)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $_$
declare
    position_sql constant text := 'select last_value - (not is_called)::integer from %s';
    column_name name;
begin
    for numbers, of_table, column_name in
        select s.oid, t.oid, a.attname
        from pg_depend member
        join pg_class s on s.oid = member.objid and s.relkind = 'S'
        join pg_depend owned on (owned.classid, owned.objid, owned.refclassid) = (member.classid, s.oid, member.classid)
        join pg_class t on t.oid = owned.refobjid
        join pg_attribute a on (a.attrelid, a.attnum) = (t.oid, owned.refobjsubid)
        where member.classid = 'pg_class'::regclass and member.refclassid = 'pg_namespace'::regclass
            and member.refobjid = '"oncebox"'::regnamespace
            -- The schema may hold an application's tables too.
            and t.relname ~ '^(outbox|inbox|relay)(_|$)' and a.attidentity = 'a'
            and t.relowner = (select relowner from pg_class where oid = '"oncebox".outbox'::regclass)
        order by t.relname <> 'outbox', t.relname
    loop
        execute format(position_sql, numbers) into handed_out;
        behind := null;
        -- No index leads to the timers' numbers, so they are read only after a move.
        if of_table <> '"oncebox".outbox_timer'::regclass or not "oncebox".sequence_canary_intact() then
            execute format('select %1$I from %2$s where %1$I > $1 order by 1 desc limit 1', column_name, of_table)
            into behind using handed_out;
        end if;
        if of_table = '"oncebox".inbox_set_aside'::regclass then
            -- A discarded message keeps its number.
            behind := greatest(behind, (
                select seq from "oncebox".inbox_discarded where seq > handed_out order by seq desc limit 1));
        end if;
        -- Writers may have drawn those numbers since the first look.
        execute format(position_sql, numbers) into handed_out;
        behind := case when behind > handed_out then behind end;
        return next;
    end loop;
end $_$;


--
-- Name: stage(text, anycompatible, anyelement, jsonb, uuid, integer, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.stage(topic text, key anycompatible, payload anyelement, headers jsonb DEFAULT NULL::jsonb, id uuid DEFAULT NULL::uuid, partition integer DEFAULT NULL::integer, lock_key boolean DEFAULT false) RETURNS uuid
    LANGUAGE sql
    AS $_$
    select "oncebox".stage($1, $2, convert_to($3::text, 'UTF8'), $4, $5, $6, $7)
$_$;


--
-- Name: stage(text, anycompatible, bytea, jsonb, uuid, integer, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.stage(topic text, key anycompatible, payload bytea, headers jsonb DEFAULT NULL::jsonb, id uuid DEFAULT NULL::uuid, partition integer DEFAULT NULL::integer, lock_key boolean DEFAULT false) RETURNS uuid
    LANGUAGE plpgsql
    AS $_$
declare
    key_bytes bytea := case
        when pg_typeof(key) = 'bytea'::regtype then key::text::bytea
        else convert_to(key::text, 'UTF8')
    end;
    header_bytes bytea := "oncebox".encode_headers(headers);
    size bigint := coalesce(length(key_bytes), 0)::bigint + coalesce(length(header_bytes), 0)
        + coalesce(length(payload), 0);
begin
    if topic is null or topic collate "C" !~ '^[A-Za-z0-9._-]+$' or length(topic) > 249 or topic in ('.', '..') then
        raise invalid_parameter_value using message = format(
            '%s is not a Kafka topic name: use 1 to 249 ASCII letters, digits, ".", "_" or "-"',
            coalesce(to_json(left(topic, 80))::text, 'null'));
    elsif size > 8388608 then
        raise program_limit_exceeded using message = format(
            'the event is %s bytes, and the limit is 8388608: store the data elsewhere and stage a reference to it',
            size);
    elsif stage.partition < 0 then
        raise invalid_parameter_value using message = 'partition must be 0 or more, or null to go by the key';
    elsif lock_key then
        perform "oncebox".lock_keys(array[topic], array[key_bytes]);
    end if;
    -- A UUIDv7: a random UUID with the time in its first 48 bits and its version raised from 4.
    id := coalesce(id, overlay(overlay(
        replace(gen_random_uuid()::text, '-', '') placing '7' from 13)
        placing lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0') from 1)::uuid);
    insert into "oncebox".outbox (id, partition, topic, key, headers, payload)
    values (id, stage.partition, topic, key_bytes, header_bytes, payload);
    return id;
end $_$;


--
-- Name: stage(text, anycompatible, text, jsonb, uuid, integer, boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.stage(topic text, key anycompatible, payload text, headers jsonb DEFAULT NULL::jsonb, id uuid DEFAULT NULL::uuid, partition integer DEFAULT NULL::integer, lock_key boolean DEFAULT false) RETURNS uuid
    LANGUAGE sql
    AS $_$
    select "oncebox".stage($1, $2, convert_to($3, 'UTF8'), $4, $5, $6, $7)
$_$;


--
-- Name: inbox; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox (
    expires_at timestamp with time zone NOT NULL,
    message_time bigint,
    consumer text NOT NULL COLLATE pg_catalog."C",
    id bytea NOT NULL,
    request_hash bytea,
    response bytea,
    accepted_times bigint[],
    window_floor bigint,
    below_floor bigint,
    handled_at timestamp with time zone DEFAULT now(),
    rerun_at timestamp with time zone
);


--
-- Name: inbox_attempts; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_attempts (
    consumer text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL,
    partition integer NOT NULL,
    kafka_offset bigint NOT NULL,
    unfinished integer NOT NULL,
    began_at timestamp with time zone DEFAULT now() NOT NULL,
    topic_id uuid
);


--
-- Name: inbox_consumer; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_consumer (
    consumer text NOT NULL COLLATE pg_catalog."C",
    paused_at timestamp with time zone,
    topics text[],
    id_source text,
    window_ms bigint,
    retention_ms bigint,
    at_most_once boolean
);


--
-- Name: inbox_discarded; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_discarded (
    seq bigint NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    id bytea NOT NULL,
    handler_id bytea,
    windowed boolean NOT NULL,
    idempotency_key uuid,
    in_doubt boolean NOT NULL,
    attempts integer NOT NULL,
    error text,
    discarded_at timestamp with time zone DEFAULT now() NOT NULL,
    discarded_by text DEFAULT SESSION_USER NOT NULL,
    reason text NOT NULL,
    topic text NOT NULL,
    partition integer NOT NULL,
    kafka_offset bigint NOT NULL,
    message_time bigint,
    key bytea,
    payload bytea,
    headers bytea NOT NULL,
    rerun uuid,
    new_ids boolean
);


--
-- Name: inbox_gaps; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_gaps (
    id bigint NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL,
    partition integer NOT NULL,
    topic_id uuid NOT NULL,
    cause text NOT NULL,
    first_offset bigint NOT NULL,
    end_offset bigint,
    found_at timestamp with time zone DEFAULT now() NOT NULL,
    acknowledged_at timestamp with time zone,
    acknowledged_by text,
    reason text,
    CONSTRAINT inbox_gaps_cause_check CHECK ((cause = ANY (ARRAY['deleted'::text, 'truncated'::text, 'recreated'::text, 'skipped'::text, 'corrupt'::text])))
);


--
-- Name: inbox_gaps_id_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.inbox_gaps ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.inbox_gaps_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: inbox_instance; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_instance (
    consumer text NOT NULL COLLATE pg_catalog."C",
    instance uuid NOT NULL,
    started_at timestamp with time zone DEFAULT now() NOT NULL,
    reported_at timestamp with time zone DEFAULT now() NOT NULL,
    host text NOT NULL,
    release text NOT NULL,
    topics text[] NOT NULL,
    id_source text NOT NULL,
    partitions text[] NOT NULL,
    lag bigint NOT NULL,
    oldest_ms bigint,
    state text NOT NULL,
    since timestamp with time zone NOT NULL,
    reason text
);


--
-- Name: inbox_own_gaps; Type: VIEW; Schema: oncebox; Owner: -
--

CREATE VIEW oncebox.inbox_own_gaps AS
 SELECT inbox_gaps.id,
    inbox_gaps.consumer,
    inbox_gaps.topic,
    inbox_gaps.partition,
    inbox_gaps.topic_id,
    inbox_gaps.cause,
    inbox_gaps.first_offset,
    inbox_gaps.end_offset,
    inbox_gaps.found_at,
    inbox_gaps.acknowledged_at,
    inbox_gaps.acknowledged_by,
    inbox_gaps.reason
   FROM oncebox.inbox_gaps
  WHERE has_table_privilege(('oncebox.inbox_offsets'::regclass)::oid, 'insert'::text)
  WITH CASCADED CHECK OPTION;


--
-- Name: inbox_own_offsets; Type: VIEW; Schema: oncebox; Owner: -
--

CREATE VIEW oncebox.inbox_own_offsets AS
 SELECT inbox_offsets.consumer,
    inbox_offsets.topic,
    inbox_offsets.partition
   FROM oncebox.inbox_offsets
  WHERE has_table_privilege(('oncebox.inbox_offsets'::regclass)::oid, 'insert'::text);


--
-- Name: inbox_rerun; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_rerun (
    id uuid NOT NULL,
    consumer text NOT NULL COLLATE pg_catalog."C",
    requested_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    topic text,
    key bytea,
    message_id bytea,
    since_ms bigint,
    until_ms bigint,
    new_ids boolean NOT NULL,
    repeats_effects boolean NOT NULL,
    first_seq bigint,
    last_seq bigint,
    acknowledged boolean DEFAULT false NOT NULL,
    cancelled boolean DEFAULT false NOT NULL,
    claims_pruned boolean DEFAULT false NOT NULL
);


--
-- Name: inbox_rerun_claim; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_rerun_claim (
    rerun uuid NOT NULL,
    id bytea NOT NULL,
    message_time bigint NOT NULL
);


--
-- Name: inbox_rerun_partition; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox_rerun_partition (
    rerun uuid NOT NULL,
    topic text NOT NULL,
    partition integer NOT NULL,
    topic_id uuid,
    first_offset bigint NOT NULL,
    reached bigint NOT NULL,
    start_offset bigint,
    next_offset bigint,
    end_offset bigint,
    done boolean DEFAULT false NOT NULL,
    gone bigint DEFAULT 0 NOT NULL,
    verdicts jsonb DEFAULT '{}'::jsonb NOT NULL,
    problem text
);


--
-- Name: inbox_set_aside_seq_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.inbox_set_aside ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.inbox_set_aside_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: operator_history; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.operator_history (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    began_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    actor text,
    role text DEFAULT SESSION_USER NOT NULL,
    action text NOT NULL,
    consumer text COLLATE pg_catalog."C",
    selection json NOT NULL,
    reason text,
    count bigint DEFAULT 0 NOT NULL,
    finished boolean DEFAULT false NOT NULL
);


--
-- Name: outbox; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.outbox (
    seq bigint NOT NULL,
    xid xid8 DEFAULT pg_current_xact_id() NOT NULL,
    staged_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    record_time timestamp with time zone,
    id uuid NOT NULL,
    partition integer,
    replayed boolean,
    topic text NOT NULL,
    key bytea,
    headers bytea,
    payload bytea
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_insert_threshold='-1', autovacuum_vacuum_cost_delay='0', toast.autovacuum_vacuum_scale_factor='0', toast.autovacuum_vacuum_threshold='5000', toast.autovacuum_vacuum_cost_delay='0');
ALTER TABLE ONLY oncebox.outbox ALTER COLUMN key SET STATISTICS 0;
ALTER TABLE ONLY oncebox.outbox ALTER COLUMN headers SET STATISTICS 0;
ALTER TABLE ONLY oncebox.outbox ALTER COLUMN payload SET STATISTICS 0;


--
-- Name: outbox_discarded; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.outbox_discarded (
    number bigint NOT NULL,
    discarded_at timestamp with time zone DEFAULT now() NOT NULL,
    staged_at timestamp with time zone NOT NULL,
    record_time timestamp with time zone,
    id uuid NOT NULL,
    partition integer,
    topic text NOT NULL,
    key bytea,
    headers bytea,
    payload bytea,
    error text NOT NULL,
    reason text NOT NULL,
    discarded_by text DEFAULT SESSION_USER NOT NULL
);


--
-- Name: outbox_discarded_number_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.outbox_discarded ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.outbox_discarded_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: outbox_held_event; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.outbox_held_event (
    seq bigint NOT NULL,
    id uuid NOT NULL,
    held_at timestamp with time zone DEFAULT now() NOT NULL,
    topic text NOT NULL,
    key bytea,
    error text NOT NULL
);


--
-- Name: outbox_held_topic; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.outbox_held_topic (
    topic text NOT NULL,
    held_at timestamp with time zone DEFAULT now() NOT NULL,
    error text NOT NULL
);


--
-- Name: outbox_published; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.outbox_published (
    number bigint NOT NULL,
    published_at timestamp with time zone DEFAULT now() NOT NULL,
    staged_at timestamp with time zone NOT NULL,
    record_time timestamp with time zone,
    id uuid NOT NULL,
    partition integer,
    topic text NOT NULL,
    key bytea,
    headers bytea,
    payload bytea
)
WITH (autovacuum_vacuum_scale_factor='0.02');


--
-- Name: outbox_published_number_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.outbox_published ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.outbox_published_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: outbox_replay; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.outbox_replay (
    number bigint NOT NULL,
    replayed_at timestamp with time zone DEFAULT now() NOT NULL,
    last_number bigint NOT NULL,
    topic text,
    key bytea,
    since timestamp with time zone,
    until timestamp with time zone
);


--
-- Name: outbox_replay_number_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.outbox_replay ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.outbox_replay_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: outbox_seq_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.outbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.outbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: outbox_timer_seq_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.outbox_timer ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.outbox_timer_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: relay_batch; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.relay_batch (
    token uuid NOT NULL,
    number bigint NOT NULL,
    marker_name text,
    bounds bigint[] NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='500', vacuum_truncate=off);
ALTER TABLE ONLY oncebox.relay_batch ALTER COLUMN bounds SET STORAGE EXTERNAL;


--
-- Name: relay_batch_number_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

ALTER TABLE oncebox.relay_batch ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME oncebox.relay_batch_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: relay_lease; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.relay_lease (
    stamp uuid DEFAULT gen_random_uuid() NOT NULL,
    default_name text DEFAULT "right"((gen_random_uuid())::text, 12) NOT NULL,
    holder uuid,
    holder_label text,
    duration interval,
    expires_at timestamp with time zone,
    paused_at timestamp with time zone,
    problem text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='500', vacuum_truncate=off);


--
-- Name: schema_history; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.schema_history (
    version integer NOT NULL,
    name character varying(255),
    applied_on character varying(255),
    checksum character varying(255)
);


--
-- Name: schema_version; Type: VIEW; Schema: oncebox; Owner: -
--

CREATE VIEW oncebox.schema_version AS
 SELECT 2 AS version,
    1 AS oldest_compatible;


--
-- Name: sequence_canary; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.sequence_canary (
    token bigint NOT NULL,
    last_moved bigint
);


--
-- Name: sequence_canary_seq; Type: SEQUENCE; Schema: oncebox; Owner: -
--

CREATE SEQUENCE oncebox.sequence_canary_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: effects; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.effects (
    n bigint NOT NULL,
    key bytea,
    value bytea
);


--
-- Name: effects_n_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.effects ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.effects_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: last_marker; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.last_marker (
    key bytea,
    payload bytea
);


--
-- Name: mended; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.mended (
);


--
-- Name: tries; Type: SEQUENCE; Schema: public; Owner: -
--

CREATE SEQUENCE public.tries
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Data for Name: inbox; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox VALUES ('2126-12-10 02:18:07.266687+00', 1798940887266, 'name-of-this-run-dedup', 'disk', NULL, NULL, '{1798940887266}', NULL, NULL, '2027-01-03 01:48:08.527687+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:10.62386+00', 1798940889612, 'name-of-this-run-repaired', '01a2d93b-920c-7d63-9639-ca1c2f410862', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:10.62386+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:12.852095+00', 1798940891161, 'name-of-this-run-repaired', 'rerun', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:12.057372+00', '2027-01-03 01:48:12.852095+00');
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:13.877966+00', 1798940893122, 'name-of-this-run', 'in doubt', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:13.877966+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:16.337518+00', 1798940895074, 'name-of-this-run', 'handled', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:16.337518+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:16.343549+00', 1798940895074, 'name-of-this-run', 'handled, with a long id handled, k8\221\221\206eO`\322S\027\314\272\344Ft\341\325\373(zE\005\255\243\236\024\002;''Y\006', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:16.343549+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:16.347035+00', 1798940895074, 'name-of-this-run', 'rejected', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:16.347035+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:16.351381+00', 1798940895074, 'name-of-this-run', 'crashed', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:16.351381+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:16.351296+00', 1798940895074, 'name-of-this-run', 'waiting', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:16.351296+00', NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-10 01:48:16.802874+00', 1798940895074, 'name-of-this-run', 'discarded', NULL, NULL, NULL, NULL, NULL, '2027-01-03 01:48:16.346926+00', NULL);


--
-- Data for Name: inbox_attempts; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_attempts VALUES ('name-of-this-run', 'name-of-this-run-in', 0, 6, 1, '2027-01-03 01:48:17.219762+00', '00000000-0000-0000-0000-000000000000');


--
-- Data for Name: inbox_consumer; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_consumer VALUES ('name-of-this-run-dedup', NULL, '{name-of-this-run-alerts}', 'key', 1800000, 3153600000000, false);
INSERT INTO oncebox.inbox_consumer VALUES ('name-of-this-run-repaired', NULL, '{name-of-this-run-repaired}', 'default', NULL, 3153600000000, false);
INSERT INTO oncebox.inbox_consumer VALUES ('name-of-this-run', NULL, '{name-of-this-run-in}', 'default', NULL, 3153600000000, false);


--
-- Data for Name: inbox_discarded; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_discarded VALUES (4, 'name-of-this-run', 'discarded', NULL, false, '2926a2e8-88af-8d0d-b48c-0e21e9af521c', false, 1, 'scripted rejection', '2027-01-03 01:48:16.802874+00', 'postgres', 'unwanted', 'name-of-this-run-in', 0, 5, 1798940895074, 'd', 'discarded', '\000\000\000\002id\000\000\000\011discarded\000\000\000\002do\000\000\000\006reject', NULL, NULL);


--
-- Data for Name: inbox_gaps; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_gaps OVERRIDING SYSTEM VALUE VALUES (1, 'name-of-this-run-repaired', 'name-of-this-run-repaired', 0, 'ddf18243-6ee1-4388-9d10-e4a2c6a04ff4', 'deleted', 2, 4, '2027-01-03 01:48:12.321326+00', NULL, NULL, NULL);


--
-- Data for Name: inbox_instance; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_instance VALUES ('name-of-this-run-dedup', '9c5eecb8-d946-41f3-bee7-b42693b8d3cb', '2027-01-03 01:48:07.949889+00', '2027-01-03 01:48:09.338654+00', 'vm (pid 6169)', '0.1.0', '{name-of-this-run-alerts}', 'key', '{}', 0, NULL, 'gone', '2027-01-03 01:48:09.338654+00', 'it was shut down');
INSERT INTO oncebox.inbox_instance VALUES ('name-of-this-run-repaired', 'eb0a7a7a-2b38-4972-8c71-8a232e581502', '2027-01-03 01:48:09.634978+00', '2027-01-03 01:48:10.833485+00', 'vm (pid 6384)', '0.1.0', '{name-of-this-run-repaired}', 'default', '{}', 0, NULL, 'gone', '2027-01-03 01:48:10.833485+00', 'it was shut down');
INSERT INTO oncebox.inbox_instance VALUES ('name-of-this-run-repaired', '3ce8848d-c330-47d0-b32c-43c2546b2681', '2027-01-03 01:48:11.808211+00', '2027-01-03 01:48:12.817298+00', 'vm (pid 6629)', '0.1.0', '{name-of-this-run-repaired}', 'default', '{name-of-this-run-repaired:0}', 0, NULL, 'flowing', '2027-01-03 01:48:12.817298+00', NULL);
INSERT INTO oncebox.inbox_instance VALUES ('name-of-this-run', '9d552717-55eb-4c71-ab2a-e7922ffd7472', '2027-01-03 01:48:13.740396+00', '2027-01-03 01:48:14.982552+00', 'vm (pid 6842)', '0.1.0', '{name-of-this-run-in}', 'default', '{}', 0, NULL, 'gone', '2027-01-03 01:48:14.982552+00', 'it was shut down');
INSERT INTO oncebox.inbox_instance VALUES ('name-of-this-run', 'ecec64d4-249d-492e-9517-b987a9693915', '2027-01-03 01:48:16.196168+00', '2027-01-03 01:48:17.207284+00', 'vm (pid 7074)', '0.1.0', '{name-of-this-run-in}', 'default', '{name-of-this-run-in:0}', 0, NULL, 'flowing', '2027-01-03 01:48:17.207284+00', NULL);


--
-- Data for Name: inbox_offsets; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_offsets VALUES ('name-of-this-run-dedup', 'name-of-this-run-alerts', 0, 1, '5ed3cb25-20da-4fc7-bb03-47756172a2c7', 0, '2027-01-03 01:48:08.115565+00', false, 1, 0);
INSERT INTO oncebox.inbox_offsets VALUES ('name-of-this-run-repaired', 'name-of-this-run-repaired', 0, 5, 'ddf18243-6ee1-4388-9d10-e4a2c6a04ff4', 1, '2027-01-03 01:48:09.778362+00', false, 1, 0);
INSERT INTO oncebox.inbox_offsets VALUES ('name-of-this-run', 'name-of-this-run-in', 0, 7, 'e71d1d8e-cc5d-4b81-ac3c-99b10f6a32f3', 1, '2027-01-03 01:48:13.862759+00', false, 1, 0);


--
-- Data for Name: inbox_rerun; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_rerun VALUES ('48c4f2ee-6d08-4c41-a323-e889c08805b9', 'name-of-this-run-repaired', '2027-01-03 01:48:12.384513+00', NULL, NULL, 'rerun', NULL, NULL, false, false, 1, 1, true, false, false);


--
-- Data for Name: inbox_rerun_claim; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_rerun_claim VALUES ('48c4f2ee-6d08-4c41-a323-e889c08805b9', 'rerun', 0);


--
-- Data for Name: inbox_rerun_partition; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_rerun_partition VALUES ('48c4f2ee-6d08-4c41-a323-e889c08805b9', 'name-of-this-run-repaired', 0, 'ddf18243-6ee1-4388-9d10-e4a2c6a04ff4', 0, 5, 4, 5, 5, true, 4, '{"handled": 1}', NULL);


--
-- Data for Name: inbox_set_aside; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (2, 'name-of-this-run', 'in doubt', NULL, false, 'b12904f9-f737-89ef-8392-45ddf3989efb', 'name-of-this-run-in:a', false, 'in_doubt', '-infinity', 209203793656050522, 1, 'scripted failure', '2027-01-03 01:48:13.877966+00', 'name-of-this-run-in', 0, 0, 1798940893122, 'a', 'in doubt', '\000\000\000\002id\000\000\000\010in doubt\000\000\000\002do\000\000\000\004fail', NULL, NULL);
INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (3, 'name-of-this-run', 'rejected', NULL, false, '085da7d0-5b99-8f51-ad90-e42aba05a5d3', 'name-of-this-run-in:c', true, 'failed', '-infinity', NULL, 1, 'scripted rejection', '2027-01-03 01:48:16.347035+00', 'name-of-this-run-in', 0, 3, 1798940895074, 'c', 'rejected', '\000\000\000\002id\000\000\000\010rejected\000\000\000\002do\000\000\000\006reject', NULL, NULL);
INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (5, 'name-of-this-run', 'crashed', NULL, false, '9d13d061-617d-81a6-a9e0-5ace324f817b', 'name-of-this-run-in:d', true, 'waiting', '-infinity', NULL, 0, NULL, '2027-01-03 01:48:16.351381+00', 'name-of-this-run-in', 0, 6, 1798940895074, 'd', 'crashed', '\000\000\000\002id\000\000\000\007crashed\000\000\000\002do\000\000\000\005crash', NULL, NULL);
INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (6, 'name-of-this-run', 'waiting', NULL, false, 'ec2ce670-6f0e-8df8-8b53-759ddd7a7a29', 'name-of-this-run-in:c', true, 'waiting', '-infinity', NULL, 0, NULL, '2027-01-03 01:48:16.351296+00', 'name-of-this-run-in', 0, 4, 1798940895074, 'c', 'waiting', '\000\000\000\002id\000\000\000\007waiting', NULL, NULL);


--
-- Data for Name: operator_history; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.operator_history VALUES ('fcc3f4a8-3425-406f-9909-9de115aa2a4d', '2027-01-03 01:48:06.779815+00', '@vm', 'postgres', 'migrate', NULL, '{"versions":[1,2]}', NULL, 2, true);
INSERT INTO oncebox.operator_history VALUES ('e6d83ba3-30d4-404d-8707-6e8d9b121cbd', '2027-01-03 01:48:10.895444+00', '@vm', 'postgres', 'replay', NULL, '{"topic":"name-of-this-run-repaired"}', NULL, 1, true);
INSERT INTO oncebox.operator_history VALUES ('48c4f2ee-6d08-4c41-a323-e889c08805b9', '2027-01-03 01:48:12.38403+00', '@vm', 'postgres', 'reprocess', 'name-of-this-run-repaired', '{"id":"rerun"}', NULL, 0, false);
INSERT INTO oncebox.operator_history VALUES ('428bbb24-e7b9-4bdc-8593-d12d63728c62', '2027-01-03 01:48:16.792293+00', '@vm', 'postgres', 'failed discard', 'name-of-this-run', '{"ids":[4]}', 'unwanted', 1, true);
INSERT INTO oncebox.operator_history VALUES ('a55e397f-81e5-4077-8e59-aa5fcc6acb5a', '2027-01-03 01:48:19.736992+00', '@vm', 'postgres', 'failed discard', NULL, '{"ids":["01a2d93b-b090-7f60-8dd3-0bb62ef5c5c2"]}', 'unwanted', 1, true);


--
-- Data for Name: outbox; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (9, '804', '2027-01-03 01:48:17.424229+00', NULL, '01a2d93b-b090-7bd6-aca3-e3e3e5c1743e', NULL, NULL, 'name-of-this-run-out', 'held', NULL, 'a4ayc/80/OGda4BO/1o/V0etpOqiLx1JwB5S3beHW0s=1HNeOiZeFu7gP1lxi5tdAwGcB9i2xR+Q2jpmbuwTqzU=TgdAhWK+24tgzgXB3s/jrRa3IjCWfeAfZAt+Rym0n84=SyJ3d9TdH8Ycb4hPSGQdArTRIdP9Moywi1Ux/Kzav4o=7y0SfeN7lCuq0GFF5UsMYZofIjJ7LrvPvsePVWSv450=5/bAEXdujbfNMwtUF0/Xb30CFrYSOHpf/PuB5vCRloM=eQJpm+Qsio5G+7tFAXJlF+hrIsVqGJ92JabaSQgbJFE=LGJCMs3SIXcSlN+7MQrKAAoN9qyLZraW2Q7wb977ZKM=GVgeJ9587QD/HOULIEfnpWfHaxy666vl7wP3wwF7tbc=SkTcFTZCBKgP6A6QOUVcwWCCgYIP4rJPHlIzreavHdU=T8grJq7LR9KGjE7741gXMqPny8xsLvsyBiwIFwoF7rg=a1HUMd9dfxQcvs7M957fPdhhw7QGnwsRZho+76y7qRg=P9ujXwTcjEYphsmSvPh1VGJXETByqQnBYvfkcOWB4ng=hSeokeIkE2lQ/zLKIStFvJP2n7uAHDsevtrFJ3X5nmE=5in6ZZjXMnaPfHJrS2IShfnDuFMDkAqpEgF9t2F9i9s=sX720Zx6Wx7oO5B8WVUm3LHrBtuCJ9ZQ1d2gqfTOjNk=RSNUDxUEzRcQDEg16Ft+79SZEVgPjv/wWZqPKDvmueM=TslZn8ID0XajAVNsLgkaGbyFJ1myVb1oGIEKQsX+0Uo=lADxshy1J9f6PT6rupNVehjr56LKTkcc/l5MW0yn92c=9co490ih1ur3JrikL7V1w8cfGGSoFDMBeC3hPaLZICs=b0tmEhJfs6Da7NJ5nf1snCmUJP2SD5swgRCiwfvY9EM=eF8+x+sy8wuQzQ/PNlfTiLX/Qpfy+XFv9m6bacBd3Qk=U1+jDX4l3YpJ8VNneXNOyChhCNEV2lBF1387QYXY95A=wjVgaenR55ypJDeBU8+7+01EFrH5nUGilAv9tmxTGds=t6Voc813HyxEbTabZJQwtlp1a6J4/5fsgbtvVbLnNWk=X5xKsIysdFfpERow5GZJIGB+osEVoUM9e+mOl+ZCRMo=ZwZxzZdAQVYiblB5c/KrgzDTAiypbgyTvb2zIMQa3K8=WeGXBtUdOfZnEcJlPNfrEpHJTZtV6xS9p0zk3GNtAVo=NRNaqmzCOJG0DLPzeMU6F6ESchDOYOElzPA+/P2uxFg=YktgxYydi/tv8YhsL9YF0q3rbqTaV2BoIBtsaVjOk/Q=');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (10, '804', '2027-01-03 01:48:17.424256+00', NULL, '01a2d93b-b090-7a27-b42a-c06f39d8fa90', NULL, NULL, 'name-of-this-run-out', 'held', NULL, 'behind');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (11, '804', '2027-01-03 01:48:17.424277+00', NULL, '01a2d93b-b090-7251-9280-5fab66e9a9ca', NULL, NULL, 'name-of-this-run-absent', 'k', NULL, 'for a missing topic');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (12, '826', '2027-01-03 01:48:19.763089+00', NULL, '01a2d93b-b9b2-71f4-9d0e-044e81b7920b', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'recorded 1');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (13, '826', '2027-01-03 01:48:19.763249+00', NULL, '01a2d93b-b9b3-7632-8b64-acfb74ab3d99', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'recorded 2');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (14, '826', '2027-01-03 01:48:19.763291+00', NULL, '01a2d93b-b9b3-71f7-8b11-d8c4ab127bf9', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'recorded 3');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (15, '832', '2027-01-03 01:48:19.989706+00', NULL, '01a2d93b-ba95-799e-be07-78fb6f838ee7', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'pending 1');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (16, '832', '2027-01-03 01:48:19.989804+00', NULL, '01a2d93b-ba95-76ae-866e-ae336f51f015', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'pending 2');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (17, '832', '2027-01-03 01:48:19.989829+00', NULL, '01a2d93b-ba95-7d46-965b-788f9561df8d', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'pending 3');


--
-- Data for Name: outbox_discarded; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_discarded OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-03 01:48:19.739281+00', '2027-01-03 01:48:17.424131+00', NULL, '01a2d93b-b090-7f60-8dd3-0bb62ef5c5c2', NULL, 'name-of-this-run-out', 'discarded', NULL, 'a4ayc/80/OGda4BO/1o/V0etpOqiLx1JwB5S3beHW0s=1HNeOiZeFu7gP1lxi5tdAwGcB9i2xR+Q2jpmbuwTqzU=TgdAhWK+24tgzgXB3s/jrRa3IjCWfeAfZAt+Rym0n84=SyJ3d9TdH8Ycb4hPSGQdArTRIdP9Moywi1Ux/Kzav4o=7y0SfeN7lCuq0GFF5UsMYZofIjJ7LrvPvsePVWSv450=5/bAEXdujbfNMwtUF0/Xb30CFrYSOHpf/PuB5vCRloM=eQJpm+Qsio5G+7tFAXJlF+hrIsVqGJ92JabaSQgbJFE=LGJCMs3SIXcSlN+7MQrKAAoN9qyLZraW2Q7wb977ZKM=GVgeJ9587QD/HOULIEfnpWfHaxy666vl7wP3wwF7tbc=SkTcFTZCBKgP6A6QOUVcwWCCgYIP4rJPHlIzreavHdU=T8grJq7LR9KGjE7741gXMqPny8xsLvsyBiwIFwoF7rg=a1HUMd9dfxQcvs7M957fPdhhw7QGnwsRZho+76y7qRg=P9ujXwTcjEYphsmSvPh1VGJXETByqQnBYvfkcOWB4ng=hSeokeIkE2lQ/zLKIStFvJP2n7uAHDsevtrFJ3X5nmE=5in6ZZjXMnaPfHJrS2IShfnDuFMDkAqpEgF9t2F9i9s=sX720Zx6Wx7oO5B8WVUm3LHrBtuCJ9ZQ1d2gqfTOjNk=RSNUDxUEzRcQDEg16Ft+79SZEVgPjv/wWZqPKDvmueM=TslZn8ID0XajAVNsLgkaGbyFJ1myVb1oGIEKQsX+0Uo=lADxshy1J9f6PT6rupNVehjr56LKTkcc/l5MW0yn92c=9co490ih1ur3JrikL7V1w8cfGGSoFDMBeC3hPaLZICs=b0tmEhJfs6Da7NJ5nf1snCmUJP2SD5swgRCiwfvY9EM=eF8+x+sy8wuQzQ/PNlfTiLX/Qpfy+XFv9m6bacBd3Qk=U1+jDX4l3YpJ8VNneXNOyChhCNEV2lBF1387QYXY95A=wjVgaenR55ypJDeBU8+7+01EFrH5nUGilAv9tmxTGds=t6Voc813HyxEbTabZJQwtlp1a6J4/5fsgbtvVbLnNWk=X5xKsIysdFfpERow5GZJIGB+osEVoUM9e+mOl+ZCRMo=ZwZxzZdAQVYiblB5c/KrgzDTAiypbgyTvb2zIMQa3K8=WeGXBtUdOfZnEcJlPNfrEpHJTZtV6xS9p0zk3GNtAVo=NRNaqmzCOJG0DLPzeMU6F6ESchDOYOElzPA+/P2uxFg=YktgxYydi/tv8YhsL9YF0q3rbqTaV2BoIBtsaVjOk/Q=', 'the event is too large at 1329 bytes: raise the topic''s max.message.bytes, and the relay''s message.max.bytes if you set it, then retry', 'unwanted', 'postgres');


--
-- Data for Name: outbox_held_event; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_held_event VALUES (9, '01a2d93b-b090-7bd6-aca3-e3e3e5c1743e', '2027-01-03 01:48:19.641327+00', 'name-of-this-run-out', 'held', 'the event is too large at 1324 bytes: raise the topic''s max.message.bytes, and the relay''s message.max.bytes if you set it, then retry');


--
-- Data for Name: outbox_held_topic; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_held_topic VALUES ('name-of-this-run-absent', '2027-01-03 01:48:18.403631+00', 'the topic does not exist: create it, or discard its events if the name is wrong');


--
-- Data for Name: outbox_published; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_published OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-03 01:48:10.623161+00', '2027-01-03 01:48:09.612846+00', NULL, '01a2d93b-920c-7d63-9639-ca1c2f410862', NULL, 'name-of-this-run-repaired', 'k', NULL, 'replayed');
INSERT INTO oncebox.outbox_published OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-03 01:48:19.685951+00', '2027-01-03 01:48:17.423519+00', NULL, '01a2d93b-b08f-7c6b-82d4-32b904eb214f', NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'kept 1');
INSERT INTO oncebox.outbox_published OVERRIDING SYSTEM VALUE VALUES (3, '2027-01-03 01:48:19.685951+00', '2027-01-03 01:48:17.423663+00', NULL, '01a2d93b-b08f-7152-8cdf-b17c6ebce6a8', NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'kept 2');
INSERT INTO oncebox.outbox_published OVERRIDING SYSTEM VALUE VALUES (4, '2027-01-03 01:48:19.685951+00', '2027-01-03 01:48:17.423709+00', NULL, '01a2d93b-b08f-7375-a556-2d5220e62d73', NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'kept 3');


--
-- Data for Name: outbox_replay; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_replay OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-03 01:48:10.896167+00', 1, 'name-of-this-run-repaired', NULL, NULL, NULL);


--
-- Data for Name: outbox_timer; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_timer OVERRIDING SYSTEM VALUE VALUES ('2999-01-01 00:00:00+00', 1, '804', '2027-01-03 01:48:17.425276+00', '01a2d93b-b090-7e33-818f-c83d12ea8926', NULL, 'timer', 'name-of-this-run-out', 'k', NULL, 'later');


--
-- Data for Name: relay_batch; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.relay_batch OVERRIDING SYSTEM VALUE VALUES ('951daec8-e4ee-409c-8034-b42e805ac9ee', 7, 'name-of-this-run', '{12,15}');


--
-- Data for Name: relay_lease; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.relay_lease VALUES ('422f8f34-f58d-41a3-aeb7-dbe353a1a89d', 'a38cd2649a31', '89816c34-c54f-4e02-8268-027066a243a2', 'vm (pid 7117)', '00:00:06', '2027-01-03 01:48:25.938202+00', NULL, NULL);


--
-- Data for Name: schema_history; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.schema_history VALUES (1, 'install', '2027-01-03T01:48:06.554033532Z', '9511381362020404825');
INSERT INTO oncebox.schema_history VALUES (2, 'release_2', '2027-01-03T01:48:06.635202041Z', '2793261508427723468');


--
-- Data for Name: sequence_canary; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.sequence_canary VALUES (79363120265850, NULL);


--
-- Data for Name: effects; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (1, 'k', 'replayed');
INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (2, 'k', 'rerun');
INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (3, 'k', 'rerun');
INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (5, 'b', 'handled');
INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (6, 'b', 'handled, with a long id handled, with a long id handled, with a long id handled, with a long id ');


--
-- Data for Name: last_marker; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.last_marker VALUES ('committed', '951daec8-e4ee-409c-8034-b42e805ac9ee');


--
-- Data for Name: mended; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Name: inbox_gaps_id_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.inbox_gaps_id_seq', 1, true);


--
-- Name: inbox_set_aside_seq_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.inbox_set_aside_seq_seq', 6, true);


--
-- Name: outbox_discarded_number_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_discarded_number_seq', 1, true);


--
-- Name: outbox_published_number_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_published_number_seq', 7, true);


--
-- Name: outbox_replay_number_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_replay_number_seq', 1, true);


--
-- Name: outbox_seq_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_seq_seq', 17, true);


--
-- Name: outbox_timer_seq_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_timer_seq_seq', 1, true);


--
-- Name: relay_batch_number_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.relay_batch_number_seq', 7, true);


--
-- Name: sequence_canary_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.sequence_canary_seq', 79363120265850, true);


--
-- Name: effects_n_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.effects_n_seq', 9, true);


--
-- Name: tries; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.tries', 4, true);


--
-- Name: inbox_attempts inbox_attempts_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_attempts
    ADD CONSTRAINT inbox_attempts_pkey PRIMARY KEY (consumer, topic, partition, kafka_offset);


--
-- Name: inbox_consumer inbox_consumer_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_consumer
    ADD CONSTRAINT inbox_consumer_pkey PRIMARY KEY (consumer);


--
-- Name: inbox_discarded inbox_discarded_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_discarded
    ADD CONSTRAINT inbox_discarded_pkey PRIMARY KEY (seq);


--
-- Name: inbox_gaps inbox_gaps_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_gaps
    ADD CONSTRAINT inbox_gaps_pkey PRIMARY KEY (id);


--
-- Name: inbox_instance inbox_instance_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_instance
    ADD CONSTRAINT inbox_instance_pkey PRIMARY KEY (consumer, instance);


--
-- Name: inbox_offsets inbox_offsets_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_offsets
    ADD CONSTRAINT inbox_offsets_pkey PRIMARY KEY (consumer, topic, partition);


--
-- Name: inbox inbox_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (consumer, id);


--
-- Name: inbox_rerun_claim inbox_rerun_claim_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_rerun_claim
    ADD CONSTRAINT inbox_rerun_claim_pkey PRIMARY KEY (rerun, id, message_time);


--
-- Name: inbox_rerun_partition inbox_rerun_partition_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_rerun_partition
    ADD CONSTRAINT inbox_rerun_partition_pkey PRIMARY KEY (rerun, topic, partition);


--
-- Name: inbox_rerun inbox_rerun_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_rerun
    ADD CONSTRAINT inbox_rerun_pkey PRIMARY KEY (id);


--
-- Name: inbox_set_aside inbox_set_aside_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_set_aside
    ADD CONSTRAINT inbox_set_aside_pkey PRIMARY KEY (seq);


--
-- Name: operator_history operator_history_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.operator_history
    ADD CONSTRAINT operator_history_pkey PRIMARY KEY (id);


--
-- Name: outbox_discarded outbox_discarded_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.outbox_discarded
    ADD CONSTRAINT outbox_discarded_pkey PRIMARY KEY (number);


--
-- Name: outbox_held_event outbox_held_event_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.outbox_held_event
    ADD CONSTRAINT outbox_held_event_pkey PRIMARY KEY (seq);


--
-- Name: outbox_held_topic outbox_held_topic_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.outbox_held_topic
    ADD CONSTRAINT outbox_held_topic_pkey PRIMARY KEY (topic);


--
-- Name: outbox outbox_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (seq);


--
-- Name: outbox_published outbox_published_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.outbox_published
    ADD CONSTRAINT outbox_published_pkey PRIMARY KEY (number);


--
-- Name: outbox_replay outbox_replay_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.outbox_replay
    ADD CONSTRAINT outbox_replay_pkey PRIMARY KEY (number);


--
-- Name: outbox_timer outbox_timer_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.outbox_timer
    ADD CONSTRAINT outbox_timer_pkey PRIMARY KEY (due_at, seq);


--
-- Name: relay_batch relay_batch_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.relay_batch
    ADD CONSTRAINT relay_batch_pkey PRIMARY KEY (token);


--
-- Name: relay_lease relay_lease_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.relay_lease
    ADD CONSTRAINT relay_lease_pkey PRIMARY KEY (stamp);


--
-- Name: schema_history schema_history_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.schema_history
    ADD CONSTRAINT schema_history_pkey PRIMARY KEY (version);


--
-- Name: sequence_canary sequence_canary_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.sequence_canary
    ADD CONSTRAINT sequence_canary_pkey PRIMARY KEY (token);


--
-- Name: inbox_discarded_id; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_discarded_id ON oncebox.inbox_discarded USING btree (id);


--
-- Name: inbox_expiry; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_expiry ON oncebox.inbox USING btree (consumer, expires_at);


--
-- Name: inbox_gaps_partition; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_gaps_partition ON oncebox.inbox_gaps USING btree (consumer, topic, partition);


--
-- Name: inbox_rerun_partition_open; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_rerun_partition_open ON oncebox.inbox_rerun_partition USING btree (rerun) WHERE (NOT done);


--
-- Name: inbox_set_aside_id; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_set_aside_id ON oncebox.inbox_set_aside USING btree (id);


--
-- Name: inbox_set_aside_lane; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_set_aside_lane ON oncebox.inbox_set_aside USING btree (consumer, lane, seq) WHERE holds;


--
-- Name: operator_history_by_time; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX operator_history_by_time ON oncebox.operator_history USING btree (began_at);


--
-- Name: outbox_by_xid; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX outbox_by_xid ON oncebox.outbox USING btree (xid, seq);


--
-- Name: outbox_held_event_by_key; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX outbox_held_event_by_key ON oncebox.outbox_held_event USING btree (topic COLLATE "C", substr(key, 1, 1024), seq);


--
-- Name: outbox_timer_by_name; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE UNIQUE INDEX outbox_timer_by_name ON oncebox.outbox_timer USING btree (name) WHERE (name IS NOT NULL);


--
-- Name: outbox_timer_by_xid; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX outbox_timer_by_xid ON oncebox.outbox_timer USING btree (xid, due_at, seq) WHERE (xid > '0'::xid8);


--
-- Name: outbox_timer moved; Type: TRIGGER; Schema: oncebox; Owner: -
--

CREATE TRIGGER moved BEFORE UPDATE OF due_at ON oncebox.outbox_timer FOR EACH ROW WHEN ((new.xid = old.xid)) EXECUTE FUNCTION oncebox.outbox_timer_moved();


--
-- PostgreSQL database dump complete
--

