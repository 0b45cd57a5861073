//! The part of recovery that sees to transactions which a partition may not have heard the end of.
//!
//! Whatever cannot be resolved now is recorded in place of its batch, and holds its topic. So a
//! batch's record goes only when no transaction of ours on its partitions can change its outcome.

use std::collections::BTreeSet;

use tokio::time::Instant;
use uuid::Uuid;

use super::leader::Leader;
use crate::{
    doubt::{Doubt, Part},
    fault::{Fault, step},
    publish::{Publisher, Suspect, Verdict, Worker},
    refusal::HeldTopic,
    store::{LeasedOutbox, State, Store},
};

pub(super) struct Resolver<'a, 'store> {
    pub(super) leader: &'a mut Leader,
    pub(super) store: &'a Store,
    pub(super) outbox: &'a mut LeasedOutbox<'store>,
    pub(super) worker: &'a Worker<Publisher>,
}

/// What is left to do about the doubts.
#[derive(Default)]
pub(super) struct Unresolved {
    pub(super) doubts: Vec<Doubt>,
    pub(super) holds: Vec<HeldTopic>,
    /// Each marker name and topic with partitions on which to abort.
    pub(super) aborts: Vec<(String, String, Vec<Suspect>)>,
}

impl Resolver<'_, '_> {
    /// Whether a committed batch is decided on all its partitions. If not, its parts take its place.
    pub(super) async fn is_decided(
        &mut self,
        token: Uuid,
        parts: Vec<Part>,
    ) -> Result<bool, Fault> {
        let doubt = |part: &Part| Doubt::Committed(part.start.clone());
        let verdicts = self.judge(parts.iter().map(doubt).collect()).await?;
        let (mut decided, mut records) = (Vec::new(), Vec::new());
        for (part, verdict) in parts.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Published => decided.extend(part.seqs),
                _ => records.push((State::InDoubt(doubt(&part)), part.seqs)),
            }
        }
        if records.is_empty() {
            return Ok(true);
        }
        decided.sort_unstable();
        records.push((State::Decided, decided));
        self.replace(token, &records).await.map(|()| false)
    }

    /// Whether nothing of an uncommitted batch can hang. Otherwise the doubts take its place.
    pub(super) async fn is_void(&mut self, token: Uuid) -> Result<bool, Fault> {
        let (steps, mut topics, mut after) =
            (&self.leader.postgres_steps, BTreeSet::new(), Some(0));
        while let Some(seq) = after {
            let page = (self.store).add_batch_topics(token, seq, steps.rows(), &mut topics);
            after = steps.time(page).await?;
            // Not during the page, whose connection a renewal would wait for.
            if self.outbox.renewal_due() <= Instant::now() {
                self.outbox.renew().await?;
            }
        }
        let doubts: Vec<_> = topics.into_iter().map(Doubt::Aborted).collect();
        let verdicts = self.judge(doubts.clone()).await?;
        let records: Vec<_> = (doubts.into_iter().zip(verdicts))
            .filter(|(_, verdict)| *verdict != Verdict::Void)
            .map(|(doubt, _)| (State::InDoubt(doubt), Vec::new()))
            .collect();
        if records.is_empty() {
            return Ok(true);
        }
        self.replace(token, &records).await.map(|()| false)
    }

    /// Resolves as many of the recorded doubts as it can.
    pub(super) async fn resolve(&mut self) -> Result<Unresolved, Fault> {
        loop {
            let (mut records, mut doubts) = (Vec::new(), Vec::new());
            let (mut published, mut void) = (Vec::new(), Vec::new());
            for record in self.store.recorded_batches().await? {
                match record.state {
                    State::InDoubt(doubt) => {
                        records.push((record.token, record.marker_name.unwrap_or_default()));
                        doubts.push(doubt);
                    }
                    State::Decided => published.push(record.token),
                    State::Claimed => {}
                }
            }
            let verdicts = self.judge(doubts.clone()).await?;
            let (mut left, mut hanging) = (Unresolved::default(), Vec::new());
            for (((token, name), doubt), verdict) in records.into_iter().zip(&doubts).zip(verdicts)
            {
                let topic = doubt.topic();
                match verdict {
                    Verdict::Published => published.push(token),
                    Verdict::Void => void.push(token),
                    Verdict::Hangs => hanging.push((token, topic)),
                    Verdict::Abort(suspects) => left.aborts.push((name, topic.into(), suspects)),
                    Verdict::Unknown(why) => left.holds.push(HeldTopic::new(topic, why)),
                }
            }
            if published.is_empty() && void.is_empty() && hanging.is_empty() {
                return Ok(Unresolved { doubts, ..left });
            }
            // Rows may come back that the hints have passed.
            self.leader.tracks.drop_hints();
            self.leader
                .settler
                .settle_in_parts(self.outbox, &published)
                .await?;
            self.outbox.settle(&[], &void).await?;
            for (token, topic) in hanging {
                tracing::warn!(
                    topic,
                    "a commit did not reach a partition, so its events will be sent again"
                );
                // Before the abort, after which the records would look decided.
                let aborted = State::InDoubt(Doubt::Aborted(topic.to_owned()));
                self.replace(token, &[(aborted, Vec::new())]).await?;
            }
        }
    }

    async fn replace(&mut self, token: Uuid, records: &[(State, Vec<i64>)]) -> Result<(), Fault> {
        self.outbox.replace(token, records).await?;
        step("doubt_recorded");
        Ok(())
    }

    async fn judge(&mut self, doubts: Vec<Doubt>) -> Result<Vec<Verdict>, Fault> {
        let verdicts = self.worker.ask(move |publisher| publisher.judge(&doubts));
        self.outbox.renewing(verdicts).await
    }
}
