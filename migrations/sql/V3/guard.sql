-- How much time has really passed, should Postgres's clock step. Times are milliseconds since 1970.

-- One row: the last look at the clock.
create table {schema}.clock_look (
    -- Random, so that the row can be copied into a schema that has one.
    id uuid primary key default gen_random_uuid(),
    seen_ms bigint not null,
    -- What the clock of the process that looked said.
    witness_ms bigint not null,
    -- About the longest of the recent times between two looks.
    usual_gap_ms bigint not null
);

-- Readings that the clock may have jumped over. They do not overlap, and end before the last look.
create table {schema}.clock_skip (
    from_ms bigint primary key,
    to_ms bigint not null,
    -- The length of all earlier ones together.
    earlier_ms bigint not null
);

-- `seen_ms` in seconds, for claims. Reading a sequence is cheap, and conflicts with no transaction.
create sequence {schema}.clock_seen minvalue 0;
select setval('{schema}.clock_seen', floor(date_part('epoch', now()))::bigint);

-- The time from which to count a retention. It does not follow the clock back until a look has seen
-- that, so a step that falls between two looks shortens nothing by more than their distance.
create function {schema}.clock_now() returns timestamptz language sql as $$
    select greatest(now(), to_timestamp(pg_sequence_last_value('{schema}.clock_seen')))
$$;

-- A reading of the clock, less all that it may have skipped. Of two of these, the difference has
-- really passed since the clock last showed the earlier one.
create function {schema}.clock_lived_ms(reading timestamptz) returns bigint
language plpgsql stable strict set enable_seqscan = off set jit = off as $$
declare
    ms constant bigint := floor(date_part('epoch', reading) * 1000);
begin
    return ms - coalesce((
        select earlier_ms + least(to_ms, ms) - from_ms from {schema}.clock_skip
        where from_ms < ms order by from_ms desc limit 1), 0);
end $$;

-- The last reading that a look has accounted for. Nothing expires beyond it.
create function {schema}.clock_witnessed() returns timestamptz language sql stable as $$
    select to_timestamp(min(seen_ms) / 1000.0) from {schema}.clock_look
$$;

-- Compares the clock with the caller's, and notes how far it has run beyond the time that the caller
-- vouches for. `elapsed_ms` is what a steady clock has counted since the caller was given `seen_before_ms`.
create function {schema}.clock_compare(
    callers_ms bigint, seen_before_ms bigint, elapsed_ms bigint, out now_ms bigint, out skipped_ms bigint
) language plpgsql as $$
declare
    -- For the time that a statement takes to get here.
    tolerance_ms constant bigint := 5000;
    grace_ms constant bigint := 600000;
    last {schema}.clock_look;
    vouched_ms bigint;
