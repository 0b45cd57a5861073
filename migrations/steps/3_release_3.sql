-- What the consumer has seen of the log: its leader epoch, its end and its furthest record.
alter table {schema}.inbox_offsets add column landmarks jsonb;

-- Set where recovery has split a batch: 'decided', 'committed TOPIC PARTITION OFFSET EPOCH' for events
-- that their partition may hold undecided, or 'aborted TOPIC' where aborted records may be undecided.
-- Relays of schema 2 send the events of such a record again.
alter table {schema}.relay_batch add column state text;

-- For `relay_last_lease`.
create index relay_lease_by_expiry on {schema}.relay_lease (expires_at);

-- The clock -------------------------------------------------------------------------------------

-- How much time has really passed, should Postgres's clock step. Times are milliseconds since 1970.

-- One row: the last look at the clock.
create table {schema}.clock_look (
    -- Random, so that the row can be copied into a schema that has one.
    id uuid primary key default gen_random_uuid(),
    seen_ms bigint not null,
    -- What the clock of the process that looked said.
    witness_ms bigint not null,
    -- About the longest of the recent times between two looks.
    usual_gap_ms bigint not null
);

-- Readings that the clock may have jumped over. They do not overlap, and end before the last look.
create table {schema}.clock_skip (
    from_ms bigint primary key,
    to_ms bigint not null,
    -- The length of all earlier ones together.
    earlier_ms bigint not null
);

-- `seen_ms` in seconds, for claims. Reading a sequence is cheap, and conflicts with no transaction.
create sequence {schema}.clock_seen minvalue 0;
select setval('{schema}.clock_seen', floor(date_part('epoch', now()))::bigint);
-- Every claim reads it, and it holds only the time.
grant select on {schema}.clock_seen to public;

-- How far ahead `busy_until` was when it was set.
alter table {schema}.inbox_set_aside add column busy_for_ms bigint;
-- True if its message was handled only after it had been set aside, and otherwise null.
alter table {schema}.inbox add column was_set_aside boolean;

-- Which message is which ------------------------------------------------------------------------

alter table {schema}.inbox
    -- Of the accepted copy's key, or of its lack. Null if whoever claimed the id named no topic.
    add column key_hash integer,
    -- A hash for each topic on which its handler has set a timer, and for each name that it has cancelled.
    add column timers integer[];
-- Whether events get new ids while idempotency keys stay.
alter table {schema}.inbox_rerun add column new_event_ids boolean not null default false;
-- The timestamp of the message that set it, if neither has a key.
alter table {schema}.outbox_timer add column chain_time bigint;

-- How a consumer tells its messages from each other, and from those of other databases.
create table {schema}.inbox_identity (
    consumer text collate "C" primary key,
    -- Goes into the ids of its events.
    salt bytea not null,
    -- Whose ids it stores bare: those of a CloudEvents source, or of the topic if the source is empty.
    bare_topic text,
    bare_source bytea,
    -- Whether it has met an id that it stores with its topic or source.
    qualifies boolean not null default false,
    -- Copies that it skipped although their key was not the first copy's, and the last of them.
    other_keys bigint not null default 0,
    other_key_at timestamptz,
    other_key_record text
);

-- What operators see ----------------------------------------------------------------------------

-- When it last failed, or its at-most-once effect was begun. Null if that was before this step.
alter table {schema}.inbox_set_aside add column failed_at timestamptz;
-- The rows that an action was about to change, and what came of it.
alter table {schema}.operator_history add column counted json, add column outcome text, add column message text;
-- How many of its messages a cancel has deleted.
alter table {schema}.inbox_rerun add column taken_back bigint not null default 0;
update {schema}.inbox_rerun set taken_back = messages from (
    select substring(selection::text from '[0-9a-f-]{36}'), sum(count) from {schema}.operator_history
    where action = 'reprocess --cancel' group by 1
) as cancels (rerun, messages) where id::text = rerun;

-- What piles up ---------------------------------------------------------------------------------

-- The true end of its retention, if pruning has moved `expires_at` because its message is set aside.
alter table {schema}.inbox add column postponed_from timestamptz;
-- The id up to which its claims are deleted.
alter table {schema}.inbox_rerun add column pruned_to bytea;

-- These three tables follow from `inbox_set_aside`, and spare a consumer from reading it at each
-- tick. They begin empty, where an index would have to be built while writers wait.

-- A message that has come or gone, until that is tallied.
create table {schema}.inbox_lane_change (
    xid xid8 not null default pg_current_xact_id(),
    id uuid not null default gen_random_uuid(),
    seq bigint not null,
    waiting integer not null,
    failed integer not null,
    in_doubt integer not null,
    consumer text collate "C" not null,
    lane bytea not null,
    primary key (consumer, xid, id)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);

-- The lanes whose oldest message has not failed.
create table {schema}.inbox_lane_ready (
    generation bigint not null,
    consumer text collate "C" not null,
    lane bytea not null,
    primary key (consumer, generation, lane)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);

-- One row for each consumer: how many messages it has set aside.
create table {schema}.inbox_tally (
    consumer text collate "C" not null,
    -- Rises with each change, so that the live version comes before all dead ones.
    number bigint not null,
    -- Of its ready lanes. It rises when there are none, which leaves the dead ones behind.
    generation bigint not null,
    waiting bigint not null,
    failed bigint not null,
    in_doubt bigint not null,
    -- The counts leave out the messages after this `seq`, which are yet to be read.
    counted_to bigint not null,
    -- The server, files and triggers for which this row holds. With others, counting begins again.
    basis bigint not null,
    -- All changes that this snapshot sees are tallied.
    seen pg_snapshot,
    primary key (consumer, number)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, vacuum_truncate = off);

-- What is not known -----------------------------------------------------------------------------

-- When a relay last took the lease, was refused it for a problem, or noted one. It tells whether `problem` is current.
alter table {schema}.relay_lease add column tried_at timestamptz;
-- If so, `lag` is 0, since commands of schema 2 cannot read a null there.
alter table {schema}.inbox_instance add column lag_unknown boolean not null default false;
