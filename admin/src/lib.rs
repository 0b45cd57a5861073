//! Inspect and repair an inbox or an outbox, as typed calls.
//!
//! [`Admin`] has what the `oncebox` command can ask or do. It prints nothing, and its futures are
//! `Send`. Results implement `Serialize`. Where a command has `--json`, it prints that shape.
//!
//! ```no_run
//! use oncebox_admin::{Admin, FailedFilter, Selection};
//!
//! # async fn example() -> Result<(), oncebox_admin::Error> {
//! let admin = Admin::builder("postgres://localhost/shop").build()?;
//! println!("{} keys are held", admin.status().await?.held_keys);
//!
//! let billing = admin.failed_messages("billing");
//! for failed in billing.list(FailedFilter::default()).await?.items {
//!     if failed.error.contains("unknown currency") {
//!         billing.retry(Selection::Ids(vec![failed.id])).await?;
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! Topics, keys, errors and reasons are users' text. Escape them before you show them.

mod admin;
mod audit;
mod builder;
mod check;
mod database;
mod error;
mod failed;
mod gaps;
mod kafka;
mod listing;
mod pause;
mod pool;
mod progress;
mod prune;
mod replay;
mod selection;
mod status;
mod text;
mod timers;

pub use admin::Admin;
pub use audit::report::{AuditReport, Doubt, Finding};
pub use builder::AdminBuilder;
pub use check::{
    options::CheckOptions,
    report::{Check, CheckReport, Verdict},
};
pub use error::{Error, ErrorKind};
pub use failed::{
    event::{EventDetails, EventState, FailedEvent},
    events::{EndedHolds, FailedEvents},
    filter::FailedFilter,
    message::{FailedMessage, MessageDetails, MessageState},
    messages::FailedMessages,
};
pub use gaps::{
    calls::{GapFilter, Gaps},
    gap::{Gap, GapCause, GapList},
};
pub use listing::{Contents, Page};
pub use oncebox_connect::OAuthToken;
pub use oncebox_driver::{InvalidSchema, Schema};
pub use oncebox_inbox::MessageId;
pub use oncebox_migrations::Access;
pub use pause::Paused;
pub use progress::Progress;
pub use prune::Pruned;
pub use replay::{ReplayFilter, ReplayPlan};
pub use selection::Selection;
pub use status::{ConsumerStatus, OpenTransaction, PendingTopic, RelayStatus, Status};
#[doc(hidden)]
pub use text::{printable, timestamp};
pub use timers::{
    calls::{ChangedTimers, TimerFilter, Timers},
    summary::TimerStatus,
    timer::{ScheduledTimer, TimerDetails},
};
