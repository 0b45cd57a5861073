//! One term of leadership: recover, then claim, publish and settle until something goes wrong.

use tokio::sync::watch;

use super::{
    leader::Leader,
    pace::{Fetcher, Pace},
    pipeline::run_pipeline,
    recover::recover,
};
use crate::{
    fault::Fault,
    refusal::Holds,
    store::{Lease, LeasedOutbox, Store},
};

impl Leader {
    /// Forgets what the last term knew, if anybody else may have changed the outbox since.
    pub(crate) fn begin_term(&mut self, lease: &Lease) {
        match (
            std::mem::replace(&mut self.paused, lease.paused),
            lease.paused,
        ) {
            (false, true) => tracing::warn!(
                "paused: `{}` starts publishing again",
                self.config.schema.command("resume")
            ),
            (true, false) => tracing::info!("resumed"),
            _ => {}
        }
        self.problem_on_record = lease.problem.is_some();
        let undisturbed =
            (self.last_stamp.take()).is_some_and(|last| Some(last) == lease.old_stamp);
        if !undisturbed {
            // An operator or another leader may also have mended what was refused.
            self.tracks.drop_hints();
            self.unrecorded = Holds::default();
            self.knows_held_topics = false;
        }
        self.timers.begin_term(undisturbed);
    }

    /// Waits for the `means`, recovers, and publishes until a fault. If `stopping` is true or the
    /// pace ends the term, it returns `Ok` once all that was claimed is settled.
    pub(crate) async fn lead(
        &mut self,
        control: &Store,
        lease: &Lease,
        means: impl Future<Output = Result<(impl Pace, impl Fetcher), Fault>>,
        stopping: &mut watch::Receiver<bool>,
    ) -> Result<(), Fault> {
        let mut outbox = LeasedOutbox::new(control, lease);
        let prepare = async {
            let (pace, fetcher) = outbox.renewing(means).await?;
            let recovered = recover(self, control, &mut outbox, lease, pace.producer_guard());
            Ok::<_, Fault>((recovered.await?, pace, fetcher))
        };
        let (recovered, mut pace, fetcher) = tokio::select! {
            prepared = Box::pin(prepare) => prepared?,
            _ = stopping.wait_for(|stop| *stop) => return Ok(()),
        };
        pace.note_recovered();
        let mut result = run_pipeline(
            self,
            recovered,
            pace,
            control,
            fetcher,
            &mut outbox,
            stopping,
        )
        .await;
        self.last_stamp = Some(outbox.stamp());
        let track = self.tracks.end_term();
        if let Err(Fault::Refused(refusal)) = &mut result {
            self.unmarked = outbox.unsettled().to_vec();
            self.note_refusal(track, refusal);
        }
        result
    }
}
