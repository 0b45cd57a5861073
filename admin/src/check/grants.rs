//! Checks a role against the list from which `oncebox sql --grants` prints.

use oncebox_inbox::store::Runner;
use oncebox_migrations::Access;

use super::report::{CheckReport, Verdict};
use crate::{database::Database, error::Result};

/// Objects are found in the catalogs, since naming them needs the very rights in question.
const MISSING: &str = "
    with me as (select coalesce($1, current_user::text) as role),
    home as (select oid, nspname from pg_namespace where nspname = $2),
    wanted as (select * from unnest($3, $4) as w (privilege, name))
    select role, array(
        select format('usage on schema %s', nspname) from home where not has_schema_privilege(role, home.oid, 'usage')
        union all
        (select distinct format('%s on %s', privilege, relname) from wanted, home, pg_class c
        where relnamespace = home.oid and relname = name
            and case when privilege <> 'execute' then not has_table_privilege(role, c.oid, privilege) end order by 1)
        union all
        (select distinct format('execute on %s()', proname) from wanted, home, pg_proc p
        where privilege = 'execute' and pronamespace = home.oid and proname = name
            and not has_function_privilege(role, p.oid, 'execute') order by 1))
    from me";

pub(super) async fn check(
    database: &Database,
    job: Access,
    role: Option<&str>,
    report: &mut CheckReport,
) {
    let Some((role, missing)) = report.require("grants", missing(database, job, role).await) else {
        return;
    };
    // As `--access` spells it.
    let job = format!("{job:?}").to_lowercase();
    if missing.is_empty() {
        return report.add(
            Verdict::Ok,
            "grants",
            format_args!("role {role} has what the {job} needs"),
        );
    }
    let command = database
        .schema
        .command(&format!("sql --grants --access {job} --role {role}"));
    report.add(
        Verdict::Fail,
        "grants",
        format_args!(
            "role {role} lacks {}: as the schema's owner, run what `{command}` prints",
            missing.join(", ")
        ),
    );
}

async fn missing(
    database: &Database,
    job: Access,
    role: Option<&str>,
) -> Result<(String, Vec<String>)> {
    let wanted = oncebox_migrations::privileges(job);
    let (privileges, names): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
    let schema = database.schema.name();
    let row = database
        .row(MISSING, &[&role, &schema, &privileges, &names])
        .await?;
    Ok((row.get(0)?, row.get(1)?))
}
