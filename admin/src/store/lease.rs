//! The tables `relay_lease` and `relay_batch`.

/// Whether a relay leads. A lease that lasts longer than it was taken for has not been renewed since
/// the clock went back.
const IS_HELD: &str =
    "expires_at > now() and (expires_at - clock_timestamp() > duration) is not true";

/// Returns a row if `$1` is a change. The new stamp makes the leader notice.
pub(crate) const SET_PAUSED: &str = "update {schema}.relay_lease
    set paused_at = case when $1 then now() end, stamp = gen_random_uuid()
    where (paused_at is not null) <> $1 and {schema}.relay_commit_durably() is not null
    returning true";

/// For a table that a schema-only dump or a test suite's cleaner has left without its row.
pub(crate) const BEGIN_PAUSED: &str =
    "insert into {schema}.relay_lease (paused_at) values (now()) returning true";

/// A failing relay lets go of the lease between its tries, for up to 20 s in a fleet.
pub(crate) fn read() -> String {
    format!(
        "select case when {IS_HELD} then holder_label end as leader,
            date_part('epoch', now() - paused_at) as paused_seconds, paused_at, problem, default_name,
            (tried_at - now() between '-1 min' and '1 min') is true as tried_lately
        from {{schema}}.relay_last_lease()"
    )
}

/// Whether a batch is `unsettled`, and whether a relay is `leading` that could settle it.
pub(crate) fn batches() -> String {
    format!(
        "select exists (select from {{schema}}.relay_batch where bounds <> '{{}}') as unsettled,
            exists (select from {{schema}}.relay_lease where {IS_HELD}) as leading"
    )
}
