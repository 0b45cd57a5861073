create or replace view {schema}.schema_version as select 3 as version, 1 as oldest_compatible;

-- Gives a new right to every role that has `old_right` on `old_table`, so that an upgrade needs no
-- new grants. Dropped at the end of this file.
create function {schema}.grant_like(new_right text, old_table regclass, old_right text) returns void
language plpgsql as $$
declare
    role_name text;
begin
    for role_name in
        select case when acl.grantee = 0 then 'public' else acl.grantee::regrole::text end
        from pg_class c, aclexplode(c.relacl) acl
        where c.oid = old_table and acl.privilege_type = upper(old_right) and acl.grantee <> c.relowner
    loop
        execute format('grant %s to %s', new_right, role_name);
    end loop;
end $$;

