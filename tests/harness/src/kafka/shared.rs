//! The cluster that tests share: a named one, a local process or a container.

use anyhow::{Result, anyhow};
use tokio::sync::OnceCell;

use super::client::metadata;
use super::{Kafka, KafkaBuilder};
use crate::installed::variable;
use crate::java::jdk_program;
use crate::{Jars, containers, eventually};

const BROKERS_VARIABLE: &str = "ONCEBOX_TEST_KAFKA_BROKERS";

impl Kafka {
    /// The cluster that all tests of this program share. Do not break it.
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Kafka> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::first_available).await
    }

    /// Whether `ONCEBOX_TEST_KAFKA_BROKERS` chooses the shared cluster.
    pub fn is_named_by_environment() -> bool {
        variable(BROKERS_VARIABLE).is_some()
    }

    async fn first_available() -> Result<Self> {
        if let Some(brokers) = variable(BROKERS_VARIABLE) {
            return Self::running_at(BROKERS_VARIABLE, brokers).await;
        }
        // Nothing kills this broker, so a late heartbeat means only that the machine is busy.
        let builder = KafkaBuilder::default().property("broker.session.timeout.ms", "60000");
        let installed = async {
            containers::not_demanded()?;
            jdk_program("java")?;
            Jars::kafka().await
        };
        let Err(missing) = installed.await else {
            return builder.start().await;
        };
        let port = containers::kafka(builder.common_properties()).await;
        let port = port.map_err(|error| anyhow!("{missing:#} ({error:#})"))?;
        let kafka = Self::at(format!("127.0.0.1:{port}"));
        let answers = || async { metadata(kafka.direct_brokers(), None).await.map(|_| true) };
        eventually("the Kafka container answers", answers).await?;
        Ok(kafka)
    }
}
