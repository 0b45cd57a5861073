//! An OAuth token server, AWS's STS and a container's source of AWS credentials, on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use oncebox_harness::Identity;
use openssl::{
    base64::encode_block,
    pkey::PKey,
    ssl::{SslAcceptor, SslMethod},
    x509::X509,
};
use serde_json::json;

pub(crate) const CLIENT_SECRET: &str = "hunter2+/";
/// What every token starts with.
pub(crate) const TOKEN: &str = "until-";
pub(crate) const AUDIENCE: &str = "https://kafka.example";
const GRANT: &str = "grant_type=client_credentials&scope=kafka%2Fall";

#[derive(Default)]
pub(crate) struct TokenServer {
    pub(crate) url: String,
    pub(crate) is_down: AtomicBool,
    pub(crate) issued: AtomicU32,
    /// The body of each request.
    pub(crate) requests: Mutex<Vec<String>>,
    seconds: u64,
}

impl TokenServer {
    /// Its tokens and credentials last this many seconds. With an authority, it speaks HTTPS.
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

        let (status, answer) = self.answer(&head, &body)?;
        self.requests.lock().unwrap().push(body);
        let head = format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}",
            answer.len()
        );
        Ok(write!(stream.get_mut(), "{head}\r\n\r\n{answer}")?)
    }

    fn answer(&self, head: &str, body: &str) -> Result<(u16, String)> {
        if self.is_down.load(Relaxed) {
            return Ok((503, String::new()));
        }
        let expiry = SystemTime::now() + Duration::from_secs(self.seconds);
        if let Some(credentials) = as_aws(head, body, expiry) {
            return Ok((200, credentials));
        }
        let is = |client: &str| {
            let login = encode_block(format!("{client}:{CLIENT_SECRET}").as_bytes());
            head.contains(&format!("Basic {login}"))
        };
        let has_audience = body == format!("{GRANT}&audience=https%3A%2F%2Fkafka.example");
        if is("relay") && body == GRANT || is("auth0") && has_audience {
            self.issued.fetch_add(1, Relaxed);
            let token = format!("{TOKEN}{}", expiry.duration_since(UNIX_EPOCH)?.as_millis());
            let answer = json!({"access_token": token, "expires_in": self.seconds});
            return Ok((200, answer.to_string()));
        }
        let (status, error, reason) = if is("auth0") {
            let reason = "No audience parameter was provided";
            (403, "access_denied", reason.to_owned())
        } else if is("keycloak") {
            let reason = "Client not enabled to retrieve service account";
            (401, "unauthorized_client", reason.to_owned())
        } else if is("entra") {
            let reason = format!("AADSTS7000222: The keys are expired. Trace ID: {expiry:?}");
            (401, "invalid_client", reason)
        } else if is("wordy") {
            (400, "invalid_request", "\u{1b}[2Jé".repeat(100_000 / 6))
        } else if is("echo") {
            let reason = format!("{CLIENT_SECRET} is wrong");
            (401, "invalid_client", reason.replace('+', "%2b"))
        } else {
            (401, "invalid_client", head.replace("\r\n", " "))
        };
        let answer = json!({"error": error, "error_description": reason});
        Ok((status, answer.to_string()))
    }
}

fn as_aws(head: &str, body: &str, expiry: SystemTime) -> Option<String> {
    let expiry = humantime::format_rfc3339_seconds(expiry).to_string();
    if head.starts_with("GET ") {
        let keys = json!({"AccessKeyId": "AKIDBASE", "SecretAccessKey": "hunter2", "Token": "hunter2", "Expiration": expiry});
        return Some(keys.to_string());
    }
    let (action, _) = body.strip_prefix("Action=")?.split_once('&')?;
    let is_allowed = head.contains("AKIDBASE") || body.contains("WebIdentityToken=hunter2");
    (is_allowed && body.contains("role%2Frelay")).then(|| {
        format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>AKIDTRUSTED</AccessKeyId>\
             <SecretAccessKey>hunter2</SecretAccessKey><SessionToken>hunter2</SessionToken>\
             <Expiration>{expiry}</Expiration></Credentials></{action}Result></{action}Response>"
        )
    })
}
