//! `oncebox migrate` and `oncebox sql`.

use anyhow::Result;
use clap::ValueEnum;
use oncebox_core::Schema;
use oncebox_migrations::Access;

use super::{connection::DatabaseArgs, output::print};

const EXAMPLES: &str = "\
Examples:
  oncebox sql > migrations/V7__oncebox.sql
  oncebox sql | psql -1 -v ON_ERROR_STOP=1 \"$DATABASE_URL\"
  oncebox sql --grants --access outbox,inbox --role shop_service";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct SqlArgs {
    /// The schema version that the database has now
    #[arg(long, default_value_t = 0, value_name = "N", conflicts_with = "grants")]
    from: u32,
    /// Print least-privilege grants instead
    #[arg(long)]
    grants: bool,
    /// The jobs to grant [default: all]
    #[arg(long, requires = "grants", value_delimiter = ',', value_name = "JOB")]
    access: Vec<Job>,
    /// The role to grant them to [default: oncebox_JOB]
    #[arg(long, requires = "grants")]
    role: Option<String>,
}

/// What a database role does.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Job {
    /// Stage events
    Outbox,
    /// Process messages
    Inbox,
    /// Run the relay
    Relay,
    /// Inspect and repair with this command
    Operator,
}

impl Job {
    pub(super) fn access(self) -> Access {
        match self {
            Self::Outbox => Access::Outbox,
            Self::Inbox => Access::Inbox,
            Self::Relay => Access::Relay,
            Self::Operator => Access::Operator,
        }
    }

    fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }
}

/// Returns what it did.
pub(super) async fn migrate(database: &DatabaseArgs) -> Result<String> {
    let schema = &database.schema;
    Ok(match database.admin()?.migrate().await?.last() {
        Some(version) => format!("Migrated schema \"{schema}\" to version {version}."),
        None => format!("Schema \"{schema}\" is up to date."),
    })
}

pub(super) fn print_sql(args: &SqlArgs, schema: &Schema) -> Result<()> {
    if !args.grants {
        return print(oncebox_migrations::sql(schema, args.from)?);
    }
    let jobs = if args.access.is_empty() {
        Job::value_variants()
    } else {
        &args.access
    };
    let mut script = String::new();
    for job in jobs {
        let role = args
            .role
            .clone()
            .unwrap_or_else(|| format!("oncebox_{}", job.name()));
        script += &format!(
            "-- {}\n{}\n",
            job.name(),
            oncebox_migrations::grants(schema, job.access(), &role)?
        );
    }
    print(script)
}
