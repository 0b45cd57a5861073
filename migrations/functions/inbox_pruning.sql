-- Deleting what has outlived its retention, by the time that has really passed.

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

-- Deletes some ids that expired between the two times. `next_ms` is where the next call can begin,
-- which skips index entries that vacuum has yet to remove. It is null if that call would be in vain.
create function {schema}.inbox_prune(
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
        select ctid as address, id, expires_at, handled_at from {schema}.inbox
        where consumer = consumer_name
            and expires_at >= to_timestamp(from_ms / 1000.0) and expires_at < (select until from horizon)
        order by expires_at limit max_ids
        for update skip locked
    ), judged as materialized (
        -- `offset 0` keeps this a probe for each row.
        select *, exists (
            select from {schema}.inbox_set_aside as aside
            where aside.id = expired.id and aside.consumer = consumer_name offset 0) as is_set_aside
        from expired
    ), postponed as (
        -- Out of the next rounds' way, for a day and then for ever longer. Its message can also go
        -- without `inbox_renew`, as when a rerun is cancelled, so it must come up again.
        update {schema}.inbox set postponed_from = coalesce(postponed_from, expires_at), expires_at = (
            select until + interval '1 s' * greatest(date_part('epoch', until - coalesce(postponed_from, expires_at)), 86400)
            from horizon)
        where ctid = any (array(select address from judged where is_set_aside))
        returning 1
    ), deleted as (
        delete from {schema}.inbox where ctid = any (array(
            select address from judged, horizon
            -- An id stays longer by as much as the clock has skipped since its claim.
            where not is_set_aside and case when steady_since is null or handled_at >= steady_since then true
                else date_part('epoch', until - expires_at) * 1000 > skipped_ms - coalesce(
                    floor(date_part('epoch', handled_at) * 1000) - {schema}.clock_lived_ms(handled_at), 0) end))
        returning 1
    )
    select count(*), (
        select floor(date_part('epoch', max(expires_at)) * 1000)::bigint - 1 from expired
        where exists (select from deleted) or exists (select from postponed) having count(*) = max_ids)
    from deleted
$$;

-- The first expiry from `from_ms` on, if any id has one.
create function {schema}.inbox_first_expiry(consumer_name text, from_ms bigint) returns bigint language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select floor(date_part('epoch', expires_at) * 1000)::bigint - 1 from {schema}.inbox
    where consumer = consumer_name and expires_at >= to_timestamp(from_ms / 1000.0) order by expires_at limit 1
$$;

create function {schema}.inbox_prune_attempts(consumer_name text) returns void
language sql set enable_seqscan = off set jit = off as $$
    delete from {schema}.inbox_attempts where consumer = consumer_name
        and {schema}.clock_lived_ms(began_at) < (select {schema}.clock_lived_ms({schema}.clock_witnessed()) - 7 * 86400000)
$$;
