//! Keeps topics that refuse events from delaying the others.
//!
//! A *lane* is a set of topics that are claimed together, with a hint of their own. Usually there is
//! only the main lane. A topic that refuses an event moves to a side lane, and so does one whose hold
//! ends. The lanes take turns, and a side lane rejoins the main one when it has caught up.
//!
//! A topic changes lanes only while none of its events is on its way, so its keys stay in order.

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use metrics::Label;

use crate::store::{Hint, Scope};

/// After a refusal, the main lane has this long to catch up before side lanes get turns again.
const HEAD_START: Duration = Duration::from_secs(3);
const MAIN: u64 = 0;

#[derive(Clone, Copy)]
enum HeadStart {
    /// It begins with the next poll. The recovery before that may take longer than all of it.
    Granted,
    Until(Instant),
}

#[derive(Default)]
struct Lane {
    id: u64,
    /// For the main lane, the topics of all side lanes, which it passes over.
    topics: Vec<String>,
    hint: Hint,
    /// The end of a refused batch. Claims stop there until all before it is published or held:
    /// otherwise a steady trickle of bad events would spoil every batch.
    last_seq: Option<i64>,
    caught_up: bool,
}

#[derive(Default)]
pub(super) struct Lanes {
    main: Lane,
    /// The one in front has the next turn.
    side: VecDeque<Lane>,
    last_id: u64,
    /// The lane and first `seq` of each batch that is claimed and not yet settled, oldest first.
    unsettled: VecDeque<(u64, i64)>,
    is_side_turn: bool,
    head_start: Option<HeadStart>,
    /// No side lane has had a turn since the last head start, so there will be no other before one has.
    is_turn_owed: bool,
    labels: Vec<Label>,
}

impl Lanes {
    pub(super) fn new(labels: Vec<Label>) -> Self {
        Self {
            labels,
            ..Self::default()
        }
    }

    pub(super) fn main_hint(&mut self) -> &mut Hint {
        &mut self.main.hint
    }

    pub(super) fn has_side_lanes(&self) -> bool {
        !self.side.is_empty()
    }

