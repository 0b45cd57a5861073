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
    store::{Lease, LeasedOutbox, Store},
};

impl Leader {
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
        let refusal = match &mut result {
            Err(Fault::Refused(refusal)) => Some(refusal),
            _ => None,
        };
        self.end_term(&outbox, refusal);
        result
    }
}
