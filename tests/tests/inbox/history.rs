//! Every operator's action is on record.

use anyhow::Result;
use oncebox_harness::{Process, run, unique_name};
use oncebox_inbox::Selection;
use serde_json::{Value, json};

use crate::world::{Db, World};

const THINGS_TO_ACT_ON: &str = "
    insert into oncebox.inbox (consumer, id, expires_at) values ('c', 'old', now() - interval '1 day');
    insert into oncebox.inbox_offsets (consumer, topic, partition, next_offset) values ('c', 't', 0, 0);
    insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, topic, partition, kafka_offset, headers)
    select 'c', int4send(n), int4send(n), true, 'failed', 1, 't', 0, n, '' from generate_series(1, 4) n;
    insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset, end_offset)
    values ('c', 't', 0, gen_random_uuid(), 'deleted', 5, 9), ('c', 't', 1, gen_random_uuid(), 'corrupt', 7, null),
        ('c', 't', 2, gen_random_uuid(), 'corrupt', 7, null);
    select oncebox.schedule('t', 'k', 'v', now() + '1 day', name => n::text) from generate_series(1, 3) n;
    insert into oncebox.outbox_published (staged_at, id, topic) values (now(), gen_random_uuid(), 't');
    insert into oncebox.outbox_held_topic (topic, error) values ('held', 'it is missing')";

#[tokio::test]
async fn each_action_has_its_actor_time_selection_count_and_reason() -> Result<()> {
    let world = World::new(1).await?;
    world.db.execute(THINGS_TO_ACT_ON).await?;
    let actions = [
        ("pause", "", json!({}), 1),
        ("resume", "", json!({}), 1),
        ("pause", "--consumer c", json!({}), 1),
        ("resume", "--consumer c", json!({}), 1),
        (
            "failed retry",
            "1 2 --consumer c",
            json!({ "ids": [1, 2] }),
            2,
        ),
        ("failed discard", "3 --consumer c", json!({ "ids": [3] }), 1),
        (
            "failed retry",
            "--topic held",
            json!({ "topic": "held" }),
            1,
        ),
        ("gaps ack", "1", json!({ "ids": [1] }), 1),
        ("gaps retry", "2", json!({ "ids": [2] }), 1),
        (
            "gaps skip",
            "--topic t --consumer c",
            json!({ "topic": "t" }),
            1,
        ),
        ("timers fire", "1", json!({ "ids": ["1"] }), 1),
        ("timers cancel", "--topic t", json!({ "topic": "t" }), 2),
        ("replay", "--topic t", json!({ "topic": "t" }), 1),
        ("prune", "--consumer c", json!({}), 1),
    ];
    for (action, flags, selection, count) in &actions {
        world
            .oncebox(&format!(
                "{action} {flags} --actor ops --reason it's+\x1b[2J"
            ))
            .await?;
        let entry = &world.json("history --limit 1").await?[0];
        let fields = [
            "action",
            "selection",
            "count",
            "actor",
            "reason",
            "finished",
        ]
        .map(|name| &entry[name]);
        assert_eq!(
            json!(fields),
            json!([action, selection, count, "ops", "it's \x1b[2J", true])
        );
        assert_eq!(entry["consumer"] == "c", flags.contains("--consumer"));
        assert!(entry["at"].is_string() && entry["role"].is_string());
    }
    world.oncebox("replay --topic t --dry-run").await?;
    world
        .oncebox("failed retry --consumer c --all --dry-run")
        .await?;
    world.exits(1, "timers cancel --topic t").await?;
    let length = |history: Value| history.as_array().map(Vec::len);
    assert_eq!(
        length(world.json("history --since 1h").await?),
        Some(actions.len())
    );
    assert_eq!(length(world.json("history --consumer c").await?), Some(6));
    assert!(!world.oncebox("history").await?.contains('\x1b'));

    let inbox = oncebox_inbox::Inbox::new(world.db.database.pool(1), "c");
    inbox
        .discard(&Selection::all().topic("t"), "from a program")
        .await?;
    let entry = &world.json("history").await?[0];
    assert_eq!(
        json!([entry["reason"], entry["count"], entry["actor"]]),
        json!(["from a program", 1, null])
    );
    Ok(())
}

#[tokio::test]
async fn an_action_that_is_killed_stays_on_record_and_no_role_can_rewrite_that() -> Result<()> {
    let (world, role) = (World::new(1).await?, unique_name("role"));
    world.db.execute(THINGS_TO_ACT_ON).await?;
    let mut lock = world.db.database.connect().await?;
    let lock = lock.transaction().await?;
    lock.batch_execute("select from oncebox.inbox_set_aside for update")
        .await?;
    let retry = Process::spawn("retry", world.command("failed retry --consumer c --all"))?;
    world.db.wait_for(1, "oncebox.operator_history").await?;
    retry.kill().await?;

    let grants = world
        .oncebox(&format!("sql --grants --role {role}"))
        .await?;
    world
        .db
        .execute(&format!("create role {role} login; {grants}"))
        .await?;
    let other = world.db.database.as_user(&role, "none").connect().await?;
    assert!(
        other
            .batch_execute("delete from oncebox.operator_history")
            .await
            .is_err()
    );
    other
        .batch_execute("select oncebox.history_count(id, 9, true) from oncebox.operator_history")
        .await?;
    assert!(world.oncebox("history").await?.contains("0, unfinished"));
    Ok(())
}

#[tokio::test]
async fn an_operators_action_commits_durably_even_where_the_default_does_not() -> Result<()> {
    let db = Db::new().await?;
    db.execute(&format!(
        "select oncebox.schedule('t', 'k', 'v', now() + interval '1 day', name => 'n');
        alter database {} set synchronous_commit = off;
        create function note() returns trigger language plpgsql as $$ begin
            insert into public.effects (value) values (current_setting('synchronous_commit')::bytea); return null; end $$;
        create constraint trigger note after update on oncebox.operator_history initially deferred
            for each row when (new.finished) execute function note()",
        db.database.name()
    ))
    .await?;
    run(db.cli(&["timers", "cancel", "n"])).await?;
    assert_eq!(db.values("").await?, ["on"]);
    Ok(())
}
