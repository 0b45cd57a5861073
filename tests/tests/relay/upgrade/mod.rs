//! A database of release 1 is migrated while its application runs.
//!
//! The two SQL files here are the released programs' own work: see `tests/tests/released/dump.rs`.

mod contents;
mod load;
mod locks;

use anyhow::{Context, Result};
use oncebox_harness::Database;

use crate::rig::Rig;

/// The dump, loaded, with a role for each job that has only the grants of release 1.
struct Release1 {
    /// For the owner of the schema.
    rig: Rig<'static>,
    /// The consumer's and the relay's name, and the start of each topic's.
    name: String,
}

impl Release1 {
    async fn load() -> Result<Self> {
        let rig = Rig::unmigrated().await?;
        let name = rig.kafka.topic_name();
        let dump = include_str!("schema-1.sql").replace("name-of-this-run", &name);
        // As on a hardened server, so that a missing grant shows.
        rig.sql("alter default privileges revoke execute on functions from public")
            .await?;
        // On a connection of its own, since it changes settings.
        rig.database.connect().await?.batch_execute(&dump).await?;
        for job in ["outbox", "inbox", "relay", "operator"] {
            let create = format!("create role \"{name}_{job}\" login password 'p'");
            rig.sql(&create).await?;
        }
        rig.sql(&include_str!("grants-1.sql").replace("\"oncebox_", &format!("\"{name}_")))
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

    /// Takes it to schema 2, and fills the tables which that has added.
    async fn with_schema_2(self) -> Result<Self> {
        let (from_1, rig) = (self.rig.oncebox("sql --from 1").await?, &self.rig);
        let end = from_1.find("values (2, 'release_2'").context("no step 2")?;
        let end = end + from_1[end..].find(";\n").context("no end of step 2")?;
        rig.sql(&from_1[..end]).await?;
        rig.sql(&include_str!("fill-2.sql").replace("name-of-this-run", &self.name))
            .await?;
        Ok(self)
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
