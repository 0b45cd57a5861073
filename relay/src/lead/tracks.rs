//! Keeps topics that refuse events from delaying the others.
//!
//! A *track* is a set of topics that are claimed together, with a hint of their own. Usually there is
//! only the main track. A topic that refuses an event moves to a side track, and so does one whose hold
//! ends. Polls alternate between the main track and the side tracks, and a side track rejoins the main
//! one when it has caught up.
//!
//! A topic changes tracks only while none of its events is on its way, so its keys stay in order.

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use metrics::Label;

use crate::store::{Hint, Scope};

/// After a refusal, the main track has this long to catch up before side tracks are polled again.
const HEAD_START: Duration = Duration::from_secs(3);
const MAIN: u64 = 0;

#[derive(Clone, Copy)]
enum HeadStart {
    /// It begins with the next poll. The recovery before that may take longer than all of it.
    Granted,
    Until(Instant),
}

#[derive(Default)]
struct Track {
    id: u64,
    /// For the main track, the topics of all side tracks, which it passes over.
    topics: Vec<String>,
    hint: Hint,
    /// The end of a refused batch. Claims stop there until all before it is published or held:
    /// otherwise a steady trickle of bad events would spoil every batch.
    last_seq: Option<i64>,
    caught_up: bool,
}

#[derive(Default)]
pub(super) struct Tracks {
    main: Track,
    /// The one in front is polled next.
    side: VecDeque<Track>,
    last_id: u64,
    /// The track and first `seq` of each batch that is claimed and not yet settled, oldest first.
    unsettled: VecDeque<(u64, i64)>,
    is_side_next: bool,
    head_start: Option<HeadStart>,
    /// No side track has been polled since the last head start. Until one is, there is no further head start.
    is_side_poll_owed: bool,
    labels: Vec<Label>,
}

impl Tracks {
    pub(super) fn new(labels: Vec<Label>) -> Self {
        Self {
            labels,
            ..Self::default()
        }
    }

    pub(super) fn main_hint(&mut self) -> &mut Hint {
        &mut self.main.hint
    }

    pub(super) fn has_side_tracks(&self) -> bool {
        !self.side.is_empty()
    }

