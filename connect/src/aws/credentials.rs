//! Asks AWS's SDK for the keys that sign a token.

use std::{env, error::Error, iter::successors};

use aws_config::{
    BehaviorVersion, Region, SdkConfig,
    environment::EnvironmentVariableCredentialsProvider,
    meta::credentials::CredentialsProviderChain,
    profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig,
    sts::AssumeRoleProvider,
    web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider},
};
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_smithy_http_client::{
    Connector,
    proxy::ProxyConfig,
    tls::{Provider, rustls_provider::CryptoMode},
};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};

use crate::proxy::Proxy;

/// For a role whose session the user has not named. The SDK would put the time into the name, which
/// is part of the principal, and MSK refuses a connection's next token if its principal differs.
const SESSION_NAME: &str = "oncebox";

/// Who signs. By default, whoever the AWS SDK finds.
#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub(crate) profile: Option<String>,
    pub(crate) role: Option<String>,
    pub(crate) session_name: Option<String>,
    pub(crate) external_id: Option<String>,
    pub(crate) sts_region: Option<String>,
}

impl Identity {
    /// The keys and the region, which is the SDK's unless one is given.
    pub(super) async fn find(
        &self,
        region: Option<String>,
    ) -> Result<(Credentials, String), String> {
        let config = Box::pin(self.config(region)).await?;
        let region = config.region().ok_or(
            "the server's name shows no AWS region: set AWS_REGION. \
             For an Aurora global database, that is the region of its writer",
        )?;
        let credentials = match &self.role {
            Some(role) => {
                let role = AssumeRoleProvider::builder(role)
                    .configure(&config)
                    .region(self.sts_region.clone().map_or(region.clone(), Region::new))
                    .session_name(self.session_name.as_deref().unwrap_or(SESSION_NAME));
                let role = (self.external_id.iter()).fold(role, |role, id| role.external_id(id));
                Box::pin(role.build()).await.provide_credentials().await
            }
            None => {
                let provider = config
                    .credentials_provider()
                    .ok_or("AWS's SDK has no source of credentials")?;
                provider.provide_credentials().await
            }
        };
        let credentials = credentials.map_err(|error| {
            let causes = successors(Some(&error as &dyn Error), |&error| error.source());
            let causes: Vec<_> = causes.map(ToString::to_string).collect();
            let causes = causes.join(": ");
            // What a `credential_process` prints may hold a secret.
            let shown = causes.split("Stderr:").next().unwrap_or_default();
            format!("there are no AWS credentials: {shown}")
        })?;
        Ok((credentials, region.to_string()))
    }

    async fn config(&self, region: Option<String>) -> Result<SdkConfig, String> {
        let (client, files) = (http_client()?, profile_files().await);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(client.clone())
            .profile_files(files.clone());
        if let Some(region) = region {
            loader = loader.region(Region::new(region));
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        let config = loader.load().await;

        let settings = ProviderConfig::without_region()
            .with_http_client(client)
            .with_region(config.region().cloned())
            .with_use_fips(config.use_fips())
            .with_use_dual_stack(config.use_dual_stack());
        let profiles = ProfileFileCredentialsProvider::builder()
            .configure(&settings)
            .profile_files(files);
        let provider = match (&self.profile, unnamed_web_identity()) {
            // The SDK's own order would put keys in the environment before it.
            (Some(name), _) => SharedCredentialsProvider::new(profiles.profile_name(name).build()),
            // The SDK's own order, which never gets past a web identity.
            (None, Some(identity)) => {
                let keys = EnvironmentVariableCredentialsProvider::new();
                let web = WebIdentityTokenCredentialsProvider::builder()
                    .configure(&settings)
                    .static_configuration(identity);
                SharedCredentialsProvider::new(
                    CredentialsProviderChain::first_try("Environment", keys)
                        .or_else("Profile", profiles.build())
                        .or_else("WebIdentityToken", web.build()),
                )
            }
            (None, None) => return Ok(config),
        };
        Ok(config.into_builder().credentials_provider(provider).build())
    }
}

/// Only HTTPS goes through a proxy. The keys of a container or an instance come over plain HTTP, where
/// a proxy would read them, or answer with its own.
fn http_client() -> Result<SharedHttpClient, &'static str> {
    let proxy = match Proxy::for_scheme("https") {
        Some(Proxy { url, exceptions }) => ProxyConfig::https(url)
            .map_err(|_| "HTTPS_PROXY or ALL_PROXY must be a URL such as http://proxy:3128")?
            .no_proxy(exceptions),
        None => ProxyConfig::disabled(),
    };
    Ok(http_client_fn(move |settings, _| {
        let connector = Connector::builder()
            .connector_settings(settings.clone())
            .proxy_config(proxy.clone())
            .tls_provider(Provider::Rustls(CryptoMode::Ring));
        SharedHttpConnector::new(connector.build())
    }))
}

/// The user's files, and one more that names the session of each role that lacks a name.
async fn profile_files() -> EnvConfigFiles {
    let (disk, variables, files) = Default::default();
    let mut names = String::new();
    // The SDK reports a broken file when it needs it.
    if let Ok(profiles) = aws_config::profile::load(&disk, &variables, &files, None).await {
        for name in profiles.profiles() {
            let has = |key| (profiles.get_profile(name)).is_some_and(|p| p.get(key).is_some());
            if has("role_arn") && !has("role_session_name") {
                names += &format!("[{name}]\nrole_session_name = {SESSION_NAME}\n");
            }
        }
    }
    EnvConfigFiles::builder()
        .include_default_config_file(true)
        .include_default_credentials_file(true)
        .with_contents(EnvConfigFileKind::Credentials, names)
        .build()
}

fn unnamed_web_identity() -> Option<StaticConfiguration> {
    let identity = StaticConfiguration {
        web_identity_token_file: env::var("AWS_WEB_IDENTITY_TOKEN_FILE").ok()?.into(),
        role_arn: env::var("AWS_ROLE_ARN").ok()?,
        session_name: SESSION_NAME.to_owned(),
    };
    env::var("AWS_ROLE_SESSION_NAME")
        .is_err()
        .then_some(identity)
}
