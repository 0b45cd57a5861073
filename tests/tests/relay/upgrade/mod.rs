//! A database of each earlier schema is migrated while its application runs.
//!
//! The SQL files here are the released programs' own work: see `tests/tests/released/dump.rs`.

mod contents;
mod load;
mod locks;
mod same_schema;

use anyhow::Result;
use oncebox_harness::Database;

use crate::rig::Rig;

/// For each earlier schema, a dump with every table filled, and the grants that its release printed.
const DUMPS: [(&str, &str); 2] = [
    (include_str!("schema-1.sql"), include_str!("grants-1.sql")),
    (include_str!("schema-2.sql"), include_str!("grants-2.sql")),
];

/// A dump, loaded, with a role for each job that has only that release's grants.
struct Released {
    /// For the owner of the schema.
    rig: Rig<'static>,
    /// The consumer's and the relay's name, and the start of each topic's.
    name: String,
}

impl Released {
    async fn load(version: usize) -> Result<Self> {
        let (dump, grants) = DUMPS[version - 1];
        let rig = Rig::unmigrated().await?;
        let name = rig.kafka.topic_name();
        let dump = dump.replace("name-of-this-run", &name);
        // As on a hardened server, so that a missing grant shows.
        rig.sql("alter default privileges revoke execute on functions from public")
            .await?;
        // On a connection of its own, since it changes settings. One request is parsed as a whole.
        let loader = rig.database.connect().await?;
        for sql in ["set standard_conforming_strings = on", &dump] {
            loader.batch_execute(sql).await?;
        }
        for job in ["outbox", "inbox", "relay", "operator"] {
            let create = format!("create role \"{name}_{job}\" login password 'p'");
            rig.sql(&create).await?;
        }
        rig.sql(&grants.replace("\"oncebox_", &format!("\"{name}_")))
            .await?;
        rig.sql(&format!(
            "create role \"{name}_service\" login password 'p' in role \"{name}_inbox\", \"{name}_outbox\";
             grant all on effects, mended, tries to \"{name}_service\";
             -- Whatever this machine's clock says, the dump's leader is gone.
             update oncebox.relay_lease set expires_at = now()"
        ))
        .await?;
        Ok(Self { rig, name })
    }

    fn login(&self, job: &str) -> Database {
        let role = format!("{}_{job}", self.name);
        self.rig.database.as_user(&role, "p")
    }

    async fn rig_of(&self, job: &str) -> Result<Rig<'static>> {
        self.rig.at(self.login(job)).await
    }

    fn topic(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.name)
    }
}
