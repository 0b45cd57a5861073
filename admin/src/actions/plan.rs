//! Counts what an action would do, and changes nothing.

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    action::Action,
    counted::{Counted, Found, Marks},
};
use crate::{
    consumers::names,
    database::Database,
    error::{Error, Result},
    failed::{
        events::{self, Holds},
        messages,
    },
    filter::Filter,
    gaps::{self, gap::Gap},
    replay,
    reruns::{self, request::Request, status::RerunForecast},
    timers,
    words::{count, number, shortened},
};

/// An action that has been counted. [`Admin::run`](crate::Admin::run) changes these rows and no
/// others, and leaves alone those that have changed since.
#[derive(Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Plan {
    /// Such as `Retry 3 messages`.
    pub what: String,
    /// What the operator should know first.
    pub notes: Vec<String>,
    /// What it would change.
    #[serde(flatten)]
    pub counted: Counted,
    /// For a rerun, what would become of each record.
    #[serde(skip)]
    pub forecast: Option<RerunForecast>,
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip)]
    pub(crate) action: Action,
    #[serde(skip)]
    pub(crate) filter: Filter,
    /// The ids that were given, and name nothing.
    #[serde(skip)]
    pub(super) unknown: Vec<String>,
    #[serde(skip)]
    pub(super) work: Work,
}

pub(super) enum Work {
    Pause,
    Events(Holds),
    Messages(Marks),
    Timers(Marks),
    Gaps(Vec<Gap>),
    Rerun(Box<Request>),
    CancelRerun(Uuid),
    /// Up to the kept event with this number.
    Replay(i64),
}

/// A count, under the name of what is counted.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "console", derive(utoipa::ToSchema))]
pub(super) struct Figures {
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<u64>,
    /// Held topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    topics: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timers: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gaps: Option<u64>,
}

impl Plan {
    /// A rerun is not counted here, since that needs Kafka: see [`Self::with_forecast`].
    pub(crate) async fn count(database: &Database, action: Action, filter: Filter) -> Result<Self> {
        use Action::*;

        action.check(&filter)?;
        let one = || Found::new(1, []);
        let (found, work) = match action {
            Pause | Resume => (one(), Work::Pause),
            Retry | Discard if filter.consumer.is_some() => {
                let (found, marks) = messages::count(database, &filter).await?;
                (found, Work::Messages(marks))
            }
            Retry | Discard => {
                let (found, holds) = events::count(database, &filter, action == Discard).await?;
                (found, Work::Events(holds))
            }
            CancelTimers | FireTimers => {
                let (found, marks) = timers::change::count(database, &filter).await?;
                (found, Work::Timers(marks))
            }
            AcknowledgeGaps | RetryGaps | SkipGaps => {
                let (found, gaps) = gaps::change::count(database, &filter, action).await?;
                (found, Work::Gaps(gaps))
            }
            Reprocess { .. } => {
                let request = Request::checked(database, action, filter.clone()).await?;
                (one(), Work::Rerun(Box::new(request)))
            }
            CancelRerun => {
                let (found, id) = reruns::cancel::count(database, &filter).await?;
                (found, Work::CancelRerun(id))
            }
            Replay => {
                let (found, last) = replay::count(database, &filter).await?;
                (found, Work::Replay(last))
            }
        };
        let mut plan = Self {
            what: String::new(),
            notes: Vec::new(),
            counted: found.counted,
            forecast: None,
            figures: Figures::default(),
            action,
            filter,
            unknown: found.unknown,
            work,
        };
        // A mistyped name gets the names that exist.
        if let Some(name) = &plan.filter.consumer
            && (plan.counted.count == 0 || matches!(plan.work, Work::Pause))
        {
            names::check(database, name).await?;
        }
        if plan.counted.count == 0 && !plan.unknown.is_empty() {
            return Err(plan.nothing_matches(database));
        }
        plan.describe();
        Ok(plan)
    }

    /// Whether there is nothing to act on. A rerun with nothing queued may still be searching.
    pub(crate) fn is_empty(&self) -> bool {
        self.counted.count == 0 && !matches!(self.work, Work::CancelRerun(_))
    }

    /// Where nobody is shown the count, a mistyped id changes nothing. A timer may simply have fired.
    pub(crate) fn unseen(self, database: &Database) -> Result<Self> {
        match self.unknown.is_empty() || matches!(self.work, Work::Timers(_)) {
            true => Ok(self),
            false => Err(self.nothing_matches(database)),
        }
    }

    pub(crate) fn rerun_request(&self) -> Option<&Request> {
        match &self.work {
            Work::Rerun(request) => Some(request),
            _ => None,
        }
    }

    /// Has a rerun leave out the messages that the consumer reaches after `forecast`.
    pub(crate) fn with_forecast(mut self, forecast: RerunForecast) -> Self {
        if let Work::Rerun(request) = &mut self.work {
            let at_most = if forecast.exact { "" } else { "at most " };
            let messages = forecast.counts.messages;
            self.what = format!("Reprocess {at_most}{}", count(messages, "message"));
            self.notes = forecast.notes(request.new_ids, request.new_event_ids);
            (self.counted.count, request.reached) = (messages, forecast.reached.clone());
            self.forecast = Some(forecast);
        }
        self
    }

    fn describe(&mut self) {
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

    /// Its conditions and options, but not the ids, since it shows their rows.
    #[cfg(feature = "console")]
    pub(crate) fn conditions(&self) -> Value {
        let mut given = self
            .rerun_request()
            .map_or(self.filter.given().into(), Request::selection);
        (given["consumer"], given["ids"]) = (json!(self.filter.consumer), Value::Null);
        given
    }

    /// The conditions, as the history has them.
    pub(super) fn selection(&self) -> Value {
        let mut given = self.filter.given();
        given.remove("consumer");
        match (&self.work, self.filter.parsed_ids::<i64>("")) {
            (Work::CancelRerun(id), _) => return json!({ "rerun": id }),
            (Work::Messages(_) | Work::Gaps(_), Ok(Some(ids))) => given["ids"] = json!(ids),
            _ => {}
        }
        given.into()
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Plan").field(&self.what).finish()
    }
}
