//! Every action, from the page that offers it.

use anyhow::Result;
use fantoccini::key::Key;

use crate::{chromium::Browser, rig::Rig};

const FLAGS: &str = "--allow-actions --actor on-call";

async fn published(rig: &Rig<'_>, topic: &str, count: usize) -> Result<Vec<String>> {
    let records = rig.kafka.wait_for_records(topic, count).await?;
    Ok(records
        .iter()
        .map(|record| record.text().chars().take(20).collect())
        .collect())
}

#[tokio::test]
async fn publishing_is_paused_and_resumed_from_the_overview() -> Result<()> {
    let rig = Rig::new().await?;
    let (topic, _relay, console) = (
        rig.kafka.topic(1).await?,
        rig.leader("").await?,
        rig.console(FLAGS).await?,
    );
    let browser = Browser::open(&console.url).await?;
    browser.go("").await?;
    browser.sees("All is well.").await?;
    browser.click("Pause").await?;
    // By keyboard alone: the reason has the focus.
    browser.sees("Pause publishing?").await?;
    browser
        .tab
        .active_element()
        .await?
        .send_keys(&format!("an upgrade{}", Key::Enter))
        .await?;
    browser.sees("Paused.").await?;
    browser.click("Back to the overview").await?;
    browser.sees("Publishing has been paused").await?;

    browser.click("Outbox").await?;
    rig.sql(&format!("select oncebox.stage('{topic}', 'k', 'waited')"))
        .await?;
    browser.sees(&topic).await?;
    assert_eq!(rig.kafka.read_committed(&topic).await?.len(), 0);
    browser.click("Overview").await?;
    browser.click("Resume").await?;
    browser.confirm("Resume publishing", "", "Resumed.").await?;
    assert_eq!(published(&rig, &topic, 1).await?, ["waited"]);
    assert_eq!(
        rig.history().await?,
        ["on-call: pause, 1, an upgrade", "on-call: resume, 1"]
    );
    browser.click("History").await?;
    browser.sees("an upgrade").await?;
    browser.click("Checks").await?;
    browser.sees("reached 127.0.0.1").await
}

#[tokio::test]
async fn held_events_and_topics_are_retried_and_discarded() -> Result<()> {
    let rig = Rig::new().await?;
    let (small, missing, _relay) = (
        rig.topic_limited_to(2000).await?,
        rig.kafka.topic_name(),
        rig.leader("").await?,
    );
    rig.stage_too_large(&small, "first").await?;
    rig.stage_too_large(&small, "second").await?;
    rig.sql(&format!(
        "select oncebox.stage('{missing}', 'k', 'x') from generate_series(1, 3)"
    ))
    .await?;
    let console = rig.console(FLAGS).await?;
    let browser = Browser::open(&console.url).await?;
    browser.go("outbox").await?;
    browser.sees("raise the topic's max.message.bytes").await?;
    browser.click_in("the whole topic", "Discard").await?;
    browser
        .confirm("Discard 3 events", "a typo", "Discarded 3 events.")
        .await?;

    browser.click("Outbox").await?;
    browser.click("key first").await?;
    browser.sees("1 more of its key").await?;
    browser.click("Discard").await?;
    browser.sees("Discard 1 event?").await?;
    assert_eq!(
        browser
            .run("return document.querySelector('#action form').checkValidity()")
            .await?,
        false
    );
    browser
        .confirm("Discard 1 event", "too large", "Discarded 1 event.")
        .await?;
    assert_eq!(published(&rig, &small, 1).await?, ["after first"]);

    rig.kafka
        .alter_topic(&small, "max.message.bytes", "1000000")
        .await?;
    browser.click("Outbox").await?;
    browser.click_in("key second", "Retry").await?;
    browser
        .confirm("Retry 1 event", "", "The relay will try 1 event again.")
        .await?;
    assert_eq!(published(&rig, &small, 3).await?[2], "after second");
    assert_eq!(rig.rows("oncebox.outbox_discarded").await?, 4);
    browser.click("Outbox").await?;
    browser.sees("Nothing is held.").await
}

