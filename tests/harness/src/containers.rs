//! Shared servers in Docker, for a machine that has nothing installed.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use testcontainers::bollard::models::PortBinding;
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerRequest, GenericImage, ImageExt};

use crate::installed::variable;
use crate::wait::BACKGROUND;
use crate::{KAFKA_VERSION, free_port, janitor, unique_name};

/// Fails where `ONCEBOX_TEST_DOCKER` asks for containers although the servers are installed.
pub(crate) fn not_demanded() -> Result<()> {
    let demanded = variable("ONCEBOX_TEST_DOCKER").is_some();
    ensure!(!demanded, "ONCEBOX_TEST_DOCKER is set");
    Ok(())
}

/// Starts Postgres with these settings and returns its loopback port.
pub(crate) async fn postgres(settings: &[(&str, &str)]) -> Result<u16> {
    let port = free_port()?;
    let settings = settings.iter().map(|(k, v)| format!("--{k}={v}"));
    let request = GenericImage::new("postgres", "17")
        .with_env_var("POSTGRES_HOST_AUTH_METHOD", "trust")
        .with_cmd(settings);
    start(request, port, 5432).await
}

/// Starts one Kafka broker with these properties and returns its loopback port.
pub(crate) async fn kafka(properties: Vec<(String, String)>) -> Result<u16> {
    let port = free_port()?;
    let mut request = GenericImage::new("apache/kafka", KAFKA_VERSION)
        .with_env_var("KAFKA_NODE_ID", "1")
        .with_env_var("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@localhost:9093")
        // The broker calls itself at the advertised address, so the port is the same inside.
        .with_env_var(
            "KAFKA_LISTENERS",
            format!("PLAINTEXT://:{port},CONTROLLER://localhost:9093"),
        )
        .with_env_var(
            "KAFKA_ADVERTISED_LISTENERS",
            format!("PLAINTEXT://127.0.0.1:{port}"),
        );
    for (name, value) in properties {
        let name = name.to_uppercase().replace('.', "_");
        request = request.with_env_var(format!("KAFKA_{name}"), value);
    }
    start(request, port, port).await
}

async fn start(request: ContainerRequest<GenericImage>, port: u16, inner: u16) -> Result<u16> {
    let name = unique_name("oncebox");
    // testcontainers would publish on every interface, and these servers ask for no password.
    let binding = PortBinding {
        host_ip: Some("127.0.0.1".to_owned()),
        host_port: Some(port.to_string()),
    };
    let bindings = HashMap::from([(format!("{inner}/tcp"), Some(vec![binding]))]);
    let request = request
        .with_container_name(&name)
        .with_mapped_port(port, inner.into())
        .with_host_config_modifier(move |host| {
            host.publish_all_ports = Some(false);
            host.port_bindings = Some(bindings.clone());
        });
    janitor::adopt_container(&name)?;
    // The janitor removes it. Dropping the handle would do so at once.
    let started = BACKGROUND.spawn(async { request.start().await.map(std::mem::forget) });
    started.await?.context("Docker could not stand in")?;
    Ok(port)
}
