-- outbox
grant usage on schema "oncebox" to "oncebox_outbox";
grant select on "oncebox".schema_version to "oncebox_outbox";
grant insert on "oncebox".outbox to "oncebox_outbox";
grant execute on function
    "oncebox".stage(text, anycompatible, bytea, jsonb, uuid, integer, boolean),
    "oncebox".stage(text, anycompatible, text, jsonb, uuid, integer, boolean),
    "oncebox".stage(text, anycompatible, anyelement, jsonb, uuid, integer, boolean),
    "oncebox".encode_headers, "oncebox".lock_keys
    to "oncebox_outbox";

-- inbox
grant usage on schema "oncebox" to "oncebox_inbox";
grant select on "oncebox".schema_version to "oncebox_inbox";
grant select, insert, update, delete
    on "oncebox".inbox, "oncebox".inbox_set_aside, "oncebox".inbox_attempts to "oncebox_inbox";
grant select, insert, update on "oncebox".inbox_offsets to "oncebox_inbox";
grant select, insert on "oncebox".inbox_discarded to "oncebox_inbox";
grant execute
    on function "oncebox".inbox_server, "oncebox".inbox_enter, "oncebox".inbox_accept to "oncebox_inbox";

-- relay
grant usage on schema "oncebox" to "oncebox_relay";
grant select on "oncebox".schema_version to "oncebox_relay";
grant select, delete on "oncebox".outbox to "oncebox_relay";
grant select, insert, update, delete on "oncebox".relay_lease to "oncebox_relay";
grant select, insert on "oncebox".outbox_held_event to "oncebox_relay";
grant select, insert, delete on "oncebox".relay_batch, "oncebox".outbox_held_topic, "oncebox".outbox_published to "oncebox_relay";
grant execute on function
    "oncebox".relay_commit_durably, "oncebox".relay_take, "oncebox".relay_restamp, "oncebox".relay_claim,
    "oncebox".relay_fetch, "oncebox".relay_settle, "oncebox".relay_hold, "oncebox".relay_release_topics
    to "oncebox_relay";

-- operator
grant usage on schema "oncebox" to "oncebox_operator";
grant select on "oncebox".schema_version to "oncebox_operator";
grant select on all tables in schema "oncebox" to "oncebox_operator";
grant insert, delete on "oncebox".outbox to "oncebox_operator";
grant update on "oncebox".relay_lease to "oncebox_operator";
grant delete on "oncebox".outbox_held_event, "oncebox".outbox_held_topic to "oncebox_operator";
grant insert on "oncebox".outbox_discarded to "oncebox_operator";
grant execute on function "oncebox".relay_commit_durably, "oncebox".outbox_end_holds to "oncebox_operator";
grant update, delete on "oncebox".inbox, "oncebox".inbox_set_aside to "oncebox_operator";
grant update on "oncebox".inbox_offsets to "oncebox_operator";
grant insert on "oncebox".inbox_discarded to "oncebox_operator";
grant delete on "oncebox".inbox_attempts to "oncebox_operator";
grant execute on function "oncebox".inbox_server, "oncebox".inbox_enter to "oncebox_operator";
