-- Which message is which ------------------------------------------------------------------------

alter table {schema}.inbox add column key_hash integer, add column timers integer[];
alter table {schema}.inbox_rerun add column new_event_ids boolean not null default false;
alter table {schema}.outbox_timer add column chain_time bigint;

-- How a consumer tells its messages from each other, and from those of other databases.
create table {schema}.inbox_identity (
    consumer text collate "C" primary key,
    -- Goes into the ids of its events.
    salt bytea not null,
    -- Whose ids it stores bare: those of a CloudEvents source, or of the topic if the source is empty.
    bare_topic text,
    bare_source bytea,
    -- Whether it has met an id that it stores with its topic or source.
    qualifies boolean not null default false,
    -- Copies that it skipped although their key was not the first copy's, and the last of them.
    other_keys bigint not null default 0,
    other_key_at timestamptz,
    other_key_record text
);

-- What sets this database's derived ids apart from another's. It is stored at its first use, so a
-- restore under another name keeps it, while the copies of a template each get their own.
create function {schema}.inbox_salt(consumer_name text) returns bytea
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off set jit = off as $$
declare
    known bytea;
begin
    select salt into known from {schema}.inbox_identity where consumer = consumer_name;
    if not found then
        known := sha256(convert_to(concat((select min(default_name) from {schema}.relay_lease), ' ', current_database()), 'UTF8'));
        -- The others arrive at the same value, and need not wait for this transaction.
        if pg_try_advisory_xact_lock(hashtextextended('oncebox salt {schema} ' || consumer_name, 0)) then
            insert into {schema}.inbox_identity (consumer, salt) values (consumer_name, known) on conflict do nothing;
        end if;
    end if;
    return known;
end $$;

-- Decides whose ids a consumer stores bare. With several topics, that is the least of those that it
-- has read so far, or else of all. With one, it is `first_source`: a CloudEvents source, or empty for the topic.
create function {schema}.inbox_identify(
    consumer_name text, topics text[], first_source bytea, now_qualifies boolean, server bigint
) returns {schema}.inbox_identity language plpgsql as $$
declare
    new_salt constant bytea := {schema}.inbox_salt(consumer_name);
    first_topic text;
    known {schema}.inbox_identity;
begin
    perform {schema}.inbox_enter(server, null);
    if now_qualifies then
        -- Waits for the transactions that `inbox_accept` has let in with bare ids only.
        perform pg_advisory_xact_lock(hashtextextended('oncebox ids {schema} ' || consumer_name, 0));
    end if;
    insert into {schema}.inbox_identity (consumer, salt) values (consumer_name, new_salt) on conflict do nothing;
    select coalesce(bare_topic, (
        select given from unnest(topics) as given
        order by (select min(topic) from {schema}.inbox_offsets where (consumer, topic) = (consumer_name, given)) is null,
            given collate "C" limit 1))
    into first_topic from {schema}.inbox_identity where consumer = consumer_name for update;
    update {schema}.inbox_identity
    set bare_topic = first_topic, qualifies = qualifies or now_qualifies,
        bare_source = coalesce(bare_source,
            case when topics = array[first_topic] then first_source else '' end)
    where consumer = consumer_name returning * into strict known;
    return known;
end $$;

-- The id under which each message is to be looked up. That is its bare id if it was claimed by
-- someone who names no topic: `claim`, `process`, or a consumer from before ids were qualified.
-- `bare_ids` has null for an id that is not qualified.
create function {schema}.inbox_known_as(consumer_name text, ids bytea[], bare_ids bytea[]) returns bytea[]
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
begin
    return array(
        select case
            when given.bare is null or (
                select key_hash is null from {schema}.inbox
                where consumer = consumer_name and id between given.bare and given.bare order by id limit 1
            ) is not true then given.id
            else coalesce((
                select id from {schema}.inbox
                where consumer = consumer_name and id between given.id and given.id order by id limit 1), given.bare)
            end
        from unnest(ids, bare_ids) with ordinality as given (id, bare, place) order by place);
end $$;

-- Notes for `outbox_rerun_of` when these messages were first handled, and returns what
-- each has done to timers. Both are unknown for an id that is pruned or was claimed without a key.
create function {schema}.inbox_begin_rerun(consumer_name text, ids bytea[]) returns table (place bigint, timers integer[])
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    earliest timestamptz := 'infinity';
    known record;
begin
    for i in 1 .. cardinality(ids) loop
        select * into known from {schema}.inbox
        where consumer = consumer_name and id between ids[i] and ids[i] order by id limit 1;
        -- Under a window, the time is that of the last occurrence. One in the future is from a clock that has stepped.
        earliest := least(earliest, case
            when coalesce(cardinality(known.accepted_times), 1) = 1 and known.handled_at <= clock_timestamp()
            then known.handled_at else 'epoch' end);
        place := i;
        timers := case when known.key_hash is not null then coalesce(known.timers, '{}') end;
        return next;
    end loop;
    perform set_config('oncebox.rerun_of', round(date_part('epoch', earliest) * 1e6)::bigint::text, true);
end $$;

-- Adds to what each message has done to timers. It runs as the owner, since a handler may have set another role.
create function {schema}.inbox_note_timers(consumer_name text, ids bytea[], kinds integer[]) returns void
language plpgsql security definer set search_path = pg_catalog, pg_temp
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    locked tid;
begin
    for i in 1 .. cardinality(ids) loop
        select ctid into locked from {schema}.inbox
        where consumer = consumer_name and id between ids[i] and ids[i] order by id limit 1 for update;
        update {schema}.inbox set timers = array_remove(timers, kinds[i]) || kinds[i] where ctid = locked;
    end loop;
