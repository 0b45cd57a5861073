//! The events. Every contender gets the same keys and payloads, and each can be checked alone.

use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// A payload starts with the event's number and the microsecond of its staging, in decimal.
pub(crate) const FIELD: usize = 12;
const HEAD: usize = 2 * FIELD;

/// Far larger than lz4's window, so that payloads compress no better than real ones.
const CORPUS_SPAN: u64 = 4_000_037;
const CORPUS_STRIDE: u64 = 104_729;

/// JSON-like text from which the rest of each payload is cut.
pub(crate) static CORPUS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    const NAMES: [&str; 6] = [
        "account",
        "amount",
        "currency",
        "order",
        "reference",
        "status",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = Vec::new();
    while text.len() < CORPUS_SPAN as usize + 4096 {
        let name = NAMES[random.usize(..NAMES.len())];
        text.extend(format!("\"{name}\":\"{:x}\",", random.u32(..)).bytes());
    }
    text
});

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Event `n` has key `n % keys`, and its key picks its topic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    pub(crate) events: u64,
    pub(crate) bytes: usize,
    pub(crate) keys: u64,
    pub(crate) topics: u64,
    pub(crate) partitions: i32,
}

impl Workload {
    pub(crate) fn new(events: u64) -> Self {
        Self {
            events,
            bytes: 256,
            keys: 10_000,
            topics: 1,
            partitions: 8,
        }
    }

    pub(crate) fn key(&self, number: u64) -> String {
        (number % self.keys).to_string()
    }

    pub(crate) fn topic<'a>(&self, number: u64, topics: &'a [String]) -> &'a str {
        &topics[(number % self.keys % self.topics) as usize]
    }

    /// The payload of an event that is staged now.
    pub(crate) fn payload(&self, number: u64) -> Vec<u8> {
        let mut payload = Vec::with_capacity(self.bytes);
        let now = EPOCH.elapsed().as_micros();
        write!(payload, "{number:0FIELD$}{now:0FIELD$}").expect("a vector takes any write");
        payload.extend(self.filler(number));
        payload
    }

    /// The same events as a query for id, topic, key and payload. `$1` is the array of topics and
    /// `$2` the [`CORPUS`].
    pub(crate) fn query(&self, numbers: Range<u64>) -> String {
        let Self { keys, topics, .. } = self;
        let (first, last, filler) = (numbers.start, numbers.end - 1, self.bytes - HEAD);
        format!(
            "select gen_random_uuid() as id, ($1::text[])[n % {keys} % {topics} + 1] as topic, \
                (n % {keys})::text as key, \
                convert_to(rpad(lpad(n::text, {FIELD}, '0'), {HEAD}, '0'), 'UTF8') || substring(\
                    $2::bytea from (n * {CORPUS_STRIDE} % {CORPUS_SPAN})::int + 1 for {filler}) as payload \
             from generate_series({first}::bigint, {last}) n"
        )
    }

    /// Checks that a record is one of ours, whole. Returns its number and its age.
    pub(crate) fn read(&self, key: &[u8], payload: &[u8]) -> Result<(u64, Duration)> {
        let field = |at: usize| {
            str::from_utf8(payload.get(at..at + FIELD)?)
                .ok()?
                .parse()
                .ok()
        };
        let (number, staged) = field(0).zip(field(FIELD)).context("a payload is damaged")?;
        ensure!(number < self.events, "event {number} was never staged");
        ensure!(
            &payload[HEAD..] == self.filler(number),
            "event {number} is damaged"
        );
        ensure!(
            key == self.key(number).as_bytes(),
            "event {number} has another key"
        );
        Ok((
            number,
            EPOCH
                .elapsed()
                .saturating_sub(Duration::from_micros(staged)),
        ))
    }

    fn filler(&self, number: u64) -> &'static [u8] {
        &CORPUS[(number * CORPUS_STRIDE % CORPUS_SPAN) as usize..][..self.bytes - HEAD]
    }
}

/// Accepts each event once, and each key's events in order.
pub(crate) struct Arrivals {
    /// For each key, the number of its next event.
    next: Vec<u64>,
    pub(crate) seen: u64,
}

impl Arrivals {
    pub(crate) fn new(workload: &Workload) -> Self {
        Self {
            next: (0..workload.keys).collect(),
            seen: 0,
        }
    }

    pub(crate) fn accept(&mut self, number: u64) -> Result<()> {
        let keys = self.next.len() as u64;
        let next = &mut self.next[(number % keys) as usize];
        ensure!(number >= *next, "event {number} arrived twice");
        ensure!(
            number == *next,
            "event {number} arrived before event {next}, of the same key"
        );
        *next += keys;
        self.seen += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_a_gap_and_a_damaged_event_each_fail_a_run() {
        let workload = Workload {
            keys: 2,
            ..Workload::new(6)
        };
        let check = |numbers: &[u64]| {
            let mut arrivals = Arrivals::new(&workload);
            numbers.iter().try_for_each(|&n| arrivals.accept(n)).is_ok()
        };
        assert!(check(&[1, 3, 0, 2, 5, 4]));
        assert!(!check(&[0, 2, 2]));
        assert!(!check(&[0, 4]));

        let payload = workload.payload(3);
        assert_eq!(workload.read(b"1", &payload).unwrap().0, 3);
        assert!(workload.read(b"0", &payload).is_err());
        assert!(workload.read(b"1", &payload[..100]).is_err());
    }
}
