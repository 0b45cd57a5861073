//! The leader's loop. Claiming and settling, fetching, and publishing overlap, each in batch order.

use std::time::Duration;

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    jobs::{Job, KafkaReport, Report, run_jobs},
    leader::Leader,
    pace::{BatchSize, Fetcher, Pace},
    poll_schedule::PollSchedule,
    recover::Recovered,
    step_size::halve,
};
use crate::{
    fault::{Fault, step},
    store::{ClaimRequest, LeasedOutbox, Store},
};

/// Each costs a lookup, which delays the batch behind it.
const MOST_RELEASES: u32 = 500;

struct Pipeline<'a, 'store, P> {
    leader: &'a mut Leader,
    recovered: &'a Recovered,
    pace: P,
    control: &'a Store,
    outbox: &'a mut LeasedOutbox<'store>,
    schedule: PollSchedule,
    jobs: mpsc::UnboundedSender<Job>,
    reporter: mpsc::UnboundedSender<Report>,
    looking_up: bool,
    /// Since when the Kafka thread has owed us a report.
    waiting_since: Instant,
}

pub(super) async fn run_pipeline<P: Pace>(
    leader: &mut Leader,
    recovered: Recovered,
    pace: P,
    control: &Store,
    fetcher: impl Fetcher,
    outbox: &mut LeasedOutbox<'_>,
    stopping: &mut watch::Receiver<bool>,
) -> Result<(), Fault> {
    let (jobs, queued) = mpsc::unbounded_channel();
    let (reporter, reports) = mpsc::unbounded_channel();
    let steps = leader.postgres_steps.clone();
    let jobs_run = run_jobs(queued, fetcher, &steps, &recovered.worker, &reporter);
    let pipeline = Pipeline {
        schedule: PollSchedule::new(leader.config.batch_events, P::wait_after),
        pace,
        leader,
        recovered: &recovered,
        control,
        outbox,
        jobs,
        reporter: reporter.clone(),
        looking_up: false,
        waiting_since: Instant::now(),
    };
    tokio::select! {
        biased;
        result = pipeline.run(reports, stopping) => result,
        result = jobs_run => result,
        fault = recovered.worker.death() => Err(fault),
    }
}

impl<P: Pace> Pipeline<'_, '_, P> {
    async fn run(
        mut self,
        mut reports: mpsc::UnboundedReceiver<Report>,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
        let mut is_ending = false;
        loop {
            while let Ok(report) = reports.try_recv() {
                self.receive(report).await?;
            }
            let stop = *stopping.borrow_and_update() || is_ending;
            // Before a poll so that they overlap, and after it in case it has found timers due.
            self.fire_timers(stop);
            // The publisher's next batch comes first. Settling overlaps its fetch.
            if !stop && self.next_poll().is_some_and(|due| due <= Instant::now()) {
                self.poll().await?;
                self.fire_timers(stop);
            }
            self.settle().await?;
            if stop && self.outbox.unsettled().is_empty() {
                return Ok(());
            }
            self.housekeep().await?;
            if !stop && !self.pace.goes_on(self.idle_for()).await {
                is_ending = true;
                continue;
            }

            let renewal = self.outbox.renewal_due();
            let wake = self
                .next_poll()
                .filter(|_| !stop)
                .map_or(renewal, |poll| poll.min(renewal));
            if wake > Instant::now() {
                tokio::select! {
                    Some(report) = reports.recv() => self.receive(report).await?,
                    () = sleep_until(wake) => {}
                    Ok(()) = stopping.changed() => {}
                }
            }
        }
    }

    fn publishing(&self) -> usize {
        self.outbox.unsettled().len() - self.leader.settler.published().len()
    }

    fn next_poll(&self) -> Option<Instant> {
        self.schedule.next_poll(self.publishing())
    }

    async fn poll(&mut self) -> Result<(), Fault> {
        self.start_waiting();
        let leader = &mut *self.leader;
        let halvings = (leader.postgres_steps.halvings()).max(leader.kafka_steps.halvings());
        let mut size = BatchSize {
            events: leader.config.batch_events,
            bytes: leader.config.batch_bytes,
        };
        let guard = (self.pace).limit_batch(&mut size, self.schedule.has_backlog());
        let BatchSize { mut events, bytes } = size;
        events = events.min(leader.producers.most_events().unwrap_or(events));
        let is_paused = leader.is_paused();
        let request = ClaimRequest {
            marker_name: self.recovered.marker_name.as_deref(),
            scope: leader.tracks.next_scope(),
            max_examined: self.schedule.max_examined(leader.postgres_steps.halvings()),
            max_events: halve(events, halvings),
            max_bytes: bytes >> halvings,
            timer_hint: leader.timers.next_look().filter(|_| !is_paused),
        };
        let (is_main_track, looks) = (!request.scope.only_these, request.timer_hint.is_some());
        let claimed = leader.postgres_steps.time(self.outbox.claim(request)).await;
        if let (Err(Fault::Failed(error)), true) = (&claimed, looks) {
            leader.timers.note_failure(error);
        }
        let (claim, hint, look) = claimed?;
        leader.tracks.note_poll(hint, claim.first_seq, claim.more);
        if is_main_track {
            leader.timers.note_claimed(leader.tracks.main_position());
        }
        if let Some(look) = look {
            leader.timers.note_look(look);
        }
        self.schedule.note(&claim, leader.tracks.have_work());
        if claim.events > 0 {
            self.pace.note_claimed();
            step("claimed");
            let _ = self.jobs.send(Job::Fetch(claim, guard));
        } else if claim.examined == 0 && self.publishing() == 0 {
            self.note_progress().await?;
        }
        Ok(())
    }

