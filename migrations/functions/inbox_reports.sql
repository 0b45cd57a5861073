-- What an instance of a consumer tells operators.

create function {schema}.inbox_report(
    consumer_name text, instance_id uuid, on_host text, of_release text, its_topics text[], its_id_source text,
    its_window_ms bigint, its_retention_ms bigint, is_at_most_once boolean,
    its_partitions text[], its_lag bigint, its_oldest_ms bigint, its_state text, lasted_ms bigint, its_reason bytea
) returns void language plpgsql set enable_seqscan = off set jit = off as $$
declare
    -- Enough to show a crash loop.
    most_ended constant integer := 10;
    reason_text constant text := case getdatabaseencoding()
        when 'UTF8' then convert_from(its_reason, 'UTF8') else encode(its_reason, 'escape') end;
begin
    -- A report is soon replaced, and must get through while commits wait for a standby.
    perform set_config('synchronous_commit', 'off', true);
    update {schema}.inbox_instance
    set reported_at = now(), lag = coalesce(its_lag, 0), lag_unknown = its_lag is null, oldest_ms = its_oldest_ms,
        -- A long list is stored apart from its row, and is written again unless the row keeps its own.
        partitions = case when partitions = its_partitions then partitions else its_partitions end,
        state = its_state, since = now() - lasted_ms * interval '1 ms', reason = reason_text
    where (consumer, instance) = (consumer_name, instance_id);
    if found then
        return;
    end if;
    insert into {schema}.inbox_consumer (consumer, topics, id_source, window_ms, retention_ms, at_most_once)
    values (consumer_name, its_topics, its_id_source, its_window_ms, its_retention_ms, is_at_most_once)
    on conflict (consumer) do update
    set topics = its_topics, id_source = its_id_source, window_ms = its_window_ms,
        retention_ms = its_retention_ms, at_most_once = is_at_most_once;
    delete from {schema}.inbox_instance where consumer = consumer_name and instance in (
        select instance from {schema}.inbox_instance
        where consumer = consumer_name and (state = 'gone' or reported_at < now() - interval '1 min')
        order by reported_at desc offset most_ended);
    insert into {schema}.inbox_instance
        (consumer, instance, host, release, topics, id_source, partitions, lag, lag_unknown, oldest_ms, state, since, reason)
    values (consumer_name, instance_id, on_host, of_release, its_topics, its_id_source, its_partitions,
        coalesce(its_lag, 0), its_lag is null, its_oldest_ms, its_state, now() - lasted_ms * interval '1 ms', reason_text);
end $$;
