//! The member of a Kafka consumer group, which feeds the runtime.
//!
//! One thread polls Kafka and pushes records. A second stores the finished offsets in Postgres,
//! then commits them to the group. Every librdkafka call may block, so none runs on Tokio.

mod assignment;
mod checkpoint;
mod commit;
mod continuity;
mod corrupt;
mod ends;
mod flow;
mod gaps;
mod lookup;
mod member;
mod partition;
mod read;
mod rebalance;
mod source;
mod start;
mod start_offset;
mod topic_ids;

pub(crate) use source::KafkaSource;
