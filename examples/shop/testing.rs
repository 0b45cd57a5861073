//! What each of the shop's tests starts from.

use oncebox_harness::Postgres;
use oncebox_testkit::Kit;

/// A hostile kit with these tables. In your own project, `Kit::start()` finds the server.
pub(crate) async fn kit(tables: &str) -> anyhow::Result<Kit> {
    let server = Postgres::shared().await?.database().await?;
    let kit = Kit::start_on(&server.url()).await?.hostile(1);
    kit.execute(tables).await?;
    Ok(kit)
}
