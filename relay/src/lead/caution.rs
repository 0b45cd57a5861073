//! How the leader gets past a batch that Kafka refused, or was too slow to take.

use std::time::{Duration, Instant};

use oncebox_driver::Schema;

use crate::{
    fault::{Blame, Fault, Holds},
    publish::{Packing, Precedents},
    store::Ledger,
};

/// When going one by one, each guilty event aborts its batch, so keep those short.
const ONE_BY_ONE_EVENTS: u32 = 500;
/// Halving a million bytes this often leaves one event to a record batch.
const MAX_HALVINGS: u32 = 16;
/// After this, a new producer tries record batches of full size again.
const HALVINGS_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Caution {
    /// The end of the refused batch. Claims stop there until all before it is published or held:
    /// otherwise a steady trickle of bad events would spoil every batch.
    last_seq: Option<i64>,
    packing: Packing,
    /// Whether size was the complaint, and so far no single event has proved too large.
    suspects_packing: bool,
    halved_at: Option<Instant>,
    /// How often to halve a claim, so that it fits into a transaction on a slow or throttled link.
    claim_halvings: u32,
    unrecorded: Holds,
    pub(super) precedents: Precedents,
}

impl Caution {
    pub(crate) fn note_refusal(&mut self, last_seq: i64, blame: Blame) {
        self.last_seq.get_or_insert(last_seq);
        match blame {
            Blame::Known(holds) => (self.unrecorded, self.suspects_packing) = (holds, false),
            Blame::Unknown { too_large } => {
                (self.packing.one_by_one, self.suspects_packing) = (true, too_large)
            }
        }
    }

    /// For when an operator or another leader may have mended the cause.
    pub(crate) fn forget_verdicts(&mut self) {
        self.unrecorded = Holds::default();
        self.precedents.forget();
    }

    pub(super) fn note_slow_batch(&mut self, fault: Fault) -> Fault {
        self.claim_halvings = (self.claim_halvings + 2).min(MAX_HALVINGS);
        match fault {
            // That is how a broker ends a transaction which has run out of time.
            Fault::Fenced => {
                Fault::kafka("a batch outlasted its Kafka transaction, so the next will be smaller")
            }
            fault => fault,
        }
    }

    pub(super) fn note_quick_batch(&mut self) {
        self.claim_halvings = self.claim_halvings.saturating_sub(1);
    }

    pub(super) fn packing(&mut self) -> Packing {
        if self
            .halved_at
            .take_if(|at| at.elapsed() > HALVINGS_LIFETIME)
            .is_some()
        {
            self.packing.halvings = 0;
        }
        self.packing
    }

    pub(super) fn max_bytes(&self, usual: u64) -> u64 {
        usual >> self.claim_halvings
    }

    pub(super) fn last_seq(&self) -> Option<i64> {
        self.last_seq
    }

    pub(super) fn max_events(&self, usual: u32) -> u32 {
        let usual = usual >> self.claim_halvings;
        match self.packing.one_by_one {
            true => usual.min(ONE_BY_ONE_EVENTS),
            false => usual,
        }
    }

    /// Called when nothing is left of the refused batch. Fails if full speed needs another producer.
    pub(super) fn lift(&mut self) -> Result<(), Fault> {
        self.last_seq = None;
        if std::mem::take(&mut self.suspects_packing) {
            self.packing.halvings = (self.packing.halvings + 2).min(MAX_HALVINGS);
            self.halved_at = Some(Instant::now());
            tracing::info!(
                "a topic's max.message.bytes is below batch.size, so record batches will be smaller"
            );
        }
        match std::mem::take(&mut self.packing.one_by_one) {
            true => Err(Fault::ProducerSpent),
            false => Ok(()),
        }
    }

    pub(super) async fn record_holds(
        &mut self,
        ledger: &mut Ledger<'_>,
        schema: &Schema,
    ) -> Result<(), Fault> {
        // Taken first: if this fails, the events are tried again rather than held on old evidence.
        let holds = std::mem::take(&mut self.unrecorded);
        if holds.is_empty() {
            return Ok(());
        }
        ledger.hold(&holds).await?;
        for held in &holds.topics {
            tracing::warn!(
                topic = held.topic,
                error = held.error,
                "holding a topic until it can be used"
            );
        }
        if let Some(first) = holds.events.first() {
            let (events, see) = (holds.events.len(), schema.command("failed list"));
            tracing::warn!(events, first = %first.id, error = first.error, "holding events and their keys: see `{see}`");
        }
        Ok(())
    }
}
