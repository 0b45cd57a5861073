//! Compiles the Rust snippets of the README and the manual as doctests. The test program `tutorial`
//! builds and runs the tutorial's.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/guides/publish.md")]
#[doc = include_str!("../../docs/guides/timers.md")]
#[doc = include_str!("../../docs/guides/consume.md")]
#[doc = include_str!("../../docs/guides/events.md")]
#[doc = include_str!("../../docs/guides/requests.md")]
#[doc = include_str!("../../docs/guides/windows.md")]
#[doc = include_str!("../../docs/guides/effects.md")]
#[doc = include_str!("../../docs/guides/testing.md")]
#[doc = include_str!("../../docs/guides/passwords.md")]
#[doc = include_str!("../../docs/guides/aws.md")]
#[doc = include_str!("../../docs/guides/fleet.md")]
#[doc = include_str!("../../docs/operating/console.md")]
#[doc = include_str!("../../docs/reference/commands.md")]
#[doc = include_str!("../../docs/reference/postgres.md")]
#[doc = include_str!("../../docs/reference/trace.md")]
struct Guides;

/// The connection inside a sqlx transaction is refused, since its type is that of any connection.
///
/// ```compile_fail,E0277
/// async fn stage(tx: &mut sqlx::PgTransaction<'_>, event: oncebox_outbox::Event) {
///     oncebox_outbox::Outbox::new().stage(&mut **tx, event).await;
/// }
/// ```
///
/// ```
/// async fn stage(tx: &mut sqlx::PgTransaction<'_>, event: oncebox_outbox::Event) {
///     oncebox_outbox::Outbox::new().stage(&mut *tx, event).await;
/// }
/// ```
#[cfg(doctest)]
struct Spellings;
