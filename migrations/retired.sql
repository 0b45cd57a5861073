-- Functions of earlier schemas that are gone, or that now have other arguments or another result.
-- An upgrade drops them before it installs today's.
drop function if exists
    {schema}.history_begin(text, text, text, text, text),
    {schema}.history_count(uuid, bigint, boolean),
    {schema}.inbox_accept(text, bytea[], bytea[], bigint[], bigint, bigint, bigint, integer),
    {schema}.inbox_advance(text, text[], integer[], uuid[], bigint[], bigint[], bigint[], boolean, bigint),
    {schema}.inbox_oldest_in_lane(text, bytea, bigint, bigint),
    {schema}.inbox_request_rerun(text, text, bytea, bytea, bigint, bigint, boolean, boolean, text, text, text, timestamptz, jsonb),
    {schema}.inbox_runnable_lanes(text, text[], integer[], bigint, bytea),
    {schema}.outbox_end_counted_holds(uuid[], bigint[], text, text, bigint, bigint),
    {schema}.outbox_end_holds(uuid[], text, text),
    {schema}.outbox_timer_overdue(),
    {schema}.relay_claim(uuid, uuid, uuid, text, uuid[], bigint, text, bigint, integer, integer, bigint),
    {schema}.relay_fetch(uuid),
    {schema}.relay_fire_timers(json, integer, bigint),
    {schema}.relay_oldest_pending(),
    {schema}.relay_take(uuid, text, interval, uuid);
