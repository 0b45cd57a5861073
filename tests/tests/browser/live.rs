//! Pages that stay open, while rows come and go, and through an outage.

use anyhow::Result;
use fantoccini::{
    Locator,
    actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction},
    key::Key,
};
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
    let time = regex::Regex::new(r"had at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC,")?;
    assert!(time.is_match(&browser.text().await?));
    console.process.thaw()?;
    loses(&browser, "Stale").await?;
    browser.has_no_complaints().await
}

/// Where the focused control leads, or null if nothing has the focus.
const TARGET: &str = "const focused = document.activeElement;
    return focused.form?.getAttribute('action') ?? focused.getAttribute('href')";

/// Focuses the `button` with this label in the row that has this text, and returns its target.
async fn focus(browser: &Browser, row: &str, label: &str) -> Result<serde_json::Value> {
    browser.sees(row).await?;
    let path = format!("//tr[contains(., '{row}')]//button[. = '{label}']");
    let focus = format!("document.evaluate({path:?}, document).iterateNext().focus(); {TARGET}");
    browser.run(&focus).await
}

async fn loses(browser: &Browser, text: &str) -> Result<()> {
    eventually(&format!("{text} has gone"), || async {
        Ok(!browser.text().await?.contains(text))
    })
    .await
}

#[tokio::test]
async fn a_control_stays_with_its_row_and_vanishes_with_it() -> Result<()> {
    let rig = Rig::new().await?;
    rig.sql(
        "select oncebox.stage('orders', 'held-' || n, 'x') from generate_series(1, 4) n;
        insert into oncebox.outbox_held_event (seq, id, topic, key, error)
        select seq, id, topic, key, 'too large' from oncebox.outbox;
        insert into oncebox.inbox_consumer (consumer) values ('billing')",
    )
    .await?;
    rig.add_gaps("billing").await?;
    let release = async |key| {
        let sql = format!("delete from oncebox.outbox_held_event where key = '{key}'");
        rig.sql(&sql).await
    };
    let console = rig.console("--allow-actions").await?;
    let browser = Browser::open(&console.url).await?;

    browser.go("outbox").await?;
    let second = focus(&browser, "held-2", "Discard").await?;
    let first = browser.tab.find(Locator::Css("td button")).await?;
    let mouse = || MouseActions::new("mouse".to_owned());
    let aim = PointerAction::MoveToElement {
        element: first,
        duration: None,
        x: 0.0,
        y: 0.0,
    };
    browser.tab.perform_actions(mouse().then(aim)).await?;
    release("held-1").await?;
    loses(&browser, "held-1").await?;
    assert_eq!(browser.run(TARGET).await?, second);

    // The next row's button has slid under the pointer.
    let count = "window.sent = 0; onsubmit = (event) => { event.preventDefault(); sent++ }";
    browser.run(count).await?;
    for sent in [0, 1] {
        let button = MOUSE_BUTTON_LEFT;
        let click = mouse().then(PointerAction::Down { button });
        let click = click.then(PointerAction::Up { button });
        browser.tab.perform_actions(click).await?;
        assert_eq!(browser.run("return sent").await?, sent);
    }
    focus(&browser, "held-2", "Discard").await?;
    release("held-2").await?;
    loses(&browser, "held-2").await?;
    let focused = browser.tab.active_element().await?;
    focused.send_keys(&Key::Enter).await?;
    assert_eq!(browser.run("return sent").await?, 1);

    browser.go("consumer?name=billing").await?;
    let second = focus(&browser, "payments:1", "Skip").await?;
    rig.sql("delete from oncebox.inbox_gaps where partition = 0")
        .await?;
    loses(&browser, "payments:0").await?;
    assert_eq!(browser.run(TARGET).await?, second);

    let pause = "document.querySelector('.title button').focus()";
    browser.run(pause).await?;
    rig.oncebox("pause --consumer billing").await?;
    browser.sees("Resume").await?;
    assert!(browser.run(TARGET).await?.is_null());
    browser.has_no_complaints().await
}
