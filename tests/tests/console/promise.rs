//! Random counts, changes and confirmations, against a model that reads the tables itself.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fastrand::Rng;
use oncebox_admin::{Action, Admin, ErrorKind, Filter, OutcomeState, Plan};

use crate::rig::Rig;

/// Every row that an action could touch. Any change to one makes it another.
const ROWS: &str = "
    select case state when 'waiting' then 'queued' else 'message' end, seq::text, topic, error, aside::text, seq
    from oncebox.inbox_set_aside aside
    union all select 'event', id::text, topic, error, held::text, seq from oncebox.outbox_held_event held
    union all select 'topic', '', topic, error, held::text, 0 from oncebox.outbox_held_topic held
    union all select 'pending', id::text, topic, '', '', seq from oncebox.outbox
    union all select 'timer', name, topic, '', timer::text, seq from oncebox.outbox_timer timer
    union all select case when end_offset is null then 'stop' else 'gap' end, id::text, topic, coalesce(reason, ''), gap::text, id
    from oncebox.inbox_gaps gap where acknowledged_at is null or end_offset is null";

/// `{n}` is a small number, `{new}` one that was not used before, and `{low}` a place among earlier ones.
const CHANGES: [&str; 17] = [
    "insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, error, topic, partition, kafka_offset, headers)
        values ('c', '{new}', '{new}', true, 'failed', 1, '{error}', '{topic}', 0, 0, '')",
    "insert into oncebox.inbox_set_aside (consumer, id, lane, holds, state, attempts, error, topic, partition, kafka_offset, headers)
        values ('c', '{new}', '{new}', true, 'in_doubt', 1, '{error}', '{topic}', 0, 0, '')",
    "select oncebox.inbox_change_set_aside(seq, 'failed', true, 1, null, '{error}', null, true)
        from oncebox.inbox_set_aside where seq % 6 = {n}",
    "delete from oncebox.inbox_set_aside where seq % 12 = {n}",
    "with staged as (insert into oncebox.outbox (id, topic) values (gen_random_uuid(), '{topic}') returning *)
        insert into oncebox.outbox_held_event (seq, id, topic, error) select seq, id, topic, '{error}' from staged",
    "insert into oncebox.outbox_held_event (seq, id, topic, error) select seq, id, topic, '{error}' from oncebox.outbox
        where topic <> 'whole' and seq % 3 = {n} % 3 on conflict (seq) do update set held_at = now(), error = excluded.error",
    "insert into oncebox.outbox_held_topic (topic, error) values ('whole', 'missing') on conflict do nothing",
    "update oncebox.outbox_held_topic set held_at = now() where {n} < 2",
    "select oncebox.stage('whole', 'k', 'v')",
    // As from a transaction that commits late.
    "insert into oncebox.outbox (seq, id, topic) overriding system value values ({low}, gen_random_uuid(), 'whole')",
    "insert into oncebox.outbox_timer (seq, id, due_at, name, topic) overriding system value
        values ({low}, gen_random_uuid(), now() + '1 h', '{new}', '{topic}')",
    "select oncebox.schedule('{topic}', 'k', 'v', '2100-01-01 00:00Z', name => 'timer {n}')",
    "select oncebox.schedule('{topic}', 'k', 'v', now() + '1 day', name => 'timer {n}')",
    "select oncebox.cancel('timer {n}')",
    "insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset, end_offset)
        values ('c', '{topic}', {new}, gen_random_uuid(), 'deleted', 5, 9)",
    "insert into oncebox.inbox_gaps (consumer, topic, partition, topic_id, cause, first_offset)
        values ('c', '{topic}', {new}, gen_random_uuid(), 'corrupt', 5)",
    "update oncebox.inbox_gaps set first_offset = first_offset - 1 where id % 4 = {n} % 4 and acknowledged_at is null",
];
const ERRORS: [&str; 3] = ["unknown currency USD", "unknown currency USDT", "timeout"];
const TOPICS: [&str; 2] = ["orders", "refunds"];
const ORDERS: [(Action, &str); 10] = [
    (Action::Retry, "message"),
    (Action::Discard, "message"),
    (Action::Retry, "event"),
    (Action::Discard, "event"),
    (Action::Discard, "pending"),
    (Action::CancelTimers, "timer"),
    (Action::FireTimers, "timer"),
    (Action::AcknowledgeGaps, "gap"),
    (Action::RetryGaps, "stop"),
    (Action::SkipGaps, "stop"),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    kind: String,
    /// Sorts rows alike in every run, which their UUIDs would not.
    place: i64,
    id: String,
    topic: String,
    error: String,
    version: String,
}

struct Counted {
    plan: Plan,
    action: Action,
    rows: BTreeSet<Row>,
    is_whole_topic: bool,
}

async fn rows(rig: &Rig<'_>) -> Result<BTreeSet<Row>> {
    let rows = rig.client.query(ROWS, &[]).await?;
    let row = |row: &tokio_postgres::Row| Row {
        kind: row.get(0),
        id: row.get(1),
        topic: row.get(2),
        error: row.get(3),
        version: row.get(4),
        place: row.get(5),
    };
    Ok(rows.iter().map(row).collect())
}

