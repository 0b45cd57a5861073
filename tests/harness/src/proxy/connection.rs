//! One connection through the proxy.

use std::io;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Mishap, Shared, trigger};

const CHUNK_BYTES: usize = 64 * 1024;

/// How long a lost reply is waited for, in case the request has none.
const REPLY_LIMIT: Duration = Duration::from_secs(10);

/// The first reply may belong to an earlier request, so the server gets a little longer.
const REPLY_GRACE: Duration = Duration::from_millis(50);

struct Connection<'a> {
    shared: &'a Shared,
    /// Set once bytes were dropped: what follows a gap would be garbage to the receiver.
    silent: AtomicBool,
    reply_dropped: Notify,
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
    };
    let requests = connection.forward_requests(from_client, to_server);
    let replies = connection.forward_replies(from_server, to_client);
    tokio::try_join!(requests, replies).map(drop)
}

impl Connection<'_> {
    async fn forward_requests(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if !self.passes().await {
                continue;
            }
            let chunk = &buffer[..length];
            let mishap = trigger::fire(&mut self.shared.triggers.lock().unwrap(), chunk);
            match mishap {
                Some(Mishap::LoseRequest) => return Err(io::ErrorKind::ConnectionAborted.into()),
                Some(Mishap::LoseReply | Mishap::SwallowReply) => self.silent.store(true, SeqCst),
                Some(Mishap::Delay(delay)) => sleep(delay).await,
                None => {}
            }
            to.write_all(chunk).await?;
            if mishap == Some(Mishap::LoseReply) {
                let _ = timeout(REPLY_LIMIT, self.reply_dropped.notified()).await;
                sleep(REPLY_GRACE).await;
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
        }
        self.pass_on_close(to).await
    }

    async fn forward_replies(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if !self.passes().await {
                self.reply_dropped.notify_one();
            } else if to.write_all(&buffer[..length]).await.is_err() {
                // The client has gone, but a delayed request of its may still be on the way.
                return Ok(());
            }
        }
        self.pass_on_close(to).await
    }

    async fn pass_on_close(&self, mut to: WriteHalf<'_>) -> io::Result<()> {
        if self.passes().await {
            let _ = to.shutdown().await;
        }
        Ok(())
    }

    /// Waits out the delay, and tells whether what was just read may be forwarded.
    async fn passes(&self) -> bool {
        let rules = self.shared.rules();
        if !rules.delay.is_zero() {
            sleep(rules.delay).await;
        }
        !(self.silent.fetch_or(rules.swallow, SeqCst) || rules.swallow)
    }
}
