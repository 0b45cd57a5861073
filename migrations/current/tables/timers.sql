-- Events that wait for their time. Firing moves them to `outbox`.
create table oncebox.outbox_timer (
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
    -- The timestamp of the message that set it, if neither has a key.
    chain_time bigint,
    primary key (due_at, seq)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);
create unique index outbox_timer_by_name on oncebox.outbox_timer (name) where name is not null;
-- The condition holds for every row. It keeps the planner from using this index in place of the key.
create index outbox_timer_by_xid on oncebox.outbox_timer (xid, due_at, seq) where xid > '0';
alter table oncebox.outbox_timer
    alter key set statistics 0, alter headers set statistics 0, alter payload set statistics 0;
