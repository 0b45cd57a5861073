//! The window's rule, put to `inbox_accept` as consumers of any release call it.

use std::{collections::HashMap, time::UNIX_EPOCH};

use anyhow::Result;
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};
use tokio_postgres::Client;

use crate::world::{Db, WAITING_CLAIMS};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const WINDOW: i64 = 30 * MINUTE;
const RETENTION: i64 = 7 * DAY;
const REMEMBERED: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    New,
    Duplicate,
    BelowFloor,
}
use Verdict::{BelowFloor, Duplicate, New};

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Claims a batch of ids with their times.
async fn accept(client: &Client, copies: &[(&str, i64)]) -> Result<Vec<Verdict>> {
    let (ids, times): (Vec<_>, Vec<_>) = copies.iter().map(|(i, t)| (i.as_bytes(), *t)).unzip();
    let key_hashes = vec![0; ids.len()];
    let sql = "select oncebox.inbox_accept('c', $1, $1, $2, $3, $4, null, null, $5)";
    let row = client
        .query_one(sql, &[&ids, &times, &WINDOW, &RETENTION, &key_hashes])
        .await?;
    let verdicts: Vec<i32> = row.get(0);
    assert_eq!(verdicts.len(), copies.len());
    let verdict = |code| match code {
        0 => Duplicate,
        1 => New,
        4 => BelowFloor,
        other => panic!("unexpected verdict {other}"),
    };
    Ok(verdicts.into_iter().map(verdict).collect())
}

async fn accept_one_id(
    client: &Client,
    times: impl IntoIterator<Item = i64>,
) -> Result<Vec<Verdict>> {
    let copies: Vec<_> = times.into_iter().map(|time| ("disk", time)).collect();
    accept(client, &copies).await
}

/// The rule in its plainest form: it forgets nothing, and searches everything.
#[derive(Default)]
struct Model(Vec<i64>);

impl Model {
    fn judge(&mut self, time: i64, now: i64) -> Verdict {
        let mut past: Vec<_> = self.0.iter().filter(|t| **t <= now - WINDOW).collect();
        past.sort_unstable();
        let forgotten = past.iter().rev().nth(REMEMBERED).map(|time| **time);
        let near = |other: &&i64| other.abs_diff(time) < WINDOW as u64;
        let remembered = |other: &i64| forgotten.is_none_or(|newest| *other > newest);
        if self.0.iter().filter(near).any(remembered) {
            Duplicate
        } else if forgotten.is_some_and(|newest| time < newest + WINDOW) {
            BelowFloor
        } else {
            assert!(!self.0.iter().any(|other| near(&other)));
            self.0.push(time);
            New
        }
    }
}

/// Times on and around the edges of windows. None is near enough to the present for the clock to matter.
fn times(now: i64, slots: i64) -> impl Strategy<Value = i64> {
    let offset = || prop_oneof![3 => -1..=1i64, 1 => 0..WINDOW];
    prop_oneof![
        30 => (0..slots, offset()).prop_map(move |(slot, by)| now - DAY - slot * WINDOW + by),
        8 => (0..slots, offset()).prop_map(move |(slot, by)| now + DAY + slot * WINDOW + by),
        1 => prop::sample::select(vec![i64::MIN, -1, 0, i64::MAX - WINDOW, i64::MAX]),
    ]
}

#[tokio::test]
async fn any_copies_in_any_order_and_any_batches_get_the_models_verdicts() -> Result<()> {
    let db = Db::new().await?;
    let client = db.database.connect().await?;
    let (now, mut runner, mut seen) = (now(), TestRunner::default(), Vec::new());
    // Many short histories, and some that overflow the list.
    let shapes = [(12, 6, 10); 30].into_iter().chain([(2000, 60, 80); 4]);
    for (case, (slots, batch, batches)) in shapes.enumerate() {
        let ids = [format!("a{case}"), format!("b{case}")];
        let copy = (0..ids.len(), times(now, slots));
        let history = prop::collection::vec(prop::collection::vec(copy, 1..batch), batches);
        let history = history.new_tree(&mut runner).unwrap().current();
        let mut models = HashMap::<_, Model>::new();
        // The second round is a redelivery.
        for (step, batch) in history.iter().chain(&history).enumerate() {
            let copies: Vec<_> = batch.iter().map(|(id, time)| (&*ids[*id], *time)).collect();
            let judge =
                |(id, time): &(usize, i64)| models.entry(*id).or_default().judge(*time, now);
            let expected: Vec<_> = batch.iter().map(judge).collect();
            let verdicts = accept(&client, &copies).await?;
            assert_eq!(verdicts, expected, "step {step} at {now} of {history:?}");
            assert!(step < history.len() || !verdicts.contains(&New));
            seen.extend(verdicts);
        }
    }
    let below_floor = seen.iter().filter(|seen| **seen == BelowFloor).count() as i64;
    assert!(below_floor > 0 && seen.contains(&Duplicate));
    let counted = "select sum(below_floor)::bigint from oncebox.inbox";
    assert_eq!(db.number(counted).await?, below_floor);
    Ok(())
}

#[tokio::test]
async fn the_floor_lies_a_window_after_the_newest_forgotten_time() -> Result<()> {
    let client = Db::new().await?.database.connect().await?;
    let first = now() - 100 * DAY;
    let full = (0..REMEMBERED as i64).map(|n| first + n * 4 * HOUR);
    assert_eq!(accept_one_id(&client, full).await?, [New; REMEMBERED]);
    // This one passes, and is the first to be forgotten.
    let oldest = first - DAY;
    let times = [oldest, oldest, oldest + WINDOW - 1, oldest + WINDOW, first];
    assert_eq!(
        accept_one_id(&client, times).await?,
        [New, BelowFloor, BelowFloor, New, Duplicate]
    );
    Ok(())
}

