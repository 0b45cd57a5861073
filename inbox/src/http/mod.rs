//! HTTP requests with an `Idempotency-Key`, on axum.

mod extract;
mod respond;
mod stored;

pub use self::extract::{IdempotencyKey, Idempotent};
