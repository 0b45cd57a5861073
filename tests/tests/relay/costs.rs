//! What each statement of the outbox, the timers and the relay costs, in buffers for each call.
//!
//! Real programs do the work, and Postgres's own counters say what it cost. Run it with
//! `--nocapture` to see the figures.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use oncebox_admin::{Admin, Filter};
use oncebox_harness::{Postgres, scratch_folder, unique_name};

use crate::rig::{Rig, check_once};

/// A part of each statement's text, and the most buffers for a call among dead rows and among live ones.
/// The first row that fits decides, and the last covers any statement that is not named.
///
/// Chores come on a new connection, so theirs include reading the catalog.
const MOST_BUFFERS: [(&str, i64, i64); 23] = [
    (".stage(", 150, 150),
    (".schedule(", 100, 100),
    (".cancel(", 100, 100),
    ("relay_take(", 100, 100),
    ("relay_claim_lane(", 100, 100),
    ("relay_restamp(", 100, 100),
    ("relay_fetch(", 100, 100),
    ("relay_settle(", 100, 100),
    ("relay_fire_timers(", 300, 300),
    ("relay_peek(", 100, 100),
    ("clock_compare(", 500, 500),
    ("relay_prune(", 800, 800),
    // These three read the 2,213 pages of held events. The first also reads the held topics.
    ("relay_oldest_pending(", 6500, 4000),
    ("count(distinct", 2500, 2500),
    ("as failure", 2500, 2500),
    ("outbox_fronts(", 300, 300),
    ("pg_stat_get_tuples_inserted", 100, 100),
    ("pg_prepared_xacts", 100, 100),
    ("paused_seconds", 100, 100),
    // These two count up to 100,000 rows, and the first also reads the held topics.
    ("by_topic", 2500, 6000),
    ("overdue_seconds", 100, 6000),
    ("inbox", 100, 100),
    ("", 100, 100),
];

const ROWS: u32 = 100_000;
const TABLES: &str =
    "outbox outbox_timer outbox_held_event outbox_held_topic outbox_published relay_batch";
/// Rows that the work has no reason to read.
const FILL: &str = "
    insert into oncebox.outbox (id, topic, key, payload)
    select gen_random_uuid(), 'other', n::text::bytea, repeat('x', 100)::bytea from generate_series(1, {rows}) n;
    insert into oncebox.outbox_held_event (seq, id, topic, key, error)
    select seq, id, topic, key, repeat('x', 100) from oncebox.outbox;
    insert into oncebox.outbox_published (published_at, staged_at, id, topic, payload)
    select now() + interval '1 min', staged_at, id, topic, payload from oncebox.outbox;
    insert into oncebox.outbox_timer (due_at, id, name, topic, payload)
    select now() + {due} + seq * interval '1 ms', id, seq, topic, payload from oncebox.outbox";
/// What a busy relay leaves of the rows that are few while they live.
const LITTER: &str = "
    insert into oncebox.outbox_held_topic (topic, error)
    select 'other' || n, repeat('x', 100) from generate_series(1, {rows} / 10) n;
    insert into oncebox.relay_batch (token, bounds) select gen_random_uuid(), '{1,2}' from generate_series(1, {rows} / 2);
    insert into oncebox.relay_lease (holder, holder_label, duration, expires_at)
    select gen_random_uuid(), 'earlier', '6 s', now() - n * interval '1 ms' from generate_series(1, {rows} / 2) n;
    delete from oncebox.relay_lease where holder_label = 'earlier'";
/// Pruning goes on from the first event that is still kept.
const STILL_KEPT: &str = "
    insert into oncebox.outbox_published (published_at, staged_at, id, topic)
    values (now() + interval '1 min', now(), gen_random_uuid(), 'other')";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scene {
    Usual,
    /// A held snapshot keeps what has passed through each table.
    Dead,
    /// The same, for an idle outbox in a fleet.
    DeadInFleet,
    /// Events are held, timers wait and published events are kept.
    Live,
}

impl Scene {
    fn sql(self, rows: u32) -> String {
        let empty = |table| format!("; delete from oncebox.{table}");
        let sql = match self {
            Self::Usual => String::new(),
            Self::Live => FILL.replace("{due}", "interval '1 day'"),
            Self::Dead | Self::DeadInFleet => {
                let fill = FILL.replace("{due}", "interval '-1 day'");
                let emptying = String::from_iter(TABLES.split(' ').map(empty));
                format!("{fill}; {LITTER}{emptying}; {STILL_KEPT}")
            }
        };
        sql.replace("{rows}", &rows.to_string())
    }
}

/// Counts the statements of one role, under which the programs run.
struct Meter<'a> {
    observer: &'a Rig<'static>,
    role: u32,
    scene: Scene,
}

