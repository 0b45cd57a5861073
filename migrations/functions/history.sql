-- Recording operators' actions. These run as the owner, so that every role that can act is recorded
-- and none can rewrite the record.

create function {schema}.history_begin(by_actor text, what text, of_consumer text, selected text, why text)
returns uuid language sql security definer set search_path = pg_catalog, pg_temp as $$
    insert into {schema}.operator_history (actor, action, consumer, selection, reason)
    values (by_actor, what, of_consumer, selected::json, why) returning id
$$;

create function {schema}.history_count(entry uuid, so_far bigint, is_last boolean)
returns void language sql security definer set search_path = pg_catalog, pg_temp as $$
    update {schema}.operator_history set count = greatest(count, so_far), finished = is_last
    where id = entry and role = session_user and not finished
$$;
