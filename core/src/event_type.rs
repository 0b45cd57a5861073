//! A Rust type that stands for one kind of event. The outbox writes these, and the inbox routes them.

use crate::{
    codec::{Codec, Json},
    key::IntoKey,
};

/// A type whose values are events. It says once where they go, what they are called, and their key.
///
/// ```
/// # use oncebox_core::{EventType, IntoKey};
/// #[derive(serde::Deserialize, serde::Serialize)]
/// struct OrderPaid {
///     order: i64,
/// }
///
/// impl EventType for OrderPaid {
///     const TOPIC: &str = "orders";
///     const NAME: &str = "order-paid";
///
///     fn key(&self) -> impl IntoKey {
///         self.order
///     }
/// }
/// ```
///
/// The payload is JSON. For another format, name its [`Codec`]: `impl EventType<Protobuf> for …`.
pub trait EventType<C: Codec<Self> = Json>: Sized {
    /// The topic that it is published on.
    const TOPIC: &'static str;
    /// Its name in the header `type`. Consumers route by it, so keep it when you rename the Rust type.
    const NAME: &'static str;
    /// Other names that consumers take for this type, such as an earlier one.
    const ALIASES: &'static [&'static str] = &[];

    /// Events that share a topic and a key arrive in order, whatever their types.
    fn key(&self) -> impl IntoKey;
}
