//! The member of a Kafka consumer group, which feeds the runtime.
//!
//! One thread polls Kafka and pushes records. A second stores the finished offsets in Postgres,
//! then commits them to the group. A third looks whether the topics can be reached, and a fourth
//! reads records again for reruns. Every librdkafka call may block, so none runs on Tokio.

mod assignment;
mod commit;
mod continuity;
mod corrupt;
mod ends;
mod flow;
mod gaps;
mod lookup;
mod member;
mod partition;
mod reach;
mod read;
mod rebalance;
mod reruns;
mod signature;
mod source;
mod start;
mod start_offset;
mod topic_ids;

pub(crate) use source::KafkaSource;
