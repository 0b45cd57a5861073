//! Counting what clients hold on a server.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Database;

impl Database {
    /// The most backends that this login has in this database at one time, over `period`.
    /// `observer` is another login's view of the same server.
    pub async fn most_backends(&self, observer: &Database, period: Duration) -> Result<i64> {
        let count = "select count(*) from pg_stat_activity where datname = $1 and usename = $2";
        let (client, config) = (observer.connect().await?, self.config());
        let (started, mut most) = (Instant::now(), 0);
        while started.elapsed() < period {
            let row = client
                .query_one(count, &[&self.name(), &config.get_user()])
                .await?;
            most = most.max(row.try_get(0)?);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(most)
    }

    /// The same database under a new superuser, whose backends and settings are its own.
    pub async fn with_own_role(&self) -> Result<Self> {
        let role = crate::unique_name("role");
        let create = format!("create role \"{role}\" superuser login password 'made-up'");
        self.connect().await?.batch_execute(&create).await?;
        Ok(self.as_user(&role, "made-up"))
    }
}
