-- Scheduling and cancelling timers. `schedule` and `cancel` are meant for applications.

-- Schedules one event in the current transaction, and returns the id of the timer that now stands.
-- Under a name that is in use it replaces that timer, or with `keep_first` leaves it as it is.
create function {schema}.schedule(
    topic text, key anycompatible, payload bytea, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language plpgsql as $$
declare
    key_bytes bytea := {schema}.bytes_of(key, 'key');
    header_bytes bytea := {schema}.encode_headers(headers);
    size bigint := coalesce(length(key_bytes), 0)::bigint + coalesce(length(header_bytes), 0)
        + coalesce(length(payload), 0);
    problem text := case
        when topic is null or topic collate "C" !~ '^[A-Za-z0-9._-]+$' or length(topic) > 249 or topic in ('.', '..')
        then format('%s is not a Kafka topic name: use 1 to 249 ASCII letters, digits, ".", "_" or "-"',
            coalesce(to_json(left({schema}.checked_text(topic, 'topic'), 80))::text, 'null'))
        when schedule.partition < 0 then 'partition must be 0 or more, or null to go by the key'
        when (due_at between '0001-01-01 00:00Z' and '9999-12-31 23:59:59Z') is not true
        then format('the due time is %s: give a time between the years 1 and 9999, or now() to fire at once',
            coalesce(due_at::text, 'null'))
        when octet_length({schema}.checked_text(name, 'timer''s name')) not between 1 and 512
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
    select {schema}.schedule($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7, $8, $9, $10)
$$;

create function {schema}.schedule(
    topic text, key anycompatible, payload anyelement, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language sql as $$
    select {schema}.schedule($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7, $8, $9, $10)
$$;

-- True if the timer will never be published, once this transaction commits. False if it has fired,
-- or there was none. The row's lock decides a race with the relay.
create function {schema}.cancel(name text) returns boolean language plpgsql as $$
begin
    return {schema}.outbox_cancel_timer({schema}.checked_text(name, 'timer''s name'));
end $$;

-- The same for the Rust crate, whose text is always text. `outbox_put_timer` explains the other arguments.
create function {schema}.outbox_cancel_timer(name text, is_first boolean default false, keyless_time bigint default null)
returns boolean language plpgsql set enable_seqscan = off set jit = off as $$
declare
    rerun_of constant timestamptz := {schema}.outbox_rerun_of();
begin
    while rerun_of is null or is_first loop
        delete from {schema}.outbox_timer t
        where t.name = outbox_cancel_timer.name collate "C" and not {schema}.outbox_is_later(t, rerun_of, keyless_time);
        if found then
            return true;
        end if;
        perform {schema}.require_all_rows('{schema}.outbox_timer');
        -- Another transaction can have cancelled the timer and set a new one, while the delete waited.
        exit when not exists (
            select from {schema}.outbox_find_timer(name) t where not {schema}.outbox_is_later(t, rerun_of, keyless_time));
    end loop;
    return false;
end $$;

-- The timer of this name, if it has not fired.
create function {schema}.outbox_find_timer(wanted text) returns setof {schema}.outbox_timer
language sql stable set enable_seqscan = off set jit = off as $$
    -- An old snapshot can show one that has fired, beside the transaction's own replacement.
    select * from {schema}.outbox_timer where name = wanted collate "C" order by seq desc limit 1
$$;

-- In the transaction of a rerun, when its message was first handled. Otherwise null.
create function {schema}.outbox_rerun_of() returns timestamptz language sql stable as $$
    select to_timestamp(0) + nullif(current_setting('oncebox.rerun_of', true), '')::bigint * interval '1 us'
$$;

-- Whether a later message has set the timer than one that is rerun, or than one without a key.
-- A restore redoes those in any order, and an earlier one's timer would then be skipped for its old id.
create function {schema}.outbox_is_later(timer {schema}.outbox_timer, rerun_of timestamptz, keyless_time bigint)
returns boolean language sql stable as $$
    select (timer.chain_time > keyless_time
        or timer.scheduled_at > rerun_of and timer.xid is distinct from pg_current_xact_id_if_assigned()) is true
$$;

-- Stores a timer that has been checked, and returns the id of the one that now stands.
--
-- A rerun stores it only if `is_first` says that no earlier run did. That one may have fired or been
-- cancelled since, so the rerun can only correct it while it waits. `keyless_time` is the timestamp of
-- a handler's message that has no key.
create function {schema}.outbox_put_timer(
    new_due_at timestamptz, new_id uuid, new_partition integer, new_name text, new_topic text,
    new_key bytea, new_headers bytea, new_payload bytea, keep_first boolean,
    is_delay boolean, is_first boolean, keyless_time bigint, message_id uuid
) returns uuid language plpgsql as $$
declare
    rerun_of constant timestamptz := {schema}.outbox_rerun_of();
    -- A rerun's timer counts as set in the first run, so that later messages' reruns can change it.
    set_at constant timestamptz := coalesce(rerun_of + interval '1 us', clock_timestamp());
    new_chain_time constant bigint := case when new_key is null then keyless_time end;
    standing uuid;
begin
    if rerun_of is not null and not is_first then
        execute 'update {schema}.outbox_timer
            set due_at = case when $10 then scheduled_at + ($1 - statement_timestamp()) else $1 end,
                seq = default, xid = default, partition = $3, topic = $5, key = $6, headers = $7, payload = $8
            where name = $4 collate "C" and id = $2 and $9 is not true'
        using new_due_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload, keep_first, is_delay;
        perform {schema}.require_all_rows('{schema}.outbox_timer');
        return coalesce((select id from {schema}.outbox_find_timer(new_name)), new_id);
    end if;
    -- The standing timer can fire between the insert and the look.
    while standing is null loop
        if keep_first then
            insert into {schema}.outbox_timer (due_at, scheduled_at, id, partition, name, topic, key, headers, payload, chain_time)
            values (new_due_at, set_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload, new_chain_time)
            on conflict (name) where name is not null do nothing;
        else
            -- In place: after a delete and an insert, a cancel that waits for this row would miss the new one.
            insert into {schema}.outbox_timer as t (due_at, scheduled_at, id, partition, name, topic, key, headers, payload, chain_time)
            values (new_due_at, set_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload, new_chain_time)
            on conflict (name) where name is not null do update
            set due_at = new_due_at, seq = default, xid = default, scheduled_at = set_at, id = new_id, partition = new_partition,
                topic = new_topic, key = new_key, headers = new_headers, payload = new_payload, chain_time = new_chain_time
            where not {schema}.outbox_is_later(t, rerun_of, keyless_time);
        end if;
        standing := case when found then new_id else (select id from {schema}.outbox_find_timer(new_name)) end;
        if standing is null then
            perform {schema}.require_all_rows('{schema}.outbox_timer');
        elsif keep_first and standing = message_id and standing <> new_id then
            -- This very message is that timer's event, so a restore has brought the timer back.
            keep_first := false;
            standing := null;
        end if;
    end loop;
    return standing;
end $$;

-- The same for `schedule`, which knows nothing of a message, and for services of schema 2.
create function {schema}.outbox_put_timer(
    new_due_at timestamptz, new_id uuid, new_partition integer, new_name text, new_topic text,
    new_key bytea, new_headers bytea, new_payload bytea, keep_first boolean
) returns uuid language plpgsql as $$
begin
    return {schema}.outbox_put_timer(
        new_due_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload, keep_first, false, false, null, null);
end $$;
