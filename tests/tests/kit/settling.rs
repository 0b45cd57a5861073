//! Carrying events until all is quiet, and what the assertions say.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use anyhow::Result;
use oncebox_inbox::{Failure, Inbox, Selection};
use oncebox_outbox::{Event, Outbox};
use oncebox_testkit::Report;

use crate::{
    events::{Booked, Deposited},
    notes::{consumer, kit, note, notes},
};

#[tokio::test]
async fn a_loop_is_named_and_one_that_ends_is_allowed() -> Result<()> {
    for (delay, rounds, ends) in [
        (None, 10, true),
        (None, i64::MAX, false),
        (Some(Duration::ZERO), i64::MAX, false),
    ] {
        let mut kit = kit().await?.loop_limit(20);
        let ledger = consumer(&kit, "ledger").routes(Outbox::new()).on(
            async |tx, event: Deposited, _, outbox| {
                outbox
                    .stage(tx, Event::of(&Booked::new("ada", event.cents)))
                    .await?;
                Ok(())
            },
        );
        let interest = consumer(&kit, "interest").routes(Outbox::new()).on(
            async move |tx, event: Booked, _, outbox| {
                let more = Event::of(&Deposited::new("ada", event.cents + 1));
                match delay {
                    _ if event.cents == rounds => return Ok(()),
                    None => outbox.stage(tx, more).await?,
                    Some(delay) => outbox.schedule(tx, more.after(delay)).await?,
                };
                Ok(())
            },
        );
        kit.add(&ledger.build()?).await?;
        kit.add(&interest.build()?).await?;
        kit.send(Event::of(&Deposited::new("ada", 1))).await?;
        match kit.settle().await {
            Ok(report) => assert!(ends && report.published.len() == 20, "{report}"),
            Err(error) => {
                let way = "accounts (deposited) -> consumer ledger -> ledger (booked) -> consumer interest -> accounts (deposited)";
                assert!(!ends && error.to_string().contains(way), "{error}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_spends_its_attempts_without_waiting_and_runs_again_after_a_retry() -> Result<()>
{
    let (mut kit, hour) = (kit().await?, Duration::from_secs(3600));
    kit.execute("create table rates (rate integer)").await?;
    let routes = consumer(&kit, "bank").backoff(hour, hour).routes(()).on(
        async |tx, event: Deposited, _, ()| {
            if event.cents == 1 {
                tx.query_one("select from rates", &[]).await?;
            }
            note(tx, &event.account, event.cents).await
        },
    );
    for (account, cents) in [("ada", 1), ("ada", 2), ("bob", 3)] {
        kit.send(Event::of(&Deposited::new(account, cents))).await?;
    }
    kit.add(&routes.build()?).await?;
    kit.settle()
        .await?
        .assert_set_aside(&[("bank", "unexpected number of rows")]);
    let inbox = Inbox::new(kit.pool(), "bank");
    assert_eq!(inbox.failed(&Selection::all(), 1).await?[0].attempts, 10);

    kit.execute("insert into rates values (1)").await?;
    inbox.retry(&Selection::all()).await?;
    kit.settle().await?.assert_set_aside(&[]);
    assert_eq!(notes(&kit.pool()).await?, ["bob: 3", "ada: 1", "ada: 2"]);
    Ok(())
}

#[tokio::test]
async fn each_assertion_can_fail_and_then_shows_what_happened() -> Result<()> {
    let mut kit = kit().await?.hostile(41);
    let routes =
        consumer(&kit, "bank")
            .routes(Outbox::new())
            .on(
                async |tx, event: Deposited, _, outbox| match &*event.account {
                    "bob" => Err(Failure::reject("no such account")),
                    "eve" => Err(Failure::unavailable("the ledger is down")),
                    _ => {
                        let timer =
                            Event::of(&Booked::new("ada", 0)).after(Duration::from_secs(3600));
                        outbox.schedule(tx, timer.name("book/ada")).await?;
                        Ok(())
                    }
                },
            );
    kit.add(&routes.build()?).await?;
    let sent = [("ada", 1), ("ada", 2), ("bob", 3), ("eve", 4)];
    let events =
        |order: [usize; 4]| order.map(|place| Deposited::new(sent[place].0, sent[place].1));
    for event in events([0, 1, 2, 3]) {
        kit.send(Event::of(&event)).await?;
    }
    let report = kit.settle().await?;
    report
        .assert_published(&events([3, 0, 2, 1]))
        .assert_not_published("booked")
        .assert_timers(&["book/ada"]);
    report
        .assert_set_aside(&[("bank", "no such")])
        .assert_stalled(&[("bank", "is down")]);

    let wrong: [&dyn Fn(&Report) -> &Report; 8] = [
        &|report| report.assert_published(&events([1, 0, 2, 3])),
        &|report| report.assert_published(&[Booked::new("ada", 0)]),
        &|report| report.assert_not_published("deposited"),
        &|report| report.assert_not_published("accounts"),
        &|report| report.assert_timers(&[]),
        &|report| report.assert_set_aside(&[]),
        &|report| report.assert_set_aside(&[("other", "no such")]),
        &|report| report.assert_stalled(&[("bank", ""), ("bank", "")]),
    ];
    for assertion in wrong {
        let panic = catch_unwind(AssertUnwindSafe(|| assertion(&report))).unwrap_err();
        let text = panic.downcast_ref::<String>().unwrap();
        for part in [
            r#"accounts (deposited), key ada: {"account":"ada","cents":2}"#,
            r#""book/ada" in "#,
            "no such account",
            "the ledger is down",
            "the seed 41",
        ] {
            assert!(text.contains(part), "{text}");
        }
    }
    Ok(())
}
