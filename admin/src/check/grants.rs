//! Checks a role against the very statements that `oncebox sql --grants` prints.

use oncebox_core::Schema;
use oncebox_migrations::Access;

use super::report::{CheckReport, Verdict};
use crate::{
    database::Database,
    error::{Error, Result},
};

/// Objects are found in the catalogs, since naming them needs the very rights in question.
const MISSING: &str = "
    with me as (select coalesce($1, current_user::text) as role),
    home as (select oid, nspname from pg_namespace where nspname = $2),
    wanted as (select * from unnest($3, $4, $5) as w (privilege, kind, name))
    select role, array(
        select format('%s on schema %s', privilege, nspname) from wanted, home
        where kind = 'schema' and not has_schema_privilege(role, home.oid, privilege)
        union all
        select format('%s on %s', privilege, relname) from wanted, home, pg_class c
        where relnamespace = home.oid and relkind in ('r', 'v') and (kind = 'all' or kind = 'table' and relname = name)
            and not has_table_privilege(role, c.oid, privilege)
        union all
        select distinct format('%s on %s()', privilege, proname) from wanted, home, pg_proc p
        where kind = 'function' and pronamespace = home.oid and proname = name
            and not has_function_privilege(role, p.oid, privilege))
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
    let script = oncebox_migrations::grants(&Schema::default(), job, "role")?;
    let (privileges, kinds, names): (Vec<_>, Vec<_>, Vec<_>) = parse(&script)
        .ok_or_else(|| Error::invalid("cannot read our own grants"))?
        .into_iter()
        .collect();
    let row = database
        .query_one(
            MISSING,
            &[&role, &database.schema.name(), &privileges, &kinds, &names],
        )
        .await?;
    Ok((row.get(0)?, row.get(1)?))
}

/// Each privilege that a script grants, with the kind and bare name of its object.
fn parse(script: &str) -> Option<Vec<(String, &'static str, String)>> {
    let code = script.lines().filter(|line| !line.starts_with("--"));
    let code = code
        .flat_map(str::split_whitespace)
        .collect::<Vec<_>>()
        .join(" ");
    let mut wanted = Vec::new();
    for statement in code.split_terminator(';') {
        let (privileges, objects) = statement
            .trim()
            .strip_prefix("grant ")?
            .split_once(" on ")?;
        let kind = ["schema", "function", "all"]
            .into_iter()
            .find(|kind| objects.starts_with(kind))
            .unwrap_or("table");
        // Every name follows a dot. A whole schema has none.
        let mut names: Vec<_> = objects
            .split('.')
            .skip(1)
            .filter_map(|rest| rest.split([',', '(', ' ']).next())
            .collect();
        if names.is_empty() {
            names.push("");
        }
        for privilege in privileges.split(", ") {
            wanted.extend(
                names
                    .iter()
                    .map(|name| (privilege.to_owned(), kind, (*name).to_owned())),
            );
        }
    }
    Some(wanted)
}