impl Meter<'_> {
    fn statements(&self) -> String {
        format!("from pg_stat_statements where userid = {}", self.role)
    }

    async fn reset(&self) -> Result<()> {
        let reset = format!("select pg_stat_statements_reset({}, 0, 0)", self.role);
        self.observer.sql(&reset).await
    }

    /// Waits until each of these has run so often since the last reset.
    async fn await_calls(&self, calls: u32, parts: &[&str]) -> Result<()> {
        for part in parts {
            let from = self.statements();
            let have_run = format!("sum(calls) >= {calls} {from} and strpos(query, '{part}') > 0");
            self.observer.until(&have_run).await?;
        }
        Ok(())
    }

    /// Returns the statements that have cost too much since the last reset, and resets.
    async fn read(&self, phase: &str) -> Result<Vec<String>> {
        let query = format!(
            "select query, (shared_blks_hit + shared_blks_read) / calls {} order by 2 desc",
            self.statements()
        );
        let (mut excesses, mut figures) = (Vec::new(), Vec::new());
        for row in self.observer.client.query(&query, &[]).await? {
            let (text, buffers): (&str, i64) = (row.get(0), row.get(1));
            let fitting = MOST_BUFFERS.iter().find(|row| text.contains(row.0));
            let &(part, among_dead, among_live) = fitting.expect("the last row fits all");
            let most = match self.scene {
                Scene::Live => among_live,
                _ => among_dead,
            };
            if buffers > most {
                let name = if part.is_empty() { text } else { part };
                excesses.push(format!("{:?}, {phase}: {name} {buffers}", self.scene));
            }
            if figures.iter().all(|(known, _)| *known != part) {
                figures.push((part, buffers));
            }
        }
        println!("{:?}, {phase}: {figures:?}", self.scene);
        self.reset().await?;
        Ok(excesses)
    }
}

/// What the console asks for each sample.
async fn sample(admin: &Admin) -> Result<()> {
    admin.traffic().await?;
    admin.status().await?;
    let first = Filter::default().limit(20);
    Ok(admin.failures(first).await.map(drop)?)
}

/// Runs every statement of an event and a timer, often enough for Postgres to settle on a cached plan.
async fn work(rig: &Rig<'_>, topic: &str) -> Result<()> {
    let before = rig.kafka.read_committed(topic).await?.len();
    for round in 0..8 {
        let timer = format!("select oncebox.schedule('{topic}', 'k', 'v', now()");
        for statement in [
            format!("select oncebox.stage('{topic}', 'k', 'v')"),
            format!("{timer} + '1 day', name => 'far')"),
            "select oncebox.cancel('far')".into(),
            format!("{timer})"),
        ] {
            rig.sql(&statement).await?;
        }
        rig.kafka
            .wait_for_records(topic, before + 2 * round + 2)
            .await?;
    }
    Ok(())
}

async fn measure(postgres: &Postgres, scene: Scene) -> Result<Vec<String>> {
    let observer = Rig::on_postgres(postgres).await?;
    let topic = observer.kafka.topic(1).await?;
    // The statistics are those of empty tables, until the last phase.
    observer.sql("create extension pg_stat_statements").await?;
    observer.sql("vacuum analyze").await?;
    let dump = observer.database.connect().await?;
    dump.batch_execute("begin isolation level repeatable read; select pg_current_xact_id()")
        .await?;
    observer.sql(&scene.sql(ROWS)).await?;

    let rig = observer
        .at(observer.database.with_own_role().await?)
        .await?;
    let meter = Meter {
        observer: &observer,
        role: rig.value("select current_user::regrole::oid").await?,
        scene,
    };
    let (url, folder) = (rig.database.url(), scratch_folder("costs")?);
    let (list, name) = (folder.path().join("outboxes.toml"), unique_name("costs"));
    let entry = format!("fleet = '{name}'\n[[outbox]]\nname = '{name}'\ndatabase_url = '{url}'");
    std::fs::write(&list, entry)?;
    // Each second brings a round of chores.
    let flags = "--keep-published 1s";
    let (_relays, poll) = match scene {
        Scene::DeadInFleet => {
            let flags = format!("{flags} --outboxes {}", list.display());
            (vec![rig.leader(&flags).await?], "relay_peek(")
        }
        _ => (
            vec![rig.leader(flags).await?, rig.relay(flags)?],
            "relay_claim_lane(",
        ),
    };
    let admin = Admin::builder(&url).build()?;
    let ticks = [poll, "relay_oldest_pending(", "relay_prune("];
    // A program's first look passes over every dead and held row.
    sample(&admin).await?;
    meter.await_calls(5, &[poll]).await?;
    meter.await_calls(3, &ticks).await?;
    meter.reset().await?;

    let mut excesses = Vec::new();
    for phase in ["idle", "busy", "analyzed"] {
        match phase {
            "idle" => {}
            _ if scene == Scene::DeadInFleet => break,
            "busy" => work(&rig, &topic).await?,
            _ => {
                observer.sql("analyze").await?;
                meter.reset().await?;
                work(&rig, &topic).await?;
            }
        }
        sample(&admin).await?;
        meter.await_calls(2, &ticks).await?;
        excesses.extend(meter.read(phase).await?);
    }
    Ok(excesses)
}

