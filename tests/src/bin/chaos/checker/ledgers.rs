//! The feeds against the ledgers: each reading has one effect, in its key's order, unless it must have none.

use std::collections::{HashMap, HashSet};

use super::books::Books;
use super::{Findings, Kind, Testimony, gaps};
use crate::feed::{self, Defect, Reading, Sent};

pub(super) fn check(testimony: &Testimony, books: &Books, findings: &mut Findings) {
    let all = &testimony.readings;
    let silenced = silenced_by_the_window(all);
    let is_barred = |sent: &Sent| {
        sent.defect == Some(Defect::Hopeless)
            || sent.topic == feed::ALARMS && silenced.contains(&sent.number)
    };
    let last_of_key = all.iter().filter(|sent| sent.topic == feed::COMPACTED);
    let last_of_key: HashMap<_, _> = last_of_key.map(|sent| (&sent.key, sent.number)).collect();
    let is_compacted = |sent: &Sent| {
        sent.topic == feed::COMPACTED
            && sent.number < last_of_key[&sent.key]
            && !books.uncompacted.contains(&(sent.partition, sent.offset))
    };

    for sent in compare("the bank", all.iter(), &books.ledger, is_barred, findings) {
        if !is_compacted(sent) {
            gaps::check_missing(sent, &testimony.losses, &books.gaps, findings);
        }
    }
    gaps::check_truth(testimony, &books.gaps, findings);
    let orders = all.iter().filter(|sent| feed::ORDERS.contains(&sent.topic));
    for sent in compare(
        "the branch",
        orders,
        &books.branch_ledger,
        is_barred,
        findings,
    ) {
        findings.add(Kind::Lost, format!("{sent:?} at the branch"));
    }
    check_discards(all, &books.discarded, findings);
}

/// Returns the readings that are not in the ledger, although nothing bars them from it.
fn compare<'a>(
    place: &str,
    readings: impl Iterator<Item = &'a Sent> + Clone,
    ledger: &[Reading],
    is_barred: impl Fn(&Sent) -> bool,
    findings: &mut Findings,
) -> Vec<&'a Sent> {
    let sent = readings
        .clone()
        .map(|sent| ((sent.topic, sent.number), sent));
    let sent: HashMap<_, _> = sent.collect();
    let (mut handled, mut latest_of_key) = (HashSet::new(), HashMap::new());
    for Reading { topic, number, .. } in ledger {
        let kind = match sent.get(&(topic, *number)) {
            None => Kind::Phantom,
            Some(sent) if !handled.insert((sent.topic, sent.number)) => Kind::DoubleEffect,
            Some(sent) if sent.topic == feed::ALARMS && is_barred(sent) => Kind::InWindow,
            Some(sent) if is_barred(sent) => Kind::Phantom,
            Some(sent) if latest_of_key.insert((topic, &sent.key), number) > Some(number) => {
                Kind::Reordered
            }
            Some(_) => continue,
        };
        findings.add(kind, format!("reading {number} of {topic} at {place}"));
    }
    let is_missing = |sent: &&Sent| !handled.contains(&(sent.topic, sent.number));
    (readings.filter(is_missing).filter(|sent| !is_barred(sent))).collect()
}

/// The numbers of the alarms that lie less than a window from one that passed before them.
fn silenced_by_the_window(readings: &[Sent]) -> HashSet<i64> {
    let window = feed::WINDOW.as_millis() as i64;
    let (mut passed, mut silenced) = (HashMap::<_, Vec<i64>>::new(), HashSet::new());
    for alarm in readings.iter().filter(|sent| sent.topic == feed::ALARMS) {
        let passed = passed.entry(&alarm.key).or_default();
        match (passed.iter()).any(|time| (time - alarm.timestamp).abs() < window) {
            true => _ = silenced.insert(alarm.number),
            false => passed.push(alarm.timestamp),
        }
    }
    silenced
}

/// The operator discards each hopeless reading, and a copy of it is kept.
fn check_discards(readings: &[Sent], discarded: &[Vec<u8>], findings: &mut Findings) {
    let hopeless = readings
        .iter()
        .filter(|sent| sent.defect == Some(Defect::Hopeless));
    let mut hopeless: HashSet<_> = hopeless.map(|s| (s.topic.to_owned(), s.number)).collect();
    for payload in discarded {
        let reading = serde_json::from_slice::<Reading>(payload);
        if !reading.is_ok_and(|reading| hopeless.remove(&(reading.topic, reading.number))) {
            let payload = String::from_utf8_lossy(payload);
            findings.add(Kind::WrongDiscard, format!("the message {payload}"));
        }
    }
    for (topic, number) in hopeless {
        let what = format!("the discarded copy of reading {number} of {topic}");
        findings.add(Kind::Lost, what);
    }
}
