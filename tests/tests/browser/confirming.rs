//! An action shows its rows first, changes only those, and is green only if it is done.

use anyhow::Result;
use oncebox_harness::Proxy;

use crate::{chromium::Browser, rig::Rig};

impl Browser {
    async fn ends(&self, what: &str, outcome: &str) -> Result<()> {
        self.confirm(what, "a test", outcome).await?;
        let is_green = self.run("return !!document.querySelector('.notice.good')");
        assert_eq!(is_green.await?, outcome.starts_with("Done."), "{outcome}");
        Ok(())
    }
}

#[tokio::test]
async fn an_action_shows_its_rows_and_says_what_came_of_it() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 3, "unknown currency USD").await?;
    rig.set_aside("billing", 5, "unknown currency USDT").await?;
    rig.sql(
        "update oncebox.inbox_set_aside set key = convert_to('order-' || seq, 'UTF8'),
        state = case when seq in (4, 5) then 'in_doubt' else state end",
    )
    .await?;
    let proxy = Proxy::to(rig.database.port())?;
    let console = rig
        .via(proxy.port())
        .await?
        .console("--allow-actions")
        .await?;
    let browser = Browser::open(&console.url).await?;

    browser.go("failures").await?;
    browser.click("unknown currency USD").await?;
    browser.click("Discard all that match").await?;
    browser
        .sees("payments order-3 unknown currency USD")
        .await?;
    let reason = "The provider has dropped this currency. ".repeat(15) + "The end.";
    browser
        .confirm("Discard 3 messages", &reason, "Done. Discarded 3 messages.")
        .await?;
    assert_eq!(rig.rows("oncebox.inbox_set_aside").await?, 5);

    // A second tab has counted the same, and the messages fail anew before it confirms.
    let mut tabs = Vec::new();
    for _ in 0..2 {
        browser.go("failures?consumer=billing").await?;
        browser.tick("Select this page").await?;
        browser.click("Retry selected").await?;
        browser.sees("In doubt: 2 messages.").await?;
        tabs.push(browser.tab.current_url().await?);
    }
    let waits = "Waiting. The consumer will try 5 messages again. That has not taken effect yet, since no instance";
    browser.ends("Retry 5 messages", waits).await?;
    rig.sql("select oncebox.inbox_change_set_aside(seq, 'failed', true, 1, null, 'again', null, true) from oncebox.inbox_set_aside").await?;
    browser.tab.goto(tabs[0].as_str()).await?;
    browser
        .ends(
            "Retry 5 messages",
            "Nothing done. Nothing was changed. Missed 5 messages",
        )
        .await?;
    assert_eq!(
        rig.rows("oncebox.inbox_set_aside where state = 'failed'")
            .await?,
        5
    );

    browser.click("History").await?;
    browser
        .run("document.querySelectorAll('details').forEach(one => one.open = true)")
        .await?;
    for text in [
        &*reason,
        "with 2 in doubt",
        "order-4",
        "In doubt: unknown currency USDT",
        "nothing done",
    ] {
        browser.sees(text).await?;
    }

    // Between the list and the count, one timer is replaced and one fires.
    for name in ["replaced", "fired", "kept"] {
        rig.schedule("later", name).await?;
    }
    browser.click("Timers").await?;
    browser.tick("Select this page").await?;
    rig.schedule("later", "replaced").await?;
    rig.sql("select oncebox.cancel('fired')").await?;
    browser.click("Fire selected now").await?;
    browser.sees("kept later k due at").await?;
    browser
        .ends("Fire 1 timer", "Partly done. Fired 1 timer.")
        .await?;
    assert_eq!(
        rig.value::<String>("select name from oncebox.outbox_timer")
            .await?,
        "replaced"
    );

    browser.go("timers?topic=later").await?;
    browser.click("Cancel all that match").await?;
    rig.schedule("later", "replaced").await?;
    browser
        .ends(
            "Cancel 1 timer",
            "Nothing done. Nothing was changed. Missed 1 timer",
        )
        .await?;

    rig.add_gaps("ledger").await?;
    browser.click("Consumers").await?;
    browser.click("ledger").await?;
    browser.click_in("payments:0", "Acknowledge").await?;
    browser.sees("partition 0, offsets 5 to 8").await?;
    proxy.refuse();
    browser.ends("Acknowledge 1 gap", "Failed.").await?;
    browser.sees("Nothing was changed.").await?;
    assert!(!browser.text().await?.contains("step"));
    browser.has_no_complaints().await
}
