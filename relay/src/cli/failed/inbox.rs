//! Messages that a consumer has set aside.

use anyhow::{Result, anyhow, bail};
use oncebox_inbox::{Inbox, Schema, SetAside};
use serde_json::{Value, json};

use super::{Action, Selection};
use crate::cli::{
    connection::DatabaseArgs,
    output::{cell, count, json_bytes, print, print_json, printable, table, timestamp},
};

struct Command<'a> {
    inbox: Inbox,
    consumer: &'a str,
    schema: &'a Schema,
    json: bool,
}

pub(super) async fn run(
    action: Action,
    json: bool,
    consumer: &str,
    database: &DatabaseArgs,
) -> Result<()> {
    let command = Command {
        inbox: database.inbox(consumer, 1)?,
        consumer,
        schema: &database.schema,
        json,
    };
    match action {
        Action::List {
            topic,
            discarded,
            limit,
        } => command.list(topic.as_deref(), discarded, limit).await,
        Action::Show { id } => command.show(parse_id(&id)?).await,
        Action::Retry(selection) => command.release(selection, None).await,
        Action::Discard { selection, reason } => command.release(selection, Some(&reason)).await,
    }
}

impl Command<'_> {
    async fn list(&self, topic: Option<&str>, discarded: bool, limit: u32) -> Result<()> {
        let selection = topic.into_iter().fold(
            oncebox_inbox::Selection::all(),
            oncebox_inbox::Selection::topic,
        );
        let mut messages = match discarded {
            true => {
                self.inbox
                    .discarded(&selection, limit.saturating_add(1))
                    .await?
            }
            false => {
                self.inbox
                    .failed(&selection, limit.saturating_add(1))
                    .await?
            }
        };
        if messages.len() > limit as usize {
            messages.pop();
            eprintln!("Showing the first {limit}: raise --limit for more.");
        }
        if self.json {
            return print_json(&messages.iter().map(summary).collect::<Vec<_>>());
        }
        if messages.is_empty() {
            let what = if discarded { "discarded" } else { "set aside" };
            return print(format_args!(
                "Nothing of consumer {:?} is {what}.",
                self.consumer
            ));
        }
        let last = if discarded { "REASON" } else { "ERROR" };
        let rows = messages.into_iter().map(|failed| {
            [
                failed.id.to_string(),
                state(&failed).to_owned(),
                failed.message.topic().to_owned(),
                cell(failed.message.key()),
                timestamp(failed.since),
                failed.waiting.to_string(),
                failed.discarded.unwrap_or(failed.error),
            ]
        });
        print(table(
            ["ID", "STATE", "TOPIC", "KEY", "SINCE", "WAITING", last],
            rows,
        ))
    }

    async fn show(&self, id: i64) -> Result<()> {
        let selection = oncebox_inbox::Selection::ids([id]);
        let failed = match self.inbox.failed(&selection, 1).await?.pop() {
            Some(failed) => failed,
            None => self
                .inbox
                .discarded(&selection, 1)
                .await?
                .pop()
                .ok_or_else(|| self.unknown(id))?,
        };
        let message = &failed.message;
        if self.json {
            let mut whole = summary(&failed);
            let headers = message
                .headers()
                .map(|(name, value)| json!([json_bytes(Some(name)), json_bytes(value)]));
            whole["headers"] = headers.collect();
            whole["payload"] = json_bytes(message.payload());
            return print_json(&whole);
        }
        let text = |bytes: Option<&[u8]>| bytes.map_or("(none)".into(), printable);
        let line = |name: &str, value: &str| print(format_args!("{name:<15} {}", printable(value)));
        line("id", &id.to_string())?;
        line(
            "state",
            &format!("{} since {}", state(&failed), timestamp(failed.since)),
        )?;
        line(
            "error",
            &format!("{} ({})", failed.error, count(failed.attempts, "attempt")),
        )?;
        match &failed.discarded {
            Some(reason) => line("reason", reason)?,
            None => line("waiting", &count(failed.waiting, "later message"))?,
        }
        line("message id", &message.id().to_string())?;
        if let Some(key) = failed.idempotency_key {
            line("idempotency key", &key.to_string())?;
        }
        line(
            "from",
            &format!(
                "{}, partition {}, offset {}",
                message.topic(),
                message.partition(),
                message.offset()
            ),
        )?;
        line("key", &text(message.key()))?;
        for (name, value) in message.headers() {
            line("header", &format!("{}: {}", printable(name), text(value)))?;
        }
        line("payload", &text(message.payload()))
    }

    /// Retries, or with a `reason` discards.
    async fn release(&self, given: Selection, reason: Option<&str>) -> Result<()> {
        let ids = given
            .ids
            .iter()
            .map(|id| parse_id(id))
            .collect::<Result<Vec<_>>>()?;
        for &id in &ids {
            if self
                .inbox
                .failed(&oncebox_inbox::Selection::ids([id]), 1)
                .await?
                .is_empty()
            {
                return Err(self.unknown(id));
            }
        }
        let selection = match &given.topic {
            Some(topic) => oncebox_inbox::Selection::all().topic(topic),
            None => oncebox_inbox::Selection::ids(ids),
        };
        let released = match reason {
            Some(reason) => self.inbox.discard(&selection, reason).await?,
            None => self.inbox.retry(&selection).await?,
        };
        if let (0, Some(topic)) = (released, &given.topic) {
            bail!(
                "nothing from topic {topic:?} is set aside: see `{}`",
                self.list_command()
            );
        }
        let messages = count(released, "message");
        match (self.json, reason) {
            (true, _) => print_json(&json!({ "messages": released })),
            (false, Some(_)) => print(format_args!(
                "Discarded {messages}. `{} --discarded` shows the copies.",
                self.list_command()
            )),
            (false, None) => print(format_args!(
                "The running consumer will try {messages} again."
            )),
        }
    }

    fn unknown(&self, id: i64) -> anyhow::Error {
        anyhow!(
            "no failed message has the id {id}: see `{}`",
            self.list_command()
        )
    }

    fn list_command(&self) -> String {
        self.schema.command(&format!(
            "failed list --consumer {}",
            printable(self.consumer)
        ))
    }
}

fn state(failed: &SetAside) -> &'static str {
    match (&failed.discarded, failed.in_doubt) {
        (Some(_), _) => "discarded",
        (None, true) => "in_doubt",
        (None, false) => "failed",
    }
}

fn summary(failed: &SetAside) -> Value {
    let message = &failed.message;
    json!({
        "id": failed.id,
        "state": state(failed),
        "message_id": json_bytes(Some(message.id().as_bytes())),
        "idempotency_key": failed.idempotency_key.map(|key| key.to_string()),
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "key": json_bytes(message.key()),
        "since": timestamp(failed.since),
        "attempts": failed.attempts,
        "error": failed.error,
        "reason": failed.discarded,
        "holds_key": failed.holds_key,
        "waiting": failed.waiting,
    })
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
