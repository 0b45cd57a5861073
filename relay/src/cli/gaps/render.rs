//! Gaps as text, for `gaps list` and `status`.

use oncebox_driver::Schema;

use super::store::{Gap, Listed};
use crate::cli::output::{age, table};

/// A table, and under it the commands that apply.
pub(in crate::cli) fn render(Listed { gaps, count }: &Listed, schema: &Schema) -> String {
    let rows = gaps.iter().map(|gap| {
        [
            gap.id.to_string(),
            gap.consumer.clone(),
            gap.topic.clone(),
            gap.partition.to_string(),
            offsets(gap),
            age(gap.seconds),
            explanation(gap),
        ]
    });
    let header = [
        "GAP",
        "CONSUMER",
        "TOPIC",
        "PARTITION",
        "OFFSETS",
        "AGE",
        "CAUSE",
    ];
    let mut text = table(header, rows) + "\n";
    if *count > gaps.len() as i64 {
        let command = schema.command(&format!("gaps list --limit {count}"));
        text += &format!("These are {} of {count}: see `{command}`.\n", gaps.len());
    }
    let open = || gaps.iter().filter(|gap| gap.acknowledged_by.is_none());
    if let Some(Gap { id, .. }) = open().find(|gap| gap.stopped) {
        text += &format!(
            "Once the partition is repaired, run `{}`. To give up its corrupt records, run `{}`.\n",
            schema.command(&format!("gaps retry {id}")),
            schema.command(&format!("gaps skip {id} --reason TEXT")),
        );
    }
    if let Some(Gap { id, .. }) = open().find(|gap| !gap.stopped) {
        text += &format!(
            "Once a gap is dealt with, acknowledge it as in `{}`.\n",
            schema.command(&format!("gaps ack {id} --reason TEXT")),
        );
    }
    text
}

fn offsets(gap: &Gap) -> String {
    let first = gap.first_offset;
    match gap.end_offset {
        None if gap.stopped => format!("at {first}"),
        None => format!("from {first}, if any"),
        Some(end) if end - first == 1 => first.to_string(),
        Some(end) => format!("{first} to {}", end - 1),
    }
}

fn explanation(gap: &Gap) -> String {
    let cause = match &*gap.cause {
        "deleted" => "deleted before they were read",
        "truncated" => "the log was truncated",
        "recreated" => "the topic was made anew",
        "skipped" => "the group's offset was moved past them",
        "corrupt" if gap.stopped => "corrupt, and the partition is stopped",
        other => other,
    };
    let done = match gap.stopped {
        true => "a running consumer will skip them for",
        false => "acknowledged by",
    };
    match (&gap.acknowledged_by, &gap.reason) {
        (Some(who), Some(reason)) => format!("{cause}; {done} {who}: {reason}"),
        _ => cause.to_owned(),
    }
}
