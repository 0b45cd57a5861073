//! Inspect and repair an inbox or an outbox, as typed calls.
//!
//! [`Admin`] has what the `oncebox` command can ask or do. It prints nothing, and its futures are
//! `Send`. Results implement `Serialize`. Where a command has `--json`, it prints that shape.
//!
//! ```no_run
//! use oncebox_admin::{Action, Admin, Filter};
//!
//! # async fn example() -> Result<(), oncebox_admin::Error> {
//! let admin = Admin::builder("postgres://localhost/shop").build()?;
//! println!("{} keys are held", admin.status().await?.held_keys);
//!
//! let admin = admin.acting_as("deploy script").because("the currency is known now");
//! let filter = Filter::default().consumer("billing").cause("unknown currency XTS");
//! let plan = admin.plan(Action::Retry, filter, drop).await?;
//! println!("{}", plan.what);
//! println!("{}", admin.run(&plan, drop).await?.message);
//! # Ok(()) }
//! ```
//!
//! Topics, keys, errors and reasons are users' text. Escape them before you show them.
//!
//! The feature `console` adds the module `console`, which serves these calls as web pages and a JSON API.

mod actions;
mod admin;
mod audit;
mod builder;
mod check;
#[cfg(feature = "console")]
pub mod console;
mod consumers;
mod database;
mod error;
mod failed;
mod filter;
mod gaps;
mod history;
mod kafka;
mod key_hash;
mod listing;
mod pause;
mod pool;
mod progress;
mod prune;
mod replay;
mod reruns;
mod shorthands;
mod status;
mod store;
mod text;
mod timers;
mod trace;
mod traffic;
mod words;

pub use actions::{
    action::Action,
    counted::{Counted, Target},
    outcome::Outcome,
    plan::Plan,
    state::OutcomeState,
};
pub use admin::Admin;
pub use audit::report::{AuditReport, Doubt, Finding};
pub use builder::AdminBuilder;
pub use check::{
    options::CheckOptions,
    report::{Check, CheckReport, Verdict},
};
pub use consumers::status::{ConsumerState, ConsumerStatus, Instance};
pub use error::{Error, ErrorKind};
pub use failed::{
    behind::{Behind, Waiting},
    causes::FailureCause,
    failure::{Failure, FailureDetails, FailureId, FailureState, MessageFacts},
};
pub use filter::Filter;
pub use gaps::{
    calls::Gaps,
    gap::{Gap, GapCause, GapList},
};
pub use history::{HistoryEntry, HistoryFilter};
pub use listing::{Contents, Page};
pub use oncebox_connect::{OAuthToken, PasswordSource};
pub use oncebox_core::{InvalidSchema, Schema};
pub use oncebox_inbox::{MessageId, Pruned};
pub use oncebox_migrations::Access;
pub use progress::Progress;
pub use reruns::status::{GoneOffsets, Rerun, RerunCounts, RerunForecast};
pub use shorthands::{FailedFilter, FailedMessages, Paused, ReplayPlan};
pub use status::{Concern, OpenTransaction, PendingTopic, RelayStatus, Status};
#[doc(hidden)]
pub use text::{age, exact_timestamp, parse_time, printable, timestamp};
pub use timers::{
    calls::Timers,
    summary::TimerStatus,
    timer::{ScheduledTimer, TimerDetails},
};
pub use trace::{
    query::TraceQuery,
    timeline::{Place, Relation, Searched, Step, StepState, Trace, TracedEvent},
};
pub use traffic::Traffic;
#[doc(hidden)]
pub use words::count;
