//! A TCP proxy that misbehaves on request.

mod connection;
mod kafka;
mod line;
mod trigger;

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use trigger::{Mishap, Trigger, contains, is_kafka_commit};

use crate::free_port;
use crate::wait::BACKGROUND;

/// Forwards a loopback port to another. It runs on a thread of the harness, and closes its
/// connections when dropped.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    acceptor: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    rules: Mutex<Rules>,
    triggers: Mutex<Vec<trigger::Armed>>,
    /// `None` unless the server is a Kafka broker.
    refusals: Option<Mutex<Vec<kafka::Refusal>>>,
    cuts: watch::Sender<()>,
    accepted: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Rules {
    target: u16,
    refuse: bool,
    swallow: bool,
    delay: Duration,
}

impl Shared {
    fn rules(&self) -> Rules {
        *self.rules.lock().unwrap()
    }
}

impl Proxy {
    /// Starts a proxy to the server on this loopback port.
    pub fn to(target: u16) -> Result<Self> {
        Self::start(target, false)
    }

    /// The same for a plain listener of a Kafka broker, whose requests it can then answer.
    pub(crate) fn to_broker(target: u16) -> Result<Self> {
        Self::start(target, true)
    }

    fn start(target: u16, to_broker: bool) -> Result<Self> {
        let port = free_port()?;
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let _runtime = BACKGROUND.enter();
        let listener = TcpListener::from_std(listener)?;
        let shared = Arc::new(Shared {
            rules: Mutex::new(Rules {
                target,
                ..Rules::default()
            }),
            triggers: Mutex::default(),
            refusals: to_broker.then(Mutex::default),
            cuts: watch::Sender::new(()),
            accepted: AtomicU64::new(0),
        });
        Ok(Self {
            port,
            acceptor: BACKGROUND.spawn(accept(listener, shared.clone())),
            shared,
        })
    }

    /// The port on which it listens.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// How many connections clients have opened, refused ones included.
    pub fn connections_accepted(&self) -> u64 {
        self.shared.accepted.load(Ordering::Relaxed)
    }

    /// Closes every open connection. New ones are not affected.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Closes every open connection, and each new one at once, until [`restore`](Self::restore).
    pub fn refuse(&self) {
        self.shared.rules.lock().unwrap().refuse = true;
        self.cut();
    }

    /// Discards all traffic without closing anything, until [`restore`](Self::restore).
    ///
    /// A connection that lost bytes stays silent for good, and neither end learns that the other
    /// has closed it. Only [`cut`](Self::cut) tells them.
    pub fn swallow(&self) {
        self.shared.rules.lock().unwrap().swallow = true;
    }

    /// Delays all traffic by this much in each direction, until [`restore`](Self::restore).
    pub fn delay(&self, delay: Duration) {
        self.shared.rules.lock().unwrap().delay = delay;
    }

    /// Stops refusing, swallowing and delaying.
    pub fn restore(&self) {
        let mut rules = self.shared.rules.lock().unwrap();
        (rules.refuse, rules.swallow, rules.delay) = (false, false, Duration::ZERO);
    }

    /// Sends new connections to another loopback port. Open ones stay where they are.
    pub fn retarget(&self, target: u16) {
        self.shared.rules.lock().unwrap().target = target;
    }

    /// Has `mishap` befall the next chunk from a client that `matches`, once. A chunk is what one
    /// read returns: usually a request, or a few. Dropping the [`Trigger`] does not disarm it.
    ///
    /// `matches` runs before the chunk is forwarded, so it can also freeze the sender.
    pub fn on_request(
        &self,
        mishap: Mishap,
        matches: impl FnMut(&[u8]) -> bool + Send + 'static,
    ) -> Trigger {
        let (armed, trigger) = trigger::arm(mishap, matches);
        self.shared.triggers.lock().unwrap().push(armed);
        trigger
    }

    /// Short for [`on_request`](Self::on_request) with [`Mishap::LoseReply`].
    pub fn lose_reply_to(&self, matches: impl FnMut(&[u8]) -> bool + Send + 'static) -> Trigger {
        self.on_request(Mishap::LoseReply, matches)
    }

    /// Answers the next Produce request, for `topic` if that is given, with this Kafka error code.
    /// The broker never gets it.
    ///
    /// # Panics
    /// Unless this is a [broker's proxy](crate::Kafka::proxy).
    pub fn refuse_produce(&self, code: i16, topic: Option<&str>) -> Trigger {
        self.add_refusal(code, topic, None)
    }

    /// Like a broker with a rule of its own, refuses every uncompressed record batch that holds
    /// `content`, until it is disarmed. It does not say which record it minds.
    ///
    /// # Panics
    /// Unless this is a [broker's proxy](crate::Kafka::proxy).
    pub fn refuse_content(&self, code: i16, content: &str) -> Trigger {
        self.add_refusal(code, None, Some(content.into()))
    }

    fn add_refusal(&self, code: i16, topic: Option<&str>, content: Option<Vec<u8>>) -> Trigger {
        let refusals = self.shared.refusals.as_ref().expect("a broker's proxy");
        let trigger = Trigger::new();
        refusals.lock().unwrap().push(kafka::Refusal {
            code,
            topic: topic.map(str::to_owned),
            content,
            trigger: trigger.clone(),
        });
        trigger
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
        self.refuse();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which trying again at once would not cure.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        shared.accepted.fetch_add(1, Ordering::Relaxed);
        let (shared, mut cuts) = (shared.clone(), shared.cuts.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = cuts.changed() => {}
                _ = connection::serve(client, &shared) => {}
            }
        });
    }
}
