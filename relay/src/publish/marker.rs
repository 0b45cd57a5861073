//! The marker: a record, committed with each batch, that says which batches Kafka has.

use std::ops::Range;

use rdkafka::{Message, error::RDKafkaErrorCode as Code, producer::Producer as _};
use uuid::Uuid;

use super::{
    admin::{Admin, BROKER_DEFAULT},
    advice,
    producer::{Producer, Record},
    reader::Reader,
    reports::NO_EVENT,
    topics::Lookup,
};
use crate::fault::Fault;

const MARKER_KEY: &[u8] = b"committed";
const OPENING_KEY: &[u8] = b"opening";
/// Small segments, since only closed ones are compacted.
const TOPIC_SETTINGS: [(&str, &str); 2] =
    [("cleanup.policy", "compact"), ("segment.bytes", "52428800")];
/// A marker that is lost with its broker causes duplicates, and a broker's default is one replica.
const REPLICAS: usize = 3;

/// The topic `oncebox-NAME`. The transactional id is the same text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MarkerTopic(String);

impl MarkerTopic {
    pub(crate) fn new(name: &str) -> Self {
        Self(format!("oncebox-{name}"))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Sent first, so that the marker itself need not add its partition to the transaction.
    pub(super) fn opening(&self) -> Record<'_> {
        Record::with_opaque_to(&self.0, NO_EVENT)
            .partition(0)
            .key(OPENING_KEY)
            .payload(b"")
    }

    pub(super) fn marker<'a>(&'a self, tokens: &'a str) -> Record<'a> {
        self.opening().key(MARKER_KEY).payload(tokens.as_bytes())
    }

    /// Creates the topic if it is missing, and returns whether it was.
    pub(crate) fn ensure(&self, producer: &Producer) -> Result<bool, Fault> {
        match producer.look_up(&self.0)? {
            Lookup::Found { .. } => return Ok(false),
            Lookup::Missing => {}
            Lookup::Forbidden | Lookup::Invalid => return Err(self.forbidden()),
        }
        self.create(producer, &Admin::connect(&producer.config)?)?;
        tracing::info!(topic = self.0, "created the marker topic");
        match producer.look_up_new(&self.0)? {
            Lookup::Found { .. } => Ok(true),
            _ => Err(Fault::kafka(format_args!(
                "the new marker topic {} has not reached every broker",
                self.0
            ))),
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn check_creatable(&self, producer: &Producer) -> Result<(), Fault> {
        let mut admin = Admin::connect(&producer.config)?;
        admin.rehearse = true;
        self.create(producer, &admin)
    }

    fn create(&self, producer: &Producer, admin: &Admin) -> Result<(), Fault> {
        let replicas = producer.count_brokers()?.clamp(1, REPLICAS);
        let mut settings = TOPIC_SETTINGS.to_vec();
        settings.extend((replicas == REPLICAS).then_some(("min.insync.replicas", "2")));
        let create = |replicas, settings| admin.create(&[&self.0], 1, replicas, settings).pop();
        let refusal = match create(replicas as i32, &settings) {
            // Some clusters allow only their own number of replicas.
            Some((_, Code::PolicyViolation | Code::InvalidReplicationFactor)) => {
                create(BROKER_DEFAULT, &TOPIC_SETTINGS)
            }
            refusal => refusal,
        };
        let Some((name, code)) = refusal else {
            return Ok(());
        };
        let fix = match producer.look_alike(&name) {
            Some(other) => format!(
                "{}: give the relay another --name",
                advice::collision(&other)
            ),
            None => format!(
                "Create it with: kafka-topics.sh --create --topic {name} --partitions 1 \
                 --replication-factor {replicas} --config cleanup.policy=compact"
            ),
        };
        Err(Fault::kafka(format_args!(
            "cannot create the relay's marker topic {name} ({code}). {fix}"
        )))
    }

    /// Fails if retention could delete the last marker. False if we may not find out.
    pub(crate) fn check_policy(&self, producer: &Producer) -> Result<bool, Fault> {
        let policy = Admin::connect(&producer.config)?.setting(&self.0, "cleanup.policy");
        match policy
            .map_err(|error| producer.fault("read the marker topic's settings", error))?
            .as_deref()
        {
            Some("compact") => Ok(true),
            None => Ok(false),
            Some(other) => Err(Fault::kafka(format_args!(
                "the marker topic {} has cleanup.policy={other}, so Kafka could delete the record that prevents \
                 duplicates: set cleanup.policy=compact",
                self.0
            ))),
        }
    }

    /// Aborts an earlier transaction of ours that the coordinator ended without telling this partition.
    ///
    /// Some brokers skip a partition that has no leader (KAFKA-20734), and it then hangs until the
    /// same producer ends another transaction there. An abort hides the marker, which can only
    /// cause a resend. A commit could reveal the marker of a batch that was aborted.
    fn abort_hanging(&self, producer: &Producer) {
        if producer.inner().begin_transaction().is_ok() {
            producer.send(self.opening());
            // The next recovery shows whether it worked.
            let _ = producer.flush();
            let _ = producer.inner().abort_transaction(producer.config.timeout);
        }
    }

    pub(super) fn refused(&self, code: Code) -> Fault {
        match code {
            Code::TopicAuthorizationFailed => self.forbidden(),
            code => Fault::kafka(format_args!(
                "the marker topic {} refuses the relay's records ({code}): check its settings, and the \
                 clocks of the relay and the brokers",
                self.0
            )),
        }
    }

    pub(crate) fn forbidden(&self) -> Fault {
        Fault::kafka(format_args!(
            "the relay may not use its marker topic: allow its Kafka user Read, Write and DescribeConfigs on the \
             topic {}; or run with --delivery at-least-once",
            self.0
        ))
    }
}

/// A marker's value: the tokens as text, separated by spaces.
pub(super) fn encode(tokens: &[Uuid]) -> String {
    tokens
        .iter()
        .map(Uuid::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The tokens in the last committed marker. Call it once the topic is there and `producer` has taken over.
///
/// An empty list means that there is certainly no marker. Any doubt is an error, and spends `producer`.
pub(crate) fn read_marker(producer: &Producer, topic: &MarkerTopic) -> Result<Vec<Uuid>, Fault> {
    let reader = Reader::open(producer, &topic.0)?;
    let Range { start, end } = reader.offsets(0)?;
    let (mut from, mut window) = (end, 64);
    while from > start {
        let until = from;
        from = (from - window).max(start);
        let mut last = None;
        let read = reader.read(0, from..until, |record| {
            if record.key() == Some(MARKER_KEY) {
                let text = String::from_utf8_lossy(record.payload().unwrap_or_default());
                last = Some(
                    text.split(' ')
                        .filter_map(|token| token.parse().ok())
                        .collect(),
                );
            }
        });
        if read.is_err() && reader.is_blocked(0, end) {
            topic.abort_hanging(producer);
        }
        read?;
        if let Some(tokens) = last {
            return Ok(tokens);
        }
        window *= 16;
    }
    Ok(Vec::new())
}
