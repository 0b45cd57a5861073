//! What an operator should know about a rerun's counts, in sentences.

use super::status::{RerunCounts, RerunForecast};
use crate::words::count;

impl RerunForecast {
    pub(crate) fn notes(&self, new_ids: bool, new_event_ids: bool) -> Vec<String> {
        let compacted = |topic| {
            format!("{topic} is compacted, so Kafka may have only the last message of each key.")
        };
        let custom = "Only the consumer can apply its custom id source, so fewer may run.";
        self.compacted
            .iter()
            .map(compacted)
            .chain((!self.exact).then(|| custom.to_owned()))
            .chain(self.counts.notes(new_ids, new_event_ids))
            .collect()
    }
}

impl RerunCounts {
    #[doc(hidden)]
    pub fn notes(&self, new_ids: bool, new_event_ids: bool) -> Vec<String> {
        let notes = [
            (
                self.forgotten,
                "Included, although the inbox has pruned their ids",
            ),
            (
                self.duplicates,
                "Left out, since they were dropped as duplicates",
            ),
            (
                self.not_reached,
                "Left out, since the consumer had not reached them",
            ),
            (
                self.not_handled,
                "Left out, since they are set aside or discarded",
            ),
            (
                self.never_read,
                "Left out, since the consumer is not known to have read them",
            ),
            (
                self.unknown,
                "Left out, since the inbox cannot tell whether it accepted them",
            ),
        ];
        let notes = notes.into_iter().filter(|(records, _)| *records > 0);
        let mut lines: Vec<_> = notes
            .map(|(records, note)| format!("{note}: {}.", count(records, "record")))
            .collect();
        lines.extend(self.gone.iter().map(|gone| {
            format!(
                "Kafka no longer has {} of {}, partition {}. What was there cannot run again.",
                count(gone.offsets, "offset"),
                gone.topic,
                gone.partition
            )
        }));
        lines.push(match (new_ids, new_event_ids) {
            (true, _) => "Idempotency keys and event ids are new, so providers and other consumers act again.",
            (_, true) => "Idempotency keys stay the same, so a provider that still knows them does not act again. \
                Events get new ids, so other consumers handle them as new messages. An id that the handler \
                passes to SQL or makes itself stays as it is.",
            _ => "Idempotency keys stay the same, so a provider that still knows them does not act again. An event \
                keeps its id too, so a consumer that still knows it skips it, even if it is corrected: --new-event-ids \
                gives new ones. Other consumers do act again on an event that is staged from SQL or by a trigger, has a \
                new key each time, comes from a batch and names no message, or was first staged under a random id.",
        }.to_owned());
        lines.push("A message sets no timer on a topic where it has set one before, or may have, and later messages' timers stay as they are.".to_owned());
        lines
    }
}
