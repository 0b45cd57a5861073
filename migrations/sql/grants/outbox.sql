grant insert on {schema}.outbox to {role};
grant execute on function
    {schema}.stage(text, anycompatible, bytea, jsonb, uuid, integer, boolean),
    {schema}.stage(text, anycompatible, text, jsonb, uuid, integer, boolean),
    {schema}.stage(text, anycompatible, anyelement, jsonb, uuid, integer, boolean),
    {schema}.encode_headers, {schema}.lock_keys
    to {role};
