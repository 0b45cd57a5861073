//! A group that refuses a member: what will pass is waited out, and the member says why it waits.

use std::future::pending;

use anyhow::{Result, bail, ensure};
use oncebox_harness::{Jars, Kafka, eventually, run, unique_name};
use oncebox_inbox::ConsumerBuilder;
use oncebox_relay::Fleet;

use super::all_of;
use crate::world::{Running, World, record};

const KIP_848: [&str; 3] = ["-X", "group.protocol", "consumer"];
const STATIC: [&str; 3] = ["-X", "group.instance.id", "only"];

type Builder = ConsumerBuilder<deadpool_postgres::Pool>;

fn under_kip_848(world: &World<'_>) -> Builder {
    world.consumer().kafka_setting("group.protocol", "consumer")
}

async fn has_problem(problem: impl Fn() -> Option<String>, cause: &str) -> Result<()> {
    eventually(cause, || async {
        let problem = problem().unwrap_or_default();
        ensure!(problem.contains(cause), "{problem}");
        Ok(true)
    })
    .await
}

/// The consumer shows `cause` until `mend` has run, and then handles a message.
async fn waits_out(
    world: &World<'_>,
    consumer: Builder,
    cause: &str,
    mend: impl Future<Output = Result<()>>,
) -> Result<()> {
    let consumer = consumer.build(crate::script::handle)?;
    let health = consumer.health();
    let watch = async {
        has_problem(|| health.problem(), cause).await?;
        let is_shown = || async { Ok(world.oncebox("consumers NAME").await?.contains(cause)) };
        eventually("operators see it too", is_shown).await?;
        mend.await?;
        world.produce([record("k0", 0)]).await?;
        world.db.wait_for(1, "effects").await?;
        eventually("it is healthy", || async { Ok(health.problem().is_none()) }).await
    };
    tokio::select! {
        result = consumer.run(pending::<()>()) => bail!("it ended with {result:?}"),
        result = watch => result,
    }
}

/// The crash comes after the second start, so that the old session cannot run out before it.
async fn a_static_member_waits_for_its_crashed_self(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let old = world.service(&[KIP_848, STATIC].concat())?;
    old.wait_for_log("partition assigned").await?;
    let new = under_kip_848(&world).kafka_setting("group.instance.id", "only");
    waits_out(&world, new, "group.instance.id", old.kill()).await
}

async fn a_member_waits_for_room(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 2).await?;
    let others = [world.service(&KIP_848)?, world.service(&KIP_848)?];
    for other in &others {
        other.wait_for_log("partition assigned").await?;
    }
    let make_room = async { others[0].terminate().await.map(drop) };
    waits_out(&world, under_kip_848(&world), "max.size", make_room).await
}

/// With `Describe` alone, a member finds the group's coordinator, which then refuses it.
async fn a_member_waits_for_its_right(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let allow = async |operation: &str| {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/managed/Allow.java");
        let mut allow = Jars::kafka().await?.program(source).await?;
        let right = format!("ANONYMOUS GROUP {} {operation}", world.db.name);
        run(allow.args([kafka.direct_brokers(), &right]))
            .await
            .map(drop)
    };
    allow("DESCRIBE").await?;
    waits_out(
        &world,
        under_kip_848(&world),
        "Read on its group",
        allow("READ"),
    )
    .await
}

async fn a_setting_that_the_brokers_do_not_know_ends_the_consumer(kafka: &Kafka) -> Result<()> {
    let world = World::on_kafka(kafka, 1).await?;
    let consumer = under_kip_848(&world).kafka_setting("group.remote.assignor", "unheard-of");
    let error = Running::start(consumer.build(crate::script::handle)?)
        .refusal()
        .await?;
    ensure!(
        error.to_string().contains("group.remote.assignor"),
        "{error}"
    );
    Ok(())
}

/// If it joined again, the two would take the partitions from each other for ever.
#[tokio::test]
async fn a_member_whose_id_is_taken_over_ends() -> Result<()> {
    let world = World::new(1).await?;
    let old = world.service(&STATIC)?;
    old.wait_for_log("partition assigned").await?;
    let _new = world.service(&STATIC)?;
    ensure!(!old.wait().await?.success());
    ensure!(old.log().contains("give each an id"), "{}", old.log_tail());
    Ok(())
}

async fn a_fleets_process_waits_for_room(kafka: &Kafka) -> Result<()> {
    let (world, name) = (World::on_kafka(kafka, 1).await?, unique_name("fleet"));
    let start = || {
        let fleet = Fleet::builder(&name, kafka.brokers()).build()?;
        let outboxes = fleet.outboxes();
        outboxes.insert(outboxes.relay("only", world.db.database.url()))?;
        anyhow::Ok((fleet.health(), tokio::spawn(fleet.run(pending::<()>()))))
    };
    let (first, running) = start()?;
    eventually("one is a member", || async {
        Ok(first.problem().is_none())
    })
    .await?;
    let (second, _running) = start()?;
    has_problem(|| second.problem(), "max.size").await?;
    running.abort();
    eventually("the other is one", || async {
        Ok(second.problem().is_none())
    })
    .await
}

#[tokio::test]
async fn a_refusal_that_will_pass_is_waited_out_also_under_kip_848() -> Result<()> {
    let mut builder = Kafka::builder();
    for (name, value) in [
        ("broker.session.timeout.ms", "60000"),
        ("group.consumer.min.session.timeout.ms", "4000"),
        ("group.consumer.session.timeout.ms", "4000"),
        ("group.consumer.min.heartbeat.interval.ms", "300"),
        ("group.consumer.heartbeat.interval.ms", "300"),
        ("group.consumer.max.size", "2"),
        ("group.max.size", "1"),
        (
            "authorizer.class.name",
            "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        ),
        ("allow.everyone.if.no.acl.found", "true"),
    ] {
        builder = builder.property(name, value);
    }
    let kafka = builder.start().await?;
    let results = tokio::join!(
        a_static_member_waits_for_its_crashed_self(&kafka),
        a_member_waits_for_room(&kafka),
        a_member_waits_for_its_right(&kafka),
        a_setting_that_the_brokers_do_not_know_ends_the_consumer(&kafka),
        a_fleets_process_waits_for_room(&kafka),
    );
    all_of([
        ("static member", results.0),
        ("full group", results.1),
        ("missing right", results.2),
        ("unknown assignor", results.3),
        ("fleet", results.4),
    ])
}
