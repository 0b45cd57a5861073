-- The outbox: pending events, holds, and what is kept afterwards.

-- Pending events only: the relay deletes what it has published.
create table oncebox.outbox (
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
create index outbox_by_xid on oncebox.outbox (xid, seq);
-- No plan needs these statistics, and they would copy payloads into pg_statistic.
alter table oncebox.outbox
    alter key set statistics 0, alter headers set statistics 0, alter payload set statistics 0;

-- An event that Kafka will not take. It holds itself and the later events of its topic and key.
create table oncebox.outbox_held_event (
    seq bigint primary key,
    id uuid not null,
    held_at timestamptz not null default now(),
    topic text not null,
    key bytea,
    error text not null
);
-- A whole key can be too long for an index.
create index outbox_held_event_by_key on oncebox.outbox_held_event (topic collate "C", substr(key, 1, 1024), seq);

-- A topic that is missing or forbidden. The relay tries it again by itself.
create table oncebox.outbox_held_topic (
    topic text primary key,
    held_at timestamptz not null default now(),
    error text not null
);

-- Events that an operator gave up on.
create table oncebox.outbox_discarded (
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
create table oncebox.outbox_published (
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

-- One row for each `oncebox replay`, with its filter. A replayed record looks like its original, but
-- lies elsewhere in the topic, so an audit must not conclude anything from its place.
create table oncebox.outbox_replay (
    number bigint generated always as identity primary key,
    replayed_at timestamptz not null default now(),
    -- The last `outbox_published.number` that it covered.
    last_number bigint not null,
    topic text,
    key bytea,
    since timestamptz,
    until timestamptz
);