begin
    -- What is pruned on the strength of this look commits after it.
    perform set_config('synchronous_commit', 'off', true);
    perform pg_advisory_xact_lock(hashtextextended('oncebox clock', '{schema}.clock_look'::regclass::oid::bigint));
    perform {schema}.require_all_rows('{schema}.clock_look', '{schema}.clock_skip');
    now_ms := floor(date_part('epoch', clock_timestamp()) * 1000);
    with gone as (delete from {schema}.clock_look returning *)
    select * into last from gone order by seen_ms limit 1;
    if not found then
        last.seen_ms := coalesce(nullif(pg_sequence_last_value('{schema}.clock_seen'), 0) * 1000, callers_ms);
        last.witness_ms := last.seen_ms;
        last.usual_gap_ms := 0;
    end if;
    if elapsed_ms is null then
        -- A new process has only the time of day, which may have stepped together with Postgres's.
        elapsed_ms := greatest(callers_ms - last.witness_ms, 0);
        vouched_ms := last.seen_ms + least(elapsed_ms, last.usual_gap_ms + grace_ms);
    else
        vouched_ms := greatest(least(seen_before_ms, last.seen_ms) + elapsed_ms, last.seen_ms);
    end if;

    -- The clock has gone back, and must pass these readings again.
    delete from {schema}.clock_skip where from_ms >= now_ms;
    update {schema}.clock_skip set to_ms = now_ms where to_ms > now_ms;
    skipped_ms := case when now_ms > vouched_ms + tolerance_ms then now_ms - vouched_ms
        else least(now_ms - last.seen_ms, 0) end;
    if skipped_ms > 0 then
        -- The step may have come earlier. Putting it last keeps everything the longest.
        insert into {schema}.clock_skip (from_ms, to_ms, earlier_ms)
        values (vouched_ms, now_ms, vouched_ms - {schema}.clock_lived_ms(to_timestamp((vouched_ms + 0.5) / 1000)));
    end if;

    -- A long gap may have been a step, so it becomes usual only if it recurs and the clock never comes back.
    elapsed_ms := greatest(least(elapsed_ms, now_ms - last.seen_ms, 4 * (last.usual_gap_ms + grace_ms)), 0);
    if skipped_ms < -tolerance_ms then
        last.usual_gap_ms := 0;
    end if;
    insert into {schema}.clock_look (seen_ms, witness_ms, usual_gap_ms)
    values (now_ms, callers_ms, greatest(elapsed_ms, last.usual_gap_ms - elapsed_ms / 8));
    -- A sequence does not roll back, so it follows the clock back only once an earlier look has committed.
    perform setval('{schema}.clock_seen', greatest(now_ms, last.seen_ms, 0) / 1000);
end $$;

alter table {schema}.outbox_published alter published_at set default {schema}.clock_now();
alter table {schema}.inbox_set_aside add busy_for_ms bigint;
alter table {schema}.inbox add was_set_aside boolean;

create or replace function {schema}.inbox_prune(
    consumer_name text, from_ms bigint, until_ms bigint, max_ids bigint, out ids bigint, out next_ms bigint
) language sql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    with horizon as materialized (
        select until, floor(date_part('epoch', until) * 1000) - {schema}.clock_lived_ms(until) as skipped_ms,
            (select to_timestamp(to_ms / 1000.0) from {schema}.clock_skip order by clock_skip.from_ms desc limit 1) as steady_since
        from {schema}.clock_witnessed() as seen, least(seen, to_timestamp(until_ms / 1000.0)) as until
        where seen is not null
    ), expired as materialized (
        select ctid as address, expires_at, handled_at from {schema}.inbox as record
        where consumer = consumer_name
            and expires_at >= to_timestamp(from_ms / 1000.0) and expires_at < (select until from horizon)
            -- `offset 0` keeps this a probe for each row.
            and not exists (
                select from {schema}.inbox_set_aside as aside
                where aside.id = record.id and aside.consumer = consumer_name offset 0)
        order by expires_at limit max_ids
        for update skip locked
    ), deleted as (
        delete from {schema}.inbox where ctid = any (array(
            select address from expired, horizon
            -- An id stays longer by as much as the clock has skipped since its claim.
            where case when steady_since is null or handled_at >= steady_since then true
                else date_part('epoch', until - expires_at) * 1000 > skipped_ms - coalesce(
                    floor(date_part('epoch', handled_at) * 1000) - {schema}.clock_lived_ms(handled_at), 0) end))
        returning 1
    )
    select count(*), (
        select floor(date_part('epoch', max(expires_at)) * 1000)::bigint - 1 from expired
        where exists (select from deleted) having count(*) = max_ids)
    from deleted
$$;

create or replace function {schema}.inbox_prune_attempts(consumer_name text) returns void
language sql set enable_seqscan = off set jit = off as $$
    delete from {schema}.inbox_attempts where consumer = consumer_name
        and {schema}.clock_lived_ms(began_at) < (select {schema}.clock_lived_ms({schema}.clock_witnessed()) - 7 * 86400000)
$$;

