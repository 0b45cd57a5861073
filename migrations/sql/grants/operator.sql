grant select on all tables in schema {schema} to {role};
grant insert, delete on {schema}.outbox to {role};
grant update on {schema}.relay_lease to {role};
grant delete on {schema}.outbox_held_event, {schema}.outbox_held_topic to {role};
grant insert on {schema}.outbox_discarded to {role};
grant execute on function {schema}.relay_commit_durably, {schema}.outbox_end_holds to {role};
