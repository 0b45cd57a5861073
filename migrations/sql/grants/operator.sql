grant select on all tables in schema {schema} to {role};
grant insert, delete on {schema}.outbox to {role};
grant update on {schema}.relay_lease to {role};
grant delete on {schema}.outbox_held_event, {schema}.outbox_held_topic to {role};
grant insert on {schema}.outbox_discarded, {schema}.outbox_replay to {role};
grant execute on function {schema}.relay_commit_durably, {schema}.outbox_end_holds to {role};
grant update, delete on {schema}.inbox, {schema}.inbox_set_aside to {role};
grant update on {schema}.inbox_offsets to {role};
grant insert on {schema}.inbox_discarded to {role};
grant delete on {schema}.inbox_attempts to {role};
grant execute on function {schema}.inbox_server, {schema}.inbox_enter to {role};
grant execute on function
    {schema}.inbox_renew, {schema}.inbox_prune, {schema}.inbox_prune_attempts, {schema}.inbox_offsets_of
    to {role};
grant update, delete on {schema}.inbox_gaps to {role};
grant update, delete on {schema}.outbox_timer to {role};
grant execute on function {schema}.outbox_fire_timers_now to {role};
grant insert, update on {schema}.inbox_consumer, {schema}.inbox_rerun, {schema}.inbox_rerun_partition to {role};
grant execute on function
    {schema}.inbox_fates, {schema}.inbox_rerun_verdicts, {schema}.inbox_request_rerun, {schema}.inbox_reruns_runnable
    to {role};
grant select, insert, update, delete on {schema}.clock_look, {schema}.clock_skip to {role};
grant select, update on {schema}.clock_seen to {role};
grant execute on function
    {schema}.clock_now, {schema}.clock_lived_ms, {schema}.clock_witnessed, {schema}.clock_compare to {role};
grant execute on function {schema}.inbox_known_as to {role};
grant execute on function {schema}.inbox_begin_pruning to {role};
