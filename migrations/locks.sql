-- Takes every table lock that an upgrade needs, without holding up the application.
--
-- Whoever waits for a table's lock makes all later writers wait too. So each attempt is short, and
-- the next begins only when the transactions that were in its way have ended.
do $$
declare
    -- An older schema lacks some of them. From Postgres 18 on, a grant locks its table too.
    tables regclass[] := array(select to_regclass(name) from unnest(array[
        '{schema}.inbox', '{schema}.inbox_set_aside', '{schema}.inbox_discarded', '{schema}.inbox_offsets',
        '{schema}.inbox_rerun', '{schema}.outbox_timer', '{schema}.outbox_published', '{schema}.relay_batch',
        '{schema}.relay_lease', '{schema}.inbox_instance',
        '{schema}.inbox_attempts', '{schema}.inbox_gaps', '{schema}.operator_history', '{schema}.schema_version'])
        as name where to_regclass(name) is not null);
    give_up_after constant interval := '60 s';
    longest_wait_ms constant integer := 2000;
    -- A writer that has waited for `deadlock_timeout` is aborted if we wait for it in turn.
    safe_ms constant integer := date_part('epoch', current_setting('deadlock_timeout')::interval) * 1000 / 2;
    lock_timeout_before constant text := current_setting('lock_timeout');
    began constant timestamptz := clock_timestamp();
    wait_ms integer := 100;
    attempt_began timestamptz;
    wanted regclass;
    in_the_way text[];
    backends text;
begin
    -- No writer waits behind this mode, and a long wait for it makes autovacuum give way.
    perform set_config('lock_timeout', (date_part('epoch', give_up_after) * 1000)::integer::text, true);
    execute format('lock table %s in share update exclusive mode', array_to_string(tables, ', '));
    loop
        attempt_began := clock_timestamp();
        begin
            foreach wanted in array tables loop
                perform set_config('lock_timeout', case when wanted = tables[1] then wait_ms else greatest(1, least(
                    wait_ms, safe_ms - date_part('epoch', clock_timestamp() - attempt_began) * 1000))::integer
                end::text, true);
                execute format('lock table %s in access exclusive mode', wanted);
            end loop;
            exit;
        exception when lock_not_available or deadlock_detected then
            -- This has released the attempt's locks. Only the first table can have a long wait.
            tables := wanted || array_remove(tables, wanted);
        end;

        in_the_way := null;
        loop
            select array_agg(virtualtransaction), string_agg(distinct coalesce('backend ' || pid, 'a prepared transaction'), ', ')
            into in_the_way, backends from pg_locks
            where relation = wanted and granted and pid is distinct from pg_backend_pid()
                and database = (select oid from pg_database where datname = current_database())
                and (in_the_way is null or virtualtransaction = any (in_the_way));
            if clock_timestamp() > began + give_up_after then
                raise lock_not_available using message = format(
                    '%s has been in use for a minute without a break, last by %s', wanted, coalesce(backends, 'short transactions'));
            end if;
            -- The writers catch up meanwhile.
            perform pg_sleep(wait_ms / 1000.0);
            exit when in_the_way is null;
        end loop;
        -- Transactions that always overlap take a wait as long as one of them.
        wait_ms := least(wait_ms * 2, longest_wait_ms);
    end loop;
    perform set_config('lock_timeout', lock_timeout_before, true);
end $$;
