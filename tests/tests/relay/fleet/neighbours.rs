//! One outbox's trouble or backlog, beside the others.

use std::cell::RefCell;

use anyhow::Result;
use futures_util::future::try_join_all;
use oncebox_harness::{Postgres, Proxy, free_port, unique_name};

use super::{List, Tenant, entry};
use crate::rig::{Rig, http_get};

#[tokio::test]
async fn each_bad_outbox_is_named_harms_no_other_and_starts_once_mended() -> Result<()> {
    let postgres = Postgres::shared().await?;
    let (admin, port) = (postgres.connect().await?, free_port()?);
    let [good, down, locked, barred, secretless, missing] = &Tenant::several(6).await?[..] else {
        unreachable!()
    };
    let unmigrated = Tenant::with(Rig::unmigrated().await?).await?;

    let proxy = Proxy::to(postgres.port())?;
    proxy.refuse();
    let locker = locked.rig.database.connect().await?;
    locker.batch_execute("begin; lock oncebox.outbox").await?;
    let allow = |allowed| {
        format!(
            "alter database {} allow_connections {allowed}",
            barred.rig.database.name()
        )
    };
    admin.batch_execute(&allow(false)).await?;
    let (template, copy) = (postgres.database().await?, unique_name("copy"));
    let copy_url = template.url().replace(template.name(), &copy);
    let list = List::of([
        good.entry(),
        entry(&down.name, &down.rig.database.via(proxy.port()).url()),
        locked.entry(),
        barred.entry(),
        format!(
            "[[outbox]]\nname = '{}'\ndatabase_url_file = 'url'\n",
            secretless.name
        ),
        entry(&missing.name, &copy_url),
        unmigrated.entry(),
    ])?;
    let member = list.member(
        &good.rig,
        &format!("--listen 127.0.0.1:{port} --timeout 4s --producers 1"),
    )?;
    good.carry(0, 100).await?;

    let causes = [
        (down, "cannot connect"),
        (locked, "holds a lock"),
        (barred, "not currently accepting connections"),
        (secretless, "cannot read"),
        (missing, "does not exist"),
        (&unmigrated, "oncebox migrate"),
    ];
    for (tenant, cause) in causes {
        let names_it = |text: &str| {
            text.lines()
                .any(|line| line.contains(&tenant.name) && line.contains(cause))
        };
        let is_named = || async {
            Ok(
                matches!(http_get(port, "/health").await?, (200, text) if names_it(&text))
                    && names_it(&member.log()),
            )
        };
        member.wait_until(cause, is_named).await?;
    }
    let (_, metrics) = http_get(port, "/metrics").await?;
    for expected in [
        format!("oncebox_relay_healthy{{outbox=\"{}\"}} 0", down.name),
        format!(
            "oncebox_relay_published_total{{outbox=\"{}\"}} 100",
            good.name
        ),
    ] {
        assert!(metrics.contains(&expected), "{metrics}");
    }

    proxy.restore();
    locker.batch_execute("commit").await?;
    admin.batch_execute(&allow(true)).await?;
    std::fs::write(
        list.folder.path().join("url"),
        secretless.rig.database.url(),
    )?;
    admin
        .batch_execute(&format!(
            "create database {copy} template {}",
            template.name()
        ))
        .await?;
    for tenant in [missing, &unmigrated] {
        good.rig
            .oncebox(&format!("migrate {} --outbox {}", list.flag(), tenant.name))
            .await?;
    }
    try_join_all([down, locked, barred, secretless, &unmigrated].map(|tenant| tenant.carry(0, 10)))
        .await?;
    let created = oncebox_harness::connect(&copy_url).await?;
    created
        .batch_execute(&crate::rig::staging(&missing.topic, 0..10))
        .await?;
    assert_eq!(
        good.rig
            .kafka
            .wait_for_records(&missing.topic, 10)
            .await?
            .len(),
        10
    );
    Ok(())
}

#[tokio::test]
async fn outboxes_take_turns_at_one_producer_and_two_connections_beside_an_endless_backlog()
-> Result<()> {
    let tenants = Tenant::several(5).await?;
    let (greedy, others) = (&tenants[0], &tenants[1..]);
    let application = unique_name("member");
    let entries = tenants.iter().map(|tenant| {
        entry(
            &tenant.name,
            &format!(
                "{}?application_name={application}",
                tenant.rig.database.url()
            ),
        )
    });
    // With one event in each batch, this outlasts the test.
    let list = List::of(
        entries
            .enumerate()
            .map(|(place, entry)| entry + if place == 0 { "batch_events = 1\n" } else { "" }),
    )?;
    greedy.rig.stage(&greedy.topic, 0..50_000).await?;
    let member = list.member(&greedy.rig, "--producers 1 --connections-per-server 2")?;
    greedy
        .rig
        .until("not exists (select from oncebox.outbox where seq = 1)")
        .await?;

    let samples = RefCell::new(Vec::new());
    let sample = async {
        loop {
            let query = format!(
                "select count(*) from pg_stat_activity where application_name = '{application}'"
            );
            let sample = (
                greedy.rig.value::<i64>(&query).await?,
                member.threads_named("oncebox-kafka")?,
            );
            samples.borrow_mut().push(sample);
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        carried = try_join_all(others.iter().map(|tenant| tenant.carry(0, 5000))) => drop(carried?),
        failed = sample => return failed,
    }
    assert!(greedy.rig.count("outbox").await? > 0);
    // A backend or a thread takes a moment to end. One of the threads is the group's.
    let samples = samples.take();
    let within = samples
        .iter()
        .filter(|(connections, threads)| *connections <= 2 && *threads <= 2)
        .count();
    assert!(within * 10 >= samples.len() * 7, "{samples:?}");
    Ok(())
}

#[tokio::test]
async fn outboxes_whose_kafka_is_down_leave_a_producer_to_the_others() -> Result<()> {
    let tenants = Tenant::several(5).await?;
    let (healthy, cut_off) = (&tenants[0], &tenants[1..]);
    let nowhere = format!(
        "brokers = '127.0.0.1:{}'\ntimeout = '3s'\n",
        oncebox_harness::free_port()?
    );
    let list = List::of(
        cut_off
            .iter()
            .map(|tenant| tenant.entry() + &nowhere)
            .chain([healthy.entry()]),
    )?;
    try_join_all(
        cut_off
            .iter()
            .map(|tenant| tenant.rig.stage(&tenant.topic, 0..1)),
    )
    .await?;
    let member = list.member(&healthy.rig, "--producers 2")?;
    try_join_all(cut_off.iter().map(|tenant| {
        tenant
            .rig
            .until("problem is not null from oncebox.relay_lease")
    }))
    .await?;

    let mut threads = Vec::new();
    for _ in 0..100 {
        threads.push(member.threads_named("oncebox-kafka")?);
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    // One is the group's, and a thread takes a moment to end.
    assert!(
        threads.iter().filter(|count| **count <= 2).count() >= 50,
        "{threads:?}"
    );
    healthy.carry(0, 10).await
}
