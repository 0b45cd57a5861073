//! Listing, retrying and discarding many failures at once.

use anyhow::Result;
use oncebox_admin::{Action, Admin, Filter};
use serde_json::{Value, json};

use crate::world::World;

/// Number `n` failed `n` minutes ago. Every third has the other cause, and every second the other topic.
const FAILURES: &str = "
    select n, 'topic-' || n % 2 as topic, convert_to('key-' || n, 'UTF8') as key, now() - n * interval '1 min' as at,
        case when n % 3 = 0 then 'Timeout for ' || gen_random_uuid() else 'no account ' || n end as error
    from generate_series(1, 6000) n";

async fn with_failures() -> Result<World<'static>> {
    let world = World::new(1).await?;
    let fill = format!(
        "create table failures as {FAILURES};
        insert into oncebox.inbox_set_aside
            (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers, key, error, set_aside_at)
        select '{}', key, key, true, 'failed', 1, topic, 0, n, '', key, error, at from failures order by n;
        insert into oncebox.outbox (id, topic, key) select gen_random_uuid(), topic, key from failures order by n;
        insert into oncebox.outbox_held_event (seq, id, topic, key, error, held_at)
        select seq, id, outbox.topic, key, error, at from oncebox.outbox join failures using (key)",
        world.db.name
    );
    world.db.execute(&fill).await?;
    Ok(world)
}

fn column(list: &Value, name: &str) -> Value {
    let items = list.as_array().into_iter().flatten();
    items.map(|item| item[name].clone()).collect()
}

#[tokio::test]
async fn the_same_filters_list_count_retry_and_discard_on_both_sides() -> Result<()> {
    let world = with_failures().await?;
    for (side, counted) in [("--consumer NAME", "messages"), ("", "events")] {
        let failed = async |words: &str| world.json(&format!("failed {words} {side}")).await;
        let keys =
            async |flags: &str| anyhow::Ok(column(&failed(&format!("list {flags}")).await?, "key"));
        let causes = failed("list --by-cause").await?;
        assert_eq!(
            column(&causes, "cause"),
            json!(["no account #", "Timeout for #"])
        );
        assert_eq!(column(&causes, "count"), json!([4000, 2000]));
        assert_eq!(keys("--limit 2 --page 3").await?, json!(["key-5", "key-6"]));
        assert_eq!(keys("--key key-77").await?, json!(["key-77"]));
        assert_eq!(keys("--error account+5999").await?, json!(["key-5999"]));
        assert_eq!(keys("--error %").await?, json!([]));
        let narrow = "--topic topic-0 --error timeout --since 1170s --until 390s";
        assert_eq!(keys(narrow).await?, json!(["key-12", "key-18"]));

        for (code, words) in [
            (2, "retry"),
            (2, "retry 1 --key k"),
            (2, "discard --all"),
            (1, "retry --key none"),
        ] {
            world.exits(code, &format!("failed {words} {side}")).await?;
        }
        assert_eq!(failed("discard --all --dry-run").await?[counted], 6000);
        assert_eq!(
            failed("retry --error no+account+# --dry-run").await?[counted],
            4000
        );
        assert_eq!(failed("list --by-cause").await?, causes);
        assert_eq!(
            failed("discard --error no+account+# --reason test").await?[counted],
            4000
        );
        assert_eq!(
            column(&failed("list --discarded --by-cause").await?, "count"),
            json!([4000])
        );
        assert_eq!(failed("retry --topic topic-1").await?[counted], 1000);
        assert_eq!(failed("retry --all").await?[counted], 1000);
        assert_eq!(keys("").await?, json!([]));
    }
    assert_eq!(world.db.count("oncebox.outbox").await?, 2000);
    assert_eq!(
        world
            .db
            .count("oncebox.inbox_set_aside where state = 'waiting'")
            .await?,
        2000
    );
    Ok(())
}

#[tokio::test]
async fn an_action_goes_in_steps_and_takes_no_more_than_was_counted() -> Result<()> {
    let world = with_failures().await?;
    let admin = Admin::builder(&world.db.database.url()).build()?;
    let filter = Filter::default().consumer(&world.db.name).error("account");
    let plan = admin.plan(Action::Retry, filter, drop).await?;
    let later = "update oncebox.inbox_set_aside set error = 'no account' where kafka_offset = 3";
    world.db.execute(later).await?;
    let mut steps = Vec::new();
    assert_eq!(
        admin.run(&plan, |step| steps.push(step.done)).await?.count,
        4000
    );
    assert_eq!(steps, [0, 2000, 4000]);
    Ok(())
}

#[tokio::test]
async fn only_its_name_alone_discards_what_waits_for_a_held_topic() -> Result<()> {
    let world = World::new(1).await?;
    let hold = "select oncebox.stage('typo', 'k', n::text) from generate_series(1, 3) n;
        insert into oncebox.outbox_held_topic (topic, error) values ('typo', 'it is missing')";
    world.db.execute(hold).await?;
    world.exits(1, "failed discard --all --reason test").await?;
    world
        .exits(
            1,
            "failed discard --topic typo --error missing --reason test",
        )
        .await?;
    assert_eq!(
        world.json("failed discard --topic typo --dry-run").await?["events"],
        3
    );
    assert_eq!(world.db.count("oncebox.outbox").await?, 3);
    let discarded = world
        .json("failed discard --topic typo --reason test")
        .await?;
    assert_eq!([&discarded["events"], &discarded["topics"]], [3, 1]);
    let hold =
        "insert into oncebox.outbox_held_topic (topic, error) values ('typo', 'it is missing')";
    world.db.execute(hold).await?;
    world
        .exits(1, "failed discard --topic typo --reason test")
        .await?;
    Ok(())
}
