grant insert on {schema}.outbox to {role};
grant execute on function
    {schema}.stage(text, anycompatible, bytea, jsonb, uuid, integer, boolean),
    {schema}.stage(text, anycompatible, text, jsonb, uuid, integer, boolean),
    {schema}.stage(text, anycompatible, anyelement, jsonb, uuid, integer, boolean),
    {schema}.encode_headers, {schema}.lock_keys
    to {role};
grant select, insert, update, delete on {schema}.outbox_timer to {role};
grant execute on function
    {schema}.schedule(text, anycompatible, bytea, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
    {schema}.schedule(text, anycompatible, text, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
    {schema}.schedule(text, anycompatible, anyelement, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
    {schema}.cancel(text), {schema}.outbox_cancel_timer,
    {schema}.outbox_find_timer, {schema}.outbox_rerun_of, {schema}.outbox_is_later, {schema}.inbox_note_timers,
    {schema}.outbox_put_timer(timestamptz, uuid, integer, text, text, bytea, bytea, bytea, boolean),
    {schema}.outbox_put_timer(timestamptz, uuid, integer, text, text, bytea, bytea, bytea, boolean, boolean, boolean, bigint, uuid)
    to {role};
