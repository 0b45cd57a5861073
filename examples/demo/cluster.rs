//! Real Kafka if one can be had, and otherwise librdkafka's embedded cluster.

use anyhow::Result;
use oncebox_harness::Kafka;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

const PARTITIONS: i32 = 4;

pub(crate) enum Cluster {
    Real(&'static Kafka),
    /// It neither fences producers nor hides aborted records, so no relay may be killed on it.
    Embedded(Kafka, MockCluster<'static, DefaultProducerContext>),
}

impl Cluster {
    pub(crate) async fn start(must_be_real: bool) -> Result<Self> {
        let reason = match Kafka::shared().await {
            Ok(kafka) => return Ok(Self::Real(kafka)),
            Err(error) if must_be_real || Kafka::is_named_by_environment() => return Err(error),
            Err(error) => error,
        };
        eprintln!("No real Kafka: {reason:#}");
        eprintln!(
            "Using librdkafka's embedded cluster. It cannot fence, so the relay is not killed."
        );
        let embedded = MockCluster::new(1)?;
        let kafka = Kafka::running_at("this process", embedded.bootstrap_servers()).await?;
        Ok(Self::Embedded(kafka, embedded))
    }

    pub(crate) fn is_real(&self) -> bool {
        matches!(self, Self::Real(_))
    }

    pub(crate) fn kafka(&self) -> &Kafka {
        match self {
            Self::Real(kafka) => kafka,
            Self::Embedded(kafka, _) => kafka,
        }
    }

    /// Creates a topic whose name is unique and starts with `prefix`.
    pub(crate) async fn topic(&self, prefix: &str) -> Result<String> {
        let name = oncebox_harness::unique_name(prefix);
        match self {
            Self::Real(kafka) => kafka.create_topic(&name, PARTITIONS, &[]).await?,
            Self::Embedded(_, embedded) => embedded.create_topic(&name, PARTITIONS, 1)?,
        }
        Ok(name)
    }
}
