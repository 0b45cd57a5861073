-- The lease. A function that locks its row is called as one statement and returns little, so that a
-- frozen caller never holds the lock.

-- The lease, for those who lack its stamp. Each renewal leaves a dead row, which an old snapshot keeps,
-- and the live one expires last. A copy of the data can leave two rows: this is the one that a relay keeps.
create function {schema}.relay_last_lease() returns setof {schema}.relay_lease
language sql stable set enable_seqscan = off set enable_sort = off set jit = off as $$
    select * from (select * from {schema}.relay_lease order by expires_at desc limit 1) latest where duration is not null
    union all
    (select * from {schema}.relay_lease order by paused_at is null, expires_at desc nulls last, duration is null)
    limit 1
$$;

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
    -- Spares a standby the scans below.
    may_be_free constant boolean := not exists (
        select from {schema}.relay_last_lease()
        where holder <> me and not coalesce(expires_at = outlived, expires_at < clock_timestamp()));
    trusted boolean;
begin
    perform {schema}.relay_commit_durably();
    -- Copying only the schema leaves no row, and copying the data into a migrated schema leaves two.
    if may_be_free and (select count(*) from {schema}.relay_lease) <> 1 then
        perform pg_advisory_xact_lock(hashtextextended('oncebox lease', 0));
        insert into {schema}.relay_lease select where not exists (select from {schema}.relay_lease);
        delete from {schema}.relay_lease where stamp in (
            select stamp from {schema}.relay_lease
            order by paused_at is null, expires_at desc nulls last, duration is null offset 1);
    end if;
    select stamp into old_stamp from {schema}.relay_lease
    where may_be_free and (holder is null or holder = me or coalesce(expires_at = outlived, expires_at < clock_timestamp()))
    for update;
    taken := found;
    if taken then
        trusted := {schema}.relay_trusts_sequences();
        trouble := {schema}.relay_review_sequences();
        taken := trouble is null;
    end if;
    if taken then
        update {schema}.relay_lease
        set stamp = new_stamp, holder = me, holder_label = label, duration = lease, expires_at = clock_timestamp() + lease,
            tried_at = now();
        -- The caller's hint may be about the database that this one was copied from.
        old_stamp := case when trusted then old_stamp end;
    elsif trouble is not null then
        update {schema}.relay_lease
        set stamp = new_stamp, holder = null, holder_label = null, expires_at = null, problem = trouble, tried_at = now()
        where holder is not null or problem is distinct from trouble or (now() - tried_at between '0' and '10 s') is not true;
    end if;
    select default_name, paused_at is not null, problem into name, paused, trouble from {schema}.relay_last_lease();
end $$;

-- Renews the lease. False means that the caller's picture of the outbox is out of date.
-- It also fails after a move. The stamp is copied like any row, so a leader whose pooler is switched
-- to the new database would otherwise notice nothing.
create function {schema}.relay_restamp(old_stamp uuid, new_stamp uuid) returns boolean
language plpgsql set enable_seqscan = off set jit = off as $$
begin
    if not {schema}.relay_trusts_sequences() then
        return false;
    end if;
    perform {schema}.relay_commit_durably();
    update {schema}.relay_lease
    set stamp = new_stamp, expires_at = clock_timestamp() + duration
    where stamp = old_stamp;
    return found;
end $$;

create function {schema}.relay_commit_durably() returns void language plpgsql as $$
begin
    if current_setting('synchronous_commit') = 'off' then
        perform set_config('synchronous_commit', 'on', true);
    end if;
end $$;
