-- outbox
grant usage on schema "oncebox" to "oncebox_outbox";
grant select on "oncebox".schema_version to "oncebox_outbox";
grant execute on function "oncebox".sequence_faults to "oncebox_outbox";
grant insert on "oncebox".outbox to "oncebox_outbox";
grant execute on function
    "oncebox".stage(text, anycompatible, bytea, jsonb, uuid, integer, boolean),
    "oncebox".stage(text, anycompatible, text, jsonb, uuid, integer, boolean),
    "oncebox".stage(text, anycompatible, anyelement, jsonb, uuid, integer, boolean),
    "oncebox".encode_headers, "oncebox".lock_keys
    to "oncebox_outbox";
grant select, insert, update, delete on "oncebox".outbox_timer to "oncebox_outbox";
grant execute on function
    "oncebox".schedule(text, anycompatible, bytea, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
    "oncebox".schedule(text, anycompatible, text, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
    "oncebox".schedule(text, anycompatible, anyelement, timestamptz, jsonb, uuid, integer, boolean, text, boolean),
    "oncebox".cancel(text), "oncebox".outbox_find_timer, "oncebox".outbox_put_timer
    to "oncebox_outbox";

-- inbox
grant usage on schema "oncebox" to "oncebox_inbox";
grant select on "oncebox".schema_version to "oncebox_inbox";
grant execute on function "oncebox".sequence_faults to "oncebox_inbox";
grant select, insert, update, delete
    on "oncebox".inbox, "oncebox".inbox_set_aside, "oncebox".inbox_attempts to "oncebox_inbox";
grant select, insert, update on "oncebox".inbox_offsets to "oncebox_inbox";
grant select, insert on "oncebox".inbox_discarded to "oncebox_inbox";
grant execute
    on function "oncebox".inbox_server, "oncebox".inbox_enter, "oncebox".inbox_accept, "oncebox".claim to "oncebox_inbox";
grant execute on function
    "oncebox".inbox_response, "oncebox".inbox_renew, "oncebox".inbox_prune, "oncebox".inbox_runnable_lanes,
    "oncebox".inbox_oldest_in_lane, "oncebox".inbox_lock_runnable, "oncebox".inbox_change_set_aside,
    "oncebox".inbox_reidentify, "oncebox".inbox_remove_set_aside, "oncebox".inbox_offsets_of, "oncebox".inbox_advance,
    "oncebox".inbox_unfinished, "oncebox".inbox_clear_attempt, "oncebox".inbox_prune_attempts
    to "oncebox_inbox";
grant select on "oncebox".inbox_gaps to "oncebox_inbox";
grant select, insert, update on "oncebox".inbox_consumer to "oncebox_inbox";
grant select, insert, update, delete on "oncebox".inbox_instance to "oncebox_inbox";
grant select, update on "oncebox".inbox_rerun, "oncebox".inbox_rerun_partition to "oncebox_inbox";
grant select, insert, delete on "oncebox".inbox_rerun_claim to "oncebox_inbox";
grant execute on function
    "oncebox".inbox_report, "oncebox".inbox_fates, "oncebox".inbox_rerun_verdicts, "oncebox".inbox_queue_reruns,
    "oncebox".inbox_reruns_runnable, "oncebox".inbox_prune_reruns
    to "oncebox_inbox";

-- relay
grant usage on schema "oncebox" to "oncebox_relay";
grant select on "oncebox".schema_version to "oncebox_relay";
grant execute on function "oncebox".sequence_faults to "oncebox_relay";
grant select, delete on "oncebox".outbox to "oncebox_relay";
grant select, insert, update, delete on "oncebox".relay_lease, "oncebox".relay_batch to "oncebox_relay";
grant select, insert on "oncebox".outbox_held_event to "oncebox_relay";
grant select, insert, delete on "oncebox".outbox_held_topic, "oncebox".outbox_published to "oncebox_relay";
grant execute on function
    "oncebox".relay_commit_durably, "oncebox".relay_take, "oncebox".relay_restamp, "oncebox".relay_claim,
    "oncebox".relay_fetch, "oncebox".relay_settle, "oncebox".relay_hold, "oncebox".relay_release_topics,
    "oncebox".relay_claim_lane, "oncebox".relay_delete_runs, "oncebox".relay_settle_part, "oncebox".relay_held_topics,
    "oncebox".relay_pending_topics, "oncebox".relay_oldest_pending, "oncebox".relay_prune
    to "oncebox_relay";
grant execute on function "oncebox".relay_review_sequences, "oncebox".relay_trusts_sequences to "oncebox_relay";
grant insert on "oncebox".outbox to "oncebox_relay";
grant select, update, delete on "oncebox".outbox_timer to "oncebox_relay";
grant execute on function "oncebox".relay_find_due_timers, "oncebox".relay_fire_timers, "oncebox".outbox_timer_overdue to "oncebox_relay";
grant execute on function "oncebox".relay_peek to "oncebox_relay";

-- operator
grant usage on schema "oncebox" to "oncebox_operator";
grant select on "oncebox".schema_version to "oncebox_operator";
grant execute on function "oncebox".sequence_faults to "oncebox_operator";
grant select on all tables in schema "oncebox" to "oncebox_operator";
grant insert, delete on "oncebox".outbox to "oncebox_operator";
grant update on "oncebox".relay_lease to "oncebox_operator";
grant delete on "oncebox".outbox_held_event, "oncebox".outbox_held_topic to "oncebox_operator";
grant insert on "oncebox".outbox_discarded, "oncebox".outbox_replay to "oncebox_operator";
grant execute on function "oncebox".relay_commit_durably, "oncebox".outbox_end_holds to "oncebox_operator";
grant update, delete on "oncebox".inbox, "oncebox".inbox_set_aside to "oncebox_operator";
grant update on "oncebox".inbox_offsets to "oncebox_operator";
grant insert on "oncebox".inbox_discarded to "oncebox_operator";
grant delete on "oncebox".inbox_attempts to "oncebox_operator";
grant execute on function "oncebox".inbox_server, "oncebox".inbox_enter to "oncebox_operator";
grant execute on function
    "oncebox".inbox_renew, "oncebox".inbox_prune, "oncebox".inbox_prune_attempts, "oncebox".inbox_offsets_of
    to "oncebox_operator";
grant update, delete on "oncebox".inbox_gaps to "oncebox_operator";
grant update, delete on "oncebox".outbox_timer to "oncebox_operator";
grant execute on function "oncebox".outbox_fire_timers_now to "oncebox_operator";
grant insert, update on "oncebox".inbox_consumer, "oncebox".inbox_rerun, "oncebox".inbox_rerun_partition to "oncebox_operator";
grant execute on function
    "oncebox".inbox_fates, "oncebox".inbox_rerun_verdicts, "oncebox".inbox_request_rerun, "oncebox".inbox_reruns_runnable
    to "oncebox_operator";