end $$;

-- Between the messages of a shared transaction. No catalog says which tables a commit would empty.
create function {schema}.inbox_refuse_temporary_rows() returns void language plpgsql as $$
begin
    if exists (
        select from pg_depend
        where refclassid = 'pg_namespace'::regclass and refobjid = pg_my_temp_schema()
            and case when classid = 'pg_class'::regclass and (select relkind from pg_class where oid = objid) = 'r'
                then pg_relation_size(objid) > 0 end)
    then
        raise exception 'a temporary table has rows of an earlier message' using errcode = 'OB010';
    end if;
end $$;

drop function {schema}.inbox_accept, {schema}.inbox_request_rerun;

-- Claims messages for a Kafka consumer. For each, in order: 0 duplicate, 1 new, 2 new but held,
-- 3 duplicate with another key. `bare_ids` is for `inbox_known_as`, and null if no id is qualified.
--
-- The places of the duplicates that lie below a
-- window's floor are left in the setting `oncebox.below_floor`, until the transaction ends.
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
    held boolean[];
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

-- Starts an id's retention again. It lasts as long as it did at `since`, and at least `retention_ms`.
-- `was_rerun` is null unless a handler has just run.
create or replace function {schema}.inbox_renew(
    consumer_name text, message_id bytea, since timestamptz, retention_ms bigint, was_rerun boolean default null
) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    locked tid;
begin
    select ctid into locked from {schema}.inbox
    where consumer = consumer_name and id between message_id and message_id order by id limit 1 for update;
    update {schema}.inbox set expires_at = {schema}.clock_now() + greatest(expires_at - since, retention_ms * interval '1 ms'),
        handled_at = case when not was_rerun then now() else handled_at end,
        was_set_aside = case when not was_rerun then true else was_set_aside end,
        rerun_at = case when was_rerun then now() else rerun_at end
    where ctid = locked;
end $$;

-- Begins a rerun. `outcome` is `new`, or `same` or `similar` for an earlier one that is in the way:
-- a command that was killed is likely to be repeated, and an age such as 2h is another time by then.
-- With `counted_at`, it is asked as of that earlier count, which saw the consumer at `counted_offsets`.
create function {schema}.inbox_request_rerun(
    consumer_name text, of_topic text, of_key bytea, of_id bytea, from_ms bigint, to_ms bigint,
    with_new_ids boolean, may_repeat_effects boolean, actor text, selection text, reason text,
    counted_at timestamptz, counted_offsets jsonb, with_new_event_ids boolean default false,
    out rerun_id uuid, out outcome text
) language plpgsql as $$
declare
    topics_read text[];
begin
    perform {schema}.inbox_enter(null, null);
    select topics into topics_read from {schema}.inbox_consumer where consumer = consumer_name for update;
    select id, case when (since_ms, until_ms) is not distinct from (from_ms, to_ms) then 'same' else 'similar' end
    into rerun_id, outcome from {schema}.inbox_rerun
    where consumer = consumer_name and not cancelled
        and (topic, key, message_id, new_ids, new_event_ids, since_ms is null, until_ms is null)
            is not distinct from (of_topic, of_key, of_id, with_new_ids, with_new_event_ids, from_ms is null, to_ms is null)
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
        (id, consumer, requested_at, topic, key, message_id, since_ms, until_ms, new_ids, new_event_ids, repeats_effects)
    values (rerun_id, consumer_name, coalesce(counted_at, clock_timestamp()), of_topic, of_key, of_id, from_ms, to_ms,
        with_new_ids, with_new_event_ids, may_repeat_effects);
end $$;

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

-- The same for `schedule`, which knows nothing of a message.
create or replace function {schema}.outbox_put_timer(
    new_due_at timestamptz, new_id uuid, new_partition integer, new_name text, new_topic text,
    new_key bytea, new_headers bytea, new_payload bytea, keep_first boolean
) returns uuid language plpgsql as $$
begin
    return {schema}.outbox_put_timer(
        new_due_at, new_id, new_partition, new_name, new_topic, new_key, new_headers, new_payload, keep_first, false, false, null, null);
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

select {schema}.grant_like('select, insert, update on {schema}.inbox_identity', '{schema}.inbox', 'insert');
select {schema}.grant_like('select on {schema}.inbox_identity', '{schema}.inbox', 'select');
select {schema}.grant_like('execute on function {schema}.inbox_accept, {schema}.inbox_salt, {schema}.inbox_identify, {schema}.inbox_begin_rerun', '{schema}.inbox', 'insert');
select {schema}.grant_like('execute on function {schema}.inbox_note_timers, {schema}.inbox_refuse_temporary_rows', '{schema}.inbox', 'insert');
select {schema}.grant_like('execute on function {schema}.inbox_known_as', '{schema}.inbox', 'select');
select {schema}.grant_like('execute on function {schema}.inbox_request_rerun', '{schema}.inbox_rerun', 'insert');
select {schema}.grant_like('execute on function {schema}.outbox_rerun_of, {schema}.inbox_note_timers', '{schema}.outbox_timer', 'insert');
select {schema}.grant_like('execute on function {schema}.outbox_is_later, {schema}.outbox_cancel_timer', '{schema}.outbox_timer', 'insert');
select {schema}.grant_like('execute on function {schema}.outbox_put_timer(timestamptz, uuid, integer, text, text, bytea, bytea, bytea, boolean, boolean, boolean, bigint, uuid)', '{schema}.outbox_timer', 'insert');