    fn fire_timers(&mut self, stop: bool) {
        if !stop && let Some(request) = self.leader.timers.next_firing(&self.leader.config) {
            let _ = self.jobs.send(Job::FireTimers(request));
        }
    }

    async fn settle(&mut self) -> Result<(), Fault> {
        if self.leader.settler.published().is_empty() {
            return Ok(());
        }
        let batches = self.leader.settler.settle(self.outbox).await?;
        self.leader.tracks.note_settled(batches);
        step("settled");
        self.note_progress().await
    }

    async fn receive(&mut self, report: Report) -> Result<(), Fault> {
        match report {
            Report::Kafka(report) => return self.receive_from_kafka(report).await,
            Report::TimersFired(Ok(fired)) => {
                if fired.events > 0 {
                    self.schedule.poll_now();
                }
                self.leader.timers.note_fired(fired, &self.leader.config);
            }
            Report::TimersFired(Err(error)) => {
                self.leader.timers.note_failure(&error);
                if !error.is_server_timeout() {
                    self.settle().await?;
                    return Err(error.into());
                }
                tracing::warn!(%error, "cannot fire timers in time; will try again");
            }
        }
        Ok(())
    }

    async fn receive_from_kafka(&mut self, report: KafkaReport) -> Result<(), Fault> {
        let waited = std::mem::replace(&mut self.waiting_since, Instant::now()).elapsed();
        let timeout = self.leader.config.timeout;
        match report {
            KafkaReport::Published(token) => {
                self.leader.settler.note_published(token);
                self.leader.kafka_steps.note_time(waited);
                self.leader.kafka_steps.end_batch();
            }
            KafkaReport::TopicsFound(topics) => {
                self.looking_up = false;
                if !topics.is_empty() {
                    // First, in case the statement takes effect and its reply is lost.
                    self.leader
                        .tracks
                        .note_release(topics.iter().cloned().collect());
                    let release = self.outbox.release_topics(&topics);
                    self.leader.postgres_steps.time(release).await?;
                }
                for topic in topics {
                    tracing::info!(topic, "trying a held topic again");
                    self.leader.holder.topics.note_release(topic);
                }
            }
            KafkaReport::Failed(mut fault, throttling) => {
                // Without markers, another relay would send these again.
                self.settle().await?;
                if waited > timeout && matches!(fault, Fault::Failed(_) | Fault::Fenced) {
                    self.leader.kafka_steps.shrink(timeout / 2);
                    if matches!(fault, Fault::Fenced) {
                        // That is how a broker ends a transaction which has run out of time.
                        fault = Fault::kafka(
                            "a batch outlasted its Kafka transaction, so the next will be smaller",
                        );
                    }
                }
                if let (Fault::Failed(error), Some(throttling)) = (&fault, throttling) {
                    fault = Fault::kafka(format_args!("{error}; {throttling}"));
                }
                return Err(fault);
            }
        }
        Ok(())
    }

    /// Renews the lease, watches the Kafka thread, and has it look at held topics.
    async fn housekeep(&mut self) -> Result<(), Fault> {
        if self.outbox.renewal_due() <= Instant::now() {
            self.outbox.renew().await?;
        }
        // Each wait on that thread has its own deadline, except a few inside librdkafka.
        let longest_wait = self.leader.config.timeout * 8;
        if (self.looking_up || self.publishing() > 0) && self.waiting_since.elapsed() > longest_wait
        {
            return Err(Fault::kafka(format_args!(
                "the Kafka client has been stuck for {longest_wait:?}"
            )));
        }
        if !self.looking_up {
            self.look_up_held_topics();
        }
        Ok(())
    }

    /// For how long there has been nothing to do, if that is so now.
    fn idle_for(&self) -> Option<Duration> {
        let is_idle = self.outbox.unsettled().is_empty()
            && self.leader.timers.is_waiting()
            && !self.looking_up;
        self.schedule.silence().filter(|_| is_idle)
    }

    fn look_up_held_topics(&mut self) {
        let topics = self.leader.holder.topics.take_due();
        if topics.is_empty() {
            return;
        }
        self.start_waiting();
        self.looking_up = true;
        let (reporter, doubts) = (self.reporter.clone(), self.recovered.doubts.clone());
        let most = halve(MOST_RELEASES, self.leader.postgres_steps.halvings());
        self.recovered.worker.submit(move |publisher| {
            let found = publisher.usable_topics(topics, &doubts, most as usize);
            let report = found.map_or_else(
                |fault| KafkaReport::failed(fault, publisher),
                KafkaReport::TopicsFound,
            );
            let _ = reporter.send(Report::Kafka(report));
        });
    }

    fn start_waiting(&mut self) {
        if !self.looking_up && self.publishing() == 0 {
            self.waiting_since = Instant::now();
        }
    }

    async fn note_progress(&mut self) -> Result<(), Fault> {
        Ok(self.leader.standing.note_progress(self.control).await?)
    }
}
