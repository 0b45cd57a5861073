//! Postgres in Docker.

use std::{collections::HashMap, time::Duration};

use testcontainers::{
    ContainerAsync, GenericImage, ImageExt, bollard::models::PortBinding, runners::AsyncRunner,
};

use crate::{
    database::connect,
    error::{Error, Result},
};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the container, which is removed when it is dropped, and the URL of its database.
pub(crate) async fn start() -> Result<(ContainerAsync<GenericImage>, String)> {
    let no_docker = |error| {
        Error::new(format_args!(
            "cannot start Postgres in Docker ({error}): set ONCEBOX_TEST_POSTGRES_URL instead"
        ))
    };
    // testcontainers would publish on every interface, and this server asks for no password.
    let loopback = PortBinding {
        host_ip: Some("127.0.0.1".to_owned()),
        host_port: None,
    };
    let bindings = HashMap::from([("5432/tcp".to_owned(), Some(vec![loopback]))]);
    let request = GenericImage::new("postgres", "17")
        .with_env_var("POSTGRES_HOST_AUTH_METHOD", "trust")
        .with_cmd(["--fsync=off"])
        .with_host_config_modifier(move |host| {
            (host.publish_all_ports, host.port_bindings) = (Some(false), Some(bindings.clone()))
        });
    let container = request.start().await.map_err(no_docker)?;
    let port = container
        .get_host_port_ipv4(5432)
        .await
        .map_err(no_docker)?;
    let url = format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable");
    let answers = async {
        while connect(&url).await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let answered = tokio::time::timeout(START_TIMEOUT, answers).await;
    answered.map_err(|_| Error::new("Postgres in Docker did not answer within a minute"))?;
    Ok((container, url))
}
