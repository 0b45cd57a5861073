-- What a consumer has seen of each partition's log.
alter table {schema}.inbox_offsets add column landmarks jsonb;
-- Changes with each restart, failover and restore, after which recent commits may be gone. A restore
-- into a running server gives the table a new file.
create or replace function {schema}.inbox_server() returns bigint language sql stable as $$
    select hashtextextended(pg_relation_filepath('{schema}.inbox_offsets'), (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint)
$$;