#[tokio::test]
async fn no_statement_reads_more_among_dead_or_waiting_rows() -> Result<()> {
    let postgres = Postgres::builder()
        .setting("shared_preload_libraries", "pg_stat_statements")
        .setting("autovacuum", "off")
        .setting("fsync", "off")
        .start()
        .await?;
    let scenes = [Scene::Usual, Scene::Dead, Scene::DeadInFleet, Scene::Live];
    let excesses = try_join_all(scenes.map(|scene| measure(&postgres, scene))).await?;
    let excesses = excesses.concat();
    ensure!(excesses.is_empty(), "{excesses:#?}");
    Ok(())
}

/// The pending events and the overdue timers.
async fn waiting(admin: &Admin) -> Result<(i64, i64)> {
    let status = admin.status().await?;
    let events = status.pending.iter().map(|topic| topic.events).sum();
    Ok((events, status.timers.overdue))
}

#[tokio::test]
async fn a_status_that_starts_where_the_last_did_misses_nothing() -> Result<()> {
    let rig = Rig::new().await?;
    let admin = Admin::builder(&rig.database.url()).build()?;
    let both = "select oncebox.stage('t', 'k', 'v');
        insert into oncebox.outbox_timer (due_at, scheduled_at, id, topic)
        values (now() - interval '1 h', now() - interval '1 h', gen_random_uuid(), 't')";
    // The newest transaction is missing from a snapshot's list of open ones, and an older one is on it.
    for is_overtaken in [false, true] {
        let late = rig.database.connect().await?;
        late.batch_execute(&format!("begin; {both}")).await?;
        if is_overtaken {
            rig.sql("select pg_current_xact_id()").await?;
        }
        assert_eq!(waiting(&admin).await?, (0, 0));
        late.batch_execute("commit").await?;
        assert_eq!(waiting(&admin).await?, (1, 1));
        rig.sql(
            "drop table if exists events, timers;
            create table events as table oncebox.outbox; create table timers as table oncebox.outbox_timer;
            delete from oncebox.outbox; delete from oncebox.outbox_timer",
        )
        .await?;
    }

    // A restore brings rows back with their old numbers and transaction ids.
    assert_eq!(waiting(&admin).await?, (0, 0));
    rig.sql(
        "truncate oncebox.outbox, oncebox.outbox_timer;
        insert into oncebox.outbox overriding system value table events;
        insert into oncebox.outbox_timer overriding system value table timers",
    )
    .await?;
    assert_eq!(waiting(&admin).await?, (1, 1));
    Ok(())
}

#[tokio::test]
async fn rows_that_were_copied_in_behind_the_fronts_show_within_five_minutes() -> Result<()> {
    let rig = Rig::new().await?;
    // As a restore of the data alone brings them, with their old numbers and transaction ids.
    rig.sql(
        "select setval('oncebox.outbox_seq_seq', 100), setval('oncebox.outbox_published_number_seq', 100);
        insert into oncebox.outbox_published (staged_at, id, topic) values (now(), gen_random_uuid(), 't');
        create table last as select to_jsonb(fronts) as hint from oncebox.outbox_fronts(null, true) fronts;
        insert into oncebox.outbox (seq, xid, id, topic) overriding system value values (7, '3', gen_random_uuid(), 't');
        insert into oncebox.outbox_timer (due_at, xid, id, topic) values ('2020-01-01Z', '3', gen_random_uuid(), 't');
        insert into oncebox.outbox_published (number, staged_at, id, topic) overriding system value
        values (7, now(), gen_random_uuid(), 't')",
    )
    .await?;
    // Each look hands on the time of the last full one, and the clock may have gone back since.
    for (age, shows) in [("4 min", false), ("5 min", true), ("-1 h", true)] {
        let aged = format!("(hint || jsonb_build_object('began', now() - interval '{age}'))::json");
        let found = format!(
            "select array[first_seq = 7, first_due_at = '2020-01-01Z', first_number = 7,
                to_jsonb(fronts) -> 'began' is distinct from aged::jsonb -> 'began']
            from last, cast({aged} as json) aged, oncebox.outbox_fronts(aged, true) fronts"
        );
        assert_eq!(rig.value::<Vec<bool>>(&found).await?, [shows; 4], "{age}");
    }
    Ok(())
}

#[tokio::test]
async fn a_hold_counts_also_in_a_table_that_is_large_with_dead_rows() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, missing) = (rig.kafka.topic(1).await?, unique_name("missing"));
    let dump = rig.database.connect().await?;
    dump.batch_execute("begin isolation level repeatable read; select 1")
        .await?;
    rig.sql(&Scene::Dead.sql(10_000)).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'stuck', 'v', partition => 3), oncebox.stage('{missing}', 'k', 'v')"
    ))
    .await?;
    let _relay = rig.relay("")?;
    rig.until("exists (select from oncebox.outbox_held_event, oncebox.outbox_held_topic)")
        .await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', 'stuck', 'behind')"
    ))
    .await?;
    rig.stage(&topic, 0..10).await?;
    rig.until("count(*) = 3 from oncebox.outbox").await?;
    check_once(&rig.kafka.wait_for_records(&topic, 10).await?, 0..10)
}