    /// What the next poll looks at. Follow it with [`Self::note_poll`], unless it fails.
    pub(super) fn next_scope(&mut self) -> Scope<'_> {
        let is_done =
            |track: &Track| track.caught_up && self.unsettled.iter().all(|(id, _)| *id != track.id);
        if let Some(done) = self.side.iter().position(is_done)
            && let Some(track) = self.side.remove(done)
        {
            self.main.hint.merge(track.hint);
            self.list_side_topics();
        }
        self.head_start = match self.head_start {
            Some(HeadStart::Granted) => Some(HeadStart::Until(Instant::now() + HEAD_START)),
            Some(HeadStart::Until(until)) if until < Instant::now() => None,
            unchanged => unchanged,
        };
        let waiting = self.side.iter().position(|track| !track.caught_up);
        self.is_side_next &= waiting.is_some() && self.head_start.is_none();
        self.side.rotate_left(waiting.unwrap_or(0));
        let track = self.current();
        Scope {
            only_these: track.id != MAIN,
            topics: &track.topics,
            hint: &track.hint,
            last_seq: track.last_seq.unwrap_or(i64::MAX),
        }
    }

    /// `first_seq` is that of the batch, if one was claimed. `more` says that rows were left for later.
    pub(super) fn note_poll(&mut self, hint: Hint, first_seq: Option<i64>, more: bool) {
        let track = self.current();
        track.hint = hint;
        track.caught_up = !more && track.last_seq.take().is_none();
        let (id, caught_up) = (track.id, track.caught_up);
        self.unsettled.extend(first_seq.map(|seq| (id, seq)));
        if id != MAIN {
            self.side.rotate_left(1);
            self.is_side_poll_owed = false;
        } else if caught_up {
            self.head_start = None;
        }
        self.is_side_next = id == MAIN;
    }

    /// Whether some track has rows that no poll has looked at, besides any that are new.
    pub(super) fn have_work(&self) -> bool {
        !self.main.caught_up || self.side.iter().any(|track| !track.caught_up)
    }

    /// The main track has claimed or passed over the rows below this, as of its last poll.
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
    /// track of the oldest.
    pub(super) fn end_term(&mut self) -> u64 {
        let oldest = self.unsettled.front().map_or(MAIN, |(id, _)| *id);
        while let Some((id, first_seq)) = self.unsettled.pop_front() {
            let track = self.track(id);
            track.hint.rewind(first_seq);
            track.caught_up = false;
        }
        oldest
    }

    /// Moves the `topics` that refused events out of track `id`, unless they have it to themselves.
    pub(super) fn note_refusal(&mut self, id: u64, last_seq: i64, topics: BTreeSet<String>) {
        let track = self.track(id);
        let last_seq = *track.last_seq.get_or_insert(last_seq);
        if !topics.is_empty() && (track.id == MAIN || topics.len() < track.topics.len()) {
            let hint = track.hint.clone();
            self.open(topics, hint, Some(last_seq));
        }
        if !self.is_side_poll_owed && !self.side.is_empty() {
            (self.head_start, self.is_side_poll_owed) = (Some(HeadStart::Granted), true);
        }
    }

    /// Has side track `id` publish what lies before an event that was just held, before it looks further.
    ///
    /// A refusal ends its transaction, so brokers judge only the first record batches. Good events
    /// that stayed in front would fill those, and each attempt would find fewer of the bad ones.
    pub(super) fn stop_at(&mut self, id: u64, held_seq: i64) {
        if let Some(track) = self.side.iter_mut().find(|track| track.id == id) {
            track.last_seq = Some(track.last_seq.map_or(held_seq, |seq| seq.min(held_seq)));
        }
    }

    /// Their rows have been passed over, so they are looked for from the start.
    pub(super) fn note_release(&mut self, topics: BTreeSet<String>) {
        self.open(topics, Hint::default(), None);
    }

    /// For when somebody else may have changed the outbox or its holds.
    pub(super) fn drop_hints(&mut self) {
        for track in self.side.iter_mut().chain([&mut self.main]) {
            (track.hint, track.caught_up) = (Hint::default(), false);
        }
    }

    /// For when another relay leads.
    pub(super) fn clear(&mut self) {
        *self = Self::new(std::mem::take(&mut self.labels));
        self.list_side_topics();
    }

    fn open(&mut self, topics: BTreeSet<String>, hint: Hint, last_seq: Option<i64>) {
        for track in &mut self.side {
            track.topics.retain(|topic| !topics.contains(topic));
        }
        self.side.retain(|track| !track.topics.is_empty());
        self.last_id += 1;
        self.side.push_back(Track {
            id: self.last_id,
            topics: topics.into_iter().collect(),
            hint,
            last_seq,
            caught_up: false,
        });
        self.list_side_topics();
    }

    fn list_side_topics(&mut self) {
        let topics = self.side.iter().flat_map(|track| &track.topics);
        self.main.topics = topics.cloned().collect();
        metrics::gauge!("oncebox_relay_delayed_topics", self.labels.iter())
            .set(self.main.topics.len() as f64);
    }

    fn current(&mut self) -> &mut Track {
        let side = self.side.front_mut().filter(|_| self.is_side_next);
        side.unwrap_or(&mut self.main)
    }

    fn track(&mut self, id: u64) -> &mut Track {
        let side = self.side.iter_mut().find(|track| track.id == id);
        side.unwrap_or(&mut self.main)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls once, and returns the track as `-a` for "all but a" or `+a` for "only a".
    fn poll(tracks: &mut Tracks, first_seq: Option<i64>, more: bool) -> String {
        let scope = tracks.next_scope();
        let sign = if scope.only_these { '+' } else { '-' };
        let (name, hint) = (
            format!("{sign}{}", scope.topics.concat()),
            scope.hint.clone(),
        );
        tracks.note_poll(hint, first_seq, more);
        name
    }

    fn refuse(tracks: &mut Tracks, topics: &[&str]) {
        let id = tracks.end_term();
        tracks.note_refusal(id, 100, topics.iter().map(|&topic| topic.into()).collect());
    }

    #[test]
    fn a_refusing_topic_waits_for_the_others_and_rejoins_them_only_once_it_is_settled() {
        let mut tracks = Tracks::default();
        assert_eq!(poll(&mut tracks, Some(1), true), "-");
        refuse(&mut tracks, &["a"]);
        // Up to the end of the refused batch, and then on to the end of the outbox.
        for more in [true, false, true, false] {
            assert_eq!(poll(&mut tracks, None, more), "-a");
        }
        assert_eq!(poll(&mut tracks, None, false), "+a");
        assert_eq!(poll(&mut tracks, None, false), "-a");
        assert_eq!(poll(&mut tracks, Some(200), false), "+a");
        assert_eq!(poll(&mut tracks, None, false), "-a");
        assert_eq!(poll(&mut tracks, None, false), "-a");
        tracks.note_settled(1);
        assert_eq!(poll(&mut tracks, None, false), "-");
    }

    #[test]
    fn a_trickle_of_refusals_in_the_main_track_starves_no_side_track() {
        let mut tracks = Tracks::default();
        tracks.note_release(["a".into()].into());
        let mut side_polls = 0;
        for _ in 0..20 {
            // Whenever the main track gets past the last refused batch, it meets another missing topic.
            let is_past = tracks.main.last_seq.is_none();
            let is_side = tracks.next_scope().only_these;
            tracks.note_poll(Hint::default(), (is_past && !is_side).then_some(1), is_side);
            side_polls += u32::from(is_side);
            if is_past && !is_side {
                refuse(&mut tracks, &[]);
            }
        }
        assert!(side_polls >= 3, "{side_polls}");
    }

    #[test]
    fn a_topic_that_goes_on_refusing_leaves_those_that_it_came_with() {
        let mut tracks = Tracks::default();
        tracks.note_release(["a".into(), "b".into()].into());
        assert_eq!(poll(&mut tracks, None, false), "-ab");
        assert_eq!(poll(&mut tracks, Some(1), true), "+ab");
        refuse(&mut tracks, &["a"]);
        let polls = [false, true, false, true].map(|more| poll(&mut tracks, None, more));
        assert_eq!(polls, ["-ba", "+b", "-ba", "+a"]);
    }
}
