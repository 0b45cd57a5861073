//! Names for what tests create on a shared server.

/// A name that no other test uses, valid for a topic, a consumer group, a role or a database.
pub fn unique_name(prefix: &str) -> String {
    let random = uuid::Uuid::new_v4().simple().to_string();
    format!("{prefix}_{}", &random[..12])
}
