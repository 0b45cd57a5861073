//! Token servers and STS behind an HTTP proxy.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use oncebox_harness::Process;
use openssl::base64::encode_block;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::{
    aws::{ROLE, for_msk, with_aws},
    files::Files,
    kafka_tokens::{assert_discreet, for_librdkafka},
    route::Route,
    secure_broker::SecureBroker,
    token_server::TokenServer,
};

/// A proxy with a password. Whatever it is asked for, it leads to one server.
struct HttpProxy {
    url: String,
    /// The method of each request that had the password.
    methods: Arc<Mutex<Vec<String>>>,
}

impl HttpProxy {
    async fn to(server: &TokenServer) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let target = server.url.split('/').nth(2).context("no host")?.to_owned();
        let proxy = Self {
            url: format!("http://me:hunter2%40@{}", listener.local_addr()?),
            methods: Arc::default(),
        };
        let methods = proxy.methods.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, target.clone(), methods.clone()));
            }
        });
        Ok(proxy)
    }

    /// Runs the command until `server` has answered it. Returns the method of its first request to the proxy.
    async fn first_method(
        &self,
        command: &mut Command,
        server: &TokenServer,
    ) -> Result<Option<String>> {
        let check = Process::spawn("check", command.env("RUST_LOG", "trace"))?.quiet();
        let asked = || async {
            anyhow::ensure!(
                !check.log().contains("cannot get a token"),
                "{}",
                check.log()
            );
            Ok(!server.requests.lock().unwrap().is_empty())
        };
        check.wait_until("it asks the server", asked).await?;
        assert_discreet(&check);
        Ok(self.methods.lock().unwrap().first().cloned())
    }
}

async fn serve(client: TcpStream, target: String, methods: Arc<Mutex<Vec<String>>>) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while client.read_line(&mut head).await? > 2 {}
    anyhow::ensure!(head.contains(&encode_block(b"me:hunter2@")));
    methods
        .lock()
        .unwrap()
        .extend(head.split(' ').next().map(str::to_owned));
    let mut server = TcpStream::connect(target).await?;
    match head.starts_with("CONNECT ") {
        true => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
        false => server.write_all(head.as_bytes()).await?,
    }
    Ok(copy_bidirectional(&mut client, &mut server)
        .await
        .map(drop)?)
}

#[tokio::test]
async fn a_token_server_is_reached_through_the_proxy_for_its_scheme() -> Result<()> {
    let broker = SecureBroker::shared().await?;
    let (route, tls) = (Route::to(&broker.kafka).await?, Some(&broker.authority));
    let mut wrong = Vec::new();
    for (authority, variable, exceptions, expected) in [
        (tls, "HTTPS_PROXY", "", Some("CONNECT")),
        (tls, "all_proxy", "other.example", Some("CONNECT")),
        (tls, "HTTPS_PROXY", "27.0.0.1", Some("CONNECT")),
        (tls, "HTTP_PROXY", "", None),
        (tls, "https_proxy", ".svc, 127.0.0.1", None),
        (tls, "HTTPS_PROXY", "*", None),
        (None, "HTTP_PROXY", "", Some("POST")),
        (None, "HTTPS_PROXY", "", None),
    ] {
        let server = TokenServer::start(3600, authority)?;
        let proxy = HttpProxy::to(&server).await?;
        let mut check = route.command("check", &for_librdkafka(broker, &server)?)?;
        check.env(variable, &proxy.url).env("NO_PROXY", exceptions);
        if proxy.first_method(&mut check, &server).await?.as_deref() != expected {
            wrong.push((server.url.clone(), variable, exceptions));
        }
    }
    assert_eq!(wrong, []);
    Ok(())
}

/// A proxy would read the keys of a container or an instance, or answer with its own.
#[tokio::test]
async fn sts_is_reached_through_the_proxy_and_a_containers_keys_never_are() -> Result<()> {
    let (broker, files) = (SecureBroker::shared().await?, Files::new()?);
    let route = Route::to(&broker.kafka).await?;
    let properties = for_msk(broker, &format!("awsRoleArn=\"{ROLE}\""))?;
    for (exceptions, expected) in [("", Some("CONNECT")), ("127.0.0.1", None)] {
        let sts = TokenServer::start(3600, Some(&broker.authority))?;
        let container = TokenServer::start(3600, None)?;
        let (proxy, plain_proxy) = (HttpProxy::to(&sts).await?, HttpProxy::to(&container).await?);
        let mut check = route.command("check", &properties)?;
        with_aws(&mut check, &files, &sts)?
            .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container.url)
            .env("SSL_CERT_FILE", broker.files.path("ca.pem"))
            .env("HTTPS_PROXY", &proxy.url)
            .env("HTTP_PROXY", &plain_proxy.url)
            .env("NO_PROXY", exceptions);
        files.write("credentials", "")?;
        assert_eq!(
            proxy.first_method(&mut check, &sts).await?.as_deref(),
            expected
        );
        assert!(!container.requests.lock().unwrap().is_empty());
        assert!(plain_proxy.methods.lock().unwrap().is_empty());
    }
    Ok(())
}
