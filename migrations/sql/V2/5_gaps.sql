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

-- Nil for a set-aside message, and null from release 1.
alter table {schema}.inbox_attempts add column topic_id uuid;

select
    {schema}.grant_like('select on {schema}.inbox_gaps', '{schema}.inbox_offsets', 'select'),
    {schema}.grant_like('update, delete on {schema}.inbox_gaps', '{schema}.inbox_offsets', 'update'),
    {schema}.grant_like('insert on {schema}.inbox_gaps', '{schema}.inbox_offsets', 'insert'),
    {schema}.grant_like('delete on {schema}.inbox_offsets', '{schema}.inbox_offsets', 'insert');

