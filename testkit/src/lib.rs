//! Test your consumers, events and timers with Postgres alone.
//!
//! A [`Kit`] gives a test a database of its own. It stands in for the relay and for Kafka, and runs your
//! consumers on their real runtime and SQL.
//!
//! ```no_run
//! use std::time::Duration;
//! use oncebox_outbox::Event;
//! use oncebox_testkit::Kit;
//!
//! # fn billing(pool: deadpool_postgres::Pool) -> oncebox_inbox::Consumer { unimplemented!() }
//! # async fn test() -> Result<(), oncebox_testkit::Error> {
//! let mut kit = Kit::start().await?.hostile(7);
//! kit.add(&billing(kit.pool())).await?;
//!
//! kit.send(Event::new("order-placed", "42").key(42)).await?;
//! kit.settle().await?.assert_timers(&["pay/42"]);
//! kit.advance(Duration::from_secs(15 * 60)).await?.assert_set_aside(&[]);
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `containers` | [`Kit::start`] runs Postgres in Docker, unless it is given a URL |
//! | `sqlx` | `Kit::inside`, for `#[sqlx::test]` |

#![forbid(unsafe_code)]

mod assertions;
mod carrier;
mod clock;
#[cfg(feature = "containers")]
mod container;
mod database;
mod error;
mod kit;
mod log;
mod mail;
mod provider;
mod report;
mod start;
mod tables;

pub use error::Error;
pub use kit::Kit;
pub use provider::Provider;
pub use report::{Report, Stalled, WaitingTimer};
