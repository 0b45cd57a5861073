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
-- Name: inbox_accept(text, bytea[], bytea[], bigint[], bigint, bigint, bigint, integer); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_accept(consumer_name text, ids bytea[], lanes bytea[], times bigint[], window_ms bigint, retention_ms bigint, server bigint, timeout_ms integer) RETURNS integer[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
declare
    entered boolean := "oncebox".inbox_enter(server, timeout_ms);
    expiry timestamptz := now() + retention_ms * interval '1 ms';
    verdicts integer[];
    held boolean[];
begin
    if window_ms is not null then
        for i in 1 .. cardinality(ids) loop
            insert into "oncebox".inbox as last (consumer, id, expires_at, message_time)
            values (consumer_name, ids[i], expiry, times[i])
            on conflict (consumer, id) do update
            set expires_at = excluded.expires_at, message_time = excluded.message_time
            where excluded.message_time::numeric - last.message_time >= window_ms;
            verdicts[i] := found::integer;
        end loop;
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
-- Name: inbox_server(); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.inbox_server() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ select (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint $$;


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
-- Name: outbox_end_holds(uuid[], text, text); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.outbox_end_holds(event_ids uuid[], of_topic text, discard_reason text, OUT events bigint, OUT topics bigint, OUT unfinished boolean) RETURNS record
    LANGUAGE plpgsql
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
        then array(select seq from "oncebox".outbox where topic = of_topic order by seq limit chunk)
        else array(
            select seq from "oncebox".outbox_held_event where id = any (event_ids) or topic = of_topic
            order by seq limit case when discard_reason is not null then chunk end)
    end;
    events := cardinality(seqs);
    unfinished := discard_reason is not null and events = chunk;

    if discard_reason is not null then
        with gone as (delete from "oncebox".outbox where seq = any (seqs) returning *)
        insert into "oncebox".outbox_discarded
            (staged_at, record_time, id, partition, topic, key, headers, payload, error, reason)
        select staged_at, record_time, g.id, partition, g.topic, g.key, headers, payload,
            coalesce(h.error, topic_error), discard_reason
        from gone g left join "oncebox".outbox_held_event h using (seq) order by seq;
    end if;
    delete from "oncebox".outbox_held_event where seq = any (seqs);
    -- While the topic stays held, there is nothing new for the leader to see.
    if events + topics > 0 and not (unfinished and topics > 0) then
        delete from "oncebox".outbox_held_topic where topic = of_topic;
        update "oncebox".relay_lease set stamp = gen_random_uuid();
    end if;
end $$;


--
-- Name: relay_claim(uuid, uuid, uuid, text, uuid[], bigint, text, bigint, integer, integer, bigint); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_claim(old_stamp uuid, new_stamp uuid, new_token uuid, new_marker_name text, unsettled uuid[], hint_next bigint, hint_snapshot text, last_seq bigint, max_examined integer, max_events integer, max_bytes bigint, OUT stamp_matched boolean, OUT examined integer, OUT events integer, OUT cut_short boolean, OUT next_seq bigint, OUT snapshot text, OUT first_seq bigint) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
    -- After this many transactions, one plain scan is cheaper than a probe for each.
    max_probes constant bigint := 200000;
    seen pg_snapshot := hint_snapshot::pg_snapshot;
    seen_xmax bigint := pg_snapshot_xmax(seen)::text::bigint;
    paused boolean;
    held_topics text[];
    any_held_events boolean;
    in_flight bigint[];
    in_flight_end bigint := 0;
    new_bounds bigint[];
begin
    examined := 0; events := 0; cut_short := false; next_seq := hint_next; snapshot := hint_snapshot;
    select l.paused_at is not null, (select array_agg(topic) from "oncebox".outbox_held_topic),
        (select min(seq) from "oncebox".outbox_held_event) is not null
    into paused, held_topics, any_held_events
    from "oncebox".relay_lease l where l.stamp = old_stamp;
    stamp_matched := found;
    if not stamp_matched or paused then
        return;
    end if;
    if pg_snapshot_xmax(pg_current_snapshot())::text::bigint - seen_xmax not between 0 and max_probes then
        hint_next := 0; seen := null; seen_xmax := null;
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
        -- `size` is null for a row that is passed over. Looking into an array copies it for each row,
        -- so the usual row must get by without.
        select o.seq, case
            when o.seq < in_flight_end and width_bucket(o.seq, in_flight) % 2 = 1 then null
            when o.topic = any (held_topics) then null
            when any_held_events and (select case
                when o.key is null then (select true from "oncebox".outbox_held_event h where h.seq = o.seq)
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
                -- A range on xid, not "=", leaves the planner no index but the right one.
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
-- Name: relay_fetch(uuid); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_fetch(batch_token uuid) RETURNS TABLE(seq bigint, id uuid, record_time timestamp with time zone, partition integer, topic text, key bytea, headers bytea, payload bytea, waited double precision)
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET work_mem TO '32MB'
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
-- Name: relay_hold(uuid, uuid, bigint[], uuid[], text[], text[], text[]); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_hold(old_stamp uuid, new_stamp uuid, seqs bigint[], ids uuid[], event_errors text[], topics text[], topic_errors text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
begin
    if not "oncebox".relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    insert into "oncebox".outbox_held_event (seq, id, topic, key, error)
    select o.seq, o.id, o.topic, o.key, e.error
    from unnest(seqs, ids, event_errors) e (seq, id, error),
        lateral (select * from "oncebox".outbox where seq = e.seq and id = e.id offset 0) o
    on conflict do nothing;
    insert into "oncebox".outbox_held_topic (topic, error)
    select * from unnest(topics, topic_errors)
    on conflict do nothing;
    return true;
end $$;


--
-- Name: relay_release_topics(uuid, uuid, text[]); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_release_topics(old_stamp uuid, new_stamp uuid, topics text[]) RETURNS boolean
    LANGUAGE plpgsql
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
    perform "oncebox".relay_commit_durably();
    update "oncebox".relay_lease
    set stamp = new_stamp, expires_at = clock_timestamp() + duration
    where stamp = old_stamp;
    return found;
end $$;


--
-- Name: relay_settle(uuid, uuid, uuid[], uuid[], boolean); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_settle(old_stamp uuid, new_stamp uuid, published uuid[], abandoned uuid[], keep boolean) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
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
        if keep then
            with gone as (
                delete from "oncebox".outbox o using generate_series(1, cardinality(runs), 2) i
                where o.seq >= runs[i] and o.seq < runs[i + 1]
                returning o.*
            )
            insert into "oncebox".outbox_published (staged_at, record_time, id, partition, topic, key, headers, payload)
            select staged_at, record_time, id, partition, topic, key, headers, payload
            from gone where replayed is not true order by seq;
        else
            delete from "oncebox".outbox o using generate_series(1, cardinality(runs), 2) i
            where o.seq >= runs[i] and o.seq < runs[i + 1];
        end if;
    end loop;
    if cardinality(abandoned) > 0 then
        delete from "oncebox".relay_batch where token = any (abandoned);
    end if;
    return true;
end $$;


--
-- Name: relay_take(uuid, text, interval, uuid); Type: FUNCTION; Schema: oncebox; Owner: -
--

CREATE FUNCTION oncebox.relay_take(me uuid, label text, lease interval, new_stamp uuid, OUT taken boolean, OUT old_stamp uuid, OUT name text, OUT paused boolean, OUT trouble text) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
        update "oncebox".relay_lease
        set stamp = new_stamp, holder = me, holder_label = label, duration = lease, expires_at = clock_timestamp() + lease;
    end if;
    select default_name, paused_at is not null, problem into name, paused, trouble from "oncebox".relay_lease;
end $$;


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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: inbox; Type: TABLE; Schema: oncebox; Owner: -
--

CREATE TABLE oncebox.inbox (
    expires_at timestamp with time zone NOT NULL,
    message_time bigint,
    consumer text NOT NULL COLLATE pg_catalog."C",
    id bytea NOT NULL,
    request_hash bytea,
    response bytea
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
    began_at timestamp with time zone DEFAULT now() NOT NULL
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
    headers bytea NOT NULL
);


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
    forgotten boolean DEFAULT false NOT NULL
);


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
    CONSTRAINT inbox_set_aside_state_check CHECK ((state = ANY (ARRAY['waiting'::text, 'failed'::text, 'in_doubt'::text])))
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
 SELECT 1 AS version,
    1 AS oldest_compatible;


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

INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:15.41084+00', 1798278134314, 'name-of-this-run-dedup', 'disk', NULL, NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:18.116686+00', 1798278137111, 'name-of-this-run', 'in doubt', NULL, NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:20.252522+00', 1798278139329, 'name-of-this-run', 'handled', NULL, NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:20.269269+00', 1798278139329, 'name-of-this-run', 'rejected', NULL, NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:20.308233+00', 1798278139329, 'name-of-this-run', 'handled, with a long id handled, k8\221\221\206eO`\322S\027\314\272\344Ft\341\325\373(zE\005\255\243\236\024\002;''Y\006', NULL, NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:20.31852+00', 1798278139329, 'name-of-this-run', 'waiting', NULL, NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:20.402901+00', 1798278139329, 'name-of-this-run', 'crashed', NULL, NULL);
INSERT INTO oncebox.inbox VALUES ('2126-12-02 09:42:21.068121+00', 1798278139329, 'name-of-this-run', 'discarded', NULL, NULL);


--
-- Data for Name: inbox_attempts; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_attempts VALUES ('name-of-this-run', 'name-of-this-run-in', 0, 6, 1, '2026-12-26 09:42:21.12164+00');


--
-- Data for Name: inbox_discarded; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_discarded VALUES (4, 'name-of-this-run', 'discarded', NULL, false, 'c0db02cc-0177-81f9-aaf9-2b1e523953f0', false, 1, 'scripted rejection', '2026-12-26 09:42:21.068121+00', 'postgres', 'unwanted', 'name-of-this-run-in', 0, 5, 1798278139329, 'd', 'discarded', '\000\000\000\002id\000\000\000\011discarded\000\000\000\002do\000\000\000\006reject');


--
-- Data for Name: inbox_offsets; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_offsets VALUES ('name-of-this-run-dedup', 'name-of-this-run-alerts', 0, 1, '383fc814-0e52-4807-9c4d-452e6acbdd11', 0, '2026-12-26 09:42:15.378836+00', false);
INSERT INTO oncebox.inbox_offsets VALUES ('name-of-this-run', 'name-of-this-run-in', 0, 7, '96e7e95e-b1a3-4b52-b619-44e693bdc77c', 1, '2026-12-26 09:42:18.090511+00', false);


--
-- Data for Name: inbox_set_aside; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (1, 'name-of-this-run', 'in doubt', NULL, false, '9a717113-0472-8a4d-8fc9-cfbc0f42e291', 'name-of-this-run-in:a', false, 'in_doubt', '-infinity', -6998975405785392881, 1, 'scripted failure', '2026-12-26 09:42:18.116686+00', 'name-of-this-run-in', 0, 0, 1798278137111, 'a', 'in doubt', '\000\000\000\002id\000\000\000\010in doubt\000\000\000\002do\000\000\000\004fail');
INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (2, 'name-of-this-run', 'rejected', NULL, false, 'e222bc96-21f5-8368-977f-132be65c321c', 'name-of-this-run-in:c', true, 'failed', '-infinity', NULL, 1, 'scripted rejection', '2026-12-26 09:42:20.269269+00', 'name-of-this-run-in', 0, 3, 1798278139329, 'c', 'rejected', '\000\000\000\002id\000\000\000\010rejected\000\000\000\002do\000\000\000\006reject');
INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (3, 'name-of-this-run', 'waiting', NULL, false, '7736c6ae-e83e-87f9-b83b-739252e31961', 'name-of-this-run-in:c', true, 'waiting', '-infinity', NULL, 0, NULL, '2026-12-26 09:42:20.31852+00', 'name-of-this-run-in', 0, 4, 1798278139329, 'c', 'waiting', '\000\000\000\002id\000\000\000\007waiting');
INSERT INTO oncebox.inbox_set_aside OVERRIDING SYSTEM VALUE VALUES (5, 'name-of-this-run', 'crashed', NULL, false, '3e7281c0-6534-88f0-be3a-48ea5d20fc7a', 'name-of-this-run-in:d', true, 'waiting', '-infinity', NULL, 0, NULL, '2026-12-26 09:42:20.402901+00', 'name-of-this-run-in', 0, 6, 1798278139329, 'd', 'crashed', '\000\000\000\002id\000\000\000\007crashed\000\000\000\002do\000\000\000\005crash');


--
-- Data for Name: outbox; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (7, '35014', '2026-12-26 09:42:21.511946+00', NULL, '01a2b1ba-d647-7ceb-916e-b96b90907fc0', NULL, NULL, 'name-of-this-run-out', 'held', NULL, 'a4ayc/80/OGda4BO/1o/V0etpOqiLx1JwB5S3beHW0s=1HNeOiZeFu7gP1lxi5tdAwGcB9i2xR+Q2jpmbuwTqzU=TgdAhWK+24tgzgXB3s/jrRa3IjCWfeAfZAt+Rym0n84=SyJ3d9TdH8Ycb4hPSGQdArTRIdP9Moywi1Ux/Kzav4o=7y0SfeN7lCuq0GFF5UsMYZofIjJ7LrvPvsePVWSv450=5/bAEXdujbfNMwtUF0/Xb30CFrYSOHpf/PuB5vCRloM=eQJpm+Qsio5G+7tFAXJlF+hrIsVqGJ92JabaSQgbJFE=LGJCMs3SIXcSlN+7MQrKAAoN9qyLZraW2Q7wb977ZKM=GVgeJ9587QD/HOULIEfnpWfHaxy666vl7wP3wwF7tbc=SkTcFTZCBKgP6A6QOUVcwWCCgYIP4rJPHlIzreavHdU=T8grJq7LR9KGjE7741gXMqPny8xsLvsyBiwIFwoF7rg=a1HUMd9dfxQcvs7M957fPdhhw7QGnwsRZho+76y7qRg=P9ujXwTcjEYphsmSvPh1VGJXETByqQnBYvfkcOWB4ng=hSeokeIkE2lQ/zLKIStFvJP2n7uAHDsevtrFJ3X5nmE=5in6ZZjXMnaPfHJrS2IShfnDuFMDkAqpEgF9t2F9i9s=sX720Zx6Wx7oO5B8WVUm3LHrBtuCJ9ZQ1d2gqfTOjNk=RSNUDxUEzRcQDEg16Ft+79SZEVgPjv/wWZqPKDvmueM=TslZn8ID0XajAVNsLgkaGbyFJ1myVb1oGIEKQsX+0Uo=lADxshy1J9f6PT6rupNVehjr56LKTkcc/l5MW0yn92c=9co490ih1ur3JrikL7V1w8cfGGSoFDMBeC3hPaLZICs=b0tmEhJfs6Da7NJ5nf1snCmUJP2SD5swgRCiwfvY9EM=eF8+x+sy8wuQzQ/PNlfTiLX/Qpfy+XFv9m6bacBd3Qk=U1+jDX4l3YpJ8VNneXNOyChhCNEV2lBF1387QYXY95A=wjVgaenR55ypJDeBU8+7+01EFrH5nUGilAv9tmxTGds=t6Voc813HyxEbTabZJQwtlp1a6J4/5fsgbtvVbLnNWk=X5xKsIysdFfpERow5GZJIGB+osEVoUM9e+mOl+ZCRMo=ZwZxzZdAQVYiblB5c/KrgzDTAiypbgyTvb2zIMQa3K8=WeGXBtUdOfZnEcJlPNfrEpHJTZtV6xS9p0zk3GNtAVo=NRNaqmzCOJG0DLPzeMU6F6ESchDOYOElzPA+/P2uxFg=YktgxYydi/tv8YhsL9YF0q3rbqTaV2BoIBtsaVjOk/Q=');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (8, '35014', '2026-12-26 09:42:21.512067+00', NULL, '01a2b1ba-d648-7252-bbf8-591f60e3ddde', NULL, NULL, 'name-of-this-run-out', 'held', NULL, 'behind');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (9, '35014', '2026-12-26 09:42:21.512136+00', NULL, '01a2b1ba-d648-7e72-8af5-0e6b24490c32', NULL, NULL, 'name-of-this-run-absent', 'k', NULL, 'for a missing topic');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (10, '35606', '2026-12-26 09:42:27.429903+00', NULL, '01a2b1ba-ed65-749a-8edd-fcf32896ed93', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'recorded 1');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (11, '35606', '2026-12-26 09:42:27.43015+00', NULL, '01a2b1ba-ed66-72d1-a737-44d8dc74092a', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'recorded 2');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (12, '35606', '2026-12-26 09:42:27.430289+00', NULL, '01a2b1ba-ed66-796c-b76f-f195a49962f4', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'recorded 3');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (13, '35650', '2026-12-26 09:42:27.79612+00', NULL, '01a2b1ba-eed3-746b-b50f-a7099cdcacf2', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'pending 1');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (14, '35650', '2026-12-26 09:42:27.798043+00', NULL, '01a2b1ba-eed4-72c2-b92a-67b48e3f379a', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'pending 2');
INSERT INTO oncebox.outbox OVERRIDING SYSTEM VALUE VALUES (15, '35650', '2026-12-26 09:42:27.798157+00', NULL, '01a2b1ba-eed6-78f0-9ffb-ae8e88e87202', NULL, NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'pending 3');


--
-- Data for Name: outbox_discarded; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_discarded OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-26 09:42:27.400029+00', '2026-12-26 09:42:21.511649+00', NULL, '01a2b1ba-d647-7b3f-99c2-2e339d51794f', NULL, 'name-of-this-run-out', 'discarded', NULL, 'a4ayc/80/OGda4BO/1o/V0etpOqiLx1JwB5S3beHW0s=1HNeOiZeFu7gP1lxi5tdAwGcB9i2xR+Q2jpmbuwTqzU=TgdAhWK+24tgzgXB3s/jrRa3IjCWfeAfZAt+Rym0n84=SyJ3d9TdH8Ycb4hPSGQdArTRIdP9Moywi1Ux/Kzav4o=7y0SfeN7lCuq0GFF5UsMYZofIjJ7LrvPvsePVWSv450=5/bAEXdujbfNMwtUF0/Xb30CFrYSOHpf/PuB5vCRloM=eQJpm+Qsio5G+7tFAXJlF+hrIsVqGJ92JabaSQgbJFE=LGJCMs3SIXcSlN+7MQrKAAoN9qyLZraW2Q7wb977ZKM=GVgeJ9587QD/HOULIEfnpWfHaxy666vl7wP3wwF7tbc=SkTcFTZCBKgP6A6QOUVcwWCCgYIP4rJPHlIzreavHdU=T8grJq7LR9KGjE7741gXMqPny8xsLvsyBiwIFwoF7rg=a1HUMd9dfxQcvs7M957fPdhhw7QGnwsRZho+76y7qRg=P9ujXwTcjEYphsmSvPh1VGJXETByqQnBYvfkcOWB4ng=hSeokeIkE2lQ/zLKIStFvJP2n7uAHDsevtrFJ3X5nmE=5in6ZZjXMnaPfHJrS2IShfnDuFMDkAqpEgF9t2F9i9s=sX720Zx6Wx7oO5B8WVUm3LHrBtuCJ9ZQ1d2gqfTOjNk=RSNUDxUEzRcQDEg16Ft+79SZEVgPjv/wWZqPKDvmueM=TslZn8ID0XajAVNsLgkaGbyFJ1myVb1oGIEKQsX+0Uo=lADxshy1J9f6PT6rupNVehjr56LKTkcc/l5MW0yn92c=9co490ih1ur3JrikL7V1w8cfGGSoFDMBeC3hPaLZICs=b0tmEhJfs6Da7NJ5nf1snCmUJP2SD5swgRCiwfvY9EM=eF8+x+sy8wuQzQ/PNlfTiLX/Qpfy+XFv9m6bacBd3Qk=U1+jDX4l3YpJ8VNneXNOyChhCNEV2lBF1387QYXY95A=wjVgaenR55ypJDeBU8+7+01EFrH5nUGilAv9tmxTGds=t6Voc813HyxEbTabZJQwtlp1a6J4/5fsgbtvVbLnNWk=X5xKsIysdFfpERow5GZJIGB+osEVoUM9e+mOl+ZCRMo=ZwZxzZdAQVYiblB5c/KrgzDTAiypbgyTvb2zIMQa3K8=WeGXBtUdOfZnEcJlPNfrEpHJTZtV6xS9p0zk3GNtAVo=NRNaqmzCOJG0DLPzeMU6F6ESchDOYOElzPA+/P2uxFg=YktgxYydi/tv8YhsL9YF0q3rbqTaV2BoIBtsaVjOk/Q=', 'the event is too large at 1329 bytes: raise the topic''s max.message.bytes, and the relay''s message.max.bytes if you set it, then retry', 'unwanted', 'postgres');


--
-- Data for Name: outbox_held_event; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_held_event VALUES (7, '01a2b1ba-d647-7ceb-916e-b96b90907fc0', '2026-12-26 09:42:27.139402+00', 'name-of-this-run-out', 'held', 'the event is too large at 1324 bytes: raise the topic''s max.message.bytes, and the relay''s message.max.bytes if you set it, then retry');


--
-- Data for Name: outbox_held_topic; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_held_topic VALUES ('name-of-this-run-absent', '2026-12-26 09:42:24.149418+00', 'the topic does not exist: create it, or discard its events if the name is wrong');


--
-- Data for Name: outbox_published; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.outbox_published OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-26 09:42:27.328371+00', '2026-12-26 09:42:21.504354+00', NULL, '01a2b1ba-d640-7f76-b279-900118e5e75a', NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'kept 1');
INSERT INTO oncebox.outbox_published OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-26 09:42:27.328371+00', '2026-12-26 09:42:21.504553+00', NULL, '01a2b1ba-d640-748b-a172-6a6fb06dde12', NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'kept 2');
INSERT INTO oncebox.outbox_published OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-26 09:42:27.328371+00', '2026-12-26 09:42:21.504672+00', NULL, '01a2b1ba-d640-7a42-9ed4-d61f69cb360a', NULL, 'name-of-this-run-out', 'k', '\000\000\000\001h\000\000\000\001v', 'kept 3');


--
-- Data for Name: relay_batch; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.relay_batch OVERRIDING SYSTEM VALUE VALUES ('aff4cb33-f61d-4e58-b50b-b2b34baebd67', 6, 'name-of-this-run', '{10,13}');


--
-- Data for Name: relay_lease; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.relay_lease VALUES ('0759f311-481d-4dbe-80c9-e887a8cd728f', '243787a6fc42', '83c80b2e-6d11-408d-9bf9-548604644e94', 'vm (pid 20701)', '00:00:06', '2026-12-26 09:42:33.632393+00', NULL, NULL);


--
-- Data for Name: schema_history; Type: TABLE DATA; Schema: oncebox; Owner: -
--

INSERT INTO oncebox.schema_history VALUES (1, 'install', '2026-12-26T09:42:13.83662111Z', '9511381362020404825');


--
-- Data for Name: effects; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (3, 'b', 'handled');
INSERT INTO public.effects OVERRIDING SYSTEM VALUE VALUES (4, 'b', 'handled, with a long id handled, with a long id handled, with a long id handled, with a long id ');


--
-- Data for Name: last_marker; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.last_marker VALUES ('committed', 'aff4cb33-f61d-4e58-b50b-b2b34baebd67');


--
-- Data for Name: mended; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Name: inbox_set_aside_seq_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.inbox_set_aside_seq_seq', 5, true);


--
-- Name: outbox_discarded_number_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_discarded_number_seq', 1, true);


--
-- Name: outbox_published_number_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_published_number_seq', 3, true);


--
-- Name: outbox_seq_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.outbox_seq_seq', 15, true);


--
-- Name: relay_batch_number_seq; Type: SEQUENCE SET; Schema: oncebox; Owner: -
--

SELECT pg_catalog.setval('oncebox.relay_batch_number_seq', 6, true);


--
-- Name: effects_n_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.effects_n_seq', 6, true);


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
-- Name: inbox_discarded inbox_discarded_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_discarded
    ADD CONSTRAINT inbox_discarded_pkey PRIMARY KEY (seq);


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
-- Name: inbox_set_aside inbox_set_aside_pkey; Type: CONSTRAINT; Schema: oncebox; Owner: -
--

ALTER TABLE ONLY oncebox.inbox_set_aside
    ADD CONSTRAINT inbox_set_aside_pkey PRIMARY KEY (seq);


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
-- Name: inbox_expiry; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_expiry ON oncebox.inbox USING btree (consumer, expires_at);


--
-- Name: inbox_set_aside_id; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_set_aside_id ON oncebox.inbox_set_aside USING btree (id);


--
-- Name: inbox_set_aside_lane; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX inbox_set_aside_lane ON oncebox.inbox_set_aside USING btree (consumer, lane, seq) WHERE holds;


--
-- Name: outbox_by_xid; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX outbox_by_xid ON oncebox.outbox USING btree (xid, seq);


--
-- Name: outbox_held_event_by_key; Type: INDEX; Schema: oncebox; Owner: -
--

CREATE INDEX outbox_held_event_by_key ON oncebox.outbox_held_event USING btree (topic COLLATE "C", substr(key, 1, 1024), seq);


--
-- PostgreSQL database dump complete
--

