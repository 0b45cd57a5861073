-- One row for each message id that a consumer has accepted.
create table {schema}.inbox (
    expires_at timestamptz not null,
    -- The accepted copy's own time, in milliseconds since 1970. Windows run on it.
    message_time bigint,
    consumer text collate "C" not null,
    -- Up to 64 bytes as given. A longer id is its first 33 bytes, then its SHA-256.
    id bytea not null,
    -- Only for requests whose result is stored.
    request_hash bytea,
    response bytea,
    primary key (consumer, id)
);

create index inbox_expiry on {schema}.inbox (consumer, expires_at);

-- Messages that are claimed in `inbox` but not handled, each kept whole.
create table {schema}.inbox_set_aside (
    seq bigint generated always as identity primary key,
    consumer text collate "C" not null,
    id bytea not null,
    -- What the handler saw, so that keys and ids derived from the message come out the same.
    -- `handler_id` is null if it equals `id`, and the key is null if the message has no id.
    handler_id bytea,
    windowed boolean not null default false,
    idempotency_key uuid,
    -- The topic and key, shortened as an id is. A message without a key has a lane of its own.
    lane bytea not null,
    -- Whether later messages of the lane wait for this one.
    holds boolean not null,
    -- A waiting message runs once nothing holds it. The others need an operator.
    state text not null check (state in ('waiting', 'failed', 'in_doubt')),
    -- Until then, a consumer is at work on this message outside any transaction.
    busy_until timestamptz not null default '-infinity',
    -- Random. Tells one at-most-once attempt from the next.
    attempt_token bigint,
    attempts integer not null,
    error text,
    set_aside_at timestamptz not null default now(),
    topic text not null,
    partition integer not null,
    kafka_offset bigint not null,
    message_time bigint,
    key bytea,
    payload bytea,
    headers bytea not null
);

create index inbox_set_aside_lane on {schema}.inbox_set_aside (consumer, lane, seq) where holds;
create index inbox_set_aside_id on {schema}.inbox_set_aside (id);

-- Set-aside messages that an operator gave up on. Nothing reads or removes them but an operator.
create table {schema}.inbox_discarded (
    seq bigint primary key,
    consumer text collate "C" not null,
    id bytea not null,
    handler_id bytea,
    windowed boolean not null,
    idempotency_key uuid,
    in_doubt boolean not null,
    attempts integer not null,
    error text,
    discarded_at timestamptz not null default now(),
    discarded_by text not null default session_user,
    reason text not null,
    topic text not null,
    partition integer not null,
    kafka_offset bigint not null,
    message_time bigint,
    key bytea,
    payload bytea,
    headers bytea not null
);

-- How far each Kafka partition is handled. Written before each commit to the consumer group, so a
-- group that is ahead of this table means that the database went back in time.
create table {schema}.inbox_offsets (
    consumer text collate "C" not null,
    topic text not null,
    partition integer not null,
    next_offset bigint not null,
    -- Kafka's own id for the topic. If the group's offsets are gone, it tells whether this is
    -- still the topic that `next_offset` is about.
    topic_id uuid,
    -- Assignments since the last progress or orderly hand-over. A crash loop drives it up.
    starts integer not null default 1,
    -- The group has committed all that the partition held at this time. Ids expire by this clock.
    caught_up_at timestamptz not null default now(),
    -- An operator said that the topic is no longer read, so its clock does not count.
    forgotten boolean not null default false,
    primary key (consumer, topic, partition)
);

-- Handlers that began and have not ended. Only written after crashes, and for set-aside messages.
create table {schema}.inbox_attempts (
    consumer text collate "C" not null,
    topic text not null,
    partition integer not null,
    kafka_offset bigint not null,
    unfinished integer not null,
    began_at timestamptz not null default now(),
    primary key (consumer, topic, partition, kafka_offset)
);

-- Changes with each restart and failover, after which recent commits may be gone.
create function {schema}.inbox_server() returns bigint
language sql stable
as $$ select (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint $$;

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

-- Claims messages for a Kafka consumer. For each, in order: 0 duplicate, 1 new, 2 new but held.
-- A function, so that its plans are cached even behind a pooler.
create function {schema}.inbox_accept(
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
-- A plan made while nothing is set aside must still be quick once much is.
set enable_seqscan = off
as $$
declare
    entered boolean := {schema}.inbox_enter(server, timeout_ms);
    expiry timestamptz := now() + retention_ms * interval '1 ms';
    verdicts integer[];
    held boolean[];
begin
    if window_ms is not null then
        for i in 1 .. cardinality(ids) loop
            insert into {schema}.inbox as last (consumer, id, expires_at, message_time)
            values (consumer_name, ids[i], expiry, times[i])
            on conflict (consumer, id) do update
            set expires_at = excluded.expires_at, message_time = excluded.message_time
            where excluded.message_time::numeric - last.message_time >= window_ms;
            verdicts[i] := found::integer;
        end loop;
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
