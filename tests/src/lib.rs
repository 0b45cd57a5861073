//! Skeleton.

#[cfg(doctest)]
#[doc = include_str!("../../docs/inbox.md")]
#[doc = include_str!("../../docs/consumer.md")]
#[doc = include_str!("../../docs/windows.md")]
#[doc = include_str!("../../docs/effects.md")]
struct InboxGuides;
