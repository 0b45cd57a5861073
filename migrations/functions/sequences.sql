-- Finding and mending sequences that a move by logical replication left behind.
--
-- Those marked `security definer` run as the owner, since reading a sequence takes a right that other
-- roles lack. They take no argument and show no row, so any role may be allowed to call them.

create function {schema}.sequence_canary_reset() returns void language sql as $$
    delete from {schema}.sequence_canary;
    insert into {schema}.sequence_canary (token)
    values (setval('{schema}.sequence_canary_seq', 2 + (random() * 1e15)::bigint));
$$;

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
