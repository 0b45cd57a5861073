//! A Postgres role for each process, so that the server can tell whose backends it has.
//!
//! The tellers, the faults and the checker use the superuser, which stays at `read committed`.

use anyhow::Result;
use clap::ValueEnum;
use oncebox_harness::Database;
use oncebox_migrations::{Access, Schema, grants};
use tokio_postgres::Client;

use crate::plan::{Plan, Role};
use crate::release::Release;

/// The role that sends parcels, changes their price and sets timers.
pub(crate) const SENDERS: &str = "senders";
/// The role of the consumers of feeds.
pub(crate) const CLERK: &str = "clerk";
/// The role that asks for reruns, retries and discards.
pub(crate) const OPERATOR: &str = "reprocessor";
/// Nothing checks it, but PgBouncer's list of users needs one.
pub(crate) const PASSWORD: &str = "chaos";

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(crate) enum Isolation {
    #[default]
    Serializable,
    ReadCommitted,
}

pub(crate) fn log_in(database: &Database, role: &str) -> Database {
    database.as_user(role, PASSWORD)
}

/// Of oncebox's tables, each role gets no more than the printed grants for its jobs.
pub(crate) async fn create(
    client: &Client,
    nodes: &[Plan],
    isolation: Isolation,
    release: Option<Release<'_>>,
) -> Result<()> {
    let level = match isolation {
        Isolation::Serializable => "serializable",
        Isolation::ReadCommitted => "read committed",
    };
    let nodes = nodes.iter().map(|node| match node.role {
        Role::Relay => (node.name, &[Access::Relay][..]),
        _ => (node.name, &[Access::Inbox, Access::Outbox][..]),
    });
    let others = [
        (SENDERS, &[Access::Outbox][..]),
        (CLERK, &[Access::Inbox, Access::Outbox]),
        (OPERATOR, &[Access::Operator]),
    ];
    for (role, jobs) in nodes.chain(others) {
        let mut sql = format!(
            r#"create role "{role}" login;
               alter role "{role}" set default_transaction_isolation = '{level}';
               grant all on all tables in schema public to "{role}";
               grant all on all sequences in schema public to "{role}";"#
        );
        for &job in jobs {
            sql += &match release {
                Some(release) => release.grants(job, role)?,
                None => grants(&Schema::default(), job, role)?,
            };
        }
        client.batch_execute(&sql).await?;
    }
    Ok(())
}
