-- What a consumer has seen of each partition's log.
alter table {schema}.inbox_offsets add column landmarks jsonb;
