grant select, insert, update, delete
    on {schema}.inbox, {schema}.inbox_set_aside, {schema}.inbox_attempts to {role};
grant select, insert, update on {schema}.inbox_offsets to {role};
grant select, insert on {schema}.inbox_discarded to {role};
grant execute
    on function {schema}.inbox_server, {schema}.inbox_enter, {schema}.inbox_accept to {role};
