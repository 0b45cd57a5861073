-- The outbox ------------------------------------------------------------------------------------

-- Pending events only: the relay deletes what it has published.
create table {schema}.outbox (
    -- With a larger cache, sessions would hand out numbers out of order.
    seq bigint generated always as identity (cache 1) primary key,
    -- Only speeds up the relay's next poll, so it may lose its meaning in a dump or an upgrade.
    xid xid8 not null default pg_current_xact_id(),
    staged_at timestamptz not null default clock_timestamp(),
    -- The record's timestamp, where it is not `staged_at`.
    record_time timestamptz,
    id uuid not null,
    partition integer,
    -- True for a copy of a kept event, which is not kept a second time.
    replayed boolean,
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea
) with (
    -- Every row dies young, so vacuum by count rather than by share of the table.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_insert_threshold = -1,
    autovacuum_vacuum_cost_delay = 0,
    toast.autovacuum_vacuum_scale_factor = 0,
    toast.autovacuum_vacuum_threshold = 5000,
    toast.autovacuum_vacuum_cost_delay = 0
);
create index outbox_by_xid on {schema}.outbox (xid, seq);
-- No plan needs these statistics, and they would copy payloads into pg_statistic.
alter table {schema}.outbox
    alter key set statistics 0, alter headers set statistics 0, alter payload set statistics 0;

-- An event that Kafka will not take. It holds itself and the later events of its topic and key.
create table {schema}.outbox_held_event (
    seq bigint primary key,
    id uuid not null,
    held_at timestamptz not null default now(),
    topic text not null,
    key bytea,
    error text not null
);
-- A whole key can be too long for an index.
create index outbox_held_event_by_key on {schema}.outbox_held_event (topic collate "C", substr(key, 1, 1024), seq);

-- A topic that is missing or forbidden. The relay tries it again by itself.
create table {schema}.outbox_held_topic (
    topic text primary key,
    held_at timestamptz not null default now(),
    error text not null
);

-- Events that an operator gave up on.
create table {schema}.outbox_discarded (
    number bigint generated always as identity primary key,
    discarded_at timestamptz not null default now(),
    staged_at timestamptz not null,
    record_time timestamptz,
    id uuid not null,
    partition integer,
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea,
    error text not null,
    reason text not null,
    discarded_by text not null default session_user
);

-- Published events, in the order in which they went out. Filled only with `--keep-published`.
create table {schema}.outbox_published (
    number bigint generated always as identity primary key,
    published_at timestamptz not null default now(),
    staged_at timestamptz not null,
    record_time timestamptz,
    id uuid not null,
    partition integer,
    topic text not null,
    key bytea,
    headers bytea,
    payload bytea
) with (autovacuum_vacuum_scale_factor = 0.02);

-- The relay -------------------------------------------------------------------------------------

-- One row: who leads. Every write by a relay compares and replaces the stamp.
create table {schema}.relay_lease (
    -- As the key, it leads straight to the live version of this much-updated row, however many
    -- dead versions an old snapshot keeps.
    stamp uuid primary key default gen_random_uuid(),
    -- Names the transactional id and the marker topic, unless the relay is given a name.
    default_name text not null default right(gen_random_uuid()::text, 12),
    holder uuid,
    holder_label text,
    duration interval,
    expires_at timestamptz,
    paused_at timestamptz,
    -- Why the last leader could not publish, until one can.
    problem text
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, vacuum_truncate = off);
insert into {schema}.relay_lease default values;

-- Events that are on their way to Kafka, or there and not yet deleted.
create table {schema}.relay_batch (
    token uuid primary key,
    number bigint generated always as identity,
    -- The name of the transactional id and marker topic. Null for at-least-once delivery.
    marker_name text,
    -- Runs of consecutive `seq`, ascending: each as its first, then one past its last.
    bounds bigint[] not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, vacuum_truncate = off);
alter table {schema}.relay_batch alter bounds set storage external;

-- The inbox -------------------------------------------------------------------------------------

-- One row for each message id that a consumer has accepted.
create table {schema}.inbox (
    expires_at timestamptz not null,
    -- The accepted copy's own time, in milliseconds since 1970. Windows run on it.
    message_time bigint,
    consumer text collate "C" not null,
    -- Up to 64 bytes as given. A longer id is its first 33 bytes, then its SHA-256.
    id bytea not null,
    -- Only for requests whose result is stored.
    request_hash bytea,
    response bytea,
    primary key (consumer, id)
);

create index inbox_expiry on {schema}.inbox (consumer, expires_at);

-- Messages that are claimed in `inbox` but not handled, each kept whole.
create table {schema}.inbox_set_aside (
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
    headers bytea not null
);

create index inbox_set_aside_lane on {schema}.inbox_set_aside (consumer, lane, seq) where holds;
create index inbox_set_aside_id on {schema}.inbox_set_aside (id);

-- Set-aside messages that an operator gave up on. Nothing reads or removes them but an operator.
create table {schema}.inbox_discarded (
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
    headers bytea not null
);

-- How far each Kafka partition is handled. Written before each commit to the consumer group, so a
-- group that is ahead of this table means that the database went back in time.
create table {schema}.inbox_offsets (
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
    primary key (consumer, topic, partition)
);

-- Handlers that began and have not ended. Only written after crashes, and for set-aside messages.
create table {schema}.inbox_attempts (
    consumer text collate "C" not null,
    topic text not null,
    partition integer not null,
    kafka_offset bigint not null,
    unfinished integer not null,
    began_at timestamptz not null default now(),
    primary key (consumer, topic, partition, kafka_offset)
);
