//! An OAuth token server and AWS's STS, on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use oncebox_harness::Identity;
use openssl::{
    base64::encode_block,
    pkey::PKey,
    ssl::{SslAcceptor, SslMethod},
    x509::X509,
};

pub(crate) const CLIENT_SECRET: &str = "hunter2+/";
/// What every token starts with.
pub(crate) const TOKEN: &str = "until-";
const ROLE: &str = "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>AKIDTRUSTED</AccessKeyId>\
    <SecretAccessKey>hunter2</SecretAccessKey><SessionToken>hunter2</SessionToken>\
    <Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>";

#[derive(Default)]
pub(crate) struct TokenServer {
    pub(crate) url: String,
    pub(crate) is_down: AtomicBool,
    pub(crate) issued: AtomicU32,
    seconds: u64,
}

impl TokenServer {
    /// Its tokens last this many seconds. With an authority, it speaks HTTPS.
    pub(crate) fn start(seconds: u64, authority: Option<&Identity>) -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let tls = authority.map(|authority| {
            let (identity, mut tls) = (
                authority.issue("tokens", &["127.0.0.1"])?,
                SslAcceptor::mozilla_intermediate_v5(SslMethod::tls())?,
            );
            tls.set_certificate(&*X509::from_pem(identity.certificate_pem()?.as_bytes())?)?;
            tls.set_private_key(&*PKey::private_key_from_der(&identity.key_der()?)?)?;
            anyhow::Ok(tls.build())
        });
        let (tls, scheme) = (tls.transpose()?, authority.map_or("http", |_| "https"));
        let url = format!("{scheme}://{}/token", listener.local_addr()?);
        let server = Arc::new(Self {
            url,
            seconds,
            ..Self::default()
        });
        let serving = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = match &tls {
                    Some(tls) => tls
                        .accept(stream)
                        .map_err(Into::into)
                        .and_then(|stream| serving.serve(stream)),
                    None => serving.serve(stream),
                };
            }
        });
        Ok(server)
    }

    fn serve(&self, stream: impl Read + Write) -> Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head)? > 2 {}
        let length = head.lines().find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        });
        let mut body = String::new();
        stream
            .by_ref()
            .take(length.unwrap_or(0))
            .read_to_string(&mut body)?;

        let login = format!(
            "Basic {}",
            encode_block(format!("relay:{CLIENT_SECRET}").as_bytes())
        );
        let (status, answer) = if self.is_down.load(Relaxed) {
            (503, String::new())
        } else if body.contains("Action=AssumeRole")
            && body.contains("role%2Frelay")
            && head.contains("AKIDBASE")
        {
            (200, ROLE.to_owned())
        } else if head.contains(&login) && body == "grant_type=client_credentials&scope=kafka%2Fall"
        {
            self.issued.fetch_add(1, Relaxed);
            let expiry = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64
                + self.seconds * 1000;
            (
                200,
                format!(
                    r#"{{"access_token":"{TOKEN}{expiry}","expires_in":{}}}"#,
                    self.seconds
                ),
            )
        } else {
            (
                401,
                format!(r#"{{"error":"invalid_client","error_description":{head:?}}}"#),
            )
        };
        let head = format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}",
            answer.len()
        );
        Ok(write!(stream.get_mut(), "{head}\r\n\r\n{answer}")?)
    }
}
