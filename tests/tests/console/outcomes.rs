//! What the command says of an action, a rerun and a cause.

use anyhow::{Context, Result};
use oncebox_harness::{eventually, run};
use serde_json::{Value, json};

use crate::rig::Rig;

#[tokio::test]
async fn each_printed_cause_selects_exactly_its_failures() -> Result<()> {
    let rig = Rig::new().await?;
    let long = "x".repeat(600);
    let errors = [
        "unknown currency USD",
        "unknown currency USDT",
        "two\nlines\tand an \x1b[2J\u{202e} ",
        "two\\nlines, 100% of C:\\7_",
        "-- starts like a flag",
        &long,
        "",
    ];
    for (error, messages) in errors.iter().zip(1..) {
        rig.set_aside("billing", messages, error).await?;
    }
    let table = rig
        .oncebox("failed list --by-cause --consumer billing")
        .await?;
    let column = table.find("CAUSE").context("no header")?;
    assert_eq!(table.lines().count(), 1 + errors.len(), "{table}");
    for line in table.lines().skip(1) {
        let mut discard =
            rig.command("failed discard --consumer billing --reason test --json --cause");
        discard.arg(line.get(column..).unwrap_or_default());
        let outcome: Value = serde_json::from_str(&run(discard).await?)?;
        assert!(
            line.starts_with(&format!("{} ", outcome["messages"])),
            "{line}: {outcome}"
        );
    }
    assert_eq!(rig.rows("oncebox.inbox_set_aside").await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_retry_says_what_it_waits_for_and_a_new_failure_has_its_own_time() -> Result<()> {
    let rig = Rig::new().await?;
    let billing = rig.billing().await?;
    rig.send(&billing, &[("a", "1", "declined")]).await?;
    rig.sql("update oncebox.inbox_set_aside set set_aside_at = now() - interval '3 h', failed_at = now() - interval '3 h'").await?;
    let json = async |words: &str| {
        rig.json(&format!("{words} --consumer {}", billing.name))
            .await
    };
    assert_eq!(json("failed list --since 1h").await?, json!([]));
    json("pause").await?;
    let retried = json("failed retry --all").await?;
    assert_eq!(retried["outcome"], "waiting");
    assert!(
        retried["message"]
            .to_string()
            .contains("the consumer is paused")
    );
    assert_eq!(json("resume").await?["outcome"], "done");
    assert_eq!(json("resume").await?["outcome"], "nothing_done");
    rig.until("exists (select from oncebox.inbox_set_aside where state = 'failed')")
        .await?;
    assert_eq!(json("failed list --since 1h").await?[0]["attempts"], 2);

    json("failed discard --all --actor on-call --reason fraud").await?;
    let trace = rig
        .oncebox(&format!("trace --topic {} --key a", billing.topic))
        .await?;
    assert!(trace.contains("fraud (on-call, as "), "{trace}");

    rig.set_aside("gone", 1, "no").await?;
    let said = rig.oncebox("failed retry --all --consumer gone").await?;
    assert!(
        said.contains("no instance of the consumer is known to run"),
        "{said}"
    );
    rig.schedule("later", "pay").await?;
    let said = rig.oncebox("timers fire pay").await?;
    assert!(said.contains("no relay is running"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_rerun_is_done_only_if_all_its_messages_ran() -> Result<()> {
    let rig = Rig::new().await?;
    let billing = rig.billing().await?;
    rig.mend().await?;
    let messages = [("a", "1", "declined"), ("a", "2", ""), ("b", "3", "")];
    rig.send(&billing, &messages).await?;
    rig.until("(select max(next_offset) from oncebox.inbox_offsets) = 3")
        .await?;
    rig.sql("delete from mended").await?;
    let words = |words: &str| format!("{words} --consumer {}", billing.name);
    let json = async |given: &str| rig.json(&words(given)).await;
    let begin = async |flags: &str| {
        let id = json(&format!("reprocess {flags}")).await?["id"].take();
        anyhow::Ok(id.as_str().context("no id")?.to_owned())
    };
    let ends = async |id: &str, outcome: &str, message: &str| {
        eventually(message, || async {
            let rerun = json(&format!("reprocess --resume {id}")).await?;
            anyhow::ensure!(
                [&rerun["outcome"], &rerun["message"]] == [outcome, message],
                "{rerun}"
            );
            Ok(true)
        })
        .await
    };

    let ran = begin("--key b --wait").await?;
    assert_eq!(
        json(&format!("reprocess --cancel {ran}")).await?["outcome"],
        "nothing_done"
    );
    ends(&ran, "done", "It has finished, and ran 1 message.").await?;

    let failed = begin("--id a/1").await?;
    ends(
        &failed,
        "failed",
        "It found 1 message, and ran 0; 1 failed.",
    )
    .await?;
    let held = begin("--id a/2").await?;
    ends(
        &held,
        "waiting",
        "It found 1 message, and ran 0; 1 held behind a failed message.",
    )
    .await?;
    let counted = json(&format!("reprocess --cancel {held} --dry-run")).await?;
    assert_eq!(counted["count"], 1);
    rig.fails(1, &words(&format!("reprocess --resume {held} --wait")))
        .await?;
    assert_eq!(
        json(&format!("reprocess --cancel {held}")).await?["messages"],
        1
    );
    let message = "It was cancelled after it had found 1 message, and ran 0; 1 taken back.";
    ends(&held, "nothing_done", message).await?;
    json("failed discard --all --reason hopeless").await?;
    ends(
        &failed,
        "failed",
        "It found 1 message, and ran 0; 1 failed and discarded.",
    )
    .await?;

    let partly = begin("--all").await?;
    eventually("it has run what it can", || async {
        Ok(json(&format!("reprocess --resume {partly}")).await?["outcome"] == "partly_done")
    })
    .await
}

#[tokio::test]
async fn an_action_that_fails_says_how_far_it_had_come() -> Result<()> {
    let rig = Rig::new().await?;
    rig.set_aside("billing", 2500, "no").await?;
    let blocker = rig.database.connect().await?;
    let lock = "begin; select from oncebox.inbox_set_aside where seq = 2400 for update";
    blocker.batch_execute(lock).await?;
    let discard = rig.fails(1, "failed discard --all --consumer billing --reason test");
    let cancel = rig.until(
        "exists (select from pg_stat_activity where case when datname = current_database()
            and wait_event = 'transactionid' then pg_cancel_backend(pid) end)",
    );
    let (said, ()) = tokio::try_join!(discard, cancel)?;
    assert!(
        said.contains("Discarded 2,000 messages. Its last step may or may not"),
        "{said}"
    );
    let entry = &rig.json("history").await?[0];
    assert_eq!(
        json!([entry["outcome"], entry["count"], entry["finished"]]),
        json!(["failed", 2000, false])
    );
    Ok(())
}
