//! Puts a shared transaction back as it was before each of its messages.
//!
//! Postgres cannot list settings such as `app.tenant`, so only `reset all` is sure to end one that a
//! handler has set. That also ends the session's own settings and our limits, so those are set again.

use super::{handle::SessionStore, runner::Runner};
use crate::{error::Error, transaction::Tx};

/// The SQLSTATE with which the script refuses to go on.
pub(crate) const TEMPORARY_ROWS: &str = "OB010";

/// The custom settings that the database's policies, functions, views and defaults read.
const CUSTOM_NAMES: &str = "
    select array(
        select distinct (regexp_matches(code, 'current_setting\"?[(] *''([^'']+[.][^'']+)''', 'gi'))[1] from (
            select concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) from pg_catalog.pg_policy
            union all select case prosrc when '' then pg_get_functiondef(oid) else prosrc end from pg_catalog.pg_proc
            union all select definition from pg_catalog.pg_views where schemaname !~ '^(pg_|information_schema$)'
            union all select pg_get_expr(adbin, adrelid) from pg_catalog.pg_attrdef
        ) as texts (code) where code ilike '%current_setting%')";

const SESSION: &str = "
    select concat(string_agg(format('select pg_catalog.set_config(%L, %L, false);', name, current_setting(name)), ''))
    from (
        select name from pg_catalog.pg_settings where source = 'session' and name not like 'transaction%'
        union all select name from unnest($1) as name where current_setting(name, true) <> ''
    ) as own";

/// Our limits and the role, and then the constraints that a transaction begins with deferred.
const LOCAL: &str = "
    select concat(string_agg(format('set local %s = %L;', name, current_setting(name)), '' order by place), (
        select 'set constraints ' || string_agg(distinct format('%s.%I', connamespace::regnamespace, conname), ', ') || ' deferred;'
        from pg_catalog.pg_constraint
        where condeferred and has_schema_privilege(connamespace, 'usage') and not pg_is_other_temp_schema(connamespace)))
    from unnest(array['session_authorization', 'role', 'statement_timeout', 'lock_timeout',
        'idle_in_transaction_session_timeout', 'synchronous_commit']) with ordinality as ours (name, place)";

/// Deferred checks and triggers run first, while their own message's settings still apply.
const RESET: &str = "set constraints all immediate; reset all;";

const REFUSE_TEMPORARY_ROWS: &str =
    "select {schema}.inbox_refuse_temporary_rows() where pg_catalog.pg_my_temp_schema() <> 0";

pub(crate) async fn custom_names(store: &SessionStore) -> Result<Vec<String>, Error> {
    store.value(CUSTOM_NAMES, &[]).await
}

/// The statements that give the session its settings back. Call it before our limits hide some of them.
pub(crate) async fn session_settings(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    custom_names: &[String],
) -> Result<String, Error> {
    let rows = store.query(tx, SESSION, &[&custom_names]).await?;
    Ok(rows[0].get(0)?)
}

/// The script to run between two messages. Call it after the claim, which sets the last limits.
pub(crate) async fn reset_script(
    store: &SessionStore,
    tx: &mut Tx<'_>,
    session: &str,
) -> Result<String, Error> {
    let local: String = store.query(tx, LOCAL, &[]).await?.remove(0).get(0)?;
    let refuse = store.config.schema.render(REFUSE_TEMPORARY_ROWS);
    Ok([RESET, session, &local, &refuse].concat())
}
