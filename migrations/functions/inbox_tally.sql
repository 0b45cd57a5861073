-- Knowing which lanes can run, and how many messages are set aside, without reading them all.
--
-- Writers only append what they have changed, so they wait for nobody. A change becomes visible
-- together with its note, and its lane is then looked at afresh, whatever the order of commits.
-- None of this decides whether a message may run: that is for `inbox_lock_runnable`.

-- The argument is 1 for the rows as they are now, and -1 for the rows as they were. It runs as the
-- owner, so that the right to change a message is enough. A running effect is in no count.
create function {schema}.inbox_note_change() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp
-- A cached plan would keep the size of its hash table, which may be that for a retry of all messages.
set enable_hashagg = off set jit = off
as $$
declare
    sign constant integer := tg_argv[0];
begin
    insert into {schema}.inbox_lane_change (consumer, lane, waiting, failed, in_doubt)
    select consumer, lane, sign * count(*) filter (where state = 'waiting'), sign * count(*) filter (where state = 'failed'),
        sign * count(*) filter (where state = 'in_doubt' and busy_until = '-infinity')
    from changed group by consumer, lane;
    return null;
end $$;

drop trigger if exists added on {schema}.inbox_set_aside;
create trigger added after insert on {schema}.inbox_set_aside
    referencing new table as changed execute function {schema}.inbox_note_change('1');
drop trigger if exists changed_from on {schema}.inbox_set_aside;
create trigger changed_from after update on {schema}.inbox_set_aside
    referencing old table as changed execute function {schema}.inbox_note_change('-1');
drop trigger if exists changed_to on {schema}.inbox_set_aside;
create trigger changed_to after update on {schema}.inbox_set_aside
    referencing new table as changed execute function {schema}.inbox_note_change('1');
drop trigger if exists removed on {schema}.inbox_set_aside;
create trigger removed after delete on {schema}.inbox_set_aside
    referencing old table as changed execute function {schema}.inbox_note_change('-1');

-- Where some of the changes lie that `seen` could not see. The dead rows of the others are not read.
create function {schema}.inbox_changes_since(consumer_name text, seen pg_snapshot, most integer) returns tid[]
language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
begin
    return array(
        select late.ctid from pg_snapshot_xip(seen) as was_open, lateral (
            select ctid from {schema}.inbox_lane_change where consumer = consumer_name and xid = was_open offset 0) as late
        union all
        select ctid from {schema}.inbox_lane_change
        where consumer = consumer_name and xid >= coalesce(pg_snapshot_xmax(seen), '0')
        limit most);
end $$;

-- Brings a consumer's tally and its ready lanes up to date. Only the first call reads all messages.
create function {schema}.inbox_tally_up(consumer_name text) returns {schema}.inbox_tally
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    most_changes constant integer := 100000;
    this_server constant bigint := {schema}.inbox_server();
    this_file constant oid := pg_relation_filenode('{schema}.inbox_set_aside');
    tally {schema}.inbox_tally;
    snapshot pg_snapshot;
    changes tid[];
begin
    perform {schema}.require_all_rows(
        '{schema}.inbox_set_aside', '{schema}.inbox_lane_change', '{schema}.inbox_lane_ready', '{schema}.inbox_tally');
    select * into tally from {schema}.inbox_tally where consumer = consumer_name order by number desc limit 1;
    if tally.server = this_server and tally.file = this_file and {schema}.inbox_changes_since(consumer_name, tally.seen, 1) = '{}' then
        return tally;
    end if;

    -- If this commit is lost, the changes are back.
    perform set_config('synchronous_commit', 'off', true);
    perform pg_advisory_xact_lock(hashtextextended('oncebox tally {schema} ' || consumer_name, 0));
    select * into tally from {schema}.inbox_tally where consumer = consumer_name order by number desc limit 1;
    snapshot := pg_current_snapshot();
    if tally.file = this_file then
        tally.seen := case when tally.server = this_server then tally.seen end;
        changes := {schema}.inbox_changes_since(consumer_name, tally.seen, most_changes);
        with tallied as (
            delete from {schema}.inbox_lane_change where ctid = any (changes) returning *
        ), lanes as materialized (
            select lane, sum(waiting) as waiting, sum(failed) as failed, sum(in_doubt) as in_doubt, 'failed' <> (
                select state from {schema}.inbox_set_aside as aside
                where consumer = consumer_name and aside.lane between tallied.lane and tallied.lane and holds
                order by aside.lane, seq limit 1) as is_ready
            from tallied group by lane
        ), added as (
            insert into {schema}.inbox_lane_ready (consumer, generation, lane)
            select consumer_name, tally.generation, lane from lanes where is_ready on conflict do nothing
        ), removed as (
            delete from {schema}.inbox_lane_ready where ctid = any (array(
                select (
                    select ctid from {schema}.inbox_lane_ready as ready
                    where consumer = consumer_name and generation = tally.generation and ready.lane = lanes.lane)
                from lanes where is_ready is not true))
        )
        select tally.waiting + coalesce(sum(waiting), 0), tally.failed + coalesce(sum(failed), 0),
            tally.in_doubt + coalesce(sum(in_doubt), 0)
        into tally.waiting, tally.failed, tally.in_doubt from lanes;
        if cardinality(changes) = most_changes then
            snapshot := tally.seen;
        end if;
    else
        tally.generation := coalesce(tally.generation, 0);
        delete from {schema}.inbox_lane_ready where consumer = consumer_name;
        -- One statement, so that the changes that it drops are those that it has counted.
        with dropped as (
            delete from {schema}.inbox_lane_change where consumer = consumer_name
        ), lanes as (
            select lane, count(*) filter (where state = 'waiting') as waiting, count(*) filter (where state = 'failed') as failed,
                count(*) filter (where state = 'in_doubt' and busy_until = '-infinity') as in_doubt,
                min(seq) filter (where holds) = min(seq) filter (where holds and state <> 'failed') as is_ready
            from {schema}.inbox_set_aside where consumer = consumer_name group by lane
        ), added as (
            insert into {schema}.inbox_lane_ready (consumer, generation, lane)
            select consumer_name, tally.generation, lane from lanes where is_ready
        )
        select coalesce(sum(waiting), 0), coalesce(sum(failed), 0), coalesce(sum(in_doubt), 0)
        into tally.waiting, tally.failed, tally.in_doubt from lanes;
    end if;

    if not exists (select from {schema}.inbox_lane_ready where consumer = consumer_name and generation = tally.generation) then
        tally.generation := tally.generation + 1;
    end if;
    delete from {schema}.inbox_tally where consumer = consumer_name and number = tally.number;
    insert into {schema}.inbox_tally (consumer, number, generation, waiting, failed, in_doubt, file, seen, server)
    values (consumer_name, coalesce(tally.number, 0) + 1, tally.generation, tally.waiting, tally.failed, tally.in_doubt,
        this_file, snapshot, this_server)
    returning * into tally;
    return tally;
end $$;
