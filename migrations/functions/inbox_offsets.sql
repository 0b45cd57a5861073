-- A consumer's offsets, and its marks of handlers that began and have not ended.

create function {schema}.inbox_offsets_of(consumer_name text) returns setof {schema}.inbox_offsets
language sql stable set enable_seqscan = off set jit = off as $$
    select * from {schema}.inbox_offsets where consumer = consumer_name
$$;

-- Notes the progress of partitions, and returns the place of each that it has noted. Only consumers of
-- schema 2 leave out the last two arguments.
create function {schema}.inbox_advance(
    consumer_name text, topics text[], partitions integer[], topic_ids uuid[], next_offsets bigint[],
    noted_before bigint[], caught_up_ms_ago bigint[], leaving boolean, server bigint,
    all_landmarks text[] default null, origins bigint[] default null
) returns setof integer language plpgsql set enable_seqscan = off set jit = off as $$
declare
    given record;
begin
    perform {schema}.inbox_enter(server, 10000);
    for given in
        select * from unnest(topics, partitions, topic_ids, next_offsets, noted_before, caught_up_ms_ago, all_landmarks, origins)
            with ordinality as each_one (topic, partition, topic_id, next_offset, noted, ms_ago, landmarks, origin, place)
    loop
        update {schema}.inbox_offsets
        set next_offset = case when given.next_offset < given.noted then given.next_offset
                else greatest(next_offset, given.next_offset) end,
            starts = case when leaving then 0 when given.next_offset > next_offset then 1 else starts end,
            caught_up_at = greatest(caught_up_at, now() - given.ms_ago * interval '1 ms'),
            first_offset = least(first_offset, given.origin),
            landmarks = coalesce(given.landmarks::jsonb, landmarks)
        where (consumer, topic, partition) = (consumer_name, given.topic, given.partition)
            and coalesce(topic_id, given.topic_id) = given.topic_id and next_offset >= given.noted;
        if found then
            return next given.place;
        end if;
    end loop;
end $$;

create function {schema}.inbox_unfinished(
    consumer_name text, of_topic text, of_partition integer, of_offset bigint, of_topic_id uuid
) returns setof integer language plpgsql stable set enable_seqscan = off set jit = off as $$
begin
    return query
    select unfinished from {schema}.inbox_attempts
    where (consumer, topic, partition, kafka_offset) = (consumer_name, of_topic, of_partition, of_offset)
        and coalesce(topic_id, of_topic_id) = of_topic_id;
end $$;

create function {schema}.inbox_clear_attempt(
    consumer_name text, of_topic text, of_partition integer, of_offset bigint, of_topic_id uuid, at_most integer
) returns void language plpgsql set enable_seqscan = off set jit = off as $$
begin
    delete from {schema}.inbox_attempts
    where (consumer, topic, partition, kafka_offset) = (consumer_name, of_topic, of_partition, of_offset)
        and coalesce(topic_id, of_topic_id) = of_topic_id and unfinished <= at_most;
end $$;