#[tokio::test]
async fn failures_are_mended_singly_by_selection_and_by_cause() -> Result<()> {
    let rig = Rig::new().await?;
    let billing = rig.billing().await?;
    let messages = [
        ("alpha", r#"{"cents":1}"#, "card 1 declined"),
        ("alpha", "2", ""),
        ("beta", "3", "card 2 declined"),
        ("gamma", "4", "card 3 declined"),
        ("delta", "5", "unknown currency"),
        ("epsilon", "6", "unknown currency"),
        ("zeta", "7", "no address"),
        ("omega", "8", "no address"),
        ("sigma", "9", "no phone"),
    ];
    rig.send(&billing, &messages).await?;
    rig.mend().await?;
    let console = rig.console(FLAGS).await?;
    let browser = Browser::open(&console.url).await?;
    browser.go("failures").await?;
    browser.sees("8 failures, by cause").await?;

    browser.click("alpha").await?;
    browser.sees("alpha/2").await?;
    browser.sees("The payload is hidden.").await?;
    for (format, shown) in [
        ("JSON", "{\n  \"cents\": 1\n}"),
        ("Text", r#"{"cents":1}"#),
        ("Hex", "0000  7b 22 63"),
    ] {
        browser.click(format).await?;
        browser.sees(shown).await?;
    }
    browser.click("Retry").await?;
    browser
        .confirm("Retry 1 message", "", "will try 1 message again")
        .await?;

    browser.click("Back to the failures").await?;
    browser.click("card # declined").await?;
    browser.click("Retry all that match").await?;
    browser
        .confirm("Retry 2 messages", "", "will try 2 messages again")
        .await?;

    browser.click("Back to the failures").await?;
    browser.click("show all").await?;
    browser.tick("delta").await?;
    browser.click("Retry selected").await?;
    browser
        .confirm("Retry 1 message", "", "will try 1 message again")
        .await?;

    browser.click("Back to the failures").await?;
    browser.fill("error", "ADDRESS").await?;
    browser.click("Search").await?;
    browser.tick("Select this page").await?;
    browser.click("Discard selected").await?;
    browser
        .confirm("Discard 2 messages", "test orders", "Discarded 2 messages.")
        .await?;
    // Going back and confirming again changes nothing.
    browser.tab.back().await?;
    browser.tab.refresh().await?;
    browser.sees("Discarded 2 messages.").await?;

    browser.click("Back to the failures").await?;
    browser.click("show all").await?;
    browser.click("sigma").await?;
    browser.click("Discard").await?;
    browser
        .confirm("Discard 1 message", "a fraud", "Discarded 1 message.")
        .await?;
    browser.click("Back to the failures").await?;
    browser.click("Discard all that match").await?;
    browser
        .confirm("Discard 1 message", "the rest", "Discarded 1 message.")
        .await?;
    browser.click("Back to the failures").await?;
    browser.sees("Nothing has failed here.").await?;
    browser.tick("Discarded").await?;
    browser.click("Search").await?;
    browser.sees("Discarded: test orders").await?;

    rig.until("not exists (select from oncebox.inbox_set_aside)")
        .await?;
    assert_eq!(rig.effects("alpha").await?, [r#"{"cents":1}"#, "2"]);
    assert_eq!(rig.rows("effects").await?, 5);
    assert_eq!(
        rig.rows("oncebox.inbox_discarded where key in ('zeta', 'omega', 'sigma', 'epsilon')")
            .await?,
        4
    );
    assert_eq!(rig.history().await?.len(), 6);
    Ok(())
}

#[tokio::test]
async fn a_consumer_is_paused_and_reprocesses_from_its_page_and_from_a_trace() -> Result<()> {
    let rig = Rig::new().await?;
    let billing = rig.billing().await?;
    rig.send(
        &billing,
        &[
            ("order-1", "a", ""),
            ("order-1", "b", ""),
            ("order-2", "c", ""),
        ],
    )
    .await?;
    let console = rig.console(FLAGS).await?;
    let browser = Browser::open(&console.url).await?;
    browser.go("consumers").await?;
    browser.click(&billing.name).await?;
    browser.sees(&format!("{}: 0", billing.topic)).await?;
    browser.click("Pause").await?;
    browser
        .confirm(&format!("Pause {}", billing.name), "", "Paused.")
        .await?;

    browser.click("Back to the consumer").await?;
    browser.click("Reprocess").await?;
    browser.tick("Every message").await?;
    browser.click("Count").await?;
    browser
        .confirm("Reprocess 3 messages", "", "has been asked")
        .await?;
    browser.click("Watch it").await?;
    browser.sees("the consumer is paused").await?;
    browser.click("Cancel").await?;
    browser.confirm("Cancel the rerun", "", "Cancelled").await?;
    browser.click("Back to the rerun").await?;
    browser.sees("It was cancelled").await?;
    browser.click(&billing.name).await?;
    browser.click("Resume").await?;
    browser
        .confirm(&format!("Resume {}", billing.name), "", "Resumed.")
        .await?;

    browser.click("Trace").await?;
    browser.fill("topic", &billing.topic).await?;
    for (text, events) in [("order-2/c", "1 event,"), ("order-1", "2 events,")] {
        browser.fill("q", text).await?;
        browser
            .tab
            .active_element()
            .await?
            .send_keys(&Key::Enter)
            .await?;
        browser.sees(events).await?;
    }
    browser.click("Reprocess").await?;
    browser.click("Count").await?;
    browser
        .confirm("Reprocess 1 message", "it was skipped", "has been asked")
        .await?;
    browser.click("Watch it").await?;
    browser.sees("finished").await?;
    assert_eq!(
        [rig.effects("order-1").await?, rig.effects("order-2").await?],
        [&["a", "b", "a"][..], &["c"]]
    );
    browser.click_in_main("Trace").await?;
    browser.sees("reprocessed").await?;

    rig.mend().await?;
    rig.send(&billing, &[("order-3", "d", "declined")]).await?;
    rig.until("(select max(next_offset) from oncebox.inbox_offsets) = 4")
        .await?;
    rig.sql("delete from mended").await?;
    browser
        .go(&format!("reprocess?consumer={}&key=+order-3", billing.name))
        .await?;
    browser.click("Count").await?;
    browser
        .confirm("Reprocess 1 message", "", "has been asked")
        .await?;
    browser.click("Watch it").await?;
    browser
        .sees("Failed. It found 1 message, and ran 0; 1 failed.")
        .await?;
    assert_eq!(
        browser
            .run("return document.querySelector('.good')")
            .await?,
        serde_json::Value::Null
    );
    Ok(())
}

#[tokio::test]
async fn timers_are_found_fired_and_cancelled() -> Result<()> {
    let rig = Rig::new().await?;
    let topic = rig.kafka.topic(1).await?;
    for name in ["pay/1", "pay/2", "pay/3", "pay/4", "remind/1"] {
        rig.schedule(&topic, name).await?;
    }
    rig.sql(&format!(
        "select oncebox.schedule('{topic}', 'k', 'late', now(), name => 'late')"
    ))
    .await?;
    rig.sql("update oncebox.outbox_timer set due_at = due_at - interval '1 h', scheduled_at = due_at - interval '2 h' where name = 'late'").await?;
    let console = rig.console(FLAGS).await?;
    let browser = Browser::open(&console.url).await?;
    browser.go("timers").await?;
    browser.click("1 overdue").await?;
    browser.sees("overdue by 1h").await?;
    let _relay = rig.leader("").await?;
    assert_eq!(published(&rig, &topic, 1).await?, ["late"]);

    browser.click("Timers").await?;
    browser.fill("name", "pay/").await?;
    browser.click("Search").await?;
    assert!(!browser.text().await?.contains("remind/1"));
    browser.tick("pay/2").await?;
    browser.click("Fire selected now").await?;
    browser
        .confirm("Fire 1 timer", "", "Fired 1 timer.")
        .await?;
    browser.click("Back to the timers").await?;
    browser.tick("pay/1").await?;
    browser.click("Cancel selected").await?;
    browser
        .confirm("Cancel 1 timer", "", "Cancelled 1 timer.")
        .await?;
    browser.click("Timers").await?;
    browser.click("remind/1").await?;
    browser.click("Fire now").await?;
    browser
        .confirm("Fire 1 timer", "", "Fired 1 timer.")
        .await?;
    browser.go(&format!("timers?topic={topic}")).await?;
    browser.click("Cancel all that match").await?;
    browser
        .confirm("Cancel 2 timers", "", "Cancelled 2 timers.")
        .await?;
    assert_eq!(
        published(&rig, &topic, 3).await?,
        ["late", "pay/2", "remind/1"]
    );
    assert_eq!(rig.rows("oncebox.outbox_timer").await?, 0);
    Ok(())
}

#[tokio::test]
async fn gaps_are_acknowledged_retried_and_skipped() -> Result<()> {
    let rig = Rig::new().await?;
    rig.add_gaps("ledger").await?;
    let console = rig.console(FLAGS).await?;
    let browser = Browser::open(&console.url).await?;
    browser.go("consumer?name=ledger").await?;
    browser.sees("5 to 8").await?;
    for (partition, action, outcome) in [
        (0, "Acknowledge", "Acknowledged"),
        (1, "Retry", "will retry"),
        (2, "Skip", "will skip"),
    ] {
        browser
            .click_in(&format!("payments:{partition}"), action)
            .await?;
        browser
            .confirm(&format!("{action} 1 gap"), "why", outcome)
            .await?;
        browser.click("Back to the consumer").await?;
    }
    assert_eq!(
        rig.history().await?,
        ["ack", "retry", "skip"].map(|action| format!("on-call: gaps {action}, 1, why"))
    );
    assert_eq!(
        rig.rows("oncebox.inbox_gaps where acknowledged_at is null")
            .await?,
        0
    );
    Ok(())
}
