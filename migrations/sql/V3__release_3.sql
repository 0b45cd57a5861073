create or replace view {schema}.schema_version as select 3 as version, 1 as oldest_compatible;

-- Gives a new right to every role that has `old_right` on `old_table`, so that an upgrade needs no
-- new grants. Dropped at the end of this file.
create function {schema}.grant_like(new_right text, old_table regclass, old_right text) returns void
language plpgsql as $$
declare
    role_name text;
begin
    for role_name in
        select case when acl.grantee = 0 then 'public' else acl.grantee::regrole::text end
        from pg_class c, aclexplode(c.relacl) acl
        where c.oid = old_table and acl.privilege_type = upper(old_right) and acl.grantee <> c.relowner
    loop
        execute format('grant %s to %s', new_right, role_name);
    end loop;
end $$;

-- What a consumer has seen of each partition's log.
alter table {schema}.inbox_offsets add column landmarks jsonb;
-- Changes with each restart, failover and restore, after which recent commits may be gone. A restore
-- into a running server gives the table a new file.
create or replace function {schema}.inbox_server() returns bigint language sql stable as $$
    select hashtextextended(pg_relation_filepath('{schema}.inbox_offsets'), (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint)
$$;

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

-- How much time has really passed, should Postgres's clock step. Times are milliseconds since 1970.

-- One row: the last look at the clock.
create table {schema}.clock_look (
    -- Random, so that the row can be copied into a schema that has one.
    id uuid primary key default gen_random_uuid(),
    seen_ms bigint not null,
    -- What the clock of the process that looked said.
    witness_ms bigint not null,
    -- About the longest of the recent times between two looks.
    usual_gap_ms bigint not null
);

-- Readings that the clock may have jumped over. They do not overlap, and end before the last look.
create table {schema}.clock_skip (
    from_ms bigint primary key,
    to_ms bigint not null,
    -- The length of all earlier ones together.
    earlier_ms bigint not null
);

-- `seen_ms` in seconds, for claims. Reading a sequence is cheap, and conflicts with no transaction.
create sequence {schema}.clock_seen minvalue 0;
select setval('{schema}.clock_seen', floor(date_part('epoch', now()))::bigint);

-- The time from which to count a retention. It does not follow the clock back until a look has seen
-- that, so a step that falls between two looks shortens nothing by more than their distance.
create function {schema}.clock_now() returns timestamptz language sql as $$
    select greatest(now(), to_timestamp(pg_sequence_last_value('{schema}.clock_seen')))
$$;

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

alter table {schema}.outbox_published alter published_at set default {schema}.clock_now();
alter table {schema}.inbox_set_aside add busy_for_ms bigint;
alter table {schema}.inbox add was_set_aside boolean;

create or replace function {schema}.inbox_prune(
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
        select ctid as address, expires_at, handled_at from {schema}.inbox as record
        where consumer = consumer_name
            and expires_at >= to_timestamp(from_ms / 1000.0) and expires_at < (select until from horizon)
            -- `offset 0` keeps this a probe for each row.
            and not exists (
                select from {schema}.inbox_set_aside as aside
                where aside.id = record.id and aside.consumer = consumer_name offset 0)
        order by expires_at limit max_ids
        for update skip locked
    ), deleted as (
        delete from {schema}.inbox where ctid = any (array(
            select address from expired, horizon
            -- An id stays longer by as much as the clock has skipped since its claim.
            where case when steady_since is null or handled_at >= steady_since then true
                else date_part('epoch', until - expires_at) * 1000 > skipped_ms - coalesce(
                    floor(date_part('epoch', handled_at) * 1000) - {schema}.clock_lived_ms(handled_at), 0) end))
        returning 1
    )
    select count(*), (
        select floor(date_part('epoch', max(expires_at)) * 1000)::bigint - 1 from expired
        where exists (select from deleted) having count(*) = max_ids)
    from deleted
$$;

create or replace function {schema}.inbox_prune_attempts(consumer_name text) returns void
language sql set enable_seqscan = off set jit = off as $$
    delete from {schema}.inbox_attempts where consumer = consumer_name
        and {schema}.clock_lived_ms(began_at) < (select {schema}.clock_lived_ms({schema}.clock_witnessed()) - 7 * 86400000)
$$;

create or replace function {schema}.relay_prune(period interval, after_number bigint, most integer) returns bigint language sql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    with oldest as materialized (
        select ctid as address, number, published_at from {schema}.outbox_published
        where number > after_number order by number limit most
    ), gone as (
        delete from {schema}.outbox_published where ctid = any (array(
            select address from oldest
            where case when published_at < (select {schema}.clock_witnessed() - period)
                then {schema}.clock_lived_ms(published_at) + date_part('epoch', period) * 1000
                    < (select {schema}.clock_lived_ms({schema}.clock_witnessed())) end))
        returning number)
    -- What was published while the clock was ahead must not keep the rest.
    select greatest((select max(number) from gone), (select max(number) from oldest where published_at > now() + interval '1 min'))
$$;

create or replace function {schema}.inbox_change_set_aside(
    of_seq bigint, new_state text, holds_lane boolean, attempts_made integer, busy_ms bigint, new_error bytea,
    token bigint, own_row boolean
) returns void language sql set enable_seqscan = off set jit = off as $$
    update {schema}.inbox_set_aside
    set state = new_state, holds = holds_lane, attempts = attempts + attempts_made, attempt_token = token,
        busy_until = coalesce(clock_timestamp() + busy_ms * interval '1 ms', '-infinity'), busy_for_ms = busy_ms,
        -- Text that the database's encoding lacks must not make setting aside fail.
        error = case getdatabaseencoding() when 'UTF8' then convert_from(new_error, 'UTF8') else encode(new_error, 'escape') end
    where seq = of_seq and (own_row or (state = 'in_doubt' and attempt_token is not distinct from token))
$$;

create or replace function {schema}.claim(consumer text, id anycompatible, retention interval default '7 days') returns boolean
language plpgsql as $$
declare
    id_bytes bytea := {schema}.bytes_of(id, 'message id');
    problem text := case
        when (octet_length({schema}.checked_text(consumer, 'consumer''s name')) between 1 and 200
            and consumer !~ '[\x01-\x1f\x7f]') is not true
        then 'a consumer''s name must be 1 to 200 bytes, without control characters'
        when coalesce(length(id_bytes), 0) = 0
        then 'the message id is null or empty, which would make all such messages duplicates of the first'
        when (retention >= interval '1 ms') is not true
        then 'the retention must be at least 1 ms: leave it out for 7 days'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = problem;
    elsif length(id_bytes) > 64 then
        id_bytes := substr(id_bytes, 1, 33) || sha256(id_bytes);
    end if;
    perform {schema}.inbox_enter(null, null);
    insert into {schema}.inbox (consumer, id, expires_at)
    values (claim.consumer, id_bytes, {schema}.clock_now() + least(retention, interval '1000 years'))
    on conflict do nothing;
    return found;
end $$;

drop function {schema}.relay_take, {schema}.inbox_runnable_lanes, {schema}.inbox_oldest_in_lane;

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
    trusted boolean;
begin
    perform {schema}.relay_commit_durably();
    -- Copying only the schema leaves no row, and copying the data into a migrated schema leaves two.
    if (select count(*) from {schema}.relay_lease) <> 1 then
        perform pg_advisory_xact_lock(hashtextextended('oncebox lease', 0));
        insert into {schema}.relay_lease select where not exists (select from {schema}.relay_lease);
        delete from {schema}.relay_lease where stamp in (
            select stamp from {schema}.relay_lease
            order by paused_at is null, expires_at desc nulls last, duration is null offset 1);
    end if;
    select stamp into old_stamp from {schema}.relay_lease
    where holder is null or holder = me or coalesce(expires_at = outlived, expires_at < clock_timestamp()) for update;
    taken := found;
    if taken then
        trusted := {schema}.relay_trusts_sequences();
        trouble := {schema}.relay_review_sequences();
        taken := trouble is null;
    end if;
    if taken then
        update {schema}.relay_lease
        set stamp = new_stamp, holder = me, holder_label = label, duration = lease, expires_at = clock_timestamp() + lease;
        -- The caller's hint may be about the database that this one was copied from.
        old_stamp := case when trusted then old_stamp end;
    elsif trouble is not null then
        update {schema}.relay_lease
        set stamp = new_stamp, holder = null, holder_label = null, expires_at = null, problem = trouble
        where holder is not null or problem is distinct from trouble;
    end if;
    select default_name, paused_at is not null, problem into name, paused, trouble from {schema}.relay_lease;
end $$;

-- The lanes of these partitions whose oldest message can run. It jumps from lane to lane in the
-- index, so the cost does not grow with the messages that wait. A caller that asks `with_busy` does
-- not trust the clock, and times an at-most-once attempt itself.
create function {schema}.inbox_runnable_lanes(
    consumer_name text, topics text[], partitions integer[], max_lanes bigint, after_lane bytea,
    with_busy boolean default false
) returns setof bytea language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    with recursive oldest as (
        (select lane, state, busy_until, topic, partition from {schema}.inbox_set_aside
         where consumer = consumer_name and holds and lane > after_lane order by lane, seq limit 1)
        union all
        select following.* from oldest, lateral (
            select lane, state, busy_until, topic, partition from {schema}.inbox_set_aside
            where consumer = consumer_name and holds and lane > oldest.lane order by lane, seq limit 1
        ) as following
    )
    select lane from oldest
    where state <> 'failed' and (with_busy or busy_until < now())
        -- Without `is true` this could become a join, which would walk all lanes and lose their order.
        and ((topic, partition) in (select * from unnest(topics, partitions))) is true
    limit max_lanes
$$;

-- A lane's oldest message unless it needs an operator, and those that simply wait right behind it.
create function {schema}.inbox_oldest_in_lane(
    consumer_name text, of_lane bytea, max_messages bigint, max_bytes bigint, with_busy boolean default false
) returns setof {schema}.inbox_set_aside language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select aside.* from (
        select seq, state, busy_until, row_number() over so_far as place,
            bool_and(state = 'waiting' and busy_until = '-infinity') over so_far as waiting,
            sum(coalesce(length(key), 0) + coalesce(length(payload), 0) + length(headers)) over so_far as bytes
        from (
            select * from {schema}.inbox_set_aside
            where consumer = consumer_name and lane between of_lane and of_lane and holds
            order by lane, seq limit max_messages
        ) as oldest
        window so_far as (order by lane, seq)
    ) as run, lateral (select * from {schema}.inbox_set_aside where seq = run.seq offset 0) as aside
    where case place when 1 then run.state <> 'failed' and (with_busy or run.busy_until < now())
        else waiting and bytes <= max_bytes end
$$;

grant select on {schema}.clock_seen to public;
grant execute on function {schema}.clock_now to public;
select {schema}.grant_like('execute on function {schema}.relay_take', '{schema}.relay_batch', 'insert');
select {schema}.grant_like(
    'execute on function {schema}.inbox_runnable_lanes, {schema}.inbox_oldest_in_lane', '{schema}.inbox', 'insert');
select {schema}.grant_like(new_right, pruned, 'delete')
from unnest(array['{schema}.inbox', '{schema}.outbox_published']::regclass[]) as pruned, unnest(array[
    'select, insert, update, delete on {schema}.clock_look, {schema}.clock_skip',
    'select, update on {schema}.clock_seen',
    'execute on function {schema}.clock_now, {schema}.clock_lived_ms, {schema}.clock_witnessed, {schema}.clock_compare'
]) as new_right;

-- Our tables that have row-level security on. The schema may hold an application's tables too.
create function {schema}.row_secured_tables() returns regclass[] language sql stable set jit = off as $$
    select array(
        select oid::regclass from pg_class
        where relnamespace = '{schema}'::regnamespace and relrowsecurity
            and (relname ~ '^outbox' or relname ~ '^inbox' or relname ~ '^relay_' or relname ~ '^clock_'
                or relname = 'operator_history')
            and relowner = (select relowner from pg_class where oid = '{schema}.outbox'::regclass))
$$;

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

-- Refuses text in the form of a bytea. A driver that sends no types, such as pgx in two of its modes,
-- sends bytes so. Only the caller knows which of the two is meant.
create function {schema}.checked_text(value text, argument text) returns text
language plpgsql stable strict as $$
begin
    if starts_with(value collate "C", E'\\x') and octet_length(value) % 2 = 0 and value collate "C" ~ '^.x[0-9A-Fa-f]*$'
        and nullif(current_setting('oncebox.hex_is_text', true), '')::boolean is not true
    then
        raise invalid_parameter_value using message = format(
            E'the %s has come as text like \\x7b22, which is how some drivers send bytes: ', argument
        ) || case when argument in ('key', 'payload', 'message id')
            then 'for bytes, add the cast, as in $1::bytea. For such text, pass convert_to($1, ''UTF8'')'
            else 'for bytes, pass convert_from($1::bytea, ''UTF8''). For such text, first run `set local oncebox.hex_is_text = on`'
        end;
    end if;
    return value;
end $$;

-- A bytea as it is, and any other type as its text, in UTF-8. In plain SQL, the planner would try
-- the cast to bytea on any constant.
create function {schema}.bytes_of(value anyelement, argument text) returns bytea language plpgsql stable as $$
begin
    -- `coalesce` turns a domain into its base type.
    if pg_typeof(coalesce(value, null)) = 'bytea'::regtype then
        return value;
    end if;
    return convert_to({schema}.checked_text(value::text, argument), 'UTF8');
end $$;

create or replace function {schema}.stage(
    topic text, key anycompatible, payload bytea, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language plpgsql as $$
declare
    key_bytes bytea := {schema}.bytes_of(key, 'key');
    header_bytes bytea := {schema}.encode_headers(headers);
    size bigint := coalesce(length(key_bytes), 0)::bigint + coalesce(length(header_bytes), 0)
        + coalesce(length(payload), 0);
begin
    if topic is null or topic collate "C" !~ '^[A-Za-z0-9._-]+$' or length(topic) > 249 or topic in ('.', '..') then
        raise invalid_parameter_value using message = format(
            '%s is not a Kafka topic name: use 1 to 249 ASCII letters, digits, ".", "_" or "-"',
            coalesce(to_json(left({schema}.checked_text(topic, 'topic'), 80))::text, 'null'));
    elsif size > 8388608 then
        raise program_limit_exceeded using message = format(
            'the event is %s bytes, and the limit is 8388608: store the data elsewhere and stage a reference to it',
            size);
    elsif stage.partition < 0 then
        raise invalid_parameter_value using message = 'partition must be 0 or more, or null to go by the key';
    elsif lock_key then
        perform {schema}.lock_keys(array[topic], array[key_bytes]);
    end if;
    -- A UUIDv7: a random UUID with the time in its first 48 bits and its version raised from 4.
    id := coalesce(id, overlay(overlay(
        replace(gen_random_uuid()::text, '-', '') placing '7' from 13)
        placing lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0') from 1)::uuid);
    insert into {schema}.outbox (id, partition, topic, key, headers, payload)
    values (id, stage.partition, topic, key_bytes, header_bytes, payload);
    return id;
end $$;

create or replace function {schema}.stage(
    topic text, key anycompatible, payload text, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7)
$$;

create or replace function {schema}.stage(
    topic text, key anycompatible, payload anyelement, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7)
$$;

create or replace function {schema}.encode_headers(headers jsonb) returns bytea
language plpgsql stable strict as $$
declare
    encoded bytea := '';
    pair jsonb;
    field bytea;
begin
    if jsonb_typeof(headers) = 'object' then
        headers := (select coalesce(jsonb_agg(jsonb_build_array(key, value)), '[]') from jsonb_each(headers));
    elsif jsonb_typeof(headers) = 'null' then
        return null;
    elsif jsonb_typeof(headers) <> 'array' then
        headers := '[null]';
    end if;
    for pair in select jsonb_array_elements(headers) loop
        if jsonb_typeof(pair -> 0) is distinct from 'string' or pair -> 1 is null or pair -> 2 is not null then
            raise invalid_parameter_value using message =
                'headers must be a JSON object, or an array of [name, value] pairs';
        elsif pair ->> 0 = 'id' then
            raise invalid_parameter_value using message =
                'the header "id" carries the event''s id: set it with the argument id';
        end if;
        foreach field in array array[{schema}.bytes_of(pair ->> 0, 'header''s name'), {schema}.bytes_of(pair ->> 1, 'header''s value')] loop
            encoded := encoded || int4send(coalesce(length(field), -1)) || coalesce(field, '');
        end loop;
    end loop;
    return nullif(encoded, '');
end $$;

create or replace function {schema}.schedule(
    topic text, key anycompatible, payload bytea, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language plpgsql as $$
declare
    key_bytes bytea := {schema}.bytes_of(key, 'key');
    header_bytes bytea := {schema}.encode_headers(headers);
    size bigint := coalesce(length(key_bytes), 0)::bigint + coalesce(length(header_bytes), 0)
        + coalesce(length(payload), 0);
    problem text := case
        when topic is null or topic collate "C" !~ '^[A-Za-z0-9._-]+$' or length(topic) > 249 or topic in ('.', '..')
        then format('%s is not a Kafka topic name: use 1 to 249 ASCII letters, digits, ".", "_" or "-"',
            coalesce(to_json(left({schema}.checked_text(topic, 'topic'), 80))::text, 'null'))
        when schedule.partition < 0 then 'partition must be 0 or more, or null to go by the key'
        when (due_at between '0001-01-01 00:00Z' and '9999-12-31 23:59:59Z') is not true
        then format('the due time is %s: give a time between the years 1 and 9999, or now() to fire at once',
            coalesce(due_at::text, 'null'))
        when octet_length({schema}.checked_text(name, 'timer''s name')) not between 1 and 512
        then format('the timer''s name is %s bytes: use 1 to 512, or null for no name', octet_length(name))
        when keep_first and name is null then 'keep_first needs a name, by which it finds the first timer'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = problem;
    elsif size > 8388608 then
        raise program_limit_exceeded using message = format(
            'the event is %s bytes, and the limit is 8388608: store the data elsewhere and schedule a reference to it',
            size);
    elsif lock_key then
        perform {schema}.lock_keys(array[topic], array[key_bytes]);
    end if;
    -- A UUIDv7, as from `stage`.
    id := coalesce(id, overlay(overlay(
        replace(gen_random_uuid()::text, '-', '') placing '7' from 13)
        placing lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0') from 1)::uuid);
    return {schema}.outbox_put_timer(
        due_at, id, schedule.partition, name, topic, key_bytes, header_bytes, payload, keep_first);
end $$;

create or replace function {schema}.schedule(
    topic text, key anycompatible, payload text, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language sql as $$
    select {schema}.schedule($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7, $8, $9, $10)
$$;

create or replace function {schema}.schedule(
    topic text, key anycompatible, payload anyelement, due_at timestamptz, headers jsonb default null,
    id uuid default null, partition integer default null, lock_key boolean default false,
    name text default null, keep_first boolean default false
) returns uuid language sql as $$
    select {schema}.schedule($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7, $8, $9, $10)
$$;

create or replace function {schema}.cancel(name text) returns boolean language plpgsql as $$
begin
    return {schema}.outbox_cancel_timer({schema}.checked_text(name, 'timer''s name'));
end $$;

create or replace function {schema}.inbox_enter(server bigint, timeout_ms integer) returns boolean
language plpgsql
as $$
declare
    -- Assigning is several times cheaper than PERFORM.
    ignored text;
begin
    if server <> {schema}.inbox_server() then
        raise exception 'Postgres restarted or failed over' using errcode = 'OB001';
    end if;
    -- A hidden row would be a known id, a held key or a pause that nobody sees.
    ignored := {schema}.require_all_rows(
        '{schema}.inbox', '{schema}.inbox_set_aside', '{schema}.inbox_discarded', '{schema}.inbox_identity',
        '{schema}.inbox_offsets', '{schema}.inbox_attempts', '{schema}.inbox_gaps', '{schema}.inbox_consumer',
        '{schema}.inbox_rerun', '{schema}.inbox_rerun_partition', '{schema}.inbox_rerun_claim');
    if current_setting('synchronous_commit') = 'off' then
        ignored := set_config('synchronous_commit', 'on', true);
    end if;
    if timeout_ms is not null then
        -- Frees the locks of a frozen consumer. A running one gives up first.
        ignored := set_config('idle_in_transaction_session_timeout', (timeout_ms + 5000)::text, true);
        if current_setting('statement_timeout')::interval
            not between interval '1 ms' and timeout_ms * interval '1 ms'
        then
            ignored := set_config('statement_timeout', timeout_ms::text, true);
        end if;
    end if;
    return true;
end
$$;

create or replace function {schema}.inbox_rerun_verdicts(
    consumer_name text, of_topic text, of_partition integer, of_topic_id uuid, first_read bigint, reached bigint,
    asked_at timestamptz, ids bytea[], offsets bigint[], times bigint[], window_ms bigint, retention_ms bigint
) returns text[] language sql stable
set enable_seqscan = off set enable_bitmapscan = off set jit = off
as $$
    select coalesce(array_agg(case
        when ids[place] is null then 'no_id'
        -- Below `reached`, only what was set aside can have been handled since. Any other has its time from a wrong clock.
        when fate = 'handled' and handled_at between asked_at and clock_timestamp()
                and (offsets[place] >= reached or occurrences = 1 and (
                    select was_set_aside from {schema}.inbox
                    where consumer = consumer_name and id between ids[place] and ids[place] order by id limit 1))
            or fate = 'absent' and offsets[place] >= reached then 'not_reached'
        when fate <> 'absent' then fate
        when offsets[place] < first_read or exists (
            select from {schema}.inbox_gaps
            where (consumer, topic, partition, topic_id) = (consumer_name, of_topic, of_partition, of_topic_id)
                and offsets[place] >= first_offset and offsets[place] < end_offset) then 'never_read'
        else 'forgotten' end order by place), '{}')
    from {schema}.inbox_fates(consumer_name, ids, times, window_ms, retention_ms)
$$;

grant execute on function {schema}.row_secured_tables, {schema}.checked_text, {schema}.bytes_of to public;
select {schema}.grant_like('execute on function {schema}.inbox_begin_pruning', '{schema}.inbox', 'delete');

drop function {schema}.relay_fire_timers;

-- Moves due timers to the outbox, in order, and passes over those that are locked. `more` says that a
-- limit was reached, `last_seq` is the outbox's, and `late` is how many seconds the first one waited.
--
-- The caller's own clock says that it is no later than `latest`. If ours is ahead of that, a timer
-- waits for the caller's, unless it was set while ours was ahead already.
create function {schema}.relay_fire_timers(
    hint json, max_events integer, max_bytes bigint, latest timestamptz default 'infinity',
    out next_hint json, out fired integer, out bytes bigint, out more boolean, out last_seq bigint,
    out late double precision
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set jit = off set plan_cache_mode = force_generic_plan
-- The relay's fetches wait behind this call.
set work_mem = '32MB' set lock_timeout = '200ms'
as $$
begin
    -- Two of these at once would reorder a key.
    if not pg_try_advisory_xact_lock(hashtextextended('oncebox timers', '{schema}.outbox_timer'::regclass::oid::bigint)) then
        next_hint := hint; fired := 0; bytes := 0; more := false;
        return;
    end if;
    perform {schema}.relay_commit_durably();
    -- One statement, so that it fires nothing from a transaction that the look did not see. A timer
    -- that is replaced meanwhile gets locked here, but its new row is not visible to the delete.
    with look as materialized (
        select * from {schema}.relay_find_due_timers(hint)
    ), locked as materialized (
        select due.*, sum(size) over (rows between unbounded preceding and 1 preceding) as bytes_before
        from (
            select t.* from look, unnest(look.due_ats, look.seqs) as listed (due_at, seq), lateral (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq)
                    and (due_at <= latest or scheduled_at > latest)
                for update skip locked) t
            union all
            select * from (
                select ctid, xmax, due_at, seq,
                    coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)
                from {schema}.outbox_timer
                where (due_at, seq) > ((select until_due_at from look), (select until_seq from look))
                    and due_at <= statement_timestamp() and (due_at <= latest or scheduled_at > latest)
                order by due_at, seq limit max_events for update skip locked) t
            limit max_events
        ) due (address, last_locker, due_at, seq, size)
    ), passed_lockers as (
        -- A transaction that ends during the scan frees its later timers, after its earlier ones were
        -- passed over. They all wait for the next call, and so keep their order. What we locked has our `xmax`.
        select t.xmax from look, (
            select due_at, seq from locked where last_locker <> '0' order by due_at desc, seq desc limit 1
        ) last, lateral (
            select t.* from unnest(look.due_ats, look.seqs) as listed (due_at, seq), lateral (
                select xmax from {schema}.outbox_timer where (due_at, seq) = (listed.due_at, listed.seq) limit 1) t
            where (listed.due_at, listed.seq) < (last.due_at, last.seq)
            union all
            select xmax from {schema}.outbox_timer
            where (due_at, seq) > (look.until_due_at, look.until_seq) and (due_at, seq) < (last.due_at, last.seq)
        ) t
    ), taken as (
        delete from {schema}.outbox_timer where ctid = any (array(
            select address from locked
            where coalesce(bytes_before, 0) < max_bytes
                and (last_locker = '0' or last_locker not in (select xmax from passed_lockers))))
        returning *
    ), staged as (
        insert into {schema}.outbox (id, partition, topic, key, headers, payload)
        select id, partition, topic, key, headers, payload from taken order by due_at, seq
        returning seq
    )
    select (select to_json(look) from look), count(*),
        coalesce(sum(coalesce(length(key), 0) + coalesce(length(headers), 0) + coalesce(length(payload), 0)), 0),
        (select count(*) = max_events or coalesce(max(bytes_before), 0) >= max_bytes from locked),
        (select max(seq) from staged), date_part('epoch', statement_timestamp() - min(greatest(due_at, scheduled_at)))
    into next_hint, fired, bytes, more, last_seq, late
    from taken;
end $$;

select {schema}.grant_like('execute on function {schema}.relay_fire_timers', '{schema}.relay_batch', 'insert');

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

drop function {schema}.grant_like;
