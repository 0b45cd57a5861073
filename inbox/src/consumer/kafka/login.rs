//! OAuth tokens, for the group member and for the clients beside it.

use std::{error::Error, sync::Arc, time::UNIX_EPOCH};

use rdkafka::{
    ClientContext, client::OAuthToken, config::RDKafkaLogLevel, consumer::ConsumerContext,
    error::KafkaError,
};

use crate::{consumer::shared::Shared, inbox::millis};

/// The context of a client that only looks.
pub(super) struct Login(pub(super) Arc<Shared>);

impl ConsumerContext for Login {}

impl ClientContext for Login {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        token(&self.0)
    }

    /// The group member meets the same trouble, and reports it.
    fn error(&self, _: KafkaError, _: &str) {}

    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}
}

pub(super) fn token(shared: &Shared) -> Result<OAuthToken, Box<dyn Error>> {
    let source = shared.engine.settings().kafka.token.as_ref();
    let source = source.ok_or("OAUTHBEARER needs a token: call `ConsumerBuilder::oauth_tokens`")?;
    let (token, expires_at) = source().map_err(|error| error.to_string())?;
    // librdkafka multiplies this by 1,000.
    let lifetime_ms = millis(expires_at.duration_since(UNIX_EPOCH)?).min(i64::MAX / 1000);
    Ok(OAuthToken {
        token,
        principal_name: shared.engine.records().name.to_string(),
        lifetime_ms,
    })
}
