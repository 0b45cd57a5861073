//! How to reach Kafka, and where the calls to it run.

use std::time::Duration;

use oncebox_connect::kafka::{Cluster, Scanner, Settings, Span};
use rdkafka::{Message, message::BorrowedMessage};

use crate::{
    error::{Error, Result},
    progress::Progress,
};

#[derive(Clone)]
pub(crate) struct Kafka {
    pub(crate) settings: Settings,
    pub(crate) timeout: Duration,
}

impl Kafka {
    pub(crate) fn connect(&self) -> Result<Cluster, oncebox_connect::Error> {
        Cluster::connect(&self.settings, self.timeout)
    }
}

/// Reads several spans, and reports how far it has come through all of them.
pub(crate) struct Pass<'a> {
    scanner: &'a Scanner<'a>,
    report: &'a mut dyn FnMut(Progress),
    /// Up to the span that is being read.
    progress: Progress,
}

impl<'a> Pass<'a> {
    pub(crate) fn over(
        spans: &[Span],
        scanner: &'a Scanner<'a>,
        report: &'a mut dyn FnMut(Progress),
    ) -> Self {
        let total = spans.iter().map(|span| up_to(span, span.offsets.end)).sum();
        let progress = Progress { done: 0, total };
        report(progress);
        Self {
            scanner,
            report,
            progress,
        }
    }

    /// As [`Scanner::read`].
    pub(crate) fn read(
        &mut self,
        span: &Span,
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> bool,
    ) -> Result<i64, oncebox_connect::Error> {
        let before = self.progress;
        self.progress.done += up_to(span, span.offsets.end);
        self.scanner.read(span, |record| {
            let done = before.done + up_to(span, record.offset() + 1);
            (self.report)(Progress { done, ..before });
            visit(record)
        })
    }
}

fn up_to(span: &Span, end: i64) -> u64 {
    (end - span.offsets.start).max(0) as u64
}

/// librdkafka's calls block, so they get a thread. It runs to its end even if the caller has gone.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(Error::kafka)
}
