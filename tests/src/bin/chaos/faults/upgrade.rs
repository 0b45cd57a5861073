//! The upgrade from the last release, while the faults go on.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use oncebox_harness::eventually;
use tokio::time::{sleep, timeout};

use super::Faults;

/// For an attempt on a server that another lane has frozen.
const PATIENCE: Duration = Duration::from_secs(30);

impl Faults<'_> {
    /// Migrates after a quarter of the run, and replaces the processes in any order during the next.
    pub(crate) async fn upgrade(&self, duration: Duration, mut random: Rng) -> Result<()> {
        if !self.system.runs_release() {
            return Ok(());
        }
        sleep(duration / 4).await;
        let migrate = async || {
            let mut client = self.system.database().connect().await?;
            anyhow::Ok(oncebox_migrations::migrate(&mut client, &Default::default()).await?)
        };
        let is_migrated = || async { Ok(matches!(timeout(PATIENCE, migrate()).await, Ok(Ok(_)))) };
        eventually("the schema is migrated", is_migrated).await?;
        self.write("the schema is migrated")?;

        let mut nodes = Vec::from_iter(self.system.nodes());
        random.shuffle(&mut nodes);
        for node in &nodes {
            sleep(duration / 4 / nodes.len() as u32).await;
            node.upgrade()?;
            self.write(&format!("{} is replaced", node.name))?;
        }
        Ok(())
    }
}
