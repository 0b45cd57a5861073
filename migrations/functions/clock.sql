-- Telling the time that has passed from steps of the clock, which Postgres cannot do alone.

-- The time from which to count a retention. It does not follow the clock back until a look has seen
-- that, so a step that falls between two looks shortens nothing by more than their distance.
create function {schema}.clock_now() returns timestamptz language sql as $$
    select greatest(now(), to_timestamp(pg_sequence_last_value('{schema}.clock_seen')))
$$;

alter table {schema}.outbox_published alter published_at set default {schema}.clock_now();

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
-- `skipped_ms` is negative if the clock has gone back.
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
    perform setval('{schema}.clock_seen', greatest(now_ms / 1000, 0));
end $$;
