-- The relay: who leads, and what is on its way to Kafka.

-- One row: who leads. Every write by a relay compares and replaces the stamp.
create table oncebox.relay_lease (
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

-- Events that are on their way to Kafka, or there and not yet deleted.
create table oncebox.relay_batch (
    token uuid primary key,
    number bigint generated always as identity,
    -- The name of the transactional id and marker topic. Null for at-least-once delivery.
    marker_name text,
    -- Runs of consecutive `seq`, ascending: each as its first, then one past its last.
    bounds bigint[] not null,
    -- Set where recovery has split a batch: 'decided', 'committed TOPIC PARTITION OFFSET EPOCH' for events
    -- that their partition may hold undecided, or 'aborted TOPIC' where aborted records may be undecided.
    state text
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 500, vacuum_truncate = off);
alter table oncebox.relay_batch alter bounds set storage external;
