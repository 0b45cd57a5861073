-- The inbox: accepted ids, set-aside messages, and each consumer's place in Kafka.

-- One row for each message id that a consumer has accepted.
create table oncebox.inbox (
    expires_at timestamptz not null,
    -- The accepted copy's own time, in milliseconds since 1970. Windows run on it.
    message_time bigint,
    consumer text collate "C" not null,
    -- Up to 64 bytes as given. A longer id is its first 33 bytes, then its SHA-256.
    id bytea not null,
    -- Only for requests whose result is stored.
    request_hash bytea,
    response bytea,
    -- These are null on a row that was written without a window, or by release 1.
    -- The times of the accepted copies, ascending. `message_time` is the greatest.
    accepted_times bigint[],
    -- Before this time, the list is incomplete, so a copy is taken for a duplicate.
    window_floor bigint,
    -- How many copies were dropped for that reason alone.
    below_floor bigint,
    -- When its handler last ran for a new message, and for a rerun. Null on a row from before schema 2.
    handled_at timestamptz default now(),
    rerun_at timestamptz,
    -- True if its message was handled only after it had been set aside, and otherwise null.
    was_set_aside boolean,
    -- Of the accepted copy's key, or of its lack. Null if whoever claimed the id named no topic.
    key_hash integer,
    -- A hash for each topic on which its handler has set a timer, and for each name that it has cancelled.
    timers integer[],
    primary key (consumer, id)
);
create index inbox_expiry on oncebox.inbox (consumer, expires_at);

-- How a consumer tells its messages from each other, and from those of other databases.
create table oncebox.inbox_identity (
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

-- Messages that are claimed in `inbox` but not handled, each kept whole.
create table oncebox.inbox_set_aside (
    seq bigint generated always as identity primary key,
    consumer text collate "C" not null,
    id bytea not null,
    -- What the handler saw, so that keys and ids derived from the message come out the same.
    -- `handler_id` is null if it equals `id`, and the key is null if the message has no id.
    handler_id bytea,
    windowed boolean not null default false,
    idempotency_key uuid,
    -- The topic and key, shortened as an id is. A message without a key has a lane of its own.
    lane bytea not null,
    -- Whether later messages of the lane wait for this one.
    holds boolean not null,
    -- A waiting message runs once nothing holds it. The others need an operator.
    state text not null check (state in ('waiting', 'failed', 'in_doubt')),
    -- Until then, a consumer is at work on this message outside any transaction.
    busy_until timestamptz not null default '-infinity',
    -- Random. Tells one at-most-once attempt from the next.
    attempt_token bigint,
    attempts integer not null,
    error text,
    set_aside_at timestamptz not null default now(),
    topic text not null,
    partition integer not null,
    kafka_offset bigint not null,
    message_time bigint,
    key bytea,
    payload bytea,
    headers bytea not null,
    -- Set if the message was handled before, and this rerun has queued it again.
    rerun uuid,
    -- Whether the rerun's id goes into the keys and ids that are derived from the message.
    new_ids boolean,
    -- How far ahead `busy_until` was when it was set.
    busy_for_ms bigint
);
create index inbox_set_aside_lane on oncebox.inbox_set_aside (consumer, lane, seq) where holds;
create index inbox_set_aside_id on oncebox.inbox_set_aside (id);

-- Set-aside messages that an operator gave up on. Nothing reads or removes them but an operator.
create table oncebox.inbox_discarded (
    seq bigint primary key,
    consumer text collate "C" not null,
    id bytea not null,
    handler_id bytea,
    windowed boolean not null,
    idempotency_key uuid,
    in_doubt boolean not null,
    attempts integer not null,
    error text,
    discarded_at timestamptz not null default now(),
    discarded_by text not null default session_user,
    reason text not null,
    topic text not null,
    partition integer not null,
    kafka_offset bigint not null,
    message_time bigint,
    key bytea,
    payload bytea,
    headers bytea not null,
    rerun uuid,
    new_ids boolean
);
create index inbox_discarded_id on oncebox.inbox_discarded (id);

-- How far each Kafka partition is handled. Written before each commit to the consumer group, so a
-- group that is ahead of this table means that the database went back in time.
create table oncebox.inbox_offsets (
    consumer text collate "C" not null,
    topic text not null,
    partition integer not null,
    next_offset bigint not null,
    -- Kafka's own id for the topic. If the group's offsets are gone, it tells whether this is
    -- still the topic that `next_offset` is about.
    topic_id uuid,
    -- Assignments since the last progress or orderly hand-over. A crash loop drives it up.
    starts integer not null default 1,
    -- The group has committed all that the partition held at this time. Ids expire by this clock.
    caught_up_at timestamptz not null default now(),
    -- An operator said that the topic is no longer read, so its clock does not count.
    forgotten boolean not null default false,
    -- How many partitions the topic had when the consumer began to read it, or 0 if it was made anew
    -- since. Those from this number on are younger, so the consumer should see them from offset 0.
    first_partitions integer,
    -- From where the consumer is known to have read. Release 1 does not say.
    first_offset bigint,
    -- What the consumer has seen of the log: its leader epoch, its end and its furthest record.
    landmarks jsonb,
    primary key (consumer, topic, partition)
);

-- Handlers that began and have not ended. Only written after crashes, and for set-aside messages.
create table oncebox.inbox_attempts (
    consumer text collate "C" not null,
    topic text not null,
    partition integer not null,
    kafka_offset bigint not null,
    unfinished integer not null,
    began_at timestamptz not null default now(),
    -- Nil for a set-aside message, and null from release 1.
    topic_id uuid,
    primary key (consumer, topic, partition, kafka_offset)
);

-- Offsets that a consumer never read, or cannot read. Nothing prunes them.
create table oncebox.inbox_gaps (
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
create index inbox_gaps_partition on oncebox.inbox_gaps (consumer, topic, partition);

-- A consumer cannot do without its gaps, so its role must reach them even if it has only the grants of
-- release 1. Anyone may use these views, and they are empty unless the role may write offsets.
create view oncebox.inbox_own_gaps as
    select * from oncebox.inbox_gaps where has_table_privilege('oncebox.inbox_offsets'::regclass, 'insert')
    with check option;
create view oncebox.inbox_own_offsets as
    select consumer, topic, partition from oncebox.inbox_offsets
    where has_table_privilege('oncebox.inbox_offsets'::regclass, 'insert');
