//! The leader's loop. Claiming and settling, fetching, and publishing overlap, each in batch order.

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use uuid::Uuid;

use super::{Leader, pace::Pace, recover::Term, step_size::halve};
use crate::{
    fault::{Fault, step},
    publish::Publisher,
    store::{Claim, ClaimRequest, Ledger, Store},
};

/// Each costs a lookup, which delays the batch behind it.
const MOST_RELEASES: u32 = 500;

/// Word from the Kafka thread. Its channel needs no bound: at most two batches and one lookup are out.
enum Report {
    Published(Uuid),
    TopicsFound(Vec<String>),
    Failed(Fault),
}

struct Pump<'a, 'store> {
    leader: &'a mut Leader,
    term: &'a Term,
    control: &'a Store,
    ledger: &'a mut Ledger<'store>,
    pace: Pace,
    to_fetch: mpsc::UnboundedSender<Claim>,
    reporter: mpsc::UnboundedSender<Report>,
    looking_up: bool,
    /// Since when the Kafka thread has owed us word.
    waiting_since: Instant,
    problem_on_record: bool,
}

impl Leader {
    pub(super) async fn pump(
        &mut self,
        term: Term,
        control: &Store,
        fetch: &Store,
        ledger: &mut Ledger<'_>,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
        let (to_fetch, mut claims) = mpsc::unbounded_channel::<Claim>();
        let (reporter, reports) = mpsc::unbounded_channel();
        let (to_reuse, mut spent) = mpsc::unbounded_channel();
        let steps = self.postgres_steps.clone();
        let carry_batches = async {
            while let Some(claim) = claims.recv().await {
                let token = claim.token;
                let batch = async { Ok(fetch.fetch(claim, spent.try_recv().ok()).await?) };
                let batch = steps.time(batch).await?;
                step("fetched");
                let (reporter, to_reuse) = (reporter.clone(), to_reuse.clone());
                term.worker.submit(move |publisher: &mut Publisher| {
                    let result = publisher.publish(&batch);
                    // Before the report, which sets off the next fetch.
                    let _ = to_reuse.send(batch);
                    let _ = reporter
                        .send(result.map_or_else(Report::Failed, |()| Report::Published(token)));
                    if publisher.is_spent() {
                        let _ = reporter.send(Report::Failed(Fault::ProducerSpent));
                    }
                });
            }
            Ok(())
        };
        let pump = Pump {
            pace: Pace::new(self.config.batch_events),
            leader: self,
            term: &term,
            control,
            ledger,
            to_fetch,
            reporter: reporter.clone(),
            looking_up: false,
            waiting_since: Instant::now(),
            problem_on_record: term.problem_on_record,
        };
        tokio::select! {
            biased;
            result = pump.run(reports, stopping) => result,
            result = carry_batches => result,
            fault = term.worker.death() => Err(fault),
        }
    }
}

