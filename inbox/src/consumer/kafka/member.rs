//! librdkafka's callbacks: rebalances and OAuth tokens.

use std::{
    sync::{Arc, Mutex, mpsc},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    client::OAuthToken,
    consumer::{Consumer, ConsumerContext, RebalanceProtocol},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    types::RDKafkaRespErr,
};
use tokio::runtime::Handle;
use tracing::{info, warn};

use super::{Client, commit, login, lookout::Lookout, start, unavailable};
use crate::{
    Error, ErrorKind,
    consumer::{notes::PartitionId, shared::Shared},
};

/// A new topic or a leader election fails lookups for a moment. After this, leave the group.
const OPENING_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Member {
    pub(super) shared: Arc<Shared>,
    runtime: Handle,
    /// Held while committing, so that an older offset cannot land after a newer one.
    pub(super) committing: Mutex<()>,
    pub(super) lookout: Lookout,
}

impl Member {
    pub(super) fn new(shared: Arc<Shared>, runtime: Handle, lookout: Lookout) -> Self {
        Self {
            shared,
            runtime,
            lookout,
            committing: Mutex::default(),
        }
    }

    /// Runs database work on Tokio and waits for it. Unlike `block_on`, this outlives the runtime.
    pub(super) fn wait_for<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<Shared>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel();
        let work = work(self.shared.clone());
        self.runtime
            .spawn(async move { drop(sender.send(work.await)) });
        receiver.recv().unwrap_or_else(|_| {
            Err(Error::new(
                ErrorKind::Unavailable,
                "the runtime has shut down",
            ))
        })
    }

    /// Puts the partitions on the board, and sets their start offsets in `list`.
    fn open(&self, client: &Client, list: &mut TopicPartitionList) -> Result<(), Error> {
        let (ids, began) = (ids(list), Instant::now());
        if ids.is_empty() {
            return Ok(());
        }
        let starts = loop {
            if self.shared.stopping.is_cancelled() {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "the consumer is stopping",
                ));
            }
            match start::find(client, &ids) {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable
                        && began.elapsed() < OPENING_PATIENCE =>
                {
                    std::thread::sleep(Duration::from_millis(200));
                }
                found => break found?,
            }
        };
        let consumer = &self.shared.engine.records().name;
        for partition in
            self.wait_for(async move |shared| shared.engine.open_partitions(&starts).await)?
        {
            let (topic, offset) = (&partition.topic, partition.noted);
            list.set_partition_offset(topic, partition.number, Offset::Offset(offset))
                .map_err(|error| unavailable("set a start offset", &error))?;
            let watched = offset < partition.watched_until;
            info!(%consumer, %topic, partition = partition.number, offset, watched, "partition assigned");
            if watched {
                warn!(
                    %consumer, %topic, partition = partition.number, offset,
                    "earlier processes died at or after this offset; if they aborted in rdbuf.c, \
                     a record is corrupt: build with CFLAGS=-DNDEBUG, and only its partition stops"
                );
            }
            self.shared.board().assign(partition);
        }
        Ok(())
    }

    fn assign(&self, client: &Client, list: &mut TopicPartitionList) -> KafkaResult<()> {
        // The rebalance must be answered even so. Partitions that are not on the board are never read.
        if let Err(error) = self.open(client, list) {
            self.shared.fail(error);
        }
        match client.rebalance_protocol() {
            RebalanceProtocol::Cooperative => client.incremental_assign(list)?,
            _ => client.assign(list)?,
        }
        // The reader resumes each partition once it is ready for it.
        client.pause(list)
    }
}

impl ConsumerContext for Member {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            self.assign(client, list)
        } else {
            commit::hand_over(client, &ids(list));
            match client.rebalance_protocol() {
                RebalanceProtocol::Cooperative => client.incremental_unassign(list),
                _ => client.unassign(),
            }
        };
        if let Err(error) = answered {
            self.shared.fail(unavailable("follow a rebalance", &error));
        }
    }
}

impl ClientContext for Member {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        login::token(&self.shared)
    }

    /// `poll` returns the same error next, but without its reason.
    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed};
        let advice = match error.rdkafka_error_code() {
            Some(GroupAuthorizationFailed | TopicAuthorizationFailed) => {
                ": allow this Kafka user Read on its group and on each of its topics"
            }
            _ => "",
        };
        let error = Error::new(ErrorKind::Unavailable, format!("Kafka: {reason}{advice}"));
        self.shared.engine.report_outage(&error);
    }
}

fn ids(list: &TopicPartitionList) -> Vec<PartitionId> {
    list.elements()
        .iter()
        .map(|element| (element.topic().to_owned(), element.partition()))
        .collect()
}
