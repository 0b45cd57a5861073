//! Searches take what people paste, and pages lead back to where one came from.

use anyhow::{Context, Result};

use crate::{chromium::Browser, rig::Rig};

impl Browser {
    async fn typed(&self, name: &str) -> Result<String> {
        let script = format!("return document.querySelector('input[name={name}]').value");
        Ok(serde_json::from_value(self.run(&script).await?)?)
    }

    async fn search(&self, name: &str, text: &str, shown: &str) -> Result<()> {
        self.fill(name, text).await?;
        self.click("Search").await?;
        self.sees(shown).await
    }
}

#[tokio::test]
async fn a_search_takes_what_is_pasted_and_is_not_lost() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 3, "card declined").await?;
    rig.set_aside("ledger", 1, "no account").await?;
    rig.sql(
        "update oncebox.inbox_set_aside set key = (array['a', ' a', 'b', 'only-here'])[seq]::bytea",
    )
    .await?;
    rig.schedule("later", "pay/1").await?;
    let console = rig.console("--allow-actions").await?;
    let browser = Browser::open(&console.url).await?;

    browser.go("failures?consumer=billing").await?;
    for (key, number) in [(" a", "2"), ("a ", "1"), ("  b ", "3")] {
        browser.search("key", key, "1 failure, by cause").await?;
        assert_eq!(browser.typed("ids").await?, number, "{key:?}");
    }
    browser
        .search("since", "yesterday", "or an age such as 2h")
        .await?;
    assert_eq!(
        [
            browser.typed("since").await?,
            browser.typed("key").await?.trim().into()
        ],
        ["yesterday", "b"]
    );
    browser
        .search("since", "2020-01-01 09:00:00 UTC (7years ago)", "1 failure")
        .await?;
    browser
        .search("until", "2020-01-02", "Nothing matches.")
        .await?;
    browser.fill("until", "").await?;
    browser.search("since", "2h", "1 failure").await?;
    let address = browser.tab.current_url().await?;
    let since = address.query_pairs().find(|(name, _)| name == "since");
    assert!(since.context("no time")?.1.ends_with('Z'), "{address}");

    browser.click("b").await?;
    browser.click("Hex").await?;
    browser.click("Retry").await?;
    browser.click("Back to the failure").await?;
    browser.click("← Back to the failures").await?;
    assert_eq!(browser.typed("key").await?, "b");
    browser
        .search("key", "only-here", "This search matches in ledger.")
        .await?;
    browser.click("ledger").await?;
    browser.sees("no account").await?;
    assert_eq!(browser.typed("key").await?, "only-here");

    browser.click("Outbox").await?;
    browser.click("Pause").await?;
    browser
        .confirm("Pause publishing", "an upgrade", "Paused.")
        .await?;
    browser.click("Back to the outbox").await?;
    browser.sees("an upgrade").await?;

    browser.click("History").await?;
    browser
        .search("consumer", "biling", "the consumers are billing, ledger")
        .await?;
    browser
        .search("consumer", " billing ", "No such action")
        .await?;
    browser.go("reprocess?consumer=billing").await?;
    browser.fill("key", "order-7").await?;
    browser.fill("since", "soon").await?;
    browser.click("Count").await?;
    browser.sees("or an age such as 2h").await?;
    assert_eq!(
        [browser.typed("key").await?, browser.typed("since").await?],
        ["order-7", "soon"]
    );

    browser.click("Timers").await?;
    browser.search("name", " pay/ ", "pay/1").await?;
    browser.click("pay/1").await?;
    browser.click_in_main("Trace").await?;
    browser.sees("scheduled").await?;
    browser.has_no_complaints().await
}
