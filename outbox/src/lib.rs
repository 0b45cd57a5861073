//! Stage Kafka events in your own Postgres transaction. They are published if and only if it commits.
//!
//! ```no_run
//! use oncebox_outbox::{Event, Outbox};
//!
//! # async fn place(mut client: tokio_postgres::Client) -> Result<(), Box<dyn std::error::Error>> {
//! let outbox = Outbox::new();
//! let tx = client.transaction().await?;
//! tx.execute("update orders set state = 'paid' where id = $1", &[&42]).await?;
//! outbox.stage(&tx, Event::new("order-paid", "{}").key(42)).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```
//!
//! [`Event::of`] makes an event from a value whose type knows its topic and key.
//! [`Outbox::schedule`] has an event published later, and [`Outbox::cancel`] takes that back.
//!
//! `oncebox migrate` creates the tables, and `oncebox relay` does the publishing.
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlx` | Staging in a sqlx transaction |
//! | `opentelemetry` | The current span's W3C trace context, as headers |

mod complete;
mod error;
mod event;
mod outbox;
mod schedule;
mod staged;
mod timer;

pub use error::{Error, ErrorKind};
pub use event::Event;
pub use oncebox_core::{
    Cause, Codec, DatabaseError, EventType, IntoKey, InvalidSchema, Json, RegistryJson, Schema,
    Transaction,
};
pub use outbox::Outbox;
pub use schedule::Scheduled;
pub use staged::Staged;
pub use timer::Timer;
