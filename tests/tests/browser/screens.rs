//! Every screen of the demo, wide and narrow, light and dark. The pictures go to `target/tmp/console`.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};

use crate::{chromium::Browser, scene::Served};

const VIEWS: [(&str, u64, &str); 3] = [
    ("wide", 1280, "light"),
    ("dark", 1280, "dark"),
    ("narrow", 375, "light"),
];

/// Controls that a screen reader could not name, and whether the page is wider than its window.
const FLAWS: &str = "
    const named = (element) => element.ariaLabel || element.labels?.length || element.textContent.trim();
    const unnamed = [...document.querySelectorAll('a, button, input:not([type=hidden])')].filter((element) => !named(element));
    const page = document.documentElement;
    return [...unnamed.map((element) => element.outerHTML), ...(page.scrollWidth > page.clientWidth ? ['too wide'] : [])]";

async fn look_at(browser: &Browser, name: &str, text: &str) -> Result<()> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("console");
    std::fs::create_dir_all(&folder)?;
    browser.sees(text).await?;
    for (view, width, theme) in VIEWS {
        browser.emulate(width, 400, theme).await?;
        assert_eq!(
            browser.run(FLAWS).await?,
            serde_json::json!([]),
            "{name}, {view}"
        );
        let height = browser
            .run("return document.documentElement.scrollHeight")
            .await?;
        browser
            .emulate(
                width,
                height.as_u64().context("no height")?.min(2000),
                theme,
            )
            .await?;
        browser
            .screenshot(&folder.join(format!("{name}-{view}.png")))
            .await?;
    }
    browser.emulate(1280, 900, "light").await?;
    browser.has_no_complaints().await
}

#[tokio::test]
async fn the_demo_has_something_to_show_on_every_screen() -> Result<()> {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_example-demo"));
    demo.arg("--console");
    let demo = Served::by(demo).await?;
    let browser = Browser::open(&demo.url).await?;
    browser.go("").await?;
    browser
        .sees("The consumer notifications is stalled")
        .await?;
    browser.sees("billing has set 11 messages aside").await?;

    let pages = [
        ("outbox", "outbox", "key invoice-77"),
        ("consumers", "consumers", "the mail provider answers 503"),
        (
            "consumer",
            "consumer?name=notifications",
            "order-shipped: 0, 1, 2",
        ),
        (
            "reprocess",
            "reprocess?consumer=billing&key=order-1003",
            "Reprocess in billing",
        ),
        ("trace-empty", "trace", "What happened to that order?"),
        ("trace", "trace?q=order-1003&payloads=true", "caused by"),
        // Which timers are the first 50 depends on the partition that was read first.
        ("timers", "timers", "review-reminder"),
        ("timer", "timer?id=review/1001", "review-reminder"),
        ("checks", "checks", "Checked"),
        (
            "problem",
            "consumer?name=biling",
            "the consumers are billing",
        ),
        (
            "failures",
            "failures",
            "order # is in the unknown currency XTS",
        ),
    ];
    for (name, path, text) in pages {
        browser.go(path).await?;
        look_at(&browser, name, text).await?;
    }
    browser.click("order-1007").await?;
    browser.click("JSON").await?;
    look_at(&browser, "failure", "1 more of its key").await?;
    browser.click("Discard").await?;
    look_at(&browser, "count", "Discard 1 message?").await?;
    browser
        .go("reprocess?consumer=billing&key=order-1003")
        .await?;
    browser.click("Count").await?;
    browser
        .confirm(
            "Reprocess 1 message",
            "the price was wrong",
            "has been asked",
        )
        .await?;
    look_at(&browser, "outcome", "Confirmed by you").await?;
    browser.click("Watch it").await?;
    look_at(&browser, "rerun", "finished").await?;
    browser.click("History").await?;
    look_at(&browser, "history", "the price was wrong").await?;
    browser.click("Overview").await?;
    look_at(&browser, "overview", "Kafka has refused events").await?;
    assert_eq!(
        browser
            .run("return document.querySelectorAll('.chart .line[d*=L]').length")
            .await?,
        6
    );
    Ok(())
}
