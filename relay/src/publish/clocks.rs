//! Decides what time it is when the clocks disagree.
//!
//! The latest one counts until Kafka refuses it: a timestamp that is too late does no harm, and one
//! that is too early loses the event. All times are in milliseconds, and readings are since 1970.

use std::time::Instant;

use oncebox_core::time::now_millis;

/// Readings that are nearer to each other agree.
const AGREEMENT: i64 = 100;
/// Two readings of the gap between two clocks can differ by this much without a step.
const SAME_GAP: i64 = 10_000;
/// A smaller step of this machine's clock is more likely a correction than a fault. If a larger one
/// was a correction too, Kafka 4 says so, since it refuses timestamps that are an hour ahead.
const WILD_STEP: i64 = 3_600_000;

/// How far the other two clocks are ahead of this machine's.
pub(super) type Gaps = [i64; 2];

pub(super) struct Clocks {
    /// The time since then is a third clock, for when Postgres is on this machine and steps with it.
    started: (Instant, i64),
    /// The gaps at which Kafka has refused the latest clock.
    pub(super) refused: Option<Gaps>,
}

impl Default for Clocks {
    fn default() -> Self {
        Self {
            started: (Instant::now(), now_millis()),
            refused: None,
        }
    }
}

impl Clocks {
    /// The present, and the gaps if there is an earlier reading to try.
    pub(super) fn now(&self, postgres: i64) -> (i64, Option<Gaps>) {
        let steady = self.started.1 + self.started.0.elapsed().as_millis() as i64;
        self.choose(now_millis(), postgres, steady)
    }

    fn choose(&self, ours: i64, postgres: i64, steady: i64) -> (i64, Option<Gaps>) {
        let step = Some(steady - ours).filter(|step| step.abs() > WILD_STEP);
        let gaps = [postgres - ours, step.unwrap_or(0)];
        let mut readings = [ours, ours + gaps[0], ours + gaps[1]];
        readings.sort_unstable();
        let [earliest, middle, latest] = readings;
        // After another step, the refusal says nothing about which clock is right.
        let is_same = |(gap, then): (i64, i64)| {
            (gap - then).abs() < SAME_GAP
                && (gap / AGREEMENT).signum() == (then / AGREEMENT).signum()
        };
        match self.refused {
            Some(then) if gaps.into_iter().zip(then).all(is_same) => {
                let is_another = latest - middle > SAME_GAP.min((latest - earliest) / 2);
                (if is_another { middle } else { earliest }, None)
            }
            _ => (latest, (latest - earliest > AGREEMENT).then_some(gaps)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_clock_counts_and_after_a_refusal_the_latest_that_differs() {
        const DAY: i64 = 86_400_000;
        // This machine's, Postgres's and the steady reading, and the first and the second choice.
        for ([ours, postgres, steady], choices) in [
            ([0, 5, 0], (5, None)),
            ([0, 0, WILD_STEP], (0, None)),
            ([0, 2000, 0], (2000, Some(0))),
            ([0, -2000, 0], (0, Some(-2000))),
            ([-DAY, -DAY, 0], (0, Some(-DAY))),
            ([DAY, DAY - 500, 0], (DAY, Some(0))),
            ([0, DAY, -999 * DAY], (DAY, Some(0))),
        ] {
            let mut clocks = Clocks::default();
            let first;
            (first, clocks.refused) = clocks.choose(ours, postgres, steady);
            let second = clocks
                .refused
                .map(|_| clocks.choose(ours, postgres, steady).0);
            assert_eq!((first, second), choices, "{ours} {postgres} {steady}");
            assert_eq!(clocks.choose(0, -3 * DAY, 0).0, 0);
        }
    }
}
