-- Knowing which lanes can run, and how many messages are set aside, without reading them all.
--
-- Writers only append what they have changed, so they wait for nobody. A change becomes visible
-- together with its note, and its lane is then looked at afresh, whatever the order of commits.
-- None of this decides whether a message may run: that is for `inbox_lock_runnable`.

-- The argument is 1 for the rows as they are now, and -1 for the rows as they were. It runs as the
-- owner, so that the right to change a message is enough. A running effect is in no count.
create function {schema}.inbox_note_change() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    sign constant integer := tg_argv[0];
begin
    insert into {schema}.inbox_lane_change (consumer, lane, seq, waiting, failed, in_doubt)
    select consumer, lane, seq, sign * (state = 'waiting')::integer, sign * (state = 'failed')::integer,
        sign * (state = 'in_doubt' and busy_until = '-infinity')::integer
    from changed;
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

-- Brings a consumer's tally and its ready lanes up to date, or one step nearer to that.
create function {schema}.inbox_tally_up(consumer_name text) returns {schema}.inbox_tally
language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
declare
    all_counted constant bigint := 9223372036854775807;
    -- A step that timed out would be tried for ever, and no set-aside message would run.
    most constant integer := least(100000, 4000 * nullif(date_part('epoch', current_setting('statement_timeout')::interval), 0));
    -- Changes whenever notes may be missing or doubled, or transaction ids may be another server's.
    this_basis constant bigint := hashtextextended(concat_ws(' ', pg_relation_filenode('{schema}.inbox_set_aside'),
        pg_relation_filenode('{schema}.inbox_lane_change'), pg_relation_filenode('{schema}.inbox_lane_ready'), (
        select sum(xmin::text::bigint) from pg_catalog.pg_trigger where tgrelid = '{schema}.inbox_set_aside'::regclass
    )), {schema}.inbox_server());
    tally {schema}.inbox_tally;
    snapshot pg_snapshot;
begin
    perform {schema}.require_all_rows(
        '{schema}.inbox_set_aside', '{schema}.inbox_lane_change', '{schema}.inbox_lane_ready', '{schema}.inbox_tally');
    select * into tally from {schema}.inbox_tally where consumer = consumer_name order by number desc limit 1;
    if tally.basis = this_basis and tally.counted_to = all_counted
        and {schema}.inbox_changes_since(consumer_name, tally.seen, 1) = '{}'
    then
        return tally;
    end if;

    -- If this commit is lost, the changes are back.
    perform set_config('synchronous_commit', 'off', true);
    perform pg_advisory_xact_lock(hashtextextended('oncebox tally {schema} ' || consumer_name, 0));
    select * into tally from {schema}.inbox_tally where consumer = consumer_name order by number desc limit 1;
    delete from {schema}.inbox_tally where consumer = consumer_name and number = tally.number;
    if tally.basis is distinct from this_basis then
        select consumer_name, coalesce(tally.number, 0), coalesce(max(generation), tally.generation, 0), 0, 0, 0, 0, this_basis, null
        into tally from {schema}.inbox_lane_ready where consumer = consumer_name;
        -- The count brings back those that are still ready. Any that are left over only cost a look.
        delete from {schema}.inbox_lane_ready where ctid = any (array(
            select ctid from {schema}.inbox_lane_ready where consumer = consumer_name limit most));
    end if;

    snapshot := pg_current_snapshot();
    -- One statement, so that it counts further messages only when it drops every note that they reflect.
    with notes as (
        delete from {schema}.inbox_lane_change
        where ctid = any ((select {schema}.inbox_changes_since(consumer_name, tally.seen, most))::tid[]) returning *
    ), step as (
        select count(*) < most as has_all_notes from notes
    ), further as (
        select consumer, lane, seq, state, busy_until from {schema}.inbox_set_aside
        where seq > tally.counted_to and (select has_all_notes from step) order by seq limit most
    ), lanes as materialized (
        select lane, sum(waiting) filter (where counts) as waiting, sum(failed) filter (where counts) as failed,
            sum(in_doubt) filter (where counts) as in_doubt, 'failed' <> (
                select state from {schema}.inbox_set_aside as aside
                where consumer = consumer_name and aside.lane between news.lane and news.lane and holds
                order by aside.lane, seq limit 1) as is_ready
        from (
            select lane, waiting, failed, in_doubt, seq <= tally.counted_to as counts from notes
            union all
            select lane, (state = 'waiting')::integer, (state = 'failed')::integer,
                (state = 'in_doubt' and busy_until = '-infinity')::integer, true
            from further where consumer = consumer_name
        ) as news group by lane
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
        tally.in_doubt + coalesce(sum(in_doubt), 0),
        (select case when has_all_notes then snapshot else tally.seen end from step),
        (select case when not (select has_all_notes from step) then tally.counted_to
            when count(*) = most then max(seq) else all_counted end from further)
    into tally.waiting, tally.failed, tally.in_doubt, tally.seen, tally.counted_to from lanes;

    if not exists (select from {schema}.inbox_lane_ready where consumer = consumer_name and generation = tally.generation) then
        tally.generation := tally.generation + 1;
    end if;
    tally.number := tally.number + 1;
    -- Naming the key makes this fail during a restore, which loads the dump's row first and adds the key last.
    insert into {schema}.inbox_tally values (tally.*) on conflict (consumer, number) do nothing;
    return tally;
end $$;
