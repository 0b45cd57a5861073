//! What Kafka destroyed against the gaps: each unread reading lies in one, and none is made up.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::books::Gap;
use super::{Findings, Kind, Testimony};
use crate::feed::{self, Loss, Sent};

/// Judges a reading that had no effect. If Kafka kept it, no gap excuses that.
pub(super) fn check_missing(sent: &Sent, losses: &[Loss], gaps: &[Gap], findings: &mut Findings) {
    let place = (sent.topic, sent.partition);
    let mut losses = (losses.iter()).filter(|loss| (loss.topic, loss.partition) == place);
    let destroys =
        |loss: &&Loss| sent.number <= loss.last_number && sent.offset >= loss.first_offset;
    // Offsets are used again, so a gap tells of the last loss before it was found.
    let (cause, from, until) = match losses.find(destroys) {
        Some(loss) => (loss.cause, loss.at, losses.next().map(|next| next.at)),
        None if sent.topic == feed::EXPIRING => ("deleted", UNIX_EPOCH, None),
        None => return findings.add(Kind::Lost, format!("{sent:?}, which Kafka kept")),
    };
    let is_timely = |gap: &Gap| gap.found_at >= from && until.is_none_or(|end| gap.found_at < end);
    if !(gaps.iter()).any(|gap| gap.cause == cause && gap.holds(sent) && is_timely(gap)) {
        findings.add(Kind::NoGap, format!("{sent:?}, {cause}"));
    }
}

pub(super) fn check_truth(testimony: &Testimony, gaps: &[Gap], findings: &mut Findings) {
    for gap in gaps {
        let is_true = match (&*gap.topic, &*gap.cause) {
            (feed::EXPIRING, "deleted") => {
                let mut within = testimony.readings.iter().filter(|sent| gap.holds(sent));
                within.all(|sent| expiry(sent) <= gap.found_at)
            }
            (topic, cause) => testimony.losses.iter().any(|loss| {
                (loss.topic, loss.partition, loss.cause) == (topic, gap.partition, cause)
                    && loss.at <= gap.found_at
            }),
        };
        if !is_true {
            findings.add(Kind::FalseGap, format!("{gap:?}"));
        }
    }
}

fn expiry(sent: &Sent) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(sent.timestamp.unsigned_abs()) + feed::RETENTION
}

impl Gap {
    fn holds(&self, sent: &Sent) -> bool {
        (&*self.topic, self.partition) == (sent.topic, sent.partition)
            && (self.first..self.end.unwrap_or(i64::MAX)).contains(&sent.offset)
    }
}
