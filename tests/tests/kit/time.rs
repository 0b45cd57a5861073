//! Time that the test advances.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use oncebox_inbox::{IdSource, Message};
use oncebox_outbox::{Event, Outbox};

use crate::{
    events::Booked,
    notes::{consumer, kit, note, notes},
};

const DAY: Duration = Duration::from_secs(86_400);

#[tokio::test]
async fn a_timer_that_sets_the_next_fires_at_each_of_its_times() -> Result<()> {
    let mut kit = kit().await?.loop_limit(30);
    let start = kit.now();
    let routes = consumer(&kit, "daily").routes(Outbox::new()).on(
        async move |tx, Booked { cents: day, .. }, message, outbox| {
            let now: SystemTime = tx.query_one("select now()", &[]).await?.get(0);
            let days = [now, message.timestamp().unwrap()].map(|time| {
                (time + Duration::from_secs(1))
                    .duration_since(start)
                    .unwrap()
                    .as_secs()
                    / 86_400
            });
            note(tx, &day.to_string(), format!("{days:?}")).await?;
            let next = Event::of(&Booked::new("daily", day + 1));
            // A fixed time and a delay take turns.
            let timer = if day % 2 == 0 {
                next.at(start + DAY * (day as u32 + 1))
            } else {
                next.after(DAY)
            };
            outbox.schedule(tx, timer.name("daily")).await?;
            Ok(())
        },
    );
    kit.add(&routes.build()?).await?;
    kit.send(Event::of(&Booked::new("daily", 0))).await?;
    let report = kit.advance(DAY * 7 / 2).await?;
    assert_eq!(
        notes(&kit.pool()).await?,
        ["0: [0, 0]", "1: [1, 1]", "2: [2, 2]", "3: [3, 3]"]
    );
    assert!(
        report.timers[0].due_in.abs_diff(DAY / 2) < Duration::from_secs(600),
        "{report}"
    );

    let endless = kit.advance(DAY * 365).await.unwrap_err().to_string();
    assert!(
        endless.contains("timers keep firing, such as one for ledger (booked)"),
        "{endless}"
    );
    assert!(
        kit.advance(Duration::MAX)
            .await
            .unwrap_err()
            .to_string()
            .contains("1,000 years")
    );
    Ok(())
}

#[tokio::test]
async fn a_window_ends_and_an_id_expires_as_time_passes() -> Result<()> {
    let mut kit = kit().await?;
    for (name, window) in [("window", Some(DAY)), ("plain", None)] {
        let builder = consumer(&kit, name).topic("alerts").id(IdSource::content());
        let builder = window
            .into_iter()
            .fold(builder, |builder, window| builder.window(window));
        kit.add(&builder.build(async move |tx, _| note(tx, name, "handled").await)?)
            .await?;
    }
    let alert = Message::new("alerts", "disk full");
    for (wait, handled_so_far) in [(Duration::ZERO, 2), (DAY / 2, 2), (DAY, 3), (DAY * 6, 5)] {
        kit.advance(wait).await?;
        kit.send_message(alert.clone());
        kit.settle().await?;
        assert_eq!(notes(&kit.pool()).await?.len(), handled_so_far);
    }
    Ok(())
}

#[tokio::test]
async fn a_dump_that_sets_the_search_path_does_not_stop_the_clock() -> Result<()> {
    let mut kit = kit().await?;
    kit.execute(
        "select oncebox.schedule('later', 'k', 'v', now() + interval '1 day', name => 'one')",
    )
    .await?;
    kit.execute("select pg_catalog.set_config('search_path', '', false)")
        .await?;
    kit.settle().await?.assert_timers(&["one"]);
    let report = kit.advance(DAY).await?;
    report.assert_timers(&[]);
    assert!(
        report.to_string().contains("the kit has no consumer"),
        "{report}"
    );

    kit.add(
        &consumer(&kit, "c")
            .topic("other")
            .build(async |_, _| Ok(()))?,
    )
    .await?;
    let report = kit.settle().await?.to_string();
    assert!(
        report.contains(r#"reads these topics: {"later"}"#),
        "{report}"
    );
    Ok(())
}
