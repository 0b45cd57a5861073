grant usage on schema {schema} to {role};
grant select on {schema}.schema_version to {role};
grant execute on function {schema}.sequence_faults to {role};
