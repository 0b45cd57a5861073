-- Timers ----------------------------------------------------------------------------------------

-- Events that wait for their time. Firing moves them to `outbox`.
create table {schema}.outbox_timer (
    due_at timestamptz not null,
    -- The order of scheduling. A timer that is replaced draws a new one.
    seq bigint generated always as identity (cache 1),
    -- Only speeds up the relay's next look, as in `outbox`.
    xid xid8 not null default pg_current_xact_id(),
    scheduled_at timestamptz not null default clock_timestamp(),
    id uuid not null,
    partition integer,
    name text collate "C",
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea,
    primary key (due_at, seq)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);
create unique index outbox_timer_by_name on {schema}.outbox_timer (name) where name is not null;
-- The condition holds for every row. It keeps the planner from using this index in place of the key.
create index outbox_timer_by_xid on {schema}.outbox_timer (xid, due_at, seq) where xid > '0';
alter table {schema}.outbox_timer
    alter key set statistics 0, alter headers set statistics 0, alter payload set statistics 0;

-- Sequences that a move left behind -------------------------------------------------------------

-- Logical replication copies rows and no sequences. The new database then hands out old numbers
-- again, and its events would pass those that came with the move.
--
-- A sequence below its table's numbers shows that, but failed inserts advance it until it is not.
-- So here is a row and a sequence with the same number, which nothing advances. A dump, a failover
-- and pg_upgrade keep the two equal, and a move does not.
create sequence {schema}.sequence_canary_seq;
create table {schema}.sequence_canary (
    -- Random, or 0 from when a relay finds a fault until it is mended.
    token bigint primary key,
    -- With token 0: the highest `seq` in the outbox that came with the move.
    last_moved bigint
);
-- Left empty if relays have led and no batch has drawn a number, since the move may have happened already.
insert into {schema}.sequence_canary (token)
select setval('{schema}.sequence_canary_seq', 2 + (random() * 1e15)::bigint)
where (select is_called from {schema}.relay_batch_number_seq)
    or not exists (select from {schema}.relay_lease where duration is not null);

-- Windows ---------------------------------------------------------------------------------------

-- These are null on a row that was written without a window, or before this step.
alter table {schema}.inbox
    -- The times of the accepted copies, ascending. `message_time` is the greatest.
    add column accepted_times bigint[],
    -- Before this time, the list is incomplete, so a copy is taken for a duplicate.
    add column window_floor bigint,
    -- How many copies were dropped for that reason alone.
    add column below_floor bigint;

-- When its handler last ran for a new message, and for a rerun. Null on a row from before this step.
alter table {schema}.inbox add column handled_at timestamptz, add column rerun_at timestamptz;
alter table {schema}.inbox alter handled_at set default now();

-- Audits ----------------------------------------------------------------------------------------

-- One row for each `oncebox replay`, with its filter. A replayed record looks like its original, but
-- lies elsewhere in the topic, so an audit must not conclude anything from its place.
create table {schema}.outbox_replay (
    number bigint generated always as identity primary key,
    replayed_at timestamptz not null default now(),
    -- The last `outbox_published.number` that it covered.
    last_number bigint not null,
    topic text,
    key bytea,
    since timestamptz,
    until timestamptz
);

-- Gaps ------------------------------------------------------------------------------------------

-- Offsets that a consumer never read, or cannot read. Nothing prunes them.
create table {schema}.inbox_gaps (
    id bigint generated always as identity primary key,
    consumer text collate "C" not null,
    topic text not null,
    partition integer not null,
    -- Kafka's id for the topic that the offsets are about. Nil if it had none.
    topic_id uuid not null,
    cause text not null check (cause in ('deleted', 'truncated', 'recreated', 'skipped', 'corrupt')),
    first_offset bigint not null,
    -- The offset after the last. Null if unknown. A corrupt gap without an end stops its partition.
    end_offset bigint,
    found_at timestamptz not null default now(),
    -- For a stopped partition, this asks the consumer to skip what it cannot read.
    acknowledged_at timestamptz,
    acknowledged_by text,
    reason text
);

create index inbox_gaps_partition on {schema}.inbox_gaps (consumer, topic, partition);

