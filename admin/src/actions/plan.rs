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
    error::Result,
    failed::{
        events::{self, Holds},
        messages,
    },
    filter::Filter,
    gaps::{self, gap::Gap},
    replay,
    reruns::{self, request::Request, status::RerunForecast},
    timers,
    words::count,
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
    pub(super) figures: Figures,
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
    pub(super) events: Option<u64>,
    /// Held topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) topics: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) messages: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) timers: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gaps: Option<u64>,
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
