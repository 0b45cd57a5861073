//! A page that stays open through an outage.

use anyhow::Result;
use oncebox_harness::{Postgres, eventually};

use crate::{chromium::Browser, rig::Rig};

#[tokio::test]
async fn an_open_page_says_when_it_is_stale_and_comes_back_unaided() -> Result<()> {
    let postgres = Postgres::start().await?;
    let rig = Rig::on_postgres(&postgres).await?;
    let console = rig.console("").await?;
    let browser = Browser::open(&console.url).await?;
    browser.go("overview").await?;
    browser.sees("All is well.").await?;
    browser
        .run("document.querySelector('.pipeline a').focus()")
        .await?;
    rig.sql("select oncebox.stage('orders', 'k', 'x')").await?;
    browser.sees("No relay is running").await?;
    assert_eq!(browser.tab.active_element().await?.text().await?, "Timers");

    postgres.crash().await?;
    browser.sees("Stale: these figures are from").await?;
    browser.sees("cannot tell whether all is well").await?;
    browser.click("History").await?;
    browser.sees("Postgres is not answering").await?;
    postgres.restart().await?;
    browser.sees("No such action is on record.").await?;
    browser.click("Overview").await?;
    browser.sees("No relay is running").await?;

    console.process.freeze()?;
    browser.sees("this page cannot reach the console").await?;
    console.process.thaw()?;
    eventually("nothing is stale", || async {
        Ok(!browser.text().await?.contains("Stale"))
    })
    .await?;
    browser.has_no_complaints().await
}
