-- Which releases can use this schema, and what is kept only for the oldest of them.

-- A release can use this schema if its own version lies between these two.
-- A view, so that it outlives a schema-only dump or a test suite that truncates every table.
create view {schema}.schema_version as select 3 as version, 2 as oldest_compatible;

-- Consumers of schema 2 reach their gaps and offsets through these views, which are empty unless the
-- role may write offsets. They are never replaced, since that would lock them.
do $$ begin
    if to_regclass('{schema}.inbox_own_gaps') is null then
        create view {schema}.inbox_own_gaps as
            select * from {schema}.inbox_gaps where has_table_privilege('{schema}.inbox_offsets'::regclass, 'insert')
            with check option;
        create view {schema}.inbox_own_offsets as
            select consumer, topic, partition from {schema}.inbox_offsets
            where has_table_privilege('{schema}.inbox_offsets'::regclass, 'insert');
        grant select, insert, update, delete on {schema}.inbox_own_gaps to public;
        grant select, delete on {schema}.inbox_own_offsets to public;
    end if;
end $$;
