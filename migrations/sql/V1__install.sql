-- Of the functions here, only `stage` is meant for applications.

-- A release can use this schema if its own version lies between these two.
-- A view, so that it outlives a schema-only dump or a test suite that truncates every table.
create view {schema}.schema_version as select 1 as version, 1 as oldest_compatible;


-- The outbox ------------------------------------------------------------------------------------

-- Pending events only: the relay deletes what it has published.
create table {schema}.outbox (
    -- With a larger cache, sessions would hand out numbers out of order.
    seq bigint generated always as identity (cache 1) primary key,
    -- Only speeds up the relay's next poll, so it may lose its meaning in a dump or an upgrade.
    xid xid8 not null default pg_current_xact_id(),
    staged_at timestamptz not null default clock_timestamp(),
    -- The record's timestamp, where it is not `staged_at`.
    record_time timestamptz,
    id uuid not null,
    partition integer,
    -- True for a copy of a kept event, which is not kept a second time.
    replayed boolean,
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea
) with (
    -- Every row dies young, so vacuum by count rather than by share of the table.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_insert_threshold = -1,
    autovacuum_vacuum_cost_delay = 0,
    toast.autovacuum_vacuum_scale_factor = 0,
    toast.autovacuum_vacuum_threshold = 5000,
    toast.autovacuum_vacuum_cost_delay = 0
);
create index outbox_by_xid on {schema}.outbox (xid, seq);
-- No plan needs these statistics, and they would copy payloads into pg_statistic.
alter table {schema}.outbox
    alter key set statistics 0, alter headers set statistics 0, alter payload set statistics 0;

-- Takes each key's lock until the transaction ends; in one order, so that two calls cannot deadlock.
create function {schema}.lock_keys(topics text[], keys bytea[]) returns boolean
language plpgsql as $$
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

-- Turns {"name": "value"} or [["name", "value"]] into the stored form: each name and value as a
-- 32-bit length and its bytes, with length -1 for null.
create function {schema}.encode_headers(headers jsonb) returns bytea
language plpgsql stable strict as $$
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

