-- Which message is which: qualified ids, and what a message has done before.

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
