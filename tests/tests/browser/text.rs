//! Users' text stays text, whatever markup or bytes it holds.

use anyhow::Result;
use oncebox_harness::NewRecord;

use crate::{chromium::Browser, rig::Rig};

/// Markup, quotes, a terminal's escape, and a character that reverses what follows it.
const HOSTILE: &str =
    "\"'><img id=injected src=x></pre><script>alert()</script>&amp;\u{1b}[J\u{202e}";
const SHOWN: &str =
    r#""'><img id=injected src=x></pre><script>alert()</script>&amp;\u{1b}[J\u{202e}"#;

async fn shows_as_text(browser: &Browser, times: usize) -> Result<()> {
    browser.sees(SHOWN).await?;
    let text = browser.text().await?;
    assert!(text.matches(SHOWN).count() >= times, "{text}");
    assert_eq!(
        browser
            .run("return document.querySelectorAll('#injected, main script').length")
            .await?,
        0
    );
    browser.has_no_complaints().await
}

#[tokio::test]
async fn markup_and_stray_bytes_are_shown_and_still_select_their_message() -> Result<()> {
    let rig = Rig::new().await?;
    let billing = rig.billing().await?;
    let binary = NewRecord::new(*b"\xff\0<b>")
        .key(*b"\xff\0\r\n")
        .id("binary")
        .header("do", "binary");
    let markup = NewRecord::new(HOSTILE)
        .key(HOSTILE)
        .id(HOSTILE)
        .header("do", HOSTILE)
        .header(HOSTILE, HOSTILE);
    rig.kafka.produce(&billing.topic, [binary, markup]).await?;
    rig.until("(select count(*) from oncebox.inbox_set_aside where state = 'failed') = 2")
        .await?;
    rig.schedule("later", HOSTILE).await?;
    let consumer = &HOSTILE[..HOSTILE.find('\u{1b}').unwrap()];
    rig.set_aside(consumer, 1, HOSTILE).await?;
    let mut command = rig.command("console --listen 127.0.0.1:0 --allow-actions");
    command.env("ONCEBOX_ACTOR", HOSTILE);
    let console = crate::scene::Served::by(command).await?;
    let browser = Browser::open(&console.url).await?;

    for page in ["overview", "consumers"] {
        browser.go(page).await?;
        browser.sees(consumer).await?;
        shows_as_text(&browser, 1).await?;
    }
    browser.go("timers").await?;
    shows_as_text(&browser, 2).await?;
    let failures = format!("failures?consumer={}", billing.name);
    browser.go(&failures).await?;
    shows_as_text(&browser, 3).await?;
    let id = rig
        .client
        .query_one(
            "select seq from oncebox.inbox_set_aside where key = $1",
            &[&HOSTILE.as_bytes()],
        )
        .await?;
    browser
        .go(&format!(
            "failure?consumer={}&id={}&payload=json",
            billing.name,
            id.get::<_, i64>(0)
        ))
        .await?;
    shows_as_text(&browser, 9).await?;
    browser.click("Discard").await?;
    browser
        .confirm("Discard 1 message", SHOWN, "Discarded 1 message.")
        .await?;
    browser.click("History").await?;
    shows_as_text(&browser, 3).await?;

    browser.go(&failures).await?;
    browser.click(r"\xff\u{0}\r\n").await?;
    browser.click("Hex").await?;
    browser.sees("ff 00 3c 62 3e").await?;
    browser
        .tab
        .find(fantoccini::Locator::Css(".title a.button"))
        .await?
        .click()
        .await?;
    browser.click("Repair").await?;
    browser.click("Search").await?;
    browser.click("Retry all that match").await?;
    rig.mend().await?;
    browser
        .confirm("Retry 1 message", "", "will try 1 message again")
        .await?;
    rig.until(r"exists (select from effects where key = E'\\xff000d0a')")
        .await
}
