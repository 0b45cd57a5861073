-- Telling what became of a record, and having handled messages run again.

-- What the inbox knows of each record, from its stored id and its timestamp. The timestamp tells the
-- copy that was accepted from the others.
--
-- `fate` is handled, duplicate, set_aside, discarded, absent (not accepted, or no longer remembered)
-- or unknown. Under a window, the two times are those of the id's last occurrence.
create function {schema}.inbox_fates(
    consumer_name text, ids bytea[], times bigint[], window_ms bigint, retention_ms bigint
) returns table (place bigint, fate text, handled_at timestamptz, rerun_at timestamptz, occurrences integer)
language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select given.place, case
        when exists (
            select from {schema}.inbox_set_aside as aside
            where aside.id = given.id and aside.consumer = consumer_name and aside.rerun is null
                and aside.message_time is not distinct from given.message_time offset 0) then 'set_aside'
        when exists (
            select from {schema}.inbox_discarded as copy
            where copy.id = given.id and copy.consumer = consumer_name and copy.rerun is null
                and copy.message_time is not distinct from given.message_time offset 0) then 'discarded'
        -- The record of a discard outlives its id.
        when known.id is null then case when exists (
            select from {schema}.inbox_discarded as copy
            where copy.id = given.id and copy.consumer = consumer_name and copy.rerun is null
                and given.message_time::numeric - copy.message_time
                    between 1 - coalesce(window_ms, retention_ms) and coalesce(window_ms, retention_ms) - 1
            offset 0) then 'duplicate' else 'absent' end
        when given.message_time is not distinct from known.message_time
            or given.message_time = any (known.accepted_times) then 'handled'
        when known.message_time is null then 'duplicate'
        -- So old a copy may have been handled too, before the id expired and came again.
        when window_ms is null then
            case when given.message_time < known.message_time::numeric - retention_ms then 'unknown' else 'duplicate' end
        when exists (
            select from unnest(coalesce(known.accepted_times, array[known.message_time])) as accepted
            where abs(accepted::numeric - given.message_time) < window_ms) then 'duplicate'
        when given.message_time < case when known.accepted_times is null then known.message_time else known.window_floor end
            then 'unknown'
        else 'absent' end,
        known.handled_at, known.rerun_at, coalesce(cardinality(known.accepted_times), 1)
    from unnest(ids, times) with ordinality as given (id, message_time, place)
    left join lateral (
        select id, message_time, accepted_times, window_floor, handled_at, rerun_at from {schema}.inbox
        where consumer = consumer_name and id between given.id and given.id order by id limit 1
    ) as known on true
$$;

