//! Follows the group's rebalances.

use std::time::{Duration, Instant};

use oncebox_connect::kafka::ffi::pause_before_assigning;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{Consumer, ConsumerContext, RebalanceProtocol},
    error::KafkaResult,
    types::RDKafkaRespErr,
};
use tracing::info;

use super::{
    assignment, commit,
    lookup::unavailable,
    member::{Client, Member},
    start,
};
use crate::{
    error::{Error, ErrorKind},
    record::PartitionId,
};

/// A new topic or a leader election fails lookups for a moment. After this, leave the group.
const START_TIMEOUT: Duration = Duration::from_secs(10);

impl ConsumerContext for Member {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            assign(client, list)
        } else {
            commit::hand_over(client, &ids(list));
            match client.rebalance_protocol() {
                RebalanceProtocol::Cooperative => client.incremental_unassign(list),
                _ => client.unassign(),
            }
        };
        // librdkafka takes the partitions that stay back to their last record.
        for partition in self.session.buffer().partitions.values_mut() {
            partition.source.empty_fetch_at = None;
        }
        if let Err(error) = answered {
            self.session.fail(unavailable("follow a rebalance", &error));
        }
    }
}

/// Puts the partitions in the buffer, and sets their start offsets in `list`.
fn prepare(client: &Client, list: &mut TopicPartitionList) -> Result<(), Error> {
    let (member, ids, began) = (client.context(), ids(list), Instant::now());
    if ids.is_empty() {
        return Ok(());
    }
    let starts = loop {
        if member.session.stopping.is_cancelled() {
            return Err(Error::unavailable("the consumer is stopping"));
        }
        match start::find(client, &ids) {
            Err(error)
                if error.kind() == ErrorKind::Unavailable && began.elapsed() < START_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(200));
            }
            found => break found?,
        }
    };
    let consumer = member.session.context.name();
    for partition in
        member.wait_for(async move |context| assignment::store(&context, &starts).await)?
    {
        let (topic, offset) = (&partition.topic, partition.stored);
        list.set_partition_offset(topic, partition.number, Offset::Offset(offset))
            .map_err(|error| unavailable("set a start offset", &error))?;
        let watched = partition.is_watched();
        info!(%consumer, %topic, partition = partition.number, offset, watched, "partition assigned");
        member.session.buffer().assign(partition);
    }
    Ok(())
}

fn assign(client: &Client, list: &mut TopicPartitionList) -> KafkaResult<()> {
    // The rebalance must be answered even so. Partitions that are not in the buffer are never read.
    let session = &client.context().session;
    match prepare(client, list) {
        Ok(()) => session.context.activity.note_assignment(),
        Err(error) => session.fail(error),
    }
    // The reader seeks with the leader epoch, and then resumes. A fetch before that could find a
    // truncated log too short, and its late answer would send the client to the log's beginning.
    let paused = pause_before_assigning(client, list);
    match client.rebalance_protocol() {
        RebalanceProtocol::Cooperative => client.incremental_assign(list)?,
        _ => client.assign(list)?,
    }
    paused
}

fn ids(list: &TopicPartitionList) -> Vec<PartitionId> {
    list.elements()
        .iter()
        .map(|element| (element.topic().to_owned(), element.partition()))
        .collect()
}
