//! What one process of a fleet takes, however many of its outboxes have a backlog.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_connect::kafka::FleetTopic;
use oncebox_harness::unique_name;

use super::{List, Tenant, entry};
use crate::rig::bulk;

#[tokio::test]
async fn ten_backlogs_take_the_memory_of_one_and_two_connections_each_at_most() -> Result<()> {
    let (tenants, application) = (Tenant::several(10).await?, unique_name("member"));
    // Stored compressed, so that the test writes little. Each backlog is three full batches.
    let payload = "(select repeat('x', 400000)::bytea)";
    for Tenant { rig, topic, .. } in &tenants {
        rig.sql(&bulk(topic, "null", payload, 60)).await?;
    }
    let list = List::of(tenants.iter().map(|Tenant { rig, name, .. }| {
        let url = rig.database.url();
        entry(name, &format!("{url}?application_name={application}"))
    }))?;
    let rig = &tenants[0].rig;
    let member = list.member(rig, "--backlogs 1")?;
    let drained = tenants
        .iter()
        .map(|tenant| tenant.rig.until("not exists (select from oncebox.outbox)"));
    try_join_all(drained).await?;
    let data = member.peak_rss()? - member.code_rss()?;
    // Two full batches for each outbox would be 160 MB, before the producers copy them.
    assert!(data < 130_000_000, "its data reached {data} bytes");
    let connections = format!("from pg_stat_activity where application_name = '{application}'");
    let most =
        format!("select max(count) from (select count(*) {connections} group by datname) each");
    assert!(rig.value::<i64>(&most).await? <= 2);

    let partitions = rig
        .kafka
        .leaders(FleetTopic::new(&list.fleet).as_str())
        .await?;
    let used = BTreeSet::from_iter((0..640).map(|n| FleetTopic::partition_of(&n.to_string())));
    assert!(partitions.len() == 64 && used.into_iter().eq(0..64));
    Ok(())
}