#[tokio::test]
async fn future_times_silence_only_their_neighbourhood_and_take_bounded_room() -> Result<()> {
    let db = Db::new().await?;
    let client = db.database.connect().await?;
    let now = now();
    let ahead = |range: std::ops::Range<i64>| range.map(move |n| now + DAY + n * HOUR);
    assert_eq!(accept_one_id(&client, ahead(0..4200)).await?, [New; 4200]);
    let times = [
        now,
        now - HOUR,
        now - 9 * HOUR,
        now - 2 * HOUR,
        now + MINUTE,
    ];
    assert_eq!(
        accept_one_id(&client, times).await?,
        [New, New, New, New, Duplicate]
    );
    let again = ahead(0..4000).chain(ahead(4199..4200));
    assert_eq!(accept_one_id(&client, again).await?, [Duplicate; 4001]);
    let bounded = "oncebox.inbox where window_floor is null and cardinality(accepted_times) < 4100
                   and expires_at < now() + interval '9 days'";
    assert_eq!(db.count(bounded).await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_row_of_schema_1_has_its_time_for_a_floor_but_never_a_future_one() -> Result<()> {
    let db = Db::new().await?;
    let client = db.database.connect().await?;
    let (now, last) = (now(), now() - DAY);
    let future = now + 365 * DAY;
    // Each was accepted an hour ago.
    db.execute(&format!(
        "insert into oncebox.inbox (consumer, id, message_time, expires_at)
         select 'c', id::bytea, time, now() + interval '167 hours'
         from (values ('past', {last}), ('future', {future}), ('timeless', null)) as old (id, time)"
    ))
    .await?;
    for (id, time, verdict) in [
        ("past", last - DAY, BelowFloor),
        ("past", last + WINDOW - 1, Duplicate),
        ("past", last + 9 * HOUR, New),
        ("past", last + WINDOW, New),
        ("past", last, Duplicate),
        ("past", last - WINDOW, BelowFloor),
        ("future", now - MINUTE, New),
        ("future", now - 2 * HOUR, BelowFloor),
        ("future", future - 1, Duplicate),
        ("future", future - WINDOW, New),
        ("timeless", now, Duplicate),
    ] {
        assert_eq!(accept(&client, &[(id, time)]).await?, [verdict], "{id}");
    }

    // What a claim writes that was under way during the upgrade from schema 1.
    let late = last + 12 * HOUR;
    db.execute(&format!(
        "update oncebox.inbox set message_time = {late} where id = 'past'"
    ))
    .await?;
    assert_eq!(accept(&client, &[("past", late)]).await?, [Duplicate]);

    // A consumer of schema 2 would take the verdict 4 for "held".
    let old_call = "select verdicts, current_setting('oncebox.below_floor')::integer[]
        from oncebox.inbox_accept('c', '{past,past}', '{k,k}', $1, $2, $3, null, null) as verdicts";
    let times = [late, last - DAY];
    let row = client
        .query_one(old_call, &[&&times[..], &WINDOW, &RETENTION])
        .await?;
    assert_eq!((row.get(0), row.get(1)), (vec![0, 0], vec![2]));
    Ok(())
}

#[tokio::test]
async fn an_id_is_kept_for_the_retention_after_its_last_window_ends() -> Result<()> {
    let db = Db::new().await?;
    let client = db.database.connect().await?;
    let ahead = now() + 5 * HOUR;
    let kept = format!(
        "oncebox.inbox where expires_at >= to_timestamp({})",
        (ahead + WINDOW + RETENTION) / 1000 - 1
    );
    accept_one_id(&client, [ahead]).await?;
    assert_eq!(db.count(&kept).await?, 1);
    // An older copy never shortens that.
    assert_eq!(accept_one_id(&client, [ahead - DAY]).await?, [New]);
    assert_eq!(db.count(&kept).await?, 1);
    // But it does start the retention again.
    db.execute("update oncebox.inbox set expires_at = now()")
        .await?;
    assert_eq!(accept_one_id(&client, [ahead - 9 * DAY]).await?, [New]);
    let renewed = "oncebox.inbox where expires_at > now() + interval '167 hours'";
    assert_eq!(db.count(renewed).await?, 1);
    Ok(())
}

#[tokio::test]
async fn simultaneous_batches_wait_for_each_other_and_do_not_deadlock() -> Result<()> {
    let db = Db::new().await?;
    let connect = || db.database.connect();
    let (holder, one, other) = tokio::try_join!(connect(), connect(), connect())?;
    for (end, time, passing) in [("commit", DAY, 2), ("rollback", 2 * DAY, 3)] {
        holder.batch_execute("begin").await?;
        accept(&holder, &[("b", time)]).await?;
        let forwards = [("a", time + 1), ("b", time + 1), ("c", time + 1)];
        let backwards = [("c", time - 1), ("b", time - 1), ("a", time - 1)];
        let release = async {
            db.wait_for(2, WAITING_CLAIMS).await?;
            Ok(holder.batch_execute(end).await?)
        };
        let (first, second, ()) =
            tokio::try_join!(accept(&one, &forwards), accept(&other, &backwards), release)?;
        let new = first.iter().chain(&second).filter(|v| **v == New);
        assert_eq!(new.count(), passing);
    }
    Ok(())
}