create or replace function {schema}.relay_prune(period interval, after_number bigint, most integer) returns bigint language sql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    with oldest as materialized (
        select ctid as address, number, published_at from {schema}.outbox_published
        where number > after_number order by number limit most
    ), gone as (
        delete from {schema}.outbox_published where ctid = any (array(
            select address from oldest
            where case when published_at < (select {schema}.clock_witnessed() - period)
                then {schema}.clock_lived_ms(published_at) + date_part('epoch', period) * 1000
                    < (select {schema}.clock_lived_ms({schema}.clock_witnessed())) end))
        returning number)
    -- What was published while the clock was ahead must not keep the rest.
    select greatest((select max(number) from gone), (select max(number) from oldest where published_at > now() + interval '1 min'))
$$;

create or replace function {schema}.inbox_change_set_aside(
    of_seq bigint, new_state text, holds_lane boolean, attempts_made integer, busy_ms bigint, new_error bytea,
    token bigint, own_row boolean
) returns void language sql set enable_seqscan = off set jit = off as $$
    update {schema}.inbox_set_aside
    set state = new_state, holds = holds_lane, attempts = attempts + attempts_made, attempt_token = token,
        busy_until = coalesce(clock_timestamp() + busy_ms * interval '1 ms', '-infinity'), busy_for_ms = busy_ms,
        -- Text that the database's encoding lacks must not make setting aside fail.
        error = case getdatabaseencoding() when 'UTF8' then convert_from(new_error, 'UTF8') else encode(new_error, 'escape') end
    where seq = of_seq and (own_row or (state = 'in_doubt' and attempt_token is not distinct from token))
$$;

create or replace function {schema}.claim(consumer text, id anycompatible, retention interval default '7 days') returns boolean
language plpgsql as $$
declare
    id_bytes bytea := {schema}.bytes_of(id, 'message id');
    problem text := case
        when (octet_length({schema}.checked_text(consumer, 'consumer''s name')) between 1 and 200
            and consumer !~ '[\x01-\x1f\x7f]') is not true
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
    values (claim.consumer, id_bytes, {schema}.clock_now() + least(retention, interval '1000 years'))
    on conflict do nothing;
    return found;
end $$;

drop function {schema}.relay_take, {schema}.inbox_runnable_lanes, {schema}.inbox_oldest_in_lane;

