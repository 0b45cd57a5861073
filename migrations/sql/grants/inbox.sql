grant select, insert, update, delete
    on {schema}.inbox, {schema}.inbox_set_aside, {schema}.inbox_attempts to {role};
grant select, insert, update on {schema}.inbox_offsets to {role};
grant select, insert on {schema}.inbox_discarded to {role};
grant execute
    on function {schema}.inbox_server, {schema}.inbox_enter, {schema}.inbox_accept, {schema}.claim to {role};
grant execute on function
    {schema}.inbox_response, {schema}.inbox_renew, {schema}.inbox_prune, {schema}.inbox_runnable_lanes,
    {schema}.inbox_oldest_in_lane, {schema}.inbox_lock_runnable, {schema}.inbox_change_set_aside,
    {schema}.inbox_reidentify, {schema}.inbox_remove_set_aside, {schema}.inbox_offsets_of, {schema}.inbox_advance,
    {schema}.inbox_unfinished, {schema}.inbox_clear_attempt, {schema}.inbox_prune_attempts
    to {role};
grant select on {schema}.inbox_gaps to {role};
grant select, insert, update on {schema}.inbox_consumer to {role};
grant select, insert, update, delete on {schema}.inbox_instance to {role};
grant select, update on {schema}.inbox_rerun, {schema}.inbox_rerun_partition to {role};
grant select, insert, delete on {schema}.inbox_rerun_claim to {role};
grant execute on function
    {schema}.inbox_report, {schema}.inbox_fates, {schema}.inbox_rerun_verdicts, {schema}.inbox_queue_reruns,
    {schema}.inbox_reruns_runnable, {schema}.inbox_prune_reruns
    to {role};
grant select, insert, update, delete on {schema}.clock_look, {schema}.clock_skip to {role};
grant select, update on {schema}.clock_seen to {role};
grant execute on function
    {schema}.clock_now, {schema}.clock_lived_ms, {schema}.clock_witnessed, {schema}.clock_compare to {role};
grant select, insert, update on {schema}.inbox_identity to {role};
grant execute on function
    {schema}.inbox_salt, {schema}.inbox_identify, {schema}.inbox_known_as, {schema}.inbox_begin_rerun,
    {schema}.inbox_note_timers, {schema}.inbox_refuse_temporary_rows
    to {role};
grant execute on function {schema}.inbox_begin_pruning to {role};
