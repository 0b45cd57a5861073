//! Long keys, names and addresses push nothing off the screen.

use anyhow::Result;
use serde_json::json;

use crate::{chromium::Browser, rig::Rig, scene::Served};

/// Tables are most crowded at 930, just before their rows are stacked.
const WIDTHS: [u64; 9] = [320, 360, 480, 640, 768, 900, 930, 1024, 1280];

/// The first things that reach beyond the window or their card.
const BEYOND: &str = "
    document.querySelectorAll('details').forEach((details) => details.open = true);
    const page = document.documentElement;
    const edge = (element) => Math.min(
        page.clientWidth, element.parentElement.closest('.card')?.getBoundingClientRect().right ?? Infinity);
    return [...document.querySelectorAll('a, button, input, summary, table, .value')]
        .filter((element) => element.getBoundingClientRect().right > edge(element) + 1)
        .map((element) => element.outerHTML.slice(0, 100))
        .concat(page.scrollWidth > page.clientWidth ? ['the page'] : []).slice(0, 2)";

#[tokio::test]
async fn every_page_fits_every_width() -> Result<()> {
    let rig = Rig::new().await?;
    let long = |start: &str| format!("{start}{}", "W".repeat(100));
    let (key, topic, consumer, error) = (long("key"), long("t"), long("c"), long("error"));
    let actor = long("first.last@");
    rig.add_gaps(&consumer).await?;
    rig.set_aside(&consumer, 2, &error).await?;
    rig.sql(&format!(
        "select oncebox.stage('{topic}', '{key}', 'x', '{{\"{key}\": \"{key}\"}}');
        select oncebox.schedule('{topic}', '{key}', 'x', now() + '1 day', name => '{key}');
        insert into oncebox.outbox_held_event (seq, id, topic, key, error)
        select seq, id, topic, key, '{error}' from oncebox.outbox;
        update oncebox.inbox_set_aside set topic = '{topic}', key = '{key}', kafka_offset = seq;
        update oncebox.inbox_gaps set topic = '{topic}';
        update oncebox.inbox_offsets set topic = '{topic}';
        insert into oncebox.inbox_consumer (consumer, topics) values ('{consumer}', '{{{topic}}}');
        insert into oncebox.inbox_instance
            (consumer, instance, host, release, topics, id_source, partitions, lag, state, since, reason)
        values ('{consumer}', gen_random_uuid(), '{key}', '0.3.0', '{{{topic}}}', '{key}', '{{{topic}:0}}',
            1000000, 'stalled', now(), '{error}')"
    ))
    .await?;
    let rerun: String = rig
        .value(&format!(
            "select rerun_id::text from oncebox.inbox_request_rerun('{consumer}', null, '{key}', null, null, null,
                false, false, '{actor}', '{{\"key\": \"{key}\"}}', '{error}', null, null)"
        ))
        .await?;
    let mut command = rig.command("console --listen 127.0.0.1:0 --allow-actions");
    command.env("ONCEBOX_ACTOR", &actor);
    let console = Served::by(command).await?;
    let browser = Browser::open(&console.url).await?;
    let mut flaws = Vec::new();
    let mut measure = async |page: &str, text: &str| {
        browser.sees(text).await?;
        for width in WIDTHS {
            browser.resize(width, 900).await?;
            let beyond = browser.run(BEYOND).await?;
            if beyond != json!([]) {
                flaws.push(format!("{page:.20} at {width}: {beyond}"));
            }
        }
        anyhow::Ok(())
    };

    for (page, text) in [
        ("overview", "cWWW"),
        ("outbox", "keyWWW"),
        ("consumers", "cWWW"),
        (&format!("consumer?name={consumer}"), "Acknowledge"),
        (&format!("consumer?name={key}"), "keyWWW"),
        (&format!("reprocess?consumer={consumer}"), "cWWW"),
        (&format!("rerun?consumer={consumer}&id={rerun}"), "Cancel"),
        (
            &format!("trace?topic={topic}&q={key}&payloads=true"),
            "Repair",
        ),
        ("timers", "keyWWW"),
        (&format!("timer?id={key}"), "keyWWW"),
        ("checks", "Checks"),
        ("failures?outbox=true", "keyWWW"),
        (&format!("failure?consumer={consumer}&id=1"), "keyWWW"),
        (&format!("failures?consumer={consumer}&key={key}"), "keyWWW"),
    ] {
        browser.go(page).await?;
        measure(page, text).await?;
    }
    browser.click("Discard all that match").await?;
    measure("the confirmation", "Discard 2 messages?").await?;
    browser
        .confirm("Discard 2 messages", &error, "Discarded 2")
        .await?;
    measure("the outcome", "first.last@WWW").await?;
    browser.go("history").await?;
    measure("history", "first.last@WWW").await?;
    assert!(flaws.is_empty(), "{flaws:#?}");
    Ok(())
}