-- How many partitions the topic had when the consumer began to read it, or 0 if it was made anew
-- since. Those from this number on are younger, so the consumer should see them from offset 0.
alter table {schema}.inbox_offsets add column first_partitions integer;
-- From where the consumer is known to have read. Null on a row from before this step.
alter table {schema}.inbox_offsets add column first_offset bigint;

-- Nil for a set-aside message, and null on a row from before this step.
alter table {schema}.inbox_attempts add column topic_id uuid;

-- History ---------------------------------------------------------------------------------------

-- What operators have done. Nothing prunes it, and only the functions `history_*` write to it.
create table {schema}.operator_history (
    id uuid primary key default gen_random_uuid(),
    began_at timestamptz not null default clock_timestamp(),
    -- Who the caller says it is. Postgres vouches only for the role.
    actor text,
    role text not null default session_user,
    action text not null,
    consumer text collate "C",
    selection json not null,
    reason text,
    count bigint not null default 0,
    -- False while the action runs, and for good if it failed or was killed.
    finished boolean not null default false
);
create index operator_history_by_time on {schema}.operator_history (began_at);

-- Reports and reruns ----------------------------------------------------------------------------

-- Set if the message was handled before, and this rerun has queued it again. With `new_ids`, the
-- rerun's id goes into the keys and ids that are derived from the message.
alter table {schema}.inbox_set_aside add column rerun uuid, add column new_ids boolean;
alter table {schema}.inbox_discarded add column rerun uuid, add column new_ids boolean;
create index inbox_discarded_id on {schema}.inbox_discarded (id);

-- The settings are those of the instance that started last. They are null until one has reported.
create table {schema}.inbox_consumer (
    consumer text collate "C" primary key,
    paused_at timestamptz,
    topics text[],
    -- As `dedup --id` spells it, or `default`, or `custom` for a closure.
    id_source text,
    window_ms bigint,
    retention_ms bigint,
    at_most_once boolean
);

-- Each running instance rewrites its row every few seconds.
create table {schema}.inbox_instance (
    consumer text collate "C" not null,
    instance uuid not null,
    started_at timestamptz not null default now(),
    reported_at timestamptz not null default now(),
    host text not null,
    release text not null,
    topics text[] not null,
    id_source text not null,
    -- Each as `topic:number`.
    partitions text[] not null,
    lag bigint not null,
    oldest_ms bigint,
    state text not null,
    since timestamptz not null,
    reason text,
    primary key (consumer, instance)
);

-- One `oncebox reprocess`. Its id is that of its row in `operator_history`.
create table {schema}.inbox_rerun (
    id uuid primary key,
    consumer text collate "C" not null,
    requested_at timestamptz not null default clock_timestamp(),
    -- The selection. Null is any, and the times are those of the records, in milliseconds.
    topic text,
    key bytea,
    message_id bytea,
    since_ms bigint,
    until_ms bigint,
    new_ids boolean not null,
    -- Whether an at-most-once consumer may act on it.
    repeats_effects boolean not null,
    -- Its messages lie between these in `inbox_set_aside`, which so needs no further index.
    first_seq bigint,
    last_seq bigint,
    -- Until an operator has seen its outcome, the same request resumes it.
    acknowledged boolean not null default false,
    cancelled boolean not null default false,
    claims_pruned boolean not null default false
);

-- How far a rerun has searched each partition. Its owner in the consumer group does that.
create table {schema}.inbox_rerun_partition (
    rerun uuid not null,
    topic text not null,
    partition integer not null,
    -- These three are copied from `inbox_offsets` at the request.
    topic_id uuid,
    first_offset bigint not null,
    reached bigint not null,
    -- These three are null until the search begins.
    start_offset bigint,
    next_offset bigint,
    end_offset bigint,
    done boolean not null default false,
    -- How many offsets Kafka had deleted that may have held selected messages.
    gone bigint not null default 0,
    -- How many records got each verdict of `inbox_rerun_verdicts`.
    verdicts jsonb not null default '{}',
    problem text,
    primary key (rerun, topic, partition)
);
create index inbox_rerun_partition_open on {schema}.inbox_rerun_partition (rerun) where not done;

-- The messages that a rerun has queued, so that it passes over their copies. Pruned once it is done.
create table {schema}.inbox_rerun_claim (
    rerun uuid not null,
    id bytea not null,
    -- 0 without a window.
    message_time bigint not null,
    primary key (rerun, id, message_time)
);
