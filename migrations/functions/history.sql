-- Recording operators' actions. These run as the owner, so that every role that can act is recorded
-- and none can rewrite the record.

create function {schema}.history_begin(
    by_actor text, what text, of_consumer text, selected text, why text, rows_counted text default null
) returns uuid language sql security definer set search_path = pg_catalog, pg_temp as $$
    insert into {schema}.operator_history (actor, action, consumer, selection, reason, counted)
    values (by_actor, what, of_consumer, selected::json, why, rows_counted::json) returning id
$$;

create function {schema}.history_count(
    entry uuid, so_far bigint, is_last boolean, came_of_it text default null, in_words text default null
) returns void language sql security definer set search_path = pg_catalog, pg_temp as $$
    update {schema}.operator_history
    set count = greatest(count, so_far), finished = is_last, outcome = came_of_it, message = in_words
    where id = entry and role = session_user and not finished
$$;
