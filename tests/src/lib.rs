//! Compiles the Rust snippets of the README and the guides as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/outbox.md")]
#[doc = include_str!("../../docs/inbox.md")]
#[doc = include_str!("../../docs/consumer.md")]
#[doc = include_str!("../../docs/windows.md")]
#[doc = include_str!("../../docs/effects.md")]
struct Guides;
