//! Least-privilege grants, from the list in `rights.rs`.

use oncebox_core::Schema;

use crate::{
    Error,
    rights::{CLOCK, EVERY_JOB, INBOX, INBOX_UPKEEP, OPERATOR, OUTBOX, READING, RELAY, Right},
};

/// A job that a database role can be allowed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Stage events.
    Outbox,
    /// Process messages, and prune their ids.
    Inbox,
    /// Run the relay.
    Relay,
    /// Inspect and repair: `status`, `failed`, `pause`, `resume`, `replay` and `audit`.
    Operator,
}

type Rights = &'static [&'static [Right]];

impl Access {
    fn rights(self) -> Rights {
        match self {
            Self::Outbox => &[EVERY_JOB, OUTBOX],
            Self::Inbox => &[EVERY_JOB, INBOX, INBOX_UPKEEP, CLOCK],
            Self::Relay => &[EVERY_JOB, RELAY, CLOCK],
            Self::Operator => &[EVERY_JOB, READING, OPERATOR, INBOX_UPKEEP, CLOCK],
        }
    }
}

/// SQL that gives `role` what it needs for one job, and no more.
///
/// # Errors
/// If `role` cannot be the name of a Postgres role.
pub fn grants(schema: &Schema, access: Access, role: &str) -> Result<String, Error> {
    if !(1..=63).contains(&role.len()) || role.contains(char::is_control) {
        return Err(Error::new(format!(
            "{role:?} cannot name a role: use 1 to 63 bytes, without control characters"
        )));
    }
    let role = format!("\"{}\"", role.replace('"', "\"\""));
    let script = "grant usage on schema {schema} to {role};\n".to_owned();
    let script = script + &statements(access.rights(), 0);
    Ok(schema.render(&script).replace("{role}", &role))
}

/// What [`grants`] gives within the schema: each privilege, with the bare name of its table or function.
#[doc(hidden)]
pub fn privileges(access: Access) -> Vec<(&'static str, &'static str)> {
    let mut all = Vec::new();
    for right in access.rights().iter().copied().flatten() {
        let (privileges, names) = match *right {
            Right::Tables(_, privileges, names) => (privileges, names),
            Right::Functions(names) => ("execute", names),
        };
        for name in names.split_whitespace() {
            let name = name.split_once('(').map_or(name, |(name, _)| name);
            all.extend(privileges.split(", ").map(|privilege| (privilege, name)));
        }
    }
    all
}

/// SQL for an upgrade from version `from`, which gives each job's new rights to the roles that do the job.
pub(crate) fn pass_on(from: u32) -> String {
    // A role does a job if it has this privilege on this table. The outbox comes first, since an upgrade
    // from schema 1 lets the relay insert there. The last three are for roles that only prune or look.
    let jobs: [(_, _, Rights); 7] = [
        ("INSERT", "outbox", Access::Outbox.rights()),
        ("INSERT", "inbox", Access::Inbox.rights()),
        ("INSERT", "relay_batch", Access::Relay.rights()),
        ("INSERT", "outbox_discarded", Access::Operator.rights()),
        ("DELETE", "inbox", &[EVERY_JOB, INBOX_UPKEEP, CLOCK]),
        ("DELETE", "outbox_published", &[EVERY_JOB, CLOCK]),
        ("SELECT", "outbox_discarded", &[EVERY_JOB, READING]),
    ];
    let block = |(privilege, table, rights)| {
        format!(
            "
do $$ declare holder text; begin
    for holder in
        select case acl.grantee when 0 then 'public' else acl.grantee::regrole::text end
        from pg_class c, aclexplode(c.relacl) acl
        where c.oid = '{{schema}}.{table}'::regclass and acl.privilege_type = '{privilege}' and acl.grantee <> c.relowner
    loop
        execute format('\n{}', holder);
    end loop;
end $$;
",
            statements(rights, from).replace("{role}", "%1$s")
        )
    };
    let heading = "-- Gives each job's new rights to the roles that have its old ones.\n";
    heading.to_owned() + &jobs.map(block).concat()
}

/// Grants the rights on tables that came after version `from`, so that what a user has revoked stays
/// so. It grants every function, since an upgrade may have dropped any and made it anew.
fn statements(rights: Rights, from: u32) -> String {
    let statement = |right: &Right| {
        let (what, names) = match *right {
            Right::Tables(since, ..) if since <= from => return None,
            Right::Tables(_, privileges, names) => (format!("{privileges} on"), names),
            Right::Functions(names) => ("execute on function".into(), names),
        };
        let names = Vec::from_iter(names.split_whitespace()).join(",\n    {schema}.");
        Some(format!("grant {what} {{schema}}.{names} to {{role}};\n"))
    };
    let rights = rights.iter().copied().flatten();
    rights.filter_map(statement).collect()
}
