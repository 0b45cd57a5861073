//! One broker with TLS, mutual TLS, every SASL mechanism and ACLs, shared by the tests.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use oncebox_harness::{Identity, Jars, Kafka, run};
use tokio::sync::OnceCell;

use crate::files::Files;

/// It needs escaping both in a JAAS string and in a properties file.
pub(crate) const PASSWORD: &str = r#"open "sesame"; \o/"#;

/// May do anything, under any mechanism. The other users start with no rights.
pub(crate) const TRUSTED: &str = "trusted";
const USERS: [&str; 3] = [TRUSTED, "documented", "lacking"];

pub(crate) struct SecureBroker {
    pub(crate) kafka: Kafka,
    pub(crate) authority: Identity,
    pub(crate) files: Files,
}

impl SecureBroker {
    pub(crate) async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<SecureBroker> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await
    }

    async fn start() -> Result<Self> {
        let authority = Identity::authority("brokers")?;
        let identity = authority.issue("broker", &["127.0.0.1"])?;
        let files = Files::new()?;
        files.write("ca.pem", authority.certificate_pem()?)?;

        let module =
            |name: &str| format!("org.apache.kafka.common.security.{name}LoginModule required");
        let users = USERS
            .map(|user| format!("user_{user}={PASSWORD:?}"))
            .join(" ");
        let scram = |bits| format!("SCRAM-SHA-{bits}=[name={TRUSTED},password=scrambled]");
        let mut builder = Kafka::builder()
            .listener("TLS", "SSL")
            .listener("MUTUAL", "SSL")
            .listener("SASL", "SASL_SSL")
            .listener("CLOUD", "SASL_SSL")
            .plugin(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/tests/managed/CloudLogin.java"
            ))
            .file(
                "broker.pem",
                identity.key_pem()? + &identity.certificate_pem()?,
            )
            .file("ca.pem", authority.certificate_pem()?)
            .format_arguments(["--add-scram", &scram(256), "--add-scram", &scram(512)]);
        for (name, value) in [
            ("broker.session.timeout.ms", "60000"),
            ("listener.name.cloud.sasl.enabled.mechanisms", "OAUTHBEARER"),
            (
                "listener.name.cloud.oauthbearer.sasl.server.callback.handler.class",
                "CloudLogin",
            ),
            (
                "listener.name.cloud.oauthbearer.sasl.jaas.config",
                &format!(
                    "{} unsecuredLoginStringClaim_sub=broker;",
                    module("oauthbearer.OAuthBearer")
                ),
            ),
            // Or until the token expires, whichever is sooner.
            (
                "listener.name.cloud.oauthbearer.connections.max.reauth.ms",
                "600000",
            ),
            ("ssl.keystore.type", "PEM"),
            ("ssl.keystore.location", "broker.pem"),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", "ca.pem"),
            ("listener.name.mutual.ssl.client.auth", "required"),
            (
                "sasl.enabled.mechanisms",
                "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            ),
            (
                "authorizer.class.name",
                "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            ),
            (
                "super.users",
                &format!("User:ANONYMOUS;User:{TRUSTED};User:CN={TRUSTED}"),
            ),
        ] {
            builder = builder.property(name, value);
        }
        for (mechanism, login) in [
            ("plain", format!("{} {users};", module("plain.Plain"))),
            ("scram-sha-256", module("scram.Scram") + ";"),
            ("scram-sha-512", module("scram.Scram") + ";"),
            (
                "oauthbearer",
                module("oauthbearer.OAuthBearer") + " unsecuredLoginStringClaim_sub=broker;",
            ),
        ] {
            builder = builder.property(
                &format!("listener.name.sasl.{mechanism}.sasl.jaas.config"),
                &login,
            );
        }
        let kafka = builder.start().await?;
        Ok(Self {
            kafka,
            authority,
            files,
        })
    }

    /// A properties file's lines for TLS to this listener.
    pub(crate) fn properties(&self, listener: &str) -> Result<String> {
        let protocol = if ["SASL", "CLOUD"].contains(&listener) {
            "SASL_SSL"
        } else {
            "SSL"
        };
        let brokers = self.kafka.listener(listener)?;
        Ok(format!(
            "bootstrap.servers={brokers}\nsecurity.protocol={protocol}\n"
        ))
    }

    /// The line that trusts the broker's certificate.
    pub(crate) fn trust(&self) -> String {
        format!("ssl.ca.location={}\n", self.files.path("ca.pem"))
    }

    /// A whole properties file for SASL PLAIN, as a provider would hand it out for Java.
    pub(crate) fn login(&self, user: &str, password: &str) -> Result<String> {
        let password = format!("{password:?}").replace('\\', r"\\");
        Ok(format!(
            "{}{}sasl.mechanism=PLAIN\nacks=all\nsession.timeout.ms=45000\n\
             sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \\\n  \
             username='{user}' password={password};\n",
            self.properties("SASL")?,
            self.trust(),
        ))
    }

    /// Adds rights, each as `user RESOURCE_TYPE name OPERATION`.
    pub(crate) async fn allow(&self, rights: &[String]) -> Result<()> {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/managed/Allow.java");
        let mut allow = Jars::kafka().await?.program(source).await?;
        run(allow.arg(self.kafka.direct_brokers()).args(rights))
            .await
            .map(drop)
    }
}

/// An unsigned JWT for an hour, which the broker's default validator accepts.
pub(crate) fn token(user: &str) -> Result<String> {
    let expiry = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 3600;
    let encode = |json: &str| {
        let standard = openssl::base64::encode_block(json.as_bytes());
        standard
            .replace('+', "-")
            .replace('/', "_")
            .replace('=', "")
    };
    let claims = format!(r#"{{"sub":"{user}","exp":{expiry}}}"#);
    Ok(format!(
        "{}.{}.",
        encode(r#"{"alg":"none"}"#),
        encode(&claims)
    ))
}
