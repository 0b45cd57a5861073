//! How large a record batch may be, for topics whose limit is below `batch.size`.

use std::time::{Duration, Instant};

use crate::publish::Packing;

/// Halving a million bytes this often leaves one event to a record batch.
const MAX_HALVINGS: u32 = 16;
/// After this, a new producer tries record batches of full size again.
const LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct RecordBatches {
    halvings: u32,
    halved_at: Option<Instant>,
}

impl RecordBatches {
    pub(super) fn shrink(&mut self) {
        self.halvings = (self.halvings + 2).min(MAX_HALVINGS);
        self.halved_at = Some(Instant::now());
        tracing::info!(
            "a topic refused events together that it takes alone, so record batches will be smaller: \
             its max.message.bytes may be below batch.size"
        );
    }

    pub(super) fn packing(&mut self) -> Packing {
        if self.halved_at.is_some_and(|at| at.elapsed() > LIFETIME) {
            *self = Self::default();
        }
        Packing::Together {
            halvings: self.halvings,
        }
    }
}