-- Whether each record of one partition is to run again: `handled` and `forgotten` are. The consumer
-- had finished everything below `reached` when it was asked, and some of what lies above.
create function {schema}.inbox_rerun_verdicts(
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

-- Takes one step of a partition's search: queues the records that are to run again behind their keys,
-- and moves on from `searched_from`. Returns how many it queued, or null if that step was taken already.
create function {schema}.inbox_queue_reruns(
    rerun_id uuid, of_topic text, of_partition integer, searched_from bigint, search_start bigint, searched_to bigint,
    search_end bigint, offsets_gone bigint, window_ms bigint, retention_ms bigint, server bigint,
    ids bytea[], handler_ids bytea[], idempotency_keys uuid[], lanes bytea[], offsets bigint[], times bigint[],
    keys bytea[], payloads bytea[], header_lists bytea[]
) returns integer language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    request {schema}.inbox_rerun;
    search {schema}.inbox_rerun_partition;
    given record;
    counted text[] := '{}';
    queued integer := 0;
    claimed_time bigint;
begin
    perform {schema}.inbox_enter(server, 30000);
    -- One step at a time, since copies can lie in several partitions.
    select * into request from {schema}.inbox_rerun where id = rerun_id for update;
    select * into search from {schema}.inbox_rerun_partition
    where (rerun, topic, partition) = (rerun_id, of_topic, of_partition)
        and not done and next_offset is not distinct from searched_from;
    if not found then
        return null;
    end if;
    -- Leaves the dead rows of its finished messages out of the range that is read.
    select seq into request.first_seq from {schema}.inbox_set_aside
    where seq between request.first_seq and request.last_seq and rerun = rerun_id order by seq limit 1;
    for given in
        select * from unnest(
            {schema}.inbox_rerun_verdicts(request.consumer, of_topic, of_partition, search.topic_id, search.first_offset,
                search.reached, request.requested_at, ids, offsets, times, window_ms, retention_ms),
            ids, handler_ids, idempotency_keys, lanes, offsets, times, keys, payloads, header_lists
        ) as each_one (verdict, id, handler_id, idempotency_key, lane, kafka_offset, message_time, key, payload, headers)
    loop
        if given.verdict in ('handled', 'forgotten') then
            claimed_time := case when window_ms is null then 0 else given.message_time end;
            -- For ids that the inbox has forgotten, the window is applied afresh.
            insert into {schema}.inbox_rerun_claim (rerun, id, message_time)
            select rerun_id, given.id, claimed_time
            where given.verdict = 'handled' or window_ms is null or not exists (
                select from {schema}.inbox_rerun_claim as claim
                where (claim.rerun, claim.id) = (rerun_id, given.id)
                    and claim.message_time > greatest(claimed_time, 0) - window_ms
                    and claim.message_time < least(claimed_time::numeric + window_ms, 9e18)::bigint)
            on conflict do nothing;
            if found then
                insert into {schema}.inbox_set_aside
                    (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, message_time,
                     key, payload, headers, handler_id, windowed, idempotency_key, rerun, new_ids)
                values (request.consumer, given.id, given.lane, true, 'waiting', 0, of_topic, of_partition,
                    given.kafka_offset, given.message_time, given.key, given.payload, given.headers,
                    nullif(given.handler_id, given.id), window_ms is not null, given.idempotency_key,
                    rerun_id, request.new_ids)
                returning seq into request.last_seq;
                request.first_seq := coalesce(request.first_seq, request.last_seq);
                queued := queued + 1;
            else
                given.verdict := 'duplicate';
            end if;
        end if;
        counted := counted || given.verdict;
    end loop;
    update {schema}.inbox_rerun set first_seq = request.first_seq, last_seq = request.last_seq where id = rerun_id;
    update {schema}.inbox_rerun_partition
    set start_offset = coalesce(start_offset, search_start), next_offset = searched_to, end_offset = search_end,
        done = searched_to >= search_end, gone = gone + offsets_gone, problem = null,
        verdicts = verdicts || coalesce((
            select jsonb_object_agg(verdict, records + coalesce((search.verdicts ->> verdict)::bigint, 0))
            from (select verdict, count(*) as records from unnest(counted) as verdict group by 1) as sums), '{}')
    where (rerun, topic, partition) = (rerun_id, of_topic, of_partition);
    return queued;
end $$;

-- How many of a rerun's last `most` queued messages can run without an operator.
create function {schema}.inbox_reruns_runnable(rerun_id uuid, most bigint) returns bigint language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select coalesce(sum(messages), 0)::bigint from (
        select consumer, lane, count(*) as messages from (
            select consumer, lane, state from {schema}.inbox_set_aside
            where rerun = rerun_id and seq between (select first_seq from {schema}.inbox_rerun where id = rerun_id)
                and (select last_seq from {schema}.inbox_rerun where id = rerun_id)
            order by seq desc limit most
        ) as newest where state = 'waiting' group by 1, 2
    ) as lanes
    where 'failed' <> (
        select state from {schema}.inbox_set_aside
        where consumer = lanes.consumer and lane between lanes.lane and lanes.lane and holds order by lane, seq limit 1)
$$;

-- Deletes some claims of a rerun that has ended. Returns whether there may be more.
create function {schema}.inbox_prune_reruns(consumer_name text) returns boolean
language plpgsql set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
declare
    ended record;
begin
    select id, coalesce(pruned_to, '') as pruned_to into ended from {schema}.inbox_rerun
    where consumer = consumer_name and not claims_pruned
        and not exists (select from {schema}.inbox_rerun_partition where rerun = id and not done)
    limit 1 for update skip locked;
    if not found then
        return false;
    end if;
    with deleted as (
        delete from {schema}.inbox_rerun_claim where ctid = any (array(
            select ctid from {schema}.inbox_rerun_claim where rerun = ended.id and id >= ended.pruned_to order by id limit 20000))
        returning id
    )
    select id into ended.pruned_to from deleted order by id desc limit 1;
    update {schema}.inbox_rerun set pruned_to = ended.pruned_to, claims_pruned = not found where id = ended.id;
    return true;
end $$;
