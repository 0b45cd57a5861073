//! AWS's IAM tokens. Each is a signed URL, which MSK or RDS checks with AWS.

mod credentials;

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign},
    sign::v4,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) use self::credentials::Identity;
use crate::renewal::Secret;

type BoxError = Box<dyn Error + Send + Sync>;

/// The longest that either service accepts.
const LIFETIME: Duration = Duration::from_secs(900);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

struct Signer {
    credentials: Credentials,
    region: String,
    time: SystemTime,
}

/// Blocks.
#[cfg(feature = "kafka")]
pub(crate) fn msk_token(identity: &Identity, brokers: &str) -> Result<Secret, BoxError> {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let limited = async {
        tokio::time::timeout(Duration::from_secs(30), Signer::find(identity, brokers)).await
    };
    let signer = runtime.block_on(limited);
    runtime.shutdown_background();
    let signer = signer.map_err(|_| "AWS gave no credentials in 30 s")??;
    let url = signer.msk_url()? + "&User-Agent=oncebox";
    Ok((BASE64_URL_SAFE_NO_PAD.encode(url), signer.expiry()))
}

/// `server` is `HOST:PORT`.
#[cfg(feature = "postgres")]
pub(crate) async fn rds_token(server: &str, user: &str) -> Result<Secret, BoxError> {
    let signer = Signer::find(&Identity::default(), server).await?;
    Ok((signer.rds_token(server, user)?, signer.expiry()))
}

impl Signer {
    async fn find(identity: &Identity, servers: &str) -> Result<Self, BoxError> {
        let (credentials, region) = identity.find(region_of(servers)).await?;
        Ok(Self {
            credentials,
            region,
            time: SystemTime::now(),
        })
    }

    #[cfg(feature = "kafka")]
    fn msk_url(&self) -> Result<String, BoxError> {
        let url = format!(
            "https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect",
            self.region
        );
        self.sign("kafka-cluster", url)
    }

    #[cfg(feature = "postgres")]
    fn rds_token(&self, server: &str, user: &str) -> Result<String, BoxError> {
        let url = format!(
            "https://{server}/?Action=connect&DBUser={}",
            utf8_percent_encode(user, ESCAPED)
        );
        Ok(self.sign("rds-db", url)?.replacen("https://", "", 1))
    }

    fn sign(&self, service: &str, mut url: String) -> Result<String, BoxError> {
        let mut settings = SigningSettings::default();
        (settings.signature_location, settings.expires_in) =
            (SignatureLocation::QueryParams, Some(LIFETIME));
        let identity = self.credentials.clone().into();
        let params = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(service)
            .time(self.time)
            .settings(settings);
        let request =
            SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::Bytes(&[]))?;
        let (instructions, _) = sign(request, &params.build()?.into())?.into_parts();
        for (name, value) in instructions.params() {
            url += &format!("&{name}={}", utf8_percent_encode(value, ESCAPED));
        }
        Ok(url)
    }

    /// A token dies with the credentials that signed it.
    fn expiry(&self) -> SystemTime {
        let own = self.time + LIFETIME;
        self.credentials
            .expiry()
            .map_or(own, |expiry| expiry.min(own))
    }
}

/// The region in the name of an MSK broker or an RDS server.
fn region_of(servers: &str) -> Option<String> {
    let servers = servers.to_lowercase();
    let labels: Vec<_> = servers.split(['.', ',', ':']).collect();
    labels.windows(3).find_map(|labels| match labels {
        // Aurora's global endpoint leads to whichever region has the writer.
        ["global", "rds", "amazonaws"] => None,
        ["kafka" | "kafka-serverless", region, "amazonaws"]
        | [region, "rds", "amazonaws"]
        | ["rds", region, "amazonaws"] => Some(region.to_string()),
        _ => None,
    })
}

#[cfg(all(test, feature = "kafka", feature = "postgres"))]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The signatures are those of `aws-msk-iam-sasl-signer-python` 1.0.2 and of `generate_db_auth_token`
    /// in `botocore` 1.45.9, for these keys and this time.
    #[test]
    fn tokens_are_those_of_amazons_python_libraries() {
        let server = "shop.abc.eu-west-1.rds.amazonaws.com:5432";
        for (session, escaped, msk, rds) in [
            (
                None,
                "",
                "54c0798834802f75b6138fc2957d48f74bc8cdcc9281dcc820d4ad1a988c406b",
                "ddc96e11c17de71be25d78d48883758eb0fa0ac09d3bf65dfe53af7176d5389a",
            ),
            (
                Some("made up/session+token==".to_owned()),
                "&X-Amz-Security-Token=made%20up%2Fsession%2Btoken%3D%3D",
                "5a5530cc6eb50a97767536bf78593f5b7896f90aefc39e41d796efe2f7467f61",
                "3dff4ae5957c10332d216c6bab39b13c905cafba4fafffc5eacfc1c73d571e98",
            ),
        ] {
            let signer = Signer {
                credentials: Credentials::new(
                    "AKIDMADEUP",
                    "made/up+secret",
                    session,
                    None,
                    "test",
                ),
                region: "eu-west-1".to_owned(),
                time: SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000),
            };
            let signed = |url: &str, service: &str, signature: &str| {
                format!(
                    "{url}&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIDMADEUP%2F20270115%2Feu-west-1%2F{service}%2Faws4_request\
                     &X-Amz-Date=20270115T080000Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host{escaped}&X-Amz-Signature={signature}"
                )
            };
            let parts = |url: String| url.split('&').map(str::to_owned).collect::<BTreeSet<_>>();
            let url = "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect";
            assert_eq!(
                parts(signer.msk_url().unwrap()),
                parts(signed(url, "kafka-cluster", msk))
            );
            let url = format!("{server}/?Action=connect&DBUser=relay%40shop%20%C3%A9");
            assert_eq!(
                parts(signer.rds_token(server, "relay@shop é").unwrap()),
                parts(signed(&url, "rds-db", rds))
            );
        }
    }

    #[test]
    fn the_region_is_read_from_the_servers_name() {
        for (servers, region) in [
            (
                "b-1.shop.abc.c3.kafka.eu-west-1.amazonaws.com:9098,b-2:9098",
                Some("eu-west-1"),
            ),
            (
                "boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098",
                Some("us-east-2"),
            ),
            (
                "shop.cluster-abc.ap-south-1.rds.amazonaws.com:5432",
                Some("ap-south-1"),
            ),
            (
                "shop.abc.rds.cn-north-1.amazonaws.com.cn:5432",
                Some("cn-north-1"),
            ),
            (
                "Shop.abc.EU-WEST-1.RDS.amazonaws.com:5432",
                Some("eu-west-1"),
            ),
            ("shop.global-abc.global.rds.amazonaws.com:5432", None),
            ("kafka.internal.example.com:9098", None),
        ] {
            assert_eq!(region_of(servers).as_deref(), region);
        }
    }
}
