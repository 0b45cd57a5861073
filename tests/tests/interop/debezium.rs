//! A rig whose database has Debezium's outbox too, and the Kafka Connect that reads it.

use anyhow::{Context, Result};
use oncebox_harness::{Debezium, Jvm, Kafka, Postgres};
use tokio::sync::OnceCell;

use crate::rig::Rig;

pub(crate) const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";

/// The servers are shared by the tests.
pub(crate) async fn with_debezium() -> Result<(Rig<'static>, &'static Debezium)> {
    static SHARED: OnceCell<(Postgres, Debezium)> = OnceCell::const_new();
    let start = || async {
        let kafka = Kafka::shared().await?;
        let postgres = Postgres::builder().setting("wal_level", "logical").start();
        tokio::try_join!(postgres, Debezium::start(kafka, Jvm::Frugal, false))
    };
    let (postgres, debezium) = SHARED.get_or_try_init(start).await?;
    let rig = Rig::on_postgres(postgres).await?;
    rig.sql(guide_sql("Debezium's table")?).await?;
    Ok((rig, debezium))
}

/// The block of docs/guides/debezium.md that opens with this comment.
pub(crate) fn guide_sql(comment: &str) -> Result<&'static str> {
    let guide = include_str!("../../../docs/guides/debezium.md");
    let mut blocks = guide
        .split("```")
        .filter_map(|block| block.strip_prefix("sql\n"));
    let block = blocks.find(|sql| sql.trim_start().starts_with(&format!("-- {comment}\n")));
    block.with_context(|| format!("the guide has no SQL for {comment:?}"))
}
