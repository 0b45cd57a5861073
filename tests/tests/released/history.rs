//! Each release's `migrate` accepts the history that the other has written, under any schema name.

use anyhow::Result;

use crate::{
    Release::{New, Old},
    World,
};

#[tokio::test]
async fn either_release_accepts_what_the_other_has_installed() -> Result<()> {
    let world = World::new().await?;
    for schema in ["oncebox", "My-Box"] {
        let oncebox = async |release, command: &str| {
            let arguments = format!("{command} --schema {schema}");
            world.oncebox(release, &arguments).await
        };
        for (installer, outcome) in [(Old, "to version 3"), (New, "up to date")] {
            let install = oncebox(installer, "sql").await?;
            let drop = format!("drop schema if exists \"{schema}\" cascade");
            world.sql(&format!("{drop}; {install}")).await?;
            assert!(oncebox(New, "migrate").await?.contains(outcome));
            assert!(oncebox(Old, "migrate").await?.contains("up to date"));
            oncebox(Old, "check --access outbox,inbox,operator").await?;
        }
    }
    Ok(())
}