impl Pump<'_, '_> {
    async fn run(
        mut self,
        mut reports: mpsc::UnboundedReceiver<Report>,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
        loop {
            while let Ok(report) = reports.try_recv() {
                self.receive(report).await?;
            }
            let stop = *stopping.borrow_and_update();
            // The publisher's next batch comes first. Settling overlaps its fetch.
            if !stop && self.next_poll().is_some_and(|due| due <= Instant::now()) {
                self.poll().await?;
            }
            self.settle().await?;
            if stop && self.ledger.unsettled().is_empty() {
                return Ok(());
            }
            self.keep_up().await?;

            let renewal = self.ledger.renewal_due();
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
        self.ledger.unsettled().len() - self.leader.published.len()
    }

    fn next_poll(&self) -> Option<Instant> {
        self.pace.next_poll(self.publishing())
    }

    async fn poll(&mut self) -> Result<(), Fault> {
        self.expect_word();
        let leader = &mut *self.leader;
        let halvings = (leader.postgres_steps.halvings()).max(leader.kafka_steps.halvings());
        let request = ClaimRequest {
            marker_name: self.term.marker_name.as_deref(),
            scope: leader.lanes.next_turn(),
            max_examined: (self.pace.max_examined()).min(halve(
                self.pace.most_examined(),
                leader.postgres_steps.halvings(),
            )),
            max_events: halve(leader.config.batch_events, halvings),
            max_bytes: leader.config.batch_bytes >> halvings,
        };
        let (claim, hint) = leader
            .postgres_steps
            .time(self.ledger.claim(request))
            .await?;
        leader.lanes.note_poll(hint, claim.first_seq, claim.more);
        self.pace.note(&claim, leader.lanes.have_work());
        if claim.events > 0 {
            step("claimed");
            let _ = self.to_fetch.send(claim);
        } else if claim.examined == 0 && self.publishing() == 0 {
            self.note_progress().await?;
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), Fault> {
        let leader = &mut *self.leader;
        if leader.published.is_empty() {
            return Ok(());
        }
        leader.settle(self.ledger, &leader.published).await?;
        leader.lanes.note_settled(leader.published.len());
        leader.published.clear();
        step("settled");
        self.note_progress().await
    }

    async fn receive(&mut self, report: Report) -> Result<(), Fault> {
        let waited = std::mem::replace(&mut self.waiting_since, Instant::now()).elapsed();
        let timeout = self.leader.config.timeout;
        match report {
            Report::Published(token) => {
                self.leader.published.push(token);
                self.leader.kafka_steps.note_time(waited);
                self.leader.kafka_steps.end_batch();
            }
            Report::TopicsFound(topics) => {
                self.looking_up = false;
                if !topics.is_empty() {
                    // First, in case the statement takes effect and its reply is lost.
                    self.leader
                        .lanes
                        .note_release(topics.iter().cloned().collect());
                    let release = self.ledger.release_topics(&topics);
                    self.leader.postgres_steps.time(release).await?;
                }
                for topic in topics {
                    tracing::info!(topic, "trying a held topic again");
                    self.leader.held_topics.note_release(topic);
                }
            }
            Report::Failed(fault) => {
                // Without markers, another relay would send these again.
                self.settle().await?;
                if waited > timeout && matches!(fault, Fault::Failed(_) | Fault::Fenced) {
                    self.leader.kafka_steps.shrink(timeout / 2);
                    if matches!(fault, Fault::Fenced) {
                        // That is how a broker ends a transaction which has run out of time.
                        return Err(Fault::kafka(
                            "a batch outlasted its Kafka transaction, so the next will be smaller",
                        ));
                    }
                }
                return Err(fault);
            }
        }
        Ok(())
    }

    /// Renews the lease, watches the Kafka thread, and has it look at held topics.
    async fn keep_up(&mut self) -> Result<(), Fault> {
        if self.ledger.renewal_due() <= Instant::now() {
            self.ledger.renew().await?;
        }
        // Each wait on that thread has its own deadline, except a few inside librdkafka.
        let patience = self.leader.config.timeout * 8;
        if (self.looking_up || self.publishing() > 0) && self.waiting_since.elapsed() > patience {
            return Err(Fault::kafka(format_args!(
                "the Kafka client has been stuck for {patience:?}"
            )));
        }
        if !self.looking_up {
            self.look_up_held_topics();
        }
        Ok(())
    }

    fn look_up_held_topics(&mut self) {
        let topics = self.leader.held_topics.take_due();
        if topics.is_empty() {
            return;
        }
        self.expect_word();
        self.looking_up = true;
        let reporter = self.reporter.clone();
        let most = halve(MOST_RELEASES, self.leader.postgres_steps.halvings());
        self.term.worker.submit(move |publisher| {
            let found = publisher.usable(&topics, most as usize);
            let _ = reporter.send(found.map_or_else(Report::Failed, Report::TopicsFound));
        });
    }

    fn expect_word(&mut self) {
        if !self.looking_up && self.publishing() == 0 {
            self.waiting_since = Instant::now();
        }
    }

    async fn note_progress(&mut self) -> Result<(), Fault> {
        self.leader.health.note_progress();
        self.leader.outage.end();
        if std::mem::take(&mut self.problem_on_record) {
            self.control
                .note_problem(&self.leader.identity, None)
                .await?;
        }
        Ok(())
    }
}
