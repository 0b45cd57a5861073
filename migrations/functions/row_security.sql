-- Row-level security hides rows without an error, and a write then passes over them.

-- Whether policies may keep a role from a row of `of_table`, in a command that it is
-- granted. Only a policy that is plainly `true` is known to let every row through.
create function {schema}.row_security_hides(of_table regclass, of_role name default current_user) returns boolean
language sql stable set jit = off as $$
    select exists (
        select from pg_class c, pg_roles
        where c.oid = of_table and rolname = of_role and relrowsecurity and not (rolsuper or rolbypassrls)
            and (relforcerowsecurity or not pg_has_role(of_role, relowner, 'usage'))
    ) and exists (
        select from (values ('r', 'select'), ('a', 'insert'), ('w', 'update'), ('d', 'delete')) command (letter, privilege)
        where has_table_privilege(of_role, of_table, privilege) and not (
            select coalesce(bool_or(is_open) filter (where polpermissive), false)
                and coalesce(bool_and(is_open is not false) filter (where not polpermissive), true)
            from pg_policy, pg_get_expr(polqual, polrelid) reads, coalesce(pg_get_expr(polwithcheck, polrelid), reads) writes,
                coalesce((letter = 'a' or reads = 'true') and (letter in ('r', 'd') or writes = 'true')) is_open
            where polrelid = of_table and polcmd::text in ('*', letter)
                and exists (select from unnest(polroles) r where case r when 0 then true else pg_has_role(of_role, r, 'usage') end)))
$$;

-- Fails if row-level security may hide rows of these tables. Call it after the statement that used
-- them: its locks then keep the policies as they were, and the error undoes its work.
create function {schema}.require_all_rows(variadic tables regclass[]) returns boolean
language plpgsql as $$
declare
    one regclass;
begin
    foreach one in array tables loop
        continue when not row_security_active(one);
        if {schema}.row_security_hides(one) then
            raise object_not_in_prerequisite_state using message = format(
                'row-level security can hide rows of %1$s from the role %2$I: run `alter table %1$s disable row level '
                'security`, or `create policy oncebox on %1$s to %2$I using (true)` with no restrictive policy beside it',
                one, current_user);
        end if;
    end loop;
    return true;
end $$;

-- Our tables that have row-level security on. The schema may hold an application's tables too.
create function {schema}.row_secured_tables() returns regclass[] language sql stable set jit = off as $$
    select array(
        select oid::regclass from pg_class
        where relnamespace = '{schema}'::regnamespace and relrowsecurity
            and (relname ~ '^outbox' or relname ~ '^inbox' or relname ~ '^relay_' or relname ~ '^clock_'
                or relname = 'operator_history')
            and relowner = (select relowner from pg_class where oid = '{schema}.outbox'::regclass))
$$;
