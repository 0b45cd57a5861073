//! The leader's loop. Claiming and settling, fetching, and publishing overlap, each in batch order.

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{Leader, pace::Pace, recover::Term};
use crate::{
    fault::{Fault, step},
    publish::Publisher,
    store::{Claim, ClaimRequest, Ledger, Store},
};

/// Word from the Kafka thread. Its channel needs no bound: at most two batches and one lookup are out.
enum Report {
    Published,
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
    /// How many of the unsettled batches are in Kafka.
    published: usize,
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
        let (to_fetch, mut claims) = mpsc::unbounded_channel();
        let (reporter, reports) = mpsc::unbounded_channel();
        let (to_reuse, mut spent) = mpsc::unbounded_channel();
        let carry_batches = async {
            while let Some(claim) = claims.recv().await {
                let batch = fetch.fetch(claim, spent.try_recv().ok()).await?;
                step("fetched");
                let (reporter, to_reuse) = (reporter.clone(), to_reuse.clone());
                term.worker.submit(move |publisher: &mut Publisher| {
                    let result = publisher.publish(&batch);
                    // Before the report, which sets off the next fetch.
                    let _ = to_reuse.send(batch);
                    let _ =
                        reporter.send(result.map_or_else(Report::Failed, |()| Report::Published));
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

            published: 0,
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
            if stop && self.ledger.unsettled().len() == 0 {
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
        self.ledger.unsettled().len() - self.published
    }

    fn next_poll(&self) -> Option<Instant> {
        self.pace.next_poll(self.publishing())
    }

    async fn poll(&mut self) -> Result<(), Fault> {
        let caution = &self.leader.caution;
        let request = ClaimRequest {
            marker_name: self.term.marker_name.as_deref(),

            last_seq: caution.last_seq().unwrap_or(i64::MAX),
            max_examined: self.pace.max_examined(),
            max_events: caution.max_events(self.leader.config.batch_events),
            max_bytes: caution.max_bytes(self.leader.config.batch_bytes),
        };
        self.expect_word();
        let claim = self.ledger.claim(request).await?;
        self.pace.note(&claim);
        if claim.events > 0 {
            step("claimed");

            let _ = self.to_fetch.send(claim);
        } else if claim.examined == 0 && self.publishing() == 0 {
            self.note_progress().await?;
            if self.leader.caution.last_seq().is_some() {
                self.settle().await?;
                self.leader.caution.lift()?;
            }
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), Fault> {
        if self.published == 0 {
            return Ok(());
        }
        let tokens: Vec<_> = self
            .ledger
            .unsettled()
            .take(std::mem::take(&mut self.published))
            .collect();
        self.ledger.settle(&tokens, &[]).await?;
        step("settled");
        self.note_progress().await
    }

    async fn receive(&mut self, report: Report) -> Result<(), Fault> {
        let waited = std::mem::replace(&mut self.waiting_since, Instant::now()).elapsed();
        let timeout = self.leader.config.timeout;
        match report {
            Report::Published => {
                self.published += 1;
                if waited < timeout / 8 {
                    self.leader.caution.note_quick_batch();
                }
            }
            Report::TopicsFound(topics) => {
                self.looking_up = false;
                if !topics.is_empty() {
                    self.ledger.release_topics(&topics).await?;
                }
                for topic in topics {
                    tracing::info!(topic, "trying a held topic again");
                    self.leader.held_topics.note_release(topic);
                }
            }
            Report::Failed(fault) => {
                // Without markers, recovery would send these again.
                self.settle().await?;
                return Err(match fault {
                    Fault::Failed(_) | Fault::Fenced if waited > timeout => {
                        self.leader.caution.note_slow_batch(fault)
                    }
                    fault => fault,
                });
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
        self.term.worker.submit(move |publisher| {
            let keep_if_found = |topic: String| {
                publisher
                    .finds(&topic)
                    .map(|found| found.then_some(topic))
                    .transpose()
            };
            let found: Result<_, _> = topics.into_iter().filter_map(keep_if_found).collect();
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
