//! Starts each term's producer, which fences the last, and keeps what one has learnt for the next.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use oncebox_connect::kafka::{Cancellation, MarkerTopic, Scanner};
use uuid::Uuid;

use crate::{
    config::Config,
    doubt::Part,
    fault::{Fault, step},
    publish::{
        Guard, Marker, Memory, Packing, Producer, Publisher, Suspect, Threads, Worker, abort_on,
        read_marker,
    },
    store::LeasedOutbox,
};

/// Halving a million bytes this often leaves one event to a record batch.
const MAX_HALVINGS: u32 = 16;
/// After this, a new producer tries record batches of full size again.
const KEEP_HALVINGS: Duration = Duration::from_secs(600);

pub(super) struct Producers {
    config: Arc<Config>,
    pub(super) threads: Threads,
    memory: Memory,
    /// How often record batches were halved for a topic whose limit is below `batch.size`, and when last.
    halved: Option<(u32, Instant)>,
    /// The marker topic whose cleanup policy has been checked.
    checked_topic: Option<MarkerTopic>,
}

impl Producers {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            threads: Threads::default(),
            memory: Memory::default(),
            halved: None,
            checked_topic: None,
        }
    }

    /// Returns the term's publisher, and the last marker under each of the `recorded` names.
    pub(super) async fn take_over(
        &mut self,
        outbox: &mut LeasedOutbox<'_>,
        guard: Option<Guard>,
        own: Option<MarkerTopic>,
        recorded: BTreeSet<String>,
    ) -> Result<(Worker<Publisher>, Vec<Marker>), Fault> {
        self.halved.take_if(|(_, at)| at.elapsed() > KEEP_HALVINGS);
        let halvings = self.halvings();
        let takeover = Takeover {
            config: self.config.clone(),
            policy_checked: self.checked_topic == own,
            own,
            recorded,
            packing: Packing::Together { halvings },
        };
        let memory = self.memory.clone();
        let (worker, markers) = self.threads.spawn(guard, move |cancellation| {
            let (producer, markers) = takeover.run(&cancellation)?;
            Ok((Publisher::new(producer, takeover.own, memory), markers))
        })?;
        Ok((worker, outbox.renewing(markers).await?))
    }

    pub(super) fn note_checked(&mut self, topic: Option<MarkerTopic>) {
        self.checked_topic = topic;
    }

    /// The last batch that was committed and then not seen to be decided.
    pub(super) fn undecided(&self) -> Option<(Uuid, Vec<Part>)> {
        self.memory.lock().committed.clone()
    }

    pub(super) fn forget_undecided(&self) {
        self.memory.lock().committed = None;
    }

    /// The size of a batch whose marker fits into the marker topic, if one has not.
    pub(super) fn most_events(&self) -> Option<u32> {
        self.memory.lock().most_events
    }

    pub(super) fn pack_fewer(&mut self) {
        self.halved = Some(((self.halvings() + 2).min(MAX_HALVINGS), Instant::now()));
        tracing::info!(
            "a topic refused events together that it takes alone, so record batches will be smaller: \
             its max.message.bytes may be below batch.size"
        );
    }

    fn halvings(&self) -> u32 {
        self.halved.map_or(0, |(halvings, _)| halvings)
    }

    /// Aborts with a producer made for that, which fences the term's own. The next term sees whether it worked.
    pub(super) async fn abort_hanging(
        &self,
        outbox: &mut LeasedOutbox<'_>,
        guard: Option<Guard>,
        mut aborts: Vec<(String, String, Vec<Suspect>)>,
    ) -> Result<(), Fault> {
        let (config, memory) = (self.config.clone(), self.memory.clone());
        let name = aborts[0].0.clone();
        aborts.retain(|abort| abort.0 == name);
        aborts.sort_unstable();
        aborts.dedup();
        let (worker, ready) = self.threads.spawn(guard, move |cancellation| {
            let id = MarkerTopic::new(&name);
            let producer = Producer::new(&config, Some(id.as_str()), Packing::Pairs, cancellation)?;
            id.ensure(&producer.cluster)?;
            producer.take_over(id.as_str())?;
            Ok(((producer, id), ()))
        })?;
        outbox.renewing(ready).await?;
        // Whoever takes the lease after this fences that producer before it commits anything.
        outbox.renew().await?;
        let aborted = worker.ask(move |(producer, id)| {
            for (_, topic, suspects) in aborts {
                abort_on(producer, &memory, id, &topic, &suspects);
            }
            Ok(())
        });
        outbox.renewing(aborted).await?;
        step("hanging_aborted");
        Ok(())
    }
}

/// The blocking part of recovery.
struct Takeover {
    config: Arc<Config>,
    own: Option<MarkerTopic>,
    policy_checked: bool,
    /// The marker names on recorded batches, which an earlier leader with other settings may have left.
    recorded: BTreeSet<String>,
    packing: Packing,
}

impl Takeover {
    /// Returns the new producer, and the last marker under each name.
    fn run(&self, cancellation: &Cancellation) -> Result<(Producer, Vec<Marker>), Fault> {
        let new_producer = |topic: Option<&MarkerTopic>| {
            Producer::new(
                &self.config,
                topic.map(MarkerTopic::as_str),
                self.packing,
                cancellation.clone(),
            )
        };
        let producer = new_producer(self.own.as_ref())?;
        match &self.own {
            Some(topic) => {
                if (topic.ensure(&producer.cluster)? || !self.policy_checked)
                    && !topic.check_policy(&producer.cluster)?
                {
                    tracing::warn!(
                        topic = topic.as_str(),
                        "cannot confirm that the marker topic is compacted: allow DescribeConfigs on it"
                    );
                }
                producer.take_over(topic.as_str())?;
                if !self.policy_checked {
                    // Otherwise the lack of this right would first show after a crash.
                    Scanner::open(&producer.cluster)?.check_right(topic.as_str(), 0)?;
                }
            }
            None => producer.cluster.reach()?,
        }
        step("producer_ready");

        let mut markers = Vec::new();
        for topic in self.recorded.iter().map(|name| MarkerTopic::new(name)) {
            if self.own.as_ref() == Some(&topic) {
                markers.push(read_marker(&producer, &topic)?);
            } else {
                let read = new_producer(Some(&topic)).and_then(|successor| {
                    // Only the controller can confirm that a topic is absent, by creating it.
                    topic.ensure(&successor.cluster)?;
                    successor.take_over(topic.as_str())?;
                    read_marker(&successor, &topic)
                });
                markers.push(read.map_err(|fault| {
                    let name = topic.as_str();
                    Fault::kafka(format_args!("whatever the settings now, a batch sent as {name} must be settled first: {fault}"))
                })?);
            }
        }
        Ok((producer, markers))
    }
}
