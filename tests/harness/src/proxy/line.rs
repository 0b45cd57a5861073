//! One direction of a connection, which may be long.

use std::collections::VecDeque;

use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;
use tokio::time::{Instant, sleep_until};

use super::Shared;

const CHUNK_BYTES: usize = 64 * 1024;
/// Like a TCP window, this is all that limits the bandwidth of a delayed line.
const CHUNKS_UNDER_WAY: usize = 64;

pub(super) struct Line<'a> {
    from: ReadHalf<'a>,
    shared: &'a Shared,
    /// Chunks, and when each arrives. An empty one is the end.
    under_way: VecDeque<(Instant, Vec<u8>)>,
}

impl<'a> Line<'a> {
    pub(super) fn new(from: ReadHalf<'a>, shared: &'a Shared) -> Self {
        Self {
            from,
            shared,
            under_way: VecDeque::new(),
        }
    }

    /// The next chunk, once its delay is over. Later ones are read meanwhile, so delays overlap.
    pub(super) async fn next(&mut self) -> Option<Vec<u8>> {
        loop {
            let arrival = self.under_way.front().map(|(arrival, _)| *arrival);
            if arrival.is_some_and(|arrival| arrival <= Instant::now()) {
                let (_, chunk) = self.under_way.pop_front()?;
                return Some(chunk).filter(|chunk| !chunk.is_empty());
            }
            let ended = self
                .under_way
                .back()
                .is_some_and(|(_, last)| last.is_empty());
            let has_room = self.under_way.len() < CHUNKS_UNDER_WAY;
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            tokio::select! {
                // An error leaves the chunk empty, as the end does.
                _ = self.from.read_buf(&mut chunk), if has_room && !ended => {
                    let delay = self.shared.rules().delay;
                    self.under_way.push_back((Instant::now() + delay, chunk));
                }
                () = sleep_until(arrival.unwrap_or_else(Instant::now)), if arrival.is_some() => {}
            }
        }
    }
}
