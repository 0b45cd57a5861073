//! The console's trace page, as far as it needs no browser.

use anyhow::{Context, Result};
use oncebox_harness::Process;

use crate::{web::Web, world::World};

#[tokio::test]
async fn the_page_takes_what_is_pasted_and_says_what_is_missing() -> Result<()> {
    let world = World::new(1).await?;
    let topic = &world.topic;
    let rows = format!(
        "select oncebox.stage('{topic}', 'many', 'x') from generate_series(1, 230);
        select oncebox.stage('{topic}', key, 'x') from unnest(array['k', 'k', 'k ', 'k ', 'k ']) key;
        select oncebox.stage('{topic}', 'other', 'x', id => '00000000-0000-7000-8000-000000000001');
        select oncebox.stage('mistyped', 'k', 'x');
        insert into oncebox.outbox_held_topic (topic, error) values ('mistyped', 'refused')"
    );
    world.db.execute(&rows).await?;
    let console = Process::spawn("console", world.command("console --listen 127.0.0.1:0"))?;
    console.wait_for_log("The console is at ").await?;
    let log = console.log();
    let link = log.split_whitespace().find(|w| w.starts_with("http://"));
    let web = Web::new(link.context("no address")?)?;
    let page = async |query: &str| web.get(&format!("trace?topic=+{topic}+&{query}")).await;

    for (query, heading) in [
        ("q=+k", "2 events"),
        ("q=k+", "3 events"),
        ("key=%09k", "2 events"),
        ("key_hex=206b", "Nothing was found"),
        ("id=00000000-0000-7000-8000-000000000001+", "1 event,"),
        ("q=many", "The last 200 events"),
        ("q=many&limit=+230", ">230 events"),
    ] {
        page(query).await?.is(200, heading);
    }
    for (query, message, typed) in [
        ("q=k&since=tuesday", "For since", "tuesday"),
        ("q=k&limit=lots", "from 1 to 1000", "lots"),
        ("q=k&limit=0", "from 1 to 1000", "0"),
        ("key_hex=6z", "two hex digits", "6z"),
    ] {
        let page = page(query).await?;
        page.is(400, message);
        page.is(400, &format!("value=\"{typed}\""));
    }

    page("q=absent").await?.is(200, "A key must match");
    let empty = web.get("trace?topic=mistyped&q=absent").await?;
    empty.is(200, "Kafka has no topic mistyped");
    assert!(!empty.text.contains("A key must match") && !empty.text.contains("discard"));
    let held = web.get("trace?topic=mistyped&q=k").await?;
    held.is(200, "Kafka has no topic mistyped");
    held.is(200, "topic=mistyped\">Repair");
    Ok(())
}
