//! Checks that no policy hides rows of our tables from a role that uses them.

use oncebox_core::Row;
use oncebox_inbox::store::Runner;

use super::report::{CheckReport, Verdict};
use crate::{database::Database, error::Result};

/// The owner often runs the check, and policies pass the owner by. So it looks at the other logins too.
const HIDDEN: &str = "
    select rolname = coalesce($1, current_user::text), quote_ident(rolname), string_agg(secured::text, ', ' order by secured::text)
    from unnest({schema}.row_secured_tables()) as secured, pg_roles
    where (rolcanlogin or rolname = coalesce($1, current_user::text)) and {schema}.row_security_hides(secured, rolname)
    group by rolname order by 1 desc, 2 limit 10";

pub(super) async fn check(database: &Database, role: Option<&str>, report: &mut CheckReport) {
    const NAME: &str = "row security";
    let read = |row: &Row| Ok((row.get(0)?, row.get(1)?, row.get(2)?));
    let rows = database.rows(HIDDEN, &[&role]).await;
    let rows: Result<Vec<(bool, String, String)>> =
        rows.and_then(|rows| rows.iter().map(read).collect());
    let Some(rows) = report.require(NAME, rows) else {
        return;
    };
    if rows.is_empty() {
        report.add(Verdict::Ok, NAME, "no policy hides a row");
    }
    for (fails, role, tables) in rows {
        report.add(
            if fails { Verdict::Fail } else { Verdict::Warn },
            NAME,
            format_args!(
                "row-level security can hide rows of {tables} from the role {role}, so oncebox does no work \
                 as that role: for each table, run `alter table TABLE disable row level security`, or \
                 `create policy oncebox on TABLE to {role} using (true)` with no restrictive policy beside it"
            ),
        );
    }
}