    /// What the next poll looks at. Follow it with [`Self::note_poll`], unless it fails.
    pub(super) fn next_turn(&mut self) -> Scope<'_> {
        let is_done =
            |lane: &Lane| lane.caught_up && self.unsettled.iter().all(|(id, _)| *id != lane.id);
        if let Some(done) = self.side.iter().position(is_done)
            && let Some(lane) = self.side.remove(done)
        {
            self.main.hint.merge(lane.hint);
            self.list_side_topics();
        }
        self.head_start = match self.head_start {
            Some(HeadStart::Granted) => Some(HeadStart::Until(Instant::now() + HEAD_START)),
            Some(HeadStart::Until(until)) if until < Instant::now() => None,
            unchanged => unchanged,
        };
        let waiting = self.side.iter().position(|lane| !lane.caught_up);
        self.is_side_turn &= waiting.is_some() && self.head_start.is_none();
        self.side.rotate_left(waiting.unwrap_or(0));
        let lane = self.current();
        Scope {
            only_these: lane.id != MAIN,
            topics: &lane.topics,
            hint: &lane.hint,
            last_seq: lane.last_seq.unwrap_or(i64::MAX),
        }
    }

    /// `first_seq` is that of the batch, if one was claimed. `more` says that rows were left for later.
    pub(super) fn note_poll(&mut self, hint: Hint, first_seq: Option<i64>, more: bool) {
        let lane = self.current();
        lane.hint = hint;
        lane.caught_up = !more && lane.last_seq.take().is_none();
        let (id, caught_up) = (lane.id, lane.caught_up);
        self.unsettled.extend(first_seq.map(|seq| (id, seq)));
        if id != MAIN {
            self.side.rotate_left(1);
            self.is_turn_owed = false;
        } else if caught_up {
            self.head_start = None;
        }
        self.is_side_turn = id == MAIN;
    }

    /// Whether some lane has rows that no poll has looked at, besides any that are new.
    pub(super) fn have_work(&self) -> bool {
        !self.main.caught_up || self.side.iter().any(|lane| !lane.caught_up)
    }

    /// The main lane has claimed or passed over the rows below this, as of its last poll.
    pub(super) fn main_position(&self) -> i64 {
        match self.main.caught_up {
            true => i64::MAX,
            false => self.main.hint.next_seq(),
        }
    }

    pub(super) fn note_settled(&mut self, batches: usize) {
        self.unsettled.drain(..batches.min(self.unsettled.len()));
    }

    /// Recovery may abandon the unsettled batches, so their rows must be examined again. Returns the
    /// lane of the oldest.
    pub(super) fn end_term(&mut self) -> u64 {
        let oldest = self.unsettled.front().map_or(MAIN, |(id, _)| *id);
        while let Some((id, first_seq)) = self.unsettled.pop_front() {
            let lane = self.lane(id);
            lane.hint.rewind(first_seq);
            lane.caught_up = false;
        }
        oldest
    }

    /// Moves the `topics` that refused events out of lane `id`, unless they have it to themselves.
    pub(super) fn note_refusal(&mut self, id: u64, last_seq: i64, topics: BTreeSet<String>) {
        let lane = self.lane(id);
        let last_seq = *lane.last_seq.get_or_insert(last_seq);
        if !topics.is_empty() && (lane.id == MAIN || topics.len() < lane.topics.len()) {
            let hint = lane.hint.clone();
            self.open(topics, hint, Some(last_seq));
        }
        if !self.is_turn_owed && !self.side.is_empty() {
            (self.head_start, self.is_turn_owed) = (Some(HeadStart::Granted), true);
        }
    }

    /// Has side lane `id` publish what lies before an event that was just held, before it looks further.
    ///
    /// A refusal ends its transaction, so brokers judge only the first record batches. Good events
    /// that stayed in front would fill those, and each attempt would find fewer of the bad ones.
    pub(super) fn stop_at(&mut self, id: u64, held_seq: i64) {
        if let Some(lane) = self.side.iter_mut().find(|lane| lane.id == id) {
            lane.last_seq = Some(lane.last_seq.map_or(held_seq, |seq| seq.min(held_seq)));
        }
    }

    /// Their rows have been passed over, so they are looked for from the start.
    pub(super) fn note_release(&mut self, topics: BTreeSet<String>) {
        self.open(topics, Hint::default(), None);
    }

    /// For when somebody else may have changed the outbox or its holds.
    pub(super) fn drop_hints(&mut self) {
        for lane in self.side.iter_mut().chain([&mut self.main]) {
            (lane.hint, lane.caught_up) = (Hint::default(), false);
        }
    }

    /// For when another relay leads.
    pub(super) fn clear(&mut self) {
        *self = Self::new(std::mem::take(&mut self.labels));
        self.list_side_topics();
    }

    fn open(&mut self, topics: BTreeSet<String>, hint: Hint, last_seq: Option<i64>) {
        for lane in &mut self.side {
            lane.topics.retain(|topic| !topics.contains(topic));
        }
        self.side.retain(|lane| !lane.topics.is_empty());
        self.last_id += 1;
        self.side.push_back(Lane {
            id: self.last_id,
            topics: topics.into_iter().collect(),
            hint,
            last_seq,
            caught_up: false,
        });
        self.list_side_topics();
    }

    fn list_side_topics(&mut self) {
        let topics = self.side.iter().flat_map(|lane| &lane.topics);
        self.main.topics = topics.cloned().collect();
        metrics::gauge!("oncebox_relay_delayed_topics", self.labels.iter())
            .set(self.main.topics.len() as f64);
    }

    fn current(&mut self) -> &mut Lane {
        let side = self.side.front_mut().filter(|_| self.is_side_turn);
        side.unwrap_or(&mut self.main)
    }

    fn lane(&mut self, id: u64) -> &mut Lane {
        let side = self.side.iter_mut().find(|lane| lane.id == id);
        side.unwrap_or(&mut self.main)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls once, and returns the lane as `-a` for "all but a" or `+a` for "only a".
    fn poll(lanes: &mut Lanes, first_seq: Option<i64>, more: bool) -> String {
        let scope = lanes.next_turn();
        let sign = if scope.only_these { '+' } else { '-' };
        let (name, hint) = (
            format!("{sign}{}", scope.topics.concat()),
            scope.hint.clone(),
        );
        lanes.note_poll(hint, first_seq, more);
        name
    }

    fn refuse(lanes: &mut Lanes, topics: &[&str]) {
        let id = lanes.end_term();
        lanes.note_refusal(id, 100, topics.iter().map(|&topic| topic.into()).collect());
    }

    #[test]
    fn a_refusing_topic_waits_for_the_others_and_rejoins_them_only_once_it_is_settled() {
        let mut lanes = Lanes::default();
        assert_eq!(poll(&mut lanes, Some(1), true), "-");
        refuse(&mut lanes, &["a"]);
        // Up to the end of the refused batch, and then on to the end of the outbox.
        for more in [true, false, true, false] {
            assert_eq!(poll(&mut lanes, None, more), "-a");
        }
        assert_eq!(poll(&mut lanes, None, false), "+a");
        assert_eq!(poll(&mut lanes, None, false), "-a");
        assert_eq!(poll(&mut lanes, Some(200), false), "+a");
        assert_eq!(poll(&mut lanes, None, false), "-a");
        assert_eq!(poll(&mut lanes, None, false), "-a");
        lanes.note_settled(1);
        assert_eq!(poll(&mut lanes, None, false), "-");
    }

    #[test]
    fn a_trickle_of_refusals_in_the_main_lane_starves_no_side_lane() {
        let mut lanes = Lanes::default();
        lanes.note_release(["a".into()].into());
        let mut side_turns = 0;
        for _ in 0..20 {
            // Whenever the main lane gets past the last refused batch, it meets another missing topic.
            let is_past = lanes.main.last_seq.is_none();
            let is_side = lanes.next_turn().only_these;
            lanes.note_poll(Hint::default(), (is_past && !is_side).then_some(1), is_side);
            side_turns += u32::from(is_side);
            if is_past && !is_side {
                refuse(&mut lanes, &[]);
            }
        }
        assert!(side_turns >= 3, "{side_turns}");
    }

    #[test]
    fn a_topic_that_goes_on_refusing_leaves_those_that_it_came_with() {
        let mut lanes = Lanes::default();
        lanes.note_release(["a".into(), "b".into()].into());
        assert_eq!(poll(&mut lanes, None, false), "-ab");
        assert_eq!(poll(&mut lanes, Some(1), true), "+ab");
        refuse(&mut lanes, &["a"]);
        let turns = [false, true, false, true].map(|more| poll(&mut lanes, None, more));
        assert_eq!(turns, ["-ba", "+b", "-ba", "+a"]);
    }
}
