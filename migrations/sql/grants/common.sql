grant usage on schema {schema} to {role};
grant select on {schema}.schema_version to {role};
grant execute on function {schema}.sequence_faults to {role};
grant execute on function {schema}.row_security_hides, {schema}.require_all_rows to {role};
grant execute on function {schema}.row_secured_tables, {schema}.checked_text, {schema}.bytes_of to {role};
