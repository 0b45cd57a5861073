-- Staging events. `stage` is meant for applications.

-- Stages one event in the current transaction and returns its id.
-- A bytea key or payload goes out as it is; any other type goes out as its text, in UTF-8.
create function {schema}.stage(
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

-- Postgres picks this one for a plain literal or null.
create function {schema}.stage(
    topic text, key anycompatible, payload text, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7)
$$;

create function {schema}.stage(
    topic text, key anycompatible, payload anyelement, headers jsonb default null, id uuid default null,
    partition integer default null, lock_key boolean default false
) returns uuid language sql as $$
    select {schema}.stage($1, $2, {schema}.bytes_of($3, 'payload'), $4, $5, $6, $7)
$$;

-- Takes each key's lock until the transaction ends; in one order, so that two calls cannot deadlock.
create function {schema}.lock_keys(topics text[], keys bytea[]) returns boolean
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(locks.id)
    from (
        select distinct hashtextextended('oncebox ' || k.topic || ' ' || encode(k.key, 'hex'), 0) as id
        from unnest(topics, keys) as k (topic, key)
        where k.key is not null
        order by 1
    ) locks;
    return true;
end $$;

-- Turns {"name": "value"} or [["name", "value"]] into the stored form: each name and value as a
-- 32-bit length and its bytes, with length -1 for null.
create function {schema}.encode_headers(headers jsonb) returns bytea
language plpgsql stable strict as $$
declare
    fields bytea[] := '{}';
    pair jsonb;
begin
    if jsonb_typeof(headers) = 'object' then
        headers := (select coalesce(jsonb_agg(jsonb_build_array(key, value)), '[]') from jsonb_each(headers));
    elsif jsonb_typeof(headers) = 'null' then
        return null;
    elsif jsonb_typeof(headers) <> 'array' then
        headers := '[null]';
    end if;
    if jsonb_array_length(headers) > 10000 then
        raise program_limit_exceeded using message = format(
            'the event has %s headers, and the limit is 10000: put that data in the payload', jsonb_array_length(headers));
    end if;
    for pair in select jsonb_array_elements(headers) loop
        if jsonb_typeof(pair -> 0) is distinct from 'string' or pair -> 1 is null or pair -> 2 is not null then
            raise invalid_parameter_value using message =
                'headers must be a JSON object, or an array of [name, value] pairs';
        elsif pair ->> 0 = 'id' then
            raise invalid_parameter_value using message =
                'the header "id" carries the event''s id: set it with the argument id';
        end if;
        -- An array grows in place, where a bytea would be copied for each header.
        fields := array_append(fields, {schema}.bytes_of(pair ->> 0, 'header''s name'));
        fields := array_append(fields, {schema}.bytes_of(pair ->> 1, 'header''s value'));
    end loop;
    -- In the wire protocol, an array is 20 bytes and then its elements in just that form.
    return nullif(substr(array_send(fields), 21), '');
end $$;
