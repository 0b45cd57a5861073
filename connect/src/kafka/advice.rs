//! Why a topic cannot be used, and what an operator can do about it.

pub const MISSING: &str =
    "the topic does not exist: create it, or discard its events if the name is wrong";
pub const FORBIDDEN: &str =
    "the relay may not write to the topic: allow its Kafka user Write on it";
pub const INVALID_NAME: &str = "Kafka does not allow this topic name: discard its events";

/// For a missing topic whose name differs from `other` only in dots and underscores.
pub(super) fn collision(other: &str) -> String {
    format!(
        "Kafka cannot create it beside the topic {other}, because it does not tell \".\" from \"_\""
    )
}

pub fn for_look_alike(other: &str) -> String {
    let collision = collision(other);
    format!("the topic does not exist. {collision}: discard its events and stage them for {other}")
}