async fn count(rig: &Rig<'_>, admin: &Admin, random: &mut Rng) -> Result<Option<Counted>> {
    let ((action, kind), mut rows) = (ORDERS[random.usize(..ORDERS.len())], rows(rig).await?);
    let held_topic = rows.iter().find(|row| row.kind == "topic").cloned();
    let (topic, cause) = (TOPICS[random.usize(..2)], ERRORS[random.usize(..3)]);
    let (mut filter, is_whole_topic) =
        (Filter::default(), kind == "pending" && held_topic.is_some());
    if kind == "message" {
        filter = filter.consumer("c");
    }
    rows.retain(|row| row.kind == kind && (action != Action::SkipGaps || row.error.is_empty()));
    match (kind, random.u8(..4)) {
        ("pending", _) => {
            rows.retain(|row| row.topic == "whole" && is_whole_topic);
            filter = filter.topic("whole");
        }
        ("message" | "event", 0) => {
            rows.retain(|row| row.error == cause);
            filter = filter.cause(cause);
        }
        ("message" | "event", 1) => {
            rows.extend(held_topic.filter(|_| (action, kind) == (Action::Retry, "event")));
            filter = filter.all(true);
        }
        (_, 2) => {
            rows.retain(|_| random.bool());
            filter = filter.ids(rows.iter().map(|row| &row.id));
        }
        _ => {
            rows.retain(|row| row.topic == topic);
            filter = filter.topic(topic);
        }
    }
    let plan = match admin.plan(action, filter, drop).await {
        Err(error) if rows.is_empty() && error.kind() != ErrorKind::Postgres => return Ok(None),
        plan => plan?,
    };
    assert_eq!(plan.counted.count, rows.len() as u64, "{plan:?}");
    assert_eq!(
        plan.counted.first.is_empty(),
        rows.is_empty() && !is_whole_topic
    );
    let counted = Counted {
        plan,
        action,
        rows,
        is_whole_topic,
    };
    Ok(Some(counted).filter(|counted| !counted.rows.is_empty()))
}

async fn confirm(rig: &Rig<'_>, admin: &Admin, counted: &Counted) -> Result<OutcomeState> {
    let before = rows(rig).await?;
    let outcome = admin.run(&counted.plan, drop).await?;
    let after = rows(rig).await?;

    let held_topic = before.iter().find(|row| row.kind == "topic");
    let is_held = !counted.is_whole_topic || held_topic.is_some();
    let mut expected = &counted.rows & &before;
    expected.retain(|_| is_held);
    let (changed, all) = (expected.len() as u64, counted.rows.len() as u64);
    let story = format!("{:?}: {outcome:?}", counted.plan);
    assert_eq!(
        (outcome.count, outcome.missed),
        (changed, all - changed),
        "{story}"
    );
    if counted.action == Action::Discard {
        let is_its_event =
            |row: &&Row| row.kind == "pending" && expected.iter().any(|held| held.id == row.id);
        expected.extend(Vec::from_iter(before.iter().filter(is_its_event).cloned()));
    }
    expected.extend(
        held_topic
            .filter(|_| counted.is_whole_topic && changed > 0)
            .cloned(),
    );
    assert_eq!(&before - &after, expected, "{story}");

    // No relay and no consumer runs, so whatever needs one waits.
    let is_final = [
        Action::Discard,
        Action::CancelTimers,
        Action::AcknowledgeGaps,
    ]
    .contains(&counted.action);
    let state = match (expected.is_empty(), changed == all, is_final) {
        (true, ..) => OutcomeState::NothingDone,
        (_, false, _) => OutcomeState::PartlyDone,
        (_, true, false) => OutcomeState::Waiting,
        (_, true, true) => OutcomeState::Done,
    };
    assert_eq!(outcome.state, state, "{story}");
    let entry = admin
        .history(Filter::default().limit(1))
        .await?
        .items
        .remove(0);
    let recorded = entry.counted.context("no count is on record")?.count;
    assert_eq!(
        (entry.outcome, entry.count, recorded),
        (Some(state), changed, all)
    );
    Ok(state)
}

#[tokio::test]
async fn an_action_changes_only_what_was_counted_and_its_outcome_adds_up() -> Result<()> {
    let rig = Rig::new().await?;
    let admin = Admin::builder(&rig.database.url())
        .build()?
        .because("a test");
    rig.sql("insert into oncebox.inbox_consumer (consumer) values ('c'); alter table oncebox.outbox alter seq restart 10000;
        alter table oncebox.outbox_timer alter seq restart 10000").await?;
    let (mut random, mut open, mut met) = (Rng::with_seed(26), Vec::new(), BTreeSet::new());
    for step in 1..=2500 {
        match random.u8(..10) {
            0..2 => open.extend(count(&rig, &admin, &mut random).await?),
            2..4 if open.len() > 4 => {
                let place = random.usize(..open.len());
                let state = confirm(&rig, &admin, &open[place]).await?;
                met.insert((format!("{:?}", open[place].action), state.as_str()));
                // Otherwise it is confirmed again later, as from a second tab.
                if random.u8(..5) > 0 {
                    open.remove(place);
                }
            }
            _ => {
                let change = CHANGES[random.usize(..CHANGES.len())]
                    .replace("{n}", &random.u8(..6).to_string())
                    .replace("{new}", &step.to_string())
                    .replace("{low}", &(step * 7919 % 9973).to_string())
                    .replace("{topic}", TOPICS[random.usize(..2)])
                    .replace("{error}", ERRORS[random.usize(..3)]);
                rig.sql(&change).await?;
            }
        }
    }
    assert_eq!(
        met.len(),
        7 * 3,
        "not each action met each outcome: {met:?}"
    );
    Ok(())
}
