//! Messages and events that hold their keys until the operator retries or discards them.

use anyhow::Result;
use oncebox_harness::unique_name;

use super::Faults;
use super::catalog::Fault;
use crate::feed::{Defect, FLAWED};
use crate::parcel::{self, Fate, Parcel};
use crate::stop::Stop;
use crate::{bank, topic};

pub(super) fn faults() -> Vec<Fault> {
    let defects = [Defect::Mendable, Defect::Hopeless];
    [defects.map(Fault::BadMessage), defects.map(Fault::BadEvent)].concat()
}

impl Faults<'_> {
    pub(super) async fn bad_message(&self, defect: Defect, stop: &Stop) -> Result<bool> {
        let Some(mut pen) = self.workload.pen(FLAWED, stop).await else {
            return Ok(false);
        };
        pen.send(40, None, Some(defect)).await.map(|_| true)
    }

    pub(super) async fn bad_event(&self, defect: Defect) -> Result<bool> {
        let (name, key) = (unique_name("tight"), unique_name("key"));
        let (topic, fate, size) = match defect {
            Defect::Hopeless => (parcel::TOPIC, Fate::Discarded, parcel::SMALLEST),
            Defect::Mendable => {
                let tight = topic::for_parcels(&name).set("max.message.bytes", parcel::TIGHT_LIMIT);
                self.create_topic(tight).await?;
                (&*name, Fate::Retried, parcel::OVER_TIGHT_LIMIT)
            }
        };
        let mut parcels = Vec::from_iter((0..5).map(|_| Parcel::new(topic, &key, 100)));
        (parcels[1].fate, parcels[1].size) = (fate, size);
        let staged = self.send_as(&parcels, |parcel, event| match parcel.fate {
            Fate::Discarded => event.partition(bank::PARTITIONS),
            _ => event,
        });
        Ok(staged.await)
    }
}
