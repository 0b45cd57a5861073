-- What consumers report about themselves, and what operators ask of them.

-- The settings are those of the instance that started last. They are null until one has reported.
create table oncebox.inbox_consumer (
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
create table oncebox.inbox_instance (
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
create table oncebox.inbox_rerun (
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
    claims_pruned boolean not null default false,
    -- Whether events get new ids while idempotency keys stay.
    new_event_ids boolean not null default false
);

-- How far a rerun has searched each partition. Its owner in the consumer group does that.
create table oncebox.inbox_rerun_partition (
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
create index inbox_rerun_partition_open on oncebox.inbox_rerun_partition (rerun) where not done;

-- The messages that a rerun has queued, so that it passes over their copies. Pruned once it is done.
create table oncebox.inbox_rerun_claim (
    rerun uuid not null,
    id bytea not null,
    -- 0 without a window.
    message_time bigint not null,
    primary key (rerun, id, message_time)
);
