//! Transfers that arrive through Kafka: some twice, and a few unreadable.

use std::time::Duration;

use anyhow::{Context, Result};
use oncebox_harness::TIMEOUT;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use tokio::time::{Instant, timeout};

use super::line::patient_producer;
use super::{POISON_INTERVAL, Workload};
use crate::bank::{self, Transfer};
use crate::checker::Told;
use crate::stop::{Stop, go_on_at};

/// One request in this many is followed by a copy of an earlier one.
const DUPLICATE_ODDS: u8 = 20;

impl Workload<'_> {
    pub(super) async fn requests(
        &self,
        mut random: fastrand::Rng,
        interval: Duration,
        mut stop: Stop,
    ) -> Result<()> {
        let producer: FutureProducer = patient_producer(&self.system.kafka).create()?;
        let mut deliveries = Vec::new();
        let mut send = |id: &str, key: &str, payload: &str| {
            enqueue(&producer, id, key, payload).map(|delivery| deliveries.push(delivery))
        };

        let mut sent = Vec::new();
        let (mut next, mut next_poison) = (Instant::now(), Instant::now());
        while go_on_at(next, &mut stop).await {
            next += interval;
            let transfer = Transfer::random(self.next_transfer(), &mut random);
            if next > next_poison {
                next_poison += POISON_INTERVAL;
                let key = format!("{}{}", bank::POISON, transfer.id);
                send(&key, &key, "not a transfer")?;
                send(&transfer.id.to_string(), &key, &bank::json(&transfer))?;
                self.note(transfer.id, Told::BehindPoison);
                continue;
            }
            sent.push(transfer);
            // Half of the copies follow at once, and the others repeat any earlier request.
            let copy = (random.u8(..DUPLICATE_ODDS) == 0).then(|| match random.bool() {
                true => transfer,
                false => sent[random.usize(..sent.len())],
            });
            for request in [Some(transfer), copy].into_iter().flatten() {
                let (id, key) = (request.id.to_string(), request.from.to_string());
                send(&id, &key, &bank::json(&request))?;
            }
            self.note(transfer.id, Told::Queued);
            self.testimony.lock().unwrap().copies_sent += usize::from(copy.is_some());
        }

        for delivery in deliveries {
            let delivered = timeout(TIMEOUT, delivery).await;
            let delivered = delivered.context("Kafka has not recovered")??;
            delivered.map_err(|(error, _)| error)?;
        }
        Ok(())
    }
}

fn enqueue(producer: &FutureProducer, id: &str, key: &str, text: &str) -> Result<DeliveryFuture> {
    let headers = OwnedHeaders::new().insert(Header {
        key: "id",
        value: Some(id),
    });
    let record = FutureRecord::to(bank::REQUESTS).key(key).payload(text);
    let delivery = producer.send_result(record.headers(headers));
    Ok(delivery.map_err(|(error, _)| error)?)
}
