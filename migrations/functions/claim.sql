-- Records a message's id in the current transaction, and returns whether it is new. It is meant for
-- applications, and stores an id as the Rust inbox does: a bytea as it is, and any other type as its text.
create function {schema}.claim(consumer text, id anycompatible, retention interval default '7 days') returns boolean
language plpgsql as $$
declare
    id_bytes bytea := {schema}.bytes_of(id, 'message id');
    claimed_at constant timestamptz := {schema}.clock_now();
    -- In UTC, where every day has 24 hours.
    expiry constant timestamptz :=
        (claimed_at at time zone 'UTC' + least(greatest(retention, '0'), '1000 years')) at time zone 'UTC';
    problem text := case
        when (octet_length({schema}.checked_text(consumer, 'consumer''s name')) between 1 and 200
            and consumer !~ E'[\\x01-\\x1f\\x7f]') is not true
        then 'a consumer''s name must be 1 to 200 bytes, without control characters'
        when coalesce(length(id_bytes), 0) = 0
        then 'the message id is null or empty, which would make all such messages duplicates of the first'
        -- Intervals compare as if a year had 360 days, so only the sum tells.
        when expiry < claimed_at + interval '1 ms'
        then 'the retention must be at least 1 ms: leave it out for 7 days'
    end;
begin
    if problem is not null then
        raise invalid_parameter_value using message = problem;
    elsif pg_typeof(coalesce(id, null)) <> 'bytea'::regtype and convert_to(id::text, 'UTF8') <> id_bytes then
        -- Schema 2 stored a time or a fraction as the session printed it.
        if not {schema}.claim(consumer, id::text, retention) then
            return false;
        end if;
    end if;
    if length(id_bytes) > 64 then
        id_bytes := substr(id_bytes, 1, 33) || sha256(id_bytes);
    end if;
    perform {schema}.inbox_enter(null, null);
    insert into {schema}.inbox (consumer, id, expires_at) values (claim.consumer, id_bytes, expiry)
    on conflict do nothing;
    return found;
end $$;
