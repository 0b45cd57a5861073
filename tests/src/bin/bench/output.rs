//! The files that a benchmark leaves.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::chart;
use crate::report::{Outcome, Report};

impl Report {
    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        let tables: Vec<_> = self.scenarios.iter().map(Outcome::markdown).collect();
        let markdown = format!("# Benchmark\n\n{}\n\n{}", self.setting, tables.join("\n"));
        for (name, contents) in [
            ("results.json", serde_json::to_string_pretty(self)?),
            ("results.md", markdown),
            ("results.svg", chart::draw(self)),
        ] {
            let path = folder.join(name);
            fs::write(&path, contents)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}
