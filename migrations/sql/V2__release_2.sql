-- Before the locks below, since only an operator's discard waits for this.
create index inbox_discarded_id on {schema}.inbox_discarded (id);

-- Takes every table lock that this migration needs, without holding up the application.
--
-- Whoever waits for a table's lock makes all later writers wait too. So each attempt is short, and
-- the next begins only when the transactions that were in its way have ended.
do $$
declare
    tables regclass[] := array[
        '{schema}.inbox', '{schema}.inbox_set_aside', '{schema}.inbox_discarded', '{schema}.inbox_offsets',
        '{schema}.inbox_attempts', '{schema}.schema_version'];
    give_up_after constant interval := '60 s';
    longest_wait_ms constant integer := 2000;
    -- A writer that has waited for `deadlock_timeout` is aborted if we wait for it in turn.
    safe_ms constant integer := date_part('epoch', current_setting('deadlock_timeout')::interval) * 1000 / 2;
    lock_timeout_before constant text := current_setting('lock_timeout');
    began constant timestamptz := clock_timestamp();
    wait_ms integer := 100;
    attempt_began timestamptz;
    wanted regclass;
    in_the_way text[];
    backends text;
begin
    -- No writer waits behind this mode, and a long wait for it makes autovacuum give way.
    perform set_config('lock_timeout', (date_part('epoch', give_up_after) * 1000)::text, true);
    execute format('lock table %s in share update exclusive mode', array_to_string(tables, ', '));
    loop
        attempt_began := clock_timestamp();
        begin
            foreach wanted in array tables loop
                perform set_config('lock_timeout', case when wanted = tables[1] then wait_ms else greatest(1, least(
                    wait_ms, safe_ms - date_part('epoch', clock_timestamp() - attempt_began) * 1000))::integer
                end::text, true);
                execute format('lock table %s in access exclusive mode', wanted);
            end loop;
            exit;
        exception when lock_not_available or deadlock_detected then
            -- This has released the attempt's locks. Only the first table can have a long wait.
            tables := wanted || array_remove(tables, wanted);
        end;

        in_the_way := null;
        loop
            select array_agg(virtualtransaction), string_agg(distinct coalesce('backend ' || pid, 'a prepared transaction'), ', ')
            into in_the_way, backends from pg_locks
            where relation = wanted and granted and pid is distinct from pg_backend_pid()
                and database = (select oid from pg_database where datname = current_database())
                and (in_the_way is null or virtualtransaction = any (in_the_way));
            if clock_timestamp() > began + give_up_after then
                raise lock_not_available using message = format(
                    '%s has been in use for a minute without a break, last by %s', wanted, coalesce(backends, 'short transactions'));
            end if;
            -- The writers catch up meanwhile.
            perform pg_sleep(wait_ms / 1000.0);
            exit when in_the_way is null;
        end loop;
        -- Transactions that always overlap take a wait as long as one of them.
        wait_ms := least(wait_ms * 2, longest_wait_ms);
    end loop;
    perform set_config('lock_timeout', lock_timeout_before, true);
end $$;

-- Release 1 keeps working on this schema, so that old and new programs can run side by side.
create or replace view {schema}.schema_version as select 2 as version, 1 as oldest_compatible;

-- Set if the message was handled before, and this rerun has queued it again. With `new_ids`, the
-- rerun's id goes into the keys and ids that are derived from the message.
alter table {schema}.inbox_set_aside add column rerun uuid, add column new_ids boolean;
alter table {schema}.inbox_discarded add column rerun uuid, add column new_ids boolean;

-- Gives a new right to every role that has `old_right` on `old_table`, so that an upgrade needs no
-- new grants. Dropped at the end of this file.
create function {schema}.grant_like(new_right text, old_table regclass, old_right text) returns void
language plpgsql as $$
declare
    role_name text;
begin
    for role_name in
        select case when acl.grantee = 0 then 'public' else acl.grantee::regrole::text end
        from pg_class c, aclexplode(c.relacl) acl
        where c.oid = old_table and acl.privilege_type = upper(old_right) and acl.grantee <> c.relowner
    loop
        execute format('grant %s to %s', new_right, role_name);
    end loop;
end $$;

-- The relay -------------------------------------------------------------------------------------

-- A queue's statistics are nearly always wrong. With those of an empty table, the planner will read
-- all of an index whose second column is `seq` to find a range of `seq`. So each statement here asks
-- for the order that only the right index gives, with sorting turned off, and writes "=" as a range
-- so that the order still counts. Rows are then deleted by their address.

-- Records the next events as a batch: those of `lane_topics` or, unless `only_these`, of all others.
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
    select l.paused_at is not null, array(select topic from {schema}.outbox_held_topic order by topic limit few_topics + 1),
        (select seq from {schema}.outbox_held_event order by seq limit 1) is not null
    into paused, held_topics, any_held_events
    from {schema}.relay_lease l where l.stamp = old_stamp;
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

-- For relays of schema 1.
create or replace function {schema}.relay_claim(
    old_stamp uuid, new_stamp uuid, new_token uuid, new_marker_name text, unsettled uuid[],
    hint_next bigint, hint_snapshot text, last_seq bigint,
    max_examined integer, max_events integer, max_bytes bigint,
    out stamp_matched boolean, out examined integer, out events integer, out cut_short boolean,
    out next_seq bigint, out snapshot text, out first_seq bigint
) language sql as $$
    select * from {schema}.relay_claim_lane($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, '{}', false)
$$;

alter function {schema}.relay_fetch set enable_sort = off;

