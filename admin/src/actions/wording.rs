//! Puts a plan into words.

use super::{
    action::Action,
    plan::{Figures, Plan, Work},
};
use crate::{
    database::Database,
    error::Error,
    words::{count, number, shortened},
};

impl Plan {
    pub(super) fn describe(&mut self) {
        let [verb, _, note] = self.action.words(&self.filter);
        let topics = match &self.work {
            Work::Events(holds) if self.action == Action::Retry => holds.topics.len() as u64,
            _ => 0,
        };
        let (rows, figures) = self.in_words(self.counted.count, topics);
        (self.what, self.figures) = match (&self.work, &self.filter.consumer) {
            (Work::Pause, None) => (format!("{verb} publishing"), Figures::default()),
            (Work::Pause, Some(name)) => (format!("{verb} {name}"), Figures::default()),
            (Work::Rerun(_), _) => (verb.to_owned(), Figures::default()),
            (Work::CancelRerun(_), _) => (format!("{verb} the rerun"), Figures::default()),
            _ => (format!("{verb} {rows}"), figures),
        };
        let doubt = (self.counted.in_doubt > 0).then(|| {
            let risk = match self.action {
                Action::Retry => "so a retry may repeat it",
                _ => "and a discard leaves it at that",
            };
            let messages = count(self.counted.in_doubt, "message");
            format!(
                "In doubt: {messages}. The effect of each may or may not have happened, {risk}."
            )
        });
        let unknown = self
            .unknown_ids()
            .map(|ids| format!("Left out, since {ids}."));
        self.notes = [doubt, unknown, Some(note.into())]
            .into_iter()
            .flatten()
            .collect();
    }

    /// `rows` of the kind that it acts on, of which `topics` are held topics.
    pub(super) fn in_words(&self, rows: u64, topics: u64) -> (String, Figures) {
        let mut figures = Figures::default();
        let (noun, figure) = match self.work {
            Work::Events(_) | Work::Replay(_) => ("event", &mut figures.events),
            Work::Timers(_) => ("timer", &mut figures.timers),
            Work::Gaps(_) => ("gap", &mut figures.gaps),
            Work::Messages(_) | Work::Rerun(_) => ("message", &mut figures.messages),
            Work::CancelRerun(_) => ("queued message", &mut figures.messages),
            Work::Pause => return Default::default(),
        };
        // A discard counts a topic's events, and not the topic too.
        let counted_topics = if self.action == Action::Retry {
            topics
        } else {
            0
        };
        let rows = *figure.insert(rows - counted_topics);
        figures.topics = matches!(self.work, Work::Events(_)).then_some(topics);
        let words = match (rows, counted_topics) {
            (_, 0) => count(rows, noun),
            (0, _) => count(topics, "topic"),
            _ => format!("{} and {}", count(rows, noun), count(topics, "topic")),
        };
        (words, figures)
    }

    /// What it looks for, and the command that lists those.
    fn kind(&self) -> (&'static str, &'static str) {
        match self.work {
            Work::Events(_) => ("held event", "failed list"),
            Work::Messages(_) => ("failed message", "failed list"),
            Work::Timers(_) => ("waiting timer", "timers list"),
            Work::Gaps(_) => ("open gap", "gaps list"),
            _ => ("handled message", "consumers"),
        }
    }

    /// As a clause, if there are any.
    pub(super) fn unknown_ids(&self) -> Option<String> {
        let (first, others) = self.unknown.split_first()?;
        let (kind, first) = (self.kind().0, shortened(first, 250));
        let id = match self.work {
            Work::Timers(_) if self.filter.seen.is_some() => "is still the one that was shown as",
            Work::Timers(_) => "has the name or id",
            _ => "has the id",
        };
        let quote = if matches!(self.work, Work::Timers(_)) {
            "\""
        } else {
            ""
        };
        let clause = format!("no {kind} {id} {quote}{first}{quote}");
        Some(match others.len() {
            0 => clause,
            more => format!("{clause}, and likewise for {} more", number(more)),
        })
    }

    pub(super) fn nothing_matches(&self, database: &Database) -> Error {
        let (kind, list) = self.kind();
        let what = self.unknown_ids();
        let what = what.unwrap_or_else(|| format!("no {kind} matches"));
        let list = match (&self.work, &self.filter.consumer) {
            (Work::Messages(_), Some(name)) => format!("{list} --consumer {name}"),
            _ => list.to_owned(),
        };
        Error::not_found(format!("{what}: see `{}`", database.schema.command(&list)))
    }
}
