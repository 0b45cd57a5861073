//! Messages that a consumer has set aside.

use anyhow::Result;
use oncebox_admin::{Admin, SetAsideDetails, SetAsideSummary};
use serde_json::json;

use super::action::{Action, List};
use crate::cli::output::{
    cell, count, print, print_json, print_outcome, printable, progress, table, timestamp, whole,
};

pub(super) async fn run(action: Action, json: bool, consumer: &str, admin: &Admin) -> Result<()> {
    let failed = admin.failed_messages(consumer);
    let (released, text) = match action {
        Action::List(list) if list.by_cause => {
            return list.print_causes(failed.by_cause(list.filter()).await?, json);
        }
        Action::List(list) => {
            let messages = list.items(failed.list(list.filter()).await?);
            return if json {
                print_json(&messages)
            } else {
                print_list(messages, &list, consumer)
            };
        }
        Action::Show { id } => {
            let message = failed.show(parse_id(&id)?).await?;
            return if json {
                print_json(&message)
            } else {
                print_details(message)
            };
        }
        Action::Retry { target, .. } if target.dry_run => {
            let messages = failed.choose(target.choice(parse_id)?).await?.count();
            (
                messages,
                format!("Would retry {}.", count(messages, "message")),
            )
        }
        Action::Discard { target, .. } if target.dry_run => {
            let messages = failed.choose(target.choice(parse_id)?).await?.count();
            (
                messages,
                format!("Would discard {}.", count(messages, "message")),
            )
        }
        Action::Retry { target, .. } => {
            let chosen = failed.choose(target.choice(parse_id)?).await?;
            let released = failed.retry(&chosen, progress("Retrying")).await?;
            let messages = count(released, "message");
            (
                released,
                format!("The running consumer will try {messages} again."),
            )
        }
        Action::Discard { target, reason } => {
            let chosen = failed.choose(target.choice(parse_id)?).await?;
            let (reason, progress) = (reason.unwrap_or_default(), progress("Discarding"));
            let released = failed.discard(&chosen, &reason, progress).await?;
            let messages = count(released, "message");
            let arguments = format!("failed list --consumer {}", printable(consumer));
            let see = admin.schema().command(&arguments);
            (
                released,
                format!("Discarded {messages}. `{see} --discarded` shows the copies."),
            )
        }
    };
    print_outcome(json, &json!({ "messages": released }), text)
}

fn print_list(messages: Vec<SetAsideSummary>, list: &List, consumer: &str) -> Result<()> {
    if messages.is_empty() {
        let what = if list.discarded {
            "discarded"
        } else {
            "set aside"
        };
        return list.print_empty(format_args!("Nothing of consumer {consumer:?} is {what}."));
    }
    let rows = messages.into_iter().map(|failed| {
        [
            failed.id.to_string(),
            failed.state.as_str().to_owned(),
            failed.topic,
            cell(failed.key.as_deref()),
            timestamp(failed.since),
            failed.waiting.to_string(),
            failed.reason.unwrap_or(failed.error),
        ]
    });
    let last = list.last_column();
    print(table(
        ["ID", "STATE", "TOPIC", "KEY", "SINCE", "WAITING", last],
        rows,
    ))
}

fn print_details(details: SetAsideDetails) -> Result<()> {
    let (failed, contents) = (details.summary, details.contents);
    let line = |name: &str, value: &str| print(format_args!("{name:<15} {}", printable(value)));
    let (state, since) = (failed.state.as_str(), timestamp(failed.since));
    let attempts = count(failed.attempts, "attempt");
    line("id", &failed.id.to_string())?;
    line("state", &format!("{state} since {since}"))?;
    line("error", &format!("{} ({attempts})", failed.error))?;
    match &failed.reason {
        Some(reason) => line("reason", reason)?,
        None => line("waiting", &count(failed.waiting, "later message"))?,
    }
    if failed.rerun {
        line("rerun", "it was handled before, and this was its rerun")?;
    }
    line("message id", &failed.message_id.to_string())?;
    if let Some(key) = failed.idempotency_key {
        line("idempotency key", &key.to_string())?;
    }
    let (topic, partition, offset) = (&failed.topic, failed.partition, failed.offset);
    line(
        "from",
        &format!("{topic}, partition {partition}, offset {offset}"),
    )?;
    line("key", &whole(failed.key.as_deref()))?;
    for (name, value) in &contents.headers {
        line(
            "header",
            &format!("{}: {}", printable(name), whole(value.as_deref())),
        )?;
    }
    line("payload", &whole(contents.payload.as_deref()))
}

fn parse_id(text: &str) -> Result<i64> {
    let problem = || {
        format!(
            "{text:?} is not a set-aside message's id: use the number that `failed list` prints"
        )
    };
    text.trim()
        .parse()
        .map_err(|_| crate::Error::settings(problem()).into())
}
