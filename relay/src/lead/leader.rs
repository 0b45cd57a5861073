//! What a relay remembers from one term of leadership to the next. Each part keeps its own state.

use std::{sync::Arc, time::Duration};

use uuid::Uuid;

use super::{
    holds::Holder, producers::Producers, settle::Settler, step_size::StepSize, timers::Timers,
    tracks::Tracks,
};
use crate::{
    Health,
    config::Config,
    refusal::Refusal,
    standing::Standing,
    store::{Hint, Identity, Lease, LeasedOutbox},
    telemetry,
};

/// All of it may be forgotten at any time.
pub(crate) struct Leader {
    pub(crate) config: Arc<Config>,
    pub(crate) standing: Standing,
    pub(super) tracks: Tracks,
    pub(super) timers: Timers,
    pub(super) producers: Producers,
    pub(super) settler: Settler,
    pub(super) holder: Holder,
    pub(super) postgres_steps: Arc<StepSize>,
    pub(super) kafka_steps: StepSize,
    /// The stamp that the last term left. If it is still there, so are that term's hints and held topics.
    last_stamp: Option<Uuid>,
    paused: bool,
}

impl Leader {
    pub(crate) fn new(config: Arc<Config>, health: Health) -> Self {
        telemetry::start_at_zero(&config);
        let steps = Arc::<StepSize>::default();
        Self {
            standing: Standing::new(Identity::new(&config), health.clone()),
            tracks: Tracks::new(config.labels.clone()),
            timers: Timers::default(),
            producers: Producers::new(config.clone()),
            settler: Settler::new(steps.clone(), health),
            holder: Holder::new(config.clone(), steps.clone()),
            postgres_steps: steps,
            kafka_steps: StepSize::default(),
            last_stamp: None,
            paused: false,
            config,
        }
    }

    /// Forgets what the last term knew, if anybody else may have changed the outbox since.
    pub(crate) fn begin_term(&mut self, lease: &Lease) {
        let was_paused = std::mem::replace(&mut self.paused, lease.paused);
        match (was_paused, lease.paused) {
            (false, true) => tracing::warn!(
                "paused: `{}` starts publishing again",
                self.config.schema.command("resume")
            ),
            (true, false) => tracing::info!("resumed"),
            _ => {}
        }
        self.standing.note_lease(lease.problem.is_some());
        let undisturbed =
            (self.last_stamp.take()).is_some_and(|last| Some(last) == lease.old_stamp);
        if !undisturbed {
            self.tracks.drop_hints();
            self.holder.forget();
        }
        self.timers.begin_term(undisturbed);
    }

    pub(super) fn end_term(&mut self, outbox: &LeasedOutbox<'_>, refusal: Option<&mut Refusal>) {
        self.last_stamp = Some(outbox.stamp());
        let track = self.tracks.end_term();
        let Some(refusal) = refusal else { return };
        self.settler.note_unmarked(outbox.unsettled());
        let topics = std::mem::take(&mut refusal.topics);
        self.tracks.note_refusal(track, refusal.last_seq, topics);
        if let Some(last_held) = refusal.holds.events.iter().map(|event| event.seq).max() {
            self.tracks.stop_at(track, last_held);
        }
        let holds = std::mem::take(&mut refusal.holds);
        self.holder.note_refusal(holds, refusal.last_seq);
        if refusal.pack_fewer {
            self.producers.pack_fewer();
        }
    }

    pub(crate) fn stand_by(&mut self, leaders_problem: Option<String>) {
        self.tracks.clear();
        self.standing.stand_by(leaders_problem);
    }

    pub(crate) fn health(&self) -> &Health {
        &self.standing.health
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused
    }

    /// For new connections, which could lead to a restored copy.
    pub(crate) fn forget_stamp(&mut self) {
        self.last_stamp = None;
    }

    pub(crate) fn main_hint(&mut self) -> &mut Hint {
        self.tracks.main_hint()
    }

    pub(crate) fn drop_timer_hint(&mut self) {
        self.timers.begin_term(false);
    }

    pub(crate) fn has_delayed_topics(&self) -> bool {
        self.tracks.has_side_tracks()
    }

    pub(crate) fn has_held_topics(&self) -> bool {
        !self.holder.topics.is_empty()
    }

    pub(crate) async fn await_producers(&self, timeout: Duration) {
        self.producers.threads.wait_for_all(timeout).await;
    }
}
