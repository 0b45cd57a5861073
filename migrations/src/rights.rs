//! The one list of what each job may do. The printed grants, `oncebox check` and the rights that an
//! upgrade passes on all follow from it. Nothing here counts on a right of PUBLIC.

use Right::{Functions, Tables};

/// Names are separated by white space.
pub(crate) enum Right {
    /// The first schema version in which the job has these privileges, the privileges, and the
    /// tables, views or sequences.
    Tables(u32, &'static str, &'static str),
    /// Those that the job calls, and those that they call in turn. A name that is overloaded, or
    /// that an application may use too, has its arguments, without spaces.
    Functions(&'static str),
}

const ALL: &str = "select, insert, update, delete";

pub(crate) const EVERY_JOB: &[Right] = &[
    Tables(1, "select", "schema_version"),
    Functions("sequence_faults row_security_hides require_all_rows row_secured_tables"),
    Functions("checked_text text_of bytes_of"),
];

pub(crate) const OUTBOX: &[Right] = &[
    Tables(1, "insert", "outbox"),
    Tables(2, ALL, "outbox_timer"),
    Functions(
        "stage(text,anycompatible,bytea,jsonb,uuid,integer,boolean)
        stage(text,anycompatible,text,jsonb,uuid,integer,boolean)
        stage(text,anycompatible,anyelement,jsonb,uuid,integer,boolean)
        encode_headers lock_keys",
    ),
    Functions(
        "schedule(text,anycompatible,bytea,timestamptz,jsonb,uuid,integer,boolean,text,boolean)
        schedule(text,anycompatible,text,timestamptz,jsonb,uuid,integer,boolean,text,boolean)
        schedule(text,anycompatible,anyelement,timestamptz,jsonb,uuid,integer,boolean,text,boolean)
        outbox_put_timer(timestamptz,uuid,integer,text,text,bytea,bytea,bytea,boolean)
        outbox_put_timer(timestamptz,uuid,integer,text,text,bytea,bytea,bytea,boolean,boolean,boolean,bigint,uuid)
        cancel(text) outbox_cancel_timer outbox_find_timer outbox_rerun_of outbox_is_later inbox_note_timers",
    ),
];

pub(crate) const INBOX: &[Right] = &[
    Tables(1, ALL, "inbox inbox_set_aside inbox_attempts"),
    Tables(1, "select, insert", "inbox_discarded"),
    Tables(1, "select, insert, update", "inbox_offsets"),
    Tables(2, ALL, "inbox_instance"),
    Tables(2, "select, insert, update", "inbox_consumer"),
    Tables(2, "select, update", "inbox_rerun inbox_rerun_partition"),
    Tables(2, "select, insert, delete", "inbox_rerun_claim"),
    Tables(3, ALL, "inbox_gaps"),
    Tables(3, "delete", "inbox_offsets"),
    Tables(3, "select, insert, update", "inbox_identity"),
    Tables(3, "select, delete", "inbox_lane_change"),
    Tables(3, "select, insert, delete", "inbox_lane_ready inbox_tally"),
    Functions(
        "claim(text,anycompatible,interval) inbox_accept inbox_response inbox_salt inbox_identify
        inbox_known_as inbox_note_timers inbox_refuse_temporary_rows inbox_report
        inbox_advance inbox_unfinished inbox_clear_attempt",
    ),
    Functions(
        "inbox_runnable_lanes inbox_oldest_in_lane inbox_lock_runnable inbox_change_set_aside
        inbox_reidentify inbox_remove_set_aside inbox_tally_up inbox_changes_since",
    ),
    Functions(
        "inbox_fates inbox_rerun_verdicts inbox_queue_reruns inbox_begin_rerun inbox_reruns_runnable
        inbox_prune_reruns",
    ),
];

pub(crate) const RELAY: &[Right] = &[
    Tables(1, ALL, "relay_lease"),
    Tables(1, "select, delete", "outbox"),
    Tables(1, "select, insert", "outbox_held_event"),
    Tables(1, "select, insert, delete", "outbox_held_topic"),
    Tables(1, "select, insert, delete", "relay_batch outbox_published"),
    Tables(2, "update", "relay_batch"),
    Tables(2, "insert", "outbox"),
    Tables(2, "select, update, delete", "outbox_timer"),
    Functions(
        "relay_commit_durably relay_take relay_restamp relay_review_sequences relay_trusts_sequences
        relay_peek relay_claim_lane relay_fetch relay_settle relay_settle_part relay_delete_runs
        relay_batch_topics relay_replace_batch relay_oldest_pending relay_prune
        relay_hold relay_release_topics relay_held_topics relay_pending_topics
        relay_find_due_timers relay_fire_timers outbox_timer_overdue",
    ),
    Functions("relay_last_lease outbox_fronts outbox_next_seq"),
];

/// What an operator needs for looking.
pub(crate) const READING: &[Right] = &[
    Functions("relay_last_lease outbox_fronts outbox_next_seq"),
    Tables(
        1,
        "select",
        "outbox outbox_held_event outbox_held_topic outbox_discarded outbox_published relay_lease
        relay_batch inbox inbox_set_aside inbox_discarded inbox_offsets inbox_attempts schema_history",
    ),
    Tables(
        2,
        "select",
        "outbox_timer outbox_replay inbox_gaps inbox_consumer inbox_instance inbox_rerun
        inbox_rerun_partition inbox_rerun_claim operator_history sequence_canary",
    ),
    Tables(3, "select", "inbox_identity clock_look clock_skip"),
    Functions("inbox_fates inbox_rerun_verdicts inbox_reruns_runnable inbox_known_as"),
];

/// What an operator needs for acting.
pub(crate) const OPERATOR: &[Right] = &[
    Tables(1, "insert, delete", "outbox"),
    Tables(1, "insert", "outbox_discarded inbox_discarded"),
    Tables(1, "update", "relay_lease inbox_offsets"),
    Tables(1, "update, delete", "inbox inbox_set_aside"),
    Tables(1, "delete", "outbox_held_event outbox_held_topic"),
    Tables(1, "delete", "inbox_attempts"),
    Tables(2, "insert", "outbox_replay"),
    Tables(2, "update, delete", "outbox_timer inbox_gaps"),
    Tables(2, "insert, update", "inbox_consumer"),
    Tables(2, "insert, update", "inbox_rerun inbox_rerun_partition"),
    Functions(
        "relay_commit_durably outbox_end_counted_holds outbox_fire_timers_now inbox_request_rerun",
    ),
];

/// Retrying, discarding and pruning in the inbox, which a service can do as well as an operator.
pub(crate) const INBOX_UPKEEP: &[Right] = &[Functions(
    "inbox_server inbox_enter inbox_renew inbox_offsets_of inbox_begin_pruning inbox_prune
    inbox_prune_attempts inbox_first_expiry history_begin history_count",
)];

/// For whoever prunes.
pub(crate) const CLOCK: &[Right] = &[
    Tables(3, ALL, "clock_look clock_skip"),
    Tables(3, "select, update", "clock_seen"),
    Functions("clock_now clock_lived_ms clock_witnessed clock_compare"),
];
