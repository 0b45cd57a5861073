-- Holding events and topics, and ending their holds.

-- Holds events and topics. An event must match by id too: after a failover, its `seq` may be another's.
create function {schema}.relay_hold(
    old_stamp uuid, new_stamp uuid, seqs bigint[], ids uuid[], event_errors text[], topics text[], topic_errors text[]
) returns boolean language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
begin
    if not {schema}.relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    insert into {schema}.outbox_held_event (seq, id, topic, key, error)
    select o.seq, o.id, o.topic, o.key, e.error
    from unnest(seqs, ids, event_errors) e (seq, id, error), lateral (
        select * from {schema}.outbox where seq between e.seq and e.seq and id = e.id order by seq
    ) o
    on conflict do nothing;
    insert into {schema}.outbox_held_topic (topic, error)
    select * from unnest(topics, topic_errors)
    on conflict do nothing;
    return true;
end $$;

create function {schema}.relay_held_topics(after_topic text, most integer) returns setof text
language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
    select topic from {schema}.outbox_held_topic
    where topic >= coalesce(after_topic, '') and topic is distinct from after_topic order by topic limit most
$$;

create function {schema}.relay_pending_topics(after_seq bigint, most integer) returns setof text
language sql stable
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
as $$
    select distinct topic from (select topic from {schema}.outbox where seq > after_seq order by seq limit most) pending
$$;

create function {schema}.relay_release_topics(old_stamp uuid, new_stamp uuid, topics text[])
returns boolean language plpgsql
set enable_seqscan = off set jit = off as $$
begin
    if not {schema}.relay_restamp(old_stamp, new_stamp) then
        return false;
    end if;
    delete from {schema}.outbox_held_topic where topic = any (topics);
    return true;
end $$;

-- Ends the holds of some events or of a whole topic; the new stamp makes the leader look again.
-- With a reason, the events move to `outbox_discarded`: for a held topic, all that wait for it. That
-- takes several calls while `unfinished`, since the relay waits for each.
-- It takes only what the caller has counted: the listed events, if they were held at `held_ats`. For a
-- topic, that has the topic's one time, and `most` counts the listed events and those of later calls.
-- The second release gives no times, and names a topic's events by `last_seq` and `most` alone.
create function {schema}.outbox_end_counted_holds(
    event_ids uuid[], event_seqs bigint[], of_topic text, discard_reason text, last_seq bigint, most bigint,
    held_ats timestamptz[] default null, actor text default null,
    out events bigint, out topics bigint, out unfinished boolean
) language plpgsql
set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off
set jit = off set plan_cache_mode = force_generic_plan
as $$
declare
    chunk constant integer := 2000;
    topic_error text;
    seqs bigint[];
begin
    perform {schema}.relay_commit_durably();
    perform from {schema}.relay_lease for update;
    select error into topic_error from {schema}.outbox_held_topic
    -- The relay releases a topic now and then to try it, and its counted events stay the same ones.
    where topic = of_topic and (discard_reason is not null or held_at = coalesce(held_ats[1], held_at));
    topics := found::integer;
    seqs := case when topics > 0 and discard_reason is not null
        then array(
            select seq from {schema}.outbox where topic = of_topic and seq between coalesce(event_seqs[1], 0) and last_seq
                and (held_ats is null or (seq, id) in (select * from unnest(event_seqs, event_ids)))
            order by seq limit least(chunk, most))
        when held_ats is not null then array(
            select held.seq from unnest(event_seqs, event_ids, held_ats) as counted (seq, id, held_at), lateral (
                select seq from {schema}.outbox_held_event where seq between counted.seq and counted.seq
                    and (id, held_at) = (counted.id, counted.held_at) order by seq) as held
            where of_topic is null)
        else array(
            select seq from {schema}.outbox_held_event
            where id in (select unnest(event_ids)) and (event_seqs is null or seq in (select unnest(event_seqs)))
                or topic = of_topic and seq <= last_seq
            order by seq limit case when discard_reason is not null then least(chunk, most) end)
    end;
    events := cardinality(seqs);
    unfinished := discard_reason is not null and case when held_ats is null
        then events = chunk and events is distinct from most else events = 0 or most > cardinality(event_seqs) end;

    if discard_reason is not null then
        insert into {schema}.outbox_discarded
            (staged_at, record_time, id, partition, topic, key, headers, payload, error, reason, discarded_by)
        select staged_at, record_time, id, partition, topic, key, headers, payload, coalesce(
            (select error from {schema}.outbox_held_event h where h.seq between s and s order by h.seq),
            topic_error), discard_reason, concat_ws(', as ', actor, session_user)
        from unnest(seqs) s, lateral (select * from {schema}.outbox where seq between s and s order by seq) o;
        delete from {schema}.outbox where ctid = any (array(
            select (select ctid from {schema}.outbox where seq between s and s order by seq) from unnest(seqs) s));
    end if;
    delete from {schema}.outbox_held_event where ctid = any (array(
        select (select ctid from {schema}.outbox_held_event where seq between s and s order by seq) from unnest(seqs) s));
    -- While the topic stays held, there is nothing new for the leader to see.
    if events + topics > 0 and not (unfinished and topics > 0) then
        delete from {schema}.outbox_held_topic where topic = of_topic and topics > 0;
        update {schema}.relay_lease set stamp = gen_random_uuid();
    end if;
end $$;
