-- The state of the schema itself.

-- A release can use this schema if its own version lies between these two.
-- A view, so that it outlives a schema-only dump or a test suite that truncates every table.
create view oncebox.schema_version as select 3 as version, 1 as oldest_compatible;

-- The migrations that have run, as refinery records them.
create table oncebox.schema_history (
    version integer primary key, name varchar(255), applied_on varchar(255), checksum varchar(255)
);

-- Logical replication copies rows and no sequences. The new database then hands out old numbers
-- again, and its events would pass those that came with the move.
--
-- A sequence below its table's numbers shows that, but failed inserts advance it until it is not.
-- So here is a row and a sequence with the same number, which nothing advances. A dump, a failover
-- and pg_upgrade keep the two equal, and a move does not.
create sequence oncebox.sequence_canary_seq;
create table oncebox.sequence_canary (
    -- Random, or 0 from when a relay finds a fault until it is mended.
    token bigint primary key,
    -- With token 0: the highest `seq` in the outbox that came with the move.
    last_moved bigint
);