-- Deletes the events in these runs of `seq`, each given as its first and one past its last.
create function {schema}.relay_delete_runs(runs bigint[], keep boolean) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    if keep then
        insert into {schema}.outbox_published (staged_at, record_time, id, partition, topic, key, headers, payload)
        select staged_at, record_time, id, partition, topic, key, headers, payload
        from generate_series(1, cardinality(runs), 2) i, lateral (
            select * from {schema}.outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o
        where replayed is not true;
    end if;
    delete from {schema}.outbox where ctid = any (array(
        select o.ctid from generate_series(1, cardinality(runs), 2) i, lateral (
            select ctid from {schema}.outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o));
end $$;

-- Deletes the events of the `published` batches, and the records of those and the `abandoned` ones.
create or replace function {schema}.relay_settle(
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

-- Holds events and topics. An event must match by id too: after a failover, its `seq` may be another's.
create or replace function {schema}.relay_hold(
    old_stamp uuid, new_stamp uuid, seqs bigint[], ids uuid[], event_errors text[], topics text[], topic_errors text[]
) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    if not {schema}.relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    insert into {schema}.outbox_held_event (seq, id, topic, key, error)
    select o.seq, o.id, o.topic, o.key, e.error
    from unnest(seqs, ids, event_errors) e (seq, id, error), lateral (
        select * from {schema}.outbox where seq between e.seq and e.seq and id = e.id order by seq
    ) o
    on conflict do nothing;
    insert into {schema}.outbox_held_topic (topic, error)
    select * from unnest(topics, topic_errors)
    on conflict do nothing;
    return true;
end $$;

create function {schema}.relay_held_topics(after_topic text, most integer) returns setof text
language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select topic from {schema}.outbox_held_topic
    where topic >= coalesce(after_topic, '') and topic is distinct from after_topic order by topic limit most
$$;

create function {schema}.relay_pending_topics(after_seq bigint, most integer) returns setof text
language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select distinct topic from (select topic from {schema}.outbox where seq > after_seq order by seq limit most) pending
$$;

alter function {schema}.relay_release_topics set enable_seqscan = off set jit = off;

-- Ends the holds of some events or of a whole topic; the new stamp makes the leader look again.
-- With a reason, the events move to `outbox_discarded`: for a held topic, all that wait for it. That
-- takes several calls while `unfinished`, since the relay waits for each.
-- It takes only what the caller has counted: of events that share an id, those in `event_seqs`, and
-- of a topic's events, `most` of those up to `last_seq`.
create function {schema}.outbox_end_counted_holds(
    event_ids uuid[], event_seqs bigint[], of_topic text, discard_reason text, last_seq bigint, most bigint,
    out events bigint, out topics bigint, out unfinished boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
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
        then array(
            select seq from {schema}.outbox where topic = of_topic and seq <= last_seq order by seq limit least(chunk, most))
        else array(
            select seq from {schema}.outbox_held_event
            where id in (select unnest(event_ids)) and (event_seqs is null or seq in (select unnest(event_seqs)))
                or topic = of_topic and seq <= last_seq
            order by seq limit case when discard_reason is not null then least(chunk, most) end)
    end;
    events := cardinality(seqs);
    unfinished := discard_reason is not null and events = chunk and events is distinct from most;

    if discard_reason is not null then
        insert into {schema}.outbox_discarded
            (staged_at, record_time, id, partition, topic, key, headers, payload, error, reason)
        select staged_at, record_time, id, partition, topic, key, headers, payload, coalesce(
            (select error from {schema}.outbox_held_event h where h.seq between s and s order by h.seq),
            topic_error), discard_reason
        from unnest(seqs) s, lateral (select * from {schema}.outbox where seq between s and s order by seq) o;
        delete from {schema}.outbox where ctid = any (array(
            select (select ctid from {schema}.outbox where seq between s and s order by seq) from unnest(seqs) s));
    end if;
    delete from {schema}.outbox_held_event where ctid = any (array(
        select (select ctid from {schema}.outbox_held_event where seq between s and s order by seq) from unnest(seqs) s));
    -- While the topic stays held, there is nothing new for the leader to see.
    if events + topics > 0 and not (unfinished and topics > 0) then
        delete from {schema}.outbox_held_topic where topic = of_topic;
        update {schema}.relay_lease set stamp = gen_random_uuid();
    end if;
end $$;
-- It runs with the caller's rights, so a role with the grants of release 1 needs no more.
grant execute on function {schema}.outbox_end_counted_holds to public;

-- The same with no bound, as release 1 calls it.
create or replace function {schema}.outbox_end_holds(
    event_ids uuid[], of_topic text, discard_reason text, out events bigint, out topics bigint, out unfinished boolean
) language sql as $$
    select * from {schema}.outbox_end_counted_holds(event_ids, null, of_topic, discard_reason, 9223372036854775807, null)
$$;

-- The age in seconds of the oldest pending event, for the relay's gauge.
create function {schema}.relay_oldest_pending() returns double precision language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select date_part('epoch', now() - staged_at) from {schema}.outbox order by seq limit 1
$$;

-- Deletes kept events that are older than `period`, and returns the highest number among them. It
-- looks at the first `most` rows after `after_number` only, so it needs no index on the time.
create function {schema}.relay_prune(period interval, after_number bigint, most integer) returns bigint language sql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    with gone as (
        delete from {schema}.outbox_published where ctid = any (array(
            select ctid from (
                select ctid, published_at from {schema}.outbox_published
                where number > after_number order by number limit most
            ) oldest
            where published_at < now() - period))
        returning number)
    select max(number) from gone
$$;

do $$ begin
    perform {schema}.grant_like(
        'execute on function {schema}.relay_claim_lane, {schema}.relay_delete_runs, {schema}.relay_settle_part, '
        '{schema}.relay_held_topics, {schema}.relay_pending_topics, {schema}.relay_oldest_pending, {schema}.relay_prune',
        '{schema}.relay_batch', 'insert');
    perform {schema}.grant_like('update on {schema}.relay_batch', '{schema}.relay_batch', 'insert');
end $$;

-- Timers ----------------------------------------------------------------------------------------

-- Events that wait for their time. Firing moves them to `outbox`.
create table {schema}.outbox_timer (
    due_at timestamptz not null,
    -- The order of scheduling. A timer that is replaced draws a new one.
    seq bigint generated always as identity (cache 1),
    -- Only speeds up the relay's next look, as in `outbox`.
    xid xid8 not null default pg_current_xact_id(),
    scheduled_at timestamptz not null default clock_timestamp(),
    id uuid not null,
    partition integer,
    name text collate "C",
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea,
    primary key (due_at, seq)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);
create unique index outbox_timer_by_name on {schema}.outbox_timer (name) where name is not null;
-- The condition holds for every row. It keeps the planner from using this index in place of the key.
create index outbox_timer_by_xid on {schema}.outbox_timer (xid, due_at, seq) where xid > '0';
alter table {schema}.outbox_timer
    alter key set statistics 0, alter headers set statistics 0, alter payload set statistics 0;

-- Schedules one event in the current transaction, and returns the id of the timer that now stands.
-- Under a name that is in use it replaces that timer, or with `keep_first` leaves it as it is.
create function {schema}.schedule(
    topic text, key anycompatible, payload bytea, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language plpgsql as $$
declare
    key_bytes bytea := case
        when pg_typeof(key) = 'bytea'::regtype then key::text::bytea
        else convert_to(key::text, 'UTF8')
    end;
    header_bytes bytea := {schema}.encode_headers(headers);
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
        perform {schema}.lock_keys(array[topic], array[key_bytes]);
    end if;
    -- A UUIDv7, as from `stage`.
    id := coalesce(id, overlay(overlay(
        replace(gen_random_uuid()::text, '-', '') placing '7' from 13)
        placing lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0') from 1)::uuid);
    return {schema}.outbox_put_timer(
        due_at, id, schedule.partition, name, topic, key_bytes, header_bytes, payload, keep_first);
end $$;

-- Postgres picks this one for a plain literal or null.
create function {schema}.schedule(
    topic text, key anycompatible, payload text, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language sql as $$
    select {schema}.schedule($1, $2, convert_to($3, 'UTF8'), $4, $5, $6, $7, $8, $9, $10)
$$;

create function {schema}.schedule(
    topic text, key anycompatible, payload anyelement, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language sql as $$
    select {schema}.schedule($1, $2, convert_to($3::text, 'UTF8'), $4, $5, $6, $7, $8, $9, $10)
$$;

-- True if the timer will never be published, once this transaction commits. False if it has fired,
-- or there was none. The row's lock decides a race with the relay.
create function {schema}.cancel(name text) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    loop
        delete from {schema}.outbox_timer t where t.name = cancel.name collate "C";
        if found then
            return true;
        end if;
        -- Another transaction can have cancelled the timer and set a new one, while the delete waited.
        if not exists (select from {schema}.outbox_find_timer(name)) then
            return false;
        end if;
    end loop;
end $$;

-- The timer of this name, if it has not fired.
create function {schema}.outbox_find_timer(wanted text) returns setof {schema}.outbox_timer
language sql stable set enable_seqscan = off set jit = off as $$
    -- An old snapshot can show one that has fired, beside the transaction's own replacement.
    select * from {schema}.outbox_timer where name = wanted collate "C" order by seq desc limit 1
$$;

-- Stores a timer that has been checked, for `schedule` and for the Rust crate.
create function {schema}.outbox_put_timer(
    new_due_at timestamptz, new_id uuid, new_partition integer, new_name text, new_topic text,
    new_key bytea, new_headers bytea, new_payload bytea, keep_first boolean
) returns uuid language plpgsql as $$
declare
    first_id uuid;
begin
    if keep_first is not true then
        -- In place: after a delete and an insert, a cancel that waits for this row would miss the new one.
        insert into {schema}.outbox_timer (due_at, id, partition, name, topic, key, headers, payload)
        values (new_due_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload)
        on conflict (name) where name is not null do update
        set due_at = new_due_at, seq = default, xid = default, scheduled_at = default, id = new_id,
            partition = new_partition, topic = new_topic, key = new_key, headers = new_headers, payload = new_payload;
        return new_id;
    end if;
    -- The first timer can fire between these two statements.
    while first_id is null loop
        insert into {schema}.outbox_timer (due_at, id, partition, name, topic, key, headers, payload)
        values (new_due_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload)
        on conflict (name) where name is not null do nothing;
        first_id := case when found then new_id else (select id from {schema}.outbox_find_timer(new_name)) end;
    end loop;
    return first_id;
end $$;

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

create trigger moved before update of due_at on {schema}.outbox_timer
for each row when (new.xid = old.xid) execute function {schema}.outbox_timer_moved();

-- Moves due timers to the outbox, in order, and passes over those that are locked. `more` says that a
-- limit was reached, `last_seq` is the outbox's, and `late` is how many seconds the first one waited.
create function {schema}.relay_fire_timers(
    hint json, max_events integer, max_bytes bigint,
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
                for update skip locked) t
            union all
            select * from (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from {schema}.outbox_timer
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
create function {schema}.outbox_timer_overdue() returns double precision
language sql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
    select date_part('epoch', statement_timestamp() - min(greatest(due_at, scheduled_at))) from (
        select * from {schema}.outbox_timer where due_at <= statement_timestamp() order by due_at, seq limit 1000) first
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

do $$ begin
    -- Whoever may stage may schedule. This comes first, since the relay then gets the right to stage.
    perform {schema}.grant_like('select, insert, update, delete on {schema}.outbox_timer', '{schema}.outbox', 'insert');
    perform {schema}.grant_like('execute on function
        {schema}.schedule(text, anycompatible, bytea, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
        {schema}.schedule(text, anycompatible, text, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
        {schema}.schedule(text, anycompatible, anyelement, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
        {schema}.cancel(text), {schema}.outbox_find_timer, {schema}.outbox_put_timer', '{schema}.outbox', 'insert');
    perform {schema}.grant_like('insert on {schema}.outbox', '{schema}.relay_batch', 'insert');
    perform {schema}.grant_like('select, update, delete on {schema}.outbox_timer', '{schema}.relay_batch', 'insert');
    perform {schema}.grant_like(
        'execute on function {schema}.relay_find_due_timers, {schema}.relay_fire_timers, {schema}.outbox_timer_overdue',
        '{schema}.relay_batch', 'insert');
    perform {schema}.grant_like('execute on function {schema}.outbox_fire_timers_now', '{schema}.outbox_discarded', 'insert');
end $$;

-- Fleets ----------------------------------------------------------------------------------------

-- Whether an idle outbox has work: an event that its hint does not cover, or a timer that is due within
-- `ahead`. Otherwise the hint holds for `snapshot` too, and no timer is due by `timers_checked_to`.
--
-- Transaction ids are the whole server's, so a probe for each, as in a claim, would make every idle
-- outbox pay for its busy neighbours. It is stable so that all of it runs on one snapshot.
create function {schema}.relay_peek(
    old_stamp uuid, hint_next bigint, hint_snapshot text, ahead interval, inout timers_checked_to timestamptz,
    out stamp_matched boolean, out has_work boolean, out snapshot text
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan set lock_timeout = '50ms'
as $$
declare
    seen pg_snapshot := hint_snapshot::pg_snapshot;
    now_xmax constant xid8 := pg_snapshot_xmax(pg_current_snapshot());
    due_by constant timestamptz := statement_timestamp() + ahead;
    paused boolean;
begin
    select paused_at is not null into paused from {schema}.relay_lease where stamp = old_stamp;
    stamp_matched := found; has_work := false; snapshot := hint_snapshot;
    if not stamp_matched or paused then
        return;
    end if;
    if seen is null or pg_snapshot_xmax(seen) > now_xmax then
        hint_next := 0; seen := null; timers_checked_to := null;
    end if;
    has_work := (select seq from {schema}.outbox where seq >= hint_next order by seq limit 1) is not null
        or (
            select due_at from {schema}.outbox_timer
            where due_at > coalesce(timers_checked_to, '-infinity') and due_at <= due_by order by due_at, seq limit 1
        ) is not null
        or exists (
            select from (
                select xid, xid from pg_snapshot_xip(seen) xid
                union all
                select pg_snapshot_xmax(seen), now_xmax where seen is not null
            ) unseen (first, last)
            where (select seq from {schema}.outbox where xid between first and last order by xid, seq limit 1) is not null
                or (
                    select due_at from {schema}.outbox_timer where xid between first and last and xid > '0' and due_at <= due_by
                    order by xid, due_at, seq limit 1
                ) is not null);
    if not has_work then
        snapshot := pg_current_snapshot(); timers_checked_to := due_by;
    end if;
exception when lock_not_available then
    -- A claim waits for a lock, and tells of it.
    stamp_matched := true; has_work := true;
end $$;

do $$ begin
    perform {schema}.grant_like('execute on function {schema}.relay_peek', '{schema}.relay_batch', 'insert');
end $$;

-- Sequences that a move left behind -------------------------------------------------------------

-- Logical replication copies rows and no sequences. The new database then hands out old numbers
-- again, and its events would pass those that came with the move.
--
-- A sequence below its table's numbers shows that, but failed inserts advance it until it is not.
-- So here is a row and a sequence with the same number, which nothing advances. A dump, a failover
-- and pg_upgrade keep the two equal, and a move does not.
create sequence {schema}.sequence_canary_seq;
create table {schema}.sequence_canary (
    -- Random, or 0 from when a relay finds a fault until it is mended.
    token bigint primary key,
    -- With token 0: the highest `seq` in the outbox that came with the move.
    last_moved bigint
);

create function {schema}.sequence_canary_reset() returns void language sql as $$
    delete from {schema}.sequence_canary;
    insert into {schema}.sequence_canary (token)
    values (setval('{schema}.sequence_canary_seq', 2 + (random() * 1e15)::bigint));
$$;

-- If relays have led and no batch has drawn a number, the move may have happened already.
do $$ begin
    if (select is_called from {schema}.relay_batch_number_seq)
        or not exists (select from {schema}.relay_lease where duration is not null)
    then
        perform {schema}.sequence_canary_reset();
    end if;
end $$;

create function {schema}.sequence_canary_intact() returns boolean language plpgsql as $$
begin
    return array(select token from {schema}.sequence_canary)
        = array(select last_value from {schema}.sequence_canary_seq);
end $$;

-- Each of our sequences: the last number that it handed out and, if it is behind, the highest in use.
create function {schema}.sequence_positions()
returns table (numbers regclass, of_table regclass, handed_out bigint, behind bigint)
language plpgsql set enable_seqscan = off set enable_sort = off set jit = off as $$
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
            and member.refobjid = '{schema}'::regnamespace
            -- The schema may hold an application's tables too.
            and t.relname ~ '^(outbox|inbox|relay)(_|$)' and a.attidentity = 'a'
            and t.relowner = (select relowner from pg_class where oid = '{schema}.outbox'::regclass)
        order by t.relname <> 'outbox', t.relname
    loop
        execute format(position_sql, numbers) into handed_out;
        behind := null;
        -- No index leads to the timers' numbers, so they are read only after a move.
        if of_table <> '{schema}.outbox_timer'::regclass or not {schema}.sequence_canary_intact() then
            execute format('select %1$I from %2$s where %1$I > $1 order by 1 desc limit 1', column_name, of_table)
            into behind using handed_out;
        end if;
        if of_table = '{schema}.inbox_set_aside'::regclass then
            -- A discarded message keeps its number.
            behind := greatest(behind, (
                select seq from {schema}.inbox_discarded where seq > handed_out order by seq desc limit 1));
        end if;
        -- Writers may have drawn those numbers since the first look.
        execute format(position_sql, numbers) into handed_out;
        behind := case when behind > handed_out then behind end;
        return next;
    end loop;
end $$;

-- The highest `seq` in the outbox that came with a move, if events staged here are or could get below it.
create function {schema}.outbox_last_moved(behind bigint) returns bigint language plpgsql set jit = off as $$
begin
    if behind is not null or {schema}.sequence_canary_intact() then
        return behind;
    end if;
    -- Ages count transactions backwards. A row staged here was written by its `xid` or a savepoint in it,
    -- so it is never older than that. Look for a row that arrived before one below it began, and that
    -- either is older than its `xid` or was staged too long before for a race between two writers.
    return coalesce((select max(last_moved) from {schema}.sequence_canary), (
        select max(seq) from (
            select seq, staged_at, began, written,
                min(began) filter (where began >= written) over below as last_began,
                max(staged_at) filter (where began >= written) over below as last_staged
            from (select seq, staged_at, age(o.xid::xid) as began, age(xmin) as written from {schema}.outbox o) aged
            window below as (order by seq rows between unbounded preceding and 1 preceding)
        ) compared
        where began <> written and last_began < written
            and (began < written or last_staged > staged_at + interval '10 ms')));
end $$;

-- The events staged after the move, in their true order. Transaction ids tell where the two
-- servers' clocks disagree. The events of a recorded batch may be in Kafka, and so must stay.
create function {schema}.outbox_staged_after(last_moved bigint, handed_out bigint) returns bigint[]
language sql set jit = off as $$
    select array(
        select o.seq
        from {schema}.outbox o, (
            select staged_at, age(m.xid::xid) as began, age(xmin) as written
            from {schema}.outbox m where seq <= last_moved order by seq desc limit 1
        ) moved
        where last_moved is not null and o.seq <= handed_out
            and (o.staged_at > moved.staged_at
                or moved.began <> moved.written and age(o.xid::xid) between age(o.xmin) and moved.written::bigint - 1)
            and not exists (select from {schema}.relay_batch where width_bucket(o.seq, bounds) % 2 = 1)
        order by o.staged_at, o.seq)
$$;

-- The messages, in their true order, of each lane that is out of order or has a discarded message's number.
create function {schema}.inbox_out_of_order() returns bigint[] language sql set jit = off as $$
    select array(
        select seq from {schema}.inbox_set_aside
        where (consumer, lane) in (
            select consumer, lane from (
                select consumer, lane, seq, lag(set_aside_at) over in_lane > set_aside_at
                    and not (lag(partition) over in_lane = partition and lag(kafka_offset) over in_lane < kafka_offset)
                    as was_passed
                from {schema}.inbox_set_aside
                window in_lane as (partition by consumer, lane order by seq)
            ) aside
            where was_passed or exists (select from {schema}.inbox_discarded d where d.seq = aside.seq))
        order by set_aside_at, seq)
$$;

-- The timers, in their true order, of each due time at which a later one has a lower number.
create function {schema}.outbox_timers_out_of_order() returns tid[] language sql set jit = off as $$
    select array(
        select ctid from {schema}.outbox_timer
        where due_at in (
            select due_at from (
                select due_at, lag(scheduled_at) over (partition by due_at order by seq) - scheduled_at as passed_by
                from {schema}.outbox_timer
            ) compared
            -- Less is a race between two writers.
            where passed_by > interval '10 ms')
        order by scheduled_at, seq)
$$;

-- The next three run as the owner, since reading a sequence takes a right that no role of release 1
-- has. They take no argument and show no row, so whoever may use the schema may call them.

-- Each sequence that needs mending, what is wrong with it, and how to mend it. Only reads.
create function {schema}.sequence_faults() returns table (numbers regclass, of_table regclass, fault text, advice text)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    handed_out bigint;
    behind bigint;
    last_moved bigint;
begin
    advice := 'A move by logical replication leaves sequences behind, and setval alone would reorder events. '
        'As the schema''s owner, run: begin isolation level read committed; select {schema}.mend_sequences(); commit;';
    for numbers, of_table, handed_out, behind in select * from {schema}.sequence_positions() loop
        fault := null;
        if behind is not null then
            fault := format('the sequence %s is at %s, and numbers up to %s are in use', numbers, handed_out, behind);
        elsif {schema}.sequence_canary_intact() then
            continue;
        elsif of_table = '{schema}.outbox'::regclass then
            last_moved := {schema}.outbox_last_moved(behind);
            if last_moved > any ({schema}.outbox_staged_after(last_moved, handed_out)) then
                fault := format('the sequence %s has numbered new events ahead of older ones', numbers);
            end if;
        elsif of_table = '{schema}.inbox_set_aside'::regclass then
            if cardinality({schema}.inbox_out_of_order()) > 0 then
                fault := format('the sequence %s has given old numbers to messages that were set aside', numbers);
            end if;
        elsif of_table = '{schema}.outbox_timer'::regclass then
            if cardinality({schema}.outbox_timers_out_of_order()) > 0 then
                fault := format('the sequence %s has numbered new timers ahead of older ones', numbers);
            end if;
        end if;
        if fault is not null then
            return next;
        end if;
    end loop;
end $$;

-- Why no relay may publish, or null. It notes what it found, since failed inserts wipe out the evidence.
create function {schema}.relay_review_sequences() returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    problem text;
    moved bigint;
begin
    perform from {schema}.relay_lease for update;
    select string_agg(fault, '; ') || '. ' || min(advice) into problem from {schema}.sequence_faults();
    if problem is null then
        if not {schema}.sequence_canary_intact() then
            perform {schema}.sequence_canary_reset();
        end if;
    elsif not exists (select from {schema}.sequence_canary where token = 0) then
        select {schema}.outbox_last_moved(behind) into moved
        from {schema}.sequence_positions() where of_table = '{schema}.outbox'::regclass;
        insert into {schema}.sequence_canary (token, last_moved) values (0, moved);
    end if;
    return problem;
end $$;

-- False if a review is due. Cheap enough for every batch.
create function {schema}.relay_trusts_sequences() returns boolean
language plpgsql security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off set enable_sort = off set jit = off
as $$
begin
    -- One statement, so that its snapshot is older than its look at the sequence.
    return {schema}.sequence_canary_intact() and (
        select seq from {schema}.outbox
        where seq > (select last_value - (not is_called)::integer from {schema}.outbox_seq_seq)
        order by seq limit 1) is null;
end $$;

grant execute on function {schema}.sequence_faults, {schema}.relay_review_sequences, {schema}.relay_trusts_sequences
    to public;

-- Advances each sequence that is behind, and renumbers the rows that were added after the move.
-- For the schema's owner. Writers wait for it and then go on. Returns a line for each sequence.
create function {schema}.mend_sequences() returns setof text
language plpgsql set lock_timeout = '500ms' set search_path = pg_catalog, pg_temp as $$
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
    tables := array(select of_table from {schema}.sequence_faults());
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
            perform from {schema}.relay_lease for update nowait;
            exit;
        exception when lock_not_available then
            if attempt = 60 then
                raise lock_not_available using message = format(
                    'other transactions keep using %s: end the long ones, and run this again', array_to_string(tables, ', '));
            end if;
        end;
        perform pg_sleep(0.5);
    end loop;

    for faulty in select * from {schema}.sequence_positions() where of_table = any (tables) loop
        late := '{}'; late_timers := '{}';
        if faulty.of_table = '{schema}.outbox'::regclass then
            late := {schema}.outbox_staged_after({schema}.outbox_last_moved(faulty.behind), faulty.handed_out);
            held := array(select seq from {schema}.outbox_held_event intersect select unnest(late));
            faulty.behind := greatest(faulty.behind,
                (select max(seq) from {schema}.outbox_held_event),
                (select max(bounds[cardinality(bounds)]) - 1 from {schema}.relay_batch));
        elsif faulty.of_table = '{schema}.inbox_set_aside'::regclass then
            late := {schema}.inbox_out_of_order();
        elsif faulty.of_table = '{schema}.outbox_timer'::regclass then
            late_timers := {schema}.outbox_timers_out_of_order();
        end if;
        -- Unlike setval, this is undone if the transaction fails.
        execute format('alter sequence %s restart with %s', faulty.numbers, greatest(faulty.behind, faulty.handed_out) + 1);
        if cardinality(late) + cardinality(late_timers) > 100 then
            -- With the statistics of an empty table, each update could read all of it.
            execute format('analyze %s (seq)', faulty.of_table);
        end if;
        foreach old_seq in array late loop
            if faulty.of_table = '{schema}.outbox'::regclass then
                update {schema}.outbox set seq = default where seq = old_seq returning seq into new_seq;
                if old_seq = any (held) then
                    update {schema}.outbox_held_event set seq = new_seq where seq = old_seq;
                end if;
            else
                update {schema}.inbox_set_aside set seq = default where seq = old_seq;
            end if;
        end loop;
        foreach address in array late_timers loop
            update {schema}.outbox_timer set seq = default where ctid = address;
        end loop;
        return next format('mended %s; rows renumbered: %s', faulty.numbers, cardinality(late) + cardinality(late_timers));
    end loop;
    perform {schema}.sequence_canary_reset();
    update {schema}.relay_lease set stamp = gen_random_uuid(), problem = null;
end $$;

-- As in release 1, but nobody gets the lease while a sequence needs mending. Then `taken` is false
-- although `old_stamp` is set, and `trouble` says why.
create or replace function {schema}.relay_take(
    me uuid, label text, lease interval, new_stamp uuid,
    out taken boolean, out old_stamp uuid, out name text, out paused boolean, out trouble text
) language plpgsql as $$
declare
    trusted boolean;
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
        trusted := {schema}.relay_trusts_sequences();
        trouble := {schema}.relay_review_sequences();
        taken := trouble is null;
    end if;
    if taken then
        update {schema}.relay_lease
        set stamp = new_stamp, holder = me, holder_label = label, duration = lease, expires_at = clock_timestamp() + lease;
        -- The caller's hint may be about the database that this one was copied from.
        old_stamp := case when trusted then old_stamp end;
    elsif trouble is not null then
        update {schema}.relay_lease
        set stamp = new_stamp, holder = null, holder_label = null, expires_at = null, problem = trouble
        where holder is not null or problem is distinct from trouble;
    end if;
    select default_name, paused_at is not null, problem into name, paused, trouble from {schema}.relay_lease;
end $$;

-- As in release 1, but it also fails after a move. The stamp is copied like any row, so a leader
-- whose pooler is switched to the new database would otherwise notice nothing.
create or replace function {schema}.relay_restamp(old_stamp uuid, new_stamp uuid) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    if not {schema}.relay_trusts_sequences() then
        return false;
    end if;
    perform {schema}.relay_commit_durably();
    update {schema}.relay_lease
    set stamp = new_stamp, expires_at = clock_timestamp() + duration
    where stamp = old_stamp;
    return found;
end $$;

-- Windows ---------------------------------------------------------------------------------------

-- These are null on a row that was written without a window, or by release 1.
alter table {schema}.inbox
    -- The times of the accepted copies, ascending. `message_time` is the greatest.
    add column accepted_times bigint[],
    -- Before this time, the list is incomplete, so a copy is taken for a duplicate.
    add column window_floor bigint,
    -- How many copies were dropped for that reason alone.
    add column below_floor bigint;

-- When its handler last ran for a new message, and for a rerun. Null on a row from before schema 2.
alter table {schema}.inbox add column handled_at timestamptz, add column rerun_at timestamptz;
alter table {schema}.inbox alter handled_at set default now();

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

                select ctid, expires_at, message_time, accepted_times, window_floor, handled_at into known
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
                        expires_at = known.expires_at, handled_at = known.handled_at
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
    update {schema}.inbox set expires_at = now() + greatest(expires_at - since, retention_ms * interval '1 ms'),
        handled_at = case when not was_rerun then now() else handled_at end,
        rerun_at = case when was_rerun then now() else rerun_at end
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

-- Gaps ------------------------------------------------------------------------------------------

-- Offsets that a consumer never read, or cannot read. Nothing prunes them.
create table {schema}.inbox_gaps (
    id bigint generated always as identity primary key,
    consumer text collate "C" not null,
    topic text not null,
    partition integer not null,
    -- Kafka's id for the topic that the offsets are about. Nil if it had none.
    topic_id uuid not null,
    cause text not null check (cause in ('deleted', 'truncated', 'recreated', 'skipped', 'corrupt')),
    first_offset bigint not null,
    -- The offset after the last. Null if unknown. A corrupt gap without an end stops its partition.
    end_offset bigint,
    found_at timestamptz not null default now(),
    -- For a stopped partition, this asks the consumer to skip what it cannot read.
    acknowledged_at timestamptz,
    acknowledged_by text,
    reason text
);

create index inbox_gaps_partition on {schema}.inbox_gaps (consumer, topic, partition);

-- How many partitions the topic had when the consumer began to read it, or 0 if it was made anew
-- since. Those from this number on are younger, so the consumer should see them from offset 0.
alter table {schema}.inbox_offsets add column first_partitions integer;
-- From where the consumer is known to have read. Release 1 does not say.
alter table {schema}.inbox_offsets add column first_offset bigint;

-- Nil for a set-aside message, and null from release 1.
alter table {schema}.inbox_attempts add column topic_id uuid;

-- A consumer cannot do without its gaps, so its role must reach them even if it has only the grants of
-- release 1. Anyone may use these views, and they are empty unless the role may write offsets.
create view {schema}.inbox_own_gaps as
    select * from {schema}.inbox_gaps where has_table_privilege('{schema}.inbox_offsets'::regclass, 'insert')
    with check option;
create view {schema}.inbox_own_offsets as
    select consumer, topic, partition from {schema}.inbox_offsets
    where has_table_privilege('{schema}.inbox_offsets'::regclass, 'insert');
grant select, insert, update, delete on {schema}.inbox_own_gaps to public;
grant select, delete on {schema}.inbox_own_offsets to public;

select
    {schema}.grant_like('select on {schema}.inbox_gaps', '{schema}.inbox_offsets', 'select'),
    {schema}.grant_like('update, delete on {schema}.inbox_gaps', '{schema}.inbox_offsets', 'update');

-- History ---------------------------------------------------------------------------------------

-- What operators have done. Nothing prunes it, and only the functions `history_*` write to it.
create table {schema}.operator_history (
    id uuid primary key default gen_random_uuid(),
    began_at timestamptz not null default clock_timestamp(),
    -- Who the caller says it is. Postgres vouches only for the role.
    actor text,
    role text not null default session_user,
    action text not null,
    consumer text collate "C",
    selection json not null,
    reason text,
    count bigint not null default 0,
    -- False while the action runs, and for good if it failed or was killed.
    finished boolean not null default false
);
create index operator_history_by_time on {schema}.operator_history (began_at);

-- Recording operators' actions. These run as the owner, so that every role that can act is recorded
-- and none can rewrite the record.

create function {schema}.history_begin(by_actor text, what text, of_consumer text, selected text, why text)
returns uuid language sql security definer set search_path = pg_catalog, pg_temp as $$
    insert into {schema}.operator_history (actor, action, consumer, selection, reason)
    values (by_actor, what, of_consumer, selected::json, why) returning id
$$;

create function {schema}.history_count(entry uuid, so_far bigint, is_last boolean)
returns void language sql security definer set search_path = pg_catalog, pg_temp as $$
    update {schema}.operator_history set count = greatest(count, so_far), finished = is_last
    where id = entry and role = session_user and not finished
$$;

grant execute on function {schema}.history_begin, {schema}.history_count to public;
select {schema}.grant_like('select on {schema}.operator_history', '{schema}.outbox_discarded', 'select');

-- Reports and reruns ----------------------------------------------------------------------------

-- What consumers report about themselves, and what operators ask of them.

-- The settings are those of the instance that started last. They are null until one has reported.
create table {schema}.inbox_consumer (
    consumer text collate "C" primary key,
    paused_at timestamptz,
    topics text[],
    -- As `dedup --id` spells it, or `default`, or `custom` for a closure.
    id_source text,
    window_ms bigint,
    retention_ms bigint,
    at_most_once boolean
);

-- Each running instance rewrites its row every few seconds.
create table {schema}.inbox_instance (
    consumer text collate "C" not null,
    instance uuid not null,
    started_at timestamptz not null default now(),
    reported_at timestamptz not null default now(),
    host text not null,
    release text not null,
    topics text[] not null,
    id_source text not null,
    -- Each as `topic:number`.
    partitions text[] not null,
    lag bigint not null,
    oldest_ms bigint,
    state text not null,
    since timestamptz not null,
    reason text,
    primary key (consumer, instance)
);

-- One `oncebox reprocess`. Its id is that of its row in `operator_history`.
create table {schema}.inbox_rerun (
    id uuid primary key,
    consumer text collate "C" not null,
    requested_at timestamptz not null default clock_timestamp(),
    -- The selection. Null is any, and the times are those of the records, in milliseconds.
    topic text,
    key bytea,
    message_id bytea,
    since_ms bigint,
    until_ms bigint,
    new_ids boolean not null,
    -- Whether an at-most-once consumer may act on it.
    repeats_effects boolean not null,
    -- Its messages lie between these in `inbox_set_aside`, which so needs no further index.
    first_seq bigint,
    last_seq bigint,
    -- Until an operator has seen its outcome, the same request resumes it.
    acknowledged boolean not null default false,
    cancelled boolean not null default false,
    claims_pruned boolean not null default false
);

-- How far a rerun has searched each partition. Its owner in the consumer group does that.
create table {schema}.inbox_rerun_partition (
    rerun uuid not null,
    topic text not null,
    partition integer not null,
    -- These three are copied from `inbox_offsets` at the request.
    topic_id uuid,
    first_offset bigint not null,
    reached bigint not null,
    -- These three are null until the search begins.
    start_offset bigint,
    next_offset bigint,
    end_offset bigint,
    done boolean not null default false,
    -- How many offsets Kafka had deleted that may have held selected messages.
    gone bigint not null default 0,
    -- How many records got each verdict of `inbox_rerun_verdicts`.
    verdicts jsonb not null default '{}',
    problem text,
    primary key (rerun, topic, partition)
);
create index inbox_rerun_partition_open on {schema}.inbox_rerun_partition (rerun) where not done;

-- The messages that a rerun has queued, so that it passes over their copies. Pruned once it is done.
create table {schema}.inbox_rerun_claim (
    rerun uuid not null,
    id bytea not null,
    -- 0 without a window.
    message_time bigint not null,
    primary key (rerun, id, message_time)
);

-- What an instance of a consumer tells operators.

create function {schema}.inbox_report(
    consumer_name text, instance_id uuid, on_host text, of_release text, its_topics text[], its_id_source text,
    its_window_ms bigint, its_retention_ms bigint, is_at_most_once boolean,
    its_partitions text[], its_lag bigint, its_oldest_ms bigint, its_state text, lasted_ms bigint, its_reason bytea
) returns void language plpgsql as $$
declare
    -- Enough to show a crash loop.
    most_ended constant integer := 10;
    reason_text constant text := case getdatabaseencoding()
        when 'UTF8' then convert_from(its_reason, 'UTF8') else encode(its_reason, 'escape') end;
begin
    -- A report is soon replaced, and must get through while commits wait for a standby.
    perform set_config('synchronous_commit', 'off', true);
    update {schema}.inbox_instance
    set reported_at = now(), partitions = its_partitions, lag = its_lag, oldest_ms = its_oldest_ms,
        state = its_state, since = now() - lasted_ms * interval '1 ms', reason = reason_text
    where (consumer, instance) = (consumer_name, instance_id);
    if found then
        return;
    end if;
    insert into {schema}.inbox_consumer (consumer, topics, id_source, window_ms, retention_ms, at_most_once)
    values (consumer_name, its_topics, its_id_source, its_window_ms, its_retention_ms, is_at_most_once)
    on conflict (consumer) do update
    set topics = its_topics, id_source = its_id_source, window_ms = its_window_ms,
        retention_ms = its_retention_ms, at_most_once = is_at_most_once;
    delete from {schema}.inbox_instance where consumer = consumer_name and instance in (
        select instance from {schema}.inbox_instance
        where consumer = consumer_name and (state = 'gone' or reported_at < now() - interval '1 min')
        order by reported_at desc offset most_ended);
    insert into {schema}.inbox_instance
        (consumer, instance, host, release, topics, id_source, partitions, lag, oldest_ms, state, since, reason)
    values (consumer_name, instance_id, on_host, of_release, its_topics, its_id_source, its_partitions, its_lag,
        its_oldest_ms, its_state, now() - lasted_ms * interval '1 ms', reason_text);
end $$;

-- Telling what became of a record, and having handled messages run again.

-- What the inbox knows of each record, from its stored id and its timestamp. The timestamp tells the
-- copy that was accepted from the others.
--
-- `fate` is handled, duplicate, set_aside, discarded, absent (not accepted, or no longer remembered)
-- or unknown. Under a window, the two times are those of the id's last occurrence.
create function {schema}.inbox_fates(
    consumer_name text, ids bytea[], times bigint[], window_ms bigint, retention_ms bigint
) returns table (place bigint, fate text, handled_at timestamptz, rerun_at timestamptz, occurrences integer)
language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select given.place, case
        when exists (
            select from {schema}.inbox_set_aside as aside
            where aside.id = given.id and aside.consumer = consumer_name and aside.rerun is null
                and aside.message_time is not distinct from given.message_time offset 0) then 'set_aside'
        when exists (
            select from {schema}.inbox_discarded as copy
            where copy.id = given.id and copy.consumer = consumer_name and copy.rerun is null
                and copy.message_time is not distinct from given.message_time offset 0) then 'discarded'
        -- The record of a discard outlives its id.
        when known.id is null then case when exists (
            select from {schema}.inbox_discarded as copy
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
        select id, message_time, accepted_times, window_floor, handled_at, rerun_at from {schema}.inbox
        where consumer = consumer_name and id between given.id and given.id order by id limit 1
    ) as known on true
$$;

-- Whether each record of one partition is to run again: `handled` and `forgotten` are. The consumer
-- had finished everything below `reached` when it was asked, and some of what lies above.
create function {schema}.inbox_rerun_verdicts(
    consumer_name text, of_topic text, of_partition integer, of_topic_id uuid, first_read bigint, reached bigint,
    asked_at timestamptz, ids bytea[], offsets bigint[], times bigint[], window_ms bigint, retention_ms bigint
) returns text[] language sql stable set jit = off as $$
    select coalesce(array_agg(case
        when ids[place] is null then 'no_id'
        when fate = 'handled' and handled_at >= asked_at and not (occurrences > 1 and offsets[place] < reached)
            or fate = 'absent' and offsets[place] >= reached then 'not_reached'
        when fate <> 'absent' then fate
        when offsets[place] < first_read or exists (
            select from {schema}.inbox_gaps
            where (consumer, topic, partition, topic_id) = (consumer_name, of_topic, of_partition, of_topic_id)
                and offsets[place] >= first_offset and offsets[place] < end_offset) then 'never_read'
        else 'forgotten' end order by place), '{}')
    from {schema}.inbox_fates(consumer_name, ids, times, window_ms, retention_ms)
$$;

-- Begins a rerun. `outcome` is `new`, or `same` or `similar` for an earlier one that is in the way:
-- a command that was killed is likely to be repeated, and an age such as 2h is another time by then.
-- With `counted_at`, it is asked as of that earlier count, which saw the consumer at `counted_offsets`.
create function {schema}.inbox_request_rerun(
    consumer_name text, of_topic text, of_key bytea, of_id bytea, from_ms bigint, to_ms bigint,
    with_new_ids boolean, may_repeat_effects boolean, actor text, selection text, reason text,
    counted_at timestamptz, counted_offsets jsonb, out rerun_id uuid, out outcome text
) language plpgsql as $$
declare
    topics_read text[];
begin
    perform {schema}.inbox_enter(null, null);
    select topics into topics_read from {schema}.inbox_consumer where consumer = consumer_name for update;
    select id, case when (since_ms, until_ms) is not distinct from (from_ms, to_ms) then 'same' else 'similar' end
    into rerun_id, outcome from {schema}.inbox_rerun
    where consumer = consumer_name and not cancelled
        and (topic, key, message_id, new_ids, since_ms is null, until_ms is null)
            is not distinct from (of_topic, of_key, of_id, with_new_ids, from_ms is null, to_ms is null)
        and (not acknowledged or exists (select from {schema}.inbox_rerun_partition where rerun = id and not done)
            -- Someone else has begun it since the count.
            or counted_at < (select began_at from {schema}.operator_history as entry where entry.id = inbox_rerun.id))
    order by 2, requested_at limit 1;
    if found then
        update {schema}.inbox_rerun set acknowledged = false, repeats_effects = repeats_effects or may_repeat_effects
        where id = rerun_id and outcome = 'same';
        return;
    end if;
    rerun_id := {schema}.history_begin(actor, 'reprocess', consumer_name, selection, reason);
    outcome := 'new';
    -- The offsets first: whatever lies below them was then handled before `requested_at`.
    insert into {schema}.inbox_rerun_partition (rerun, topic, partition, topic_id, first_offset, reached)
    select rerun_id, topic, partition, topic_id, coalesce(first_offset, next_offset),
        least(next_offset, (counted_offsets ->> (topic || ':' || partition))::bigint)
    from {schema}.inbox_offsets
    where consumer = consumer_name and topic = any (topics_read) and topic = coalesce(of_topic, topic)
        and (counted_offsets ? (topic || ':' || partition)) is not false;
    insert into {schema}.inbox_rerun
        (id, consumer, requested_at, topic, key, message_id, since_ms, until_ms, new_ids, repeats_effects)
    values (rerun_id, consumer_name, coalesce(counted_at, clock_timestamp()), of_topic, of_key, of_id, from_ms, to_ms,
        with_new_ids, may_repeat_effects);
end $$;

-- Takes one step of a partition's search: queues the records that are to run again behind their keys,
-- and moves on from `searched_from`. Returns how many it queued, or null if that step was taken already.
create function {schema}.inbox_queue_reruns(
    rerun_id uuid, of_topic text, of_partition integer, searched_from bigint, search_start bigint, searched_to bigint,
    search_end bigint, offsets_gone bigint, window_ms bigint, retention_ms bigint, server bigint,
    ids bytea[], handler_ids bytea[], idempotency_keys uuid[], lanes bytea[], offsets bigint[], times bigint[],
    keys bytea[], payloads bytea[], header_lists bytea[]
) returns integer language plpgsql set enable_seqscan = off set jit = off as $$
declare
    request {schema}.inbox_rerun;
    search {schema}.inbox_rerun_partition;
    given record;
    counted text[] := '{}';
    queued integer := 0;
    claimed_time bigint;
begin
    perform {schema}.inbox_enter(server, 30000);
    -- One step at a time, since copies can lie in several partitions.
    select * into request from {schema}.inbox_rerun where id = rerun_id for update;
    select * into search from {schema}.inbox_rerun_partition
    where (rerun, topic, partition) = (rerun_id, of_topic, of_partition)
        and not done and next_offset is not distinct from searched_from;
    if not found then
        return null;
    end if;
    for given in
        select * from unnest(
            {schema}.inbox_rerun_verdicts(request.consumer, of_topic, of_partition, search.topic_id, search.first_offset,
                search.reached, request.requested_at, ids, offsets, times, window_ms, retention_ms),
            ids, handler_ids, idempotency_keys, lanes, offsets, times, keys, payloads, header_lists
        ) as each_one (verdict, id, handler_id, idempotency_key, lane, kafka_offset, message_time, key, payload, headers)
    loop
        if given.verdict in ('handled', 'forgotten') then
            claimed_time := case when window_ms is null then 0 else given.message_time end;
            -- For ids that the inbox has forgotten, the window is applied afresh.
            insert into {schema}.inbox_rerun_claim (rerun, id, message_time)
            select rerun_id, given.id, claimed_time
            where given.verdict = 'handled' or window_ms is null or not exists (
                select from {schema}.inbox_rerun_claim as claim
                where (claim.rerun, claim.id) = (rerun_id, given.id)
                    and claim.message_time > greatest(claimed_time, 0) - window_ms
                    and claim.message_time < least(claimed_time::numeric + window_ms, 9e18)::bigint)
            on conflict do nothing;
            if found then
                insert into {schema}.inbox_set_aside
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
    update {schema}.inbox_rerun set first_seq = request.first_seq, last_seq = request.last_seq where id = rerun_id;
    update {schema}.inbox_rerun_partition
    set start_offset = coalesce(start_offset, search_start), next_offset = searched_to, end_offset = search_end,
        done = searched_to >= search_end, gone = gone + offsets_gone, problem = null,
        verdicts = verdicts || coalesce((
            select jsonb_object_agg(verdict, records + coalesce((search.verdicts ->> verdict)::bigint, 0))
            from (select verdict, count(*) as records from unnest(counted) as verdict group by 1) as sums), '{}')
    where (rerun, topic, partition) = (rerun_id, of_topic, of_partition);
    return queued;
end $$;

-- How many of a rerun's last `most` queued messages can run without an operator.
create function {schema}.inbox_reruns_runnable(rerun_id uuid, most bigint) returns bigint language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select coalesce(sum(messages), 0)::bigint from (
        select consumer, lane, count(*) as messages from (
            select consumer, lane, state from {schema}.inbox_set_aside
            where rerun = rerun_id and seq between (select first_seq from {schema}.inbox_rerun where id = rerun_id)
                and (select last_seq from {schema}.inbox_rerun where id = rerun_id)
            order by seq desc limit most
        ) as newest where state = 'waiting' group by 1, 2
    ) as lanes
    where 'failed' <> (
        select state from {schema}.inbox_set_aside
        where consumer = lanes.consumer and lane between lanes.lane and lanes.lane and holds order by lane, seq limit 1)
$$;

-- Deletes some claims of a rerun that has ended. Returns whether there may be more.
create function {schema}.inbox_prune_reruns(consumer_name text) returns boolean
language plpgsql set enable_bitmapscan = off set jit = off as $$
declare
    ended uuid;
begin
    select id into ended from {schema}.inbox_rerun
    where consumer = consumer_name and not claims_pruned
        and not exists (select from {schema}.inbox_rerun_partition where rerun = id and not done)
    limit 1 for update skip locked;
    if not found then
        return false;
    end if;
    delete from {schema}.inbox_rerun_claim where ctid = any (array(
        select ctid from {schema}.inbox_rerun_claim where rerun = ended order by id limit 20000));
    if not found then
        update {schema}.inbox_rerun set claims_pruned = true where id = ended;
    end if;
    return true;
end $$;

select {schema}.grant_like(new_right, '{schema}.inbox', old_right) from (values
    ('select on {schema}.inbox_consumer, {schema}.inbox_instance, {schema}.inbox_rerun, {schema}.inbox_rerun_partition,
        {schema}.inbox_rerun_claim', 'select'),
    ('insert, update on {schema}.inbox_consumer', 'update'),
    ('update on {schema}.inbox_rerun, {schema}.inbox_rerun_partition', 'update'),
    ('execute on function {schema}.inbox_fates, {schema}.inbox_rerun_verdicts, {schema}.inbox_reruns_runnable', 'select'),
    ('insert, update, delete on {schema}.inbox_instance', 'insert'),
    ('insert, delete on {schema}.inbox_rerun_claim', 'insert'),
    ('execute on function {schema}.inbox_report, {schema}.inbox_queue_reruns, {schema}.inbox_prune_reruns', 'insert')
) as rights (new_right, old_right);
select {schema}.grant_like(new_right, '{schema}.outbox_discarded', 'insert') from (values
    ('insert on {schema}.inbox_rerun, {schema}.inbox_rerun_partition'),
    ('execute on function {schema}.inbox_request_rerun')
) as rights (new_right);

-- The inbox from any language ---------------------------------------------------------------------

-- Records a message's id in the current transaction, and returns whether it is new. It is meant for
-- applications, and stores an id as the Rust inbox does: a bytea as it is, and any other type as its text.
create function {schema}.claim(consumer text, id anycompatible, retention interval default '7 days') returns boolean
language plpgsql as $$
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
    perform {schema}.inbox_enter(null, null);
    insert into {schema}.inbox (consumer, id, expires_at)
    values (claim.consumer, id_bytes, now() + least(retention, interval '1000 years'))
    on conflict do nothing;
    return found;
end $$;
select {schema}.grant_like('execute on function {schema}.claim', '{schema}.inbox', 'insert');

drop function {schema}.grant_like;
