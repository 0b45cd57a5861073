-- How much time has really passed, should Postgres's clock step. Times are milliseconds since 1970.

-- One row: the last look at the clock.
create table oncebox.clock_look (
    -- Random, so that the row can be copied into a schema that has one.
    id uuid primary key default gen_random_uuid(),
    seen_ms bigint not null,
    -- What the clock of the process that looked said.
    witness_ms bigint not null,
    -- About the longest of the recent times between two looks.
    usual_gap_ms bigint not null
);

-- Readings that the clock may have jumped over. They do not overlap, and end before the last look.
create table oncebox.clock_skip (
    from_ms bigint primary key,
    to_ms bigint not null,
    -- The length of all earlier ones together.
    earlier_ms bigint not null
);

-- `seen_ms` in seconds, for claims. Reading a sequence is cheap, and conflicts with no transaction.
create sequence oncebox.clock_seen minvalue 0;
