//! What makes a lab like production: three brokers, TLS, and distance.

use std::{fs, time::Duration};

use anyhow::Result;
use oncebox_harness::{
    Identity, Kafka, KafkaBuilder, Postgres, PostgresBuilder, Proxy, scratch_folder,
};
use tempfile::TempDir;

const BROKERS: usize = 3;
const EACH_WAY: Duration = Duration::from_millis(1);

/// The contenders' way to the servers. The load and the checks go straight there.
pub(crate) struct Network {
    pub(crate) to_postgres: Proxy,
    folder: TempDir,
}

impl Network {
    pub(crate) async fn start(
        postgres: PostgresBuilder,
        kafka: KafkaBuilder,
    ) -> Result<(Postgres, Kafka, Self)> {
        let (authority, folder) = (Identity::authority("bench")?, scratch_folder("authority")?);
        fs::write(folder.path().join("ca.pem"), authority.certificate_pem()?)?;
        let identity = authority.issue("127.0.0.1", &["127.0.0.1"])?;
        let postgres = postgres
            .file("server.crt", identity.certificate_pem()?)
            .file("server.key", identity.key_pem()?)
            .setting("ssl", "on");
        let kafka = kafka.brokers(BROKERS).proxied_with_tls(&identity)?;
        let (postgres, kafka) = tokio::try_join!(postgres.start(), kafka.start())?;

        let to_postgres = Proxy::to(postgres.port())?;
        to_postgres.delay(EACH_WAY);
        for broker in 0..BROKERS {
            kafka.proxy(broker)?.delay(EACH_WAY);
        }
        Ok((
            postgres,
            kafka,
            Self {
                to_postgres,
                folder,
            },
        ))
    }

    /// In Java's spelling, which both contenders read.
    pub(crate) fn kafka_settings(&self, kafka: &Kafka) -> Vec<(&'static str, String)> {
        let authority = self.folder.path().join("ca.pem");
        vec![
            ("bootstrap.servers", kafka.brokers()),
            ("security.protocol", "SSL".into()),
            ("ssl.truststore.type", "PEM".into()),
            ("ssl.truststore.location", authority.display().to_string()),
        ]
    }
}
