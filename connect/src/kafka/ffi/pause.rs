//! Pausing partitions that a consumer has never had.

use std::ffi::CString;

use rdkafka::{
    TopicPartitionList, bindings as rd,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::KafkaResult,
};

/// Keeps an assignment that follows from fetching until it is resumed. A plain `pause` passes over
/// the partitions of a topic that the client has not used yet.
pub fn pause_before_assigning(
    consumer: &BaseConsumer<impl ConsumerContext>,
    list: &TopicPartitionList,
) -> KafkaResult<()> {
    let client = consumer.client().native_ptr();
    for element in list.elements() {
        let topic = CString::new(element.topic())?;
        // SAFETY: The client and the name are alive, and the handle is our own. Asking for a
        // partition's queue makes the client keep that partition.
        unsafe {
            let queue =
                rd::rd_kafka_queue_get_partition(client, topic.as_ptr(), element.partition());
            if !queue.is_null() {
                rd::rd_kafka_queue_destroy(queue);
            }
        }
    }
    consumer.pause(list)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rdkafka::{
        ClientConfig, Offset,
        mocking::MockCluster,
        producer::{BaseProducer, BaseRecord, Producer},
    };

    use super::*;

    #[test]
    fn a_first_assignment_fetches_nothing_until_it_is_resumed() {
        let (cluster, timeout) = (MockCluster::new(1).unwrap(), Duration::from_secs(60));
        cluster.create_topic("t", 2, 1).unwrap();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        let producer: BaseProducer = config.create().unwrap();
        let mut both = TopicPartitionList::new();
        for partition in 0..2 {
            let record = BaseRecord::<(), _>::to("t").partition(partition);
            producer.send(record.payload("v")).unwrap();
            both.add_partition_offset("t", partition, Offset::Offset(0))
                .unwrap();
        }
        producer.flush(timeout).unwrap();

        let consumer: BaseConsumer = config.set("group.id", "g").create().unwrap();
        let mut paused = TopicPartitionList::new();
        paused.add_partition("t", 0);
        pause_before_assigning(&consumer, &paused).unwrap();
        consumer.assign(&both).unwrap();
        let next = |wait| {
            consumer
                .poll(wait)
                .map(|record| rdkafka::Message::partition(&record.unwrap()))
        };
        assert_eq!(next(timeout), Some(1));
        assert_eq!(next(Duration::from_secs(1)), None);
        consumer.resume(&paused).unwrap();
        assert_eq!(next(timeout), Some(0));
    }
}
