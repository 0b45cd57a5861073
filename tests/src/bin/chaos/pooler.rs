//! The PgBouncer through which some of the nodes reach Postgres.

use anyhow::Result;
use oncebox_harness::{Database, PgBouncer, Proxy};

use crate::logins;

pub(crate) struct Pooler {
    pub(crate) pgbouncer: PgBouncer,
    pub(crate) to_postgres: Proxy,
}

impl Pooler {
    pub(crate) async fn start(
        database: &Database,
        roles: impl Iterator<Item = &'static str>,
    ) -> Result<Self> {
        let to_postgres = Proxy::to(database.port())?;
        let builder = PgBouncer::builder(&database.via(to_postgres.port()))
            // So large that it is never the pooler which keeps a node within its limit.
            .setting("default_pool_size", "60");
        let builder = roles.fold(builder, |all, role| all.user(role, logins::PASSWORD));
        Ok(Self {
            pgbouncer: builder.start().await?,
            to_postgres,
        })
    }
}
