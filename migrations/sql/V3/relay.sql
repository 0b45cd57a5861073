-- Row-level security hides rows without an error, and a write then passes over them.

-- Whether policies may keep a role from a row of `of_table`, in a command that it is
-- granted. Only a policy that is plainly `true` is known to let every row through.
create function {schema}.row_security_hides(of_table regclass, of_role name default current_user) returns boolean
language sql stable set jit = off as $$
    select exists (
        select from pg_class c, pg_roles
        where c.oid = of_table and rolname = of_role and relrowsecurity and not (rolsuper or rolbypassrls)
            and (relforcerowsecurity or not pg_has_role(of_role, relowner, 'usage'))
    ) and exists (
        select from (values ('r', 'select'), ('a', 'insert'), ('w', 'update'), ('d', 'delete')) command (letter, privilege)
        where has_table_privilege(of_role, of_table, privilege) and not (
            select coalesce(bool_or(is_open) filter (where polpermissive), false)
                and coalesce(bool_and(is_open is not false) filter (where not polpermissive), true)
            from pg_policy, pg_get_expr(polqual, polrelid) reads, coalesce(pg_get_expr(polwithcheck, polrelid), reads) writes,
                coalesce((letter = 'a' or reads = 'true') and (letter in ('r', 'd') or writes = 'true')) is_open
            where polrelid = of_table and polcmd::text in ('*', letter)
                and exists (select from unnest(polroles) r where case r when 0 then true else pg_has_role(of_role, r, 'usage') end)))
$$;

-- Fails if row-level security may hide rows of these tables. Call it after the statement that used
-- them: its locks then keep the policies as they were, and the error undoes its work.
create function {schema}.require_all_rows(variadic tables regclass[]) returns boolean
language plpgsql as $$
declare
    one regclass;
begin
    foreach one in array tables loop
        continue when not row_security_active(one);
        if {schema}.row_security_hides(one) then
            raise object_not_in_prerequisite_state using message = format(
                'row-level security can hide rows of %1$s from the role %2$I: run `alter table %1$s disable row level '
                'security`, or `create policy oncebox on %1$s to %2$I using (true)` with no restrictive policy beside it',
                one, current_user);
        end if;
    end loop;
    return true;
end $$;

select {schema}.grant_like('execute on function {schema}.row_security_hides, {schema}.require_all_rows', '{schema}.schema_version', 'select');

-- Relays of schema 2 send the events of such a record again.
alter table {schema}.relay_batch add column state text;

-- Batches whose partitions may not have heard how their transaction ended.

-- The topics of a batch's first `most` events after `after_seq`, and the last of those events.
create function {schema}.relay_batch_topics(
    batch_token uuid, after_seq bigint, most integer, out topics text[], out last_seq bigint
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    runs bigint[] := (select bounds from {schema}.relay_batch where token = batch_token);
begin
    select coalesce(array_agg(distinct topic), '{}'), max(seq) into topics, last_seq from (
        select o.* from generate_series(1, cardinality(runs), 2) i, lateral (
            select seq, topic from {schema}.outbox
            where seq >= greatest(runs[i], after_seq + 1) and seq < runs[i + 1] order by seq limit most
        ) o
        limit most
    ) page;
end $$;

-- Puts records with these states and bounds in place of a batch's.
create function {schema}.relay_replace_batch(
    old_stamp uuid, new_stamp uuid, batch_token uuid, states text[], all_bounds text[]
) returns boolean language plpgsql as $$
begin
    if not {schema}.relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    with replaced as (delete from {schema}.relay_batch where token = batch_token returning marker_name)
    insert into {schema}.relay_batch (token, marker_name, state, bounds)
    select gen_random_uuid(), marker_name, part.state, part.bounds::bigint[]
    from replaced, unnest(states, all_bounds) part (state, bounds);
    return true;
end $$;

-- Relays of schema 2 ignore the new columns.
drop function {schema}.relay_fetch;
create function {schema}.relay_fetch(batch_token uuid)
returns table (
    seq bigint, id uuid, record_time timestamptz, "partition" integer, topic text, key bytea, headers bytea,
    payload bytea, waited double precision, is_chosen boolean, clock timestamptz
) language plpgsql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
set work_mem = '32MB'
set enable_sort = off as $$
declare
    runs bigint[] := (select bounds from {schema}.relay_batch where token = batch_token);
begin
    return query
    select o.seq, o.id, coalesce(o.record_time, o.staged_at), o.partition, o.topic, o.key, o.headers, o.payload,
        case when o.seq = runs[1] then date_part('epoch', clock_timestamp() - o.staged_at) end,
        o.record_time is not null, case when o.seq = runs[1] then clock_timestamp() end
    from generate_series(1, cardinality(runs), 2) i, lateral (
        select * from {schema}.outbox r where r.seq >= runs[i] and r.seq < runs[i + 1] order by r.seq
    ) o;
end $$;

create or replace function {schema}.relay_delete_runs(runs bigint[], keep boolean) returns void language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    addresses tid[];
    deleted bigint;
begin
    if keep then
        insert into {schema}.outbox_published (staged_at, record_time, id, partition, topic, key, headers, payload)
        select staged_at, record_time, id, partition, topic, key, headers, payload
        from generate_series(1, cardinality(runs), 2) i, lateral (
            select * from {schema}.outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o
        where replayed is not true;
    end if;
    addresses := array(
        select o.ctid from generate_series(1, cardinality(runs), 2) i, lateral (
            select ctid from {schema}.outbox where seq >= runs[i] and seq < runs[i + 1] order by seq
        ) o);
    delete from {schema}.outbox where ctid = any (addresses);
    -- Without their batch's record, the rows that stayed would be sent again.
    get diagnostics deleted = row_count;
    if deleted < cardinality(addresses) then
        perform {schema}.require_all_rows('{schema}.outbox');
        raise object_not_in_prerequisite_state using message = format(
            'only %s of %s published events could be deleted: remove the trigger or rule on %s that keeps them',
            deleted, cardinality(addresses), '{schema}.outbox'::regclass);
    end if;
end $$;

select {schema}.grant_like(
    'execute on function {schema}.relay_fetch, {schema}.relay_batch_topics, {schema}.relay_replace_batch',
    '{schema}.relay_batch', 'delete');
