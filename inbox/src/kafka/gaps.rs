//! Tells the operator about a gap that is on record.

use tracing::error;

use crate::{
    runtime::Context,
    store::gaps::{Cause, Gap},
};

pub(super) fn announce(context: &Context, topic: &str, partition: i32, gap: Gap) {
    let what = match (gap.cause, gap.end) {
        (Cause::Deleted, _) => "Kafka has deleted offsets that this consumer never read",
        (Cause::Truncated, _) => {
            "Kafka has truncated the partition, and what this consumer had not read is gone"
        }
        (Cause::Recreated, _) => {
            "the topic was made anew, and what this consumer had not read of the earlier one is gone"
        }
        (Cause::Skipped, _) => "another client has moved the group past unread offsets",
        (Cause::Corrupt, None) => "the partition is stopped at a corrupt record",
        (Cause::Corrupt, Some(_)) => "corrupt records are skipped, as an operator asked",
    };
    let (consumer, offset, end) = (context.name(), gap.first, gap.end);
    let command = context.command("gaps list");
    error!(%consumer, %topic, partition, offset, end, "{what}; see `{command}`");
}