-- Takes or confirms the lease, unless another relay holds it. `old_stamp` is the stamp that it found.
-- Nobody gets the lease while a sequence needs mending. Then `taken` is false although `old_stamp`
-- is set, and `trouble` says why.
--
-- The clock may step, so a caller that has been watching the lease times it itself. Another's lease
-- is then over only if it still expires at `outlived`.
create function {schema}.relay_take(
    me uuid, label text, lease interval, new_stamp uuid, outlived timestamptz default null,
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
    where holder is null or holder = me or coalesce(expires_at = outlived, expires_at < clock_timestamp()) for update;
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

-- The lanes of these partitions whose oldest message can run. It jumps from lane to lane in the
-- index, so the cost does not grow with the messages that wait. A caller that asks `with_busy` does
-- not trust the clock, and times an at-most-once attempt itself.
create function {schema}.inbox_runnable_lanes(
    consumer_name text, topics text[], partitions integer[], max_lanes bigint, after_lane bytea,
    with_busy boolean default false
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
    where state <> 'failed' and (with_busy or busy_until < now())
        -- Without `is true` this could become a join, which would walk all lanes and lose their order.
        and ((topic, partition) in (select * from unnest(topics, partitions))) is true
    limit max_lanes
$$;

-- A lane's oldest message unless it needs an operator, and those that simply wait right behind it.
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

grant select on {schema}.clock_seen to public;
grant execute on function {schema}.clock_now to public;
select {schema}.grant_like('execute on function {schema}.relay_take', '{schema}.relay_batch', 'insert');
select {schema}.grant_like(
    'execute on function {schema}.inbox_runnable_lanes, {schema}.inbox_oldest_in_lane', '{schema}.inbox', 'insert');
select {schema}.grant_like(new_right, pruned, 'delete')
from unnest(array['{schema}.inbox', '{schema}.outbox_published']::regclass[]) as pruned, unnest(array[
    'select, insert, update, delete on {schema}.clock_look, {schema}.clock_skip',
    'select, update on {schema}.clock_seen',
    'execute on function {schema}.clock_now, {schema}.clock_lived_ms, {schema}.clock_witnessed, {schema}.clock_compare'
]) as new_right;

-- Our tables that have row-level security on. The schema may hold an application's tables too.
create function {schema}.row_secured_tables() returns regclass[] language sql stable set jit = off as $$
    select array(
        select oid::regclass from pg_class
        where relnamespace = '{schema}'::regnamespace and relrowsecurity
            and (relname ~ '^outbox' or relname ~ '^inbox' or relname ~ '^relay_' or relname ~ '^clock_'
                or relname = 'operator_history')
            and relowner = (select relowner from pg_class where oid = '{schema}.outbox'::regclass))
$$;

-- Comes before pruning. A catching up that was noted while the clock was ahead would hold nothing back.
-- Once the clock has gone back, this is for all consumers, since one that is stopped cannot see that.
create function {schema}.inbox_begin_pruning(consumer_name text, clock_went_back boolean) returns void
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    perform {schema}.inbox_enter(null, null);
    update {schema}.inbox_offsets set caught_up_at = now() where ctid = any (array(
        select ctid from {schema}.inbox_offsets
        where consumer = consumer_name and caught_up_at > clock_timestamp() for update skip locked));
    if clock_went_back then
        update {schema}.inbox_offsets set caught_up_at = now() where ctid = any (array(
            select ctid from {schema}.inbox_offsets where caught_up_at > clock_timestamp() for update skip locked));
    end if;
end $$;

-- Refuses text in the form of a bytea. A driver that sends no types, such as pgx in two of its modes,
-- sends bytes so. Only the caller knows which of the two is meant.
create function {schema}.checked_text(value text, argument text) returns text
language plpgsql stable strict as $$
begin
    if starts_with(value collate "C", E'\\x') and octet_length(value) % 2 = 0 and value collate "C" ~ '^.x[0-9A-Fa-f]*$'
        and nullif(current_setting('oncebox.hex_is_text', true), '')::boolean is not true
    then
        raise invalid_parameter_value using message = format(
            E'the %s has come as text like \\x7b22, which is how some drivers send bytes: ', argument
        ) || case when argument in ('key', 'payload', 'message id')
            then 'for bytes, add the cast, as in $1::bytea. For such text, pass convert_to($1, ''UTF8'')'
            else 'for bytes, pass convert_from($1::bytea, ''UTF8''). For such text, first run `set local oncebox.hex_is_text = on`'
        end;
    end if;
    return value;
end $$;

-- A bytea as it is, and any other type as its text, in UTF-8. In plain SQL, the planner would try
-- the cast to bytea on any constant.
create function {schema}.bytes_of(value anyelement, argument text) returns bytea language plpgsql stable as $$
begin
    -- `coalesce` turns a domain into its base type.
    if pg_typeof(coalesce(value, null)) = 'bytea'::regtype then
        return value;
    end if;
    return convert_to({schema}.checked_text(value::text, argument), 'UTF8');
end $$;

create or replace function {schema}.stage(
    topic text, key anycompatible, payload bytea, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language plpgsql as $$
declare
    key_bytes bytea := {schema}.bytes_of(key, 'key');
    header_bytes bytea := {schema}.encode_headers(headers);
    size bigint := coalesce(length(key_bytes), 0)::bigint + coalesce(length(header_bytes), 0)
        + coalesce(length(payload), 0);
begin
    if topic is null or topic collate "C" !~ '^[A-Za-z0-9._-]+$' or length(topic) > 249 or topic in ('.', '..') then
        raise invalid_parameter_value using message = format(
            '%s is not a Kafka topic name: use 1 to 249 ASCII letters, digits, ".", "_" or "-"',
            coalesce(to_json(left({schema}.checked_text(topic, 'topic'), 80))::text, 'null'));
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

create or replace function {schema}.stage(
    topic text, key anycompatible, payload text, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7)
$$;

create or replace function {schema}.stage(
    topic text, key anycompatible, payload anyelement, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7)
$$;

create or replace function {schema}.encode_headers(headers jsonb) returns bytea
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
        foreach field in array array[{schema}.bytes_of(pair ->> 0, 'header''s name'), {schema}.bytes_of(pair ->> 1, 'header''s value')] loop
            encoded := encoded || int4send(coalesce(length(field), -1)) || coalesce(field, '');
        end loop;
    end loop;
    return nullif(encoded, '');
end $$;

create or replace function {schema}.schedule(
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

create or replace function {schema}.schedule(
    topic text, key anycompatible, payload text, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language sql as $$
    select {schema}.schedule($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7, $8, $9, $10)
$$;

create or replace function {schema}.schedule(
    topic text, key anycompatible, payload anyelement, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language sql as $$
    select {schema}.schedule($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7, $8, $9, $10)
$$;

create or replace function {schema}.cancel(name text) returns boolean language plpgsql as $$
begin
    return {schema}.outbox_cancel_timer({schema}.checked_text(name, 'timer''s name'));
end $$;

create or replace function {schema}.inbox_enter(server bigint, timeout_ms integer) returns boolean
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

create or replace function {schema}.inbox_rerun_verdicts(
    consumer_name text, of_topic text, of_partition integer, of_topic_id uuid, first_read bigint, reached bigint,
    asked_at timestamptz, ids bytea[], offsets bigint[], times bigint[], window_ms bigint, retention_ms bigint
) returns text[] language sql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
    select coalesce(array_agg(case
        when ids[place] is null then 'no_id'
        -- Below `reached`, only what was set aside can have been handled since. Any other has its time from a wrong clock.
        when fate = 'handled' and handled_at between asked_at and clock_timestamp()
                and (offsets[place] >= reached or occurrences = 1 and (
                    select was_set_aside from {schema}.inbox
                    where consumer = consumer_name and id between ids[place] and ids[place] order by id limit 1))
            or fate = 'absent' and offsets[place] >= reached then 'not_reached'
        when fate <> 'absent' then fate
        when offsets[place] < first_read or exists (
            select from {schema}.inbox_gaps
            where (consumer, topic, partition, topic_id) = (consumer_name, of_topic, of_partition, of_topic_id)
                and offsets[place] >= first_offset and offsets[place] < end_offset) then 'never_read'
        else 'forgotten' end order by place), '{}')
    from {schema}.inbox_fates(consumer_name, ids, times, window_ms, retention_ms)
$$;

grant execute on function {schema}.row_secured_tables, {schema}.checked_text, {schema}.bytes_of to public;
select {schema}.grant_like('execute on function {schema}.inbox_begin_pruning', '{schema}.inbox', 'delete');

drop function {schema}.relay_fire_timers;

-- Moves due timers to the outbox, in order, and passes over those that are locked. `more` says that a
-- limit was reached, `last_seq` is the outbox's, and `late` is how many seconds the first one waited.
--
-- The caller's own clock says that it is no later than `latest`. If ours is ahead of that, a timer
-- waits for the caller's, unless it was set while ours was ahead already.
create function {schema}.relay_fire_timers(
    hint json, max_events integer, max_bytes bigint, latest timestamptz default 'infinity',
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
                    and (due_at <= latest or scheduled_at > latest)
                for update skip locked) t
            union all
            select * from (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from {schema}.outbox_timer
                where (due_at, seq) > ((select until_due_at from look), (select until_seq from look))
                    and due_at <= statement_timestamp() and (due_at <= latest or scheduled_at > latest)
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

select {schema}.grant_like('execute on function {schema}.relay_fire_timers', '{schema}.relay_batch', 'insert');
