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