-- Stages one event in the current transaction and returns its id.
-- A bytea key or payload goes out as it is; any other type goes out as its text, in UTF-8.
create function {schema}.stage(
    topic text, key anycompatible, payload bytea, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language plpgsql as $$
declare
    key_bytes bytea := case
        when pg_typeof(key) = 'bytea'::regtype then key::text::bytea
        else convert_to(key::text, 'UTF8')
    end;
    header_bytes bytea := {schema}.encode_headers(headers);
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
        perform {schema}.lock_keys(array[topic], array[key_bytes]);
    end if;
    -- A UUIDv7: a random UUID with the time in its first 48 bits and its version raised from 4.
    id := coalesce(id, overlay(overlay(
        replace(gen_random_uuid()::text, '-', '') placing '7' from 13)
        placing lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0') from 1)::uuid);
    insert into {schema}.outbox (id, partition, topic, key, headers, payload)
    values (id, stage.partition, topic, key_bytes, header_bytes, payload);
    return id;
end $$;

-- Postgres picks this one for a plain literal or null.
create function {schema}.stage(
    topic text, key anycompatible, payload text, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, convert_to($3, 'UTF8'), $4, $5, $6, $7)
$$;

create function {schema}.stage(
    topic text, key anycompatible, payload anyelement, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, convert_to($3::text, 'UTF8'), $4, $5, $6, $7)
$$;

-- An event that Kafka will not take. It holds itself and the later events of its topic and key.
create table {schema}.outbox_held_event (
    seq bigint primary key,
    id uuid not null,
    held_at timestamptz not null default now(),
    topic text not null,
    key bytea,
    error text not null
);
-- A whole key can be too long for an index.
create index outbox_held_event_by_key on {schema}.outbox_held_event (topic collate "C", substr(key, 1, 1024), seq);

-- A topic that is missing or forbidden. The relay tries it again by itself.
create table {schema}.outbox_held_topic (
    topic text primary key,
    held_at timestamptz not null default now(),
    error text not null
);

-- Events that an operator gave up on.
create table {schema}.outbox_discarded (
    number bigint generated always as identity primary key,
    discarded_at timestamptz not null default now(),
    staged_at timestamptz not null,
    record_time timestamptz,
    id uuid not null,
    partition integer,
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea,
    error text not null,
    reason text not null,
    discarded_by text not null default session_user
);

-- Published events, in the order in which they went out. Filled only with `--keep-published`.
create table {schema}.outbox_published (
    number bigint generated always as identity primary key,
    published_at timestamptz not null default now(),
    staged_at timestamptz not null,
    record_time timestamptz,
    id uuid not null,
    partition integer,
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea
) with (autovacuum_vacuum_scale_factor = 0.02);


-- The relay -------------------------------------------------------------------------------------

-- One row: who leads. Every write by a relay compares and replaces the stamp.
create table {schema}.relay_lease (
    -- As the key, it leads straight to the live version of this much-updated row, however many
    -- dead versions an old snapshot keeps.
    stamp uuid primary key default gen_random_uuid(),
    -- Names the transactional id and the marker topic, unless the relay is given a name.
    default_name text not null default right(gen_random_uuid()::text, 12),
    holder uuid,
    holder_label text,
    duration interval,
    expires_at timestamptz,
    paused_at timestamptz,
    -- Why the last leader could not publish, until one can.
    problem text
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, vacuum_truncate = off);
insert into {schema}.relay_lease default values;

-- Events that are on their way to Kafka, or there and not yet deleted.
create table {schema}.relay_batch (
    token uuid primary key,
    number bigint generated always as identity,
    -- The name of the transactional id and marker topic. Null for at-least-once delivery.
    marker_name text,
    -- Runs of consecutive `seq`, ascending: each as its first, then one past its last.
    bounds bigint[] not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, vacuum_truncate = off);
alter table {schema}.relay_batch alter bounds set storage external;

-- Each function below that locks the lease row is called as one autocommit statement and returns
-- little, so that a frozen caller never holds the lock. Those on the hot path pin their plans,
-- because a queue's statistics are nearly always wrong.

create function {schema}.relay_commit_durably() returns void language plpgsql as $$
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
end $$;

-- Takes or confirms the lease, unless another relay holds it. `old_stamp` is the stamp that it found.
create function {schema}.relay_take(
    me uuid, label text, lease interval, new_stamp uuid,
    out taken boolean, out old_stamp uuid, out name text, out paused boolean, out trouble text
) language plpgsql as $$
begin
    perform {schema}.relay_commit_durably();
    -- Copying only the schema leaves no row, and copying the data into a migrated schema leaves two.
    if (select count(*) from {schema}.relay_lease) <> 1 then
        perform pg_advisory_xact_lock(hashtextextended('oncebox lease', 0));
        insert into {schema}.relay_lease select where not exists (select from {schema}.relay_lease);
        delete from {schema}.relay_lease where stamp in (
            select stamp from {schema}.relay_lease
            order by paused_at is null, expires_at desc nulls last, duration is null offset 1);
    end if;
    select stamp into old_stamp from {schema}.relay_lease
    where holder is null or holder = me or expires_at < clock_timestamp() for update;
    taken := found;
    if taken then
        update {schema}.relay_lease
        set stamp = new_stamp, holder = me, holder_label = label, duration = lease, expires_at = clock_timestamp() + lease;
    end if;
    select default_name, paused_at is not null, problem into name, paused, trouble from {schema}.relay_lease;
end $$;

-- Renews the lease. False means that the caller's picture of the outbox is out of date.
create function {schema}.relay_restamp(old_stamp uuid, new_stamp uuid) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    perform {schema}.relay_commit_durably();
    update {schema}.relay_lease
    set stamp = new_stamp, expires_at = clock_timestamp() + duration
    where stamp = old_stamp;
    return found;
end $$;

-- Records the next events as a batch. The stamp is replaced exactly when `examined` > 0.
--
-- The hint says: every row below `hint_next` that `hint_snapshot` could see has been examined. So
-- an unexamined row below it belongs to a transaction that has finished since.
create function {schema}.relay_claim(
    old_stamp uuid, new_stamp uuid, new_token uuid, new_marker_name text, unsettled uuid[],
    hint_next bigint, hint_snapshot text, last_seq bigint,
    max_examined integer, max_events integer, max_bytes bigint,
    out stamp_matched boolean, out examined integer, out events integer, out cut_short boolean,
    out next_seq bigint, out snapshot text, out first_seq bigint
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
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
    select l.paused_at is not null, (select array_agg(topic) from {schema}.outbox_held_topic),
        (select min(seq) from {schema}.outbox_held_event) is not null
    into paused, held_topics, any_held_events
    from {schema}.relay_lease l where l.stamp = old_stamp;
    stamp_matched := found;
    if not stamp_matched or paused then
        return;
    end if;
    if pg_snapshot_xmax(pg_current_snapshot())::text::bigint - seen_xmax not between 0 and max_probes then
        hint_next := 0; seen := null; seen_xmax := null;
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
        -- `size` is null for a row that is passed over. Looking into an array copies it for each row,
        -- so the usual row must get by without.
        select o.seq, case
            when o.seq < in_flight_end and width_bucket(o.seq, in_flight) % 2 = 1 then null
            when o.topic = any (held_topics) then null
            when any_held_events and (select case
                when o.key is null then (select true from {schema}.outbox_held_event h where h.seq = o.seq)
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
                -- A range on xid, not "=", leaves the planner no index but the right one.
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
        coalesce(max(last) filter (where id is not null) + 1, hint_next),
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

-- A recorded batch's events, in order. `waited` is set on the first: seconds since it was staged.
create function {schema}.relay_fetch(batch_token uuid)
returns table (
    seq bigint, id uuid, record_time timestamptz, "partition" integer, topic text, key bytea, headers bytea,
    payload bytea, waited double precision
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
set work_mem = '32MB'
as $$
declare
    runs bigint[] := (select bounds from {schema}.relay_batch where token = batch_token);
begin
    return query
    select o.seq, o.id, coalesce(o.record_time, o.staged_at), o.partition, o.topic, o.key, o.headers, o.payload,
        case when o.seq = runs[1] then date_part('epoch', clock_timestamp() - o.staged_at) end
    from generate_series(1, cardinality(runs), 2) i, lateral (
        select * from {schema}.outbox r where r.seq >= runs[i] and r.seq < runs[i + 1] order by r.seq
    ) o;
end $$;

-- Deletes the events of the `published` batches, and the records of those and the `abandoned` ones.
create function {schema}.relay_settle(old_stamp uuid, new_stamp uuid, published uuid[], abandoned uuid[], keep boolean)
returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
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
        if keep then
            with gone as (
                delete from {schema}.outbox o using generate_series(1, cardinality(runs), 2) i
                where o.seq >= runs[i] and o.seq < runs[i + 1]
                returning o.*
            )
            insert into {schema}.outbox_published (staged_at, record_time, id, partition, topic, key, headers, payload)
            select staged_at, record_time, id, partition, topic, key, headers, payload
            from gone where replayed is not true order by seq;
        else
            delete from {schema}.outbox o using generate_series(1, cardinality(runs), 2) i
            where o.seq >= runs[i] and o.seq < runs[i + 1];
        end if;
    end loop;
    if cardinality(abandoned) > 0 then
        delete from {schema}.relay_batch where token = any (abandoned);
    end if;
    return true;
end $$;

-- Holds events and topics. An event must match by id too: after a failover, its `seq` may be another's.
create function {schema}.relay_hold(
    old_stamp uuid, new_stamp uuid, seqs bigint[], ids uuid[], event_errors text[], topics text[], topic_errors text[]
) returns boolean language plpgsql set enable_seqscan = off set jit = off as $$
begin
    if not {schema}.relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    insert into {schema}.outbox_held_event (seq, id, topic, key, error)
    select o.seq, o.id, o.topic, o.key, e.error
    from unnest(seqs, ids, event_errors) e (seq, id, error),
        lateral (select * from {schema}.outbox where seq = e.seq and id = e.id offset 0) o
    on conflict do nothing;
    insert into {schema}.outbox_held_topic (topic, error)
    select * from unnest(topics, topic_errors)
    on conflict do nothing;
    return true;
end $$;

create function {schema}.relay_release_topics(old_stamp uuid, new_stamp uuid, topics text[])
returns boolean language plpgsql as $$
begin
    if not {schema}.relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    delete from {schema}.outbox_held_topic where topic = any (topics);
    return true;
end $$;

-- Ends the holds of some events or of a whole topic; the new stamp makes the leader look again.
-- With a reason, the events move to `outbox_discarded`: for a held topic, all that wait for it. That
-- takes several calls while `unfinished`, since the relay waits for each.
create function {schema}.outbox_end_holds(
    event_ids uuid[], of_topic text, discard_reason text, out events bigint, out topics bigint, out unfinished boolean
) language plpgsql as $$
declare
    chunk constant integer := 2000;
    topic_error text;
    seqs bigint[];
begin
    perform {schema}.relay_commit_durably();
    perform from {schema}.relay_lease for update;
    select error into topic_error from {schema}.outbox_held_topic where topic = of_topic;
    topics := found::integer;
    seqs := case when topics > 0 and discard_reason is not null
        then array(select seq from {schema}.outbox where topic = of_topic order by seq limit chunk)
        else array(
            select seq from {schema}.outbox_held_event where id = any (event_ids) or topic = of_topic
            order by seq limit case when discard_reason is not null then chunk end)
    end;
    events := cardinality(seqs);
    unfinished := discard_reason is not null and events = chunk;

    if discard_reason is not null then
        with gone as (delete from {schema}.outbox where seq = any (seqs) returning *)
        insert into {schema}.outbox_discarded
            (staged_at, record_time, id, partition, topic, key, headers, payload, error, reason)
        select staged_at, record_time, g.id, partition, g.topic, g.key, headers, payload,
            coalesce(h.error, topic_error), discard_reason
        from gone g left join {schema}.outbox_held_event h using (seq) order by seq;
    end if;
    delete from {schema}.outbox_held_event where seq = any (seqs);
    -- While the topic stays held, there is nothing new for the leader to see.
    if events + topics > 0 and not (unfinished and topics > 0) then
        delete from {schema}.outbox_held_topic where topic = of_topic;
        update {schema}.relay_lease set stamp = gen_random_uuid();
    end if;
end $$;


-- The inbox -------------------------------------------------------------------------------------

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
