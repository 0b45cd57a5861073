//! The gaps that the `oncebox` command shows.

use anyhow::{Context, Result, ensure};
use oncebox_harness::{eventually, run};
use serde_json::Value;

use super::Db;

impl Db {
    pub(crate) async fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(
            &run(self.cli(&["status", "--json"])).await?,
        )?)
    }

    /// Those in `status`, each as `PARTITION CAUSE FIRST..END`, sorted.
    pub(crate) async fn gaps(&self) -> Result<Vec<String>> {
        let status = self.status().await?;
        let describe = |gap: &Value| {
            let (cause, end) = (gap["cause"].as_str(), gap["end_offset"].as_i64());
            let end = end.map(|end| end.to_string()).unwrap_or_default();
            format!(
                "{} {} {}..{end}",
                gap["partition"],
                cause.unwrap_or_default(),
                gap["first_offset"]
            )
        };
        let gaps = status["gaps"].as_array().context("status has no gaps")?;
        let mut gaps: Vec<_> = gaps.iter().map(describe).collect();
        gaps.sort();
        Ok(gaps)
    }

    pub(crate) async fn wait_for_gaps(&self, expected: &[&str]) -> Result<()> {
        self.wait_for(expected.len() as i64, "oncebox.inbox_gaps")
            .await?;
        eventually(&format!("status shows {expected:?}"), || async {
            let gaps = self.gaps().await?;
            ensure!(gaps == expected, "it shows {gaps:?}");
            Ok(true)
        })
        .await
    }
}
