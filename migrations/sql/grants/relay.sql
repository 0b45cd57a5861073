grant select, delete on {schema}.outbox to {role};
grant select, insert, update, delete on {schema}.relay_lease, {schema}.relay_batch to {role};
grant select, insert on {schema}.outbox_held_event to {role};
grant select, insert, delete on {schema}.outbox_held_topic, {schema}.outbox_published to {role};
grant execute on function
    {schema}.relay_commit_durably, {schema}.relay_take, {schema}.relay_restamp, {schema}.relay_claim,
    {schema}.relay_fetch, {schema}.relay_settle, {schema}.relay_hold, {schema}.relay_release_topics,
    {schema}.relay_claim_lane, {schema}.relay_delete_runs, {schema}.relay_settle_part, {schema}.relay_held_topics,
    {schema}.relay_pending_topics, {schema}.relay_oldest_pending, {schema}.relay_prune
    to {role};
grant execute on function {schema}.relay_review_sequences, {schema}.relay_trusts_sequences to {role};
grant insert on {schema}.outbox to {role};
grant select, update, delete on {schema}.outbox_timer to {role};
grant execute on function {schema}.relay_find_due_timers, {schema}.relay_fire_timers, {schema}.outbox_timer_overdue to {role};
grant execute on function {schema}.relay_peek to {role};
grant select, insert, update, delete on {schema}.clock_look, {schema}.clock_skip to {role};
grant select, update on {schema}.clock_seen to {role};
grant execute on function
    {schema}.clock_now, {schema}.clock_lived_ms, {schema}.clock_witnessed, {schema}.clock_compare to {role};
grant execute on function {schema}.relay_batch_topics, {schema}.relay_replace_batch to {role};
