-- What a fleet does in place of claiming, while an outbox is idle.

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
