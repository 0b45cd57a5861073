//! One connection through the proxy.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::kafka::{Answers, Frames};
use super::line::Line;
use super::{Mishap, Shared, trigger};

/// How long a lost reply is waited for, in case the request has none.
const REPLY_LIMIT: Duration = Duration::from_secs(10);

/// The first reply may belong to an earlier request, so the server gets a little longer.
const REPLY_GRACE: Duration = Duration::from_millis(50);

struct Connection<'a> {
    shared: &'a Shared,
    /// Set once bytes were dropped: what follows a gap would be garbage to the receiver.
    silent: AtomicBool,
    reply_dropped: Notify,
    answers: Answers,
}

/// Forwards both ways. Returning closes both sockets.
pub(super) async fn serve(mut client: TcpStream, shared: &Shared) -> io::Result<()> {
    let rules = shared.rules();
    if rules.refuse {
        return Ok(());
    }
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, rules.target)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let connection = Connection {
        shared,
        silent: AtomicBool::new(false),
        reply_dropped: Notify::new(),
        answers: Answers::default(),
    };
    let requests = connection.forward_requests(Line::new(from_client, shared), to_server);
    let replies = connection.forward_replies(Line::new(from_server, shared), to_client);
    tokio::try_join!(requests, replies).map(drop)
}

impl Connection<'_> {
    async fn forward_requests(&self, mut from: Line<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut frames = Frames::default();
        while let Some(mut chunk) = from.next().await {
            if !self.passes() {
                continue;
            }
            let mishap = trigger::fire(&mut self.shared.triggers.lock().unwrap(), &chunk);
            match mishap {
                Some(Mishap::LoseRequest) => return Err(io::ErrorKind::ConnectionAborted.into()),
                Some(Mishap::LoseReply | Mishap::SwallowReply) => self.silent.store(true, SeqCst),
                Some(Mishap::Delay(delay)) => sleep(delay).await,
                None => {}
            }
            if let Some(refusals) = &self.shared.refusals {
                let mut refusals = refusals.lock().unwrap();
                chunk = frames.forward(chunk, !refusals.is_empty(), |request| {
                    self.answers.intercept(request, &mut refusals)
                });
            }
            to.write_all(&chunk).await?;
            if mishap == Some(Mishap::LoseReply) {
                let _ = timeout(REPLY_LIMIT, self.reply_dropped.notified()).await;
                sleep(REPLY_GRACE).await;
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
        }
        self.pass_on_close(to).await
    }

    async fn forward_replies(&self, mut from: Line<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut frames = Frames::default();
        while let Some(mut chunk) = from.next().await {
            if self.shared.refusals.is_some() {
                let due = self.answers.are_due();
                chunk = frames.forward(chunk, due, |reply| self.answers.exchange(reply));
            }
            if !self.passes() {
                self.reply_dropped.notify_one();
            } else if to.write_all(&chunk).await.is_err() {
                // The client has gone, but a delayed request of its may still be on the way.
                return Ok(());
            }
        }
        self.pass_on_close(to).await
    }

    async fn pass_on_close(&self, mut to: WriteHalf<'_>) -> io::Result<()> {
        if self.passes() {
            let _ = to.shutdown().await;
        }
        Ok(())
    }

    /// Whether what has just arrived may be forwarded.
    fn passes(&self) -> bool {
        let rules = self.shared.rules();

        !(self.silent.fetch_or(rules.swallow, SeqCst) || rules.swallow)
    }
}
