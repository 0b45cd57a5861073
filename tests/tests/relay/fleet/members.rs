//! Processes that join, leave, die, or have an older list.

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Postgres, Process, eventually};

use super::{List, Tenant};
use crate::rig::Rig;

async fn all_carry(tenants: &[Tenant], first: i32, end: i32) -> Result<()> {
    try_join_all(tenants.iter().map(|tenant| tenant.carry(first, end)))
        .await
        .map(drop)
}

async fn count_led(tenants: &[Tenant], by: &Process) -> Result<usize> {
    let led = try_join_all(tenants.iter().map(|tenant| tenant.is_led_by(by))).await?;
    Ok(led.into_iter().filter(|is_led| *is_led).count())
}

async fn until_shared(tenants: &[Tenant], first: &Process, second: &Process) -> Result<()> {
    let is_shared = || async {
        let (kept, moved) = (
            count_led(tenants, first).await?,
            count_led(tenants, second).await?,
        );
        Ok(kept > 0 && moved > 0 && kept + moved == tenants.len())
    };
    eventually("each process leads some outboxes", is_shared).await
}

#[tokio::test]
async fn outboxes_move_as_processes_come_and_go_and_the_others_are_left_alone() -> Result<()> {
    let tenants = Tenant::several(4).await?;
    let (list, rig) = (
        List::of(tenants.iter().map(Tenant::entry))?,
        &tenants[0].rig,
    );
    let first = list.member(rig, "--lease 8s")?;
    all_carry(&tenants, 0, 100).await?;
    let holders = try_join_all(tenants.iter().map(Tenant::holder)).await?;

    let second = list.member(rig, "--lease 8s")?;
    tokio::try_join!(
        all_carry(&tenants, 100, 3000),
        until_shared(&tenants, &first, &second)
    )?;
    for (tenant, holder) in tenants.iter().zip(holders) {
        assert_eq!(
            tenant.is_led_by(&first).await?,
            tenant.holder().await? == holder
        );
    }

    assert!(first.terminate().await?.success());
    assert_eq!(count_led(&tenants, &first).await?, 0);
    all_carry(&tenants, 3000, 3100).await?;

    try_join_all(
        tenants
            .iter()
            .map(|tenant| tenant.rig.stage(&tenant.topic, 3100..9000)),
    )
    .await?;
    second.kill().await?;
    let _third = list.member(rig, "")?;
    all_carry(&tenants, 9000, 9100).await
}

#[tokio::test]
async fn an_outbox_that_its_owner_does_not_know_is_taken_over_and_later_given_back() -> Result<()> {
    let tenants = Tenant::several(4).await?;
    let (list, rig) = (
        List::of(tenants.iter().map(Tenant::entry))?,
        &tenants[0].rig,
    );
    let older = List::in_fleet(&list.fleet, [])?;
    let (first, second) = (
        list.member(rig, "--lease 1s")?,
        older.member(rig, "--lease 1s")?,
    );
    second.wait_for_log("partitions=32").await?;
    first.wait_for_log("taking over").await?;
    all_carry(&tenants, 0, 100).await?;

    older.write(tenants.iter().map(Tenant::entry))?;
    until_shared(&tenants, &first, &second).await?;
    all_carry(&tenants, 100, 200).await
}

#[tokio::test]
async fn a_forsaken_outbox_is_taken_over_although_the_clock_has_gone_back() -> Result<()> {
    let postgres = Postgres::builder().own_clock().start().await?;
    let mut tenants = Tenant::several(2).await?;
    for tenant in &mut tenants {
        tenant.rig = Rig::on_postgres(&postgres).await?;
        tenant.rig.leader("--lease 1s").await?.kill().await?;
    }
    postgres.offset_clock(-3600).await?;
    let (list, rig) = (
        List::of(tenants.iter().map(Tenant::entry))?,
        &tenants[0].rig,
    );
    let older = List::in_fleet(&list.fleet, [])?;
    let second = older.member(rig, "--lease 1s")?;
    second.wait_for_log("partitions=64").await?;
    let first = list.member(rig, "--lease 1s")?;
    first.wait_for_log("taking over").await?;
    all_carry(&tenants, 0, 10).await
}

#[tokio::test]
async fn an_outbox_whose_owner_cannot_reach_its_kafka_is_taken_over() -> Result<()> {
    let tenants = Tenant::several(4).await?;
    let (list, rig) = (
        List::of(tenants.iter().map(Tenant::entry))?,
        &tenants[0].rig,
    );
    let nowhere = format!("brokers = '127.0.0.1:{}'\n", oncebox_harness::free_port()?);
    let cut_off = List::in_fleet(
        &list.fleet,
        tenants.iter().map(|tenant| tenant.entry() + &nowhere),
    )?;
    let flags = "--lease 2s --timeout 3s";
    let (first, second) = (list.member(rig, flags)?, cut_off.member(rig, flags)?);
    until_shared(&tenants, &first, &second).await?;
    all_carry(&tenants, 0, 100).await?;
    first.wait_for_log("taking over").await
}

#[tokio::test]
async fn an_outbox_moves_between_a_plain_relay_and_the_fleet() -> Result<()> {
    let tenant = Tenant::new().await?;
    let plain = tenant.rig.leader("--lease 1m").await?;
    let list = List::of([tenant.entry()])?;
    let member = list.member(&tenant.rig, "")?;
    member.wait_for_log("standing by").await?;
    tenant.carry(0, 100).await?;

    // The two have different names, so the fleet must read the other's marker.
    plain.terminate().await?;
    tenant.until_led_by(&member).await?;
    tenant.carry(100, 200).await?;
    member.terminate().await?;
    tenant.rig.stage(&tenant.topic, 200..300).await?;
    let _killed = tenant
        .rig
        .struck_relay("SIGKILL:committed:1", "--lease 1s")
        .await?;
    let _member = list.member(&tenant.rig, "")?;
    tenant.carry(300, 400).await
}
