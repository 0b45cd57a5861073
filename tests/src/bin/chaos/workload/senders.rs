//! A steady stream of parcels, whose senders read a price that keeps changing.
//!
//! These transactions run at the default isolation level. No cycle of conflicts can form among
//! them, so even `serializable` aborts none, unless another reads the outbox at that level.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use super::Workload;
use crate::logins;
use crate::parcel::{self, Parcel};
use crate::stop::{Stop, go_on_at};

const KEYS: u8 = 8;
const SENDING_INTERVAL: Duration = Duration::from_millis(500);
const PRICE_INTERVAL: Duration = Duration::from_millis(100);

impl Workload<'_> {
    pub(super) async fn sender(&self, mut random: Rng, stop: Stop) {
        let send = async |client: &mut Client| {
            let key = random.u8(..KEYS).to_string();
            // The last release can lose events when a lone broker stops.
            let is_lone = random.u8(..4) == 0 && !self.system.runs_release();
            let topic = if is_lone {
                parcel::LONE_TOPIC
            } else {
                parcel::TOPIC
            };
            let parcel = Parcel::new(topic, &key, parcel::any_size(&mut random));
            let tx = client.transaction().await?;
            tx.batch_execute("select cents from price").await?;
            // Time for the price to change.
            sleep(PRICE_INTERVAL).await;
            parcel::stage(&tx, &[parcel], |_, event| event.lock_key()).await?;
            Ok(tx.commit().await?)
        };
        self.repeat("a sender", SENDING_INTERVAL, stop, send).await;
    }

    pub(super) async fn change_prices(&self, stop: Stop) {
        const CHANGE: &str = "update price set cents = cents + 1";
        let change = async |client: &mut Client| Ok(client.batch_execute(CHANGE).await?);
        self.repeat("a change of price", PRICE_INTERVAL, stop, change)
            .await;
    }

    /// It has no proxy and no time limit: a transaction that it gave up on could abort its next.
    pub(super) async fn repeat(
        &self,
        who: &str,
        interval: Duration,
        mut stop: Stop,
        mut work: impl AsyncFnMut(&mut Client) -> Result<()>,
    ) {
        let (mut connection, mut next) = (None, Instant::now());
        while go_on_at(next, &mut stop).await {
            next = Instant::now() + interval;
            let attempt = async {
                let database = logins::log_in(&self.system.database(), logins::SENDERS);
                let mut client = match connection.take() {
                    Some(client) => client,
                    None => database.connect().await?,
                };
                work(&mut client).await.map(|()| client)
            };
            connection = self.unless_aborted(who, attempt.await);
        }
    }
}
