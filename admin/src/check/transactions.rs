//! Finds out whether the relay can use its transactional id, without initialising it.
//!
//! That would fence whoever publishes under the id, and the lease cannot tell whether anyone does:
//! this database may be a copy of theirs.

use oncebox_connect::{
    Error,
    kafka::{
        Cluster,
        transactional_id::{may_describe, may_init, may_write},
    },
};

use super::report::Verdict;

/// `unused` says that no relay has ever run under `id`.
pub(super) fn check(cluster: &Cluster, id: &str, unused: bool) -> Result<(Verdict, String), Error> {
    // An ACL on a prefix covers this id too. No relay can have it, since names have no colon.
    let stand_in = format!("{id}:check");
    let tried = may_init(cluster, &stand_in)?;
    let forbidden = || {
        Error::kafka(format_args!(
            "the relay may not start Kafka transactions: allow its Kafka user Write on the \
             transactional id {id}; or run with --delivery at-least-once"
        ))
    };
    if !may_describe(cluster, id)? {
        return Err(forbidden());
    }
    let message = if tried {
        format!("began as {stand_in}, and left {id} alone")
    } else if !unused {
        format!("the relay has a right on {id}; only using it would show that the right is Write")
    } else if may_write(cluster, id)? {
        format!("the relay may use {id}")
    } else {
        return Err(forbidden());
    };
    Ok((Verdict::Ok, message))
}
